"""From a validated file to its fix."""

from collections.abc import Callable

from gpu_advisor.fix import Fix
from gpu_advisor.fixing.fixer import Fixer
from gpu_advisor.fixing.telling import differences, net
from gpu_advisor.fixing.trial import State
from gpu_advisor.readers.configs.source import PASTED, Source
from gpu_advisor.validation.outcome import Validation

_PLAN = "a plan is not edited: make it again with `gpu-advisor recommend --out`, or fix its script"


def fix_of(validation: Validation, check: Callable[[Source], Validation]) -> Fix:
    """`check` validates an edit of the file as the file itself was."""
    fixer, before = Fixer(check), validation.report()
    if validation.plan:
        left = (one.model_copy(update={"why": _PLAN}) for one in fixer.unfixed(State(validation)))
        return Fix(before, before, unfixed=tuple(left))
    state = fixer.fixed(validation)
    after, found = state.validation, list(differences(validation, state.validation))
    pasted = validation.source.name == PASTED
    return Fix(
        before,
        after.report(),
        net(state.steps),
        tuple(fixer.unfixed(state)),
        "".join(diff for _, diff in found),
        validation.secrets.scrubbed(after.secrets.masked(after.source.text)) if pasted else None,
        tuple(file for file, _ in found),
    )
