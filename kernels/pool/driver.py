"""The calls that the pool makes. CUDA's and HIP's differ in little but their prefix. Addresses and handles are ints."""

import os
import time
from abc import ABC, abstractmethod
from importlib import import_module
from pathlib import Path
from typing import Any

from gpu_advisor.kernels import runtimes
from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.kernels.gpu import SYSFS, Backend


class NoVirtualMemoryError(AdvisorError):
    def __init__(self) -> None:
        super().__init__("this card or its driver has no virtual-memory calls, which the pool needs")


class Driver(ABC):
    """One card. No call changes which card is current for the caller's thread."""

    linux_rocm = False
    integrated = False
    _properties: Any
    _access: Any
    _least_granularity: Any

    def __init__(self, device: int, sysfs: Path) -> None:
        self._device, self._sysfs, self._opener = device, sysfs, os.getpid()

    def is_inherited(self) -> bool:
        """Whether this process is a fork of the one that opened the card."""
        return os.getpid() != self._opener

    @abstractmethod
    def _call(self, name: str, *arguments: object) -> Any:
        """The name has no prefix."""

    @abstractmethod
    def synchronize(self) -> None:
        """Until every stream of this process on the card is idle."""

    @abstractmethod
    def copy(self, target: int, source: int, size: int) -> None: ...

    def granularity_bytes(self) -> int:
        return int(self._call("MemGetAllocationGranularity", self._properties, self._least_granularity))

    def runtime_free_bytes(self) -> int:
        return int(self._call("MemGetInfo")[0])

    def total_bytes(self) -> int:
        return int(self._call("MemGetInfo")[1])

    def reserve(self, size: int, hint: int) -> int:
        return int(self._call("MemAddressReserve", size, 0, hint, 0))

    def free_addresses(self, address: int, size: int) -> None:
        self._call("MemAddressFree", address, size)

    def create(self, size: int) -> int:
        return int(self._call("MemCreate", size, self._properties, 0))

    def release(self, handle: int) -> None:
        self._call("MemRelease", handle)

    def map(self, address: int, size: int, handle: int) -> None:
        self._call("MemMap", address, size, 0, handle, 0)

    def grant_access(self, address: int, size: int) -> None:
        self._call("MemSetAccess", address, size, self._access, 1)

    def unmap(self, address: int, size: int) -> None:
        self._call("MemUnmap", address, size)

    def pause(self, milliseconds: int) -> None:
        time.sleep(milliseconds / 1e3)

    @abstractmethod
    def allocate_and_free(self, size: int) -> None: ...

    def amdgpu_count(self, kind: str) -> int:
        """The card's "total" or "used" bytes, or -1 if they cannot be read."""
        return -1


def open_driver(backend: Backend | None, device: int, sysfs: Path = SYSFS) -> Driver:
    """With no back end named, the first that is installed and starts."""
    if backend not in (None, "cuda", "hip"):
        raise AdvisorError(f"the pool needs the virtual-memory calls of cuda or hip, not {backend}")
    problems = []
    for name in [backend] if backend else ("cuda", "hip"):
        try:
            count = len(runtimes.runtime_class(name).devices())
        except AdvisorError as error:
            problems.append(str(error))
            continue
        if not 0 <= device < count:
            raise AdvisorError(f"there is no {name} device {device}: this process sees {count}, numbered from 0")
        driver: Driver = import_module(f"{__package__}.{name}").DRIVER(device, sysfs)
        return driver
    raise AdvisorError("; ".join(problems))
