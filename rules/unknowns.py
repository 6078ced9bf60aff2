"""What can still be said when a value, or the model itself, is not known."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

from gpu_advisor.kernels.gpu import VISIBILITY_VARIABLES
from gpu_advisor.rules.assessment import Finding
from gpu_advisor.rules.launch import Launch, Span, Word

Findings = Sequence[Finding]

UNKNOWN_CODES = ("unknown-value", "unknown-cards")
_REFUSED = ("unknown-flag", "invalid-value")
_FIRM = (*_REFUSED, "container-", "entry-point-repeated", "image-for-other-gpu")
"""What the codes start with that no other value of a flag can take away."""
_NUMBERS = ("0", "0.5", "1", "2", "64", "1000000")


def doubted(finding: Finding, reason: str = "") -> Finding:
    return finding.model_copy(update={"severity": "warning", "uncertain": True, "message": finding.message + reason})


def unknown_visibility(launch: Launch) -> dict[str, Word]:
    """The variables that choose its cards, where their values are not known."""
    names = (*VISIBILITY_VARIABLES, "GGML_VK_VISIBLE_DEVICES")
    return {name: word for name, word in launch.env.items() if name in names and not word.known}


def seeing_all(launch: Launch) -> Launch:
    """Without those, which would read as a list of no cards."""
    if not (unknown := unknown_visibility(launch)):
        return launch
    return replace(launch, env={name: word for name, word in launch.env.items() if name not in unknown})


def softened(findings: Findings, launch: Launch, findings_of: Callable[[Launch], Findings]) -> list[Finding]:
    """An engine reads an unknown value as unset. An error stands only if it is the same whatever that value is."""
    errors = [one for one in findings if one.severity == "error" and not one.code.startswith(_FIRM)]
    firm = errors
    for span in dict.fromkeys(one.span for one in findings if one.code in UNKNOWN_CODES):
        firm = _whatever_is_at(span, firm, launch, findings_of) if firm else []
    reason = ", unless a value that is not known here prevents it"
    return [doubted(one, reason) if one in errors and one not in firm else one for one in findings]


def _whatever_is_at(
    span: Span | None, errors: Findings, launch: Launch, findings_of: Callable[[Launch], Findings]
) -> list[Finding]:
    """Numbers can be tried. A name from a list, a JSON object or more flags might change anything."""

    def tried(value: str) -> Findings | None:
        found = findings_of(with_values(launch, [span], value))
        return None if any(one.code in _REFUSED and one.span == span for one in found) else found

    trials = [found for found in map(tried, _NUMBERS) if found is not None]
    takes_json = tried("{}") is not None and tried("x") is None
    return [] if takes_json or not trials else common([errors, *trials])


def with_values(launch: Launch, spans: Collection[Span | None], value: str | None = None) -> Launch:
    """With the unknown words at these places taken to be `value`, or else to be as they are written."""

    def settled(word: Word) -> Word:
        if word.known or word.span not in spans:
            return word
        flag = re.match(r"--?[\w.-]+=", word.text)
        return Word(word.text if value is None else (flag[0] if flag else "") + value, word.span)

    return replace(
        launch,
        argv=tuple(map(settled, launch.argv)),
        configured=tuple(map(settled, launch.configured)),
        env={name: settled(word) for name, word in launch.env.items()},
        options={name: settled(word) for name, word in launch.options.items()},
    )


def common(outcomes: Iterable[Findings]) -> list[Finding]:
    """The findings that every outcome has, in the same words."""
    first, *others = outcomes
    told = [{(one.code, one.severity, one.message) for one in other} for other in others]
    return [one for one in first if all((one.code, one.severity, one.message) in each for each in told)]
