"""What a card is, as far as a kernel cares: its architecture's abilities and its size."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from gpu_advisor.kernels.sizes import KIB, ceil_div

Backend = Literal["cuda", "hip", "opencl"]
Family = Literal["pascal", "volta", "turing", "ada", "gcn", "cdna", "rdna1", "rdna3", "other"]

SYSFS = Path(os.environ.get("GPU_ADVISOR_SYSFS") or "/sys")


@dataclass(frozen=True)
class Gpu:
    name: str
    arch: str
    """A compiler target such as sm_90 or gfx1030; empty where the maker has no such name."""
    backend: Backend
    compute_units: int
    cache_bytes: int
    """The last-level cache."""
    memory_bytes: int
    ordinal: int = 0
    """The position in its runtime's list of devices."""
    pci: str | None = None
    integrated: bool = False
    is_cpu: bool = False

    @cached_property
    def sm(self) -> int:
        """NVIDIA's compute capability times ten, or 0 for another maker's card."""
        found = re.fullmatch(r"sm_(\d+)", self.arch)
        return int(found[1]) if found else 0

    @cached_property
    def family(self) -> Family:
        """The first generation with this card's abilities: "turing" covers Ampere, and "ada" all that follow."""
        if self.sm:
            return "ada" if self.sm >= 89 else "turing" if self.sm >= 75 else "volta" if self.sm >= 70 else "pascal"
        if re.fullmatch(r"gfx9(08|0a|[45].)", self.arch):
            return "cdna"
        if re.fullmatch(r"gfx1...", self.arch):
            return "rdna1" if self.arch < "gfx11" else "rdna3"
        return "gcn" if self.arch.startswith("gfx") else "other"

    @property
    def has_dp4a(self) -> bool:
        if self.family == "gcn":
            return self.arch == "gfx906"
        return self.sm >= 61 or (self.arch.startswith("gfx") and self.arch not in ("gfx1010", "gfx1013"))

    @property
    def has_matrix(self) -> bool:
        return self.family in ("volta", "turing", "ada", "cdna", "rdna3")

    @property
    def shared_bytes(self) -> int:
        """The most shared memory that one work-group may ask for."""
        if self.sm in (80, 87):
            return 163 * KIB
        if 90 <= self.sm < 120:
            return 227 * KIB
        return (99 if self.sm > 80 else 64 if self.sm == 75 else 32) * KIB

    def shared_percent(self, wanted_bytes: int) -> int:
        """As NVIDIA asks for the part of a compute unit's L1 that is to be shared memory."""
        return min(100, ceil_div(100 * wanted_bytes, self.shared_bytes))


def pci_address(text: str) -> str:
    """Libraries differ in case and in the domain's width. This is the form that Linux uses."""
    domain, rest = text.lower().split(":", 1)
    return f"{int(domain, 16):04x}:{rest}"


VISIBILITY_VARIABLES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")


def visible(backend: str, uuids: Mapping[int, str], environment: Mapping[str, str]) -> list[int]:
    """The cards, by index, that a process with these variables sees, in its order."""

    def pick(text: str | None, numbered: Mapping[int, int]) -> list[int]:
        if text is None:
            return list(numbered.values())
        chosen: list[int] = []
        for word in map(str.strip, text.split(",")):
            by_uuid = (card for card in numbered.values() if word and uuids[card].startswith(word))
            card = numbered.get(int(word)) if word.isdecimal() else next(by_uuid, None)
            if card is None or card in chosen:  # the list ends at its first bad entry
                break
            chosen.append(card)
        return chosen

    cards = {index: index for index in sorted(uuids)}
    if backend == "cuda":
        return pick(environment.get("CUDA_VISIBLE_DEVICES"), cards)
    # HIP chooses among the cards that the layer below it shows, and also obeys CUDA's variable.
    if "ROCR_VISIBLE_DEVICES" in environment:
        cards = dict(enumerate(pick(environment["ROCR_VISIBLE_DEVICES"], cards)))
    return pick(environment.get("HIP_VISIBLE_DEVICES") or environment.get("CUDA_VISIBLE_DEVICES") or None, cards)
