"""The type that a server computes in, and what its quantised matrices need of a card."""

from collections.abc import Iterable
from typing import NamedTuple

from gpu_advisor.kernels.gpu import Gpu
from gpu_advisor.rules.model import Dtype, Model
from gpu_advisor.rules.paged.settings import Settings
from gpu_advisor.rules.paged.shards import Storage
from gpu_advisor.rules.versions import Version

DTYPES: dict[str, Dtype] = {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "half": "f16", "float": "f32"}
DTYPE_NAMES: dict[Dtype, str] = {"f16": "float16", "bf16": "bfloat16", "f32": "float32"}
OVERFLOWS_F16 = ("gemma2", "gemma3", "gemma3_text", "glm4")
_ONLINE = {
    "fp8": ("fp8", 8.0),
    "fp8_per_tensor": ("fp8", 8.0),
    "fp8_per_block": ("fp8", 8.0),
    "fp8_per_channel": ("fp8", 8.0),
    "mxfp8": ("fp8", 8.25),
    "int8_per_channel_weight_only": ("int8", 8.0),
    "bitsandbytes": ("int4", 4.5),
}
"""The methods that quantise a plain checkpoint as they load it: the type, and its bits with the scales."""


class Need(NamedTuple):
    """The least compute capability for a quantisation. The first row that applies holds."""

    type: str | None
    least_sm: int
    before: str | None = None
    method: str | None = None
    experts: bool = False


class Precision(NamedTuple):
    storage: Storage
    type: str | None
    """Of the quantised matrices."""
    activation_bits: int | None
    least_sm: int

    def gain(self, gpu: Gpu) -> float | None:
        """Over 16-bit arithmetic, where the card multiplies in the quantised type. None where it is unpacked first."""
        if not self.activation_bits or self.activation_bits > 8:
            return None
        if self.type in ("nvfp4", "mxfp4"):
            return 3.0 if gpu.sm >= 100 else None
        return 1.6 if has_fp8(gpu) or (self.type == "int8" and gpu.has_matrix) else None


def has_bf16(gpu: Gpu) -> bool:
    return not gpu.sm or gpu.sm >= 80


def has_fp8(gpu: Gpu) -> bool:
    return gpu.sm >= 89 or gpu.arch.startswith(("gfx94", "gfx95", "gfx12"))


def natural_dtype(model: Model, gpu: Gpu) -> Dtype:
    """What --dtype auto gives."""
    if has_bf16(gpu):
        return "f16" if model.checkpoint.dtype == "f16" else "bf16"
    return "f32" if model.model_type in OVERFLOWS_F16 else "f16"


def pinned_dtype(model: Model, gpu: Gpu) -> str:
    """What a recommendation writes. AMD's 4-bit kernels have long been for float16 only."""
    halved = not gpu.sm and model.checkpoint.method in ("awq", "gptq") and model.model_type not in OVERFLOWS_F16
    return DTYPE_NAMES["f16" if halved else natural_dtype(model, gpu)]


def _mxfp4_tile(gpu: Gpu) -> tuple[int, int]:
    """Hopper takes Triton's kernels, the data centre's Blackwell and AMD their makers' own, and the rest Marlin."""
    return 256, 64 if gpu.sm == 90 else 256 if not gpu.sm or 100 <= gpu.sm < 120 else 128


def precision(model: Model, gpu: Gpu, settings: Settings, needs: Iterable[Need], version: Version) -> Precision:
    checkpoint, automatic = model.checkpoint, natural_dtype(model, gpu)
    if not has_bf16(gpu) and not version.within(settings.syntax.narrows_since):
        is_its_own = not (checkpoint.method and model.weights_asked)  # a type that was only named says nothing of it
        automatic = "bf16" if checkpoint.dtype == "bf16" and is_its_own else "f16"
    dtype = DTYPES.get(settings.choice("dtype", ("auto", *DTYPES), "auto")) or automatic
    kind, bits, activations = checkpoint.type, None, checkpoint.activation_bits
    if not checkpoint.method and (online := _ONLINE.get(settings.text("quantization") or "")):
        kind, bits = online
        activations = 8 if kind == "fp8" else None
    applying = (
        need.least_sm
        for need in needs
        if kind
        and need.type in (None, kind)
        and need.method in (None, checkpoint.method)
        and version.within(None, need.before)
        and (not need.experts or model.experts)
    )
    return Precision(Storage(dtype, bits, _mxfp4_tile(gpu)), kind, activations, next(applying, 0))
