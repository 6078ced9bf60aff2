"""One point of the tuning space: its launch geometry and its source."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from gpu_advisor.kernels.attention import merge
from gpu_advisor.kernels.attention.cards import UNIT_THREADS
from gpu_advisor.kernels.attention.launch import SPLIT_PARAMETERS, Launch, Launches
from gpu_advisor.kernels.attention.shape import AttentionShape
from gpu_advisor.kernels.attention.source import specialised
from gpu_advisor.kernels.sizes import KIB, ceil_div, round_up

Variant = Literal["portable", "packed-fp16", "dp4a", "tensor-core"]
"""The first three are one kernel, and differ in how they multiply Q by K."""

TILE = 16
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
    return Geometry(
        grid=(shape.kv_heads // config.band * ceil_div(shape.columns, config.columns), config.splits, shape.batch),
        threads=threads,
        shared_bytes=shared,
        unit_shared_bytes=shared and max(1, UNIT_THREADS // threads) * (shared + KIB) + 8 * KIB,
        span=span,
    )


def launches(shape: AttentionShape, config: DecodeConfig) -> Launches:
    at = geometry(shape, config)
    sizes = at.grid, at.threads, at.shared_bytes, at.unit_shared_bytes
    split = Launch("decode_split", split_source(shape, config), SPLIT_PARAMETERS, *sizes)
    each = [split, merge.launch(shape, config.splits)]
    return Launches(each, merge.partial_bytes(shape, config.splits), {"rows": shape.rows})


def stage_bytes(shape: AttentionShape, config: DecodeConfig) -> int:
    tokens = config.tiles * TILE
    mask = round_up(2 * shape.queries * tokens, 128) if shape.mask else 0
    return tokens * sum(round_up(config.band * size, 16) for size in shape.head_bytes) + mask


def column_tiles(config: DecodeConfig) -> int:
    """The tiles of 8 columns that each warp holds."""
    return ceil_div(ceil_div(config.columns, 8), config.crews)


def split_source(shape: AttentionShape, config: DecodeConfig) -> str:
    """The lengths, the batch and the splits are given at launch, so they do not change it."""
    return _source(shape, config, {})


def source(shape: AttentionShape, config: DecodeConfig) -> str:
    """Both kernels in one text."""
    return _source(shape, config, merge.numbers(config.splits), merge.FILE)


def _source(shape: AttentionShape, config: DecodeConfig, more: dict[str, int], *last: str) -> str:
    at = geometry(shape, config)
    numbers = {name: value for name, value in vars(config).items() if name not in ("variant", "splits")}
    numbers |= {"queries": shape.queries, "threads": at.threads, **more}
    if config.variant == "tensor-core":
        numbers["shared_bytes"] = at.shared_bytes
        files = ["ptx.h", "attention/decode/tile.h", "attention/decode/tensor_core.cu"]
    else:
        numbers["products"] = _PRODUCTS.index(config.variant)
        files = ["packed.h", "attention/octet.h", "attention/decode/products.h", "attention/decode/portable.cu"]
    return specialised(shape, numbers, "attention/decode/grid.cu", *files, *last)
