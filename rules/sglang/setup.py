"""The settings that only SGLang has."""

from dataclasses import dataclass

from gpu_advisor.rules.model import Dtype, Recurrent
from gpu_advisor.rules.paged import kv_types
from gpu_advisor.rules.paged.server import Setup, SplitKnob
from gpu_advisor.rules.sglang.releases import Traits

SPLITS_FLAG = "triton-attention-num-kv-splits"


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

    def state_bytes(self, mixer: Recurrent) -> int:
        convolution = kv_types.convolution_bytes(mixer, self.dtype, self.parallel)
        return convolution + kv_types.matrix_bytes(mixer, self.state_dtype, self.parallel)
