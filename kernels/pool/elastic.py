"""The pool as Python callers meet it."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any, NoReturn, Self

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.kernels.gpu import Backend
from gpu_advisor.kernels.pool.driver import open_driver
from gpu_advisor.kernels.pool.policy import PIECE_BYTES, Policy

_SETTINGS = ("keep_bytes", "least_bytes", "patience_ms")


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
        sizes = _integer("capacity_bytes", capacity_bytes), _integer("piece_bytes", piece_bytes)
        super().__init__(open_driver(backend, _integer("device", device)), *sizes)
        self.keep_bytes = self.keep_bytes if keep_bytes is None else keep_bytes
        self.least_bytes = least_bytes

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, _integer(name, value) if name in _SETTINGS else value)

    def address(self, offset: int = 0, count: int = 0) -> int:
        return super().address(_integer("offset", offset), _integer("count", count))

    def resize(self, size_bytes: int) -> int:
        with _interrupt_put_off():
            return super().resize(_integer("size_bytes", size_bytes))

    def close(self) -> None:
        with _interrupt_put_off():
            super().close()

    def write(self, offset: int, data: Any) -> None:
        """From bytes, or a NumPy array."""
        import numpy as np  # the API's other users should not wait for it

        try:
            view = memoryview(data)
        except (TypeError, ValueError) as error:
            raise AdvisorError(
                f"write takes bytes or a NumPy array of numbers, not this {type(data).__name__}"
            ) from error
        source = np.frombuffer(view if view.c_contiguous else view.tobytes(), np.uint8)
        self._copy(self.address(offset, source.size), source.ctypes.data, source.size)

    def read(self, offset: int, count: int) -> bytes:
        import numpy as np

        source, target = self.address(offset, count), np.empty(int(count), np.uint8)
        self._copy(target.ctypes.data, source, target.size)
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

    def __reduce__(self) -> NoReturn:
        """A copy's end would free the memory under the original."""
        raise AdvisorError("a pool cannot be copied or pickled: share the one object, or open another")


def _integer(name: str, value: Any) -> int:
    """NumPy's own integers would overflow on an address."""
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        return int(value)
    raise AdvisorError(f"{name} must be a number, not {value!r}")


@contextlib.contextmanager
def _interrupt_put_off() -> Iterator[None]:
    """Ctrl-C between a driver's call and our record of it would leave a piece that nothing could release."""
    usual, caught = signal.getsignal(signal.SIGINT), []
    if threading.current_thread() is not threading.main_thread() or not callable(usual):
        yield
        return
    signal.signal(signal.SIGINT, lambda *arguments: caught.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
        if caught:
            usual(*caught[0])
