"""vLLM's releases, and what changed in them."""

import functools
from typing import NamedTuple

from gpu_advisor.rules.paged.history import dated, first_releases, in_force
from gpu_advisor.rules.paged.precision import Need
from gpu_advisor.rules.versions import Releases, Version

_DAYS = """
0.8.3 2025-04-06    0.8.4 2025-04-14    0.8.5 2025-04-28    0.9 2025-05-27      0.9.2 2025-07-07    0.10 2025-07-24
0.10.1 2025-08-18   0.10.2 2025-09-13   0.11 2025-10-03     0.11.1 2025-11-18   0.12 2025-12-03     0.13 2025-12-19
0.14 2026-01-18     0.15 2026-01-29     0.16 2026-02-25     0.17 2026-03-06     0.18 2026-03-20     0.19 2026-04-03
0.20 2026-04-27     0.21 2026-05-15     0.22 2026-05-29     0.23 2026-06-15     0.24 2026-06-29     0.25 2026-07-11
0.26 2026-07-25     0.27 2026-08-10     0.28 2026-08-25     0.29 2026-09-09     0.30 2026-09-22     0.31 2026-10-03
0.32 2026-10-17     0.33 2026-11-01     0.34 2026-11-16     0.35 2026-12-08     0.36 2026-12-24
"""
RELEASES = Releases(dated(_DAYS))

_ADDED_MODELS = {
    "0.8.4": "qwen3 qwen3_moe glm4",
    "0.9": "granitemoehybrid",
    "0.9.1": "nemotron_h",
    "0.10": "glm4_moe",
    "0.10.1": "gpt_oss",
    "0.10.2": "qwen3_next seed_oss",
    "0.11": "qwen3_vl qwen3_vl_moe deepseek_v32",
    "0.11.1": "minimax_m2",
    "0.17": "qwen3_5 qwen3_5_moe",
    "0.19": "gemma4",
    "0.29": "qwen4_exp",
}
MODEL_TYPES = first_releases(RELEASES, _ADDED_MODELS)
AMD_TARGETS = ("gfx90a", "gfx94", "gfx95", "gfx110", "gfx115", "gfx120")
NEEDS = (
    Need("fp8", 89, before="0.9", experts=True),
    Need("fp8", 80, before="0.14"),
    Need("nvfp4", 100, before="0.9"),
    Need("nvfp4", 80, before="0.14"),
    Need("mxfp4", 80),
    Need("fp8", 80, method="modelopt"),
    Need(None, 60, method="gptq"),
    Need(None, 80, before="0.14", method="compressed-tensors"),
    Need(None, 75),
)


class Traits(NamedTuple):
    """Those of the oldest release."""

    least_sm: int = 70
    has_first_engine: bool = True
    """It takes over on cards before Ampere, and does not chunk a prompt of up to 32K."""
    counts_whole_card: bool = True
    """The context and other processes come out of the budget. Afterwards they only trip a check."""
    utilisation: float = 0.9
    extensible: bool = False
    counts_graphs: bool = False
    logit_bytes: float = 37.8
    """At the sampler's peak, for each sequence and each token of the vocabulary."""
    retained_mib: tuple[int, int] = (130, 0)
    """Outside PyTorch or kept by it after the profile: a fixed part, and one for 8,192 batched tokens."""
    keeps_expert_workspace: bool = False
    always_multicasts: bool = False
    """Between two cards as well."""
    step_tokens_from_160_gib: int = 8192
    graph_step: int = 8
    """Between the captured sizes above 256."""
    block: int = 16
    largest_block: int | None = 128
    groups_windows: bool = False
    groups_chunks: bool = False
    group_ratio: float = 1
    windows_in_flight: bool = False
    logs_by_request: bool = False
    null_block: bool = False
    asynchronous: bool = False
    hybrids_cache_prefixes: bool = False
    aligns_states: bool = False
    block_within_step: bool = False
    state_block_per_sequence: bool = False
    checkpoints_state: bool = False
    checkpoint_grid: int = 1
    checkpoints_on_any_card: bool = False
    yarn_multiplies: bool = True
    whole_clips: bool = False
    """A video or an image whose tokens attend both ways is not chunked."""
    whole_clips_on_rocm: bool = False
    step_holds_clip: bool = False
    """The default step is raised to hold one."""
    mtp_in_pipeline: bool = True
    checks_stages_apart: bool = True
    """Otherwise the poorest stage of a pipeline must have room for a request in all the layers."""


_CHANGES: dict[str, dict[str, object]] = {
    "0.9.1": {"counts_whole_card": False, "groups_windows": True},
    "0.11": {"has_first_engine": False},
    "0.11.1": {"largest_block": 256, "graph_step": 16, "always_multicasts": True},
    "0.12": {"group_ratio": 1.25},
    "0.13": {"keeps_expert_workspace": True},
    "0.14": {"asynchronous": True, "groups_chunks": True, "checks_stages_apart": False},
    "0.15": {"aligns_states": True},
    "0.16": {"mtp_in_pipeline": False},
    "0.17": {"logit_bytes": 14.2, "retained_mib": (250, 0), "block_within_step": True, "checks_stages_apart": True},
    "0.18": {"group_ratio": 1.5, "largest_block": None},
    "0.20": {
        "utilisation": 0.92,
        "counts_graphs": True,
        "state_block_per_sequence": True,
        "least_sm": 75,
        "whole_clips": True,
    },
    "0.21": {"logs_by_request": True},
    "0.22": {"step_holds_clip": True},
    "0.26": {"windows_in_flight": True},
    "0.27": {"block_within_step": False},
    "0.28": {
        "hybrids_cache_prefixes": True,
        "step_tokens_from_160_gib": 16384,
        "logit_bytes": 7,
        "retained_mib": (200, 600),
    },
    "0.29": {"null_block": True},
    "0.30": {"yarn_multiplies": False, "whole_clips_on_rocm": True, "mtp_in_pipeline": True},
    "0.32": {"checkpoints_state": True},
    "0.33": {"checkpoint_grid": 64},
    "0.34": {"block": 64, "extensible": True, "checkpoints_on_any_card": True},
}


@functools.cache
def traits(version: Version) -> Traits:
    return Traits(**in_force(_CHANGES, version))
