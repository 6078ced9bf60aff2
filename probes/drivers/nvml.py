"""NVIDIA's driver, through NVML."""

from collections.abc import Callable
from typing import Any

import pynvml

from gpu_advisor.kernels.gpu import pci_address
from gpu_advisor.probes.drivers.report import Report, holder
from gpu_advisor.probes.profile import Vram

# Heat and power brakes. A power cap is left out: it is the card's lasting setting, so it is measured as it is.
_SLOWDOWNS = 0x08 | 0x20 | 0x40 | 0x80


def reports() -> list[Report]:
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return []
    try:
        found = (_optional(_report, index) for index in range(pynvml.nvmlDeviceGetCount()))
        return [report for report in found if report]
    finally:
        pynvml.nvmlShutdown()


def fault() -> str | None:
    """Why NVML does not start."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        return str(error)
    pynvml.nvmlShutdown()
    return None


def _optional(query: Callable[..., Any], *arguments: object) -> Any:
    """Cards and containers each refuse different queries."""
    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None


def _report(index: int) -> Report:
    card = pynvml.nvmlDeviceGetHandleByIndex(index)
    major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(card)
    load = _optional(pynvml.nvmlDeviceGetUtilizationRates, card)
    return Report(
        backend="cuda",
        index=index,
        pci=pci_address(pynvml.nvmlDeviceGetPciInfo(card).busId),
        name=pynvml.nvmlDeviceGetName(card),
        arch=f"sm_{major}{minor}",
        driver=pynvml.nvmlSystemGetDriverVersion(),
        uuid=pynvml.nvmlDeviceGetUUID(card),
        vram=_vram(card),
        busy_percent=load.gpu if load else 0,
        throttled=bool((_optional(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, card) or 0) & _SLOWDOWNS),
        celsius=_optional(pynvml.nvmlDeviceGetTemperature, card, pynvml.NVML_TEMPERATURE_GPU),
    )


def _vram(card: object) -> Vram | None:
    query = pynvml.nvmlDeviceGetMemoryInfo
    if not (memory := _optional(query, card, pynvml.nvmlMemory_v2) or _optional(query, card)):
        return None
    lists = (pynvml.nvmlDeviceGetComputeRunningProcesses, pynvml.nvmlDeviceGetGraphicsRunningProcesses)
    held = {process.pid: process.usedGpuMemory for listing in lists for process in _optional(listing, card) or ()}
    return Vram(
        total_bytes=memory.total,
        reserved_bytes=getattr(memory, "reserved", 0),
        free_bytes=memory.free,
        basis="measured",
        holders=tuple(holder(pid, size) for pid, size in held.items()),
        display=bool(_optional(pynvml.nvmlDeviceGetDisplayActive, card)),
    )
