"""Fixes a large file server by server, each in a cut-down copy, so that the time grows only as the file does."""

from collections.abc import Callable, Collection

from gpu_advisor.fix import Step
from gpu_advisor.fixing.fixer import Fixer
from gpu_advisor.fixing.isolating import Isolator, keeps_to
from gpu_advisor.fixing.trial import Obstacles, State, validated
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.rules.fixing.priorities import Badness, badness, may_have_remedy, worth_fixing
from gpu_advisor.validation.outcome import Checked, Validation


class FixerByServer:
    def __init__(self, validation: Validation, check: Callable[[Source], Validation]) -> None:
        self._check = check
        self.obstacles: Obstacles = {}
        self._done = set[int]()
        self._start_from(State(validation))

    def fixed(self) -> State:
        places = range(len(self._state.servers))
        if not any(self._isolator.isolated([place]) for place in filter(self._needs_fixing, places)):
            self._fix_in_whole(places)
            return self._state
        for place in filter(self._needs_fixing, places):
            if place not in self._done and not self._fix_apart(place):
                self._take_in()
                self._fix_in_whole(self._isolator.with_company(place))
        self._take_in()
        return self._state

    def _needs_fixing(self, place: int) -> bool:
        return any(map(may_have_remedy, worth_fixing(self._state.servers[place].findings)))

    def _start_from(self, state: State) -> None:
        self._state, self._isolator = state, Isolator(state.validation)
        self._steps, self._left = list[Step](), dict[int, Badness]()
        """The fixes that have not been tried in the whole file yet, and what they left of each server's findings."""

    def _fix_in_whole(self, places: Collection[int]) -> None:
        fixer = Fixer(self._check, places)
        state = fixer.fixed(self._state.validation)
        self.obstacles |= fixer.obstacles
        self._done.update(places)
        if state.steps:
            self._start_from(State(state.validation, (*self._state.steps, *state.steps)))

    def _fix_apart(self, place: int) -> bool:
        """With those that have the same company. False where their copy does not stand for the file."""
        company, servers = self._isolator.with_company(place), self._state.servers
        own = {one for one in company if self._isolator.with_company(one) == company}
        if any(map(self._needs_fixing, company - own - self._done)) or not (part := self._isolator.isolated(own)):
            return False
        places = {at: one for at, one in enumerate(part.places) if one in own}
        if not (copy := validated(self._check, part.source)) or len(copy.servers) != len(part.places):
            return False
        if any(_gist(copy.servers[at]) != _gist(servers[one]) for at, one in places.items()):
            return False
        fixer = Fixer(self._check, places)
        state = fixer.fixed(copy)
        if not keeps_to(places, State(copy), state):
            return False
        edited, names = Isolator(state.validation), dict[str, str]()  # a script numbers its servers
        for at, one in places.items():
            self._isolator.rewrite(one, edited.text_of(at))
            self._left[one] = badness(state.servers[at].findings)
            names[copy.servers[at].server.name] = self._state.validation.secrets.scrubbed(servers[one].server.name)
        self._steps += [step.model_copy(update={"server": names.get(step.server, step.server)}) for step in state.steps]
        self.obstacles |= {(places[at], code): why for (at, code), why in fixer.obstacles.items() if at in places}
        self._done |= own
        return True

    def _take_in(self) -> None:
        """The fixes count only if they do in the whole file what they did in its copies."""
        if not self._steps:
            return
        left, whole = self._left, validated(self._check, self._isolator.whole)
        allowed = [left.get(place, badness(checked.findings)) for place, checked in enumerate(self._state.servers)]
        found = [badness(checked.findings) for checked in whole.servers] if whole else []
        if whole and len(found) == len(allowed) and all(map(Badness.__le__, found, allowed)):
            self._start_from(State(whole, (*self._state.steps, *self._steps)))
        else:
            self._start_from(self._state)
            self._fix_in_whole(left)


def _gist(checked: Checked) -> object:
    """Lines and ports differ in a copy, and with them the messages."""
    return [(one.code, one.severity) for one in checked.findings], checked.assessment and checked.assessment.memory
