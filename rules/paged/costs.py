"""The time that each kind of kernel takes: the longer of its reading and its arithmetic.

The constants belong to a kind of kernel, never to a card (docs/engines.md).
"""

from typing import NamedTuple

from gpu_advisor.probes.profile import Device
from gpu_advisor.rules import hardware
from gpu_advisor.rules.hardware import Rates
from gpu_advisor.rules.model import Attention, Layer
from gpu_advisor.rules.paged import kv_types
from gpu_advisor.rules.paged.kv_types import Kernel
from gpu_advisor.rules.paged.parallel import Parallel
from gpu_advisor.rules.paged.server import StateStep
from gpu_advisor.rules.paged.shards import Weights


class Shares(NamedTuple):
    """Of the card's read rate, and of its matrix rate."""

    read: float
    arithmetic: float


DENSE, EXPERTS = Shares(0.92, 0.7), Shares(0.65, 0.4)
_ATTENTION = {"tuned": Shares(0.9, 0.6), "triton": Shares(0.7, 0.3)}
_STATE = Shares(0.75, 0.25)
"""The second is a share of the fp32 rate."""
_WIDE_MATRIX = 1.5
_UNPACKING_WEIGHTS = 0.8
"""Of the arithmetic rate, where quantised weights are widened before they are multiplied."""
_UNPACKING_CACHE = {"plain": 1.0, "e4m3": 0.72, "e5m2": 0.72, "packed-latent": 0.72}
_UNPACKING_OTHER = 0.45
"""Of the read rate: other types have scales to apply."""

_KERNELS = {"attention": 7, "delta-net": 10, "mamba": 8}
_LATENT_KERNELS, _INDEXER_KERNELS, _DENSE_KERNELS, _EXPERT_KERNELS, _QUANTISED_KERNELS = 6, 8, 4, 10, 6
_KERNEL_LATENCY = 1.5e-6
"""What a small kernel that reads its input takes beyond an empty one."""


def rates_of(device: Device) -> Rates:
    """On Hopper and the data centre's Blackwell these engines use wider matrix instructions than the probe times."""
    rates = hardware.rates_of(device)
    return rates._replace(matrix=rates.matrix * _WIDE_MATRIX) if rates.matrix and 90 <= device.gpu.sm < 120 else rates


def launches(rates: Rates, layer: Layer, kernel: Kernel | None, *, quantised: bool) -> float:
    """With a quantised cache, one more kernel quantises the queries."""
    mixer = layer.mixer
    count = _DENSE_KERNELS + _EXPERT_KERNELS * bool(layer.experts) + _QUANTISED_KERNELS * quantised
    count += _KERNELS[mixer.kind] if mixer else 0
    count += bool(kernel and not kernel.kv_type.is_plain)
    if isinstance(mixer, Attention):
        count += _LATENT_KERNELS * bool(mixer.latent) + _INDEXER_KERNELS * bool(mixer.indexer)
    return count * (rates.launch + _KERNEL_LATENCY)


def matrices(rates: Rates, weights: Weights, shares: Shares, gain: float | None, read: float, tokens: float) -> float:
    """`read` is the share of the weights that is read, and `tokens` how many pass through each of them."""
    elements = weights.plain + weights.quantised / (gain or _UNPACKING_WEIGHTS)
    arithmetic = 2 * tokens * elements / (shares.arithmetic * (rates.matrix or rates.floats))
    return max(read * weights.bytes / (shares.read * rates.read), arithmetic)


class AttentionCost(NamedTuple):
    reading: float
    arithmetic: float


def attention(
    rates: Rates, shape: Attention, kernel: Kernel, parallel: Parallel, queries: int, depth: int, *, prefill: bool
) -> AttentionCost:
    """For one request in one layer."""
    shares, indexer = _ATTENTION[kernel.kind], shape.indexer
    seen = min(depth, (shape.window // 2 if shape.chunked else shape.window) if shape.window else depth)
    seen = min(seen, indexer.top_k) if indexer else seen
    sizes = shape.latent if shape.latent and prefill and not indexer else shape  # a prompt's latents are expanded
    moved = seen * kv_types.token_bytes(shape, kernel.kv_type, parallel) / parallel.context
    moved /= _UNPACKING_CACHE.get(kernel.kv_type.family, _UNPACKING_OTHER)
    operations = 2 * queries * seen * shape.heads / parallel.attention * (sizes.key_size + sizes.value_size)
    if indexer:
        moved += depth * kv_types.index_bytes(shape)
        operations += 2 * queries * depth / indexer.compression * indexer.heads * indexer.key_size
    return AttentionCost(
        moved / (shares.read * rates.read), operations / (shares.arithmetic * (rates.matrix or rates.floats))
    )


def recurrence(rates: Rates, step: StateStep, elements: int, requests: int, tokens: int) -> float:
    """In one layer."""
    reading = step.request_bytes / (_STATE.read * rates.read)
    arithmetic = 6 * tokens * elements / (_STATE.arithmetic * rates.fp32)
    return requests * max(reading, arithmetic) + step.more_kernels * (rates.launch + _KERNEL_LATENCY)
