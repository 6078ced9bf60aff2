"""The delta rule and a blob's life cycle in NumPy: what the kernels must agree with."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpu_advisor.kernels.attention.reference import Bytes, Floats, dequantise, quantise
from gpu_advisor.kernels.leapquant.layout import BlobLayout
from gpu_advisor.kernels.leapquant.shape import SIZE, TAPS, DeltaShape

_LARGEST_F16 = 65504


class Tokens(NamedTuple):
    """Each is [token, head, ...], in numbers that the shape's type holds exactly."""

    q: Floats
    k: Floats
    v: Floats
    a: Floats
    b: Floats


class Gates(NamedTuple):
    a_log: Floats
    dt_bias: Floats


def rounded(values: Floats, kind: str) -> Floats:
    return dequantise(quantise(values, kind), kind).astype(np.float32)


def random_gates(shape: DeltaShape, *, slow: bool = False) -> Gates:
    """A usual head forgets within 15 to 1,500 tokens, and a slow one a hundred times later."""
    rates = np.random.default_rng(1).uniform(0.01, 1, shape.heads) * (0.01 if slow else 1)
    return Gates(np.log(rates).astype(np.float32), np.zeros(shape.heads, np.float32))


def random_tokens(shape: DeltaShape, count: int, seed: int = 0) -> Tokens:
    """The values share one strong direction, as a real model's do."""
    rng = np.random.default_rng([2, seed])
    q, k = rng.standard_normal((2, count, shape.key_heads, SIZE), np.float32)
    common = 4 * np.random.default_rng(3).standard_normal(SIZE, np.float32)
    v = rng.standard_normal((count, shape.heads, SIZE), np.float32) + common
    a, b = rng.standard_normal((2, count, shape.heads), np.float32)
    return Tokens(*(rounded(x, shape.io_type) for x in (q, k, v, a - 3, b)))


def sigmoid(x: Floats) -> Floats:
    return np.asarray(0.5 + 0.5 * np.tanh(x / 2))


