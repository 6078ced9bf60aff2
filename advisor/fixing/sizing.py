"""Resizes a server of a file, and with it those that share its cards."""

import functools
from collections.abc import Iterator, Mapping, Sequence

from gpu_advisor.fixing.editing import Editing
from gpu_advisor.fixing.patching import Patcher
from gpu_advisor.fixing.trial import Fault, State, Trials, subject_of
from gpu_advisor.rules.assessment import Finding
from gpu_advisor.rules.fixing.priorities import badness, is_sizing
from gpu_advisor.rules.fixing.resize import Cost, Resizer
from gpu_advisor.rules.fixing.sharing import Member, shared_out
from gpu_advisor.rules.groups import Card
from gpu_advisor.validation.outcome import Checked

Shares = Mapping[int, Mapping[Card, int]]
"""By each server's place, the bytes that it may take of its cards."""


class Sizing:
    def __init__(self, trials: Trials) -> None:
        self._trials = trials
        self._in_vain: set[object] = set()

    def resized(self, state: State, fault: Fault) -> State | None:
        place, checked = fault.place, state.servers[fault.place]
        if not checked.assessment or (state.texts, place) in self._in_vain:
            return None
        members = {other: _member(state, other) for other in _company(state.servers, place)}
        resizer = Resizer(members[place].beside([member for at, member in members.items() if at != place]))
        for trial in self._attempts(state, fault, resizer, members):
            if trial and (trial.badness < state.badness or _fits_better(checked, trial.servers[place])):
                return trial
        self._in_vain.add((state.texts, place))  # its other findings would fare no better
        for finding in filter(is_sizing, checked.findings):
            self._trials.obstacles.setdefault((place, finding.code), resizer.obstacle)
        return None

    def _attempts(
        self, state: State, fault: Fault, resizer: Resizer, members: Mapping[int, Member]
    ) -> Iterator[State | None]:
        """On a shared card: this server alone if that costs little, else all of them, else this one at any cost."""
        machine = state.servers[fault.place].machine
        if len(members) > 1 and machine and (sharing := shared_out(list(members.values()), machine)):
            yield self._alone(state, fault, resizer, "nothing" if sharing.lossless else "accuracy")
            yield self._together(state, fault, dict(zip(members, sharing.shares, strict=True)))
        yield self._alone(state, fault, resizer)

    def _alone(self, state: State, fault: Fault, resizer: Resizer, at_most: Cost = "anything") -> State | None:
        """An editor reads the whole file to say what it can write, so it is asked only once a fit was of no use."""
        if not (remedies := resizer.remedies(at_most)):
            return None
        if not (trial := self._trials.of(state, fault, remedies)):
            editing = Editing(fault.place, state.servers[fault.place].launch, alone=False)
            resizer = resizer.limited_to(functools.partial(editing.is_writable, state.draft))
            if not (remedies := resizer.remedies(at_most)) or not (trial := self._trials.of(state, fault, remedies)):
                return None
        *earlier, last = trial.steps
        return trial._replace(steps=(*earlier, last.model_copy(update={"instead": resizer.instead()})))

    def _together(self, state: State, fault: Fault, shares: Shares) -> State | None:
        shared = fault.finding.model_copy(update={"code": "shared-gpu"})
        trial = self._within_in_a_copy(state, shared, shares) or self._within(state, shared, shares)
        return trial if trial.badness < state.badness else None

    def _within_in_a_copy(self, state: State, shared: Finding, shares: Shares) -> State | None:
        """Without the servers of other cards, which would be read again for each one's change."""
        if any(other not in shares for place in shares for other in _company(state.servers, place)):
            return None
        patcher, trials = Patcher(state, self._trials), self._trials.apart()
        if not (copy := patcher.copy_for(shares)):
            return None
        if any(_member(state, place).holdings != _member(copy.state, at).holdings for place, at in copy.places.items()):
            return None
        after = Sizing(trials)._within(copy.state, shared, {at: shares[place] for place, at in copy.places.items()})
        patch = None if trials.obstacles else patcher.patch_of(copy, after)
        return patcher.patched([patch]) if patch else None

    def _within(self, trial: State, shared: Finding, shares: Shares) -> State:
        for place, share in shares.items():
            member = _member(trial, place)
            found = {card: max(share.get(card, 0), held.available_bytes) for card, held in member.holdings.items()}
            resizer = Resizer(member.within(share), roomier=member.with_free(found).profile)
            trial = self._alone(trial, Fault(place, shared), resizer) or trial
        return trial


def _member(state: State, place: int) -> Member:
    checked, subject = state.servers[place], subject_of(state.servers[place])
    assert subject and checked.assessment
    holdings = dict(zip(checked.cards, checked.assessment.memory.devices, strict=False))
    return Member(subject, holdings)


def _company(servers: Sequence[Checked], place: int) -> list[int]:
    """The server, and those that run at the same time on one of its cards."""
    own = servers[place]
    totals = {one.server.name: one.held_bytes for one in servers}
    named = own.server.company(totals) if own.server.company else ()

    def is_neighbour(other: Checked) -> bool:
        together = other.server.name in named or (
            own.server.group is not None and other.server.group == own.server.group
        )
        return together and not set(own.cards).isdisjoint(other.cards)

    return [at for at, other in enumerate(servers) if at == place or is_neighbour(other)]


def _fits_better(before: Checked, after: Checked) -> bool:
    """That may bring on other errors, which are the next to be fixed: a container's limit, or a later server's."""
    old, new = badness(before.findings), badness(after.findings)
    return (new.shortfalls, new.risks) < (old.shortfalls, old.risks)
