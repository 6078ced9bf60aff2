"""The configurations worth timing on a card, and the choice to make without timing any."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from gpu_advisor.kernels.attention.cards import PORTABLE_GROUPS, has_tensor_cores_for, resident_groups
from gpu_advisor.kernels.attention.prefill.config import PrefillConfig, Variant, shared_bytes
from gpu_advisor.kernels.attention.shape import AttentionShape
from gpu_advisor.kernels.gpu import Gpu
from gpu_advisor.kernels.sizes import ceil_div

_MOST_WAVES = 4
_WORTH_A_WORKSPACE = 1.07
_THIRD_CREW_GAIN = 1.1
"""Small heads are bound by the softmax, which three crews hide better than two."""


class _Overheads(NamedTuple):
    """In the time that a work-group takes over one tile."""

    item: float
    """Its start and end."""
    merge: float
    partials: float
    """Writing and reading back those of one wave."""


_OVERHEADS: dict[Variant, _Overheads] = {
    "hopper": _Overheads(1.2, 2, 1.5),
    "tensor-core": _Overheads(1.5, 1.5, 1),
    "portable": _Overheads(0.5, 0.2, 0.1),
}


def candidates(shape: AttentionShape, gpu: Gpu) -> list[PrefillConfig]:
    """Each with the rule's splits. The likeliest comes first."""

    def split(configs: Iterator[PrefillConfig]) -> list[PrefillConfig]:
        fitting = (config for config in configs if shared_bytes(shape, config) <= gpu.shared_bytes)
        return [replace(config, splits=filling_splits(shape, config, gpu)) for config in fitting]

    def length_of(config: PrefillConfig) -> float:
        return _duration(shape, config, gpu, config.splits) * config.rows / _THIRD_CREW_GAIN ** (config.rows > 128)

    return [
        *sorted(split(_hopper(shape, gpu)), key=length_of),
        *split(_tensor_core(shape, gpu)),
        *split(_portable(shape)),
    ]


def split_factors(shape: AttentionShape, config: PrefillConfig) -> list[int]:
    nearby = {round(config.splits * share) for share in (1 / 4, 1 / 2, 3 / 4, 1, 3 / 2, 2)}
    return sorted({max(1, min(splits, _tiles_seen(shape, config)[1])) for splits in nearby | {1, 2, 3, 4}})


def filling_splits(shape: AttentionShape, config: PrefillConfig, gpu: Gpu) -> int:
    """Splitting pays where the items have many keys, and leave a wave partly empty or differ widely in length."""
    most, wave, items = _tiles_seen(shape, config)[1], _wave(shape, config, gpu), _items(shape, config)
    factors = {max(1, splits) for splits in (1, 2, 3, 4, *(n * wave // items for n in range(1, _MOST_WAVES + 1)))}
    leanest = {ceil_div(most, ceil_div(most, splits)) for splits in factors}  # whose longest share is no longer
    return min(sorted(leanest), key=lambda splits: _duration(shape, config, gpu, splits))


def _duration(shape: AttentionShape, config: PrefillConfig, gpu: Gpu, splits: int) -> float:
    costs, wave = _OVERHEADS[config.variant], _wave(shape, config, gpu)
    shortest, longest = (ceil_div(tiles, splits) + costs.item for tiles in _tiles_seen(shape, config))
    waves = _items(shape, config) * splits / wave
    alone = 0.5 if wave > gpu.compute_units else 1  # work-groups that share a unit speed up as it empties
    working = max(longest * alone, waves * (shortest + longest) / 2 + -waves % 1 * shortest * alone)
    return working if splits == 1 else (working + costs.merge + costs.partials * waves) * _WORTH_A_WORKSPACE


def _items(shape: AttentionShape, config: PrefillConfig) -> int:
    return shape.batch * shape.kv_heads * ceil_div(shape.columns, config.rows)


def _wave(shape: AttentionShape, config: PrefillConfig, gpu: Gpu) -> int:
    """The work-groups that run at once."""
    if config.variant != "tensor-core":
        return config.groups or gpu.compute_units * PORTABLE_GROUPS
    return gpu.compute_units * resident_groups(gpu, config.threads, shared_bytes(shape, config))


def _tiles_seen(shape: AttentionShape, config: PrefillConfig) -> tuple[int, int]:
    """By the first item's queries, and by the last's."""
    queries = min(shape.queries, ceil_div(config.rows, shape.heads // shape.kv_heads))
    ends = (shape.length - (shape.queries - queries) * shape.causal, shape.length)
    fewest, most = (min(end, shape.window + queries) if shape.window else end for end in ends)
    return max(1, ceil_div(fewest, config.keys)), max(1, ceil_div(most, config.keys))


def _is_widened(shape: AttentionShape) -> bool:
    return not {shape.k_type, shape.v_type} <= {"f16", "bf16"}


def _takes_matrices(shape: AttentionShape, gpu: Gpu) -> bool:
    return has_tensor_cores_for(shape, gpu) and shape.head_size % (64 if _is_widened(shape) else 32) == 0


def _hopper(shape: AttentionShape, gpu: Gpu) -> Iterator[PrefillConfig]:
    """A work-group has at most four warpgroups, and then too few registers for a large head."""
    if gpu.sm != 90 or not _takes_matrices(shape, gpu):
        return
    size, is_widened = shape.head_size, _is_widened(shape)
    layouts = [(2, 2 if is_widened and size == 128 else 1)]
    if size <= 64 and not (is_widened or shape.mask):
        layouts.append((3, 1))
    for crews, loaders in layouts:
        threads = 128 * (crews + loaders)
        deep = PrefillConfig("hopper", 1, 64 * crews, 128 if size <= 128 else 64, threads, 3, gpu.compute_units)
        yield deep if shared_bytes(shape, deep) <= gpu.shared_bytes else replace(deep, stages=2)


def _tensor_core(shape: AttentionShape, gpu: Gpu) -> Iterator[PrefillConfig]:
    if _takes_matrices(shape, gpu):
        layouts = [(128, 64), (64, 64), (32, 32)] if shape.head_size <= 128 else [(64, 64), (64, 32), (32, 32)]
        yield from (PrefillConfig("tensor-core", 1, rows, keys, min(2 * rows, 128)) for rows, keys in layouts)


def _portable(shape: AttentionShape) -> Iterator[PrefillConfig]:
    yield PrefillConfig("portable", 1, 64 if shape.head_size <= 128 else 32, 64, 128)
