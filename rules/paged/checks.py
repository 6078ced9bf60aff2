"""The checks that vLLM and SGLang have in common."""

from collections.abc import Iterator
from datetime import timedelta

from gpu_advisor.kernels.gpu import Gpu
from gpu_advisor.kernels.sizes import show_bytes
from gpu_advisor.rules import containers
from gpu_advisor.rules.assessment import Severity
from gpu_advisor.rules.engine import Case, Checks, Problem
from gpu_advisor.rules.paged import context, drafting
from gpu_advisor.rules.paged.admission import admission, states_prompt
from gpu_advisor.rules.paged.layouts import needs_remote_code
from gpu_advisor.rules.paged.precision import has_bf16, has_fp8
from gpu_advisor.rules.paged.problems import refusal, setting
from gpu_advisor.rules.paged.server import AnyServer, Setup
from gpu_advisor.rules.paged.settings import Settings

check: Checks[AnyServer] = Checks()

_PREVIEW = timedelta(days=31)
"""How long before a release its nightly and model-specific builds are about."""
_LOADERS = {
    "awq": ("awq", "awq_marlin", "auto_awq", "moe_wna16", "humming"),
    "gptq": ("gptq", "gptq_marlin", "auto_gptq", "marlin", "moe_wna16", "humming"),
    "fp8": ("fp8", "w8a8_fp8", "deepseek_v4_fp8", "humming"),
}
"""What --quantization may say of a checkpoint of each method."""


@check
def not_modelled(case: Case[AnyServer]) -> Iterator[Problem]:
    """The launch uses something that gpu-advisor cannot size, so the figures leave it out.

    Source: docs/engines.md, under Not counted.
    """
    setup: Setup = case.server.setup
    settings = setup.settings
    found = [(f"{word.text} is not counted", word.span) for word in setup.uncounted]
    if settings.hides_config:
        found.append(("the settings in the --config file are not counted", settings.span("config")))
    for message, span in found:
        yield Problem("warning", message, "read the sizes in the server's log", span, uncertain=True)


@check
def unsupported_gpu(case: Case[AnyServer]) -> Iterator[Problem]:
    """The engine has no kernels for this card, and stops with `no kernel image is available`.

    The published wheels and images leave out Pascal, and since CUDA 13 Volta too. On AMD they cover a few targets.

    Source: the targets in each release's wheels and Dockerfiles.
    """
    setup: Setup = case.server.setup
    title, targets = setup.settings.syntax.title, case.launch.build.targets
    if not setup.visible:
        if containers.image_reaches_no_card(case) or containers.gpus_given(case.launch) == 0:
            return  # each has a finding of its own
        hiding = (word.span for name, word in case.launch.env.items() if name.endswith("_VISIBLE_DEVICES"))
        message = f"{title} finds no card: it runs on CUDA or ROCm, on those that the visibility variables leave"
        yield Problem(
            "error", message, "check the variables and --engine-backend, or use llama.cpp", next(hiding, None)
        )
        return
    for gpu in {device.gpu.arch: device.gpu for device in setup.cards}.values():
        message = f"{title} {setup.settings.version.name} is not built for the {gpu.name} ({gpu.arch})"
        if targets is not None:
            if not any(_runs(target, gpu) for target in targets):
                yield Problem("error", message, f"build it for {gpu.arch}")
        elif 0 < gpu.sm < setup.code.least_sm:
            yield Problem("error", message, "use llama.cpp, which runs on this card")
        elif not gpu.sm and not gpu.arch.startswith(setup.code.amd_targets):
            fix = "use llama.cpp or, on RDNA2, vllm-rdna; a build from source may work"
            yield Problem("warning", message, fix, uncertain=True)


@check
def architecture_too_new(case: Case[AnyServer]) -> Iterator[Problem]:
    """The release is older than its code for this model, and stops with `architectures are not supported`.

    A build from shortly before that release may have the code, and plain attention may run through Transformers.

    Source: the model files in each release's wheel.
    """
    setup: Setup = case.server.setup
    model, title, version = case.model, setup.settings.syntax.title, setup.settings.version
    name = (model.model_type or "").removesuffix("_text")
    if (first := setup.code.model_types.get(name)) and not version.since(first.name):
        special = model.is_recurrent or bool(model.attention and model.attention.indexer)
        certain = special and first.day - version.day > _PREVIEW
        message, fix = f"{title} {version.name} has no code of its own for {name}", f"use {first.name} or later"
        yield Problem("error" if certain else "warning", message, fix, uncertain=not certain)


