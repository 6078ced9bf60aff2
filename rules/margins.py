"""What the VRAM probe's findings add to the room that a plan leaves on a card."""

from gpu_advisor.kernels.sizes import MIB
from gpu_advisor.probes.profile import Device, Party

_NOISE_BYTES = 64 * MIB
"""The figures are read one after another, and the fill test leaves a remainder."""


def misreported_bytes(device: Device, party: Party = "runtime") -> int:
    """How much more that party called free than there was; less if negative. 0 for a card that was not probed."""
    error = device.accounting.error_bytes(party) if device.accounting else 0
    return error if abs(error) >= _NOISE_BYTES else 0


def for_runtime_figure(device: Device) -> int:
    """For an engine that sizes its cache by that figure. Its error changes with time, and can change its sign."""
    return abs(misreported_bytes(device))
