"""Runs one configuration of the kernel on a runtime."""

import numpy as np

from gpu_advisor.kernels.attention.decode.config import (
    MERGE_THREADS,
    DecodeConfig,
    geometry,
    merge_source,
    split_source,
)
from gpu_advisor.kernels.attention.operands import Operands
from gpu_advisor.kernels.attention.reference import Floats, dequantise
from gpu_advisor.kernels.attention.shape import IO_BYTES, AttentionShape
from gpu_advisor.kernels.runtimes.base import Argument, Runtime

_NAN_BYTES = np.full(4096, 255, np.uint8)


class Decode:
    def __init__(self, runtime: Runtime, shape: AttentionShape, config: DecodeConfig) -> None:
        self._runtime, self._shape = runtime, shape
        self._geometry = at = geometry(shape, config)
        self._split = runtime.kernel(split_source(shape, config), "decode_split", at.shared_bytes, at.unit_shared_bytes)
        self._merge = runtime.kernel(merge_source(shape, config), "decode_merge")
        # Both start as NaN, so that anything left unwritten shows in the result.
        self._workspace = runtime.repeat(_NAN_BYTES, at.workspace_bytes)
        self._out = runtime.repeat(_NAN_BYTES, IO_BYTES[shape.io_type] * shape.rows * shape.value_size)

    def __call__(self, operands: Operands) -> None:
        shape, at = self._shape, self._geometry
        q, q_strides, k, v, lengths, pages, page_stride, mask, mask_stride, sinks, soft_cap = operands
        buffers = (q, k.data, v.data, lengths, pages, mask, self._workspace)
        split: tuple[Argument, ...] = (
            *buffers,
            *map(np.uint64, (*k[1:], *v[1:])),
            *q_strides,
            page_stride,
            mask_stride,
            0,
            shape.head_size**-0.5,
            soft_cap,
        )
        self._runtime.launch(self._split, at.grid, at.threads, split, shared_bytes=at.shared_bytes, overlap=True)
        merge = (self._workspace, sinks, self._out, shape.rows, 1.0)
        self._runtime.launch(self._merge, (at.merge_groups, 1, 1), MERGE_THREADS, merge, overlap=True)

    def result(self) -> Floats:
        shape = self._shape
        return dequantise(self._runtime.read(self._out), shape.io_type).reshape(
            shape.batch, shape.queries, shape.heads, -1
        )
