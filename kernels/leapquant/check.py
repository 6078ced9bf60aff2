"""Takes a request through its life on a card, and compares each operation with NumPy on the same bytes."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpu_advisor.kernels.attention.reference import Bytes, Floats, quantise
from gpu_advisor.kernels.leapquant import reference
from gpu_advisor.kernels.leapquant.launcher import Fused, LeapQuant, Operands, Pool, integers, upload
from gpu_advisor.kernels.leapquant.reference import Blob, Tokens, distance
from gpu_advisor.kernels.leapquant.shape import KERNELS, SIZE, STATE_BYTES, TAPS, DeltaShape, source
from gpu_advisor.kernels.runtimes.base import Buffer, Runtime

_PAGES, _FIRST_SLOT, _SECOND_SLOT = 4, 3, 1
_PLAIN, _FUSED = 0, 1
"""The layers of the group, by the step that they take."""
_PADDING, _EPSILON = 0xA5, 1e-6

Errors = Iterator[tuple[str, float]]


class Outcome(NamedTuple):
    error: float
    """The worst, as a share of the size of what was expected. For a fold, what it loses beyond NumPy's own."""
    limit: float


def outcomes(runtime: Runtime, shape: DeltaShape) -> dict[str, Outcome]:
    rounding = 8e-3 if shape.io_type == "bf16" else 1e-3
    limits = {"store": 1e-3, "step": rounding, "fused step": rounding, "normalize": 1e-3, "copy": 0.0}
    limits |= {"materialize": 1e-5, "other slots": 0.0, "f32 step": rounding}
    runtime.prebuild(source(shape, name) for name in KERNELS)
    with runtime.scope():
        errors = [*_Request(runtime, shape).life(), *_exact_step(runtime, shape)]
    return {name: Outcome(max(x for key, x in errors if key == name), limit) for name, limit in limits.items()}


def _operands(runtime: Runtime, shape: DeltaShape, count: int, seed: int) -> tuple[Operands, Tokens]:
    """For a null slot's one token and then the request's, which are also given alone."""
    tokens = reference.random_tokens(shape, 1 + count, seed)
    given = upload(runtime, shape, tokens, [0, 1, 1 + count], reference.random_gates(shape))
    return given, Tokens(*(x[1:] for x in tokens))


def _beside_null(found: Floats, expected: Floats) -> float:
    return distance(found, np.concatenate([np.zeros_like(expected[:1]), expected]))


def _excess(found: Blob, expected: Blob, state: Floats) -> float:
    if (found.header != expected.header).any():
        return np.inf
    return max(0.0, distance(found.load(), state) - distance(expected.load(), state))