@check
def remote_code(case: Case[AnyServer]) -> Iterator[Problem]:
    """The model's tokenizer is Python code in its own repository, which is loaded only with --trust-remote-code.

    That code then runs with the server's rights.

    Source: the auto_map in the model's tokenizer_config.json.
    """
    settings: Settings = case.server.setup.settings
    if not needs_remote_code(case.model):
        return
    if settings.switch("trust-remote-code"):
        yield Problem("note", "the server runs the Python code in the model's repository", "pin it with --revision")
    else:
        message = "the model's tokenizer is usually code in its repository, which the server refuses to run"
        yield Problem("warning", message, "add --trust-remote-code, if you trust its publisher", uncertain=True)


def _runs(target: str, gpu: Gpu) -> bool:
    """CUDA code also runs on later cards of its generation."""
    return target == gpu.arch or bool(gpu.sm and target[:-1] == gpu.arch[:-1] and target < gpu.arch)


@check
def unsupported_quantisation(case: Case[AnyServer]) -> Iterator[Problem]:
    """The engine has no kernel for these weights on this card, or --quantization contradicts the checkpoint.

    Cards without FP8 or FP4 arithmetic run such weights through Marlin, which each release has brought to older cards.

    Source: get_min_capability in each engine's layers/quantization/.
    """
    setup: Setup = case.server.setup
    settings, precision, checkpoint = setup.settings, setup.precision, case.model.checkpoint
    title, span = f"{settings.syntax.title} {settings.version.name}", settings.span("quantization")
    if case.model.container == "gguf":
        message = f"{title} reads GGUF files for few architectures, if at all, and may unpack what it has no kernel for"
        yield Problem("warning", message, "serve the safetensors, or use llama.cpp", uncertain=True)
        return
    for gpu in {device.gpu.arch: device.gpu for device in setup.cards}.values():
        if 0 < gpu.sm < precision.least_sm:
            needed = f"{precision.least_sm / 10:.1f}, and the {gpu.name} has {gpu.sm / 10:.1f}"
            message = f"{title} runs these {precision.type} weights from compute capability {needed}"
            yield Problem("error", message, "serve GPTQ or unquantised weights, or try a later release", span)
        elif not gpu.sm and precision.type in ("fp8", "mxfp4", "nvfp4") and not has_fp8(gpu):
            message = f"the {gpu.name} has no {precision.type} arithmetic, and {title} may have no kernel in its place"
            yield Problem("warning", message, "serve AWQ or GPTQ weights", span, uncertain=True)
    asked, method = settings.text("quantization"), checkpoint.method
    if asked and method in _LOADERS and asked not in _LOADERS[method]:
        # Where the type was only named to us, the real checkpoint may be of another method.
        message, named = f"--quantization {asked} does not match the checkpoint's {method}", case.model.weights_asked
        fix, remedies = "remove the flag: the checkpoint names its method", (setting("--quantization", None),)
        yield Problem("note" if named else "error", message, fix, span, remedies=remedies)
    elif asked and not method and not precision.type and asked != "unquant":
        message = f"--quantization {asked} needs a checkpoint of that kind, and this one is sized as unquantised"
        yield Problem("warning", message, "remove the flag, or give --weights", span, uncertain=True)


@check
def weights_widened(case: Case[AnyServer]) -> Iterator[Problem]:
    """In float32 the 16-bit weights and the cache take twice their size.

    It is the only choice for a model that overflows float16, such as Gemma, on a card without bfloat16.

    Source: vLLM's config/model.py.
    """
    setup: Setup = case.server.setup
    if setup.dtype == "f32" and case.model.checkpoint.dtype != "f32":
        fix = (
            "--dtype bfloat16" if has_bf16(setup.gpu) else f"the {setup.gpu.name} has no bfloat16: llama.cpp needs none"
        )
        yield Problem("note", "in float32 the 16-bit weights take twice their size", fix, setup.settings.span("dtype"))


