"""The shapes at which the PyTorch ops and the emitted launchers are timed. No rule was tuned on them."""

from typing import NamedTuple

CALLS, ROUNDS = 40, 15
"""So many calls are queued at a time, which is too few to make the host wait for the card."""


class Shape(NamedTuple):
    family: str
    sizes: tuple[int, ...]
    """As `kernels emit --shape` takes them."""

    def __str__(self) -> str:
        return ",".join(map(str, self.sizes))


class Pace(NamedTuple):
    """Of one call."""

    host_seconds: float
    """Until it returns."""
    seconds: float
    """Until the card has finished, when calls follow each other."""


SHAPES = [
    Shape("decode", (3, 40, 8, 128, 1500, 1)),
    *(Shape("decode", (1, 16, 2, 128, tokens, 1)) for tokens in (100_000, 1_000_000)),
    Shape("prefill", (1, 40, 8, 128, 1500, 300)),
    *(Shape("prefill", (1, 16, 2, 128, tokens, 96)) for tokens in (100_000, 1_000_000)),
    *(Shape("topk", (6, width, 1024)) for width in (12_000, 120_000)),
    *(Shape("leapquant", (requests, 32, 16, 2)) for requests in (3, 30)),
]
