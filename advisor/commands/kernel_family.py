"""What the `kernels` commands need of a family of kernels, and how any family's shapes are written."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.units import parse_tokens
from gpu_advisor.writers.terminal import table

if TYPE_CHECKING:
    from gpu_advisor.kernels.runtimes.base import Runtime
    from gpu_advisor.kernels.timer import Timing

Shape = TypeVar("Shape")


class Checked(NamedTuple):
    error: float
    passed: bool
    details: Mapping[str, object] = {}
    """More keys for --json."""
    remark: str = ""


class Timed(NamedTuple):
    record: Mapping[str, object]
    """For --json."""
    lines: Sequence[str]


Bench = Callable[["Runtime", Sequence[tuple[str, Shape]], bool], Iterator[Timed]]
"""From the cases by name, and whether to time the peers."""


@dataclass(frozen=True)
class Family(Generic[Shape]):
    form: str
    """How a shape is written."""
    types: Sequence[str]
    parse: Callable[[str, Sequence[str] | None], list[Shape]]
    """A shape in each of the types, or else in each that it can have."""
    check: Callable[["Runtime", Shape], Checked]
    checked_shapes: Collection[str]
    bench: Bench[Shape]
    timed_shapes: Collection[str]
    timed_types: Sequence[str] | None = None
    drift: Callable[["Runtime"], Timed] | None = None
    is_tuned: bool = True
    """It is measured before it is emitted, if the card is here."""

    def cases(self, shapes: Collection[str], types: Sequence[str] | None) -> list[tuple[str, Shape]]:
        kinds = types and [kind.strip().lower() for kind in types]
        return [(name, shape) for name in shapes for shape in self.parse(name, kinds)]


def timed_entry(name: str, timing: "Timing", baseline: "Timing", **more: object) -> dict[str, object]:
    figures = {"microseconds": timing.seconds * 1e6, "spread": timing.spread}
    return {"name": name, **figures, "speedup": baseline.seconds / timing.seconds, **more}


def timed_table(entries: Sequence[Mapping[str, object]]) -> list[str]:
    rows = [
        [f"{e['name']}", f"{e['microseconds']:,.1f} us", f"spread {e['spread']:.1%}", f"{e['speedup']:.2f}x"]
        for e in entries
    ]
    return table(rows, "<><>")


def read_shape(
    text: str, form: str, count: int, counts: Collection[str], switches: Collection[str] = ()
) -> tuple[list[int], dict[str, int]]:
    """So many sizes between commas, and then features: +name=N, or +name, which is 1."""
    sizes, *features = (part.strip() for part in text.split("+"))
    if len(numbers := sizes.split(",")) != count or 0 in (values := [*map(parse_tokens, numbers)]):
        raise AdvisorError(f"--shape takes {form}; not {text!r}")
    found = {}
    for feature in features:
        key, equals, number = feature.lower().replace("-", "_").partition("=")
        if key not in (counts if equals else switches):
            raise AdvisorError(f"--shape takes {form}; not +{feature}")
        found[key] = parse_tokens(number) if equals else 1
    return values, found
