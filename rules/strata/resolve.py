"""What strata-poly will do with a launch: which card gets which layers, and how many experts stay in its cache."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpu_advisor.kernels.sizes import GIB, MIB, ceil_div
from gpu_advisor.probes.profile import Device, Host, Profile
from gpu_advisor.rules import builds
from gpu_advisor.rules.assessment import DeviceMemory, Memory
from gpu_advisor.rules.engine import Listener
from gpu_advisor.rules.launch import Launch, Word
from gpu_advisor.rules.llama_cpp import placement
from gpu_advisor.rules.memo import remembered
from gpu_advisor.rules.model import Attention, Layer, Model, Recurrent
from gpu_advisor.rules.strata.elasticity import Elasticity, elasticity
from gpu_advisor.rules.strata.settings import KV_FORMATS, Settings
from gpu_advisor.rules.workload import Load, Workload

MOST_SLOTS = 8
BLOCK_GUESSES = 3
_PROMPT_BYTES_PER_WIDTH = 1.4 * MIB / 4096
"""For each token of a prompt batch. Published for a model 4,096 wide, and assumed to follow the width."""
_BUFFER_ERROR = 256 * MIB
_CHECKPOINTS = 6


@dataclass(frozen=True)
class Card:
    device: Device
    layers: tuple[Layer, ...]
    dense_bytes: int
    expert_bytes: int
    """Of its layers, wherever they are."""
    dense_weights: int
    expert_weights: int
    """How many its layers have."""
    kv_bytes: int
    recurrent_bytes: int
    compute_bytes: int
    asked_reserve_bytes: int
    elasticity: Elasticity
    caches: bool

    @property
    def reserve_bytes(self) -> int:
        """What the cache really leaves of the budget, since Strata sizes it by its own reading of the free memory."""
        return max(0, self.asked_reserve_bytes - self.elasticity.surplus_bytes)

    @property
    def context_bytes(self) -> int:
        return placement.context_bytes(self.device)

    @property
    def room_bytes(self) -> int:
        """For the expert cache, once the context is full."""
        fixed = self.dense_bytes + self.kv_bytes + self.recurrent_bytes + self.compute_bytes + self.context_bytes
        return self.device.vram.free_bytes - fixed - self.reserve_bytes

    @property
    def cached_bytes(self) -> int:
        piece = self.elasticity.piece_bytes
        return min(self.expert_bytes, max(0, self.room_bytes) // piece * piece) if self.caches else 0


@dataclass(frozen=True)
class Server:
    model: Model
    host: Host
    settings: Settings
    cards: tuple[Card, ...]
    context: int
    slots: int
    prompt_batch: int
    formats: tuple[str, str]
    drafted: int
    split_fault: bool
    listener: Listener | None
    tight: bool
    """Whether the model's file nearly fills the host's memory."""

    @property
    def outside_bytes(self) -> int:
        """The experts that the CPU computes."""
        return sum(card.expert_bytes - card.cached_bytes for card in self.cards)


def reserve_bytes(total: int, asked: int | None, *, tight: bool) -> int:
    """What the expert cache leaves free. It is larger where the model's file nearly fills the host's memory."""
    if asked is not None:
        return max(asked, 256) * MIB
    return min(max(total // 16, 512 * MIB), GIB) if tight else min(max(total // 32, 256 * MIB), 768 * MIB)


def safe_reserve_mib(server: Server) -> int | None:
    """The one value of --vram-reserve-mib that suits every card. None where Strata's default does.

    A cache that cannot give way gets the larger of Strata's two reserves, since nothing will add to it later.
    """
    needed, enough = 0, True
    for card in server.cards:
        found, total = card.elasticity, card.device.vram.total_bytes
        wanted = reserve_bytes(total, None, tight=server.tight or bool(found.obstacle)) + found.surplus_bytes
        needed = max(needed, wanted)
        enough &= wanted <= reserve_bytes(total, None, tight=server.tight)
    return None if enough else ceil_div(needed, MIB)


def resolve(model: Model, profile: Profile, launch: Launch) -> Server:
    settings = Settings(launch)
    context = max(16, settings.number("--max-context", 8192))
    slots = min(max(1, settings.number("--batch", 0)), MOST_SLOTS)
    batch = min(max(1, settings.number("--prompt-batch", 1024)), 4096)
    formats = KV_FORMATS.get(settings.text("--kv"), KV_FORMATS["fp16"])
    drafts = model.can_draft and "--no-draft" not in settings
    drafted = min(max(1, settings.number("--window", 0) or 8) - 1, BLOCK_GUESSES) if drafts else 0
    layers = _loaded(model, drafts)
    whole = "--kv-whole" in settings or settings.number("--batch", 0) > 0
    resident = 0 if whole else settings.number("--kv-resident", 0)
    cells = min(context, resident) if resident > 0 else context
    tight = model.weights_bytes + 4 * GIB > profile.host.free_bytes
    reserve = settings.number("--vram-reserve-mib", 0) if "--vram-reserve-mib" in settings else None

    devices = builds.native_cards(profile, launch.build, launch.environment)
    starts = _starts(settings.text("--layer-split"), devices, len(layers))
    bounds = list(itertools.pairwise([*(starts or [0]), len(layers)]))
    cards = []
    for device, (first, end) in zip(devices, bounds, strict=False):
        own = tuple(layers[first:end])
        dense, experts = _totals(model, drafts, first, end)
        head = sum(tensor.bytes for tensor in model.head) if end == len(layers) else 0
        stage = settings.number("--stage-mib", 128 if device.gpu.sm else 2048) * MIB
        card = Card(
            device=device,
            layers=own,
            dense_bytes=dense.bytes + head,
            expert_bytes=experts.bytes,
            dense_weights=dense.weights,
            expert_weights=experts.weights,
            kv_bytes=slots * sum(_kv_bytes(layer, cells, batch, formats) for layer in own),
            recurrent_bytes=slots
            * sum(4 * m.state_elements for layer in own if isinstance(m := layer.mixer, Recurrent)),
            compute_bytes=round(batch * model.width * _PROMPT_BYTES_PER_WIDTH)
            + min(max(0, stage), experts.most_in_a_layer),
            asked_reserve_bytes=reserve_bytes(device.vram.total_bytes, reserve, tight=tight),
            elasticity=elasticity(device, launch),
            caches="--no-gpu-experts" not in settings,
        )
        cards.append(card)
    return Server(
        model,
        profile.host,
        settings,
        tuple(cards),
        context,
        slots,
        batch,
        formats,
        drafted,
        not starts,
        _listener(launch),
        tight,
    )


def _listener(launch: Launch) -> Listener | None:
    """The engine speaks only to serve/server.py, whose address a run config or its own command gives."""
    if "host" not in launch.options:
        return None
    keyed = any(word.text for word in (launch.options.get("api_key"), launch.env.get("STRATA_API_KEY")) if word)
    return Listener(launch.options["host"], launch.options.get("port", Word("8095")), keyed, "STRATA_API_KEY")


def _loaded(model: Model, drafts: bool) -> list[Layer]:
    return [layer for layer in model.layers if drafts or not layer.drafts]


class _Total(NamedTuple):
    bytes: int
    weights: int
    most_in_a_layer: int
    """In bytes."""


@remembered
def _totals(model: Model, drafts: bool, first: int, end: int) -> tuple[_Total, _Total]:
    """Of a run of the loaded layers: all but the experts, and the experts."""
    layers = _loaded(model, drafts)[first:end]

    def total(*, experts: bool) -> _Total:
        own = [[tensor for tensor in layer.tensors if (tensor.role == "expert") == experts] for layer in layers]
        sizes = [sum(tensor.bytes for tensor in tensors) for tensors in own]
        return _Total(sum(sizes), sum(tensor.elements for tensors in own for tensor in tensors), max(sizes, default=0))

    return total(experts=False), total(experts=True)


def _kv_bytes(layer: Layer, cells: int, batch: int, formats: tuple[str, str]) -> int:
    shape = layer.mixer
    if not isinstance(shape, Attention) or shape.shares_cache:
        return 0
    keys = 2 * shape.indexer.key_size // shape.indexer.compression if shape.indexer else 0
    return min(cells, shape.window + batch if shape.window else cells) * (shape.token_bytes(*formats) + keys)


def _starts(split: str, devices: Sequence[Device], layers: int) -> list[int] | None:
    """Each card's first layer. None for a split that cannot be."""
    if split == "auto" and devices:
        sums = list(itertools.accumulate(device.vram.free_bytes + 1 for device in devices))
        return [0, *(layers * part // sums[-1] for part in sums[:-1])]
    if not re.fullmatch(r"([0-9]{1,4}(,[0-9]{1,4})*)?", split):
        return None
    starts = [0, *map(int, filter(None, split.split(",")))]
    return (
        starts
        if starts == sorted(set(starts)) and starts[-1] < layers and len(starts) <= max(1, len(devices))
        else None
    )


def load(server: Server, workload: Workload) -> Load:
    return workload.settle(server.context, server.slots, server.drafted)


def memory(server: Server) -> Memory:
    """At a full context. Until then, a cache that grows lends its room to the experts."""
    settings, model = server.settings, server.model
    devices = tuple(
        DeviceMemory(
            name=card.device.gpu.name,
            index=card.device.index,
            weights_bytes=card.dense_bytes + card.cached_bytes,
            kv_bytes=card.kv_bytes,
            recurrent_bytes=card.recurrent_bytes,
            compute_bytes=card.compute_bytes,
            overhead_bytes=card.context_bytes,
            error_bytes=_BUFFER_ERROR + card.compute_bytes // 4,
            available_bytes=card.device.vram.free_bytes,
            available_basis=card.device.vram.basis,
            overhead_basis=card.device.context.basis if card.device.context else "assumed",
        )
        for card in server.cards
    )
    states = sum(card.recurrent_bytes for card in server.cards) // server.slots
    allocated = states * max(0, settings.number("--prompt-cache", _CHECKPOINTS))
    allocated += max(0, settings.number("--conversation-cache-mib", 0)) * MIB
    outside = server.outside_bytes + sum(tensor.bytes for tensor in model.embeddings if tensor.role == "embedding")
    return Memory(
        kv_tokens=server.context,
        requests_at_once=server.slots,
        host_bytes=allocated + outside,
        host_mapped_bytes=0 if "--lock-experts" in settings else outside,
        devices=devices,
    )
