"""What llama-server allocates on each device and on the host."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpu_advisor.kernels.attention.routes import WORKSPACE_BYTES
from gpu_advisor.kernels.formats import FORMATS
from gpu_advisor.kernels.sizes import GIB, MIB
from gpu_advisor.probes.profile import Device
from gpu_advisor.rules.assessment import DeviceMemory, Memory
from gpu_advisor.rules.llama_cpp import compute, placement
from gpu_advisor.rules.llama_cpp.blocks import Block
from gpu_advisor.rules.llama_cpp.grouping import Group, Place
from gpu_advisor.rules.llama_cpp.server import Server
from gpu_advisor.rules.llama_cpp.versions import architecture
from gpu_advisor.rules.memo import remembered
from gpu_advisor.rules.model import Attention, Recurrent

LOAD_MARGIN = 256 * MIB
"""Assumed: the pool of temporary buffers grows during long prompts."""
PROMPT_CACHE_MIB = 8192
_LIBRARY_BYTES = 72 * MIB
"""Loaded kernels and cuBLAS, on top of a bare context. Measured on an H100."""
_VULKAN_CONTEXT_BYTES = 96 * MIB
"""Assumed."""
_LAZY_TABLE_BYTES = 4 * GIB

# How far off each part may be.
_COMPUTE_ERROR, _COMPUTE_ERROR_SHARE = 64 * MIB, 0.05
_ASSUMED_CONTEXT_ERROR = 192 * MIB
_DERIVED_WEIGHTS_ERROR_SHARE = 0.02


@dataclass
class Held:
    """In one place."""

    weights: float = 0
    kv: float = 0
    recurrent: float = 0
    compute: int = 0
    graphs: int = 0
    """How many estimates the compute buffer is the sum of."""
    late: int = 0
    """What is allocated only as the context fills."""

    @property
    def buffers(self) -> int:
        return round(self.weights + self.kv + self.recurrent + self.compute)

    def error(self, server: Server, device: Device) -> int:
        error = max(_COMPUTE_ERROR * max(self.graphs, 1), _COMPUTE_ERROR_SHARE * self.compute)
        error += _ASSUMED_CONTEXT_ERROR if _context_is_assumed(server, device) else 0
        return round(error + weights_error_share(server) * self.weights)


def _overhead_bytes(server: Server, device: Device) -> int:
    contexts = server.drop_in * (1 + bool(server.drafter or server.mtp))
    return context_bytes(server, device) + _LIBRARY_BYTES + contexts * WORKSPACE_BYTES


def memory(server: Server) -> Memory:
    places = holdings(server)
    devices = []
    for place, device in enumerate(server.devices):
        held = places[place]
        assert device.context
        devices.append(
            DeviceMemory(
                name=device.gpu.name,
                index=device.index,
                weights_bytes=round(held.weights),
                kv_bytes=round(held.kv),
                recurrent_bytes=round(held.recurrent),
                compute_bytes=held.compute,
                overhead_bytes=_overhead_bytes(server, device),
                error_bytes=held.error(server, device),
                available_bytes=device.vram.free_bytes,
                available_basis=device.vram.basis,
                overhead_basis="assumed" if _context_is_assumed(server, device) else device.context.basis,
            )
        )
    host = places[None]
    return Memory(
        kv_tokens=server.cells,
        host_bytes=host.buffers,
        host_mapped_bytes=round(host.weights) if _maps_weights(server) else 0,
        devices=tuple(devices),
    )


@remembered
def headroom(server: Server) -> Sequence[int]:
    """On each device, what is left once the estimate's error and a full load have been allowed for."""
    places = holdings(server)
    return [
        device.vram.free_bytes
        - (_overhead_bytes(server, device) + LOAD_MARGIN)
        - (places[place].buffers + places[place].late + places[place].error(server, device))
        for place, device in enumerate(server.devices)
    ]


@remembered
def holdings(server: Server) -> dict[Place, Held]:
    places: dict[Place, Held] = defaultdict(Held)
    for one in filter(None, (server, server.drafter)):
        _add_model(one, places)
    if vision := server.vision:
        held = places[server.vision_place]
        held.weights += vision.bytes
        held.compute += compute.projector_bytes(server, vision)
        held.graphs += 2
    return places


class _Share(NamedTuple):
    """What one place has of a model's layers."""

    weights: float
    layers: dict[Block, float]
    """How many of each kind it runs, counted by its share of their heads."""


_NOTHING = _Share(0, {})


