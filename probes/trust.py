"""Chooses the figures to advise from: a believed measurement, else the catalog's, else an assumption."""

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.kernels.gpu import Gpu
from gpu_advisor.kernels.sizes import MIB
from gpu_advisor.probes import catalog
from gpu_advisor.probes.profile import Device, Figure, Profile, Rate

_LAUNCH_SECONDS = 1.4e-6
_PCIE_BYTES_PER_S = 12e9
_EMULATED_SHARE = 0.44
"""Of the fp32 rate: 0.42 on an H100, and 0.46 on a P100."""
_OTHER_MAKERS_OPERATIONS: dict[Rate, int] = {"fp32": 2, "fp16": 4, "dp4a": 8}
"""One instruction a clock, whichever it is."""


def believed(profile: Profile) -> Profile:
    """The profile with every rate that its cards can have, and with no doubted figure where there is another."""
    return profile.model_copy(update={"devices": tuple(map(_believed, profile.devices))})


def _believed(device: Device) -> Device:
    card = catalog.lookup(device.gpu.name, memory_bytes=device.gpu.memory_bytes)
    listed = card.device() if card else None
    rates = device.rates | (listed.rates if listed else {})
    rates |= {rate: figure for rate, figure in device.rates.items() if not figure.doubt}
    if device.gpu.backend == "opencl":  # its launches cost many times an engine's
        rates.pop("launch", None)
    if not {"fp32", "read"} <= rates.keys():
        raise AdvisorError(
            f"{device.gpu.name} is not in the catalog and could not be measured: "
            "`gpu-advisor probe` shows why, or name a similar card with --gpu and its memory with --vram"
        )
    contexts = (device.context, listed and listed.context)
    context = next((figure for figure in contexts if figure and not figure.doubt), _assumed_context(device.gpu))
    assumed = _assumed_rates(card or catalog.kin(device.gpu), rates["fp32"].value)
    if "dp4a_emulated" in rates and "dp4a" not in rates:
        assumed.pop("dp4a", None)  # whoever timed the emulation would have timed the instruction
    fabric = device.fabric or (listed and listed.fabric)
    release = None if device.release and device.release.doubt else device.release
    update = {"rates": assumed | rates, "context": context, "fabric": fabric, "release": release}
    return device.model_copy(update=update)


def _assumed_rates(like: catalog.Card | None, fp32: float) -> dict[Rate, Figure]:
    operations = like.operations() if like else _OTHER_MAKERS_OPERATIONS
    shares = {rate: count / operations["fp32"] for rate, count in operations.items()}
    shares["dp4a_emulated"] = _EMULATED_SHARE
    rates = {rate: _assumed(share * fp32, f"{share:g} times the fp32 rate") for rate, share in shares.items()}
    bus = _assumed(_PCIE_BYTES_PER_S, "PCIe 3.0 x16")
    return rates | {"launch": _assumed(_LAUNCH_SECONDS, "as on an H100"), "to_device": bus, "to_host": bus}


def _assumed_context(gpu: Gpu) -> Figure:
    mib = min(max(256, 4 * gpu.compute_units), 768)
    return _assumed(mib * MIB, "4 MiB for each compute unit, as on an H100, within 256 and 768 MiB")


def _assumed(value: float, source: str) -> Figure:
    return Figure(value=value, basis="assumed", source=source)
