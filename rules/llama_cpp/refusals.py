"""What stops llama-server from starting, or may."""

import re
from collections.abc import Iterator
from dataclasses import replace

from gpu_advisor.kernels.formats import FORMATS
from gpu_advisor.kernels.sizes import show_bytes
from gpu_advisor.rules.engine import Case, Checks, Problem
from gpu_advisor.rules.llama_cpp import attention, memory
from gpu_advisor.rules.llama_cpp.blocks import is_quantised
from gpu_advisor.rules.llama_cpp.flags import BENCH, CLI, SERVER
from gpu_advisor.rules.llama_cpp.remedies import UNQUANTISED, alike_caches, cache_of, flash_on
from gpu_advisor.rules.llama_cpp.resolve import batches, kv_types, listener
from gpu_advisor.rules.llama_cpp.server import Server
from gpu_advisor.rules.llama_cpp.settings import OFF
from gpu_advisor.rules.llama_cpp.values import meant_integer
from gpu_advisor.rules.llama_cpp.versions import architecture, seen
from gpu_advisor.rules.model import Attention
from gpu_advisor.rules.network import is_loopback
from gpu_advisor.rules.proposals import Remedy, flag, remedy, variable

check: Checks[Server] = Checks()

_UNSIZED = {
    "spec-draft-hf": "a draft model from the hub",
    "spec-draft-override-tensor": "the draft model's offload",
    "spec-draft-cpu-moe": "the draft model's offload",
    "spec-draft-n-cpu-moe": "the draft model's offload",
    "moe-cache-mib": "the cache of experts",
    "lora": "an adapter",
    "lora-scaled": "an adapter",
    "rpc": "a remote device",
    "more-models": "any model but the first",
}
_SIZED_DRAFTS = ("draft-mtp", "draft-simple")
_CANNED = re.compile(r"(?!spec-).*-(default|spec)")
"""Flags that stand for a model and its settings."""
_FIRST_CUDA_13_SM = 75
_ROCM_RELEASE_TARGETS = ("gfx908", "gfx90a", "gfx942", "gfx1030", "gfx110", "gfx115", "gfx120")


def _error(server: Server, trait: str, message: str, fix: str, keys: tuple[str, ...], *remedies: Remedy) -> Problem:
    """A refusal that rests on a trait, which may have changed at about the time of this build."""
    unsure = trait in server.traits.unsure
    message += f" (this changed at about {server.settings.version.name})" if unsure else ""
    return Problem("warning" if unsure else "error", message, fix, server.settings.span(*keys), unsure, remedies)


@check
def unsupported_quantisation(case: Case[Server]) -> Iterator[Problem]:
    """llama.cpp reads GGUF files only.

    Source: llama.cpp's src/llama-model-loader.cpp.
    """
    if case.model.container != "gguf":
        message = f"llama.cpp cannot load {case.model.weights} safetensors"
        yield Problem("error", message, "use a GGUF file of the model, or vLLM", case.server.settings.span("model"))


@check
def architecture_too_new(case: Case[Server]) -> Iterator[Problem]:
    """The build is older than the model's architecture, and stops with `unknown model architecture`.

    Source: llama.cpp's src/llama-arch.cpp, in each build that the tables were read from.
    """
    since = architecture(case.model.architecture).since
    if not (known := seen(case.version.day, since)):
        unsure = known is None
        message = f"llama.cpp {case.version.name} {'may' if unsure else 'does'} not know {case.model.architecture}"
        fix, span = f"use a build of {since} or later", case.server.settings.span("model", "hf-repo")
        yield Problem("warning" if unsure else "error", message, fix, span, unsure)