def delta_rule(state: Floats, tokens: Tokens, gates: Gates) -> tuple[Floats, list[tuple[Floats, Floats, Floats]]]:
    """Advances [head, value, key] in place. Gives the outputs, and each token's keys, updates and decays."""
    q, k = (x.repeat(len(state) // x.shape[1], 1).astype(state.dtype) for x in tokens[:2])
    q, k = (x / np.sqrt((x * x).sum(-1, keepdims=True) + 1e-6) for x in (q, k))
    decays = -np.exp(gates.a_log) * np.logaddexp(0, tokens.a.astype(state.dtype) + gates.dt_bias)
    outputs, records = np.empty(tokens.v.shape, state.dtype), []
    for t, beta in enumerate(sigmoid(tokens.b.astype(state.dtype))):
        state *= np.exp(decays[t])[:, None, None]
        update = beta[:, None] * (tokens.v[t] - (state @ k[t, :, :, None])[..., 0])
        state += update[:, :, None] * k[t, :, None]
        outputs[t] = (state @ q[t, :, :, None])[..., 0] / SIZE**0.5
        records.append((k[t], update, decays[t]))
    return outputs, records


def _half(values: Floats) -> Floats:
    return np.nan_to_num(values).clip(-_LARGEST_F16, _LARGEST_F16).astype(np.float16)


def _orthonormal(columns: Floats) -> Floats:
    """Each is a row here."""
    basis = np.zeros_like(columns)
    for j, column in enumerate(columns):
        x, norms = column / np.abs(column).max(), []
        for _ in range(2):
            for earlier in basis[:j]:
                x = x - (x @ earlier) * earlier
            norms.append(np.linalg.norm(x))
        if norms[1] > 1e-18 and 2 * norms[1] >= norms[0]:
            basis[j] = x / norms[1]
    return basis


class Blob:
    """Views of one head's bytes."""

    def __init__(self, layout: BlobLayout, data: Bytes) -> None:
        def section(name: str, dtype: type, *shape: int) -> NDArray[Any]:
            return data[layout.offsets[name] :][: layout.sections[name]].view(dtype).reshape(-1, *shape)

        self.layout = layout
        self.residual = section("residual", np.int8, SIZE)
        self.row_scales, self.column_scales = section("row_scales", np.float32, 1), section("column_scales", np.float32)
        self.w, self.u = section("compensator_keys", np.float16, SIZE), section("compensator_values", np.float16, SIZE)
        self.keys, self.updates = section("record_keys", np.float16, SIZE), section("record_updates", np.float16, SIZE)
        self.decays, self.header = section("record_decays", np.float32), section("header", np.int32)[:2]

    def committed(self, accepted: int) -> int:
        cursor, pending = map(int, self.header)
        valid = min(cursor, pending) >= 0 and cursor + pending <= self.layout.records
        return cursor + min(max(accepted, 0), pending) if valid else 0

    def load(self, count: int | None = None) -> Floats:
        state: Floats = (
            self.residual * self.row_scales.astype(float) * self.column_scales + self.u.T.astype(float) @ self.w
        )
        for i in range(self.committed(0) if count is None else count):
            state *= np.exp(float(self.decays[i]))
            state += np.outer(self.updates[i].astype(float), self.keys[i])
        return state

    def fold(self, state: Floats, *, warm: bool = False) -> None:
        j, k = np.ogrid[: self.layout.rank, :SIZE]
        cold = (k * (2 * j + 3) + 7 * j + 1) % 17 - 8
        keys: Floats = np.where(warm & self.w.any(1, keepdims=True), self.w, cold).astype(np.float32)
        state = state.astype(np.float32)
        with np.errstate(all="ignore"):
            for _ in range(3):
                values = _orthonormal(keys @ state.T)
                keys = values @ state
            self.u[:], self.w[:] = _half(values), _half(keys)
            rest = state - self.u.T.astype(np.float32) @ self.w
            self.column_scales[:] = np.maximum(np.sqrt(np.abs(rest / SIZE).sum(0)), 1e-6)
            self.row_scales[:] = np.abs(rest / self.column_scales).max(1, keepdims=True) / 127
            self.residual[:] = np.nan_to_num(np.rint(rest / self.column_scales / self.row_scales)).clip(-127, 127)
        self.header[:] = 0

    def normalize(self, accepted: int) -> None:
        if (count := self.committed(accepted)) < self.layout.window:
            self.header[:] = count, 0
        else:
            self.fold(self.load(count), warm=True)


def blobs_of(shape: DeltaShape, page: Bytes) -> list[Blob]:
    heads = page[shape.history_bytes : shape.page_bytes].reshape(shape.heads, -1)
    return [Blob(shape.layout, data) for data in heads]


def step(blobs: list[Blob], tokens: Tokens, gates: Gates) -> Floats:
    outputs, records = delta_rule(np.stack([blob.load() for blob in blobs]), tokens, gates)
    for head, blob in enumerate(blobs):
        cursor = blob.committed(0)
        kept = records[: blob.layout.records - cursor]
        for i, (keys, updates, decays) in enumerate(kept, cursor):
            blob.keys[i], blob.updates[i], blob.decays[i] = keys[head], _half(updates[head]), decays[head]
        blob.header[:] = cursor, len(kept)
    return outputs


def convolve(shape: DeltaShape, history: Floats, rows: Floats, taps: Floats) -> tuple[Floats, Floats, Floats]:
    """Q, K and V for each of the rows, which follow the three of the history."""
    windows = np.lib.stride_tricks.sliding_window_view(np.concatenate([history, rows]), TAPS, 0)
    sums = (windows.astype(float) * taps).sum(-1)
    heads = rounded(sums * sigmoid(sums), shape.io_type).reshape(len(rows), -1, SIZE)
    q, k, v = np.split(heads, [shape.key_heads, 2 * shape.key_heads], 1)
    return q, k, v


def gated_norm(outputs: Floats, z: Floats, weights: Floats, epsilon: float, *, silu: bool) -> Floats:
    normal = outputs / np.sqrt((outputs**2).mean(-1, keepdims=True) + epsilon)
    return np.asarray(normal * weights * sigmoid(z) * (z if silu else 1))


def distance(actual: Floats, expected: Floats) -> float:
    """As a share of the size of what was expected. Infinite for a NaN."""
    gap, size = (float(np.linalg.norm(x)) for x in (np.subtract(actual, expected, dtype=float), expected.astype(float)))
    return float(np.nan_to_num(gap / max(size, 1e-300), nan=np.inf))
