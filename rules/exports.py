"""Variables that must be the same when kernels are exported and when they are served."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from gpu_advisor.rules.engine import Case, Checks, Problem
from gpu_advisor.rules.launch import Step, Word
from gpu_advisor.rules.proposals import remedy, variable

check: Checks[Any] = Checks()

_FUSED, _RADIX = "FLARE_CANDIDATE_MERGE_FUSED", "FLARE_CANDIDATE_MERGE_RADIX"
FLARE_ENV = {_FUSED: "1", _RADIX: "0"}
"""The fused merge saves a launch at any width. The radix one is only in some forks, and would replace it."""
_EXPORT = re.compile(r"(?<![a-z])(export|flare)(?![a-z])", re.IGNORECASE)


def _is_on(env: Mapping[str, Word], name: str) -> bool | None:
    """None where it is not known."""
    word = env.get(name, Word(""))
    return word.text not in ("", "0") if word.known else None


def _exports(step: Step, server_env: Mapping[str, Word], name: str) -> bool:
    """It says so, or it was given the variable on its own."""
    apart = name in step.env and name not in server_env
    return apart or any(_EXPORT.search(word.text.rpartition("/")[2]) for word in step.words[:4])


@check
def export_mismatch(case: Case[Any]) -> Iterator[Problem]:
    """FLARE reads FLARE_CANDIDATE_MERGE_FUSED each time it prepares a merge: once at export, and again at serving.

    The fused merge is another native contract than the plain one, so a server with the other setting asks for a kernel
    that was not exported. FLARE_CANDIDATE_MERGE_RADIX is read likewise, and replaces the fused form.

    Source: voipmonitor/flare, pull request 10.
    """
    env = case.launch.env
    for name in (_FUSED, _RADIX):
        served, word = _is_on(env, name), env.get(name)
        steps = [step for step in case.launch.steps if _exports(step, env, name)]
        if other := next((step for step in steps if step.env.get(name) != word and _differs(step, name, served)), None):
            exported, theirs = _is_on(other.env, name), other.env.get(name)
            span = (word and word.span) or (theirs and theirs.span) or None
            if served is None or exported is None:
                message = f"{name} may differ between the export and the server"
                yield Problem("warning", message, "set it once, for both", span, uncertain=True)
                continue
            message = f"{name} is {'on' if exported else 'off'} for the export, and {'on' if served else 'off'} here"
            remedies = (remedy(variable(name, int(exported))),)
            yield Problem("warning", message, "set it once, for both", span, remedies=remedies)
        elif word and served and not steps:
            yield Problem("note", f"{name} is on, and the export is not in this file", "export with it on", word.span)
    if _is_on(env, _FUSED) and _is_on(env, _RADIX):
        yield Problem("warning", f"{_RADIX} replaces the form that {_FUSED} asks for", "keep one", env[_FUSED].span)


def _differs(step: Step, name: str, served: bool | None) -> bool:
    return served is None or _is_on(step.env, name) != served
