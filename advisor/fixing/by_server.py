"""Fixes a large file server by server, each in a cut-down copy, so that the time grows only as the file does."""

import contextlib
import itertools
from collections.abc import Callable, Collection
from typing import NamedTuple

from gpu_advisor.fix import Step
from gpu_advisor.fixing.editing import reached
from gpu_advisor.fixing.fixer import Fixer
from gpu_advisor.fixing.isolating import Isolated, Isolator
from gpu_advisor.fixing.trial import Obstacles, State
from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.rules.fixing.priorities import Badness, badness, may_have_remedy, worth_fixing
from gpu_advisor.validation.outcome import Checked, Validation


class _Pending(NamedTuple):
    """A server's fix that has not been tried in the whole file yet."""

    steps: tuple[Step, ...]
    left: Badness


class FixerByServer:
    def __init__(self, validation: Validation, check: Callable[[Source], Validation]) -> None:
        self._check = check
        self.obstacles: Obstacles = {}
        self._start_from(State(validation))

    def fixed(self) -> State:
        places = range(len(self._state.servers))
        if not any(map(self._isolator.isolated, filter(self._needs_fixing, places))):
            self._fix_in_whole(places)
            return self._state
        done = set[int]()
        for place in filter(self._needs_fixing, places):
            if place not in done and not self._fix_apart(place):
                self._take_in()
                self._fix_in_whole(together := self._isolator.with_company(place))
                done |= together
        self._take_in()
        return self._state

    def _needs_fixing(self, place: int) -> bool:
        return any(map(may_have_remedy, worth_fixing(self._state.servers[place].findings)))

    def _start_from(self, state: State) -> None:
        self._state, self._isolator, self._pending = state, Isolator(state.validation), dict[int, _Pending]()

    def _fix_in_whole(self, places: Collection[int]) -> None:
        fixer = Fixer(self._check, places)
        state = fixer.fixed(self._state.validation)
        self.obstacles |= fixer.obstacles
        if state.steps:
            self._start_from(State(state.validation, (*self._state.steps, *state.steps)))

    def _fix_apart(self, place: int) -> bool:
        """False where the copy does not read as the file does, or the fix reaches beyond the server's own lines."""
        if any(map(self._needs_fixing, self._isolator.with_company(place) - {place})):
            return False
        if not (part := self._isolator.isolated(place)) or not (copy := self._validated(part.source)):
            return False
        at = part.places.index(place)
        if len(copy.servers) != len(part.places) or _gist(copy.servers[at]) != _gist(self._state.servers[place]):
            return False
        fixer = Fixer(self._check, [at])
        state = fixer.fixed(copy)
        if (text := _own_text(part, at, State(copy), state)) is None:
            return False
        self._isolator.rewrite(place, text)
        name = self._state.validation.secrets.scrubbed(self._state.servers[place].server.name)  # a script numbers them
        steps = tuple(step.model_copy(update={"server": name}) for step in state.steps)
        self._pending[place] = _Pending(steps, badness(state.servers[at].findings))
        self.obstacles |= {(place, code): why for (own, code), why in fixer.obstacles.items() if own == at}
        return True

    def _take_in(self) -> None:
        """The pending fixes count only if they do in the whole file what they did in its copies."""
        pending = self._pending
        if not (steps := [step for one in pending.values() for step in one.steps]):
            return
        allowed = [badness(checked.findings) for checked in self._state.servers]
        for place, one in pending.items():
            allowed[place] = one.left
        whole = self._validated(self._isolator.whole)
        found = [badness(checked.findings) for checked in whole.servers] if whole else []
        if whole and len(found) == len(allowed) and all(map(Badness.__le__, found, allowed)):
            self._start_from(State(whole, (*self._state.steps, *steps)))
        else:
            self._start_from(self._state)
            self._fix_in_whole(pending.keys())

    def _validated(self, source: Source) -> Validation | None:
        with contextlib.suppress(AdvisorError):
            return self._check(source)
        return None


def _gist(checked: Checked) -> object:
    """Lines and ports differ in a copy, and with them the messages."""
    return [(one.code, one.severity) for one in checked.findings], checked.assessment and checked.assessment.memory


def _own_text(part: Isolated, at: int, before: State, after: State) -> str | None:
    """The server's lines as they have been edited, unless the edit tells on other lines or another server."""
    (old, *old_files), (new, *new_files) = before.texts, after.texts
    changed = (badness(a.findings) != badness(b.findings) for a, b in zip(before.servers, after.servers, strict=True))
    others = {*itertools.compress(itertools.count(), changed), *reached(before.draft, after.draft)} - {at}
    grown = after.servers[at].server.lines.stop - before.servers[at].server.lines.stop
    if others or old_files != new_files or grown != new.count("\n") - old.count("\n"):
        return None
    own = new.removeprefix(part.before).removesuffix(part.after)
    return own if part.before + own + part.after == new else None
