"""How llama-server starts, but not as meant."""

from collections.abc import Iterator
from dataclasses import replace

from gpu_advisor.kernels.sizes import MIB, show_bytes
from gpu_advisor.rules.engine import Case, Checks, Problem
from gpu_advisor.rules.llama_cpp import attention
from gpu_advisor.rules.llama_cpp.flags import BENCH, SERVER, spelling
from gpu_advisor.rules.llama_cpp.memory import LOAD_MARGIN, PROMPT_CACHE_MIB, headroom, holdings
from gpu_advisor.rules.llama_cpp.remedies import UNQUANTISED, alike_caches
from gpu_advisor.rules.llama_cpp.server import Server
from gpu_advisor.rules.llama_cpp.settings import OFF
from gpu_advisor.rules.llama_cpp.speed import decode_rate
from gpu_advisor.rules.llama_cpp.versions import Traits, traits_before
from gpu_advisor.rules.proposals import flag, remedy

check: Checks[Server] = Checks()


@check
def context_over_limit(case: Case[Server]) -> Iterator[Problem]:
    """The context is longer than the model was trained for.

    llama-server still allocates all of it, but caps each slot at the trained length unless YaRN is set up.

    Source: `exceeds the training context` in llama.cpp's tools/server/server-context.cpp.
    """
    server, cap = case.server, case.server.slot_cap
    span = server.settings.span("ctx-size")
    if server.settings.last("kv-unified-per-slot") and cap < case.model.trained_context:
        return
    if case.load.context > cap:
        message = f"a request needs {case.load.context:,} tokens, and {case.model.name} allows {cap:,}"
        yield Problem("error", message, f"ask for {cap:,} or fewer", span)
    elif (usable := cap * server.slots) < server.context:
        message = f"no slot can hold more than {cap:,} tokens, so {server.cells - usable:,} cells are never used"
        yield Problem("warning", message, f"use -c {usable}", span, remedies=(remedy(flag("--ctx-size", usable)),))
    elif server.slot_context > case.model.trained_context and _is_unscaled(server):
        trained = case.model.trained_context
        message = f"a context of {server.slot_context:,} tokens is past the {trained:,} that {case.model.name} knows"
        shorter = remedy(flag("--ctx-size", trained * server.slots), gives_up="the context past the trained length")
        yield Problem("warning", message, f"use -c {trained * server.slots}", span, remedies=(shorter,))


def _is_unscaled(server: Server) -> bool:
    """llama-bench does not read what the model writes."""
    keys = ("rope-scaling", "rope-scale", "rope-freq-scale", "rope-freq-base", "override-kv")
    return server.settings.program != BENCH and not any(map(server.settings.word, keys))


@check
def kv_pool_too_small(case: Case[Server]) -> Iterator[Problem]:
    """A slot holds less than one request needs, so that request gets HTTP 400.

    -c is the total: with -np N and no --kv-unified, each slot has an Nth of it.

    Source: `exceed_context_size_error` in llama.cpp's tools/server, and n_ctx_seq in src/llama-context.cpp.
    """
    server, needed = case.server, case.load.context
    if server.slot_context < needed <= max(server.slot_cap, case.model.trained_context):
        message = (
            f"each of the {server.slots} slots holds {server.slot_context:,} tokens, and a request needs {needed:,}"
        )
        if server.slot_cap < needed:  # only a flag caps a slot below the trained length
            span, raised = server.settings.span("kv-unified-per-slot"), remedy(flag("--kv-unified-per-slot", needed))
            yield Problem("error", message, f"use --kv-unified-per-slot {needed}", span, remedies=(raised,))
            return
        total, span = needed * (1 if server.shares_pool else server.slots), server.settings.span("ctx-size", "parallel")
        alone = remedy(flag("--ctx-size", needed), flag("--parallel", 1), gives_up="requests that run at once")
        fix = f"use {server.settings.context_flag} {total}"
        yield Problem("error", message, fix, span, remedies=(remedy(flag("--ctx-size", total)), alone))


@check
def requests_queue(case: Case[Server]) -> Iterator[Problem]:
    """Not all of the concurrent requests can run at once.

    Those without a slot wait. In a unified cache the slots compete for one pool, and when it is full the running
    requests fail with `Context size has been exceeded`.

    Source: llama.cpp's tools/server/server-context.cpp.
    """
    server, load = case.server, case.load
    if (at_once := server.requests_at_once(load.context)) < load.concurrency and server.settings.program == SERVER:
        message = f"{at_once} of the {load.concurrency} requests can have {load.context:,} tokens at once"
        fix = f"-np {load.concurrency} -c {load.concurrency * load.context} serves all, where there is memory for it"
        slots = remedy(flag("--parallel", load.concurrency), flag("--ctx-size", load.concurrency * load.context))
        yield Problem(
            "warning",
            message,
            fix,
            server.settings.span("parallel", "ctx-size"),
            uncertain=bool(server.settings.doubts),
            remedies=(slots,),
        )


