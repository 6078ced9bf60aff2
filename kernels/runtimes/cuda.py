"""NVIDIA cards, through the CUDA driver API."""

from collections.abc import Callable
from typing import Any

from cuda.bindings import driver as cu

from gpu_advisor.kernels.errors import GpuError
from gpu_advisor.kernels.gpu import Gpu, pci_address
from gpu_advisor.kernels.runtimes import nvrtc
from gpu_advisor.kernels.runtimes.base import Buffer, Grid, Launcher, PointerRuntime, Runtime, Work, parameter_table
from gpu_advisor.kernels.runtimes.status import call


class CudaRuntime(PointerRuntime):
    def __init__(self, gpu: Gpu) -> None:
        super().__init__(gpu)
        call(cu.cuInit, 0)
        self._device = call(cu.cuDeviceGet, gpu.ordinal)
        self._context = call(cu.cuDevicePrimaryCtxRetain, self._device)
        self._stream = self._call(cu.cuStreamCreate, 0)
        self._start, self._stop = (self._call(cu.cuEventCreate, 0) for _ in range(2))

    @staticmethod
    def devices() -> list[Gpu]:
        try:
            call(cu.cuInit, 0)
        except GpuError as error:
            raise GpuError(f"CUDA did not start ({error}): is there an NVIDIA card, and its driver?") from error
        return [_describe(ordinal) for ordinal in range(call(cu.cuDeviceGetCount))]

    def make_current(self) -> None:
        call(cu.cuCtxSetCurrent, self._context)

    def compile(self, source: str) -> bytes:
        return nvrtc.compile_for(self.gpu.arch, source)

    def _load(self, binary: bytes) -> object:
        return self._call(cu.cuModuleLoadData, binary)

    def _function(self, module: Any, name: str, shared_bytes: int, unit_bytes: int) -> object:
        function = self._call(cu.cuModuleGetFunction, module, name.encode())
        if shared_bytes:
            percent = self.gpu.shared_percent(unit_bytes)
            for key, value in (
                ("MAX_DYNAMIC_SHARED_SIZE_BYTES", shared_bytes),
                ("PREFERRED_SHARED_MEMORY_CARVEOUT", percent),
            ):
                attribute = getattr(cu.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{key}")
                self._call(cu.cuFuncSetAttribute, function, attribute, value)
        return function

    def launcher(
        self, kernel: Any, grid: Grid, threads: int, layout: str, *, shared_bytes: int = 0, overlap: bool = False
    ) -> Launcher:
        config = cu.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = grid
        config.blockDimX, config.blockDimY, config.blockDimZ = threads, 1, 1
        config.sharedMemBytes = shared_bytes
        if overlap and self.gpu.sm >= 90:
            attribute = cu.CUlaunchAttribute()
            attribute.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
            attribute.value.programmaticStreamSerializationAllowed = 1
            config.attrs, config.numAttrs = [attribute], 1
        table, fill = parameter_table(layout)

        def launch(stream: int, *values: float) -> None:
            fill(*values)
            config.hStream = stream
            if status := cu.cuLaunchKernelEx(config, kernel, table, 0)[0]:
                raise GpuError(f"cuLaunchKernelEx failed: {status.name}")

        return launch

    def allocate(self, size: int) -> Buffer:
        address = int(self._call(cu.cuMemAlloc, size))
        self._cleanup.callback(self._call, cu.cuMemFree, address)
        return Buffer(address, size)

    def allocate_pinned(self, size: int) -> Buffer:
        address = int(self._call(cu.cuMemAllocHost, size))
        self._cleanup.callback(self._call, cu.cuMemFreeHost, address)
        return Buffer(address, size)

    def _wait(self) -> None:
        self._call(cu.cuStreamSynchronize, self._stream)

    def copy(self, target: Buffer, source: Buffer, size: int, offset: int = 0) -> None:
        self._call(cu.cuMemcpyAsync, target.handle + offset, source.handle, size, self._stream)

    def time(self, work: Work) -> float:
        for event in (self._start, self._stop):  # the first run keeps the card busy while the second is queued
            work()
            self._call(cu.cuEventRecord, event, self._stream)
        self._call(cu.cuEventSynchronize, self._stop)
        return float(self._call(cu.cuEventElapsedTime, self._start, self._stop)) / 1e3

    def record(self, work: Work) -> Work:
        self._call(cu.cuStreamBeginCapture, self._stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        try:
            work()
        finally:
            graph = self._call(cu.cuStreamEndCapture, self._stream)
        executable = self._call(cu.cuGraphInstantiate, graph, 0)
        self._call(cu.cuGraphDestroy, graph)
        self._cleanup.callback(self._call, cu.cuGraphExecDestroy, executable)
        return lambda: self._call(cu.cuGraphLaunch, executable, self._stream)

    def free_bytes(self) -> int:
        return int(self._call(cu.cuMemGetInfo)[0])

    def enable_peer(self, other: Runtime) -> bool:
        if not (isinstance(other, CudaRuntime) and call(cu.cuDeviceCanAccessPeer, self._device, other._device)):
            return False
        self._call(cu.cuCtxEnablePeerAccess, other._context, 0)
        self._cleanup.callback(self._call, cu.cuCtxDisablePeerAccess, other._context)
        return True


def _describe(ordinal: int) -> Gpu:
    device = call(cu.cuDeviceGet, ordinal)

    def attribute(name: str) -> int:
        return int(call(cu.cuDeviceGetAttribute, getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), device))

    def text(function: Callable[..., Any]) -> str:
        return bytes(call(function, 128, device)).partition(b"\0")[0].decode()

    return Gpu(
        name=text(cu.cuDeviceGetName),
        arch=f"sm_{attribute('COMPUTE_CAPABILITY_MAJOR')}{attribute('COMPUTE_CAPABILITY_MINOR')}",
        backend="cuda",
        compute_units=attribute("MULTIPROCESSOR_COUNT"),
        cache_bytes=attribute("L2_CACHE_SIZE"),
        memory_bytes=call(cu.cuDeviceTotalMem, device),
        ordinal=ordinal,
        pci=pci_address(text(cu.cuDeviceGetPCIBusId)),
        integrated=bool(attribute("INTEGRATED")),
    )


RUNTIME = CudaRuntime
