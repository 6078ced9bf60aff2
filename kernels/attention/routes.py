"""Launches chosen ahead of time for every size of call, for a caller that can neither compile nor tune."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from gpu_advisor.kernels.attention.merge import partial_bytes
from gpu_advisor.kernels.attention.phases import Config, ragged_splits
from gpu_advisor.kernels.attention.shape import AttentionShape
from gpu_advisor.kernels.gpu import Gpu
from gpu_advisor.kernels.sizes import MIB, power_of_two_above

TRIAL_BYTES = 128 * MIB
"""Of K, and of V, in the self-test: more than a card's cache holds. The longest route that fits serves all beyond."""
SHORTEST = 256
WORKSPACE_BYTES = 48 * MIB
"""At most, so that a plan can count it without working out the routes."""
_PARTIAL_BYTES = 40 * MIB
_TRIAL_SCORES, _LONGEST_PROMPT_TRIAL = 2**23, 16384
"""For each head. Past that length the engine's own kernel, which may sum in f16, is too rough to compare with."""
_FEWEST_PROMPT_TOKENS = 16


class Route(NamedTuple):
    shape: AttentionShape
    """It serves calls of at least this length and at most this batch; for prefill, at most so many queries in all."""
    config: Config


def routes(shape: AttentionShape, config: Config, gpu: Gpu) -> Iterator[Route]:
    """Up to the shape's sizes. The first one that serves a call is the best for it."""
    for sized, shortest, longest, growth in _sizes(shape):
        lengths = [length for n in range(longest.bit_length()) if (length := shortest * growth**n) <= longest]
        affordable = _PARTIAL_BYTES // partial_bytes(sized, 1) or shape.prefill  # which needs none unless it splits
        for length in reversed(lengths if affordable else []):
            typical = replace(sized, length=shape.length if length == lengths[-1] else length * (1 + growth) // 2)
            splits = min(ragged_splits(typical, config, gpu), int(affordable))
            yield Route(replace(sized, length=length), replace(config, splits=splits))


def testable_length(shape: AttentionShape, batch: float) -> int:
    """Where it is under the shortest, that batch has no route."""
    return int(TRIAL_BYTES / (batch * shape.kv_heads * max(shape.head_bytes)))


def _sizes(shape: AttentionShape) -> Iterator[tuple[AttentionShape, int, int, int]]:
    """Each with its shortest and longest route, and by how many times their lengths grow."""
    if shape.prefill:
        for doublings in range((power_of_two_above(shape.queries) // _FEWEST_PROMPT_TOKENS).bit_length()):
            queries = _FEWEST_PROMPT_TOKENS << doublings
            quick = max(queries, min(_TRIAL_SCORES // queries, _LONGEST_PROMPT_TRIAL))
            longest = min(shape.length, testable_length(shape, 1), quick)
            yield replace(shape, queries=queries, batch=1), max(SHORTEST, queries), longest, 4
    else:
        for batch in _batches(shape.batch):
            yield replace(shape, batch=batch), SHORTEST, min(shape.length, testable_length(shape, batch)), 2


def _batches(most: int) -> list[int]:
    """1, 2, 3, 4, 6, 8, 12 and so on."""
    steps = {min(most, (step << doublings) // 2) for doublings in range(most.bit_length()) for step in (2, 3)}
    return sorted(steps | {most})
