"""What all engines share about the machine: its rates, how cards are picked, and the cost of talking between them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from gpu_advisor.probes.profile import Device, Host, Profile
from gpu_advisor.rules.memo import remembered

_ASSUMED_HOST_READ = 40e9
"""Two channels of DDR4-3200, at the share of their paper rate that a read loop reaches."""
_ASSUMED_NETWORK = 11e9
"""100 Gbit/s, less its framing."""
# Seconds for one small message.
_FABRIC_LATENCY, _PEER_LATENCY, _STAGED_LATENCY, _NETWORK_LATENCY = 3e-6, 8e-6, 15e-6, 25e-6


class Rates(NamedTuple):
    """Bytes or operations a second."""

    read: float
    fp32: float
    floats: float
    """The faster of packed fp16 and fp32."""
    dot: float
    """dp4a, or its emulation where the card has none."""
    unpack: float
    """Plain integer operations, of which dp4a is four at once. A card without it does them at its fp32 rate."""
    matrix: float | None
    native_dot: bool
    to_device: float
    launch: float
    """Seconds for an empty kernel."""


@remembered
def rates_of(device: Device) -> Rates:
    rates = {name: figure.value for name, figure in device.rates.items()}
    return Rates(
        read=rates["read"],
        fp32=rates["fp32"],
        floats=max(rates["fp16"], rates["fp32"]),
        dot=rates.get("dp4a", rates["dp4a_emulated"]),
        unpack=rates["dp4a"] / 4 if "dp4a" in rates else rates["fp32"],
        matrix=rates.get("matrix"),
        native_dot="dp4a" in rates,
        to_device=rates["to_device"],
        launch=rates["launch"],
    )


def kinds(devices: Sequence[Device]) -> list[Device]:
    """The first of each name."""
    found: dict[str, Device] = {}
    for device in devices:
        found.setdefault(device.gpu.name, device)
    return list(found.values())


def showing(profile: Profile, devices: Sequence[Device]) -> dict[str, str]:
    """The variables under which a CUDA or HIP process sees these cards only, in this order."""
    indices = ",".join(str(device.index) for device in devices)
    if not devices or (len(profile.devices) == 1 and indices == "0"):
        return {}
    if devices[0].gpu.sm:
        return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": indices}
    return {"ROCR_VISIBLE_DEVICES": indices}


def host_read(host: Host) -> float:
    return host.read.value if host.read else _ASSUMED_HOST_READ


class Wire(NamedTuple):
    """The slowest way between any two of some cards. Work it out once, when a launch is resolved."""

    bandwidth: float
    latency: float

    def send_seconds(self, size: float) -> float:
        return self.latency + size / self.bandwidth

    def all_reduce_seconds(self, size: float, ranks: int) -> float:
        """Small messages go up and down a tree. Large ones go round a ring, where each rank sends its share twice."""
        if ranks < 2:
            return 0
        return 2 * math.log2(ranks) * self.latency + 2 * (ranks - 1) / ranks * size / self.bandwidth


def wire(profile: Profile, devices: Sequence[Device], nodes: int = 1) -> Wire:
    """Over the probed links, else the cards' own fabric, else through the host. Past one node, over the network."""
    used = set(map(id, devices))
    places = {n for n, device in enumerate(profile.devices) if id(device) in used}
    links = [link for link in profile.links if {link.source, link.target} <= places]
    if links:
        bandwidth = min(link.bandwidth.value for link in links)
        fabric = bandwidth > 2 * max(device.rates["to_device"].value for device in devices)
        direct = _FABRIC_LATENCY if fabric else _PEER_LATENCY
        inside = Wire(bandwidth, direct if all(link.direct for link in links) else _STAGED_LATENCY)
    elif devices and all(device.fabric and device.gpu.name == devices[0].gpu.name for device in devices):
        inside = Wire(min(device.fabric.value for device in devices if device.fabric), _FABRIC_LATENCY)
    else:  # down to the host and up again
        bus = min(device.rates["to_device"].value for device in devices or profile.devices)
        inside = Wire(bus / 2, _STAGED_LATENCY)
    if nodes < 2:
        return inside
    network = profile.network.value if profile.network else _ASSUMED_NETWORK
    return Wire(min(inside.bandwidth, network), _NETWORK_LATENCY)
