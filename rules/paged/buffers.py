"""What a rank holds beside its weights and its cache. These are estimates, fitted to logs (docs/accuracy.md)."""

from gpu_advisor.kernels.formats import FORMATS
from gpu_advisor.kernels.sizes import GIB, MIB
from gpu_advisor.probes.profile import Device
from gpu_advisor.rules.paged.server import Setup

_LEAST_ERROR, _PEAK_ERROR, _RETAINED_ERROR, _WEIGHTS_ERROR = 150 * MIB, 0.12, 0.35, 0.005
"""The peak follows from tensors' shapes, and what the libraries retain does not. Weights are repacked and padded."""
_PEER_BUFFERS, _MULTICAST_BUFFERS = 400 * MIB, int(1.85 * GIB)
_GRAPH_POOL, _GRAPH_LAYER = 50 * MIB, 0.3 * MIB
_ENCODER_PATCHES = 16384
"""The most that the engines profile an encoder with, where its resolution follows the image."""


def context_bytes(device: Device) -> int:
    return round(device.context.value) if device.context else 0


def runtime_total(device: Device) -> int:
    """What the CUDA or HIP runtime calls the card's size."""
    return device.vram.total_bytes - device.vram.reserved_bytes


def collectives(setup: Setup, *, multicast: bool) -> int:
    """NCCL's buffers, which are far larger where it multicasts through an NVSwitch."""
    if max(setup.parallel.tensor, setup.parallel.expert_ranks) < 2:
        return 0
    return _MULTICAST_BUFFERS if multicast and setup.gpu.sm >= 90 and setup.cards[0].fabric else _PEER_BUFFERS


def activations(setup: Setup, tokens: int) -> int:
    """At the widest point of a layer: the gate, the up projection and their product, beside the residual stream."""
    inner = max(
        max(layer.feed_forward, layer.experts.shared_width if layer.experts else 0) for layer in setup.census.layers
    )
    return FORMATS[setup.dtype].bytes_for(tokens * (3 * inner // setup.parallel.tensor + 4 * setup.model.width))


def expert_workspace(setup: Setup, tokens: int) -> int:
    """Two buffers with a row for each token and each expert that it uses."""
    if not (experts := setup.model.experts):
        return 0
    parallel, width = setup.parallel, setup.model.width
    inner = experts.width // parallel.expert_cuts
    gathered = tokens * max(1, parallel.expert_ranks // parallel.attention)
    return FORMATS[setup.dtype].bytes_for(gathered * experts.used * (max(2 * inner, width) + max(inner, width)))


def encoder_peak(setup: Setup) -> int:
    if not (setup.vision_bytes and (vision := setup.model.vision)):
        return 0
    patches = vision.patches or _ENCODER_PATCHES
    return FORMATS[setup.dtype].bytes_for(patches * (2 * vision.feed_forward + 8 * vision.width))


def graphs(setup: Setup) -> int:
    layers = sum(count * (1.5 if layer.experts else 1) for layer, count in setup.stages[0].layers)
    return int(_GRAPH_POOL + _GRAPH_LAYER * layers * setup.graphs) if setup.graphs else 0


def error(peak: int = 0, retained: int = 0, weights: int = 0) -> int:
    return int(_LEAST_ERROR + _PEAK_ERROR * peak + _RETAINED_ERROR * retained + _WEIGHTS_ERROR * weights)
