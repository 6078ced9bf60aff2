"""Which devices llama-server uses, and which layers each one gets (src/llama-model.cpp)."""

import bisect
import functools
import itertools
import re
import struct
from collections.abc import Mapping, Sequence

from gpu_advisor.probes.profile import Device
from gpu_advisor.rules.launch import EngineBackend
from gpu_advisor.rules.llama_cpp.grouping import Place
from gpu_advisor.rules.llama_cpp.server import MOST_DEVICES, Override
from gpu_advisor.rules.llama_cpp.settings import Settings
from gpu_advisor.rules.llama_cpp.values import leading_number
from gpu_advisor.rules.llama_cpp.versions import Traits

DEVICE_PREFIX: dict[EngineBackend, str] = {"cuda": "CUDA", "rocm": "ROCm", "vulkan": "Vulkan"}


def named_devices(
    devices: Sequence[Device], backend: EngineBackend, settings: Settings, key: str
) -> list[Device] | None:
    """Those that a flag such as --device lists."""
    if not (setting := settings.last(key)):
        return None
    named = {f"{DEVICE_PREFIX[backend]}{number}".lower(): device for number, device in enumerate(devices)}
    names = [] if setting.value.text == "none" else setting.value.text.lower().split(",")
    if set(names) <= named.keys():
        return [named[name] for name in names]
    settings.refuse(setting, f"none, or devices from {DEVICE_PREFIX[backend]}0 of which there are {len(devices)}")
    return None


def discrete(devices: Sequence[Device]) -> list[Device]:
    """An integrated GPU counts only where there is no other."""
    return [device for device in devices if not device.gpu.integrated] or list(devices)


def chosen_devices(devices: Sequence[Device], backend: EngineBackend, settings: Settings) -> tuple[Device, ...]:
    named = named_devices(devices, backend, settings, "device")
    chosen = discrete(devices) if named is None else named
    if settings.choice("split-mode", ("none", "layer", "row", "tensor"), "layer") == "none" and chosen:
        main = settings.integer("main-gpu", 0)
        if main < len(chosen):
            return (chosen[main],) if main >= 0 else ()
        settings.refuse(settings.given["main-gpu"][-1], f"a device number below {len(chosen)}")
    return tuple(chosen)


def shares(devices: Sequence[Device], settings: Settings) -> list[float]:
    """Without -ts, layers go by free memory, and a tensor split is even."""
    given: list[float | None] = []
    if setting := settings.last("tensor-split"):
        given = [leading_number(part) for part in re.split(r"[,/]+", setting.value.text.rstrip(",/"))]
        if len(given) > MOST_DEVICES or any(share is None or share < 0 or 0 < share < 1e-30 for share in given):
            settings.refuse(setting, f"up to {MOST_DEVICES} numbers, split by commas")
            given = []
    ratios = [share or 0.0 for share in given] + [0.0] * len(devices)
    if any(ratios[: len(devices)]):
        return ratios[: len(devices)]
    return [1.0] * len(devices) if settings.text("split-mode") == "tensor" else by_free_memory(devices)


def by_free_memory(devices: Sequence[Device]) -> list[float]:
    return [max(1.0, device.vram.free_bytes - context_bytes(device)) for device in devices]


def context_bytes(device: Device) -> int:
    assert device.context
    return round(device.context.value)


def _f32(value: float) -> float:
    rounded: float = struct.unpack("f", struct.pack("f", value))[0]
    return rounded


def offloaded_units(units: int, count: int, traits: Traits) -> range:
    """Those that -ngl puts on the devices."""
    end = units if traits.output_first or count >= units else units - 1
    return range(max(0, end - count), end)


def places(units: int, offloaded: range, ratios: Sequence[float]) -> tuple[Place, ...]:
    return _places(units, offloaded, tuple(ratios))


@functools.lru_cache
def _places(units: int, offloaded: range, ratios: tuple[float, ...]) -> tuple[Place, ...]:
    """The sums are in f32, as the engine's are, since a layer may lie on an edge."""
    if not any(ratios):
        return (None,) * units
    sums = list(itertools.accumulate(map(_f32, ratios), lambda a, b: _f32(a + b)))
    edges = [_f32(total / sums[-1]) for total in sums]
    on_devices = (bisect.bisect_right(edges, _f32(step / len(offloaded))) for step in range(len(offloaded)))
    return (*[None] * offloaded.start, *on_devices, *[None] * (units - offloaded.stop))


def overrides(settings: Settings, named: Mapping[str, Place]) -> tuple[Override, ...]:
    """`named` gives the buffer types that -ot may name."""
    found = []
    for setting in settings.items("override-tensor"):
        pattern, equals, buffer = setting.value.text.partition("=")
        try:
            if equals and buffer in named:
                found.append(Override(re.compile(pattern), named[buffer]))
            else:
                settings.refuse(setting, f"PATTERN=BUFFER, the buffer being one of {', '.join(named)}")
        except (re.error, OverflowError, RecursionError):
            settings.refuse(setting, "a regular expression before the =")
    return tuple(found)
