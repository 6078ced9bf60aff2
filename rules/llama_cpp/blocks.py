"""A model's layers as llama.cpp stores them. Layers that are alike are one block, so that sums over them are short."""

import functools
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from gpu_advisor.kernels.formats import FORMATS
from gpu_advisor.kernels.sizes import round_up
from gpu_advisor.rules.memo import remembered
from gpu_advisor.rules.model import Layer, Model, Tensor

Part = Literal["mixer", "feed-forward", "expert", "other", "copied", "table"]
"""A tensor split repeats what is copied. A token reads only a few rows of a table."""
_PARTS: dict[str, Part] = {
    "mixer": "mixer",
    "feed-forward": "feed-forward",
    "expert": "expert",
    "embedding": "table",
    "lookup": "table",
}


class Bundle(NamedTuple):
    """Tensors that are placed together."""

    part: Part
    override: int | None
    """The position of the first pattern that matches their names."""
    bytes: int
    device_bytes: int
    largest_bytes: int
    quantised: int
    plain: int
    """How many weights there are of each kind."""


@dataclass(frozen=True, eq=False)
class Block:
    layer: Layer
    bundles: tuple[Bundle, ...]
    is_output: bool = False


@dataclass(frozen=True, eq=False)
class Blocks:
    units: tuple[Block, ...]
    """Of each layer, and last of the output."""
    embeddings: tuple[Bundle, ...]


@remembered
def blocks_of(model: Model, patterns: tuple[re.Pattern[str], ...]) -> Blocks:
    distinct, units = dict[object, Block](), []
    for layer in model.layers:
        bundles = _bundles(layer.tensors, patterns)
        shape = (bundles, layer.mixer, layer.feed_forward, layer.experts, layer.drafts, layer.lookup_state)
        units.append(distinct.setdefault(shape, Block(layer, bundles)))
    head = tuple(one._replace(part="other") if one.part == "table" else one for one in _bundles(model.head, patterns))
    output = Block(Layer(mixer=None, feed_forward=0, tensors=()), head, is_output=True)
    return Blocks((*units, output), _bundles(model.embeddings, patterns))


def _bundles(tensors: Sequence[Tensor], patterns: Sequence[re.Pattern[str]]) -> tuple[Bundle, ...]:
    sorts: dict[tuple[Part, int | None], list[Tensor]] = defaultdict(list)
    for tensor in tensors:
        part = "copied" if tensor.split == "copied" else _PARTS.get(tensor.role, "other")
        override = next((n for n, pattern in enumerate(patterns) if pattern.search(tensor.name)), None)
        sorts[part, override].append(tensor)
    return tuple(
        Bundle(
            part,
            override,
            bytes=sum(tensor.bytes for tensor in alike),
            device_bytes=sum(map(_device_bytes, alike)),
            largest_bytes=max(tensor.bytes for tensor in alike),
            quantised=sum(tensor.elements for tensor in alike if is_quantised(tensor.type)),
            plain=sum(tensor.elements for tensor in alike if not is_quantised(tensor.type)),
        )
        for (part, override), alike in sorts.items()
    )


@functools.cache
def is_quantised(kind: str) -> bool:
    return kind in FORMATS and FORMATS[kind].quantised


def _device_bytes(tensor: Tensor) -> int:
    """The CUDA and HIP back ends pad a quantised tensor's last row to 512 elements, and align each tensor."""
    padding = FORMATS[tensor.type].bytes_for(-tensor.dims[0] % 512) if is_quantised(tensor.type) else 0
    return round_up(tensor.bytes + padding, 128)
