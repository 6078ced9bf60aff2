"""The cards' memory and the machine's rates, in the rows that the page shows."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from gpu_advisor.kernels.sizes import MIB
from gpu_advisor.probes.profile import Basis, Device, Figure, Profile
from gpu_advisor.rules.assessment import Memory
from gpu_advisor.writers.memory_text import Alike, alike, runs
from gpu_advisor.writers.profile_text import RATES

_PART_NAMES = {
    "weights": "Weights",
    "kv": "KV cache",
    "recurrent": "State",
    "compute": "Buffers",
    "overhead": "Overhead",
    "free": "Left",
}


class Segment(NamedTuple):
    part: str
    name: str
    bytes: int
    basis: Basis
    start: float
    width: float
    """Percentages of the largest card."""


class Rate(NamedTuple):
    name: str
    amount: str
    unit: str
    figure: Figure


def cards(memory: Memory) -> list[tuple[Alike, list[Segment]]]:
    largest = max((max(one.available_bytes, one.total_bytes) for one in memory.devices), default=0)
    return [(group, list(_segments(group, memory.basis, largest))) for group in alike(memory.devices)]


def _segments(group: Alike, basis: Basis, largest: int) -> Iterator[Segment]:
    sizes = group.sizes | {"free": group.memory.free_bytes}
    for (part, size), start in zip(sizes.items(), itertools.accumulate(sizes.values(), initial=0), strict=False):
        if size:
            own = group.memory.overhead_basis if part == "overhead" else basis
            shares = (round(100 * max(0, count) / largest, 2) for count in (start, size))
            yield Segment(part, _PART_NAMES[part], size, own, *shares)


def rates(profile: Profile) -> dict[str, list[Rate]]:
    """By title. Cards with the same figures share a table."""
    kinds: dict[tuple[str, tuple[Rate, ...]], list[int]] = {}
    for device in profile.devices:
        gpu = device.gpu
        name = f"{gpu.name} ({gpu.arch}, {gpu.compute_units} compute units)"
        kinds.setdefault((name, tuple(_of_card(device, alone=len(profile.devices) == 1))), []).append(device.index)
    tables = {f"GPU {runs(indices)}: {name}": list(rows) for (name, rows), indices in kinds.items()}
    return {title: rows for title, rows in (tables | {"Host and links": list(_of_machine(profile))}).items() if rows}


def _rate(name: str, figure: Figure, size: float = 1e9, unit: str = "GB/s") -> Rate:
    value = figure.value / size
    return Rate(name, f"{value:,.{2 if value < 10 else 1}f}", unit.replace("us", "µs"), figure)


def _of_card(device: Device, *, alone: bool) -> Iterator[Rate]:
    for rate, (name, size, unit) in RATES.items():
        if figure := device.rates.get(rate):
            yield _rate(name, figure, size, unit)
    if device.fabric and not alone:
        yield _rate("card to card", device.fabric)
    if device.context:
        yield _rate("a context", device.context, MIB, "MiB")


def _of_machine(profile: Profile) -> Iterator[Rate]:
    if profile.host.read:
        yield _rate("host memory read", profile.host.read)
    for direct, way in ((True, "direct"), (False, "through the host")):
        if links := [link.bandwidth for link in profile.links if link.direct == direct]:
            name = f"card to card, {way}" + f" (slowest of {len(links)})" * (len(links) > 1)
            yield _rate(name, min(links, key=lambda figure: figure.value))
    if profile.network and profile.nodes > 1:
        yield _rate("node to node", profile.network)
