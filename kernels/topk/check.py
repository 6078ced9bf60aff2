"""Compares the kernels with NumPy, id for id."""

from collections.abc import Iterable, Iterator

import numpy as np

from gpu_advisor.kernels.runtimes.base import Runtime
from gpu_advisor.kernels.topk import reference
from gpu_advisor.kernels.topk.launcher import Merge
from gpu_advisor.kernels.topk.shape import TopKShape, candidates


def merges(runtime: Runtime, shape: TopKShape) -> dict[str, Merge]:
    """Each way that this card has."""
    configs = candidates(shape, runtime.gpu)
    ours = {str(config): Merge.in_one_launch(runtime, shape, config) for config in configs}
    return ours | {"five launches": Merge.in_five_launches(runtime, shape)}


def hard_inputs(shape: TopKShape) -> Iterator[reference.Integers]:
    """Each kind of score, in rows that are full, empty, or within one of k."""
    random = np.random.default_rng(0)
    counts = [shape.width, shape.k + 1, int(random.integers(shape.width)), shape.k, shape.k - 1, 1, 0]
    for scores in reference.SCORES:
        for first in range(0, len(counts), shape.rows):
            yield reference.random_pairs(random, shape, np.resize(counts[first:], shape.rows).tolist(), scores)


def differences(runtime: Runtime, shape: TopKShape, inputs: Iterable[reference.Integers]) -> dict[str, int]:
    """The wrong or stray ids of each way, whose output and scratch are poisoned before each input."""
    with runtime.scope():
        ways, given = merges(runtime, shape), runtime.allocate(8 * shape.rows * shape.width)
        found = dict.fromkeys(ways, 0)
        for pairs in inputs:
            expected = reference.select(pairs, shape.k)
            runtime.write(given, pairs)
            for name, merge in ways.items():
                merge.poison()
                merge(given)
                found[name] += merge.differences(expected)
    return found
