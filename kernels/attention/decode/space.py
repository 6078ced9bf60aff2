"""The configurations worth timing on a card, and the choice to make without timing any."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from gpu_advisor.kernels.attention.cards import PORTABLE_GROUPS, UNIT_THREADS, has_tensor_cores_for, resident_groups
from gpu_advisor.kernels.attention.decode.config import (
    TILE,
    DecodeConfig,
    Variant,
    column_tiles,
    geometry,
    stage_bytes,
)
from gpu_advisor.kernels.attention.shape import SCALED_TYPES, AttentionShape
from gpu_advisor.kernels.gpu import Gpu
from gpu_advisor.kernels.sizes import KIB, ceil_div

# What the registers hold: for each tile of 8 columns a warp keeps Q and the output of every block in its slice.
_MOST_BLOCK_TILES = 12
_MOST_PORTABLE_COLUMNS, _MOST_PORTABLE_SCORES = 8, 32

# What keeps one compute unit's share of the memory busy, found on an H100.
_WARPS = UNIT_THREADS // 32
_RING_BYTES_PER_WARP = 9 * KIB
_MOST_GROUP_ROWS = 32
_PORTABLE_THREADS = 128
_START_UP_TURNS = 3
"""What a work-group's start and end cost, in turns of its loop."""
_WORTHWHILE_TURNS, _MOST_WAVES = 16, 4


def candidates(shape: AttentionShape, gpu: Gpu) -> list[DecodeConfig]:
    """Each with the splits that fill the card. Among those of one variant, the likeliest comes first."""
    configs = dict.fromkeys([*_tensor_core(shape, gpu), *_portable(shape, gpu)])
    return [replace(config, splits=filling_splits(shape, config, gpu)) for config in configs]


def untuned(shape: AttentionShape, gpu: Gpu, rates: Mapping[str, float]) -> DecodeConfig:
    """`rates` has the card's operations a second for fp32, and for whichever of fp16, dp4a and matrix it has."""
    # Each variant's pace on Q times K. Q takes two bytes under dp4a, and narrow products are widened afterwards.
    paces: dict[Variant, float] = {
        "tensor-core": rates.get("matrix", 0),
        "portable": rates["fp32"],
        "packed-fp16": 0.7 * rates.get("fp16", 0),
        "dp4a": 0.4 * rates.get("dp4a", 0),
    }
    return max(candidates(shape, gpu), key=lambda config: paces[config.variant])


def split_factors(shape: AttentionShape, config: DecodeConfig) -> list[int]:
    """From no split at all to several times the config's own."""
    nearby = {max(1, round(config.splits * share)) for share in (1 / 16, 1 / 4, 1 / 2, 3 / 4, 1, 3 / 2, 2, 3, 4)}
    return sorted({min(splits, _turns(shape, config)) for splits in nearby | {1, 2}})


