"""LeapQuant in the `kernels` commands."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from gpu_advisor.commands.kernel_family import Checked, Family, Timed, read_shape, timed_entry, timed_table
from gpu_advisor.kernels.leapquant.shape import RANKS, WINDOWS, DeltaShape
from gpu_advisor.writers.terminal import paragraph, table

if TYPE_CHECKING:
    from gpu_advisor.kernels.runtimes.base import Runtime

DRIFT_STEPS = 32768
_FORM = "BATCH,HEADS,KEY_HEADS,TOKENS, where TOKENS is 1 plus the drafts; then any of +window=N +rank=N"
_TYPES = ("f16", "bf16")
_CHECKED = ("1,12,4,1+window=8", "1,12,4,3+window=16", "1,12,4,3+window=32", "1,4,4,8+window=64+rank=8")
_TIMED = [f"{batch},48,16,{tokens}" for tokens in (1, 3) for batch in (1, 8, 64, 256)]
_SYNTHETIC = "The inputs are synthetic, so this is not a model's accuracy."


def _read(text: str) -> tuple[list[int], dict[str, int]]:
    return read_shape(text, _FORM, 4, ("window", "rank"))


def _parse(text: str, types: Sequence[str] | None) -> list[DeltaShape]:
    (batch, heads, key_heads, tokens), features = _read(text)
    return [DeltaShape(key_heads, heads, tokens - 1, batch, io_type=kind, **features) for kind in types or _TYPES]


def _check(runtime: "Runtime", shape: DeltaShape) -> Checked:
    from gpu_advisor.kernels.leapquant.check import outcomes

    found = outcomes(runtime, shape)
    wrong = [name for name, outcome in found.items() if outcome.error > outcome.limit]
    details = {"operations": {name: outcome._asdict() for name, outcome in found.items()}}
    return Checked(max(outcome.error for outcome in found.values()), not wrong, details, ", ".join(wrong))


def _bench(runtime: "Runtime", cases: Sequence[tuple[str, DeltaShape]], peers: bool) -> Iterator[Timed]:
    """At every window, unless the shape names one."""
    from gpu_advisor.kernels.leapquant.bench import compare

    for name, shape in cases:
        result = compare(runtime, shape, [shape.window] if "window" in _read(name)[1] else WINDOWS, peers=peers)
        rivals = result.peers or {"the f32 step": result.exact}
        rival = min(rivals, key=lambda name: rivals[name].seconds)
        kernels = [
            timed_entry("f32", result.exact, rivals[rival], window=None, error=result.error),
            *(timed_entry(f"window {w}", timing, rivals[rival], window=w) for w, timing in result.windows.items()),
        ]
        others = [timed_entry(n, t, rivals[rival], difference=result.differences[n]) for n, t in result.peers.items()]
        what = str(shape).replace(f"window {shape.window}, ", "")
        title = f"{name}: {what}; a layer's step, folds included, and its speed over {rival}"
        record = {"name": name, "shape": shape, "baseline": rival, "kernels": kernels, "peers": others}
        yield Timed(record, [title, *timed_table([*kernels, *others])])


def _drift(runtime: "Runtime") -> Timed:
    from gpu_advisor.kernels.leapquant.drift import drifts, plain_int8_drift

    layouts = list(itertools.product(WINDOWS, RANKS))
    usual, slow = (
        [*drifts(runtime, layouts, DRIFT_STEPS, slow=slow), plain_int8_drift(DRIFT_STEPS, slow=slow)]
        for slow in (False, True)
    )
    rows, entries = [["", *(f"{g}{x}" for g in ("", "slow ") for x in ("state", "output", "growth"))]], []
    for (window, rank), *pair in zip([*layouts, (None, None)], usual, slow, strict=True):
        name = f"window {window}, rank {rank}" if window else "plain int8, in NumPy"
        entries.append(
            {"name": name, "window": window, "rank": rank, "usual": asdict(pair[0]), "slow": asdict(pair[1])}
        )
        rows.append([name, *(cell for x in pair for cell in (f"{x.state:.2%}", f"{x.output:.2%}", f"{x.growth:.2f}"))])
    title = (
        f"Distance from f32 over the last quarter of {usual[0].steps:,} steps. Growth is since the second quarter, and "
        f"near 1 where the drift is bounded. Slow gates forget a hundred times later. {_SYNTHETIC}"
    )
    return Timed({"note": _SYNTHETIC, "layouts": entries}, [paragraph(title), *table(rows, "<>>>>>>")])


FAMILY = Family(_FORM, _TYPES, _parse, _check, _CHECKED, _bench, _TIMED, _TYPES[:1], _drift)
