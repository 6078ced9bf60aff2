"""Times the f32 step, each window and any peer in one mirrored run, and measures the drift."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec

import numpy as np

from gpu_advisor.kernels.errors import GpuError
from gpu_advisor.kernels.leapquant import reference
from gpu_advisor.kernels.leapquant.drift import drifts
from gpu_advisor.kernels.leapquant.measurement import Measurement, WindowTrial
from gpu_advisor.kernels.leapquant.shape import WINDOWS, DeltaShape, source
from gpu_advisor.kernels.leapquant.workbench import Workbench
from gpu_advisor.kernels.runtimes.base import Runtime
from gpu_advisor.kernels.timer import Arm, Timing, mirrored

PROBE_STEPS = 8192
_MOST_DRIFT = 0.1
"""Several times the most that any window shows, and far below what a wrong kernel gives."""


@dataclass(frozen=True)
class Comparison:
    shape: DeltaShape
    exact: Timing
    error: float
    """Of the f32 step's output, against NumPy."""
    windows: dict[int, Timing]
    peers: dict[str, Timing]
    differences: dict[str, float]
    """Of each peer's output from the f32 step's."""


def compare(
    runtime: Runtime, shape: DeltaShape, windows: Sequence[int] = WINDOWS, *, peers: bool = False
) -> Comparison:
    names = ("leapquant_step", "leapquant_normalize")
    runtime.prebuild(
        [source(shape, "delta_step"), *(source(replace(shape, window=w), name) for w in windows for name in names)]
    )
    layouts = (
        {"FLA": False, "FLA, by value": True} if peers and runtime.gpu.backend != "opencl" and find_spec("fla") else {}
    )
    with runtime.scope(), contextlib.ExitStack() as cleanup:
        bench = Workbench(runtime, shape, 1 + len(windows) + len(layouts))
        exact, out = bench.exact()
        arms: dict[int | str, Arm] = {0: exact, **{window: bench.windowed(window) for window in windows}}
        differences = {}
        for name, by_value in layouts.items():
            from gpu_advisor.kernels.leapquant import fla

            arms[name], result = cleanup.enter_context(
                fla.contender(runtime.gpu.ordinal, shape, bench, by_value=by_value)
            )
            differences[name] = reference.distance(result(), out)
        timings = mirrored(arms, rounds=2)
    first = reference.Tokens(*(x[: shape.tokens] for x in bench.tokens))
    expected, _ = reference.delta_rule(np.tile(bench.state.astype(float), (shape.heads, 1, 1)), first, bench.gates)
    error = reference.distance(out[: shape.tokens], expected)
    return Comparison(
        shape,
        timings[0],
        error,
        {w: timings[w] for w in windows},
        {name: timings[name] for name in layouts},
        differences,
    )


def measure(
    runtime: Runtime, shape: DeltaShape, windows: Sequence[int] = WINDOWS, steps: int = PROBE_STEPS
) -> Measurement:
    layouts = [(window, shape.rank) for window in windows]
    usual, slow = (drifts(runtime, layouts, steps, slow=slow) for slow in (False, True))
    timed = compare(runtime, shape, windows)
    if not all(error < _MOST_DRIFT for error in (timed.error, *(drift.output for drift in usual))):
        raise GpuError(f"the LeapQuant kernels are wrong on this card for {shape}")
    trials = (WindowTrial(w, *timed.windows[w], *pair) for w, *pair in zip(windows, usual, slow, strict=True))
    return Measurement(shape, timed.exact.seconds, tuple(trials))
