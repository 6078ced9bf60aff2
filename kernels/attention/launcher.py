"""Runs one configuration of the kernels on a runtime."""

import numpy as np

from gpu_advisor.kernels.attention.operands import Operands
from gpu_advisor.kernels.attention.phases import Config, launches
from gpu_advisor.kernels.attention.reference import Floats, dequantise
from gpu_advisor.kernels.attention.shape import AttentionShape
from gpu_advisor.kernels.runtimes.base import Argument, Runtime
from gpu_advisor.kernels.sizes import KIB

_NAN_BYTES = np.full(64 * KIB, 255, np.uint8)


class Attention:
    def __init__(self, runtime: Runtime, shape: AttentionShape, config: Config, mask_stride: int) -> None:
        self._runtime, self._shape, self._launches = runtime, shape, launches(shape, config, mask_stride)
        self._kernels = [runtime.kernel(x.source, x.name, x.shared_bytes, x.unit_bytes) for x in self._launches.each]
        # Both start as NaN, so that anything left unwritten shows in the result.
        self._out = runtime.repeat(_NAN_BYTES, shape.out_bytes)
        self._own: dict[str, Argument] = {
            "workspace": runtime.repeat(_NAN_BYTES, max(4, self._launches.workspace_bytes)),
            "out": self._out,
            **self._launches.counts,
            "every_length": 0,
            "scale": shape.head_size**-0.5,
            "out_scale": 1.0,
        }

    def __call__(self, operands: Operands) -> None:
        values = self._own | operands.arguments()
        for kernel, at in zip(self._kernels, self._launches.each, strict=True):
            arguments = [values[name] for name in at.parameters]
            self._runtime.launch(kernel, at.grid, at.threads, arguments, shared_bytes=at.shared_bytes, overlap=True)

    def result(self) -> Floats:
        shape = self._shape
        return dequantise(self._runtime.read(self._out), shape.io_type).reshape(
            shape.batch, shape.queries, shape.heads, -1
        )