@check
def no_code_for_card(case: Case[Server]) -> Iterator[Problem]:
    """A build runs only on the cards that it was compiled for, and stops with `no kernel image is available`.

    CUDA 13 cannot compile for Pascal or Volta, and the ROCm release leaves out several Radeons.

    Source: llama.cpp's ggml/src/ggml-cuda/CMakeLists.txt and .devops/rocm.Dockerfile.
    """
    server = case.server
    spoofed = server.backend == "rocm" and "HSA_OVERRIDE_GFX_VERSION" in case.launch.env
    for gpu in {device.gpu.name: device.gpu for device in server.devices if not spoofed}.values():
        fix = "use a CUDA 12 build" if gpu.sm else f"build it for {gpu.arch}, or use the Vulkan build"
        if not attention.compiled(gpu, server.backend, server.targets):
            fix = fix if gpu.sm < _FIRST_CUDA_13_SM else f"build it for {gpu.arch}"
            yield Problem("error", f"this build has no code for the {gpu.name} ({gpu.arch})", fix)
        elif server.targets is None and server.backend == "cuda" and gpu.sm < _FIRST_CUDA_13_SM:
            yield Problem("note", f"a CUDA 13 build has no code for the {gpu.name}", fix)
        elif server.targets is None and server.backend == "rocm" and not gpu.arch.startswith(_ROCM_RELEASE_TARGETS):
            yield Problem("note", f"llama.cpp's ROCm image has no code for the {gpu.name}", fix)


@check
def kv_type_unsupported(case: Case[Server]) -> Iterator[Problem]:
    """llama.cpp refuses a cache type that is not in its list, or whose blocks do not divide the model's heads.

    Latent attention keeps K and V in one cache, so their types must be equal.

    Source: `Unsupported cache type` in llama.cpp's common/arg.cpp; `does not divide` and `does not support different K`
    in src/llama-context.cpp.
    """
    server, settings = case.server, case.server.settings
    known = [kind for kind in kv_types(server.traits) if kind != "f32" or settings.program != BENCH]
    for key in ("cache-type-k", "cache-type-v", "spec-draft-type-k", "spec-draft-type-v"):
        for name, word, written in settings.given.get(key, ()):
            if word.text not in known:
                text = word.text.lower().replace("-", "_").replace("fp", "f")
                near = text if text in known else "q8_0" if "8" in text else "q4_0" if "4" in text else "f16"
                message = f"{settings.program} {case.version.name} has no cache type {word.text!r}"
                nearest = remedy((flag if written else variable)(name, near))
                yield Problem("error", message, f"use one of {', '.join(known)}", word.span, remedies=(nearest,))
    shapes = [shape for group in server.groups if isinstance(shape := group.block.layer.mixer, Attention)]
    by_rows = settings.text("flash-attn") in OFF or not (server.flash or server.traits.automatic)
    for half, kind, sizes in (
        ("k", server.k_type, {shape.key_size * (shape.kv_heads if by_rows else 1) for shape in shapes}),
        ("v", server.v_type, {shape.value_size for shape in shapes}),
    ):
        for size in sorted(size for size in sizes if size % FORMATS[kind].block):
            part = "a row" if by_rows and half == "k" else "a head"
            message = f"{kind} comes in blocks of {FORMATS[kind].block}, which do not divide {part} of {size}"
            span = settings.span(f"cache-type-{half}")
            yield Problem("error", message, f"use -ct{half} f16", span, remedies=(UNQUANTISED,))
    keys = ("cache-type-v", "cache-type-k")
    if any(shape.latent for shape in shapes) or case.model.architecture == "deepseek4":
        if server.k_type != server.v_type and not server.traits.surely("latent_mixed_types"):
            message = f"{case.model.name}'s latent attention needs K and V of one type, not {_types(server)}"
            yield _error(
                server, "latent_mixed_types", message, "give -ctk and -ctv the same type", keys, *alike_caches(server)
            )
        elif server.k_type == "f8_e4m3":
            message, span = f"{case.model.name}'s latent attention has no fp8 cache", settings.span(*keys)
            yield Problem("error", message, "use q8_0", span, remedies=(remedy(*cache_of("q8_0")),))


def _types(server: Server) -> str:
    return f"{server.k_type} and {server.v_type}"