class _Request:
    """It shares every launch with a null slot."""

    def __init__(self, runtime: Runtime, shape: DeltaShape) -> None:
        self._runtime, self._shape, self._rng = runtime, shape, np.random.default_rng(0)
        self._gates, self._slot, self._accepted = reference.random_gates(shape), _FIRST_SLOT, 1
        pages = np.full((2, _PAGES, shape.page_bytes + 48), _PADDING, np.uint8)
        pages[:, _FIRST_SLOT, : shape.page_bytes] = 0
        self._pool = Pool(runtime.upload(pages), pages.shape[2], _PAGES)
        self._kernels = LeapQuant(runtime, shape, self._pool)
        self._offsets = [shape.history_bytes, pages[0].size + shape.history_bytes]
        self._table = runtime.upload(np.array(self._offsets, np.int64))
        self._taps = reference.rounded(self._rng.standard_normal((shape.channels, TAPS)) / 2, shape.io_type)
        self._history: Floats = np.zeros((TAPS - 1, shape.channels))

    def life(self) -> Errors:
        """Past a fold, with some drafts rejected and a move to a copy of its slot."""
        yield from self._store()
        committed = 0
        for number in itertools.count():
            count = self._shape.tokens if number % 3 else int(self._rng.integers(1, self._shape.tokens + 1))
            accepted = int(self._rng.integers(1, count + 1))
            yield "step", self._step(count, number)
            yield "fused step", self._fused(count, accepted, number)
            self._accepted, committed = accepted, committed + accepted
            if number == 1:
                yield from self._copy()
            yield from self._normalize()
            if number > 1 and committed > self._shape.window + 2 * self._shape.tokens:
                break
        yield "materialize", self._materialize()
        pages = self._pages()
        pages[:, [_FIRST_SLOT, _SECOND_SLOT], : self._shape.page_bytes] = _PADDING
        yield "other slots", float((pages != _PADDING).mean())

    def _pages(self) -> Bytes:
        return self._runtime.read(self._pool.data).reshape(2, _PAGES, -1)

    def _blobs(self, *layers: int) -> list[Blob]:
        pages = self._pages()
        return [blob for i in layers or range(2) for blob in reference.blobs_of(self._shape, pages[i, self._slot])]

    def _pair(self, value: int) -> Buffer:
        return integers(self._runtime, [0, value])

    def _store(self) -> Errors:
        states = self._rng.standard_normal((2, self._shape.heads, SIZE, SIZE), np.float32) / 10
        for layer, offset in enumerate(self._offsets):
            before = self._blobs(layer)
            self._kernels.store(offset, self._pair(self._slot), self._runtime.upload(states))
            for found, expected, state in zip(self._blobs(layer), before, states[1], strict=True):
                expected.fold(state)
                yield "store", _excess(found, expected, state)

    def _stepped(self, layer: int, given: Operands, before: list[Blob], expected: Floats) -> float:
        """The error of the outputs, or of the records."""
        pairs = zip(self._blobs(layer), before, strict=True)
        records = (
            distance(getattr(x, part), getattr(y, part))
            for x, y in pairs
            for part in ("keys", "updates", "decays", "header")
        )
        return max(_beside_null(self._kernels.result(given), expected), *records)

    def _step(self, count: int, seed: int) -> float:
        (given, tokens), blobs = _operands(self._runtime, self._shape, count, seed), self._blobs(_PLAIN)
        self._kernels.step(self._offsets[_PLAIN], self._pair(self._slot), given)
        return self._stepped(_PLAIN, given, blobs, reference.step(blobs, tokens, self._gates))

    def _fused(self, count: int, accepted: int, seed: int) -> float:
        runtime, shape, silu = self._runtime, self._shape, bool(seed % 2)
        (given, tokens), blobs = _operands(runtime, shape, count, seed), self._blobs(_FUSED)
        rows = reference.rounded(
            self._rng.standard_normal((1 + count, shape.channels + shape.heads * SIZE)), shape.io_type
        )
        gates, norm = np.pad(np.hstack([tokens.b, tokens.a]), ((1, 0), (0, 0))), self._rng.uniform(0.5, 2, SIZE)
        packed = [runtime.upload(quantise(x, shape.io_type)) for x in (rows, gates, self._taps)]
        arrivals = integers(runtime, np.zeros((2, shape.key_heads)))
        fused = Fused(
            packed[0], packed[1], packed[2], runtime.upload(norm.astype(np.float32)), _EPSILON, silu, arrivals
        )
        self._kernels.fused(self._offsets[_FUSED], self._pair(self._slot), self._pair(self._accepted), fused, given)

        inputs, z = np.split(rows[1:], [shape.channels], 1)
        mixed = Tokens(*reference.convolve(shape, self._history, inputs, self._taps), tokens.a, tokens.b)
        self._history = np.concatenate([self._history, inputs[:accepted]])[1 - TAPS :]
        outputs = reference.step(blobs, mixed, self._gates)
        expected = reference.gated_norm(outputs, z.reshape(outputs.shape), norm, _EPSILON, silu=silu)
        return self._stepped(_FUSED, given, blobs, expected)

    def _normalize(self) -> Errors:
        before = self._blobs()
        self._kernels.normalize(self._table, self._pair(self._slot), self._pair(self._accepted))
        for found, expected in zip(self._blobs(), before, strict=True):
            state = expected.load(expected.committed(self._accepted))
            expected.normalize(self._accepted)
            yield "normalize", _excess(found, expected, state)

    def _copy(self) -> Errors:
        states = [blob.load(blob.committed(self._accepted)) for blob in self._blobs()]
        self._kernels.copy(self._table, *map(self._pair, (self._slot, _SECOND_SLOT, self._accepted - 1)))
        self._slot, self._accepted = _SECOND_SLOT, 1
        for blob, state in zip(self._blobs(), states, strict=True):
            yield "copy", distance(blob.load(), state)

    def _materialize(self) -> float:
        states = self._runtime.upload(np.full((2, self._shape.heads, SIZE, SIZE), np.nan, np.float32))
        self._kernels.materialize(self._offsets[_PLAIN], self._pair(self._slot), states)
        expected = np.array([[blob.load() for blob in self._blobs(_PLAIN)]])
        return _beside_null(self._runtime.read(states).view(np.float32).reshape(2, -1, SIZE, SIZE), expected)


def _exact_step(runtime: Runtime, shape: DeltaShape) -> Errors:
    states = np.random.default_rng(0).standard_normal((2, shape.heads, SIZE, SIZE), np.float32) / 10
    data, (given, tokens) = runtime.upload(states), _operands(runtime, shape, shape.tokens, 0)
    kernels = LeapQuant(runtime, shape, Pool(data, shape.heads * STATE_BYTES, 2))
    kernels.exact_step(0, integers(runtime, [0, 1]), integers(runtime, [0] * (2 * shape.tokens - 1) + [1]), given)
    expected = states.astype(float)
    outputs, _ = reference.delta_rule(expected[1], tokens, reference.random_gates(shape))
    yield "f32 step", _beside_null(kernels.result(given), outputs)
    yield "f32 step", distance(runtime.read(data).view(np.float32).reshape(states.shape), expected)
