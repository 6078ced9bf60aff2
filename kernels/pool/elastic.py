"""The pool as Python callers meet it."""

from typing import Any, Self

from gpu_advisor.kernels.gpu import Backend
from gpu_advisor.kernels.pool.driver import open_driver
from gpu_advisor.kernels.pool.policy import PIECE_BYTES, Policy


class ElasticPool(Policy):
    """VRAM that gives way to other processes and grows again, with its address and its kept bytes unchanged.

    It starts empty: `balance` or `resize` fills it. `device` counts as CUDA or HIP does in this process.
    One thread may use it at a time, and no other may queue work on its memory while it shrinks.
    """

    def __init__(
        self,
        capacity_bytes: int,
        *,
        device: int = 0,
        backend: Backend | None = None,
        piece_bytes: int = PIECE_BYTES,
        keep_bytes: int | None = None,
        least_bytes: int = 0,
    ) -> None:
        super().__init__(open_driver(backend, device), int(capacity_bytes), int(piece_bytes))
        self.keep_bytes = self.keep_bytes if keep_bytes is None else int(keep_bytes)
        self.least_bytes = int(least_bytes)

    def write(self, offset: int, data: Any) -> None:
        """From bytes, or any array in the host's memory."""
        import numpy as np  # the API's other users should not wait for it

        view = memoryview(data)
        source = np.frombuffer(view if view.c_contiguous else view.tobytes(), np.uint8)
        self._copy(self.address(offset, source.size), source.ctypes.data, source.size)

    def read(self, offset: int, count: int) -> bytes:
        import numpy as np

        source, target = self.address(offset, count), np.empty(count, np.uint8)
        self._copy(target.ctypes.data, source, count)
        return target.tobytes()

    @property
    def __cuda_array_interface__(self) -> dict[str, object]:
        """Its present bytes, for `torch.as_tensor` and CuPy. Such a view must not outlive the next change of size."""
        start = self.address() if self.size_bytes or not self.usable else 0
        return {"shape": (self.size_bytes,), "typestr": "|u1", "data": (start, False), "version": 2}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        if self._base:
            self.close()
