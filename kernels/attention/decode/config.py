"""One point of the tuning space: its launch geometry and its source."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from gpu_advisor.kernels.attention.shape import CACHE_TYPES, AttentionShape
from gpu_advisor.kernels.sizes import KIB, ceil_div, power_of_two_above, round_up
from gpu_advisor.kernels.sources import assemble

Variant = Literal["portable", "packed-fp16", "dp4a", "tensor-core"]
"""The first three are one kernel, and differ in how they multiply Q by K."""

MERGE_THREADS, MERGE_LOADS = 64, 17
TILE = 16
UNIT_THREADS = 256
"""Of the tensor-core kernel, on each compute unit: more gained nothing on an H100."""
_SHAPE_DEFINES = (
    "heads",
    "kv_heads",
    "head_size",
    "value_size",
    "queries",
    "window",
    "page",
    "causal",
    "mask",
    "soft_cap",
    "sinks",
    "strided",
)
_PRODUCTS = ("portable", "packed-fp16", "dp4a")


@dataclass(frozen=True)
class DecodeConfig:
    variant: Variant
    splits: int
    columns: int
    """Queries of each KV head that one work-group serves."""
    teams: int
    """Parts of a work-group that take different tokens."""
    depth: int
    """How much is in flight: stages of a team's ring (tensor-core), or else tokens in each thread."""
    band: int = 1
    """KV heads in each work-group."""
    slices: int = 1
    """Warps that share a head's elements."""
    crews: int = 1
    """Warps that share a head's columns."""
    tiles: int = 1
    """Of 16 tokens, in each stage."""

    def __str__(self) -> str:
        counts = (f"{name} {value}" for name, value in vars(self).items() if name != "variant" and value != 1)
        return ", ".join([self.variant, *counts])


class Geometry(NamedTuple):
    grid: tuple[int, int, int]
    threads: int
    shared_bytes: int
    unit_shared_bytes: int
    """To set aside on each compute unit. Without room for the merge to start early, a call took 2 us longer."""
    span: int
    """Tokens that a work-group takes at a time."""
    workspace_bytes: int
    merge_groups: int
    merge_lanes: int


def geometry(shape: AttentionShape, config: DecodeConfig) -> Geometry:
    if config.variant == "tensor-core":
        threads, span = (
            32 * config.teams * config.band * config.crews * config.slices,
            config.teams * config.tiles * TILE,
        )
        table = config.band * config.columns * (shape.head_size + 16) * 2
        ring = max(config.depth * stage_bytes(shape, config), round_up(table, 128))
        scores = config.tiles * column_tiles(config) * threads * 16 if config.slices > 1 else 0
        shared = config.teams * ring + table + scores
    else:
        threads, span, shared = config.teams * shape.head_size // 8, config.teams * config.depth, 0
    merge_lanes = min(power_of_two_above(ceil_div(config.splits, MERGE_LOADS)), 32)
    return Geometry(
        grid=(shape.kv_heads // config.band * ceil_div(shape.columns, config.columns), config.splits, shape.batch),
        threads=threads,
        shared_bytes=shared,
        unit_shared_bytes=shared and max(1, UNIT_THREADS // threads) * (shared + KIB) + 8 * KIB,
        span=span,
        workspace_bytes=shape.rows * config.splits * (2 * shape.value_size + 4),
        merge_groups=ceil_div(shape.rows * shape.value_size // 8 * merge_lanes, MERGE_THREADS),
        merge_lanes=merge_lanes,
    )


def tolerance(shape: AttentionShape, config: DecodeConfig) -> float:
    """Of a row of the output: four roundings to f16, or as many again where the dot product is summed in it."""
    if "bf16" in (shape.k_type, shape.v_type, shape.io_type):  # three bits fewer
        return 1.6e-2
    return 4e-3 if config.variant == "packed-fp16" else 2e-3


def stage_bytes(shape: AttentionShape, config: DecodeConfig) -> int:
    tokens = config.tiles * TILE
    mask = round_up(2 * shape.queries * tokens, 128) if shape.mask else 0
    return tokens * sum(round_up(config.band * size, 16) for size in shape.head_bytes) + mask


def column_tiles(config: DecodeConfig) -> int:
    """The tiles of 8 columns that each warp holds."""
    return ceil_div(ceil_div(config.columns, 8), config.crews)


def split_source(shape: AttentionShape, config: DecodeConfig) -> str:
    """The lengths, the batch and the splits are given at launch, so they do not change it."""
    return _source(shape, config, split=True, merge=False)


def merge_source(shape: AttentionShape, config: DecodeConfig) -> str:
    """Apart from the other, so that trying split factors compiles only this. Many shapes share one."""
    partials = "bf16" if shape.v_type == "bf16" else "f16"
    plain = AttentionShape(
        shape.heads, 1, shape.value_size, 0, v_type=partials, sinks=shape.sinks, io_type=shape.io_type
    )
    return _source(plain, DecodeConfig("portable", config.splits, 1, 1, 1), split=False, merge=True)


def sources(shape: AttentionShape, configs: Iterable[DecodeConfig]) -> set[str]:
    return {make(shape, config) for config in configs for make in (split_source, merge_source)}


def source(shape: AttentionShape, config: DecodeConfig) -> str:
    """Both kernels in one text."""
    return _source(shape, config, split=True, merge=True)


def _source(shape: AttentionShape, config: DecodeConfig, *, split: bool, merge: bool) -> str:
    launch, files = geometry(shape, config), ["halves.h", "attention/common.cu", "attention/decode/grid.cu"]
    numbers: dict[str, object] = {
        **{name: int(getattr(shape, name)) for name in _SHAPE_DEFINES},
        "k_type": CACHE_TYPES.index(shape.k_type),
        "v_type": CACHE_TYPES.index(shape.v_type),
        "io_type": shape.io_type.upper(),
        "latent": int(shape.latent > 0),
        **{name: value for name, value in vars(config).items() if name not in ("variant", "splits")},
    }
    if split and config.variant == "tensor-core":
        numbers |= {"threads": launch.threads, "shared_bytes": launch.shared_bytes}
        files += ["ptx.h", "attention/decode/tile.h", "attention/decode/tensor_core.cu"]
    elif split:
        numbers |= {"threads": launch.threads, "products": _PRODUCTS.index(config.variant)}
        files += ["packed.h", "attention/octet.h", "attention/decode/products.h", "attention/decode/portable.cu"]
    if merge:
        numbers |= {"splits": config.splits, "merge_threads": MERGE_THREADS, "merge_lanes": launch.merge_lanes}
        numbers["most_merge_loads"] = MERGE_LOADS
        files.append("attention/merge.cu")
    defines = {name.upper(): value for name, value in numbers.items()}
    return assemble(*(f"kernels/{name}" for name in files), defines=defines)
