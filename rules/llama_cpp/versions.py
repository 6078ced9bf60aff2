"""What differs between llama.cpp's builds. The facts are in versions.toml and architectures.toml."""

import bisect
import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any, Literal

import tomli

from gpu_advisor.rules.versions import Releases


@functools.cache
def table(name: str) -> dict[str, Any]:
    return tomli.loads(Path(__file__).with_name(f"{name}.toml").read_text("utf-8"))


RELEASES = Releases(table("versions")["builds"], table("versions")["commits"], table("versions")["releases"])
_SAMPLES: list[date] = table("versions")["samples"]


@dataclass(frozen=True)
class Traits:
    """The defaults are those of April 2025."""

    # Context and slots.
    automatic: bool = False
    """With no flag, every layer goes to the GPUs and flash attention is on where there is a kernel."""
    fits: bool = False
    """--fit exists, and an unset context is the trained length in place of 4,096."""
    fits_each_stream: bool = False
    streams: bool = False
    """Each slot can have a cache of its own."""
    pooled: bool = False
    """One slot may take all of a unified cache, and a cache is always padded to 256 cells."""
    automatic_slots: bool = False
    one_slot_means_four: bool = False
    slot_cap: Literal["none", "trained", "yarn"] = "none"

    # The cache.
    windows: bool = False
    """Window layers have a short cache."""
    latent_values: bool = True
    """Latent attention stores V as well."""
    latent_mixed_types: bool = True
    fp8_cache: bool = False
    rotates: bool = False

    # Placement.
    output_first: bool = False
    """-ngl counts from the output backwards. Before, the output went last."""
    lazy_tables: bool = False
    main_gpu_needed: bool = True
    """-sm none fails where there is no GPU at all."""
    row_split: bool = True
    tensor_split: bool = False
    tensor_split_quantised: bool = False

    # The compute buffer.
    few_outputs: bool = False
    """It holds the logits of the slots, and not of a whole micro-batch."""
    half_mask: bool = False
    reserves_scratch: bool = False
    """It holds the f16 copy of a layer's cache. Before, that was allocated as the context filled."""
    projector_flash: bool = False

    # Kernels.
    head_sizes: Collection[int] = (64, 80, 96, 112, 128, 256)
    quantised_any_head: bool = False
    """Before, a quantised cache needed heads of 128."""
    mixed_types: bool = False
    """CUDA and HIP take K and V of unlike types, and q4_1, q5_0 and q5_1."""
    vulkan_mixed_types: bool = False
    forces_flash: bool = False
    """A quantised V turns -fa auto on, even where that moves attention to the CPU."""
    wide_heads_prefer_mma: bool = False
    sparse_kernel: bool = False
    padded_mask: bool = True
    """A mask has rows for more tokens than the call has, and ggml asserts that."""
    graphs_from_sm: int = 80

    # Speculation.
    mtp: bool = False
    mtp_own_types: bool = False
    drafted: int = 16
    draft_needs_type: bool = False
    infers_draft_type: bool = False
    """From a file that holds an MTP block or is DFlash's. A plain model still needs its type."""

    # The programs.
    bench_automatic: bool = False
    """llama-bench offloads every layer, and its -fa takes on, off and auto. Before, it took 0 or 1, and was off."""
    probes_context: bool = False
    """The server tries a batch of two tokens as it starts."""
    tools_need_key: bool = False

    unsure: frozenset[str] = field(default_factory=frozenset)
    """Those that changed between the samples on either side of this build."""

    def surely(self, name: str) -> bool:
        return bool(getattr(self, name)) and name not in self.unsure


def seen(day: date, since: date | None = None, until: date | None = None) -> bool | None:
    """Whether a build has what the samples from `since` to `until` have. None if it lies just outside them."""
    if since and day < since:
        return None if since in _SAMPLES and _SAMPLES[bisect.bisect_left(_SAMPLES, since) - 1] < day else False
    if until and day > until:
        return None if until in _SAMPLES and day < _SAMPLES[bisect.bisect_right(_SAMPLES, until)] else False
    return True


@functools.cache
def traits_on(day: date) -> Traits:
    """Between two samples, those of the nearer."""
    values: dict[str, Any] = {}
    unsure: set[str] = set()
    nearest = min(_SAMPLES, key=lambda sample: abs(sample - day))
    for change in table("versions")["change"]:
        changed = {name: value for name, value in change.items() if name != "since"}
        made = seen(day, change["since"])
        unsure |= changed.keys() if made is None else set()
        values |= changed if made or (made is None and nearest == change["since"]) else {}
    return Traits(**values, unsure=frozenset(unsure))


def traits_before(day: date) -> Traits:
    """Those of the last sample that is no newer."""
    return traits_on(_SAMPLES[max(0, bisect.bisect_right(_SAMPLES, day) - 1)])


NEWEST = traits_on(RELEASES.newest.day)


@dataclass(frozen=True)
class Architecture:
    since: date | None = None
    rolls_back_since: date = date.max
    no_tensor_split: Mapping[str, date] | None = None
    flash: bool = True
    shifts: bool = True

    def splits_tensors(self, day: date) -> bool | None:
        refused = self.no_tensor_split is not None and seen(day, **self.no_tensor_split)
        return None if refused is None else not refused


@functools.cache
def architecture(name: str) -> Architecture:
    return Architecture(**table("architectures").get(name, {}))
