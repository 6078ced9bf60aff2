"""Tries remedies on a file until none helps. Each is written into the text, which is then read and assessed again."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpu_advisor.fix import Step, Unfixed
from gpu_advisor.fixing.editing import Draft, Editing, reached
from gpu_advisor.fixing.logged import subject_of
from gpu_advisor.fixing.telling import altered
from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.rules.assessment import Finding
from gpu_advisor.rules.fixing.graft import Subject
from gpu_advisor.rules.fixing.priorities import Badness, badness, is_sizing, may_be_resized, remedies_for, worth_fixing
from gpu_advisor.rules.fixing.resize import Cost, Resizer
from gpu_advisor.rules.fixing.sharing import Member, shared_out
from gpu_advisor.rules.groups import Card
from gpu_advisor.rules.proposals import Remedy
from gpu_advisor.validation.outcome import Checked, Validation

_MOST_STEPS = 40
"""For each server."""


class State(NamedTuple):
    validation: Validation
    steps: tuple[Step, ...] = ()

    @property
    def draft(self) -> Draft:
        return Draft(self.validation.source, self.validation.config)

    @property
    def texts(self) -> tuple[str, ...]:
        source = self.validation.source
        return source.text, *(file.text for file in source.included.values())

    @property
    def badness(self) -> Badness:
        return badness(finding for checked in self.validation.servers for finding in checked.findings)

    def findings(self, *, errors: bool) -> Iterator[tuple[int, Finding]]:
        for place, checked in enumerate(self.validation.servers):
            yield from ((place, one) for one in worth_fixing(checked.findings) if (one.severity == "error") == errors)


class Fixer:
    def __init__(self, check: Callable[[Source], Validation]) -> None:
        self._check = check
        self._obstacles: dict[tuple[int, str], Callable[[], str]] = {}
        self._in_vain: set[object] = set()

    def fixed(self, validation: Validation) -> State:
        """A warning's remedy may bring on an error, so it is judged once the errors have been dealt with again."""
        state = self._without_errors(State(validation))
        for _ in range(_MOST_STEPS * len(validation.servers)):
            tried = (trial for found in state.findings(errors=False) for trial in self._trials(state, *found))
            if not (
                better := next((one for one in map(self._without_errors, tried) if one.badness < state.badness), None)
            ):
                break
            state = better
        return state

    def unfixed(self, state: State) -> Iterator[Unfixed]:
        scrubbed = state.validation.secrets.scrubbed
        for place, checked in enumerate(state.validation.servers):
            left = worth_fixing(checked.findings)
            for finding in (one for at, one in enumerate(left) if not (is_sizing(one) and _repeats(one, left[:at]))):
                obstacle = self._obstacles.get((place, finding.code))
                why = (obstacle and obstacle()) or f"by hand: {finding.fix}"
                name, message = scrubbed(checked.server.name), scrubbed(finding.message)
                yield Unfixed(
                    server=name, code=finding.code, severity=finding.severity, message=message, why=scrubbed(why)
                )

    def _without_errors(self, state: State) -> State:
        """One error may hide another, so a step need not help at once. The best state on the way is kept."""
        path, seen = [state], {state.texts}
        while len(path) <= _MOST_STEPS * len(state.validation.servers):
            for found in state.findings(errors=True):
                trials = (trial for trial in self._trials(state, *found) if trial.texts not in seen)
                if best := _first_best(trials, state):
                    break
            else:
                break
            path.append(state := best)
            seen.add(state.texts)
        return min(path, key=lambda one: one.badness)

    def _trials(self, state: State, place: int, finding: Finding) -> Iterator[State]:
        """The states in which the finding is gone, the preferred first."""
        checked = state.validation.servers[place]
        if is_sizing(finding):
            yield from self._resized(state, place, finding)
        for remedy in remedies_for(finding, checked.launch, subject_of(checked)):
            if (trial := self._with(state, place, finding, [remedy])) and _is_gone(finding, place, state, trial):
                yield trial
        if may_be_resized(finding):
            yield from self._resized(state, place, finding)

    def _with(self, state: State, place: int, finding: Finding, remedies: Sequence[Remedy]) -> State | None:
        """A value that servers share is changed where it stands only if that does no harm to the others."""
        checked, proposals = state.validation.servers[place], [one for each in remedies for one in each.proposals]
        for alone in (False, True):
            editing = Editing(place, checked.launch, alone=alone)
            if not (draft := editing.applied(state.draft, proposals)):
                break
            if draft is state.draft or not (validation := self._validated(draft.source)):
                return None
            costly = any(remedy.gives_up for remedy in remedies) or is_sizing(finding)
            if all(
                _may_touch(finding, state.validation.servers[other], validation.servers[other], costly=costly)
                for other in set(reached(state.draft, draft)) - {place}
            ):
                before, after = editing.launch(state.draft), state.validation
                steps = (
                    Step(
                        server=after.secrets.scrubbed(checked.server.name),
                        code=finding.code,
                        settings=tuple(altered(remedy, before, after)),
                        gives_up=after.secrets.scrubbed(remedy.gives_up),
                    )
                    for remedy in remedies
                )
                return State(validation, (*state.steps, *steps))
        why = "another server shares that value" if alone else "this file has no place where it can be changed safely"
        self._obstacles[place, finding.code] = lambda: f"{why}; by hand: {finding.fix}"
        return None

    def _validated(self, source: Source) -> Validation | None:
        try:
            return self._check(source)
        except AdvisorError:
            return None

    def _subject(self, state: State, place: int) -> Subject | None:
        checked = state.validation.servers[place]
        writable = functools.partial(Editing(place, checked.launch, alone=False).is_writable, state.draft)
        return (subject := subject_of(checked)) and replace(subject, writable=writable)

    def _member(self, state: State, place: int) -> Member:
        checked, subject = state.validation.servers[place], self._subject(state, place)
        assert subject and checked.assessment
        return Member(subject, checked.assessment, checked.cards)

    def _resized(self, state: State, place: int, finding: Finding) -> Iterator[State]:
        """On a shared card: this server alone if that costs little, else all of them, else this one at any cost."""
        checked = state.validation.servers[place]
        if not checked.assessment or (state.texts, place) in self._in_vain:
            return
        company = _company(state.validation.servers, place)
        members = {other: self._member(state, other) for other in sorted({place, *company})}
        subject = members[place].with_free(_left_for(checked, [state.validation.servers[other] for other in company]))
        sharing = shared_out(list(members.values()), checked.machine) if company and checked.machine else None
        resizer = Resizer(subject)
        attempts: list[Callable[[], State | None]] = [lambda: self._sized(state, place, finding, resizer)]
        if sharing:
            shares = dict(zip(members, sharing.shares, strict=True))
            attempts[:0] = [
                lambda: self._sized(state, place, finding, resizer, "nothing" if sharing.lossless else "accuracy"),
                lambda: self._within(state, shares, finding),
            ]
        for attempt in attempts:
            if (trial := attempt()) and (trial.badness < state.badness or _fits_better(state, trial, place)):
                yield trial
                return
        self._in_vain.add((state.texts, place))  # its other sizing findings would fare no better
        for code in {one.code for one in checked.findings if is_sizing(one)}:
            self._obstacles.setdefault((place, code), resizer.obstacle)

    def _sized(
        self, state: State, place: int, finding: Finding, resizer: Resizer, at_most: Cost = "anything"
    ) -> State | None:
        if not (remedies := resizer.remedies(at_most)) or not (trial := self._with(state, place, finding, remedies)):
            return None
        return trial._replace(
            steps=(*trial.steps[:-1], trial.steps[-1].model_copy(update={"instead": resizer.instead()}))
        )

    def _within(self, state: State, shares: dict[int, dict[Card, int]], finding: Finding) -> State | None:
        trial = state
        for place, share in shares.items():
            member = self._member(trial, place)
            real = {
                card: max(share[card], free)
                for card, free in _left_for(trial.validation.servers[place], ()).items()
                if card in share
            }
            resizer = Resizer(member.with_free({**real, **share}), roomier=member.with_free(real).profile)
            shared = finding.model_copy(update={"code": "shared-gpu"})
            trial = self._sized(trial, place, shared, resizer) or trial
        return trial if trial.badness < state.badness else None


