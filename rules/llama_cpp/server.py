"""What llama-server will really do with a launch."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from gpu_advisor.kernels.sizes import ceil_div, round_up
from gpu_advisor.probes.profile import Device, Profile
from gpu_advisor.rules import hardware
from gpu_advisor.rules.launch import EngineBackend
from gpu_advisor.rules.llama_cpp.blocks import Block, Blocks, Bundle, blocks_of
from gpu_advisor.rules.llama_cpp.settings import Setting, Settings
from gpu_advisor.rules.llama_cpp.versions import Traits
from gpu_advisor.rules.model import Attention, DeltaNet, Mixer, Model, Vision

CELL_MULTIPLE = 256
MOST_SLOTS = 256
MOST_DEVICES = 15

Place = int | None
"""A position in the server's devices, or None for the host."""


class Override(NamedTuple):
    pattern: re.Pattern[str]
    place: Place


class Holder(NamedTuple):
    """Where a layer runs, and how much of it: all, but for a tensor split."""

    place: Place
    mixer: float = 1
    rest: float = 1


class Group(NamedTuple):
    """Layers that are alike, and placed alike."""

    block: Block
    layers: int
    holders: tuple[Holder, ...]
    weights: tuple[tuple[Place, Bundle, float], ...]
    """With the share of the bundle that lies there."""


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

    def with_drop_in(self, on: bool) -> "Server":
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
    def moves_tensors(self) -> bool:
        return bool(self.overrides or self.host_experts or self.host_feed_forward)

    @property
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
    def groups(self) -> list[Group]:
        """Of the layers that are loaded, and of the output."""
        sorts = Counter(
            (block, place, turn, index in self.host_experts, index in self.host_feed_forward)
            for index, (block, place, turn) in enumerate(
                zip(self.blocks.units, self.places, self._turns(), strict=False)
            )
            if self.mtp or not block.layer.drafts
        )
        alike = Counter[tuple[Block, tuple[Holder, ...], bool, bool]]()
        for (block, place, turn, experts, dense), count in sorts.items():
            whole = place is None or not self.tensor_shares
            alike[block, (Holder(place),) if whole else self._sliced(block.layer.mixer, turn), experts, dense] += count
        return [
            Group(block, count, holders, tuple(self._weights(block, holders, *hosted)))
            for (block, holders, *hosted), count in alike.items()
        ]

    def _turns(self) -> Iterator[int]:
        """A tensor split starts each layer of a kind on the next device, so that rounding favours none."""
        if not self.tensor_shares:
            return itertools.repeat(0)
        counters: dict[object, Iterator[int]] = {}
        mixers = (block.layer.mixer for block in self.blocks.units)
        kinds = (bool(mixer.window) if isinstance(mixer, Attention) else type(mixer) for mixer in mixers)
        return (next(counters.setdefault(kind, itertools.count())) % len(self.devices) for kind in kinds)

    def _sliced(self, mixer: Mixer | None, turn: int) -> tuple[Holder, ...]:
        """Heads are dealt whole."""
        heads = (
            mixer.kv_heads if isinstance(mixer, Attention) else mixer.key_heads if isinstance(mixer, DeltaNet) else 0
        )
        order = [(turn + step) % len(self.devices) for step in range(len(self.devices))]
        sums = list(itertools.accumulate((self.tensor_shares[place] for place in order), initial=0.0))
        edges = [int(heads * (total / sums[-1]) + 1e-6) / heads if heads else total / sums[-1] for total in sums]
        dealt = {place: high - low for place, (low, high) in zip(order, itertools.pairwise(edges), strict=True)}
        whole = sum(self.tensor_shares)
        return tuple(Holder(place, dealt[place], share / whole) for place, share in enumerate(self.tensor_shares))

    def _weights(
        self, block: Block, holders: tuple[Holder, ...], experts_hosted: bool, dense_hosted: bool
    ) -> Iterator[tuple[Place, Bundle, float]]:
        for bundle in block.bundles:
            if bundle.override is not None:
                yield self.overrides[bundle.override].place, bundle, 1
            elif (experts_hosted and bundle.part == "expert") or (dense_hosted and bundle.part == "feed-forward"):
                yield None, bundle, 1
            else:
                for place, mixer, rest in holders:
                    yield place, bundle, 1 if bundle.part == "copied" else mixer if bundle.part == "mixer" else rest
