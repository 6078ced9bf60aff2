"""The settings that only SGLang has."""

from dataclasses import dataclass

from gpu_advisor.kernels.gpu import Gpu
from gpu_advisor.rules.model import Dtype, Model, Recurrent
from gpu_advisor.rules.paged import kv_types
from gpu_advisor.rules.paged.server import Setup, SplitKnob
from gpu_advisor.rules.sglang.releases import Traits

SPLITS_FLAG = "triton-attention-num-kv-splits"
STRATEGY_FLAG = "mamba-scheduler-strategy"
RADIX_SLOTS = 3
"""The state slots that the radix cache takes for a request."""


def drafts_need_tracking(model: Model, gpu: Gpu, release: Traits) -> bool:
    """On ROCm, which cannot track states, the engine turns the radix cache off instead."""
    is_qwen = (model.model_type or "").startswith(("qwen3_next", "qwen3_5"))
    return release.drafts_need_tracking and bool(gpu.sm) and is_qwen


def drafting_flags(model: Model, gpu: Gpu, release: Traits, tokens: int) -> dict[str, object]:
    flags: dict[str, object] = {
        "speculative-algorithm": "EAGLE",
        "speculative-num-steps": tokens,
        "speculative-eagle-topk": 1,
        "speculative-num-draft-tokens": tokens + 1,
    }
    return flags | ({STRATEGY_FLAG: "extra_buffer"} if drafts_need_tracking(model, gpu, release) else {})


@dataclass(frozen=True, kw_only=True)
class SglangSetup(Setup):
    traits: Traits
    backend: str
    page: int
    prefill_graphs: int
    most_tokens: int | None
    window_ratio: float | None
    """Of the window layers' pool to the full layers'. None where all layers keep every token."""
    state_dtype: Dtype
    state_ratio: float
    """Of the memory for recurrent state to that for keys and values."""
    state_slots: int | None
    """If they are given."""
    slots_per_request: int

    @property
    def split_knob(self) -> SplitKnob | None:
        """On ROCm, and for latent attention, the engine overrides it."""
        if self.backend != "triton" or not self.gpu.sm or self.census.is_latent:
            return None
        return SplitKnob(f"--{SPLITS_FLAG}", 8, self.settings.integer(SPLITS_FLAG, 0), self.settings.span(SPLITS_FLAG))

    @property
    def lacks_fp8_kernel(self) -> bool:
        e4m3 = any(kernel.kv_type.family == "e4m3" for kernel in self.kernels.values())
        return e4m3 and self.backend == "triton" and 0 < self.gpu.sm < 89

    def drafting_flags(self, tokens: int) -> dict[str, object]:
        flags = drafting_flags(self.model, self.gpu, self.traits, tokens)
        has_radix = self.slots_per_request >= RADIX_SLOTS
        return {key: value for key, value in flags.items() if has_radix or key != STRATEGY_FLAG}

    def state_bytes(self, mixer: Recurrent) -> int:
        convolution = kv_types.convolution_bytes(mixer, self.dtype, self.parallel)
        return convolution + kv_types.matrix_bytes(mixer, self.state_dtype, self.parallel)
