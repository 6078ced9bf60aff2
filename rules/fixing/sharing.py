"""Shares out the cards of servers that run together, so that one that fills a card makes room for the others."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpu_advisor.kernels.sizes import MIB
from gpu_advisor.probes.profile import Profile
from gpu_advisor.rules.assess import assess
from gpu_advisor.rules.assessment import DeviceMemory
from gpu_advisor.rules.engines import engine_named
from gpu_advisor.rules.fixing.graft import Subject
from gpu_advisor.rules.groups import Card

_MARGIN = 768 * MIB
"""Assumed: what a server's own checks want left for a full load, and for rounding its share."""
_LEAST_CACHE, _LEAST_BUFFERS = 512 * MIB, 1024 * MIB


class Member(NamedTuple):
    subject: Subject
    holdings: Mapping[Card, DeviceMemory]
    """By the machine's own cards, which a container numbers otherwise."""

    def beside(self, others: Sequence["Member"]) -> Subject:
        """With room for what the estimates of the others may be off by."""
        errors = {
            card: sum(one.holdings[card].error_bytes for one in others if card in one.holdings)
            for card in self.holdings
        }
        return self.with_free({card: held.available_bytes - errors[card] for card, held in self.holdings.items()})

    def within(self, share: Mapping[Card, int]) -> Subject:
        """One flag sets a pool's share of all its cards, so the least of them holds for any that it could use."""
        subject = self.with_free(share)
        if not any(knob.role == "share" for knob in engine_named(subject.launch.engine).knobs.sizing):
            return subject
        devices = tuple(card.with_free(min(card.vram.free_bytes, *share.values())) for card in subject.profile.devices)
        return replace(subject, profile=subject.profile.model_copy(update={"devices": devices}))

    def with_free(self, free: Mapping[Card, int]) -> Subject:
        """As if these cards had so much free."""
        own = {(held.name, held.index): free[card] for card, held in self.holdings.items() if card in free}
        devices = tuple(
            device.with_free(own.get((device.gpu.name, device.index), device.vram.free_bytes))
            for device in self.subject.profile.devices
        )
        return replace(self.subject, profile=self.subject.profile.model_copy(update={"devices": devices}))


class _Need(NamedTuple):
    """Of one server, on one card."""

    member: int
    fixed: int
    cache: int
    """For the requests that it is to serve."""
    more: int
    """What its pool holds beyond that."""
    asked: bool


class Sharing(NamedTuple):
    shares: list[dict[Card, int]]
    """For each member."""
    lossless: bool
    """Every server keeps its context and its cache's type."""


def shared_out(members: Sequence[Member], machine: Profile) -> Sharing | None:
    """None if the weights alone overfill a card."""
    whole = {(device.gpu.name, device.index): device.vram.free_bytes for device in machine.devices}
    needs = defaultdict[Card, list[_Need]](list)
    for place, member in enumerate(members):
        subject = member.with_free(whole)
        alone = assess(subject.model, subject.profile, subject.launch, subject.workload)
        wanted = min(1, alone.workload.context * alone.workload.concurrency / max(1, alone.memory.kv_tokens))
        for card, held in zip(member.holdings, alone.memory.devices, strict=False):
            pool = held.kv_bytes + held.recurrent_bytes
            buffers = max(0, held.compute_bytes - _LEAST_BUFFERS)  # which a smaller batch gives back
            fixed, cache = held.total_bytes - pool - buffers + 2 * held.error_bytes + _MARGIN, int(pool * wanted)
            needs[card].append(_Need(place, fixed, cache + buffers, pool - cache, subject.asks_context))
    sharing = Sharing([{card: whole[card] for card in member.holdings} for member in members], lossless=True)
    for card, own in needs.items():
        if len(own) == 1:
            continue
        if (room := whole[card] - sum(need.fixed for need in own)) <= 0:
            return None
        sharing = sharing._replace(lossless=sharing.lossless and room >= sum(need.cache for need in own))
        for need, cache in zip(own, _caches(own, room), strict=True):
            sharing.shares[need.member][card] = need.fixed + cache
    return sharing


def _caches(needs: Sequence[_Need], room: int) -> list[int]:
    """Contexts that were asked for are served first, then the others, then the pools that take what is left."""
    given = [0] * len(needs)
    for wants in (
        [min(need.cache, _LEAST_CACHE) for need in needs],
        [max(0, need.cache - _LEAST_CACHE) * need.asked for need in needs],
        [max(0, need.cache - _LEAST_CACHE) * (not need.asked) for need in needs],
        [need.more for need in needs],
    ):
        part = min(1, (room - sum(given)) / max(1, sum(wants)))
        given = [has + int(want * part) for has, want in zip(given, wants, strict=True)]
    return given
