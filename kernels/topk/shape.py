"""The problem that the top-k kernel is specialised for, how a card shares out a row, and the source."""

from dataclasses import dataclass, replace
from typing import Literal

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.kernels.gpu import Gpu
from gpu_advisor.kernels.sizes import ceil_div, power_of_two_above
from gpu_advisor.kernels.sources import assemble

KERNEL = "topk_select"
MOST_WIDTH, MOST_K, MOST_ROWS = 131072, 8192, 2**20
"""The counts of a row's live and taken entries share 32 bits."""
_MOST_PARTS = 8
_LEAST_SHARE, _MOST_SHARE = 1024, 16384
"""Entries in the registers of one work-group."""
_TILE = 4096
"""A longer row is sifted. It holds the sample of the widest, and what sifting leaves for a k of 2,048."""


@dataclass(frozen=True)
class TopKShape:
    rows: int
    """To choose the launch for. The kernel takes any number."""
    width: int
    k: int = 2048

    def __post_init__(self) -> None:
        limits = {"rows": (self.rows, MOST_ROWS), "a width": (self.width, MOST_WIDTH), "a k": (self.k, MOST_K)}
        for name, (value, most) in limits.items():
            if not 1 <= value <= most:
                raise AdvisorError(f"the top-k kernel takes {name} from 1 to {most:,}, not {value:,}")

    def __str__(self) -> str:
        return f"the best {self.k:,} of {self.width:,} candidates, {self.rows:,} row{'s' * (self.rows > 1)}"


@dataclass(frozen=True)
class TopKConfig:
    variant: Literal["registers", "portable", "sifted"]
    threads: int
    each: int
    """Entries that a thread holds at once."""
    parts: int = 1
    """Work-groups for each row."""

    def __str__(self) -> str:
        return f"{self.variant}, {self.parts} x {self.threads} threads"

    def grid(self, shape: TopKShape) -> tuple[int, int, int]:
        return shape.rows * self.parts, 1, 1

    def largest(self) -> TopKShape:
        width = self.threads * self.each * self.parts if self.variant == "registers" else MOST_WIDTH
        return TopKShape(MOST_ROWS, width, MOST_K)


def candidates(shape: TopKShape, gpu: Gpu) -> list[TopKConfig]:
    """Each that the card may run at this width, from the most parts down, and a portable one last."""
    room, configs = power_of_two_above(shape.width), []
    if gpu.backend != "opencl":
        parts = min(_MOST_PARTS, ceil_div(room, _LEAST_SHARE)) if gpu.sm >= 90 else 1
        while parts and (share := room // parts) <= _MOST_SHARE:
            threads = 256 if share <= 4096 else 512  # every warp repeats the search of the histogram
            configs.append(TopKConfig("registers", threads, ceil_div(share, threads), parts))
            parts //= 2
    portable = _in_tiles(min(room, _TILE), gpu)
    return [*configs, portable if room <= _TILE else replace(portable, variant="sifted")]


def baseline(shape: TopKShape, gpu: Gpu) -> TopKConfig:
    """Of the third of the five launches. It searches a whole row, so its tile is as large as can be."""
    return _in_tiles(power_of_two_above(shape.width), gpu)


def _in_tiles(tile: int, gpu: Gpu) -> TopKConfig:
    """Other makers' OpenCL may take no more than 256 threads."""
    threads = 1024 if (gpu.backend != "opencl" or gpu.sm) and tile >= _TILE else 256
    return TopKConfig("portable", threads, min(16, ceil_div(tile, threads)))


def chosen(shape: TopKShape, gpu: Gpu) -> TopKConfig:
    """A row is spread over as many compute units as the other rows leave it.

    The largest clusters pack badly: on an H100, 16 rows in 8 parts take a tenth longer than in 4.
    """
    *held, portable = candidates(shape, gpu)
    fitting = (c for c in held if shape.rows * c.parts <= gpu.compute_units // (2 if c.parts == _MOST_PARTS else 1))
    return next(fitting, held[-1] if held else portable)


def source(config: TopKConfig) -> str:
    if config.variant == "registers":
        return _assemble(config, 9, "cluster.h", "registers.cu")
    return _assemble(config, 10, "cutoff.cu", "portable.cu")


def baseline_source(config: TopKConfig) -> str:
    return _assemble(config, 11, "cutoff.cu", "five_launches.cu")


def _assemble(config: TopKConfig, bin_bits: int, *files: str) -> str:
    launch = {"THREADS": config.threads, "EACH": config.each, "PARTS": config.parts}
    defines = launch | {"BIN_BITS": bin_bits, "MOST_WIDTH": MOST_WIDTH, "SIFTED": int(config.variant == "sifted")}
    barriers = ["kernels/hopper.h"] if config.parts > 1 else []
    return assemble(*barriers, *(f"kernels/topk/{file}" for file in ("warp.h", "common.cu", *files)), defines=defines)
