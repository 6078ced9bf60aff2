"""Whether strata-poly can serve this model and this load on these cards."""

import re
from collections.abc import Iterator

from gpu_advisor.kernels.sizes import show_bytes
from gpu_advisor.rules.engine import Case, Checks, Problem
from gpu_advisor.rules.proposals import flag, remedy
from gpu_advisor.rules.strata.resolve import MOST_SLOTS, Server
from gpu_advisor.rules.strata.settings import ARCHITECTURES, KV_FORMATS, RELEASES

check: Checks[Server] = Checks()

_LESS_MEMORY = "lower --max-context, --batch or --prompt-batch, or use a smaller file"


@check
def unsupported_architecture(case: Case[Server]) -> Iterator[Problem]:
    """strata-poly has code for a few mixture-of-experts architectures, and loads no other.

    Source: Strata's src/poly/engine.cpp.
    """
    model = case.model
    if model.architecture not in ARCHITECTURES or not (model.experts or model.not_understood):
        message = f"strata-poly runs models with experts of {', '.join(ARCHITECTURES)}; this is {model.architecture}"
        newer = bool(case.version.outside and case.version.since(RELEASES.newest.name) and model.experts)
        span = case.server.settings.span("--model")
        yield Problem("warning" if newer else "error", message, "use --engine llama.cpp", span, uncertain=newer)


@check
def unsupported_quantisation(case: Case[Server]) -> Iterator[Problem]:
    """strata-poly reads GGUF files only.

    Source: Strata's src/poly/engine.cpp.
    """
    if case.model.container != "gguf":
        yield Problem("error", f"strata-poly cannot read {case.model.weights} safetensors", "use a GGUF file")


@check
def unsupported_card(case: Case[Server]) -> Iterator[Problem]:
    """Strata has CUDA and HIP builds. Cards before Turing and RDNA 2 need an experimental build of their own.

    Source: Strata's docs/OLDER_GPUS.md and docs/AMD_HIP.md.
    """
    targets = case.launch.build.targets
    if not case.server.cards:
        yield Problem("error", "strata-poly is shown no CUDA or HIP card", "use --engine llama.cpp")
    for gpu in {card.device.gpu.name: card.device.gpu for card in case.server.cards}.values():
        is_old = 0 < gpu.sm < 75 or re.match("gfx([6-9]|101)", gpu.arch)
        if is_old and gpu.arch not in (targets or ()):
            message = f"Strata's own builds have no code for the {gpu.name}"
            fix = f"compile it for {gpu.arch}, and say so with --engine-targets"
            yield Problem("warning", message, fix, uncertain=True)


@check
def kv_type_unsupported(case: Case[Server]) -> Iterator[Problem]:
    """strata-poly has five cache types, and each architecture takes only some of them.

    Source: `unknown format` and the usage text in Strata's src/poly/main.cpp.
    """
    settings = case.server.settings
    asked, known = settings.text("--kv", "fp16"), ARCHITECTURES.get(case.model.architecture, ("fp16",))
    fix, span = f"use {' or '.join(known)}", settings.span("--kv")
    remedies = (remedy(flag("--kv", known[0] if "16" in asked else known[-1])),)
    if asked not in KV_FORMATS:
        yield Problem("error", f"strata-poly has no cache type {asked!r}", fix, span, remedies=remedies)
    elif asked not in known:
        yield Problem("warning", f"{case.model.architecture} is not known to take {asked}", fix, span, True, remedies)


@check
def parallel_split(case: Case[Server]) -> Iterator[Problem]:
    """--layer-split is `auto`, or the first layer of each card after the first, in rising order.

    Source: Strata's src/poly/engine.cpp.
    """
    settings = case.server.settings
    if case.server.split_fault:
        message = f"--layer-split {settings.text('--layer-split')} does not divide these layers over these cards"
        span, automatic = settings.span("--layer-split"), remedy(flag("--layer-split", "auto"))
        yield Problem("error", message, "use --layer-split auto", span, remedies=(automatic,))


@check
def out_of_memory(case: Case[Server]) -> Iterator[Problem]:
    """Experts need not fit the card, but the other weights, the cache of the whole context and the buffers must.

    Source: Strata's src/poly/engine.cpp and docs/GLM.md, as docs/engines.md tells.
    """
    for card, held in zip(case.server.cards, case.memory.devices, strict=True):
        spare = card.room_bytes + card.reserve_bytes
        if spare < held.error_bytes:
            certain = spare < -held.error_bytes
            left = f"is {show_bytes(-spare)} short" if spare < 0 else f"has only {show_bytes(spare)} left"
            message = f"at a full context the {held.name} {left}, before any expert"
            span = case.server.settings.span("--max-context")
            yield Problem("error" if certain else "warning", message, _LESS_MEMORY, span, uncertain=not certain)


@check
def context_over_limit(case: Case[Server]) -> Iterator[Problem]:
    """Past the length that a model was trained for, its answers fall apart.

    Source: the context length in the model's own file.
    """
    server, trained = case.server, case.model.trained_context
    if case.load.context > trained:
        message = f"a request is to have {case.load.context:,} tokens, but the model was trained for {trained:,}"
        shorter = remedy(flag("--max-context", trained), gives_up="the context past the trained length")
        yield Problem(
            "error", message, f"use at most {trained}", server.settings.span("--max-context"), remedies=(shorter,)
        )


@check
def kv_pool_too_small(case: Case[Server]) -> Iterator[Problem]:
    """--max-context is each request's limit, and is 8,192 by default.

    Source: Strata's src/poly/main.cpp.
    """
    if case.load.context > case.server.context:
        message = f"a request gets {case.server.context:,} tokens, not {case.load.context:,}"
        span, longer = case.server.settings.span("--max-context"), remedy(flag("--max-context", case.load.context))
        yield Problem("error", message, f"use --max-context {case.load.context}", span, remedies=(longer,))


@check
def requests_queue(case: Case[Server]) -> Iterator[Problem]:
    """strata-poly answers one request at a time, or up to eight with --batch.

    Source: Strata's src/poly/main.cpp.
    """
    if case.load.concurrency > case.server.slots:
        message = f"{case.server.slots} of the {case.load.concurrency} requests run at once"
        span = case.server.settings.span("--batch")
        more = remedy(flag("--batch", min(case.load.concurrency, MOST_SLOTS)))
        yield Problem("warning", message, f"raise --batch, up to {MOST_SLOTS}", span, remedies=(more,))


@check
def no_draft_block(case: Case[Server]) -> Iterator[Problem]:
    """strata-poly guesses at most three tokens ahead, from the model's own draft block.

    Source: kBlockWindow in Strata's src/poly/main.cpp.
    """
    if case.load.speculative > case.server.drafted:
        message = f"{case.server.drafted} tokens will be drafted in a step, not {case.load.speculative}"
        yield Problem("warning", message, "ask for at most 3, with a file that has the draft block")


@check
def not_modelled(case: Case[Server]) -> Iterator[Problem]:
    """A draft block from another file takes the expert cache's room, by an amount that is not counted here.

    Source: docs/engines.md lists what is sized.
    """
    if "--draft-model" in (settings := case.server.settings):
        yield Problem("note", "the draft model is not counted", "", settings.span("--draft-model"))