@check
def kv_type_needs_flash_attention(case: Case[Server]) -> Iterator[Problem]:
    """Without flash attention llama.cpp stores V transposed, and a transposed cache cannot be quantised.

    Where the GPU has no kernel for the cache, builds up to July 2026 turn -fa auto off and stop. Newer ones turn it on,
    and run attention on the CPU. Before October 2026 a CUDA or ROCm build had kernels only for K and V of one type.

    Source: `requires flash_attn` and `requires Flash Attention` in llama.cpp's src/llama-context.cpp.
    """
    server, keys = case.server, ("flash-attn", "cache-type-v")
    for one, key in ((server, "cache-type-v"), (server.drafter, "spec-draft-type-v")):
        if not one or not is_quantised(one.v_type):
            continue
        message, mode = f"a {one.v_type} V cache needs flash attention", server.settings.text("flash-attn")
        plain = (
            UNQUANTISED if one is server else remedy(flag("--cache-type-v-draft", "f16"), gives_up=UNQUANTISED.gives_up)
        )
        span = server.settings.span("flash-attn", key)
        if not architecture(one.model.architecture).flash:
            message += f", which llama.cpp turns off for {one.model.architecture}"
            yield Problem("error", message, "use an f16 V cache", span, remedies=(plain,))
        elif not one.flash and (mode in OFF or not server.traits.automatic):
            on = flash_on(server)
            fix = f"use -fa{'' if on.value is True else f' {on.value}'}, or an f16 V cache"
            yield Problem("error", f"{message}, which is off", fix, span, remedies=(remedy(on), plain))
        elif one is server and attention.lacks_kernel(server):
            message += f", and the GPU has no kernel for it with a {server.k_type} K"
            fix = "use -ctk q8_0 -ctv q8_0, or else f16 for both"
            if server.flash:
                yield Problem("warning", message, fix, span, remedies=alike_caches(server))
            else:
                yield _error(server, "forces_flash", message, fix, keys, *alike_caches(server))


@check
def parallel_split(case: Case[Server]) -> Iterator[Problem]:
    """The model cannot be divided over the GPUs in this way.

    The CUDA and HIP back ends have lost the split buffers that `-sm row` needs, even with one GPU. `-sm tensor` needs
    flash attention, and does not take every architecture. It aborts on an assertion where attention would fall to the
    CPU, as it does for K and V of different types before October 2026. `-sm layer` takes them all.

    Source: `does not support split buffers` in llama.cpp's src/llama-model.cpp; src/llama-arch.cpp; and
    GGML_BACKEND_SPLIT_AXIS_UNKNOWN in ggml-backend-meta.cpp, as in its issue 27116 and github.com/qr0n/p100-llama-cpp.
    """
    server, traits, keys = case.server, case.server.traits, ("split-mode",)
    mode, span, fix = server.settings.text("split-mode"), server.settings.span("split-mode"), "use -sm layer"
    layers = remedy(flag("--split-mode", "layer"), gives_up="the cards working on each layer together")

    def refusal(message: str, fix: str, *first: Remedy, unsure: bool = False) -> Problem:
        return Problem("warning" if unsure else "error", message, fix, span, unsure, (*first, layers))

    if mode == "row" and server.devices and not traits.surely("row_split"):
        yield _error(server, "row_split", f"the {server.backend} build cannot split by rows", fix, keys, layers)
    if mode == "none" and not server.devices and traits.main_gpu_needed and server.settings.integer("main-gpu", 0) >= 0:
        yield _error(server, "main_gpu_needed", "-sm none needs a GPU, and is shown none", fix, keys, layers)
    if mode != "tensor":
        return
    name = case.model.architecture
    if not traits.surely("tensor_split"):
        yield _error(server, "tensor_split", f"llama.cpp {case.version.name} has no -sm tensor", fix, keys, layers)
    elif not (takes := architecture(name).splits_tensors(case.version.day)):
        yield refusal(
            f"-sm tensor {'may' if takes is None else 'does'} not take {name} models", fix, unsure=takes is None
        )
    elif not server.devices:
        yield refusal("-sm tensor needs a GPU", fix)
    elif not server.flash:
        yield refusal("-sm tensor needs flash attention", "turn -fa on", remedy(flash_on(server)))
    elif any(map(is_quantised, (server.k_type, server.v_type))) and not traits.surely("tensor_split_quantised"):
        message = "-sm tensor takes no quantised cache"
        yield _error(server, "tensor_split_quantised", message, fix, keys, UNQUANTISED, layers)
    elif server.tensor_shares and ((aborts := attention.lacks_kernel(server)) or server.k_type != server.v_type):
        # With no kernel for the cache the graph's split cannot be inferred. With one, nobody has reported either way.
        cause = "when K and V differ in type" if server.k_type != server.v_type else "with no GPU kernel for the cache"
        message = f"-sm tensor {'aborts' if aborts else 'may abort'} {cause}: {_types(server)}"
        problem = refusal(message, f"use f16 or q8_0 for both, or {fix}", *alike_caches(server), unsure=not aborts)
        yield problem._replace(span=server.settings.span("cache-type-v", "cache-type-k"))


