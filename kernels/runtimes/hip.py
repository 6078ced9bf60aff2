"""AMD cards, through HIP."""

from dataclasses import replace
from typing import Any

from hip import hip

from gpu_advisor.kernels.errors import GpuError
from gpu_advisor.kernels.gpu import Gpu, pci_address
from gpu_advisor.kernels.runtimes import hiprtc
from gpu_advisor.kernels.runtimes.base import Buffer, Grid, Launcher, PointerRuntime, Runtime, Work, parameter_table
from gpu_advisor.kernels.runtimes.status import call
from gpu_advisor.kernels.sizes import MIB

# HIP reports the L2 only. Timed inputs must also outgrow the Infinity Cache behind it, whose largest size this is.
_LARGEST_CACHE = {"rdna1": 128 * MIB, "rdna3": 96 * MIB, "cdna": 256 * MIB}


class HipRuntime(PointerRuntime):
    def __init__(self, gpu: Gpu) -> None:
        super().__init__(gpu)
        self._stream = self._call(hip.hipStreamCreate)
        self._start, self._stop = (self._call(hip.hipEventCreate) for _ in range(2))

    @staticmethod
    def devices() -> list[Gpu]:
        try:
            count = call(hip.hipGetDeviceCount)
        except GpuError as error:
            raise GpuError(
                f"HIP did not start ({error}): it needs an AMD card, ROCm (set ROCM_PATH) and access to /dev/kfd"
            ) from error
        return [_describe(ordinal) for ordinal in range(count)]

    def make_current(self) -> None:
        call(hip.hipSetDevice, self.gpu.ordinal)

    def compile(self, source: str) -> bytes:
        return hiprtc.compile_for(self.gpu.arch, source)

    def _load(self, binary: bytes) -> object:
        return self._call(hip.hipModuleLoadData, binary), binary  # HIP may read the image after this call

    def _function(self, module: Any, name: str, shared_bytes: int, unit_bytes: int) -> object:
        return self._call(hip.hipModuleGetFunction, module[0], name.encode())

    def launcher(
        self, kernel: Any, grid: Grid, threads: int, layout: str, *, shared_bytes: int = 0, overlap: bool = False
    ) -> Launcher:
        table, fill = parameter_table(layout)

        def launch(stream: int, *values: float) -> None:
            fill(*values)
            call(hip.hipModuleLaunchKernel, kernel, *grid, threads, 1, 1, shared_bytes, stream, table, None)

        return launch

    def allocate(self, size: int) -> Buffer:
        address = int(self._call(hip.hipMalloc, size))
        self._cleanup.callback(self._call, hip.hipFree, address)
        return Buffer(address, size)

    def allocate_pinned(self, size: int) -> Buffer:
        address = int(self._call(hip.hipHostMalloc, size, 0))
        self._cleanup.callback(self._call, hip.hipHostFree, address)
        return Buffer(address, size)

    def _wait(self) -> None:
        self._call(hip.hipStreamSynchronize, self._stream)

    def copy(self, target: Buffer, source: Buffer, size: int, offset: int = 0) -> None:
        direction = hip.hipMemcpyKind.hipMemcpyDefault
        self._call(hip.hipMemcpyAsync, target.handle + offset, source.handle, size, direction, self._stream)

    def time(self, work: Work) -> float:
        for event in (self._start, self._stop):  # the first run keeps the card busy while the second is queued
            work()
            self._call(hip.hipEventRecord, event, self._stream)
        self._call(hip.hipEventSynchronize, self._stop)
        return float(self._call(hip.hipEventElapsedTime, self._start, self._stop)) / 1e3

    def record(self, work: Work) -> Work:
        self._call(hip.hipStreamBeginCapture, self._stream, hip.hipStreamCaptureMode.hipStreamCaptureModeRelaxed)
        try:
            work()
        finally:
            graph = self._call(hip.hipStreamEndCapture, self._stream)
        executable = self._call(hip.hipGraphInstantiateWithFlags, graph, 0)
        self._cleanup.callback(self._call, hip.hipGraphDestroy, graph)
        self._cleanup.callback(self._call, hip.hipGraphExecDestroy, executable)
        return lambda: self._call(hip.hipGraphLaunch, executable, self._stream)

    def free_bytes(self) -> int:
        return int(self._call(hip.hipMemGetInfo)[0])

    def enable_peer(self, other: Runtime) -> bool:
        peer = other.gpu.ordinal
        if not (isinstance(other, HipRuntime) and call(hip.hipDeviceCanAccessPeer, self.gpu.ordinal, peer)):
            return False
        self._call(hip.hipDeviceEnablePeerAccess, peer, 0)
        self._cleanup.callback(self._call, hip.hipDeviceDisablePeerAccess, peer)
        return True


def _describe(ordinal: int) -> Gpu:
    properties = call(hip.hipGetDeviceProperties, ordinal)

    gpu = Gpu(
        name=properties.name,
        arch=properties.gcnArchName.partition(":")[0],  # features follow, as in gfx942:sramecc+:xnack-
        backend="hip",
        compute_units=properties.multiProcessorCount,
        cache_bytes=properties.l2CacheSize,
        memory_bytes=properties.totalGlobalMem,
        ordinal=ordinal,
        pci=pci_address(str(call(hip.hipDeviceGetPCIBusId, 32, ordinal))),
        integrated=bool(properties.integrated),
    )
    # On RDNA, HIP counts work-group processors, which hold two compute units each.
    units = gpu.compute_units * (2 if gpu.family in ("rdna1", "rdna3") else 1)
    return replace(gpu, compute_units=units, cache_bytes=_LARGEST_CACHE.get(gpu.family, gpu.cache_bytes))


RUNTIME = HipRuntime
