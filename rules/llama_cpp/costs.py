"""The time that each kind of llama.cpp kernel takes, from a card's rates.

A kernel takes the longer of its reading and its arithmetic. The constants belong to a kernel, never to a card:
docs/accuracy.md says what they were fitted to.
"""

from typing import NamedTuple

from gpu_advisor.kernels.formats import FORMATS
from gpu_advisor.kernels.gpu import Gpu
from gpu_advisor.rules.hardware import Rates
from gpu_advisor.rules.llama_cpp.attention import Call, Kernel
from gpu_advisor.rules.llama_cpp.blocks import Bundle, is_quantised
from gpu_advisor.rules.model import Experts, Recurrent

READ_SHARE = 0.92
"""Of the read ceiling, once a kernel has started."""

# Operations for each weight in the quantised matrix-vector kernel: int8 dot products for each token, and unpacking.
_WEIGHT_DOT_OPS, _WEIGHT_UNPACK_OPS = 9.0, 6.7
_MOST_VECTOR_TOKENS = 8
# For larger batches, the rate reached as a multiple of each probed rate.
_BATCH_OF_FP32, _BATCH_OF_DP4A, _BATCH_OF_FLOAT, _BATCH_OF_MATRIX = 2.2, 0.3, 0.62, 0.8
_EXPERT_TILE_TOKENS = 96
"""An expert that gets few of a batch's tokens costs as if it had got this many more."""

# Operations for each element of each query head, K and V together.
_VECTOR_DOT_OPS = 9.5
_VECTOR_UNPACK_OPS = {"q8_0": (16.3, 1560), "q4_0": (25.6, 540)}
"""For each element, and then for the whole head."""
_VECTOR_FLOAT_OPS = (15.8, 0)
_TILE_DECODE_OPS = 32.0
_TILE_PROMPT_OPS, _MMA_OPS = 8.0, 10.0
_VECTOR_BLOCKS_PER_UNIT = 3
"""With fewer blocks than this for each compute unit, the vector kernel takes no less time."""
_HIP_UNPACK_OPS = {"q8_0": 28.0, "q4_0": 140.0}
"""What each costs more in the HIP build."""
_CONVERTED_PER_S = 256 * 1.6e9
"""Every converter but q8_0's starts a block for 256 elements, and a card starts about one block a clock."""
_SHADER_UNPACK_OPS = 12.0
"""Vulkan's shader unpacks a quantised cache once for a whole group of heads."""

_STATE_OPS = 32
"""For each element of a recurrent state, and each token."""


class Work(NamedTuple):
    """Of a bundle of matrices in one step."""

    bytes: float
    quantised: float
    plain: float
    """The weights of each kind that are touched."""
    tokens: float
    """That each of them is multiplied with."""


def work_of(bundle: Bundle, share: float, tokens: int, experts: Experts | None) -> Work:
    each: float = tokens
    if experts and bundle.part == "expert":
        chance = experts.used / experts.count
        touched = 1 - (1 - chance) ** tokens
        share, each = share * touched, tokens * chance / touched
        each = each if tokens <= _MOST_VECTOR_TOKENS else min(tokens, each + _EXPERT_TILE_TOKENS * touched)
    return Work(share * bundle.bytes, share * bundle.quantised, share * bundle.plain, each)


def matrices(rates: Rates, work: Work) -> float:
    float_rate = _BATCH_OF_MATRIX * rates.matrix if rates.matrix else _BATCH_OF_FLOAT * rates.floats
    if work.tokens <= _MOST_VECTOR_TOKENS:
        each = work.tokens * _WEIGHT_DOT_OPS / rates.dot + _WEIGHT_UNPACK_OPS / rates.unpack
    elif rates.matrix:  # the tensor cores wait for the scales, which the ordinary units apply
        each = 2 * work.tokens / min(_BATCH_OF_FP32 * rates.fp32, 2 * float_rate)
    else:
        each = 2 * work.tokens / (_BATCH_OF_DP4A * rates.dot if rates.native_dot else float_rate)
    arithmetic = work.quantised * each + work.plain * 2 * work.tokens / float_rate
    return max(work.bytes / (rates.read * READ_SHARE), arithmetic)


