"""Sparse attention's candidate merge in the `kernels` commands."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from gpu_advisor.commands.kernel_family import Checked, Family, Timed, read_shape, timed_entry, timed_table
from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.kernels.topk.shape import TopKShape

if TYPE_CHECKING:
    from gpu_advisor.kernels.runtimes.base import Runtime

_SCORES = ("tied", "equal", "outlier", "heavy", "nested")
_FORM = f"ROWS,WIDTH,K; then, to time it, +valid=N and one of +{' +'.join(_SCORES)} for scores that are not normal"
_CHECKED = ("7,16384,2048", "7,3001,512", "2,131072,2048")
_TIMED = [f"{rows},16384,2048{valid}" for valid in ("", "+valid=1500") for rows in (1, 4, 8, 16)]


class _Case(NamedTuple):
    shape: TopKShape
    valid: int
    scores: str


def _read(text: str) -> _Case:
    sizes, features = read_shape(text, _FORM, 3, ("valid",), _SCORES)
    shape = TopKShape(*sizes)
    if (valid := features.pop("valid", shape.width)) > shape.width or len(features) > 1:
        raise AdvisorError(f"--shape takes one kind of score, and a +valid of at most the width; not {text!r}")
    return _Case(shape, valid, next(iter(features), "normal"))


def _parse(text: str, types: Sequence[str] | None) -> list[TopKShape]:
    if set(types or ()) - {"f32"}:
        raise AdvisorError("the top-k kernel takes scores in f32")
    return [_read(text).shape]


def _check(runtime: "Runtime", shape: TopKShape) -> Checked:
    from gpu_advisor.kernels.topk.check import differences, hard_inputs

    found = differences(runtime, shape, hard_inputs(shape))
    wrong = [name for name, count in found.items() if count]
    return Checked(sum(found.values()), not wrong, {"wrong_ids": found}, "; ".join(wrong))


def _bench(runtime: "Runtime", cases: Sequence[tuple[str, TopKShape]], peers: bool) -> Iterator[Timed]:
    from gpu_advisor.kernels.topk.bench import FIVE, compare

    for name, _ in cases:
        case = _read(name)
        result = compare(runtime, *case, peers=peers)
        five = min(timing for way, timing in result.kernels.items() if way.startswith(FIVE))
        kernels = [timed_entry(n, t, five) for n, t in result.kernels.items()]
        others = [timed_entry(n, t, five, differences=result.differences[n]) for n, t in result.peers.items()]
        title = f"{name}: {case.shape}, {case.valid:,} valid, {case.scores} scores; speed over {FIVE} at best"
        record = {"name": name, **case._asdict(), "config": result.config, "kernels": kernels, "peers": others}
        yield Timed(record, [title, *timed_table([*kernels, *others])])


FAMILY = Family(_FORM, ("f32",), _parse, _check, _CHECKED, _bench, _TIMED, is_tuned=False)
