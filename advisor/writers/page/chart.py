"""Lines laid out in percentages, so that a chart fills any width while its text keeps its size."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

_MOST_STEPS = 5


class Axis(NamedTuple):
    place: Callable[[float], float]
    """From a value to the percentage of the way along."""
    labels: dict[float, str]

    @property
    def ticks(self) -> list[tuple[float, str]]:
        return [(round(self.place(value), 2), label) for value, label in self.labels.items()]


class Point(NamedTuple):
    x: float
    y: float
    """Percentages, from the top left."""
    title: str


class Line(NamedTuple):
    style: int
    """Picks a colour and a marker."""
    points: Sequence[Point]
    bold: bool = False
    dashed: bool = False


class Chart(NamedTuple):
    x: Axis
    y: Axis
    lines: Sequence[Line] = ()
    band: Sequence[Point] = ()
    """The outline of the bold line's range."""
    chosen: Point | None = None

    def point(self, x: float, y: float, title: str = "") -> Point:
        return Point(round(self.x.place(x), 2), round(100 - self.y.place(y), 2), title)


def from_zero(most: float) -> Axis:
    """Up to the first round number that is no less."""
    magnitude = 10.0 ** math.floor(math.log10(most / _MOST_STEPS))
    step = next(size * magnitude for size in (1, 2, 5, 10) if most <= size * magnitude * _MOST_STEPS)
    steps = math.ceil(most / step)
    return Axis(lambda value: 100 * value / (steps * step), {step * n: f"{step * n:,g}" for n in range(steps + 1)})


def in_tokens(most: int) -> Axis:
    step = 2 ** max(0, math.ceil(math.log2(most / _MOST_STEPS)))
    return Axis(lambda value: 100 * value / most, {count: _tokens(count) for count in range(0, most + 1, step)})


def _tokens(count: int) -> str:
    """As the options take them."""
    exact = (f"{count // size}{unit}" for size, unit in ((2**20, "m"), (2**10, "k")) if count and not count % size)
    return next(exact, f"{count:,}")


def logarithmic(least: float, most: float, base: int) -> Axis:
    """Between two powers of the base."""
    first = math.floor(math.log(least, base))
    last = max(first + 1, math.ceil(math.log(most, base)))
    powers = range(first, last + 1, math.ceil((last - first) / (_MOST_STEPS + 2)))
    labels = {float(base) ** power: f"{float(base) ** power:,.10g}" for power in powers}
    return Axis(lambda value: 100 * (math.log(value, base) - first) / (last - first), labels)
