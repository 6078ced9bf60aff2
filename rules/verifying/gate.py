"""The decode-KL gate: how far a candidate's next-token distributions are from the reference's, beside a floor."""

import math
import random
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from gpu_advisor.probes.profile import Record

LIMIT = 1.5
TOP = 20
"""Log-probabilities that are asked for at each position."""
NEGLIGIBLE = 1e-9
"""Nats a token. Servers report single precision, which shows nothing smaller."""
_LEAST_REST = 1e-12
_RESAMPLES = 20_000

Floor = Literal["boots", "kernels"]
"""Between two boots of the reference, or between the reference and itself on its engine's other kernels."""


class Position(NamedTuple):
    token: int | str
    top: Mapping[int | str, float]
    """Log-probabilities. Empty where the server gave none, as for a part of a character."""


Continuation = Sequence[Position]
Transcript = Sequence[Sequence[Continuation]]
"""One boot's continuations, by passage."""


class Gate(Record):
    passed: bool | None
    """None where there is a difference, and no floor to hold it against."""
    kl: float
    """Nats a token: the mean over the candidate's boots."""
    floor: float
    floor_used: Floor
    floors: dict[Floor, float]
    ratio: float | None
    interval: tuple[float | None, float | None] | None
    """The ratio's 2.5th and 97.5th percentiles over resampled passages. None stands for no bound."""
    limit: float = LIMIT
    passages: int
    positions: int
    requests_at_once: int = 1
    reused_tokens: int | None = None
    """Of the prompts, those that the candidate took from its cache."""
    other_kernels: str | None = None
    """How the reference was changed for that floor."""


def divergence(p: Sequence[float], q: Sequence[float]) -> float:
    """KL(p || q) over these tokens' probabilities, and one more cell for all other tokens."""
    cells = [*zip(p, q, strict=True), (1 - sum(p), 1 - sum(q))]
    return max(0, sum(mine * math.log(mine / max(other, _LEAST_REST)) for mine, other in cells if mine > 0))


def summed(continuations: Sequence[Continuation]) -> tuple[int, list[float]]:
    """Of one prompt: the positions that count, and over them each later boot's divergence from the first boot's.

    Every boot has the same context up to the first position at which two pick differently, and at it too.
    """
    count, sums = 0, [0.0] * (len(continuations) - 1)
    for positions in zip(*continuations, strict=False):
        if all(position.top for position in positions):
            common = [token for token in positions[0].top if all(token in other.top for other in positions)]
            p, *others = ([math.exp(position.top[token]) for token in common] for position in positions)
            count, sums = count + 1, [total + divergence(p, q) for total, q in zip(sums, others, strict=True)]
        if len({position.token for position in positions}) > 1:
            break
    return count, sums


def gate(reference: Transcript, floors: Mapping[Floor, Transcript], candidates: Sequence[Transcript]) -> Gate:
    """The larger floor counts: each is a difference that users of the reference already live with."""
    boots = (reference, *floors.values(), *candidates)
    count, heads, by_floor = 0, list[float](), {name: list[float]() for name in floors}
    for passage in zip(*boots, strict=True):
        counts, sums = zip(*map(summed, zip(*passage, strict=True)), strict=True)
        totals = [sum(column) for column in zip(*sums, strict=True)]
        count += sum(counts)
        heads.append(sum(totals[len(floors) :]) / len(candidates))
        for own, total in zip(by_floor.values(), totals, strict=False):
            own.append(total)

    kl, levels = sum(heads) / max(count, 1), {name: sum(own) / max(count, 1) for name, own in by_floor.items()}
    used = max(levels, key=levels.__getitem__)
    ratio = kl / levels[used] if levels[used] > NEGLIGIBLE else None
    return Gate(
        passed=ratio < LIMIT if ratio is not None else True if count and kl <= NEGLIGIBLE else None,
        kl=kl,
        floor=levels[used],
        floor_used=used,
        floors=levels,
        ratio=ratio,
        interval=None if ratio is None else _interval(heads, by_floor[used]),
        passages=len(heads),
        positions=count,
    )


def _interval(heads: Sequence[float], floors: Sequence[float]) -> tuple[float | None, float | None]:
    """Whole passages are drawn, since the positions of one depend on each other."""
    draw, passages, ratios = random.Random(0).choices, list(zip(heads, floors, strict=True)), []
    for _ in range(_RESAMPLES):
        head, floor = map(sum, zip(*draw(passages, k=len(passages)), strict=True))
        ratios.append(head / floor if floor else math.inf if head else 1)
    ratios.sort()
    low, high = (ratios[round(share * _RESAMPLES)] for share in (0.025, 0.975))
    return low if low < math.inf else None, high if high < math.inf else None
