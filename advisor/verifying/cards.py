"""This machine's cards around one boot, as their drivers see them."""

import time
from collections.abc import Collection, Sequence
from typing import NamedTuple

from gpu_advisor.kernels.sizes import MIB, show_bytes
from gpu_advisor.probes import catalog, drivers
from gpu_advisor.probes.drivers.report import THROTTLED, Report
from gpu_advisor.probes.profile import Device
from gpu_advisor.rules import builds
from gpu_advisor.rules.verifying.figures import MemoryMethod

_DRIFT_BYTES = 64 * MIB
_WARM_CELSIUS = 3


class Held(NamedTuple):
    bytes: int
    method: MemoryMethod


def local_cards(devices: Sequence[Device]) -> list[Report] | None:
    """The driver's report for each of a plan's cards. None unless this machine has them all."""
    reports = drivers.reports()
    found = [next((report for report in reports if _is(device, report)), None) for device in devices]
    return list(filter(None, found)) if all(found) else None


def _is(device: Device, report: Report) -> bool:
    """That very card, or one of its kind in its place."""
    if device.uuid and device.uuid == report.uuid:
        return True
    place = (report.index, report.backend == "cuda") == (device.index, builds.native_backend(device) == "cuda")
    kind = catalog.lookup(report.name, report.pci_id, report.vram.total_bytes if report.vram else None)
    planned = catalog.lookup(device.gpu.name, memory_bytes=device.gpu.memory_bytes)
    return place and (report.name == device.gpu.name or bool(kind and kind == planned))


class Watch:
    """Made before the server starts."""

    def __init__(self, cards: Sequence[Report]) -> None:
        self._before = list(map(drivers.reread, cards))
        self._doubts = [card.doubt for card in self._before]
        self._by_card = False

    def held(self, pids: Collection[int]) -> list[Held | None]:
        """In a container the driver lists no processes, or lists them by the host's numbers."""
        return [self._held(before, drivers.reread(before), pids) for before in self._before]

    def _held(self, before: Report, now: Report, pids: Collection[int]) -> Held | None:
        self._doubts.append(THROTTLED if now.throttled else None)
        if not (before.vram and now.vram):
            return None
        earlier = {holder.pid for holder in before.vram.holders}
        new = [holder for holder in now.vram.holders if holder.pid not in earlier]
        if own := sum(holder.bytes or 0 for holder in new if holder.pid in pids):
            self._doubts += [f"{holder.name} began to use the card" for holder in new if holder.pid not in pids]
            return Held(own, "process")
        self._by_card = True
        return Held(max(0, before.vram.free_bytes - now.vram.free_bytes), "card")

    def doubt(self) -> str | None:
        """Once the server has stopped. A card's rise was the server's own only if it has gone again."""
        for before in self._before if self._by_card else ():
            after = drivers.reread(before).vram
            if after and before.vram and (drift := abs(after.free_bytes - before.vram.free_bytes)) > _DRIFT_BYTES:
                self._doubts.append(f"other processes' memory on the card changed by {show_bytes(drift)}")
        return next(filter(None, self._doubts), None)


def cool_down(cold: Sequence[Report], most_s: float) -> None:
    """Until the cards are nearly as cool as in these reports. A card with no sensor gets the whole time."""
    end = time.monotonic() + most_s
    while (left := end - time.monotonic()) > 0 and not all(map(_is_cool, cold)):
        time.sleep(min(1, left))


def _is_cool(cold: Report) -> bool:
    now = drivers.reread(cold)
    return bool(cold.celsius and now.celsius and now.celsius <= cold.celsius + _WARM_CELSIUS and not now.throttled)
