"""Whether the driver returns the memory that an elastic pool releases, how soon, and in what steps."""

import contextlib
import statistics
import time
from typing import NamedTuple

from gpu_advisor.kernels.errors import GpuError
from gpu_advisor.kernels.pool.driver import Driver
from gpu_advisor.kernels.pool.policy import PATIENCE_MS, PIECE_BYTES, Policy, await_return, is_back, trusted_free_bytes
from gpu_advisor.kernels.sizes import round_up
from gpu_advisor.probes.profile import Release

_CUT = 2
"""Pieces, of a pool that keeps one more."""


class _Way(NamedTuple):
    rebinds: bool
    patience_ms: int = PATIENCE_MS
    trials: int = 3


_WAYS = (_Way(False), _Way(True), _Way(False, 10 * PATIENCE_MS, 1), _Way(True, 10 * PATIENCE_MS, 1))
"""The cheapest first. The last two tell a slow driver from one that keeps the memory."""


class _Outcome(NamedTuple):
    returned_bytes: int
    """Negative if another process took more in the meantime."""
    seconds: float
    range_bytes: int = 0


def measure(driver: Driver) -> Release | None:
    """None on a card with too little free. If nothing ever returned, all the trials would take a third of it."""
    granule, pieces = driver.granularity_bytes(), (1 + _CUT) * sum(way.trials for way in _WAYS)
    if not (piece := min(round_up(PIECE_BYTES, granule), _doubled(granule, trusted_free_bytes(driver) // 3 // pieces))):
        return None
    released, outcomes = _CUT * piece, []
    for way in _WAYS:
        outcomes.append(last := _median(driver, way, piece, _CUT))
        if returns := is_back(last.returned_bytes, released):
            break
    moved = any(max(outcome.range_bytes, -outcome.returned_bytes) > released // 8 for outcome in outcomes)
    return Release(
        returns="never" if not returns else "after-rebind" if way.rebinds else "on-release",
        released_bytes=released,
        returned_bytes=max(0, last.returned_bytes),
        unaided_bytes=max(0, (outcomes[0] if way.rebinds else last).returned_bytes),
        seconds=last.seconds if returns else None,
        granularity_bytes=_least_returned(driver, way, last.seconds, piece) if returns else None,
        doubt="another process kept changing the card's free memory" if moved else None,
    )


def _doubled(size: int, limit: int) -> int:
    """As often as stays within the limit. 0 if it is over it already."""
    return size << (limit // size).bit_length() >> 1 if size <= limit else 0


def _least_returned(driver: Driver, way: _Way, seconds: float, most: int) -> int:
    """The step in which the free figure rises. A driver may take pieces that are smaller or larger than it says."""
    brief, size = way._replace(patience_ms=min(way.patience_ms, 5 + round(2e3 * seconds))), driver.granularity_bytes()
    while size < most and not is_back(returned := _median(driver, brief, size, 1).returned_bytes, size):
        size *= 2
    return most if size >= most else min(most, max(1, round(returned / size)) * size)


def _median(driver: Driver, way: _Way, piece: int, cut: int) -> _Outcome:
    returned, seconds, _ = zip(*(_trial(driver, way, piece, cut) for _ in range(way.trials)), strict=True)
    return _Outcome(statistics.median_low(returned), statistics.median_low(seconds), max(returned) - min(returned))


def _trial(driver: Driver, way: _Way, piece: int, cut: int) -> _Outcome:
    free = trusted_free_bytes(driver)
    with contextlib.closing(Policy(driver, (1 + cut) * piece, piece)) as pool:
        pool.rebinds, pool.patience_ms = way.rebinds, way.patience_ms
        if pool.resize(pool.capacity_bytes) < pool.capacity_bytes:
            raise GpuError("the card would not map a few pieces of memory")
        held, start = pool.free_bytes(), time.perf_counter()
        pool.resize(piece)
        outcome = _Outcome(pool.returned_bytes, time.perf_counter() - start)
    await_return(driver, held, free - held, way.patience_ms)  # or the next trial would be credited with this one's
    return outcome