@check
def thin_margin(case: Case[Server]) -> Iterator[Problem]:
    """The server should start, but temporary buffers grow during long prompts, and may then not fit.

    Before June 2026 the f16 copy of a quantised cache was one of them, and grew with the context.

    Source: the pool in llama.cpp's ggml/src/ggml-cuda/ggml-cuda.cu. The margin is assumed: see docs/engines.md.
    """
    for place, (device, room) in enumerate(zip(case.memory.devices, headroom(case.server), strict=True)):
        if device.free_bytes >= device.error_bytes and room < 0:
            needed = LOAD_MARGIN + holdings(case.server)[place].late
            message = (
                f"{device.name} keeps {show_bytes(device.free_bytes)} (within {show_bytes(device.error_bytes)}), "
                f"and a long prompt is assumed to need {show_bytes(needed)}"
            )
            settings = case.server.settings
            yield Problem(
                "warning",
                message,
                f"lower {settings.context_flag} a little",
                settings.span("ctx-size"),
                bool(settings.doubts),
            )


@check
def context_cut_to_fit(case: Case[Server]) -> Iterator[Problem]:
    """With no -c, --fit shortens the context until the rest fits, and says so only at -lv 4.

    Source: llama.cpp's common/fit.cpp.
    """
    if (wanted := case.server.fitted_from) and not case.server.settings.doubts:
        message = f"--fit will cut the context from {wanted:,} tokens to about {case.server.cells:,}"
        yield Problem("note", message, "set -c, so that it does not move with the free memory")


@check
def layers_on_host(case: Case[Server]) -> Iterator[Problem]:
    """Some layers stay in the host's memory and run on the CPU, which is many times slower.

    -ngl counts the output as a layer, so it must exceed the model's layer count by one. With no -ngl, --fit moves
    layers to the host in silence when they do not fit.

    Source: llama.cpp's src/llama-model.cpp and common/fit.cpp.
    """
    server = case.server
    if count := server.places.count(None):
        message = f"{count} of the {len(server.places)} layers will run on the CPU"
        if not server.devices:
            fix = f"the {server.backend} build is shown no GPU: check --device and the *_VISIBLE_DEVICES variables"
        else:
            fix = f"use -ngl {len(server.places)}, with a shorter context or smaller weights if they do not fit"
        span, unsure = server.settings.span("gpu-layers", "ctx-size"), server.settings.stands_in("gpu-layers")
        yield Problem("warning", message, fix, span, unsure)


@check
def experts_on_host(case: Case[Server]) -> Iterator[Problem]:
    """Some weights of layers that run on a GPU stay in the host's memory, so decoding waits for the CPU.

    For a mixture of experts that is the cheapest offload, as each token reads only a few experts. With no -ngl, --fit
    does it in silence.

    Source: llama.cpp's common/arg.cpp and common/fit.cpp.
    """
    server = case.server
    hosted = sum(
        group.layers * bundle.bytes
        for group in server.groups
        for place, bundle, _ in group.weights
        if place is None and group.holders[0].place is not None and bundle.part != "table"
    )
    if hosted:
        message = f"{show_bytes(hosted)} of {'experts' if case.model.experts else 'weights'} will run on the CPU"
        keys = ("n-cpu-moe", "cpu-moe", "override-tensor", "n-cpu-ffn")
        span, unsure = server.settings.span(*keys, "ctx-size"), server.settings.stands_in(*keys)
        yield Problem("warning", message, "use smaller weights or more cards, if decoding is too slow", span, unsure)


@check
def cache_on_host(case: Case[Server]) -> Iterator[Problem]:
    """--no-kv-offload keeps the cache in the host's memory, and so all attention runs on the CPU.

    Source: offload_kqv in llama.cpp's src/llama-graph.cpp and src/llama-kv-cache.cpp.
    """
    server = case.server
    if not server.kv_offload and server.used and not case.model.not_understood:
        held = holdings(server)[None]
        message = (
            f"{show_bytes(round(held.kv + held.recurrent))} of cache stay on the host, so attention runs on the CPU"
        )
        on_cards = replace(server, kv_offload=True)
        before, after = (decode_rate(one, case.load) for one in (server, on_cards))
        message += f": {before:.1f} tokens/s at {case.load.depth:,} tokens, against {after:.1f} on the GPU (computed)"
        fits = min(headroom(on_cards)) >= 0
        fix = (
            "leave it out: the cache fits the cards"
            if fits
            else "a quantised cache or a shorter context may fit the cards"
        )
        remedies = (remedy(flag("--no-kv-offload", None)),) * fits
        yield Problem("warning", message, fix, server.settings.span("kv-offload"), remedies=remedies)


