"""One card at one moment, as its driver sees it."""

from pathlib import Path
from typing import Literal

import psutil

from gpu_advisor.kernels.sizes import MIB, show_bytes
from gpu_advisor.probes.profile import Holder, Record, Vram

_BUSY_PERCENT = 10


class Report(Record):
    backend: Literal["cuda", "hip"]
    index: int
    pci: str
    name: str
    arch: str
    driver: str
    uuid: str = ""
    pci_id: str = ""
    sysfs: Path | None = None
    vram: Vram | None
    """None for a card that has no memory of its own."""
    busy_percent: int = 0
    throttled: bool = False
    celsius: float | None = None

    @property
    def in_use(self) -> str | None:
        """Who would suffer if the card were filled."""
        if not (vram := self.vram):
            return "the card shares the host's memory"
        if vram.display:
            return "the card drives a display"
        if vram.holders:
            return f"{', '.join(sorted({holder.name for holder in vram.holders}))} is using the card"
        # In a container, other containers' processes are not listed, but their memory is counted.
        used = vram.total_bytes - vram.reserved_bytes - vram.free_bytes
        return f"other processes hold {show_bytes(used)}" if used > max(64 * MIB, vram.total_bytes // 500) else None

    @property
    def doubt(self) -> str | None:
        """Why timings taken now would not be the card's own."""
        if self.busy_percent > _BUSY_PERCENT and self.in_use:  # alone, the load may be the last probe's
            return f"the card was {self.busy_percent}% busy"
        return THROTTLED if self.throttled else None


THROTTLED = "the card was throttled"


def holder(pid: int, held: int | None) -> Holder:
    try:
        name = psutil.Process(pid).name()
    except psutil.Error:
        name = f"process {pid}"
    return Holder(pid=pid, name=name, bytes=held)
