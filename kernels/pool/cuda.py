"""The pool's calls on an NVIDIA card, in the primary context, which PyTorch and the CUDA runtime use too."""

from pathlib import Path
from typing import Any

from cuda.bindings import driver as cu

from gpu_advisor.kernels.pool.driver import Driver, NoVirtualMemoryError
from gpu_advisor.kernels.runtimes.status import call


class CudaDriver(Driver):
    def __init__(self, device: int, sysfs: Path) -> None:
        super().__init__(device, sysfs)
        card = call(cu.cuDeviceGet, device)
        supported = cu.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED
        if not call(cu.cuDeviceGetAttribute, supported, card):
            raise NoVirtualMemoryError
        self._context = call(cu.cuDevicePrimaryCtxRetain, card)
        self._properties, access = cu.CUmemAllocationProp(), cu.CUmemAccessDesc()
        self._properties.type = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        access.flags = cu.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        for location in (self._properties.location, access.location):
            location.type, location.id = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE, device
        self._access = [access]
        self._least_granularity = cu.CUmemAllocationGranularity_flags.CU_MEM_ALLOC_GRANULARITY_MINIMUM

    def _call(self, name: str, *arguments: object) -> Any:
        call(cu.cuCtxPushCurrent, self._context)
        try:
            return call(getattr(cu, f"cu{name}"), *arguments)
        finally:
            cu.cuCtxPopCurrent()

    def synchronize(self) -> None:
        self._call("CtxSynchronize")

    def copy(self, target: int, source: int, size: int) -> None:
        self._call("Memcpy", target, source, size)

    def allocate_and_free(self, size: int) -> None:
        self._call("MemFree", self._call("MemAlloc", size))


DRIVER = CudaDriver