@check
def budget_rests_on_hip(case: Case[Server]) -> Iterator[Problem]:
    """On Linux, hipMemGetInfo's free figure for a discrete card can be wrong by a gigabyte, in either direction.

    --fit goes by that figure in a ROCm build, so it may leave memory idle, or use up its margin.

    Source: ggml_backend_cuda_device_get_memory in llama.cpp's ggml/src/ggml-cuda/ggml-cuda.cu, and the measurements in
    pull request 28 of github.com/simplexai-labs/PolyStrata.
    """
    server, settings = case.server, case.server.settings
    placed = any(map(settings.word, ("gpu-layers", "cpu-moe", "n-cpu-moe", "override-tensor")))
    spilled = server.traits.fits and not placed and bool(None in server.places or server.host_experts)
    discrete = any(not device.gpu.integrated for device in server.devices)
    if server.backend == "rocm" and discrete and (server.fitted_from or spilled) and not settings.doubts:
        message = f"--fit sizes the {'offload' if spilled else 'context'} by hipMemGetInfo, which may be 1 GiB off"
        fix = "set -c and -ngl yourself: `gpu-advisor recommend` gives them"
        yield Problem("note", message, fix, settings.span("fit", "fit-target"))


@check
def prompt_cache_outgrows_host(case: Case[Server]) -> Iterator[Problem]:
    """llama-server keeps the state of old prompts in the host's memory, up to --cache-ram, which is 8 GiB if unset.

    Source: server_prompt_cache in llama.cpp's tools/server.
    """
    settings, box, total = case.server.settings, case.launch.enclosure, case.profile.host.total_bytes
    allowed = min(total, box.memory_limit_bytes.value or total) if box and box.memory_limit_bytes else total
    room, caches = allowed - case.memory.host_bytes, settings.program == SERVER and spelling("cache-ram", case.version)
    limit = settings.integer("cache-ram", PROMPT_CACHE_MIB if caches else 0)
    if room > 0 and not 0 <= limit * MIB <= room:
        grows = "without limit" if limit < 0 else f"to {show_bytes(limit * MIB)}"
        owner, half = "the host has" if allowed == total else "the memory limit has", room // 2 // MIB
        message = f"the prompt cache may grow {grows}, and {owner} {show_bytes(room)} left"
        smaller = remedy(flag("--cache-ram", half), gives_up="some of the prompt cache")
        yield Problem("note", message, f"use --cache-ram {half}", settings.span("cache-ram"), remedies=(smaller,))


@check
def no_attention_kernel(case: Case[Server]) -> Iterator[Problem]:
    """The GPU has no flash-attention kernel for this head size or cache type.

    With -fa on, or a quantised V cache, attention then runs on the CPU with no warning. With -fa auto, flash attention
    is turned off, and the compute buffer grows with the context.

    Source: ggml_cuda_get_best_fattn_kernel in llama.cpp's ggml/src/ggml-cuda/fattn.cu.
    """
    server = case.server
    wanted = server.flash or (server.traits.automatic and server.settings.text("flash-attn") not in OFF)
    span = server.settings.span("cache-type-k", "cache-type-v", "flash-attn")
    if wanted and attention.lacks_kernel(server):
        outcome = "attention will run on the CPU" if server.flash else "flash attention will be turned off"
        message = (
            f"there is no GPU kernel for this model's heads with a {server.k_type}/{server.v_type} cache: {outcome}"
        )
        automatic = remedy(*UNQUANTISED.proposals, flag("--flash-attn", None), gives_up=UNQUANTISED.gives_up)
        remedies = (*alike_caches(server), automatic)
        yield Problem("warning", message, "use -ctk f16 -ctv f16, and leave -fa out", span, remedies=remedies)
    elif wanted and (older := _perhaps_older(case)) and attention.lacks_kernel(replace(server, traits=older)):
        message = (
            f"this build may be older than the GPU kernel for these heads with a {server.k_type}/{server.v_type} cache"
        )
        fix = "say which build it is with --engine-version, or use -ctk f16 -ctv f16"
        yield Problem("warning", message, fix, span, uncertain=True, remedies=alike_caches(server))


def _perhaps_older(case: Case[Server]) -> Traits | None:
    """A commit that the tables lack has no date, so it may be from before the kernels for unlike types."""
    if case.version.outside and "commit" in case.version.outside:
        return replace(case.server.traits, mixed_types=False)
    return traits_before(case.version.day) if case.server.traits.unsure else None