@check
def context_over_limit(case: Case[AnyServer]) -> Iterator[Problem]:
    """The server refuses a context beyond the one that it derives from the model's config.

    A model card's longer figure usually needs YaRN, which the config leaves off. It also rejects each request that is
    longer than the context that it was started with. A variable lifts the refusal, but scales no positions: without
    YaRN, a request that goes past them gets a garbled answer, or stops vLLM with a device-side assertion.

    Source: vLLM's config/model.py and SGLang's configs/model_config.py.
    """
    setup: Setup = case.server.setup
    key = "max-model-len" if setup.settings.has("max-model-len") else "context-length"
    span = setup.settings.span(key)
    if setup.most_context and setup.context > setup.most_context:
        message = f"the config allows {setup.most_context:,} tokens, not {setup.context:,}"
        fix = f"ask for {setup.most_context}, or override the config's RoPE scaling and max_position_embeddings"
        cut = setting(f"--{key}", setup.most_context, f"requests of more than {setup.most_context:,} tokens")
        yield refusal(message, fix, span, cut)
    elif case.load.context > max(2, setup.context):
        message = f"requests of {case.load.context:,} tokens are rejected: the server's limit is {setup.context:,}"
        longer = setting(f"--{key}", case.load.context)
        yield refusal(message, f"start it with a context of {case.load.context}", span, longer)
    elif not setup.most_context and setup.context > (known := context.reach(case.model, setup.settings)):
        message = f"the limit is lifted to {setup.context:,} tokens, and the model has positions for {known:,}"
        cut = setting(f"--{key}", known, f"requests of more than {known:,} tokens")
        fix, doubt = f"ask for {known}, or set up YaRN", bool(case.model.not_understood) or setup.settings.is_open
        yield Problem("warning", message, fix, span, doubt, (cut,))


@check
def requests_queue(case: Case[AnyServer]) -> Iterator[Problem]:
    """Not all of the concurrent requests can run at once.

    The rest wait for one to end. Where some are let in first and then lose their place, requests-preempted says so.

    Source: vLLM's v1/core/sched/scheduler.py and SGLang's managers/scheduler.py.
    """
    server, load = case.server, case.load
    setup: Setup = server.setup
    if 0 < (at_once := server.at_once(load.context)) < load.concurrency:
        room_for = int(server.pool.room(load.context))
        capped = room_for > setup.sequences
        message = f"{at_once} of the {load.concurrency} requests can have {load.context:,} tokens at once"
        message += "; the rest wait, and none is preempted" * setup.reserves_growth
        plain = any(kernel.kv_type.family == "plain" for kernel in setup.kernels.values())
        room = f"a shorter context{', an 8-bit cache' * plain} or more cards"
        fix = "raise the limit on running requests" if capped else room
        key = _sequences_key(setup)
        remedies = (setting(f"--{key}", min(load.concurrency, room_for)),) * capped
        yield Problem("warning", message, fix, setup.settings.span(key), remedies=remedies)


def _sequences_key(setup: Setup) -> str:
    return "max-num-seqs" if setup.settings.has("max-num-seqs") else "max-running-requests"


@check
def requests_preempted(case: Case[AnyServer]) -> Iterator[Problem]:
    """More requests are let in than the pool can hold once their outputs have grown.

    The last one then loses its blocks, stalls, and has its prompt computed again, which waiting would not have cost.
    A limit on running requests prevents it, as does vllm-rdna's bounded admission, which comes with LeapQuant. Without
    --prompt this is only a note, on requests that fill the context.

    Source: vLLM's v1/core/sched/scheduler.py, and opengfx1030/vllm-rdna's docs/rdna2/leapquant-gdn-2026-11-13.md.
    """
    setup: Setup = case.server.setup
    if (entry := admission(case.server, case.load)).preempted:
        key, limit = _sequences_key(setup), entry.running // setup.parallel.pools
        message = (
            f"in blocks of {case.server.pool.block_size:,}, {entry.running + entry.preempted} requests are let in "
        )
        message += f"and only {entry.running} can grow to {entry.request_tokens:,} tokens: "
        message += f"{entry.preempted} would be preempted, and computed again"
        severity: Severity = "warning" if states_prompt(case.load) else "note"
        fix, remedies = f"--{key} {limit} lets the rest wait instead", (setting(f"--{key}", limit),)
        yield Problem(severity, message, fix, setup.settings.span(key), remedies=remedies)


@check
def layers_on_host(case: Case[AnyServer]) -> Iterator[Problem]:
    """--cpu-offload-gb keeps weights in host memory, and every step reads them over the bus.

    Source: vLLM's config/offload.py and SGLang's server_args.py.
    """
    setup: Setup = case.server.setup
    if offloaded := setup.offloaded(0):
        message = f"each card reads {show_bytes(offloaded)} of its weights from host memory"
        yield Problem("warning", message, "smaller weights or more cards", setup.settings.span("cpu-offload-gb"))


@check
def no_draft_block(case: Case[AnyServer]) -> Iterator[Problem]:
    """Multi-token prediction needs a model that was trained with such a block, and a checkpoint that kept it.

    Source: vLLM's config/speculative.py, and num_nextn_predict_layers in the model's config.
    """
    setup: Setup = case.server.setup
    if setup.drafter and not setup.drafter.layers:
        message, span = f"{case.model.name} has no MTP block to draft with", setup.settings.span(*drafting.KEYS)
        yield refusal(message, "turn speculation off, or name a draft model", span, drafting.turned_off(setup.settings))
