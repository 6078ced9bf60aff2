"""Which flash-attention kernel a build picks (ggml/src/ggml-cuda/fattn.cu, and the Vulkan back end)."""

from collections.abc import Collection
from dataclasses import replace
from typing import Literal, NamedTuple

from gpu_advisor.kernels.gpu import Gpu
from gpu_advisor.rules.launch import EngineBackend
from gpu_advisor.rules.llama_cpp.blocks import is_quantised
from gpu_advisor.rules.llama_cpp.server import Server
from gpu_advisor.rules.llama_cpp.versions import NEWEST, Traits
from gpu_advisor.rules.model import Attention

Kind = Literal["vector", "tile", "mma", "shader"]

_GROUPED_SIZES = {192: (128, 8), 320: (256, 32), 512: (512, 1), 576: (512, 1)}
"""Key sizes that only grouped heads can have, with their value size and what the group must be a multiple of."""
_VECTOR_TYPES = ("f16", "bf16", "f8_e4m3", "q8_0", "q4_0")
"""A default build's vector kernel reads these in place, where K and V are alike."""


class Call(NamedTuple):
    shape: Attention
    k_type: str
    v_type: str
    queries: int
    """In each stream."""
    cells: int
    streams: float
    """Times the card's share of the heads, where a cost is asked for."""


class Kernel(NamedTuple):
    kind: Kind
    converts: bool
    """It first writes the whole cache out again as f16."""


def is_supported(
    shape: Attention, k_type: str, v_type: str, backend: EngineBackend = "cuda", traits: Traits = NEWEST
) -> bool:
    mixed = k_type != v_type
    if backend == "vulkan":
        types_hold = not mixed or (traits.vulkan_mixed_types and "bf16" not in (k_type, v_type))
        return types_hold and shape.key_size % 8 == shape.value_size % 8 == 0 and "f8_e4m3" not in (k_type, v_type)
    if "iq4_nl" in (k_type, v_type) or (not traits.mixed_types and (mixed or k_type not in ("f32", *_VECTOR_TYPES))):
        return False
    if is_quantised(k_type) and not traits.quantised_any_head and shape.key_size != 128:
        return False
    value_size, multiple = _GROUPED_SIZES.get(shape.key_size, (shape.key_size, 0))
    groups_hold = not multiple or (shape.group >= 2 and shape.group % multiple == 0)
    return shape.key_size in traits.head_sizes and shape.value_size == value_size and groups_hold


def lacks_kernel(server: Server) -> bool:
    return any(
        isinstance(shape := block.layer.mixer, Attention)
        and not is_supported(shape, *server.cache_types(block), server.backend, server.traits)
        for block in {group.block for group in server.groups if group.holders[0].place is not None}
    )


def compiled(gpu: Gpu, backend: EngineBackend, targets: Collection[str] | None) -> Gpu | None:
    """The card as the build's code sees it: NVIDIA's driver runs an older target's. None if there is no code for it."""
    if targets is None or backend == "vulkan":
        return gpu
    if not gpu.sm:
        return gpu if gpu.arch in targets else None
    older = [card for name in targets if 0 < (card := replace(gpu, arch=name.rstrip("af"))).sm <= gpu.sm]
    return max(older, key=lambda card: card.sm, default=None)


def pick(gpu: Gpu, traits: Traits, call: Call) -> Kernel:
    """On CUDA and HIP."""
    group = call.shape.group
    packed = min(group & -group, {192: 16, 320: 32, 576: 16}.get(call.shape.key_size, 8))
    kind = _kind(gpu, traits, call, packed)
    if kind == "vector":
        return Kernel(kind, call.k_type != call.v_type or call.k_type not in _VECTOR_TYPES)
    return Kernel(kind, (call.k_type, call.v_type) != ("f16", "f16"))


def _kind(gpu: Gpu, traits: Traits, call: Call, packed: int) -> Kind:
    size, group, queries = call.shape.key_size, call.shape.group, call.queries
    grouped, columns = group >= 2, queries * packed
    quantised = is_quantised(call.k_type) or is_quantised(call.v_type)
    has_vector, has_mma = size in (64, 128, 256), size not in (40, 72)

    if has_mma and gpu.family in ("turing", "ada"):
        if quantised:
            vector = queries <= (2 if gpu.family == "ada" else 1)
        else:
            small = group <= 4 or (call.cells < 8192 and not (size >= 256 and traits.wide_heads_prefer_mma))
            vector = queries == 1 and (not grouped or (gpu.family == "ada" and call.streams == 1 and small))
        return "vector" if has_vector and vector else "mma"
    if has_mma and gpu.family == "volta":
        return "vector" if has_vector and columns <= 2 else "tile" if columns <= 16 else "mma"
    if (
        has_mma
        and gpu.family == "cdna"
        and columns > (8 if size <= 64 else 16 if size <= 128 else 64 if size <= 256 else 128)
    ):
        return "mma"
    if has_mma and gpu.family == "rdna3" and grouped and size <= 256 and columns > (8 if size <= 128 else 16):
        return "mma"
    vector = queries <= 2 if quantised else queries == 1 and not grouped
    return "vector" if has_vector and vector else "tile"