def filling_splits(shape: AttentionShape, config: DecodeConfig, gpu: Gpu) -> int:
    """Work-groups run in waves, and a wave that is partly empty takes as long as a full one."""
    launch, turns = geometry(shape, config), _turns(shape, config)
    resident = PORTABLE_GROUPS
    if config.variant == "tensor-core":
        resident = resident_groups(gpu, launch.threads, launch.shared_bytes)
    wave, groups = gpu.compute_units * resident, launch.grid[0] * shape.batch

    def duration(splits: int) -> int:
        return ceil_div(groups * splits, wave) * (ceil_div(turns, splits) + _START_UP_TURNS)

    return min((min(max(1, waves * wave // groups), turns) for waves in range(1, 9)), key=duration)


def ragged_splits(shape: AttentionShape, config: DecodeConfig, gpu: Gpu) -> int:
    """One sequence may hold nearly all the work, so where it costs little, each is split more finely."""
    even = filling_splits(shape, config, gpu)
    alone = filling_splits(replace(shape, batch=1), config, gpu)
    affordable = shape.seen // (geometry(shape, config).span * _WORTHWHILE_TURNS)
    return max(even, min(alone, affordable, _MOST_WAVES * even) // even * even)


def _turns(shape: AttentionShape, config: DecodeConfig) -> int:
    return max(1, ceil_div(shape.seen, geometry(shape, config).span))


def _evenly(total: int, most: int) -> int:
    """The size of each of the fewest equal shares."""
    return ceil_div(total, ceil_div(total, most))


def _portable(shape: AttentionShape, gpu: Gpu) -> Iterator[DecodeConfig]:
    variants: list[Variant] = ["portable"]
    if gpu.backend != "opencl" and shape.k_type in ("f16", *SCALED_TYPES):
        variants.append("packed-fp16")
    if gpu.backend != "opencl" and shape.k_type in SCALED_TYPES and gpu.has_dp4a:
        variants.append("dp4a")
    columns, teams = _evenly(shape.columns, _MOST_PORTABLE_COLUMNS), _PORTABLE_THREADS // (shape.head_size // 8)
    depths = (4,) if _has_tensor_kernel(shape, gpu) else (4, min(8, _MOST_PORTABLE_SCORES // columns), 2)
    return (DecodeConfig(variant, 1, columns, teams, depth) for variant in variants for depth in depths)


def _has_tensor_kernel(shape: AttentionShape, gpu: Gpu) -> bool:
    return next(_tensor_core(shape, gpu), None) is not None


def _tensor_core(shape: AttentionShape, gpu: Gpu) -> Iterator[DecodeConfig]:
    if not has_tensor_cores_for(shape, gpu) or shape.head_size % 32 or shape.page % TILE:
        return
    for head in _head_layouts(shape):
        configs = [config for layout in _group_layouts(shape, head) for config in _rings(shape, layout)]
        configs.sort(key=_cost_of_many_columns if head.columns > 8 else lambda _: ())
        yield from (config for config in configs if geometry(shape, config).shared_bytes <= gpu.shared_bytes)


def _cost_of_many_columns(config: DecodeConfig) -> tuple[int, ...]:
    """Each work-group loads Q and writes a partial for all its rows, so few large groups of narrow bands win."""
    excess = config.band if config.band * config.columns > _MOST_GROUP_ROWS else 0
    return excess, -min(config.teams, 4), -config.tiles * (config.crews > 1)


def _head_layouts(shape: AttentionShape) -> Iterator[DecodeConfig]:
    """How the warps share one head. A slice of 128 elements is best, and each warp takes all the columns it can."""
    blocks, needed = shape.head_size // 32, ceil_div(shape.columns, 8)
    widths = [width for width in (4, 6, 3, 5, 2, 7, 1) if blocks % width == 0 and blocks // width <= _WARPS]
    for width in widths[: 2 if needed > 2 and blocks > 8 else 1]:
        slices, tiles = blocks // width, min(3, _MOST_BLOCK_TILES // width)
        columns = _evenly(shape.columns, 8 * tiles * max(1, _WARPS // slices))
        crews = ceil_div(columns, 8 * tiles)
        yield DecodeConfig("tensor-core", 1, columns, 1, 2, slices=slices, crews=crews)


def _group_layouts(shape: AttentionShape, head: DecodeConfig) -> Iterator[DecodeConfig]:
    """Wide bands make long copies, but two work-groups of half the warps are more often the faster."""
    per_head = head.slices * head.crews

    def alignment(band: int) -> int:
        return math.gcd(16, *(size * (1 if shape.strided else band) for size in shape.head_bytes))

    bands = [b for b in range(max(1, _WARPS // per_head), 0, -1) if shape.kv_heads % b == 0 and alignment(b) >= 4]
    bands.sort(key=lambda band: -alignment(band))
    for band in sorted(bands[:3], key=lambda band: (-alignment(band), band * per_head > _WARPS // 2)):
        most = max(1, _WARPS // (band * per_head))
        yield from (replace(head, band=band, teams=teams) for teams in (most // 2, most) if teams)


def _rings(shape: AttentionShape, layout: DecodeConfig) -> Iterator[DecodeConfig]:
    wanted = _RING_BYTES_PER_WARP * layout.band * layout.slices * layout.crews / stage_bytes(shape, layout)
    for depth in sorted((2, 3, 4), key=lambda depth: abs(depth - min(wanted, 3.4)))[: 2 if wanted > 1.5 else 1]:
        yield replace(layout, depth=depth)
    if wanted > 3 and column_tiles(layout) > 1:  # two tiles at a time hide more latency
        yield replace(layout, depth=2, tiles=2)
