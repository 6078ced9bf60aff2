"""SGLang's releases, and what changed in them."""

import functools
import math
from typing import Literal, NamedTuple

from gpu_advisor.rules.paged.history import dated, first_releases, in_force
from gpu_advisor.rules.paged.precision import Need
from gpu_advisor.rules.paged.server import Code
from gpu_advisor.rules.versions import Releases, Version

_DAYS = """
0.4.5 2025-04-07    0.4.6 2025-04-27    0.4.7 2025-06-10    0.4.8 2025-06-24    0.4.9 2025-07-06    0.4.10 2025-07-31
0.5.1 2025-08-23    0.5.2 2025-09-11    0.5.3 2025-10-06    0.5.4 2025-10-24    0.5.5 2025-11-06    0.5.6 2025-12-03
0.5.7 2026-01-01    0.5.8 2026-01-23    0.5.9 2026-02-23    0.5.10 2026-04-05   0.5.11 2026-05-07   0.5.12 2026-05-16
0.5.13 2026-06-11   0.5.14 2026-06-26   0.5.15 2026-07-10   0.5.16 2026-07-25   0.5.17 2026-08-08   0.5.18 2026-08-21
0.5.19 2026-09-04   0.5.20 2026-09-18   0.5.21 2026-10-01   0.5.22 2026-10-16   0.5.23 2026-10-30   1.0 2026-12-19
"""
RELEASES = Releases(dated(_DAYS))

_ADDED_MODELS = {
    "0.4.6": "qwen3 qwen3_moe",
    "0.4.10": "glm4_moe",
    "0.5.1": "gpt_oss",
    "0.5.2": "qwen3_next",
    "0.5.3": "qwen3_vl qwen3_vl_moe deepseek_v32",
    "0.5.4": "nemotron_h",
    "0.5.5": "minimax_m2",
    "0.5.9": "qwen3_5 qwen3_5_moe granitemoehybrid",
    "0.5.11": "gemma4",
    "0.5.20": "qwen4_exp",
}
CODE = Code(75, ("gfx94", "gfx95"), first_releases(RELEASES, _ADDED_MODELS))
NEEDS = (
    Need("fp8", 89, before="0.5.2", experts=True),
    Need("fp8", 89, method="modelopt"),
    Need("nvfp4", 100, before="0.5.11"),
    Need(None, 60, method="gptq"),
    Need(None, 75, method="awq"),
    Need("int8", 75),
    Need(None, 80),
)


class Tier(NamedTuple):
    """The defaults for cards below a size."""

    below_gib: float
    chunk: int
    graph_requests: int
    wide_graph_requests: int
    """From a tensor parallelism of 4."""


_SMALL, _LARGE = Tier(20, 2048, 8, 8), (Tier(160, 8192, 256, 512), Tier(math.inf, 16384, 512, 512))


class Traits(NamedTuple):
    """Those of the oldest release."""

    reserve: Literal["by-ranks", "by-card", "by-settings"] = "by-ranks"
    tiers: tuple[Tier, ...] = (Tier(25000 / 1024, 2048, 8, 80), Tier(math.inf, 8192, 160, 160))
    draft_reserve_mib: int = 0
    prefill_graphs: bool = False
    graphs_follow_requests: bool = False
    """Upward as well as downward."""
    splits_windows: bool = False
    evicts_windows: bool = False
    """A running request gives back what has left its window."""
    gemma_splits_windows: bool = False
    tracking_slots: int = 0
    """State slots of a request beyond the radix cache's three."""
    drafts_need_tracking: bool = False
    """A Qwen hybrid that speculates beside the radix cache is refused without them."""
    fp8_sparse_cache: bool = False
    """The default on Blackwell."""


_CHANGES: dict[str, dict[str, object]] = {
    "0.4.8": {
        "reserve": "by-card",
        "draft_reserve_mib": 2048,
        "tiers": (Tier(35, 2048, 8, 80), Tier(160, 8192, 160, 160), Tier(math.inf, 16384, 256, 256)),
    },
    "0.4.9": {"splits_windows": True},
    "0.5.3": {"reserve": "by-settings", "tiers": (_SMALL, Tier(35, 2048, 16, 80), Tier(60, 4096, 32, 160), *_LARGE)},
    "0.5.5": {"tiers": (_SMALL, Tier(35, 2048, 24, 80), Tier(60, 4096, 32, 160), *_LARGE), "fp8_sparse_cache": True},
    "0.5.8": {"evicts_windows": True},
    "0.5.10": {"draft_reserve_mib": 4096, "prefill_graphs": True, "drafts_need_tracking": True},
    "0.5.14": {"draft_reserve_mib": 0, "tracking_slots": 2, "drafts_need_tracking": False},
    "0.5.20": {"tiers": (_SMALL, Tier(35, 4096, 48, 160), Tier(60, 4096, 32, 160), *_LARGE)},
    "1.0": {
        "tiers": (_SMALL, Tier(60, 4096, 128, 160), *_LARGE),
        "graphs_follow_requests": True,
        "gemma_splits_windows": True,
    },
}


@functools.cache
def traits(version: Version) -> Traits:
    return Traits(**in_force(_CHANGES, version))
