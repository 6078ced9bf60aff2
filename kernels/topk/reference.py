"""The candidate merge in NumPy, and inputs that try it."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from gpu_advisor.kernels.topk.shape import TopKShape

Integers = NDArray[np.int32]
"""Pairs are [row, width, 2]: the bits of a score, and an id."""

_EXTREMES = [np.inf, -np.inf, np.nan, -np.nan, 3.4e38, -3.4e38, 1e-45, -1e-45, 0.0, -0.0]


def _nested(random: np.random.Generator, size: int) -> NDArray[np.floating]:
    """A crowd around 1 with stragglers at every distance, which takes round after round."""
    apart = random.integers(0, 2 ** random.choice([2, 8, 15, 22, 29], size, p=[0.96, 0.01, 0.01, 0.01, 0.01]))
    return np.asarray(0x3F800000 + apart * random.choice([-1, 1], size), np.int32).view(np.float32)


SCORES: dict[str, Callable[[np.random.Generator, int], NDArray[np.generic]]] = {
    "normal": lambda random, size: random.standard_normal(size),
    "tied": lambda random, size: random.integers(-3, 4, size),
    "equal": lambda random, size: np.full(size, random.standard_normal()),
    "zeros": lambda random, size: random.choice([0.0, -0.0, 1.0, -1.0], size, p=[0.4, 0.4, 0.01, 0.19]),
    "rounded": lambda random, size: np.round(random.standard_normal(size) * 64),
    "band": lambda random, size: 1 + random.random(size) / 1024,
    "rising": lambda random, size: np.sort(random.exponential(size=size)),
    "outlier": lambda random, size: np.where(random.random(size) < 0.002, 1e9, random.standard_normal(size)),
    "heavy": lambda random, size: random.standard_cauchy(size),
    "skewed": lambda random, size: random.choice([-1, 1]) * random.lognormal(random.uniform(-80, 60), 3, size),
    "nested": _nested,
    "bits": lambda random, size: random.integers(0, 2**32, size, np.uint32).view(np.float32),
    "extreme": lambda random, size: random.choice(_EXTREMES, size, p=random.dirichlet([0.3] * len(_EXTREMES))),
}


def scores_of(pairs: Integers) -> NDArray[np.float32]:
    """With minus infinity for padding, and for a NaN."""
    scores = pairs[..., 0].view(np.float32)
    return np.where(np.isnan(scores) | (pairs[..., 1] < 0), np.float32(-np.inf), scores)


def select(pairs: Integers, k: int) -> Integers:
    out = np.full((len(pairs), k), -1, np.int32)
    for row, ids in zip(pairs, out, strict=True):
        valid = row[row[:, 1] >= 0]
        best = np.sort(np.argsort(-scores_of(valid), kind="stable")[:k])
        ids[: best.size] = valid[best, 1]
    return out


def random_pairs(
    random: np.random.Generator, shape: TopKShape, valid: int | Sequence[int], scores: str = "normal"
) -> Integers:
    """So many valid entries in each row, with ids that may repeat. Padding lies anywhere, and its score is any bits."""
    pairs = random.integers(-(2**31), 0, (shape.rows, shape.width, 2), np.int32)
    pairs[..., 0] ^= random.integers(-1, 1, pairs.shape[:2], np.int32)
    pairs[:, ::2, 1] = -1
    for row, count in zip(pairs, np.broadcast_to(valid, shape.rows), strict=True):
        places = np.sort(random.permutation(shape.width)[:count])
        row[places, 0] = SCORES[scores](random, places.size).astype(np.float32).view(np.int32)
        row[places, 1] = random.integers(0, 2 ** random.choice([20, 31]), places.size)
    return pairs
