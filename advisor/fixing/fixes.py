"""From a validated file to its fix."""

from collections.abc import Callable, Iterator

from gpu_advisor.fix import Fix, Unfixed
from gpu_advisor.fixing.by_server import FixerByServer
from gpu_advisor.fixing.telling import differences, net
from gpu_advisor.fixing.trial import Obstacles, State
from gpu_advisor.readers.configs.source import PASTED, Source
from gpu_advisor.rules.fixing.priorities import is_sizing
from gpu_advisor.validation.outcome import Validation

_PLAN = "a plan is not edited: make it again with `gpu-advisor recommend --out`, or fix its script"


def fix_of(validation: Validation, check: Callable[[Source], Validation]) -> Fix:
    """`check` validates an edit of the file as the file itself was."""
    before = validation.report()
    if validation.plan:
        left = (one.model_copy(update={"why": _PLAN}) for one in _unfixed(State(validation), {}))
        return Fix(before, before, unfixed=tuple(left))
    fixer = FixerByServer(validation, check)
    state = fixer.fixed()
    after, found = state.validation, list(differences(validation, state.validation))
    pasted = validation.source.name == PASTED
    return Fix(
        before,
        after.report(),
        net(state.steps),
        tuple(_unfixed(state, fixer.obstacles)),
        "".join(diff for _, diff in found),
        validation.secrets.scrubbed(after.secrets.masked(after.source.text)) if pasted else None,
        tuple(file for file, _ in found),
    )


def _unfixed(state: State, obstacles: Obstacles) -> Iterator[Unfixed]:
    scrubbed, told = state.validation.secrets.scrubbed, set[tuple[int, str]]()
    for place, finding in state.faults():
        if is_sizing(finding) and (place, finding.code) in told:  # it is given for card after card
            continue
        told.add((place, finding.code))
        obstacle = obstacles.get((place, finding.code))
        yield Unfixed(
            server=scrubbed(state.servers[place].server.name),
            code=finding.code,
            severity=finding.severity,
            message=scrubbed(finding.message),
            why=scrubbed((obstacle and obstacle()) or f"by hand: {finding.fix}"),
        )
