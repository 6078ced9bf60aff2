"""Steps that are tried in a copy with a few of the servers that run together, and then carried into the whole file."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from gpu_advisor.fix import Step
from gpu_advisor.fixing.isolating import Isolator, keeps_to
from gpu_advisor.fixing.trial import State, Trials
from gpu_advisor.rules.fixing.priorities import worth_fixing
from gpu_advisor.validation.outcome import Checked


class Copy(NamedTuple):
    state: State
    places: Mapping[int, int]
    """Of the servers that it was made for: by their places in the file, those in the copy."""


class Patch(NamedTuple):
    steps: Sequence[Step]
    servers: Mapping[int, tuple[str, Checked]]
    """By their places in the file: each one's new lines, and what the copy found for it."""


class Patcher:
    def __init__(self, state: State, trials: Trials) -> None:
        self._state, self._trials, self._isolator = state, trials, Isolator(state.validation)

    def copy_for(self, places: Collection[int]) -> Copy | None:
        """None unless they have the same faults there as in the file."""
        if not (part := self._isolator.without_company(places)) or not (copy := self._trials.validated(part.source)):
            return None
        own = {place: part.places.index(place) for place in places}
        if len(copy.servers) != len(part.places):
            return None
        is_alike = all(_gist(copy.servers[at]) == _gist(self._state.servers[place]) for place, at in own.items())
        return Copy(State(copy), own) if is_alike else None

    def patch_of(self, copy: Copy, after: State) -> Patch | None:
        if not keeps_to(copy.places.values(), copy.state, after):
            return None
        edited, names, servers = Isolator(after.validation), dict[str, str](), {}  # a script numbers its servers
        for place, at in copy.places.items():
            name = self._state.validation.secrets.scrubbed(self._state.servers[place].server.name)
            names[copy.state.servers[at].server.name], servers[place] = name, (edited.text_of(at), after.servers[at])
        steps = [step.model_copy(update={"server": names.get(step.server, step.server)}) for step in after.steps]
        return Patch(steps, servers)

    def patched(self, patches: Sequence[Patch]) -> State | None:
        """None unless they do in the file what they did in its copies, and nothing to its other servers."""
        isolator, expected = Isolator(self._state.validation), list(self._state.servers)
        for patch in patches:
            for place, (text, checked) in patch.servers.items():
                isolator.rewrite(place, text)
                expected[place] = checked
        whole = self._trials.validated(isolator.whole)
        if not whole or list(map(_gist, whole.servers)) != list(map(_gist, expected)):
            return None
        return State(whole, (*self._state.steps, *(step for patch in patches for step in patch.steps)))


def _gist(checked: Checked) -> object:
    """What a step goes by. Lines differ in a copy, and so does the free memory that messages give."""
    return checked.launch.engine, [
        (finding.code, finding.severity, [(one.name, one.value) for each in finding.remedies for one in each.proposals])
        for finding in worth_fixing(checked.findings)
    ]