def _repeats(finding: Finding, earlier: Sequence[Finding]) -> bool:
    """As one that is given for card after card does."""
    return any(one.code == finding.code for one in earlier)


def _first_best(trials: Iterator[State], state: State) -> State | None:
    """The first that leaves no new error behind, or else the best."""
    tried = []
    for trial in trials:
        if trial.badness < state.badness and trial.badness.shortfalls <= state.badness.shortfalls:
            return trial
        tried.append(trial)
    return min(tried, key=lambda trial: trial.badness, default=None)


def _is_gone(finding: Finding, place: int, before: State, after: State) -> bool:
    def count(state: State) -> int:
        findings = state.validation.servers[place].findings
        return sum((one.code, one.message) == (finding.code, finding.message) for one in findings)

    return count(after) < count(before)


def _may_touch(finding: Finding, before: Checked, after: Checked, *, costly: bool) -> bool:
    """Only another server with the same fault. If the remedy costs something, that server must gain by it too."""
    old, new = badness(before.findings), badness(after.findings)
    return any(one.code == finding.code for one in before.findings) and (new < old or not costly)


def _company(servers: Sequence[Checked], place: int) -> list[int]:
    """The others that run at the same time, on one of its cards."""
    own = servers[place]
    held = {
        one.server.name: sum(d.total_bytes for d in one.assessment.memory.devices) for one in servers if one.assessment
    }
    named = own.server.company({one.server.name: 0 for one in servers} | held) if own.server.company else ()
    return [
        other
        for other, checked in enumerate(servers)
        if other != place and set(checked.cards) & set(own.cards)
        if checked.server.name in named or (own.server.group is not None and checked.server.group == own.server.group)
    ]


def _left_for(checked: Checked, company: Sequence[Checked]) -> dict[Card, int]:
    """Less what the estimates of the others may be off by."""
    assert checked.assessment
    left = {
        card: held.available_bytes for card, held in zip(checked.cards, checked.assessment.memory.devices, strict=False)
    }
    for other in company:
        for card, held in zip(other.cards, other.assessment.memory.devices if other.assessment else (), strict=False):
            if card in left:
                left[card] = max(0, left[card] - held.error_bytes)
    return left


def _fits_better(state: State, trial: State, place: int) -> bool:
    """That may bring on other errors, which are the next to be fixed: a container's limit, or a later server's."""
    before, after = (badness(one.validation.servers[place].findings) for one in (state, trial))
    return (after.shortfalls, after.risks) < (before.shortfalls, before.risks)
