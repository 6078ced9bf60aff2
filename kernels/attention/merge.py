"""The kernel that merges the splits, for decode and prefill alike."""

from gpu_advisor.kernels.attention.launch import Launch
from gpu_advisor.kernels.attention.shape import AttentionShape
from gpu_advisor.kernels.attention.source import specialised
from gpu_advisor.kernels.sizes import ceil_div, power_of_two_above

THREADS, FILE = 64, "attention/merge.cu"
_MOST_LOADS = 17
_PARAMETERS = {"workspace": "Q", "sinks": "Q", "out": "Q", "rows": "i", "out_scale": "f"}


def lanes(splits: int) -> int:
    """The threads that share 8 elements of the output."""
    return min(power_of_two_above(ceil_div(splits, _MOST_LOADS)), 32)


def partial_bytes(shape: AttentionShape, splits: int) -> int:
    return shape.rows * splits * (2 * shape.value_size + 4)


def numbers(splits: int) -> dict[str, int]:
    return {"splits": splits, "merge_threads": THREADS, "merge_lanes": lanes(splits), "most_merge_loads": _MOST_LOADS}


def launch(shape: AttentionShape, splits: int) -> Launch:
    """Its source stands apart, so that trying split factors compiles only this. Many shapes share one."""
    partials = "bf16" if shape.v_type == "bf16" else "f16"
    plain = AttentionShape(
        shape.heads if shape.sinks else 1,
        1,
        shape.value_size,
        0,
        "f16",
        partials,
        sinks=shape.sinks,
        io_type=shape.io_type,
    )
    grid = ceil_div(shape.rows * shape.value_size // 8 * lanes(splits), THREADS), 1, 1
    return Launch("attention_merge", specialised(plain, numbers(splits), FILE), _PARAMETERS, grid, THREADS)
