"""One step of a fix: remedies written into the text, which is then read and assessed again."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from gpu_advisor.fix import Step
from gpu_advisor.fixing.editing import Draft, Editing, reached
from gpu_advisor.fixing.telling import altered
from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.rules.assessment import Finding
from gpu_advisor.rules.fixing.graft import Subject
from gpu_advisor.rules.fixing.priorities import Badness, badness, is_sizing, worth_fixing
from gpu_advisor.rules.proposals import Remedy
from gpu_advisor.validation.outcome import Checked, Validation

Obstacles = dict[tuple[int, str], Callable[[], str]]
"""Why a server's finding of some code could not be fixed. Only those that are left get asked."""


class Fault(NamedTuple):
    place: int
    """Of its server in the file."""
    finding: Finding


class State(NamedTuple):
    validation: Validation
    steps: tuple[Step, ...] = ()

    @property
    def servers(self) -> Sequence[Checked]:
        return self.validation.servers

    @property
    def draft(self) -> Draft:
        return Draft(self.validation.source, self.validation.config)

    @property
    def texts(self) -> tuple[str, ...]:
        source = self.validation.source
        return source.text, *(file.text for file in source.included.values())

    @property
    def badness(self) -> Badness:
        return badness(finding for checked in self.servers for finding in checked.findings)

    def faults(self) -> Iterator[Fault]:
        for place, checked in enumerate(self.servers):
            yield from (Fault(place, finding) for finding in worth_fixing(checked.findings))


def subject_of(checked: Checked) -> Subject | None:
    return Subject(checked.model, checked.profile, checked.launch, checked.workload) if checked.model else None


class Trials:
    def __init__(self, check: Callable[[Source], Validation]) -> None:
        self._check = check
        self.obstacles: Obstacles = {}

    def of(self, state: State, fault: Fault, remedies: Sequence[Remedy]) -> State | None:
        """A value that servers share is changed where it stands only if that does no harm to the others."""
        (place, finding), proposals = fault, [one for remedy in remedies for one in remedy.proposals]
        costly = is_sizing(finding) or any(remedy.gives_up for remedy in remedies)
        for alone in (False, True):
            editing = Editing(place, state.servers[place].launch, alone=alone)
            if not (draft := editing.applied(state.draft, proposals)):
                break
            if draft.source is state.validation.source or not (trial := self.validated(draft.source)):
                return None
            others = set(reached(state.draft, draft)) - {place}
            if all(_may_touch(finding, state.servers[at], trial.servers[at], costly=costly) for at in others):
                scrubbed, before = state.validation.secrets.scrubbed, editing.launch(state.draft)
                steps = (
                    Step(
                        server=scrubbed(state.servers[place].server.name),
                        code=finding.code,
                        settings=tuple(altered(remedy, before, state.validation)),
                        gives_up=scrubbed(remedy.gives_up),
                    )
                    for remedy in remedies
                )
                return State(trial, (*state.steps, *steps))
        why = "another server shares that value" if alone else "this file has no place where it can be changed safely"
        wanted = [f"{one.name} {one.value}" for one in proposals if one.action == "set" and one.name]
        by_hand = f"set {', '.join(wanted)}" if wanted and is_sizing(finding) else finding.fix
        self.obstacles[place, finding.code] = lambda: f"{why}; by hand: {by_hand}"
        return None

    def apart(self) -> "Trials":
        """For a copy of the file, whose servers have other places."""
        return Trials(self._check)

    def validated(self, source: Source) -> Validation | None:
        return validated(self._check, source)


def validated(check: Callable[[Source], Validation], source: Source) -> Validation | None:
    """None where an edit or a cut has left the text unreadable."""
    try:
        return check(source)
    except AdvisorError:
        return None


def _may_touch(finding: Finding, before: Checked, after: Checked, *, costly: bool) -> bool:
    """Only another server with the same fault. If the remedy costs something, that server must gain by it too."""
    gains = badness(after.findings) < badness(before.findings)
    return any(one.code == finding.code for one in before.findings) and (gains or not costly)
