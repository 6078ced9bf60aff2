"""How far a blob strays from the f32 state over a long sequence. On synthetic inputs, this is no model's accuracy."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from gpu_advisor.kernels.attention.reference import Floats, quantise
from gpu_advisor.kernels.leapquant import reference
from gpu_advisor.kernels.leapquant.launcher import LeapQuant, Pool, integers, upload
from gpu_advisor.kernels.leapquant.measurement import Drift
from gpu_advisor.kernels.leapquant.shape import SIZE, STATE_BYTES, DeltaShape, source
from gpu_advisor.kernels.runtimes.base import Runtime

_SHAPE = DeltaShape(1, 4)
_RUN = 256
"""Steps in one graph."""

Sample = tuple[Floats, Floats]
"""A run's outputs, and the state after it."""


def drifts(runtime: Runtime, layouts: Sequence[tuple[int, int]], steps: int, *, slow: bool) -> list[Drift]:
    """For each window and rank, a token at a time, beside the f32 kernel."""
    shapes = [replace(_SHAPE, window=window, rank=rank) for window, rank in layouts]
    runtime.prebuild(source(shape, name) for shape in shapes for name in ("leapquant_step", "leapquant_normalize"))
    with runtime.scope():
        runs = list(_runs(steps))
        exact = list(_on_card(runtime, _SHAPE, runs, slow=slow, exact=True))
        return [_compared(_on_card(runtime, shape, runs, slow=slow, exact=False), exact) for shape in shapes]


def plain_int8_drift(steps: int, *, slow: bool) -> Drift:
    """Of a state that is rounded to int8 after every token, with a scale for each row. It runs in NumPy."""
    gates = reference.random_gates(_SHAPE, slow=slow)

    def samples(*, rounds: bool) -> Iterator[Sample]:
        state = np.zeros((_SHAPE.heads, SIZE, SIZE), np.float32)
        for run in _runs(steps):
            outputs = []
            for t in range(_RUN):
                outputs.append(reference.delta_rule(state, reference.Tokens(*(x[t : t + 1] for x in run)), gates)[0])
                if rounds:
                    scales = np.abs(state).max(-1, keepdims=True) / 127 + 1e-30
                    state = np.rint(state / scales) * scales
            yield np.concatenate(outputs), state.copy()

    return _compared(samples(rounds=True), list(samples(rounds=False)))


def _runs(steps: int) -> Iterator[reference.Tokens]:
    return (reference.random_tokens(_SHAPE, _RUN, seed) for seed in range(max(4, steps // _RUN)))


def _on_card(
    runtime: Runtime, shape: DeltaShape, runs: Sequence[reference.Tokens], *, slow: bool, exact: bool
) -> Iterator[Sample]:
    state_bytes = shape.heads * STATE_BYTES
    page_bytes, offset = (state_bytes, 0) if exact else (shape.page_bytes, shape.history_bytes)
    pool, states = runtime.upload(np.zeros(2 * page_bytes, np.uint8)), runtime.allocate(state_bytes)
    kernels, one = LeapQuant(runtime, shape, Pool(pool, page_bytes, 2)), integers(runtime, [1])
    given = upload(runtime, shape, runs[0], [0, 0], reference.random_gates(shape, slow=slow))
    each = [given._replace(starts=integers(runtime, [t, t + 1])) for t in range(_RUN)]
    table = runtime.upload(np.array([offset], np.int64))

    def run() -> None:
        for token in each:
            if exact:
                kernels.exact_step(0, one, one, token)
            else:
                kernels.step(offset, one, token)
                kernels.normalize(table, one, one)
        if not exact:
            kernels.materialize(offset, one, states)

    kernels.load(*(["delta_step"] if exact else ["leapquant_step", "leapquant_normalize", "leapquant_materialize"]))
    replay = runtime.record(run)
    for tokens in runs:
        for buffer, values in zip(given.tokens, tokens, strict=True):
            runtime.write(buffer, quantise(values, shape.io_type))
        replay()
        state = runtime.read(pool if exact else states)[-state_bytes:]
        yield kernels.result(given), state.view(np.float32).reshape(-1, SIZE, SIZE)


def _compared(samples: Iterator[Sample], exact: Sequence[Sample]) -> Drift:
    gaps = np.array([list(map(reference.distance, *pair)) for pair in zip(samples, exact, strict=True)])
    _, second, _, last = (quarter.mean(0) for quarter in np.array_split(gaps, 4))
    return Drift(len(gaps) * _RUN, state=float(last[1]), output=float(last[0]), growth=float(last[0] / second[0]))
