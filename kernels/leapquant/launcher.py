"""Runs the kernels on a runtime. `common.cu` says what the buffers hold."""

from typing import NamedTuple

import numpy as np

from gpu_advisor.kernels.attention.reference import Floats, dequantise, quantise
from gpu_advisor.kernels.leapquant.reference import Gates, Tokens
from gpu_advisor.kernels.leapquant.shape import KERNELS, SIZE, DeltaShape, grid_of, source
from gpu_advisor.kernels.runtimes.base import Argument, Buffer, Runtime


class Pool(NamedTuple):
    data: Buffer
    page_bytes: int
    pages: int


class Operands(NamedTuple):
    tokens: tuple[Buffer, ...]
    """Q, K, V, a and b."""
    starts: Buffer
    a_log: Buffer
    dt_bias: Buffer
    out: Buffer


class Fused(NamedTuple):
    rows: Buffer
    gates: Buffer
    taps: Buffer
    norm: Buffer
    epsilon: float
    silu: bool
    arrivals: Buffer


def integers(runtime: Runtime, values: object) -> Buffer:
    return runtime.upload(np.asarray(values, np.int32))


def upload(runtime: Runtime, shape: DeltaShape, tokens: Tokens, starts: object, gates: Gates) -> Operands:
    """The output starts as NaN, so that anything left unwritten shows."""
    inputs = tuple(runtime.upload(quantise(x, shape.io_type)) for x in tokens)
    out = runtime.repeat(np.full(4096, 255, np.uint8), 2 * tokens.v.size)
    return Operands(inputs, integers(runtime, starts), runtime.upload(gates.a_log), runtime.upload(gates.dt_bias), out)


class LeapQuant:
    """Slots and accepted counts are buffers of int32, and `offsets` one of int64."""

    def __init__(self, runtime: Runtime, shape: DeltaShape, pool: Pool) -> None:
        self._runtime, self._shape, self._pool = runtime, shape, pool
        self._kernels: dict[str, object] = {}
        keys, values = shape.key_heads * SIZE, shape.heads * SIZE
        self._strides = keys, keys, values, shape.heads, shape.heads

    def load(self, *names: str) -> None:
        """Ahead of a recording, in which nothing may be compiled."""
        for name in set(names) - self._kernels.keys():
            self._kernels[name] = self._runtime.kernel(source(self._shape, name), name)

    def _launch(self, name: str, slots: Buffer, layers: int, *arguments: Argument) -> None:
        self.load(name)
        grid = grid_of(name, self._shape.heads, slots.size // 4, layers, self._runtime.gpu.compute_units)
        data, page_bytes, pages = self._pool
        given = (data, np.uint64(page_bytes), pages, *arguments)
        self._runtime.launch(self._kernels[name], grid, KERNELS[name].threads, given, overlap=True)

    def _by_head(self, name: str, offset: int, slots: Buffer, *arguments: Argument) -> None:
        self._launch(name, slots, 1, np.uint64(offset), slots, *arguments)

    def exact_step(self, offset: int, slots: Buffer, targets: Buffer, given: Operands) -> None:
        self._by_head("delta_step", offset, slots, targets, *given.tokens, *self._strides, *given[1:])

    def step(self, offset: int, slots: Buffer, given: Operands) -> None:
        self._by_head("leapquant_step", offset, slots, *given.tokens, *self._strides, *given[1:])

    def fused(self, offset: int, slots: Buffer, accepted: Buffer, fused: Fused, given: Operands) -> None:
        strides = self._shape.channels + self._shape.heads * SIZE, 2 * self._shape.heads
        rest = fused.taps, fused.norm, fused.epsilon, int(fused.silu), fused.arrivals, *given[1:]
        self._by_head("leapquant_fused", offset, slots, accepted, fused.rows, fused.gates, *strides, *rest)

    def normalize(self, offsets: Buffer, slots: Buffer, accepted: Buffer) -> None:
        requests, layers = slots.size // 4, offsets.size // 8
        self._launch("leapquant_normalize", slots, layers, offsets, slots, accepted, requests, layers)

    def materialize(self, offset: int, slots: Buffer, states: Buffer) -> None:
        self._by_head("leapquant_materialize", offset, slots, states)

    def store(self, offset: int, slots: Buffer, states: Buffer) -> None:
        self._by_head("leapquant_store", offset, slots, states)

    def copy(self, offsets: Buffer, sources: Buffer, targets: Buffer, drafts: Buffer, *, history: bool = True) -> None:
        self._launch("leapquant_copy", sources, offsets.size // 8, offsets, sources, targets, drafts, int(history))

    def result(self, given: Operands) -> Floats:
        return dequantise(self._runtime.read(given.out), self._shape.io_type).reshape(-1, self._shape.heads, SIZE)