@remembered
def _shares(groups: tuple[Group, ...]) -> tuple[dict[Place, _Share], dict[Block, int]]:
    """With each block's largest matrix on the host."""
    weights, layers = defaultdict[Place, float](float), defaultdict[Place, dict[Block, float]](dict)
    hosted: dict[Block, int] = {}
    for group in groups:
        for place, share, _ in group.holders:
            layers[place][group.block] = layers[place].get(group.block, 0) + group.layers * share
        for place, bundle, share in group.weights:
            weights[place] += group.layers * share * (bundle.bytes if place is None else bundle.device_bytes)
            if place is None and bundle.part != "table":
                hosted[group.block] = max(hosted.get(group.block, 0), bundle.largest_bytes)
    return {place: _Share(weights[place], layers[place]) for place in {*weights, *layers}}, hosted


def _add_model(server: Server, places: dict[Place, Held]) -> None:
    shares, hosted = _shares(server.groups)
    kinds = {group.block for group in server.groups}
    sizes = {block: (kv_bytes(server, block), recurrent_bytes(server, block)) for block in kinds}
    for place, share in shares.items():
        places[place].weights += share.weights
        held = places[server.state_place(place)]
        for block, count in share.layers.items():
            held.kv += count * sizes[block][0]
            held.recurrent += count * sizes[block][1]
    for bundle in server.blocks.embeddings:
        place = None if bundle.override is None else server.overrides[bundle.override].place
        places[place].weights += bundle.bytes - (_left_on_disk(server, bundle.largest_bytes) if place is None else 0)

    buffers: dict[frozenset[Block], int] = {}
    for place in range(len(server.devices)):
        helped = hosted if place == 0 and server.stages else {}
        if not (runs := frozenset((*shares.get(place, _NOTHING).layers, *helped))):
            continue
        if runs not in buffers:
            buffers[runs] = compute.buffer_bytes(server, runs)
        held = places[place]
        held.compute += buffers[runs] + max(helped.values(), default=0)
        held.graphs += 1 + bool(helped) + bool(server.tensor_shares or server.pipelined)
        held.graphs += server.mtp and any(block.layer.drafts for block in runs)
        if not server.traits.reserves_scratch:
            held.late = max(held.late, *(compute.scratch_bytes(server, block) for block in runs))

    inputs = compute.mask_bytes(server, set(server.blocks.units)) + 8 * server.micro_batch * server.model.width
    graph = 0 if server.stages else compute.buffer_bytes(server, shares.get(None, _NOTHING).layers)
    places[None].compute += max(inputs, graph) + 4 * server.model.vocabulary * server.slots


def kv_bytes(server: Server, block: Block) -> int:
    shape = block.layer.mixer
    if not isinstance(shape, Attention) or shape.shares_cache:
        return 0
    k_format, v_format = (FORMATS[kind] for kind in server.cache_types(block))
    keys, values = shape.kv_heads * shape.key_size, shape.kv_heads * shape.value_size
    if shape.latent and not server.traits.latent_values:
        values = 0
    elif not server.flash:  # a transposed V is as wide in every layer as in the widest
        mixers = (unit.layer.mixer for unit in server.blocks.units)
        values = max(other.kv_heads * other.value_size for other in mixers if isinstance(other, Attention))
    keys += shape.indexer.key_size if shape.indexer and not block.layer.drafts else 0
    return server.cells_of(shape) * server.streams * (k_format.bytes_for(keys) + v_format.bytes_for(values))


def recurrent_bytes(server: Server, block: Block) -> int:
    """Always f32, for every slot, and again for each drafted token that may have to be rolled back."""
    layer = block.layer
    if not isinstance(layer.mixer, Recurrent):
        return 0
    rolls_back = server.mtp and server.settings.version.day >= architecture(server.model.architecture).rolls_back_since
    copies = server.slots * (1 + server.drafted * rolls_back)
    return 4 * copies * (layer.mixer.state_elements + layer.lookup_state)


def context_bytes(server: Server, device: Device) -> int:
    return _VULKAN_CONTEXT_BYTES if server.backend == "vulkan" else placement.context_bytes(device)


def _context_is_assumed(server: Server, device: Device) -> bool:
    return server.backend == "vulkan" or not device.context or device.context.basis == "assumed"


def weights_error_share(server: Server) -> float:
    return 0 if server.model.weights_basis == "measured" else _DERIVED_WEIGHTS_ERROR_SHARE


def _maps_weights(server: Server) -> bool:
    settings = server.settings
    locked = settings.switch("mlock", False) or not settings.switch("mmap", True)
    return not locked and settings.text("load-mode") in (None, "auto", "mmap")


def _left_on_disk(server: Server, table_bytes: int) -> int:
    """A large table of per-layer embeddings is read row by row, as it is needed."""
    lazy = server.traits.lazy_tables and server.settings.text("lazy-mode") != "off"
    is_lookup = any(tensor.role == "lookup" and tensor.bytes == table_bytes for tensor in server.model.embeddings)
    return table_bytes if lazy and is_lookup and table_bytes > _LAZY_TABLE_BYTES else 0
