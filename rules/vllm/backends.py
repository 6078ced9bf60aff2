"""vLLM's cache types and attention back ends (platforms/cuda.py, platforms/rocm.py, v1/attention/backends/)."""

from collections.abc import Container, Sequence
from typing import Literal, NamedTuple

from gpu_advisor.kernels.gpu import Gpu
from gpu_advisor.rules.model import Attention
from gpu_advisor.rules.paged.kv_types import Kernel, KvType
from gpu_advisor.rules.versions import Version

KV_TYPES = {
    kv_type.name: kv_type
    for kv_type in (
        KvType("bfloat16", "plain", 2, since="0.11"),
        KvType("float16", "plain", 2, since="0.18"),
        KvType("fp8", "e4m3", 1),
        KvType("fp8_e4m3", "e4m3", 1),
        KvType("fp8_e5m2", "e5m2", 1),
        KvType("fp8_inc", "gaudi", 1, since="0.10"),
        KvType("fp8_ds_mla", "packed-latent", 0, 656, since="0.11"),
        KvType("nvfp4_ds_mla", "nvfp4-latent", 0, 352, since="0.30"),
        KvType("mxfp4_mla", "mxfp4-latent", 17 / 32, since="0.35"),
        KvType("fp8_per_token_head", "scaled-fp8", 1, 8, since="0.20"),
        KvType("int8_per_token_head", "scaled-integer", 1, 8, since="0.20"),
        KvType("int4_per_token_head", "scaled-integer", 1 / 2, 8, since="0.25"),
        KvType("nvfp4", "nvfp4", 9 / 16, since="0.20"),
        KvType("nvfp4_swa_fp8", "nvfp4", 9 / 16, since="0.36"),
        KvType("nvfp4_4over6", "nvfp4-4over6", 9 / 16, since="0.28"),
        KvType("nvfp4_4over6_swa_fp8", "nvfp4-4over6", 9 / 16, since="0.36"),
        KvType("turboquant_k8v4", "turboquant", 3 / 4, 4, since="0.20"),
        KvType("turboquant_4bit_nc", "turboquant", 1 / 2, 6, since="0.20"),
        KvType("turboquant_k3v4_nc", "turboquant", 7 / 16, 6, since="0.20"),
        KvType("turboquant_3bit_nc", "turboquant", 3 / 8, 6, since="0.20"),
        KvType("ultraquant_4bit", "ultraquant", 17 / 32, since="0.32"),
        KvType("octave_k3v4", "octave", 248 / 512, since="0.33"),
        KvType("octave_k3v3", "octave", 216 / 512, since="0.33"),
        KvType("octave_k3v3_compact", "octave", 196 / 512, since="0.33"),
    )
}
SPARES_OUTER_LAYERS = ("turboquant", "ultraquant")
"""These families leave the first and the last two layers in 16 bits, unless the model is a hybrid."""


class Backend(NamedTuple):
    name: str
    serves: Literal["heads", "latent", "sparse"]
    cards: range | tuple[str, ...]
    """Compute capabilities, or what the names of AMD's targets start with."""
    families: tuple[str, ...]
    block: int = 16
    """The block size must be a multiple of it."""
    head_sizes: Container[int] = range(1, 4096)
    sinks: bool = False
    f32: bool = False
    since: str | None = None
    before: str | None = None

    def runs_on(self, gpu: Gpu) -> bool:
        return gpu.sm in self.cards if isinstance(self.cards, range) else gpu.arch.startswith(self.cards)


_NVIDIA, _AMD, _AITER = range(1, 999), ("gfx",), ("gfx94", "gfx95")
_HOPPER, _BLACKWELL, _GEFORCE_50 = range(90, 100), range(100, 120), range(120, 130)
_PLAIN, _E4M3, _FP8 = ("plain",), ("plain", "e4m3"), ("plain", "e4m3", "e5m2")
_TRITON = (*_FP8, "scaled-fp8", "scaled-integer")
_INFER_HEADS, _ROCM_HEADS = (64, 128, 256), (32, 64, 80, 96, *range(128, 257, 32))

