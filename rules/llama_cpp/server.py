"""What llama-server will really do with a launch."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from gpu_advisor.kernels.sizes import ceil_div, round_up
from gpu_advisor.probes.profile import Device, Profile
from gpu_advisor.rules import hardware
from gpu_advisor.rules.launch import EngineBackend
from gpu_advisor.rules.llama_cpp.blocks import Block, Blocks, blocks_of
from gpu_advisor.rules.llama_cpp.grouping import Group, Layout, Place, groups_of
from gpu_advisor.rules.llama_cpp.settings import Setting, Settings
from gpu_advisor.rules.llama_cpp.versions import Traits
from gpu_advisor.rules.memo import remembered
from gpu_advisor.rules.model import Attention, Model, Vision

CELL_MULTIPLE = 256
MOST_SLOTS = 256
MOST_DEVICES = 15


class Override(NamedTuple):
    pattern: re.Pattern[str]
    place: Place


@dataclass(frozen=True, kw_only=True)
class Server:
    model: Model
    profile: Profile
    settings: Settings
    traits: Traits
    backend: EngineBackend
    targets: tuple[str, ...] | None

    devices: tuple[Device, ...]
    places: tuple[Place, ...]
    """Of each layer, and last of the output."""
    tensor_shares: tuple[float, ...] = ()
    """Under -sm tensor every device takes this share of each layer that is not on the host."""
    may_pipeline: bool = True
    overrides: tuple[Override, ...] = ()
    host_experts: range = range(0)
    host_feed_forward: range = range(0)
    """The layers whose experts, or dense networks, stay on the host."""

    context: int
    """As -c gives it: the total over all slots, before padding."""
    slots: int
    unified: bool
    slot_cap: int
    """What the model, or a flag, allows one slot."""
    micro_batch_limit: int
    k_type: str
    v_type: str
    flash: bool = True
    kv_offload: bool = True
    full_windows: bool = False
    fitted_from: int | None = None
    """The context before --fit cut it."""

    drop_in: bool = False
    """Our attention kernels are preloaded, and can take its calls."""

    drafted: int = 0
    """Tokens drafted in each step, by the model's own MTP block or by the drafter."""
    mtp: bool = False
    draft_types: tuple[str, str] = ("f16", "f16")
    drafter: "Server | None" = None
    checked: int = 0
    """The most tokens that one slot has verified at once, n-gram drafts included."""
    vision: Vision | None = None
    vision_place: Place = None
    alternatives: Mapping[str, Sequence[Setting | None]] = field(default_factory=dict)
    """For llama-bench, the values of each setting over all its cases."""

    @remembered
    def with_drop_in(self, on: bool) -> "Server":
        if on == self.drop_in:
            return self
        return replace(self, drop_in=on, drafter=self.drafter and self.drafter.with_drop_in(on))

    @property
    def streams(self) -> int:
        return 1 if self.unified else self.slots

    @cached_property
    def stream_cells(self) -> int:
        if self.traits.pooled:
            return round_up(max(1, round_up(self.context, CELL_MULTIPLE) // self.streams), CELL_MULTIPLE)
        return round_up(ceil_div(self.context, self.streams), self._cell_multiple)

    @property
    def _cell_multiple(self) -> int:
        return CELL_MULTIPLE if self.flash or self.traits.pooled else 32

    def cells_of(self, shape: Attention) -> int:
        """In one stream of a layer's cache."""
        if not shape.window or self.full_windows:
            return self.stream_cells
        needed = shape.window * (self.slots if self.unified else 1) + self.micro_batch
        return min(self.stream_cells, round_up(needed, self._cell_multiple))

    @property
    def cells(self) -> int:
        return self.stream_cells * self.streams

    @property
    def shares_pool(self) -> bool:
        return self.unified and self.traits.pooled

    @property
    def slot_context(self) -> int:
        return min(self.cells if self.shares_pool else self.cells // self.slots, self.slot_cap)

    def requests_at_once(self, tokens: int) -> int:
        return max(1, min(self.slots, self.cells // max(tokens, 1))) if self.shares_pool else self.slots

    @property
    def micro_batch(self) -> int:
        return min(self.micro_batch_limit, self.context)

    def cache_types(self, block: Block) -> tuple[str, str]:
        return self.draft_types if block.layer.drafts else (self.k_type, self.v_type)

    def state_place(self, place: Place) -> Place:
        return place if self.kv_offload else None

    @cached_property
    def used(self) -> list[int]:
        return sorted({one.place for group in self.groups for one in group.holders if one.place is not None})

    @property
    def asks_for_drafts(self) -> bool:
        return any(map(self.settings.word, ("spec-type", "spec-draft-model", "spec-draft-hf", "spec-default")))

    @property
    def moves_tensors(self) -> bool:
        return bool(self.overrides or self.host_experts or self.host_feed_forward)

    @cached_property
    def pipelined(self) -> bool:
        """The cards work on successive micro-batches of a prompt at once."""
        whole = None not in self.places and self.kv_offload and not self.moves_tensors
        return len(self.devices) > 1 and self.may_pipeline and not self.tensor_shares and whole

    @cached_property
    def stages(self) -> bool:
        """For a prompt, the first device takes a copy of each matrix that lives on the host."""
        return bool(self.devices) and self.settings.switch("op-offload", True)

    @cached_property
    def wire(self) -> hardware.Wire:
        return hardware.wire(self.profile, self.devices)

    @cached_property
    def blocks(self) -> Blocks:
        return blocks_of(self.model, tuple(override.pattern for override in self.overrides))

    @cached_property
    def groups(self) -> tuple[Group, ...]:
        moved = tuple(override.place for override in self.overrides), self.host_experts, self.host_feed_forward
        return groups_of(self.blocks, Layout(self.places, self.tensor_shares, *moved, self.mtp))
