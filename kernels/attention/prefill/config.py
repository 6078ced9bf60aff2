"""One point of the tuning space: its launch geometry and its source."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from gpu_advisor.kernels.attention import merge
from gpu_advisor.kernels.attention.launch import SPLIT_PARAMETERS, Launch, Launches
from gpu_advisor.kernels.attention.prefill.wgmma import products
from gpu_advisor.kernels.attention.shape import AttentionShape
from gpu_advisor.kernels.attention.source import specialised
from gpu_advisor.kernels.sizes import MIB, ceil_div, round_up

Variant = Literal["portable", "tensor-core", "hopper"]

SURVEY_THREADS, SURVEY_WORDS = 256, 32
_SECTION = 256
_SIGNAL_BYTES = 32
_ALL_SHARED_BYTES = MIB
_PRODUCTS_GO_HERE = "// wgmma.py puts the products here.\n"
_SPLIT_PARAMETERS = SPLIT_PARAMETERS | {
    "sinks": "Q",
    "out": "Q",
    "batch": "i",
    "queries": "i",
    "splits": "i",
    "out_scale": "f",
}
_SURVEY_PARAMETERS = {
    name: _SPLIT_PARAMETERS[name]
    for name in ("mask", "lengths", "workspace", "mask_stride", "every_length", "queries", "splits")
}


@dataclass(frozen=True)
class PrefillConfig:
    variant: Variant
    splits: int
    rows: int
    """Queries of one KV head's heads that a work-group takes at a time."""
    keys: int
    """Tokens in a tile."""
    threads: int
    stages: int = 1
    """Tiles of K, and of V, in shared memory."""
    groups: int = 0
    """Work-groups that share out the items, or 0 for one each."""

    def __str__(self) -> str:
        counts = (f"{name} {value}" for name, value in vars(self).items() if name != "variant" and value > 1)
        return ", ".join([self.variant, *counts])


class Geometry(NamedTuple):
    groups: int
    shared_bytes: int
    survey_groups: int
    """For each sequence. Without a mask there is no survey."""
    workspace_bytes: int


def geometry(shape: AttentionShape, config: PrefillConfig, mask_stride: int | None = None) -> Geometry:
    """The mask's stride defaults to the least that the shape's length allows."""
    row_tiles = ceil_div(shape.columns, config.rows)
    items = shape.batch * shape.kv_heads * row_tiles * config.splits
    words = round_up(shape.length if mask_stride is None else mask_stride, config.keys) // 16 * shape.mask
    partials = merge.partial_bytes(shape, config.splits) if config.splits > 1 else 0
    return Geometry(
        groups=min(items, config.groups or items),
        shared_bytes=shared_bytes(shape, config),
        survey_groups=row_tiles * ceil_div(words, SURVEY_WORDS),
        workspace_bytes=partials + 4 * shape.batch * row_tiles * words,
    )


def launches(shape: AttentionShape, config: PrefillConfig, mask_stride: int | None = None) -> Launches:
    at, text = geometry(shape, config, mask_stride), split_source(shape, config)
    survey = Launch("prefill_survey", text, _SURVEY_PARAMETERS, (at.survey_groups, shape.batch, 1), SURVEY_THREADS)
    room = at.shared_bytes, at.shared_bytes and _ALL_SHARED_BYTES
    each = [survey] * (at.survey_groups > 0)
    each.append(Launch("prefill_split", text, _SPLIT_PARAMETERS, (at.groups, 1, 1), config.threads, *room))
    if config.splits > 1:
        each.append(merge.launch(shape, config.splits))
    counts = {"batch": shape.batch, "queries": shape.queries, "splits": config.splits, "rows": shape.rows}
    return Launches(each, at.workspace_bytes, counts)


def shared_bytes(shape: AttentionShape, config: PrefillConfig) -> int:
    """That which is asked for at launch. The portable variant's is static."""
    if config.variant == "portable":
        return 0
    tiles = (config.rows + 2 * config.stages * config.keys) * 2 * round_up(shape.head_size, 64)
    staging = [
        0 if kind in ("f16", "bf16") else config.keys * round_up(size + (kind == "fp8"), 16)
        for kind, size in zip((shape.k_type, shape.v_type), shape.head_bytes, strict=True)
    ]
    return tiles + (sum(staging) + 2 * config.stages * _SIGNAL_BYTES if config.variant == "hopper" else max(staging))


def split_source(shape: AttentionShape, config: PrefillConfig) -> str:
    """With the survey. The queries, the lengths, the batch and the splits are given at launch."""
    return _source(shape, config, {})


def source(shape: AttentionShape, config: PrefillConfig) -> str:
    """Every kernel of a call in one text."""
    if config.splits == 1:
        return split_source(shape, config)
    return _source(shape, config, merge.numbers(config.splits), merge.FILE)


def _source(shape: AttentionShape, config: PrefillConfig, more: dict[str, int], *last: str) -> str:
    numbers = {"rows": config.rows, "keys": config.keys, "threads": config.threads, "section": _SECTION, **more}
    files = ["attention/prefill/items.cu"]
    if shape.mask:
        numbers |= {"survey_threads": SURVEY_THREADS, "survey_words": SURVEY_WORDS}
        files.append("attention/prefill/survey.cu")
    if config.variant == "portable":
        return specialised(shape, numbers, *files, "attention/octet.h", "attention/prefill/portable.cu", *last)
    numbers |= {"stages": config.stages, "shared_bytes": shared_bytes(shape, config)}
    files += ["ptx.h", "attention/prefill/tiles.h", "attention/prefill/softmax.h"]
    if config.variant == "tensor-core":
        return specialised(shape, numbers, *files, "attention/prefill/tensor_core.cu", *last)
    text = specialised(shape, numbers, *files, "hopper.h", "attention/prefill/hopper.cu", *last)
    keys = products("multiply_keys", config.keys, brain=shape.k_type == "bf16", transposed=False)
    values = products("multiply_values", round_up(shape.head_size, 64), brain=shape.v_type == "bf16", transposed=True)
    return text.replace(_PRODUCTS_GO_HERE, keys + values)
