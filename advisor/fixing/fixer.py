"""Tries remedies on a file until none helps."""

from collections.abc import Callable, Collection, Iterator

from gpu_advisor.fixing.leaping import Leaping
from gpu_advisor.fixing.sizing import Sizing
from gpu_advisor.fixing.trial import Fault, State, Trials, subject_of
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.rules.assessment import Finding
from gpu_advisor.rules.fixing.priorities import awaits_a_value, bears_on_size, is_sizing, may_be_resized, remedies_for
from gpu_advisor.validation.outcome import Validation

_MOST_STEPS = 40
"""For each server."""


class Fixer:
    def __init__(self, check: Callable[[Source], Validation], places: Collection[int]) -> None:
        """It takes on the findings of the servers at these places."""
        self._check, self._trials, self._places = check, Trials(check), places
        self._sizing, self.obstacles = Sizing(self._trials), self._trials.obstacles

    def fixed(self, validation: Validation) -> State:
        """What the user meant is restored before it is sized, unless that cannot be made to start."""
        start = State(validation)
        meant = self._walked(start, bears_on_size)[-1]
        state = self._polished(meant)
        if meant is not start and (state.badness.errors or state.badness >= start.badness):
            return min(state, self._polished(start), key=lambda one: (one.badness, len(one.steps)))
        return state

    def _faults(self, state: State) -> Iterator[Fault]:
        return (fault for fault in state.faults() if fault.place in self._places)

    def _polished(self, state: State) -> State:
        """A warning's remedy may bring on an error, so it is judged once the errors have been dealt with again."""
        state = self._without_errors(state)
        for _ in range(_MOST_STEPS * len(state.servers)):
            warnings = (fault for fault in self._faults(state) if fault.finding.severity == "warning")
            tried = (self._without_errors(trial) for fault in warnings for trial in self._remedied(state, fault))
            if not (better := next((trial for trial in tried if trial.badness < state.badness), None)):
                break
            state = better
        return state

    def _without_errors(self, state: State) -> State:
        """One error may hide another, so a step need not help at once. The best state on the way is kept."""
        return min(self._walked(state, lambda finding: finding.severity == "error"), key=lambda one: one.badness)

    def _walked(self, state: State, is_taken_on: Callable[[Finding], bool]) -> list[State]:
        """The states on the way, as such findings are remedied one by one."""
        path, hopeless = [state], set[tuple[int, str, str]]()
        leaping = Leaping(
            self._trials, lambda copy, at: Fixer(self._check, [at])._walked(copy, is_taken_on), is_taken_on
        )
        while len(path) <= _MOST_STEPS * len(state.servers):
            seen = {one.texts for one in path}
            faults = [one for one in self._faults(state) if is_taken_on(one.finding) and _key(one) not in hopeless]
            if leapt := leaping.past(state, faults):
                path.append(state := leapt)
                continue
            for fault in (one for one in faults if _key(one) not in hopeless):
                trials = (trial for trial in self._remedied(state, fault) if trial.texts not in seen)
                if best := _first_best(trials, state):
                    break
                hopeless |= set() if is_sizing(fault.finding) else {_key(fault)}
            else:
                break
            path.append(state := best)
        return path

    def _remedied(self, state: State, fault: Fault) -> Iterator[State]:
        """The states in which the finding is gone, the preferred first."""
        checked = state.servers[fault.place]
        if awaits_a_value(checked.findings):
            return
        if is_sizing(fault.finding) and (trial := self._sizing.resized(state, fault)):
            yield trial
        for remedy in remedies_for(fault.finding, checked.launch, subject_of(checked)):
            if (trial := self._trials.of(state, fault, [remedy])) and _count(trial, fault) < _count(state, fault):
                yield trial
        if may_be_resized(fault.finding) and (trial := self._sizing.resized(state, fault)):
            yield trial


def _key(fault: Fault) -> tuple[int, str, str]:
    return fault.place, fault.finding.code, fault.finding.message


def _first_best(trials: Iterator[State], state: State) -> State | None:
    """The first that leaves no new error behind, or else the best."""
    tried = []
    for trial in trials:
        if trial.badness < state.badness and trial.badness.shortfalls <= state.badness.shortfalls:
            return trial
        tried.append(trial)
    return min(tried, key=lambda trial: trial.badness, default=None)


def _count(state: State, fault: Fault) -> int:
    same = (fault.finding.code, fault.finding.message)
    return sum((finding.code, finding.message) == same for finding in state.servers[fault.place].findings)