class AttentionCost(NamedTuple):
    kernel: Kernel
    conversion: float
    reading: float
    arithmetic: float

    @property
    def seconds(self) -> float:
        return self.conversion + max(self.reading, self.arithmetic)


def flash_attention(gpu: Gpu, rates: Rates, kernel: Kernel, call: Call) -> AttentionCost:
    shape = call.shape
    cells, bandwidth = call.cells * call.streams, rates.read * READ_SHARE
    conversion, types = 0.0, (call.k_type, call.v_type)
    stored = list(zip(types, (shape.key_size, 0 if shape.latent else shape.value_size), strict=True))
    if kernel.converts:
        for kind, size in stored:
            if kind != "f16":
                elements = cells * shape.kv_heads * size
                moving = elements * (FORMATS[kind].block_bytes / FORMATS[kind].block + 2) / bandwidth
                conversion += moving if kind == "q8_0" else max(moving, elements / _CONVERTED_PER_S)
        types = ("f16", "f16")

    if kernel.kind == "vector":
        per_element, per_head = _VECTOR_UNPACK_OPS.get(types[0], _VECTOR_FLOAT_OPS)
        each = (per_element + per_head / shape.key_size) / rates.unpack
        each += _VECTOR_DOT_OPS / rates.dot if is_quantised(types[0]) else 0
        each += 0 if gpu.sm else _HIP_UNPACK_OPS.get(types[0], 0) / rates.unpack
        blocks = shape.heads * cells / shape.key_size
        each *= max(1, _VECTOR_BLOCKS_PER_UNIT * gpu.compute_units / blocks)
    elif kernel.kind != "tile" and rates.matrix:
        each = _MMA_OPS / rates.matrix
    else:  # with few queries it is bound by loading them; with more, each load serves several
        each = max(_TILE_DECODE_OPS / call.queries**0.75, _TILE_PROMPT_OPS) / rates.floats
    arithmetic = each * cells * call.queries * shape.heads * (shape.key_size + shape.value_size) / 2
    if kernel.kind == "shader":
        unpacked = cells * shape.kv_heads * sum(size for kind, size in stored if is_quantised(kind))
        arithmetic += unpacked * _SHADER_UNPACK_OPS / rates.unpack
    return AttentionCost(kernel, conversion, cells * shape.token_bytes(*types) / bandwidth, arithmetic)


def plain_attention(rates: Rates, call: Call) -> float:
    """Without flash attention the scores are written out, read and written by the softmax, and read again."""
    scores = call.cells * call.streams * call.queries * call.shape.heads
    arithmetic = attention_operations(call) / ((rates.matrix or rates.floats) * _BATCH_OF_FLOAT)
    return (cache_bytes(call) + 16 * scores) / (rates.read * READ_SHARE) + arithmetic


def cache_bytes(call: Call) -> float:
    return call.cells * call.streams * call.shape.token_bytes(call.k_type, call.v_type)


def attention_operations(call: Call) -> float:
    shape = call.shape
    return 2 * call.cells * call.streams * call.queries * shape.heads * (shape.key_size + shape.value_size)


def indexer(rates: Rates, call: Call) -> float:
    """Scoring every cell, before sparse attention reads the best."""
    if not (shape := call.shape.indexer):
        return 0
    keys = call.cells * call.streams * shape.key_size / shape.compression
    arithmetic = 2 * keys * shape.heads * call.queries / ((rates.matrix or rates.floats) * _BATCH_OF_FLOAT)
    return max(2 * keys / (rates.read * READ_SHARE), arithmetic)


def state_update(rates: Rates, shape: Recurrent, requests: int, tokens: int) -> float:
    elements = requests * shape.state_elements
    return max(8 * elements / rates.read, _STATE_OPS * elements * tokens / rates.fp32)
