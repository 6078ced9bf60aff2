"""Shares a server's layers among unequal cards."""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpu_advisor.kernels.sizes import MIB
from gpu_advisor.rules.llama_cpp import memory, placement
from gpu_advisor.rules.llama_cpp.blocks import Block
from gpu_advisor.rules.llama_cpp.server import Server

_SHARE_STEPS = 100


def unit_bytes(server: Server) -> list[int]:
    """What each layer, and last the output, takes on its card, with the error of its weights."""
    known: dict[tuple[Block, bool], int] = {}
    units = [(block, index in server.host_experts) for index, block in enumerate(server.blocks.units)]
    for block, hosted in set(units):
        weights = sum(one.device_bytes for one in block.bundles if not (hosted and one.part == "expert"))
        state = memory.kv_bytes(server, block) + memory.recurrent_bytes(server, block)
        loaded = server.mtp or not block.layer.drafts
        known[block, hosted] = loaded * (round(weights * (1 + memory.weights_error_share(server))) + state)
    return [known[unit] for unit in units]


def by_layers(server: Server, count: int | None = None, *, evenly: bool = True) -> Server:
    """With so many layers on the cards: so that each keeps the same room, or so that the first are full."""
    units = len(server.places)
    offloaded = placement.offloaded_units(units, units if count is None else count, server.traits)
    server = replace(server, places=placement.places(units, offloaded, placement.by_free_memory(server.devices)))
    if len(server.devices) < 2 or not offloaded:
        return server
    rooms, sums = rooms_of(server), _sums(server, offloaded)
    # The most room that can be held back on every card while the last still takes all that is left.
    span = range(min(rooms) - sums[-1], max(rooms) + 2 * MIB, MIB)
    too_much = bisect.bisect_left(span, True, key=lambda kept: sum(_fill(sums, rooms, kept)) < len(offloaded))
    kept = span[too_much - 1]
    counts = _fill(sums, rooms, kept if evenly else min(kept, 0))
    return replace(server, places=placement.places(units, offloaded, counts))


def rooms_of(server: Server) -> list[int]:
    """What each card has for layers."""
    rooms = list(memory.headroom(server))
    for place, size in zip(server.places, unit_bytes(server), strict=True):
        if place is not None:
            rooms[place] += size
    return rooms


def goes_into(server: Server, rooms: Sequence[int], count: int | None = None) -> bool:
    """Whether so many layers can be dealt into these rooms. It is far cheaper than dealing them."""
    units = len(server.places)
    offloaded = placement.offloaded_units(units, units if count is None else count, server.traits)
    return sum(_fill(_sums(server, offloaded), rooms, 0)) == len(offloaded)


def _sums(server: Server, offloaded: range) -> list[int]:
    return list(itertools.accumulate(unit_bytes(server)[offloaded.start : offloaded.stop], initial=0))


def _fill(sums: Sequence[int], rooms: Sequence[int], kept: int) -> list[int]:
    ends = itertools.accumulate(
        rooms, lambda start, room: max(start, bisect.bisect_right(sums, sums[start] + room - kept) - 1), initial=0
    )
    return [end - start for start, end in itertools.pairwise(ends)]


def by_tensors(server: Server) -> Iterator[Server]:
    """The shares worth trying: by the cards' speeds, and then by their room."""
    speeds = {device.gpu.name: device.rates["read"].value for device in server.devices}
    rooms = [max(1, room) for room in memory.headroom(replace(server, places=(None,) * len(server.places)))]
    ways: tuple[Sequence[float], ...] = ([speeds[device.gpu.name] for device in server.devices], rooms)
    for shares in dict.fromkeys(map(_rounded, ways)):
        yield replace(server, places=(0,) * len(server.places), tensor_shares=shares)


def _rounded(weights: Sequence[float]) -> tuple[float, ...]:
    shares = tuple(float(max(1, round(_SHARE_STEPS * weight / sum(weights)))) for weight in weights)
    return shares if len(set(shares)) > 1 else (1.0,) * len(shares)
