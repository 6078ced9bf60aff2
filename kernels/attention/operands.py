"""A call's inputs on the device, laid out as the shape asks: contiguous or in pages, by token or by head."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpu_advisor.kernels.attention.reference import Bytes, Inputs, quantise
from gpu_advisor.kernels.attention.shape import AttentionShape
from gpu_advisor.kernels.runtimes.base import Argument, Buffer, Runtime
from gpu_advisor.kernels.sizes import ceil_div, round_up


class Cache(NamedTuple):
    """With its strides in bytes."""

    data: Buffer
    outer: int
    token: int
    head: int


class Operands(NamedTuple):
    q: Buffer
    q_strides: tuple[int, ...]
    k: Cache
    v: Cache
    lengths: Buffer
    pages: Buffer
    page_stride: int
    mask: Buffer
    mask_stride: int
    sinks: Buffer
    soft_cap: float

    def arguments(self) -> dict[str, Argument]:
        """By the names of the kernels' parameters."""
        found = {name: value for name, value in self._asdict().items() if name != "q_strides"}
        for name, (data, *steps) in ("k", self.k), ("v", self.v):
            found |= {name: data} | {
                f"{name}_{axis}": np.uint64(n) for axis, n in zip(Cache._fields[1:], steps, strict=True)
            }
        return found | dict(zip(("q_outer", "q_query", "q_head"), self.q_strides, strict=True))


def strides(shape: AttentionShape, head_bytes: int, tokens: int) -> tuple[int, int, int]:
    """For sequences or pages of that many tokens. A strided cache is laid out by head, as PyTorch's usually is."""
    if shape.strided:
        return shape.kv_heads * round_up(tokens * head_bytes, 16), head_bytes, round_up(tokens * head_bytes, 16)
    return round_up(tokens * shape.kv_heads * head_bytes, 16), shape.kv_heads * head_bytes, head_bytes


def shuffled_pages(shape: AttentionShape, tokens: int) -> NDArray[np.int32]:
    """[batch, page]. Without pages, each sequence is one, and stays in its place."""
    count = shape.batch * ceil_div(tokens, shape.page or tokens)
    order = np.random.default_rng(0).permutation(count) if shape.page else np.arange(count)
    return order.astype(np.int32).reshape(shape.batch, -1)


def assemble(
    runtime: Runtime, shape: AttentionShape, inputs: Inputs, pages: NDArray[np.int32], caches: list[Cache]
) -> Operands:
    """Where the cache is laid out by head, so is Q."""
    size, queries, heads = shape.head_size, shape.queries, shape.heads
    by_head = np.ascontiguousarray(inputs.q.swapaxes(1, 2))
    q = runtime.upload(quantise(by_head if shape.strided else inputs.q, shape.io_type))
    q_strides = (queries * heads * size, *((size, queries * size) if shape.strided else (heads * size, size)))
    lengths, table, mask, sinks = map(runtime.upload, (inputs.lengths, pages, inputs.mask, inputs.sinks))
    rest = (lengths, table, pages.shape[1], mask, inputs.mask.shape[-1], sinks, inputs.soft_cap)
    return Operands(q, q_strides, caches[0], caches[-1], *rest)


def upload(runtime: Runtime, shape: AttentionShape, inputs: Inputs) -> Operands:
    pages = shuffled_pages(shape, inputs.k.shape[1])
    each = shape.page or inputs.k.shape[1]

    def cache(rows: Bytes, head_bytes: int) -> Cache:
        steps = strides(shape, head_bytes, each)
        data = np.full(pages.size * steps[0], 255, np.uint8)
        view = np.lib.stride_tricks.as_strided(data, (pages.size, each, shape.kv_heads, head_bytes), (*steps, 1))
        padded = np.pad(rows, [(0, 0), (0, -rows.shape[1] % each), (0, 0)], constant_values=255)
        view[pages.ravel()] = padded.reshape(view.shape)
        return Cache(runtime.upload(data), *steps)

    caches = [cache(rows, size) for rows, size in zip((inputs.k, inputs.v), shape.head_bytes, strict=False)]
    pages[np.arange(pages.shape[1]) * each >= inputs.lengths[:, None]] = 2**31 - 1  # an unused entry may hold anything
    return assemble(runtime, shape, inputs, pages, caches)