@check
def batch_too_small(case: Case[Server]) -> Iterator[Problem]:
    """The server aborts on an assertion if a batch cannot hold two tokens, or since June 2026 one for each slot.

    A batch is no longer than the context, so `-c 1k` and `-c 1,024`, which are both read as 1, end here.

    Source: `n_tokens_all <= cparams.n_batch` and `n_outputs_max <=` in llama.cpp's src/llama-context.cpp.
    """
    server, settings = case.server, case.server.settings
    if settings.program not in (SERVER, CLI):
        return
    batch, micro_batch = batches(settings)
    key, batch = ("ubatch-size", micro_batch) if settings.embeds and micro_batch < batch else ("batch-size", batch)
    if server.traits.few_outputs and max(1, min(batch, settings.integer(key, batch) or batch)) < server.slots:
        message, usual = (
            f"a batch of {settings.text(key) or batch} cannot hold a token of each of {server.slots} slots",
            flag(f"--{key}", None),
        )
        yield _error(server, "few_outputs", message, f"leave out --{key}", (key,), remedy(usual))
    elif server.traits.probes_context and min(batch, server.context) < 2:
        key = "ctx-size" if server.context < 2 else key
        meant = meant_integer(settings.text(key) or "") or 0
        message, fix = (
            f"--{key} is read as 1, and the server starts with a batch of 2",
            "give a larger number in digits",
        )
        yield _error(
            server, "probes_context", message, fix, (key,), remedy(flag(f"--{key}", meant if meant > 1 else None))
        )


@check
def no_draft_block(case: Case[Server]) -> Iterator[Problem]:
    """`--spec-type draft-mtp` drafts with a block inside the model's own file, and fails if there is none.

    Source: `failed to create MTP context` in llama.cpp's tools/server/server-context.cpp.
    """
    server = case.server
    kinds = [word for _, word, _ in server.settings.items("spec-type")]
    others = ",".join(word.text for word in kinds if word.text != "draft-mtp")
    without = remedy(flag("--spec-type", others or None), gives_up="drafting with the model's own block")
    for word in (word for word in kinds if word.text == "draft-mtp"):
        if not server.traits.surely("mtp"):
            message = f"llama.cpp {case.version.name} cannot draft with a multi-token-prediction block"
            yield _error(server, "mtp", message, "use b9222 or later", ("spec-type",), without)
        elif not case.model.can_draft and not server.settings.word("spec-draft-model"):
            message = f"{case.model.name} has no multi-token-prediction block to draft with"
            fix = "do without speculation, or use a file that has the block"
            yield Problem("error", message, fix, word.span, remedies=(without,))


@check
def projector_mismatch(case: Case[Server]) -> Iterator[Problem]:
    """A projector turns images into vectors of one model's width, and so fits no model of another.

    Source: `mismatch between text model` in llama.cpp's tools/mtmd/mtmd.cpp.
    """
    vision = case.server.vision
    if vision and vision.projection_sizes and case.model.width not in vision.projection_sizes:
        message = (
            f"this projector is for another model: it does not give {case.model.name}'s {case.model.width:,} columns"
        )
        yield Problem(
            "error", message, "use the mmproj file that came with the model", case.server.settings.span("mmproj")
        )


