"""Which findings `--fix` takes on, in which order, and when a launch has become better."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gpu_advisor.rules.assess import assess
from gpu_advisor.rules.assessment import Finding
from gpu_advisor.rules.engine import MEMORY_CODES, SIZING_CODES
from gpu_advisor.rules.fixing.amend import Settings, amended, use_at
from gpu_advisor.rules.fixing.graft import Subject
from gpu_advisor.rules.launch import Launch
from gpu_advisor.rules.proposals import Proposal, Remedy, dropped, remedy

_FIRST = ("entry-point-repeated", "unknown-flag", "invalid-value", "number-cut-short")
"""Until these are put right, the other findings are about a launch that the user did not mean."""
_REFUSED_FLAG = re.compile(
    r"unknown-flag|invalid-value|kv-type-.*|block-size|unsupported-dtype|parallel-split|no-attention-kernel"
)
_ABOUT_THE_LAYOUT = ("parallel-split", "unequal-cards", "too-many-sequences", "step-too-small", "block-size")
_NEVER_DROPPED = re.compile(r"key|ssl|auth|host|port|^-m$|^-hf|model(-path)?$")


class Badness(NamedTuple):
    """Counts of findings, in the order in which they matter."""

    refusals: int
    shortfalls: int
    """Errors that more memory would put right."""
    risks: int
    """It may start, and then run out of memory."""
    warnings: int

    @property
    def errors(self) -> int:
        return self.refusals + self.shortfalls


def badness(findings: Iterable[Finding]) -> Badness:
    kinds = [(one.severity == "error", one.code in MEMORY_CODES) for one in findings if one.severity != "note"]
    return Badness(*(kinds.count(kind) for kind in ((True, False), (True, True), (False, True), (False, False))))


def is_sizing(finding: Finding) -> bool:
    return finding.code in (*SIZING_CODES, "shared-gpu")


def bears_on_size(finding: Finding) -> bool:
    """Whether to remedy it before sizing. A warning about a container's limits follows from the size."""
    targets = {proposal.target for each in finding.remedies for proposal in each.proposals}
    return not is_sizing(finding) and (finding.severity == "error" or "container" not in targets)


def may_be_resized(finding: Finding) -> bool:
    """Whether, failing its own remedies, one of `recommend`'s layouts may be free of it."""
    return finding.severity == "error" and not finding.logged and finding.code in _ABOUT_THE_LAYOUT


def may_have_remedy(finding: Finding) -> bool:
    return bool(finding.remedies) or finding.severity == "error" or finding.code in _FIRST or is_sizing(finding)


def worth_fixing(findings: Sequence[Finding]) -> list[Finding]:
    """A note is advice, and is left to the user. Sizing comes last, as it depends on all the rest."""
    serious = (finding for finding in findings if finding.severity != "note")
    return sorted(serious, key=lambda one: (one.severity != "error", one.code not in _FIRST, is_sizing(one)))


def awaits_a_value(findings: Sequence[Finding]) -> bool:
    """A refused `${X}` is a template's. The rest cannot be judged until its user has filled it in."""
    unexpanded = {one.span for one in findings if one.code == "no-shell" and one.span}
    return any(one.code == "invalid-value" and one.span in unexpanded for one in findings)


def remedies_for(finding: Finding, launch: Launch, subject: Subject | None) -> Iterator[Remedy]:
    """Its own; and for a flag that is refused, to do without it."""
    yield from (_without_defaults(each, subject) if subject else each for each in finding.remedies)
    use = use_at(launch, finding.span)
    if finding.logged or not use or not use.is_flag or _NEVER_DROPPED.search(use.name):
        return
    if finding.code == "number-cut-short" and Settings(launch).word("flag", use.name) != use.words[-1]:
        yield remedy(dropped(use.words[0]))  # a later use overrides it
    elif finding.severity == "error" and _REFUSED_FLAG.fullmatch(finding.code):
        yield remedy(dropped(use.words[0]), gives_up=f"what {use.name} would do")


def _without_defaults(whole: Remedy, subject: Subject) -> Remedy:
    """A check names each setting that it relies on. One that would only spell out a default is not written."""
    settings, kept = Settings(subject.launch), whole.proposals
    if len(kept) < 2 or any(one.span or one.target != "flag" or one.value is None for one in kept):
        return whole

    def outcome(proposals: Sequence[Proposal]) -> object:
        changes = [change for one in proposals for change in settings.changes(one) or ()]
        found = assess(subject.model, subject.profile, amended(subject.launch, changes), subject.workload)
        return found.memory, found.speed, [finding.code for finding in found.findings]

    wanted = outcome(kept)
    for added in (one for one in whole.proposals if not settings.word("flag", one.name)):
        rest = tuple(one for one in kept if one is not added)
        kept = rest if rest and outcome(rest) == wanted else kept
    return whole.model_copy(update={"proposals": kept})
