"""What a card can run, and how much of it at once: the same for decode and prefill."""

from gpu_advisor.kernels.attention.shape import AttentionShape
from gpu_advisor.kernels.gpu import Gpu
from gpu_advisor.kernels.sizes import KIB

UNIT_THREADS = 256
"""Of a tensor-core kernel, on each compute unit: more gained nothing on an H100."""
PORTABLE_GROUPS = 4
"""Of a portable kernel, on each compute unit."""


def has_tensor_cores_for(shape: AttentionShape, gpu: Gpu) -> bool:
    oldest = 80 if "bf16" in (shape.k_type, shape.v_type) else 75
    return gpu.backend == "cuda" and gpu.sm >= oldest


def resident_groups(gpu: Gpu, threads: int, shared_bytes: int) -> int:
    """Of a tensor-core kernel, on each compute unit."""
    by_memory = (gpu.shared_bytes + KIB) // (shared_bytes + KIB)
    return max(1, min(UNIT_THREADS // threads, by_memory))
