"""What one rank holds of a model. Layers that are alike are summed once, since a search asks many times."""

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpu_advisor.kernels.formats import FORMATS
from gpu_advisor.kernels.sizes import round_up
from gpu_advisor.rules.memo import remembered
from gpu_advisor.rules.model import Attention, Dtype, Layer, Model, Role, Split, Tensor
from gpu_advisor.rules.paged.parallel import Parallel

_FLOATS = ("f32", "f16", "bf16")
_MATRICES = ("mixer", "feed-forward", "expert", "shared-expert")


class Storage(NamedTuple):
    dtype: Dtype
    online_bits: float | None = None
    """For each weight of a matrix that is quantised as it is loaded."""
    mxfp4_tile: tuple[int, int] = (1, 1)
    """The kernels pad the model's width and a shard of an expert's to these."""


class Weights(NamedTuple):
    bytes: int = 0
    plain: int = 0
    quantised: int = 0


class Stage(NamedTuple):
    """One rank's part of a pipeline stage, or of the drafter."""

    layers: tuple[tuple[Layer, int], ...]
    """One of each kind, with their count."""
    dense: Weights
    experts: Weights
    head: Weights
    bytes: int


class _Heap(NamedTuple):
    role: Role
    split: Split
    type: str
    bytes: int
    elements: int


@dataclass(frozen=True, eq=False)
class _Kind:
    layer: Layer
    heaps: tuple[_Heap, ...]


class Census:
    def __init__(self, model: Model) -> None:
        self.model = model

    @functools.cached_property
    def kinds(self) -> list[_Kind]:
        """Of each layer."""
        seen: dict[object, _Kind] = {}
        rows = ((layer, _heaps(layer.tensors)) for layer in self.model.layers)
        return [
            seen.setdefault(
                (it.mixer, it.experts, it.feed_forward, it.drafts, it.lookup_state, heaps), _Kind(it, heaps)
            )
            for it, heaps in rows
        ]

    @functools.cached_property
    def layers(self) -> list[Layer]:
        """One of each kind, drafts aside."""
        return [kind.layer for kind in dict.fromkeys(self.kinds) if not kind.layer.drafts]

    @functools.cached_property
    def depth(self) -> int:
        return sum(not layer.drafts for layer in self.model.layers)

    @functools.cached_property
    def shapes(self) -> list[Attention]:
        return list(dict.fromkeys(layer.mixer for layer in self.layers if isinstance(layer.mixer, Attention)))

    @functools.cached_property
    def is_latent(self) -> bool:
        return any(shape.latent for shape in self.shapes)

    @functools.cached_property
    def host_table_bytes(self) -> int:
        """Tables of n-gram embeddings stay in host memory."""
        ngrams = any(layer.lookup_state for layer in self.layers)
        return sum(tensor.bytes for tensor in self.model.embeddings if ngrams and tensor.role == "lookup")


@remembered
def census(model: Model) -> Census:
    return Census(model)


def _heaps(tensors: Iterable[Tensor]) -> tuple[_Heap, ...]:
    sums: dict[tuple[Role, Split, str], list[int]] = defaultdict(lambda: [0, 0])
    for tensor in tensors:
        total = sums[tensor.role, tensor.split, tensor.type]
        total[0] += tensor.bytes
        total[1] += tensor.elements
    return tuple(_Heap(*key, size, elements) for key, (size, elements) in sums.items())


@functools.lru_cache(maxsize=256)
def stages(of: Census, parallel: Parallel, storage: Storage) -> tuple[Stage, ...]:
    model, trunk = of.model, iter([kind for kind in of.kinds if not kind.layer.drafts])
    tables = [tensor for tensor in model.embeddings if not (of.host_table_bytes and tensor.role == "lookup")]
    rotary = model.trained_context * sum({_rotary_size(shape) for shape in of.shapes}) * _size(storage.dtype)
    parts = []
    for index, size in enumerate(parallel.stage_sizes(of.depth)):
        head = model.head if index == parallel.pipeline - 1 else ()
        held = {*(tables if index == 0 else ()), *head}
        stage = _stage(model, itertools.islice(trunk, size), head, parallel, storage)
        parts.append(stage._replace(bytes=stage.bytes + rotary + _outer(held, parallel, storage).bytes))
    return tuple(parts)


@functools.lru_cache(maxsize=64)
def own_drafter(of: Census, parallel: Parallel, storage: Storage) -> Stage:
    """The model's MTP block, which borrows the embedding and the output."""
    return _stage(of.model, [kind for kind in of.kinds if kind.layer.drafts][:1], of.model.head, parallel, storage)


def _rotary_size(shape: Attention) -> int:
    return max(0, shape.key_size - shape.value_size) if shape.latent else shape.key_size


def _size(float_type: str) -> int:
    return FORMATS[float_type].block_bytes


def _stage(model: Model, kinds: Iterable[_Kind], head: Sequence[Tensor], parallel: Parallel, storage: Storage) -> Stage:
    counts = Counter(kinds)
    dense, experts = [], []
    for kind, count in counts.items():
        for heap in kind.heaps:
            share = count / _ways(heap, kind.layer, parallel)
            if heap.role == "expert":
                experts.append(_loaded(heap, share * _padding(model, kind.layer, heap, parallel, storage), storage))
            elif heap.role not in ("embedding", "output"):
                dense.append(_loaded(heap, share, storage))
    return Stage(
        layers=tuple((kind.layer, count) for kind, count in counts.items()),
        dense=_sum(dense),
        experts=_sum(experts),
        head=_outer(head, parallel, storage),
        bytes=_sum(dense + experts).bytes,
    )


def _outer(tensors: Iterable[Tensor], parallel: Parallel, storage: Storage) -> Weights:
    return _sum(
        _loaded(heap, 1 if heap.split == "copied" else 1 / parallel.tensor, storage) for heap in _heaps(tensors)
    )


def _ways(heap: _Heap, layer: Layer, parallel: Parallel) -> int:
    if heap.split == "copied":
        return 1
    if heap.split == "kv-heads" and isinstance(layer.mixer, Attention):
        return min(parallel.attention, layer.mixer.kv_heads)
    return {"expert": parallel.expert_ranks, "mixer": parallel.attention}.get(heap.role, parallel.tensor)


def _padding(model: Model, layer: Layer, heap: _Heap, parallel: Parallel, storage: Storage) -> float:
    """A size that the user gave is taken as the loaded one."""
    if heap.type != "mxfp4" or not layer.experts or any(asked[:1].isdigit() for asked in model.weights_asked):
        return 1
    sizes = (model.width, max(1, layer.experts.width // parallel.expert_cuts))
    wide, inner = (round_up(size, tile) / size for size, tile in zip(sizes, storage.mxfp4_tile, strict=True))
    return wide * inner


def _loaded(heap: _Heap, share: float, storage: Storage) -> Weights:
    size, elements = heap.bytes * share, round(heap.elements * share)
    if heap.type not in _FLOATS:
        return Weights(round(size), quantised=elements)
    if storage.online_bits and heap.role in _MATRICES:
        return Weights(round(elements * storage.online_bits / 8), quantised=elements)
    return Weights(round(size * _size(storage.dtype) / _size(heap.type)), plain=elements)


def _sum(parts: Iterable[Weights]) -> Weights:
    return Weights(*map(sum, zip(*parts, strict=True)))