@check
def tools_need_key(case: Case[Server]) -> Iterator[Problem]:
    """Tools and MCP servers run commands for whoever asks, so since November 2026 they need a key on an open address.

    Source: `enabled on a non-loopback address without an API key` in llama.cpp's tools/server/server.cpp.
    """
    server, settings = case.server, case.server.settings
    keys = [key for key in ("tools", "mcp-servers-config", "mcp-servers-json") if settings.word(key)]
    keys += [key for key in ("ui-mcp-proxy", "agent") if settings.switch(key, False)]
    if (
        not keys
        or not (heard := listener(server))
        or heard.keyed
        or not heard.host.known
        or is_loopback(heard.host.text)
    ):
        return
    message = f"--{keys[0]} lets anyone who reaches {heard.host.text} act on this machine, with no API key"
    fix = "give --api-key-file, or use --host 127.0.0.1"
    if server.traits.tools_need_key and not settings.last("allow-unauthenticated-tools"):
        yield _error(server, "tools_need_key", f"{message}, so the server will not start", fix, (keys[0],))
    else:
        yield Problem("warning", message, fix, settings.span(keys[0]))


@check
def out_of_memory(case: Case[Server]) -> Iterator[Problem]:
    """The weights, the cache and the buffers do not fit: llama-server logs `cudaMalloc failed`, often minutes in.

    Where the shortfall or the room is within the estimate's error, the verdict is uncertain. `--fit` cannot rescue a
    launch that sets both -c and -ngl.

    Source: the sizes follow llama.cpp's src/llama-model.cpp and src/llama-kv-cache.cpp, as docs/engines.md tells.
    """
    server, settings = case.server, case.server.settings
    span = settings.span("ctx-size", "gpu-layers", "model")
    unsure = "GGML_CUDA_ENABLE_UNIFIED_MEMORY" in case.launch.env
    if server.pipelined and min(device.free_bytes for device in case.memory.devices) < 0:  # it then tries without
        plain = memory.memory(replace(server, may_pipeline=False))
        unsure |= all(device.free_bytes > -device.error_bytes for device in plain.devices)
    for device in case.memory.devices:
        if device.free_bytes < device.error_bytes:
            close = unsure or device.free_bytes > -device.error_bytes
            message = (
                f"{device.name} {'may' if close else 'will'} run out of memory: the server needs "
                f"{show_bytes(device.total_bytes)} (within {show_bytes(device.error_bytes)}), "
                f"and {show_bytes(device.available_bytes)} is free"
            )
            fix = f"lower {settings.context_flag}, quantise the cache or lower -ngl: --fix finds what fits"
            yield Problem("warning" if close else "error", message, fix, span, close)


@check
def not_modelled(case: Case[Server]) -> Iterator[Problem]:
    """The launch uses something that gpu-advisor cannot size, so the figures leave it out.

    Source: docs/engines.md lists what is sized.
    """
    server, settings = case.server, case.server.settings
    found = [(f"{what} is not counted", settings.span(key)) for key, what in _UNSIZED.items() if settings.last(key)]
    found += [
        (f"what --{key} sets is not counted", settings.span(key)) for key in settings.given if _CANNED.fullmatch(key)
    ]
    found += [
        (f"the buffers of {word.text} are not known", word.span)
        for _, word, _ in settings.items("spec-type")
        if word.text.startswith("draft-") and word.text not in _SIZED_DRAFTS
    ]
    found += [
        (f"the override of {word.text.partition('=')[0]} is not counted", word.span)
        for _, word, _ in settings.items("override-kv")
        if word.text.startswith(f"{case.model.architecture}.") and ".context_length=" not in word.text
    ]
    if (
        settings.last("spec-draft-model")
        and not server.mtp
        and (not server.drafter or server.drafter.model.not_understood)
    ):
        found.append(("the draft model could not be sized", settings.span("spec-draft-model")))
    projector = settings.last("mmproj") or settings.last("mmproj-url")
    if settings.switch("mmproj-auto", True) and not server.vision and projector:
        found.append(("the projector could not be read, so it is not counted", projector.value.span))
    if settings.text("split-mode") == "row" and server.traits.row_split and len(server.devices) > 1:
        found.append(("-sm row is sized as if it were -sm layer", settings.span("split-mode")))
    for message, span in found:
        yield Problem("warning", message, "read the sizes in the server's log, with -lv 4", span, uncertain=True)
