"""Many steps of a fix for one reading of the file, where servers run together and each has faults of its own."""

from collections.abc import Callable, Collection, Iterator

from gpu_advisor.fixing.patching import Patch, Patcher
from gpu_advisor.fixing.trial import Fault, State, Trials
from gpu_advisor.rules.assessment import Finding
from gpu_advisor.rules.fixing.priorities import is_sizing, may_be_resized, worth_fixing
from gpu_advisor.validation.outcome import Checked

Walk = Callable[[State, int], list[State]]
"""The states on the way, as the findings of the server at that place are remedied."""


class Leaping:
    """Each server's steps are found in a copy without the others. Sizing depends on them, so it ends a leap."""

    def __init__(self, trials: Trials, walk: Walk, is_taken_on: Callable[[Finding], bool]) -> None:
        self._trials, self._walk, self._is_taken_on = trials, walk, is_taken_on
        self._stride: int | None = None
        """After a leap that the file did not bear out, the most servers to try in one."""

    def past(self, state: State, faults: Collection[Fault]) -> State | None:
        """Where steps one by one would lead for the first of these faults, as far as the whole file bears it out."""
        if len(places := sorted({fault.place for fault in faults})[: self._stride]) < 2:
            return None
        patcher = Patcher(state, self._trials)
        patches = list(self._patches(state, patcher, places))
        while len(patches) > 1:
            if leapt := patcher.patched(patches):
                return leapt
            del patches[len(patches) // 2 :]
            self._stride = 2 * len(patches)
        return None

    def _patches(self, state: State, patcher: Patcher, places: Collection[int]) -> Iterator[Patch]:
        for place in places:
            if self._needs_sizing(state.servers[place]) or not (copy := patcher.copy_for([place])):
                return
            *earlier, last = path = self._walk(copy.state, at := copy.places[place])
            if any(self._needs_sizing(one.servers[at]) for one in path):
                return
            if any(one.badness <= last.badness for one in earlier) or not (patch := patcher.patch_of(copy, last)):
                return
            if patch.steps:
                yield patch

    def _needs_sizing(self, checked: Checked) -> bool:
        faults = filter(self._is_taken_on, worth_fixing(checked.findings))
        return any(is_sizing(one) or may_be_resized(one) for one in faults)
