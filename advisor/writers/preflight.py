"""What a script asks of each card before the server spends minutes on loading."""

import re
from typing import NamedTuple

from gpu_advisor.kernels.gpu import VISIBILITY_VARIABLES
from gpu_advisor.kernels.sizes import MIB
from gpu_advisor.plan import Plan
from gpu_advisor.rules.builds import native_backend


class Card(NamedTuple):
    name: str
    backend: str
    """Its maker's own."""
    index: int  # type: ignore[assignment]
    mark: str
    """A word of NVIDIA's name for it, or AMD's number for its architecture."""
    needed_mib: int
    """The low end of the estimate: a check must not stop a server that would start."""
    is_pinned: bool
    """Whether the launch chooses its cards. Otherwise `index` counts among those that the caller shows it."""


def cards_to_check(plan: Plan, node: int) -> tuple[Card, ...]:
    """Other makers' cards, and those that use the host's memory, have no figure that a script could read."""
    devices = {(device.gpu.name, device.index): device for device in plan.profile.devices}
    is_pinned = any(name in plan.launch.env for name in VISIBILITY_VARIABLES)
    cards = []
    for held in plan.memory.devices:
        device = devices[held.name, held.index]
        if held.node == node and not device.gpu.integrated and (backend := native_backend(device)) != "vulkan":
            mark = model_word(held.name) if backend == "cuda" else _target_version(device.gpu.arch)
            needed = max(0, held.total_bytes - held.error_bytes) // MIB
            cards.append(Card(held.name, backend, held.index, mark, needed, is_pinned))
    return tuple(cards)


def model_word(name: str) -> str:
    """The catalog's H100 SXM 80GB is the driver's NVIDIA H100 80GB HBM3: they agree on the model's number."""
    found = re.search(r"\b[a-z]*\d+(?!\d|gb)[a-z]*\b(?: ti\b)?(?: super\b)?", name.lower())
    return found[0] if found else "titan" * ("titan" in name.lower())


def _target_version(arch: str) -> str:
    """As the driver has it: gfx90a is 90010."""
    found = re.fullmatch(r"gfx(\d+)([\da-f])([\da-f])", arch)
    return f"{found[1]}{int(found[2], 16):02}{int(found[3], 16):02}" if found else ""
