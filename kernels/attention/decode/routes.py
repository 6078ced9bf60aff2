"""Launches chosen ahead of time for every length and batch, for a caller that can neither compile nor tune."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from gpu_advisor.kernels.attention.decode.config import DecodeConfig, geometry
from gpu_advisor.kernels.attention.decode.space import filling_splits
from gpu_advisor.kernels.attention.shape import AttentionShape
from gpu_advisor.kernels.gpu import Gpu
from gpu_advisor.kernels.sizes import MIB

TRIAL_BYTES = 128 * MIB
"""Of K, and of V, in the self-test: more than a card's cache holds. The longest route that fits serves all beyond."""
SHORTEST = 256
_MOST_WAVES = 4
_WORTHWHILE_TURNS = 16
"""Of a work-group's loop, so that its start and end hardly show."""


class Route(NamedTuple):
    shape: AttentionShape
    """It serves calls of at least this length, and at most this batch."""
    config: DecodeConfig


def routes(shape: AttentionShape, config: DecodeConfig, gpu: Gpu) -> Iterator[Route]:
    """Up to the shape's batch and length. The first one that serves a call is the best for it."""
    for batch in _batches(shape.batch):
        longest = min(shape.length, testable_length(shape, batch))
        lengths = [SHORTEST << doublings for doublings in range((longest // SHORTEST).bit_length())]
        for length in reversed(lengths):
            typical = replace(shape, batch=batch, length=shape.length if length == lengths[-1] else length * 3 // 2)
            splits = splits_for_any_lengths(typical, config, gpu)
            yield Route(replace(typical, length=length), replace(config, splits=splits))


def testable_length(shape: AttentionShape, batch: float) -> int:
    """Where it is under the shortest, that batch has no route."""
    return int(TRIAL_BYTES / (batch * shape.kv_heads * max(shape.head_bytes)))


def splits_for_any_lengths(shape: AttentionShape, config: DecodeConfig, gpu: Gpu) -> int:
    """One sequence may hold nearly all the work, so where it costs little, each is split more finely."""
    even = filling_splits(shape, config, gpu)
    alone = filling_splits(replace(shape, batch=1), config, gpu)
    affordable = shape.seen // (geometry(shape, config).span * _WORTHWHILE_TURNS)
    return max(even, min(alone, affordable, _MOST_WAVES * even) // even * even)


def _batches(most: int) -> list[int]:
    """1, 2, 3, 4, 6, 8, 12 and so on."""
    steps = {min(most, (step << doublings) // 2) for doublings in range(most.bit_length()) for step in (2, 3)}
    return sorted(steps | {most})
