"""The cache formats and the attention itself, in NumPy: what every variant must agree with."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpu_advisor.kernels.attention.shape import BLOCK_BYTES, AttentionShape
from gpu_advisor.kernels.sizes import round_up

Bytes = NDArray[np.uint8]
Floats = NDArray[np.floating[Any]]

_LARGEST_F16, _LARGEST_FP8 = 65504, 448
_FP8_SCALE = 256
"""An fp8's seven low bits, as the top of an f16's, give its magnitude over this."""


class Inputs(NamedTuple):
    q: Floats
    """[batch, query, head, element]"""
    k: Bytes
    """[batch, token, byte], with as many tokens as the longest sequence or more."""
    v: Bytes
    lengths: NDArray[np.int32]
    mask: Floats
    """f16 [batch, query, token], padded to 16 tokens."""
    sinks: Floats
    soft_cap: float = 3.0


def quantise(values: Floats, kind: str) -> Bytes:
    """Rows of numbers to rows of bytes."""
    values = values.astype(np.float32)
    if kind == "f32":
        return values.view(np.uint8)
    if kind == "f16":
        return values.clip(-_LARGEST_F16, _LARGEST_F16).astype(np.float16).view(np.uint8)
    if kind == "bf16":
        return ((values.view(np.uint32) + 0x8000) >> 16).astype(np.uint16).view(np.uint8)
    if kind == "fp8":
        bits = (values.clip(-_LARGEST_FP8, _LARGEST_FP8) / _FP8_SCALE).astype(np.float16).view(np.uint16)
        return np.asarray(bits >> 8 & 0x80 | ((bits & 0x7FFF) + 0x40) >> 7, np.uint8)
    blocks = values.clip(-_LARGEST_F16, _LARGEST_F16).reshape(*values.shape[:-1], values.shape[-1] // 32, 32)
    peak = np.take_along_axis(blocks, np.abs(blocks).argmax(-1, keepdims=True), -1)
    scale = np.abs(peak) / 127 if kind == "q8_0" else peak / -8
    steps = blocks * np.divide(1, scale, out=np.zeros_like(scale), where=scale != 0)
    if kind == "q8_0":
        data = np.rint(steps).astype(np.int8).view(np.uint8)
    else:
        nibbles = np.minimum(steps + 8.5, 15).astype(np.uint8)
        data = nibbles[..., :16] | nibbles[..., 16:] << 4
    packed: Bytes = np.concatenate([scale.astype(np.float16).view(np.uint8), data], -1)
    return packed.reshape(*values.shape[:-1], blocks.shape[-2] * BLOCK_BYTES[kind])


def dequantise(rows: Bytes, kind: str) -> Floats:
    if kind in ("f32", "f16"):
        return rows.view(np.float32 if kind == "f32" else np.float16).astype(np.float64)
    if kind == "bf16":
        return (rows.view(np.uint16).astype(np.uint32) << 16).view(np.float32).astype(np.float64)
    if kind == "fp8":
        exponent, mantissa = np.divmod(np.arange(128), 8)
        magnitudes = np.where(exponent > 0, (8 + mantissa) * 2.0 ** (exponent - 10), mantissa * 2.0**-9)
        return np.concatenate([magnitudes, -magnitudes])[rows]
    count = rows.shape[-1] // BLOCK_BYTES[kind]
    blocks = rows.reshape(*rows.shape[:-1], count, BLOCK_BYTES[kind])
    scale, data = blocks[..., :2].view(np.float16).astype(np.float64), blocks[..., 2:]
    steps = data.view(np.int8) if kind == "q8_0" else np.concatenate([data & 15, data >> 4], -1).view(np.int8) - 8
    values: Floats = scale * steps
    return values.reshape(*rows.shape[:-1], 32 * count)


def random_inputs(shape: AttentionShape, *, q_size: float = 1, v_size: float = 1, hostile: bool = True) -> Inputs:
    """Seeded inputs whose blocks differ in size.

    Hostile ones have ragged lengths, a mask that hides and biases at random, and NaNs wherever no query looks.
    """
    rng = np.random.default_rng(0)
    batch, tokens, row = shape.batch, shape.length + 19 * hostile, shape.kv_heads * shape.head_size

    def cache(kind: str, size: float) -> Bytes:
        values = rng.standard_normal((batch, tokens, row // 8, 8), np.float32)
        values *= size * rng.uniform(0.5, 1.5, (*values.shape[:-1], 1)).astype(np.float32)
        return quantise(values.reshape(batch, tokens, row), kind)

    q = q_size * rng.standard_normal((batch, shape.queries, shape.heads, shape.head_size), np.float32)
    q = dequantise(quantise(q, shape.io_type), shape.io_type).astype(np.float32)
    k = cache(shape.k_type, 1)
    v = k if shape.latent else cache(shape.v_type, v_size)
    lengths = np.full(batch, shape.length, np.int32)
    mask = np.zeros((batch, shape.queries, round_up(tokens + 1, 16)), np.float16)
    inputs = Inputs(q, k, v, lengths, mask, rng.uniform(0, 6, shape.heads).astype(np.float32))
    if hostile:
        lengths[1:] = rng.integers(0, shape.length + 1, batch - 1)
        patchy = np.arange(mask.shape[-1]) // 40 % 2 == 0  # with runs of zeros between, as real masks have
        mask[..., patchy] = rng.choice([0, -1.5, 0.5, -np.inf, -np.inf], mask[..., patchy].shape)
        mask[..., 150:230] = -np.inf  # whole tiles that no query sees
        unseen = ~np.isfinite(biases(shape, inputs)).any(1)
        k[unseen] = v[unseen] = 255
    return inputs


def biases(shape: AttentionShape, inputs: Inputs) -> Floats:
    """What is added to each score, as [batch, query, token]: minus infinity where the query does not look."""
    token, lengths = np.arange(inputs.k.shape[1]), inputs.lengths[:, None, None]
    position = lengths - shape.queries + np.arange(shape.queries)[:, None]
    seen = (token <= position if shape.causal else token < lengths) & (token > position - (shape.window or np.inf))
    return np.where(seen, inputs.mask[..., : token.size].astype(np.float64) if shape.mask else 0, -np.inf)


def attention(shape: AttentionShape, inputs: Inputs) -> Floats:
    """In float64."""
    batch, kv_heads, size, group = shape.batch, shape.kv_heads, shape.head_size, shape.heads // shape.kv_heads
    bias = biases(shape, inputs)
    seen = np.expand_dims(np.isfinite(bias).any(1), -1)
    k, v = (
        dequantise(cache * seen, kind).reshape(batch, -1 if cache.size else 0, kv_heads, size).swapaxes(1, 2)
        for cache, kind in ((inputs.k, shape.k_type), (inputs.v, shape.v_type))
    )
    q = inputs.q.reshape(batch, shape.queries, kv_heads, group, size).swapaxes(1, 2).reshape(batch, kv_heads, -1, size)
    scores = q @ k.swapaxes(2, 3) / np.sqrt(size)
    if shape.soft_cap:
        scores = inputs.soft_cap * np.tanh(scores / inputs.soft_cap)
    scores += bias.repeat(group, 1)[:, None]
    sinks = np.tile(inputs.sinks.reshape(kv_heads, group, 1), (1, shape.queries, 1)) if shape.sinks else -np.inf
    top = np.maximum(scores.max(-1, keepdims=True, initial=-1e30), sinks)
    weights = np.exp(scores - top)
    total = weights.sum(-1, keepdims=True) + np.exp(sinks - top)
    out: Floats = weights @ v[..., : shape.value_size] / np.maximum(total, 1)
    by_query = out.reshape(batch, kv_heads, shape.queries, group, -1).swapaxes(1, 2)
    return by_query.reshape(batch, shape.queries, shape.heads, -1)


def error(actual: Floats, expected: Floats) -> float:
    """The worst row's distance from what was expected, as a share of its size. Infinite for a NaN."""
    distance = np.linalg.norm(actual - expected, axis=-1) / np.maximum(np.linalg.norm(expected, axis=-1), 1e-30)
    return float(np.nan_to_num(distance, nan=np.inf, posinf=np.inf).max())
