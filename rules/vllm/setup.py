"""The settings that only vLLM has."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

from gpu_advisor.kernels.leapquant.layout import BlobLayout
from gpu_advisor.rules.model import Attention, DeltaNet, Dtype, Recurrent
from gpu_advisor.rules.paged import kv_types
from gpu_advisor.rules.paged.server import Setup, SplitKnob, StateStep
from gpu_advisor.rules.paged.settings import entry
from gpu_advisor.rules.versions import Version
from gpu_advisor.rules.vllm.backends import Selection
from gpu_advisor.rules.vllm.releases import Traits

SPLITS_KEY = "flash_attn_max_num_splits_for_cuda_graph"


def drafting_flags(version: Version, tokens: int) -> dict[str, object]:
    config = {"method": "mtp" if version.since("0.11") else "deepseek_mtp", "num_speculative_tokens": tokens}
    return {"speculative-config": json.dumps(config, separators=(",", ":"))}


@dataclass(frozen=True, kw_only=True)
class VllmSetup(Setup):
    traits: Traits
    selections: Mapping[Attention, Selection]
    plain_layers: frozenset[int]
    """Those whose cache stays in the model's type, where the others of their shape are quantised."""
    block: int
    """Before a hybrid's pages are aligned."""
    fits_context: bool
    """--max-model-len auto."""
    utilisation: float
    extensible: bool
    pool_bytes: int | None
    pool_blocks: int | None
    counts_graphs: bool
    full_graphs: bool
    chunked: bool
    clip_tokens: int
    """Of the largest video or image that a step must hold whole."""
    reserves_prompt: bool
    """A request enters only if its whole prompt fits."""
    watermark: float
    """The share of the blocks that a request must leave free to enter."""
    caches_prefixes: bool
    batches_in_flight: int
    groups_windows: bool
    convolution_dtype: Dtype
    state_dtype: Dtype
    leapquant_window: int | None = None
    packs_states: bool = False
    """State pages are not padded to the attention page."""

    @property
    def checkpoints_delta_net(self) -> bool:
        """With prefix caching, its prefill saves the state at a block's edge from inside one pass."""
        by_flashinfer = self.gpu.sm >= 90 and self.settings.text("gdn-prefill-backend") != "triton"
        return self.traits.checkpoints_state and (by_flashinfer or self.traits.checkpoints_on_any_card)

    @property
    def split_knob(self) -> SplitKnob | None:
        """FlashAttention 3 has one, for its full graphs."""
        flash = any(kernel.backend in ("FLASH_ATTN", "FLASH_ATTN_MLA") for kernel in self.kernels.values())
        applies = flash and self.gpu.sm == 90 and self.full_graphs and self.settings.has("attention-config")
        if not applies:
            return None
        given = entry(self.settings.table("attention-config"), SPLITS_KEY, int)
        return SplitKnob(f"--attention-config.{SPLITS_KEY}", 32, given, self.settings.span("attention-config"))

    def drafting_flags(self, tokens: int) -> dict[str, object]:
        return drafting_flags(self.settings.version, tokens)

    def blob(self, mixer: Recurrent) -> BlobLayout | None:
        if not (self.leapquant_window and isinstance(mixer, DeltaNet)):
            return None
        return BlobLayout(self.leapquant_window, self.drafted, key_size=mixer.key_size, value_size=mixer.value_size)

    def state_bytes(self, mixer: Recurrent) -> int:
        convolution = kv_types.convolution_bytes(mixer, self.convolution_dtype, self.parallel, self.drafted)
        if isinstance(mixer, DeltaNet) and (blob := self.blob(mixer)):
            return convolution + mixer.value_heads // self.parallel.attention * blob.bytes
        return convolution + kv_types.matrix_bytes(mixer, self.state_dtype, self.parallel)

    def state_step(self, mixer: Recurrent, tokens: int) -> StateStep:
        """A blob is only appended to. Unpacking and replaying it are fitted to the fork's timings of its kernels."""
        return StateStep(3 * self.state_bytes(mixer), 3) if self.blob(mixer) else super().state_step(mixer, tokens)
