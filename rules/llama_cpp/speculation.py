"""Why a server that is meant to draft will not."""

from collections.abc import Iterator

from gpu_advisor.rules.engine import Case, Checks, Problem
from gpu_advisor.rules.llama_cpp.flags import spelling
from gpu_advisor.rules.llama_cpp.resolve import SIMPLE_DRAFT, draft_type
from gpu_advisor.rules.llama_cpp.server import Server
from gpu_advisor.rules.proposals import flag, remedy

check: Checks[Server] = Checks()

_DRAFT_VOCABULARY_GAP = 128


@check
def speculation_off(case: Case[Server]) -> Iterator[Problem]:
    """The server will not draft.

    Since June 2026 a draft model is not used until --spec-type says how, though since August the server tells an MTP or
    DFlash file by itself. Drafting with a block inside the model's own file came in May 2026.

    Source: llama.cpp's common/speculative.cpp and common/arg.cpp.
    """
    server, settings = case.server, case.server.settings
    traits, drafter = server.traits, server.drafter
    if (
        settings.last("spec-draft-model")
        and traits.draft_needs_type
        and not (settings.word("spec-type") or server.drafted)
    ):
        kind, span = draft_type(drafter.model) if drafter else SIMPLE_DRAFT, settings.span("spec-draft-model")
        unsure = not drafter and traits.infers_draft_type
        message = "the draft model will not be used" + ", unless it is an MTP or DFlash file" * unsure
        yield Problem("warning", message, f"add --spec-type {kind}", span, unsure, (remedy(flag("--spec-type", kind)),))
    elif case.load.speculative and not server.asks_for_drafts:
        fix = "add --spec-type draft-mtp" if traits.mtp else "use b9222 or later, or a draft model"
        own = remedy(flag("--spec-type", "draft-mtp"), flag("--spec-draft-n-max", case.load.speculative))
        remedies = (own,) * (traits.mtp and case.model.can_draft)
        yield Problem("warning", "the workload drafts tokens, and the launch does not", fix, remedies=remedies)


@check
def draft_incompatible(case: Case[Server]) -> Iterator[Problem]:
    """A draft model must have the target's tokens. If it has not, it is loaded, and the server runs without drafting.

    Source: common_speculative_are_compatible in llama.cpp's common/speculative.cpp.
    """
    server, settings = case.server, case.server.settings
    kinds = {item.value.text for item in settings.items("spec-type")}
    simple = SIMPLE_DRAFT in kinds or not (kinds or server.traits.draft_needs_type)
    if not (server.drafter and server.drafted and simple) or spelling("spec-draft-replace", case.version):
        return  # while that flag lasted, drafts were translated
    ours, theirs = case.model.vocabulary, server.drafter.model.vocabulary
    if ours and theirs and abs(ours - theirs) > _DRAFT_VOCABULARY_GAP:
        message = (
            f"the draft model has {theirs:,} tokens and {case.model.name} has {ours:,}, so nothing will be drafted"
        )
        without = remedy(flag("--model-draft", None), flag("--spec-type", None), gives_up="the draft model")
        span = settings.span("spec-draft-model")
        yield Problem("warning", message, "use a draft model of the same family", span, remedies=(without,))