BACKENDS = (
    Backend("FLASHINFER", "heads", _BLACKWELL, (*_FP8, "nvfp4", "nvfp4-4over6"), 16, (*_INFER_HEADS, 512), sinks=True),
    Backend("FLASH_ATTN", "heads", _HOPPER, _E4M3, 16, range(8, 513, 8), sinks=True),
    Backend("FLASH_ATTN", "heads", _BLACKWELL, _E4M3, 16, range(8, 513, 8), sinks=True),
    Backend("FLASH_ATTN", "heads", range(80, 130), _PLAIN, 16, range(8, 257, 8)),
    Backend("FLASHINFER", "heads", _GEFORCE_50, _FP8, 16, _INFER_HEADS, sinks=True, since="0.28"),
    Backend("FLASHINFER", "heads", range(80, 130), (*_FP8, "nvfp4"), 16, (128, 256)),
    Backend("FLASHINFER", "heads", range(80, 130), _FP8, 16, _INFER_HEADS),
    Backend("ROCM_ATTN", "heads", _AMD, _FP8, 16, _ROCM_HEADS, f32=True),
    Backend("ROCM_AITER_FA", "heads", _AITER, _FP8, 16, _INFER_HEADS),
    Backend("ROCM_AITER_UNIFIED_ATTN", "heads", (*_AITER, "gfx12"), _FP8, sinks=True),
    Backend("TRITON_ATTN", "heads", range(89, 999), _TRITON, sinks=True, f32=True),
    Backend("TRITON_ATTN", "heads", _AMD, _TRITON, sinks=True, f32=True),
    Backend("TRITON_ATTN", "heads", _NVIDIA, ("plain", "scaled-integer"), sinks=True, f32=True),
    Backend("XFORMERS", "heads", _NVIDIA, _FP8, 8, f32=True, before="0.11"),
    Backend("FLASHINFER", "heads", range(75, 80), _FP8, 16, _INFER_HEADS, before="0.20"),
    Backend("FLASHINFER", "heads", range(80, 130), _FP8, 16, (512,)),
    Backend("FLEX_ATTENTION", "heads", _NVIDIA, _PLAIN, f32=True),
    Backend("TURBOQUANT", "heads", _NVIDIA, ("turboquant",)),
    Backend("TURBOQUANT", "heads", _AMD, ("turboquant",)),
    Backend("ROCM_OCTAVE", "heads", ("gfx11", "gfx94"), ("octave",), 16, (256,)),
    Backend("ULTRAQUANT", "heads", _AMD, ("ultraquant",), 64),
    Backend("FLASHINFER_MLA", "latent", _BLACKWELL, _E4M3, 32),
    Backend("TOKENSPEED_MLA", "latent", _BLACKWELL, _E4M3, 32),
    Backend("CUTLASS_MLA", "latent", _BLACKWELL, _E4M3, 128),
    Backend("FLASHMLA", "latent", _HOPPER, _E4M3, 64, before="0.12"),
    Backend("FLASH_ATTN_MLA", "latent", _HOPPER, _PLAIN),
    Backend("FLASHMLA", "latent", range(90, 120), _E4M3, 64),
    Backend("TRITON_MLA", "latent", range(89, 999), _E4M3),
    Backend("TRITON_MLA", "latent", _NVIDIA, _PLAIN),
    Backend("TRITON_MLA", "latent", _AMD, (*_E4M3, "mxfp4-latent")),
    Backend("ROCM_AITER_MLA", "latent", _AITER, _FP8, 1),
    Backend("FLASH_ATTN_MLA_SPARSE", "sparse", _HOPPER, _PLAIN, 64),
    Backend("FLASHINFER_MLA_SPARSE", "sparse", _BLACKWELL, _E4M3, 64),
    Backend("FLASHMLA_SPARSE", "sparse", _BLACKWELL, ("nvfp4-latent",), 64),
    Backend("FLASHMLA_SPARSE", "sparse", range(90, 120), (*_E4M3, "packed-latent"), 64),
    Backend("FLASHINFER_MLA_SPARSE_SM120", "sparse", _GEFORCE_50, (*_E4M3, "packed-latent"), 64, since="0.24"),
    Backend("ROCM_AITER_MLA_SPARSE", "sparse", _AITER, (*_E4M3, "mxfp4-latent"), 1),
)
"""The first that is valid is taken."""

_PACKED = {("FLASHMLA_SPARSE", "e4m3"), *(("FLASHINFER_MLA_SPARSE_SM120", family) for family in _E4M3)}
"""These turn the type into fp8_ds_mla."""
_GENERIC = ("TRITON_ATTN", "TRITON_MLA", "FLEX_ATTENTION", "TURBOQUANT", "XFORMERS")
_LONGEST_ROCM_DECODE = 128 * 1024

Obstacle = Literal["block-size", "kv-type", "shape"]


class Selection(NamedTuple):
    kernel: Kernel
    block: int
    """The least that the back end takes."""
    obstacle: Obstacle | None = None


class Selector(NamedTuple):
    backends: Sequence[Backend]
    gpu: Gpu
    version: Version
    named: str | None
    block: int | None
    """If it was given."""
    f32: bool

    def select(self, shape: Attention, kv_type: KvType) -> Selection:
        serves = "heads" if not shape.latent else "sparse" if shape.indexer else "latent"
        able = [
            backend
            for backend in self.backends
            if backend.serves == serves
            and self.named in (None, backend.name)
            and backend.runs_on(self.gpu)
            and self.version.within(backend.since, backend.before)
            and shape.key_size in backend.head_sizes
            and (backend.sinks or not shape.sinks)
            and (backend.f32 or not self.f32)
        ]
        reading = [backend for backend in able if kv_type.family in backend.families]
        valid = [backend for backend in reading if not (self.block or 0) % backend.block]
        obstacle: Obstacle | None = None if valid else "block-size" if reading else "kv-type" if able else "shape"
        if not (backend := next(iter(valid or reading or able), None)):
            return Selection(Kernel(self.named or "no back end", "triton", kv_type), 1, obstacle)
        stored = KV_TYPES["fp8_ds_mla"] if (backend.name, kv_type.family) in _PACKED else kv_type
        kernel = Kernel(backend.name, "triton" if backend.name in _GENERIC else "tuned", stored)
        return Selection(kernel, backend.block, obstacle)


def has_rocm_decode(gpu: Gpu, shape: Attention, kv_type: KvType, block: int, context: int) -> bool:
    """Whether ROCM_ATTN keeps to its own decode kernel. Otherwise it drops to Triton, and says nothing."""
    if shape.window or context > _LONGEST_ROCM_DECODE or shape.group > 16:
        return False
    if gpu.family == "cdna":
        return shape.key_size in (64, 128) and block in (16, 32)
    return gpu.family == "rdna3" and shape.key_size == 128 and block == 16 and shape.group >= 3 and kv_type.is_plain
