"""AMD's Linux driver, through sysfs."""

import platform
from pathlib import Path
from typing import NamedTuple

from gpu_advisor.kernels.gpu import SYSFS
from gpu_advisor.kernels.sizes import GIB
from gpu_advisor.probes import catalog
from gpu_advisor.probes.drivers.report import Report, holder
from gpu_advisor.probes.profile import Vram

_HOT_MILLIDEGREES = 5000
"""This near to a sensor's limit, the card slows itself."""


class _Node(NamedTuple):
    """A card in the compute driver's topology, whose order is HIP's."""

    number: int
    gpu_id: str
    arch: str


def reports(sysfs: Path | None = None) -> list[Report]:
    sysfs = sysfs or SYSFS
    nodes = _nodes(sysfs)
    folders = sorted(path.parent for path in sysfs.glob("bus/pci/drivers/amdgpu/*/mem_info_vram_total"))
    folders.sort(key=lambda folder: nodes[folder.name].number if folder.name in nodes else 1 << 30)
    # In a container sysfs shows every card, but the topology only those that were handed in.
    usable = [folder for folder in folders if folder.name in nodes or not nodes]
    return [_report(sysfs, folder, index, nodes.get(folder.name)) for index, folder in enumerate(usable)]


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8").strip()
    except OSError:  # absent on this card, hidden from this container, or the card is asleep
        return ""


def _number(path: Path) -> int:
    return int(_text(path) or 0)


def _nodes(sysfs: Path) -> dict[str, _Node]:
    nodes = {}
    for folder in sysfs.glob("class/kfd/kfd/topology/nodes/*"):
        values = {name: int(value) for name, value in map(str.split, _text(folder / "properties").splitlines())}
        if version := values.get("gfx_target_version"):
            place = values["location_id"]
            pci = f"{values.get('domain', 0):04x}:{place >> 8:02x}:{place >> 3 & 31:02x}.{place & 7}"
            arch = f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"
            nodes[pci] = _Node(int(folder.name), _text(folder / "gpu_id"), arch)
    return nodes


def _report(sysfs: Path, folder: Path, index: int, node: _Node | None) -> Report:
    pci_id = ":".join(_text(folder / name).removeprefix("0x") for name in ("device", "revision"))
    name = _text(folder / "product_name")
    total, used = (_number(folder / f"mem_info_vram_{kind}") for kind in ("total", "used"))
    card = catalog.lookup(name, pci_id, total)
    held = {
        int(path.parent.name): _number(path)
        for path in (sysfs.glob(f"class/kfd/kfd/proc/*/vram_{node.gpu_id}") if node else ())
    }
    vram = Vram(
        total_bytes=max(total, 1),
        free_bytes=max(total - used, 0),
        basis="measured",
        holders=tuple(holder(pid, size) for pid, size in held.items() if size),
        display=any(_text(path) == "enabled" for path in folder.glob("drm/card*/card*-*/enabled")),
    )
    limits = {path: _number(path) for path in folder.glob("hwmon/hwmon*/temp*_crit")}
    return Report(
        backend="hip",
        index=index,
        pci=folder.name,
        name=card.name if card else name or f"AMD GPU {pci_id}",
        arch=node.arch if node else card.arch if card else "",
        driver=f"amdgpu {_text(sysfs / 'module/amdgpu/version') or platform.release()}",
        uuid=f"GPU-{unique}" if (unique := _text(folder / "unique_id")) else "",
        pci_id=pci_id,
        sysfs=sysfs,
        # So small a figure is the firmware's carve-out for an integrated GPU, which really uses the host's memory.
        vram=vram if total > 2 * GIB and used <= total else None,
        busy_percent=_number(folder / "gpu_busy_percent"),
        throttled=any(
            0 < limit <= _number(path.with_name(path.name.replace("crit", "input"))) + _HOT_MILLIDEGREES
            for path, limit in limits.items()
        ),
        celsius=max((_number(path) / 1000 for path in folder.glob("hwmon/hwmon*/temp*_input")), default=None),
    )
