"""The pool's calls on an AMD card."""

import sys
from pathlib import Path
from typing import Any

from hip import hip

from gpu_advisor.kernels.errors import GpuError
from gpu_advisor.kernels.gpu import pci_address
from gpu_advisor.kernels.pool.driver import Driver, NoVirtualMemoryError
from gpu_advisor.kernels.runtimes.status import call


class HipDriver(Driver):
    linux_rocm = sys.platform == "linux"

    def __init__(self, device: int, sysfs: Path) -> None:
        super().__init__(device, sysfs)
        attributes = hip.hipDeviceAttribute_t
        if not call(hip.hipDeviceGetAttribute, attributes.hipDeviceAttributeVirtualMemoryManagementSupported, device):
            raise NoVirtualMemoryError
        self.integrated = bool(call(hip.hipDeviceGetAttribute, attributes.hipDeviceAttributeIntegrated, device))
        self._pci = pci_address(str(call(hip.hipDeviceGetPCIBusId, 32, device)))
        self._properties = hip.hipMemAllocationProp(type=hip.hipMemAllocationType.hipMemAllocationTypePinned)
        self._access = hip.hipMemAccessDesc(flags=hip.hipMemAccessFlags.hipMemAccessFlagsProtReadWrite)
        for location in (self._properties.location, self._access.location):
            location.type, location.id = hip.hipMemLocationType.hipMemLocationTypeDevice, device
        self._least_granularity = hip.hipMemAllocationGranularity_flags.hipMemAllocationGranularityMinimum

    def _call(self, name: str, *arguments: object) -> Any:
        current = call(hip.hipGetDevice)
        call(hip.hipSetDevice, self._device)
        try:
            return call(getattr(hip, f"hip{name}"), *arguments)
        except GpuError:
            hip.hipGetLastError()  # or the caller's next check of a launch would find this error
            raise
        finally:
            hip.hipSetDevice(current)

    def synchronize(self) -> None:
        self._call("DeviceSynchronize")

    def copy(self, target: int, source: int, size: int) -> None:
        self._call("Memcpy", target, source, size, hip.hipMemcpyKind.hipMemcpyDefault)

    def allocate_and_free(self, size: int) -> None:
        self._call("Free", int(self._call("Malloc", size)))

    def amdgpu_count(self, kind: str) -> int:
        try:
            return int((self._sysfs / f"bus/pci/drivers/amdgpu/{self._pci}/mem_info_vram_{kind}").read_bytes())
        except (OSError, ValueError):
            return -1


DRIVER = HipDriver
