"""How a context is filled, and the decode rate that the tokens' times of arrival show."""

import bisect
import itertools
from collections.abc import Sequence
from typing import NamedTuple

_LEAST_PROMPT = 16
_SPARE = 8
"""Cells for what a server adds to a prompt, and for the stop short of the end that some make."""
_SMALL_BATCH = 512
_SETTLING = 0.1
"""Of the time, the start that is left out: a server builds its graph for a new batch then."""

Arrivals = Sequence[tuple[float, float]]
"""Of one request: seconds, and the tokens that it had decoded by then."""


class Fill(NamedTuple):
    prompt: int
    output: int


class Window(NamedTuple):
    """The longest time in which most requests were decoding."""

    requests: int
    tokens_per_s: float | None
    decoded: float
    """By each request, in the middle of it."""


def fill_of(context: int, depth: int, requests: int, tokens: int) -> Fill:
    """The first request decodes a token for each batch of the others' prompts, and must not end before they start."""
    end = min(context - _SPARE, max(depth, _LEAST_PROMPT + 2 * tokens))
    output = max(1, min(tokens + (requests - 1) * end // _SMALL_BATCH, end // 2))
    return Fill(max(1, end - output), output)


def window_of(requests: Sequence[Arrivals]) -> Window:
    spans = [one for one in requests if len(one) > 1]
    edges = sorted({one[end][0] for one in spans for end in (0, -1)})
    windows = [
        ([one for one in spans if one[0][0] <= start and stop <= one[-1][0]], start, stop)
        for start, stop in itertools.pairwise(edges)
    ]
    if not windows:
        return Window(1, None, 0)
    running, start, stop = max(windows, key=lambda window: (len(window[0]), window[2] - window[1]))
    start += _SETTLING * (stop - start)
    before, after = (sum(_decoded(one, time) for one in running) for time in (start, stop))
    return Window(len(running), (after - before) / (stop - start), (before + after) / 2 / len(running))


def _decoded(arrivals: Arrivals, time: float) -> float:
    """Between two arrivals, in proportion."""
    after = min(bisect.bisect(arrivals, time, key=lambda arrival: arrival[0]), len(arrivals) - 1)
    (start, low), (stop, high) = arrivals[after - 1], arrivals[after]
    return low + (high - low) * (time - start) / (stop - start) if stop > start else high
