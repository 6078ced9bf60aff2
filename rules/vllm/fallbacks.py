"""What vLLM changes by itself, and then starts."""

from collections.abc import Iterator

from gpu_advisor.rules.engine import Case, Checks, Problem
from gpu_advisor.rules.proposals import flag, remedy
from gpu_advisor.rules.vllm.budget import VllmServer

check: Checks[VllmServer] = Checks()
advice: Checks[VllmServer] = Checks()


@check
def block_size_raised(case: Case[VllmServer]) -> Iterator[Problem]:
    """A hybrid model's block is raised to a multiple of --block-size, until an attention page holds a state page.

    The smaller blocks that LeapQuant was turned on for are then lost, so with it this is a warning.

    Source: vLLM's platforms/interface.py.
    """
    setup, served = case.server.setup, case.server.pool.block_size
    if "block-size" in setup.settings.given and served != setup.block and not setup.traits.largest_block:
        paging = case.server.pool.paging
        message = f"--block-size {setup.block} is served as {served}"
        message += f", to hold a state page of {paging.state_page_bytes:,} bytes" * case.model.is_recurrent
        yield Problem(
            "warning" if setup.leapquant_window else "note",
            message,
            f"write {served}, or remove the flag",
            setup.settings.span("block-size"),
            remedies=(remedy(flag("--block-size", served)),),
        )


@check
def context_cut_to_fit(case: Case[VllmServer]) -> Iterator[Problem]:
    """--max-model-len auto takes the longest context that the pool holds, and says so only in the log.

    Source: vLLM's v1/core/kv_cache_utils.py.
    """
    setup = case.server.setup
    if setup.fits_context and setup.most_context and setup.context < setup.most_context:
        message = f"auto gives about {setup.context:,} of {case.model.name}'s {setup.most_context:,} tokens"
        fix = "for more, use an 8-bit --kv-cache-dtype or more cards"
        yield Problem("note", message, fix, setup.settings.span("max-model-len"))


@check
def context_cut_to_window(case: Case[VllmServer]) -> Iterator[Problem]:
    """--disable-sliding-window also limits the context to the window.

    Source: vLLM's config/model.py.
    """
    setup, key = case.server.setup, "disable-sliding-window"
    settings, trained = setup.settings, case.model.trained_context
    if settings.switch(key) and not settings.word("max-model-len") and setup.context < trained:
        message = f"the context is cut from {case.model.name}'s {trained:,} tokens to its window of {setup.context:,}"
        remedies = (remedy(flag(f"--{key}", None)),)
        yield Problem("warning", message, "remove the flag", settings.span(key), remedies=remedies)


@advice
def dtype_narrowed(case: Case[VllmServer]) -> Iterator[Problem]:
    """Before Ampere there is no bfloat16, so vLLM runs such a checkpoint in float16, whose range is far smaller.

    Most models bear that. One that does not answers with NaNs or a single repeated token.

    Source: vLLM's config/model.py.
    """
    setup = case.server.setup
    unasked = (setup.settings.text("dtype") or "auto") == "auto"
    if unasked and setup.dtype == "f16" and case.model.checkpoint.dtype == "bf16":
        message = f"{case.model.name} is bfloat16, and runs in float16 on the {setup.gpu.name}"
        yield Problem("note", message, "check its answers", setup.settings.span("dtype"))


@check
def plugin_needed(case: Case[VllmServer]) -> Iterator[Problem]:
    """Since 0.28 vLLM has no bitsandbytes loader of its own, and stops at such weights unless a plugin adds one.

    Source: vLLM's model_executor/layers/quantization/__init__.py.
    """
    settings = case.server.setup.settings
    methods = (case.model.checkpoint.method, settings.text("quantization"), settings.text("load-format"))
    if "bitsandbytes" in methods and settings.version.since("0.28"):
        message, span = f"vLLM {settings.version.name} needs a plugin for bitsandbytes", settings.span("quantization")
        yield Problem("warning", message, "install it, or serve AWQ or FP8 weights", span, uncertain=True)


@advice
def kv_scales_missing(case: Case[VllmServer]) -> Iterator[Problem]:
    """An fp8 cache takes its scales from the checkpoint. Without them it uses 1, which clips a model with large keys.

    Source: vLLM's model_executor/layers/quantization/kv_cache.py.
    """
    setup = case.server.setup
    scaled = case.model.checkpoint.kv_type or setup.settings.switch("calculate-kv-scales")
    if not scaled and any(kernel.kv_type.family == "e4m3" for kernel in setup.kernels.values()):
        message = f"{case.model.name} declares no scales for an fp8 cache, so they are 1"
        yield Problem("note", message, "check its answers at long contexts", setup.settings.span("kv-cache-dtype"))
