"""What every runtime does, and the logic that they share."""

import contextlib
import functools
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpu_advisor.kernels.gpu import Gpu
from gpu_advisor.kernels.runtimes.status import call
from gpu_advisor.kernels.storage import cache_path, digest, write_cache
from gpu_advisor.kernels.timer import SAMPLE_SECONDS, Arm


class Buffer(NamedTuple):
    handle: Any
    size: int


Argument = Buffer | int | np.uint64 | float
"""A plain int or float is passed in 32 bits."""
Grid = tuple[int, int, int]
Work = Callable[[], object]
"""Queues launches or copies, and does not wait for them."""
Launcher = Callable[..., None]
"""Takes a stream's handle, and then a kernel's arguments as numbers. It is for one thread, on the current device."""

_MOST_REPEATS = 100


class Runtime(ABC):
    """One open device with one in-order queue."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self._modules: dict[str, object] = {}
        self._cleanup = contextlib.ExitStack()

    @staticmethod
    @abstractmethod
    def devices() -> list[Gpu]: ...

    @abstractmethod
    def compile(self, source: str) -> bytes:
        """The binary for this device, through the disk cache. Threads may call it at once."""

    @abstractmethod
    def _load(self, binary: bytes) -> object: ...

    @abstractmethod
    def _function(self, module: Any, name: str, shared_bytes: int, unit_bytes: int) -> object: ...

    @abstractmethod
    def launch(
        self,
        kernel: Any,
        grid: Grid,
        threads: int,
        arguments: Sequence[Argument],
        *,
        shared_bytes: int = 0,
        overlap: bool = False,
    ) -> None:
        """Queue a kernel. With `overlap` it may start early, and must then call AWAIT_PREVIOUS_KERNEL."""

    @abstractmethod
    def allocate(self, size: int) -> Buffer:
        """Device memory, which lives until the innermost `scope` ends."""

    @abstractmethod
    def allocate_pinned(self, size: int) -> Buffer:
        """Page-locked host memory, for `copy`."""

    @abstractmethod
    def write(self, buffer: Buffer, array: NDArray[Any]) -> None: ...

    @abstractmethod
    def read(self, buffer: Buffer) -> NDArray[np.uint8]: ...

    @abstractmethod
    def copy(self, target: Buffer, source: Buffer, size: int, offset: int = 0) -> None:
        """Queue a copy of the source's first bytes to an offset in the target."""

    @abstractmethod
    def time(self, work: Work) -> float:
        """Seconds between device events around one run of the work, which may be run again to warm up."""

    @abstractmethod
    def record(self, work: Work) -> Work:
        """The same work, in the form that costs the host least to repeat."""

    @abstractmethod
    def free_bytes(self) -> int | None:
        """The runtime's own figure, where it has one."""

    def enable_peer(self, other: "Runtime") -> bool:
        """Let copies to another card bypass the host, and say whether they will."""
        return False

    def spare_bytes(self) -> int:
        """What one measurement may allocate while leaving most of the free memory to others."""
        free = self.free_bytes()
        return self.gpu.memory_bytes // 8 if free is None else free // 3

    def kernel(self, source: str, name: str, shared_bytes: int = 0, unit_bytes: int = 0) -> object:
        """With the dynamic shared memory that a work-group needs, and that a compute unit should set aside."""
        if source not in self._modules:
            self._modules[source] = self._load(self.compile(source))
        return self._function(self._modules[source], name, shared_bytes, unit_bytes)

    def prebuild(self, sources: Iterable[str]) -> None:
        """Compile on every core."""
        missing = list(set(sources) - self._modules.keys())
        with ThreadPoolExecutor() as pool:
            binaries = list(pool.map(self.compile, missing))
        self._modules.update(zip(missing, map(self._load, binaries), strict=True))

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        outer = self._cleanup
        try:
            with contextlib.ExitStack() as self._cleanup:
                yield
        finally:
            self._cleanup = outer

    def upload(self, array: NDArray[Any]) -> Buffer:
        buffer = self.allocate(array.nbytes)
        self.write(buffer, np.ascontiguousarray(array))
        return buffer

    def repeat(self, array: NDArray[Any], size: int) -> Buffer:
        """A buffer of any size that holds the array's bytes over and over. Only the array crosses the bus."""
        pattern = array.reshape(-1).view(np.uint8)[:size]
        buffer, filled = self.allocate(size), pattern.size
        self.write(buffer, pattern)
        while filled < size:
            self.copy(buffer, buffer, min(filled, size - filled), filled)
            filled *= 2
        return buffer

    def arm(self, calls: Sequence[Work]) -> Arm:
        """An arm whose samples are seconds per call, the calls being made in turn and often enough to time."""

        def run(repeats: int) -> None:
            for work in [*calls] * repeats:
                work()

        repeats = max(1, round(SAMPLE_SECONDS / self.time(self.record(functools.partial(run, 1)))))
        repeats = min(repeats, max(1, _MOST_REPEATS // len(calls)))
        replay = self.record(functools.partial(run, repeats))
        return lambda: self.time(replay) / (repeats * len(calls))


class PointerRuntime(Runtime):
    """CUDA and HIP, where a buffer is an address and `copy` takes the host's memory as well."""

    _stream: Any

    @abstractmethod
    def make_current(self) -> None:
        """For this thread."""

    @abstractmethod
    def launcher(
        self, kernel: Any, grid: Grid, threads: int, layout: str, *, shared_bytes: int = 0, overlap: bool = False
    ) -> Launcher:
        """The layout has a letter for each argument, as `struct` spells them: Q, i or f."""

    def _call(self, function: Callable[..., Any], *arguments: object) -> Any:
        self.make_current()
        return call(function, *arguments)

    def launch(
        self,
        kernel: Any,
        grid: Grid,
        threads: int,
        arguments: Sequence[Argument],
        *,
        shared_bytes: int = 0,
        overlap: bool = False,
    ) -> None:
        layout = "".join("i" if isinstance(x, int) else "f" if isinstance(x, float) else "Q" for x in arguments)
        launcher = self.launcher(kernel, grid, threads, layout, shared_bytes=shared_bytes, overlap=overlap)
        self.make_current()
        launcher(int(self._stream), *(value.handle if isinstance(value, Buffer) else value for value in arguments))

    @abstractmethod
    def _wait(self) -> None:
        """Until the queue is empty."""

    def write(self, buffer: Buffer, array: NDArray[Any]) -> None:
        self.copy(buffer, Buffer(array.ctypes.data, array.nbytes), array.nbytes)
        self._wait()

    def read(self, buffer: Buffer) -> NDArray[np.uint8]:
        array = np.empty(buffer.size, np.uint8)
        self.copy(Buffer(array.ctypes.data, array.nbytes), buffer, buffer.size)
        self._wait()
        return array


def cached_binary(compiler: object, source: str, build: Callable[[], bytes]) -> bytes:
    """`compiler` is all else that the binary depends on: the compiler's version and its target."""
    path = cache_path("binaries", digest(compiler, source))
    with contextlib.suppress(OSError):
        checksum, _, binary = path.read_bytes().partition(b"\n")
        if checksum.decode("ascii", "replace") == digest(binary):  # a driver may crash on a damaged binary
            return binary
    binary = build()
    write_cache(path, digest(binary).encode() + b"\n" + binary)
    return binary


def parameter_table(layout: str) -> tuple[int, Callable[..., None]]:
    """The address of the array of pointers that CUDA and HIP take, and a function that sets what they point to."""
    count = len(layout)
    table = np.empty(2 * count, np.uint64)
    table[:count] = table.ctypes.data + 8 * np.arange(count, 2 * count)
    values = struct.Struct("=" + "".join(kind if kind == "Q" else f"{kind}4x" for kind in layout))
    return table.ctypes.data, functools.partial(values.pack_into, table.data, 8 * count)
