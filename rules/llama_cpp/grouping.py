"""Layers that are alike and placed alike, as groups. Sums over a server's layers go over these."""

import itertools
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from gpu_advisor.rules.llama_cpp.blocks import Block, Blocks, Bundle
from gpu_advisor.rules.memo import remembered
from gpu_advisor.rules.model import Attention, DeltaNet, Mixer

Place = int | None
"""A position in the server's devices, or None for the host."""


class Layout(NamedTuple):
    """All of a server that decides where its weights lie. `Server` explains the fields."""

    places: tuple[Place, ...]
    tensor_shares: tuple[float, ...]
    override_places: tuple[Place, ...]
    host_experts: range
    host_feed_forward: range
    mtp: bool


class Holder(NamedTuple):
    """Where a layer runs, and how much of it: all, but for a tensor split."""

    place: Place
    mixer: float = 1
    rest: float = 1


class Group(NamedTuple):
    block: Block
    layers: int
    holders: tuple[Holder, ...]
    weights: tuple[tuple[Place, Bundle, float], ...]
    """With the share of the bundle that lies there."""


@remembered
def groups_of(blocks: Blocks, layout: Layout) -> tuple[Group, ...]:
    """Of the layers that are loaded, and of the output."""
    shares = layout.tensor_shares
    turns = _turns(blocks, len(shares)) if shares else itertools.repeat(0)
    sorts = Counter(
        (block, place, turn, index in layout.host_experts, index in layout.host_feed_forward)
        for index, (block, place, turn) in enumerate(zip(blocks.units, layout.places, turns, strict=False))
        if layout.mtp or not block.layer.drafts
    )
    alike = Counter[tuple[Block, tuple[Holder, ...], bool, bool]]()
    for (block, place, turn, experts, dense), count in sorts.items():
        whole = place is None or not shares
        alike[block, (Holder(place),) if whole else _sliced(block.layer.mixer, shares, turn), experts, dense] += count
    return tuple(
        Group(block, count, holders, tuple(_weights(block, holders, layout.override_places, *hosted)))
        for (block, holders, *hosted), count in alike.items()
    )


def _turns(blocks: Blocks, devices: int) -> Iterator[int]:
    """A tensor split starts each layer of a kind on the next device, so that rounding favours none."""
    counters: dict[object, Iterator[int]] = {}
    mixers = (block.layer.mixer for block in blocks.units)
    kinds = (bool(mixer.window) if isinstance(mixer, Attention) else type(mixer) for mixer in mixers)
    return (next(counters.setdefault(kind, itertools.count())) % devices for kind in kinds)


def _sliced(mixer: Mixer | None, shares: tuple[float, ...], turn: int) -> tuple[Holder, ...]:
    """Heads are dealt whole."""
    heads = mixer.kv_heads if isinstance(mixer, Attention) else mixer.key_heads if isinstance(mixer, DeltaNet) else 0
    order = [(turn + step) % len(shares) for step in range(len(shares))]
    sums = list(itertools.accumulate((shares[place] for place in order), initial=0.0))
    edges = [int(heads * (total / sums[-1]) + 1e-6) / heads if heads else total / sums[-1] for total in sums]
    dealt = {place: high - low for place, (low, high) in zip(order, itertools.pairwise(edges), strict=True)}
    whole = sum(shares)
    return tuple(Holder(place, dealt[place], share / whole) for place, share in enumerate(shares))


def _weights(
    block: Block, holders: tuple[Holder, ...], overridden: tuple[Place, ...], experts_hosted: bool, dense_hosted: bool
) -> Iterator[tuple[Place, Bundle, float]]:
    for bundle in block.bundles:
        if bundle.override is not None:
            yield overridden[bundle.override], bundle, 1
        elif (experts_hosted and bundle.part == "expert") or (dense_hosted and bundle.part == "feed-forward"):
            yield None, bundle, 1
        else:
            for place, mixer, rest in holders:
                yield place, bundle, 1 if bundle.part == "copied" else mixer if bundle.part == "mixer" else rest
