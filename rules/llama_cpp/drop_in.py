"""Our attention kernels inside llama.cpp: when they are loaded, which calls they take, and how long those then take."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpu_advisor.kernels.attention.phases import untuned
from gpu_advisor.kernels.attention.routes import SHORTEST, Route, routes, testable_length
from gpu_advisor.kernels.attention.shape import LARGEST_PREFILL_HEAD, AttentionShape
from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.kernels.gpu import Gpu
from gpu_advisor.kernels.sizes import ceil_div, round_up
from gpu_advisor.probes.profile import Device
from gpu_advisor.rules.engine import halves
from gpu_advisor.rules.hardware import Rates
from gpu_advisor.rules.launch import DROP_IN, Launch
from gpu_advisor.rules.llama_cpp import costs
from gpu_advisor.rules.llama_cpp.attention import Call
from gpu_advisor.rules.llama_cpp.server import Server
from gpu_advisor.rules.llama_cpp.values import leading_integer
from gpu_advisor.rules.memo import remembered
from gpu_advisor.rules.model import Attention

KV_TYPES = ("f16", "q8_0", "q8_0/q4_0", "q4_0")
"""Those that are recommended. The library holds them all, so that a user can change the flags, and no others."""

# It also holds what a user gets by dropping the plan's -np and -c, or by running llama-bench.
_LEAST_QUERIES, _MOST_QUERIES, _LEAST_BATCH, _LEAST_LENGTH = 8, 32, 4, 131072
_PROMPT_TOKENS = 2048
"""The largest micro-batch that it takes."""

# Fitted to an H100. Operations are for each cached element: on tensor cores for each 8 queries, and else for each one.
_READ_SHARE, _START_SECONDS = 0.99, 1.5e-6
_TILE_UNPACK_OPS, _TILE_MATRIX_OPS = 4.4, 16
_PORTABLE_OPS = 8
# For a prompt: the share of the card's matrix rate that is reached with an f16 cache and with a quantised one, on
# Hopper and before it; and of its fp32 rate without tensor cores.
_HOPPER_SHARES, _TENSOR_CORE_SHARES, _PORTABLE_SHARE = (0.9, 0.6), (0.55, 0.3), 0.45
_PROMPT_START_SECONDS, _PROMPT_COLUMNS = 8e-6, 128


def obstacle(server: Server, launch: Launch) -> str | None:
    """Why it would take no call, if it were loaded."""
    word = launch.env.get("LD_PRELOAD")
    if word and word.known and re.search(rf"\s[^/:\s]+/[^:\s]*{re.escape(DROP_IN)}", word.text):
        return "LD_PRELOAD splits its path at the space"
    if server.backend == "vulkan":
        return "it is for the CUDA and ROCm builds"
    if server.traits.padded_mask:
        return "it needs a build of 10 December 2025 or later, whose masks are not padded"
    if leading_integer(launch.environment.get("GGML_CUDA_GRAPH_OPT", "")) == 1:
        return "GGML_CUDA_GRAPH_OPT=1 runs several streams on one card"
    if server.settings.text("split-mode") == "row" and len(server.used) > 1:
        return "-sm row runs several streams on one card"
    if not (server.used and server.flash and server.kv_offload):
        return "flash attention does not run on a card"
    if not any(_shape(server, shape, server.k_type, server.v_type, share) for _, shape, share in _layers(server)):
        return "it has no kernel for this model's attention with this cache"
    return None


def options_needed(server: Server) -> str:
    """What `recommend` must be told for its library to take this server's calls, beyond what every library holds."""
    drafts = server.drafted >= _LEAST_QUERIES or (server.drafted and server.streams > 1)
    slots = f" --concurrency {server.streams}" if server.streams > _LEAST_BATCH else ""
    return slots + (f" --speculative {server.drafted}" if drafts else "")


def _shape(server: Server, shape: Attention, k_type: str, v_type: str, share: float = 1) -> AttentionShape | None:
    if shape.latent and server.traits.latent_values:
        return None
    return _shape_of(shape, k_type, v_type, share)


@remembered
def _shape_of(shape: Attention, k_type: str, v_type: str, share: float) -> AttentionShape | None:
    """A window is in llama.cpp's mask, and a sparse model's own kernel reads far less."""
    if shape.indexer or not share or (shape.key_size != shape.value_size and not shape.latent):
        return None
    v_type = k_type if shape.latent else v_type
    if (k_type, v_type) not in map(halves, KV_TYPES):
        return None
    kv_heads = max(1, round(shape.kv_heads * share))
    try:
        return AttentionShape(
            *(kv_heads * shape.group, kv_heads, shape.key_size, 0, k_type, v_type),
            latent=shape.value_size if shape.value_size < shape.key_size else 0,
            causal=False,
            mask=True,
            soft_cap=shape.soft_cap,
            sinks=shape.sinks,
        )
    except AdvisorError:
        return None


def _layers(server: Server) -> Iterator[tuple[Device, Attention, float]]:
    for group in server.groups:
        if isinstance(shape := group.block.layer.mixer, Attention):
            yield from ((server.devices[one.place], shape, one.mixer) for one in group.holders if one.place is not None)


def _most_queries(server: Server) -> int:
    """A plan gives each slot a cache of its own, so no library holds more for the slots of a unified one."""
    return min(_MOST_QUERIES, max(_LEAST_QUERIES, 1 + server.drafted))


def _takes_prompts(shape: AttentionShape) -> bool:
    return shape.head_size <= LARGEST_PREFILL_HEAD and not shape.latent


def _shapes(server: Server) -> Iterator[tuple[Device, AttentionShape]]:
    for device, layer, share in _layers(server):
        length = server.cells_of(layer) if layer.window else max(server.stream_cells, _LEAST_LENGTH)
        for shape in filter(None, (_shape(server, layer, *halves(kind), share) for kind in KV_TYPES)):
            for queries in range(1, _most_queries(server) + 1):
                batch = max(server.streams, _LEAST_BATCH) if queries <= 1 + server.drafted else 1
                yield device, replace(shape, length=length, queries=queries, batch=batch)
            if _takes_prompts(shape):
                yield device, replace(shape, length=length, queries=_PROMPT_TOKENS, prefill=True)
    if server.drafter:
        yield from _shapes(server.drafter)


def targets(server: Server) -> list[tuple[Device, list[AttentionShape]]]:
    """One card of each kind, with all that the library is to hold for it."""
    kinds: dict[str, tuple[Device, dict[AttentionShape, AttentionShape]]] = {}
    for device, shape in sorted(_shapes(server), key=lambda target: (target[1].length, target[1].batch)):
        native = replace(device.gpu, backend="cuda" if device.gpu.sm else "hip")  # it may have been probed by OpenCL
        _, widest = kinds.setdefault(native.name, (device.model_copy(update={"gpu": native}), {}))
        widest[_kernel_of(shape)] = shape
    return [(device, sorted(widest.values(), key=lambda x: (x.k_type, x.v_type))) for device, widest in kinds.values()]


def _kernel_of(shape: AttentionShape) -> AttentionShape:
    queries = 1 if shape.prefill else shape.queries
    return replace(shape, length=0, queries=queries, batch=1, causal=False, window=0)


def routes_on(device: Device, shapes: Sequence[AttentionShape]) -> Iterator[Route]:
    tuned = {} if device.tuning_doubt else {_kernel_of(tuning.shape): tuning.best.config for tuning in device.tunings}
    decoded = max((shape.queries for shape in shapes if not shape.prefill), default=0)
    for shape in shapes:
        config = tuned.get(_kernel_of(shape)) or untuned(shape, device.gpu, device.rate_values)
        own = routes(shape, config, device.gpu)
        yield from (route for route in own if not shape.prefill or route.shape.queries > decoded)


def route_of(server: Server, call: Call) -> Route | None:
    """On the first card."""
    device, shapes = targets(server)[0]
    share = next(share for _, layer, share in _layers(server) if share)
    if not (wanted := _shape(server, call.shape, call.k_type, call.v_type, share)):
        return None
    prefill = call.queries > _most_queries(server)
    if prefill and not _takes_prompts(wanted):
        return None
    kernel = _kernel_of(replace(wanted, queries=call.queries, prefill=prefill))
    own = routes_on(device, [shape for shape in shapes if _kernel_of(shape) == kernel])
    large = (one for one in own if one.shape.batch * one.shape.queries >= call.streams * call.queries)
    return next((one for one in large if one.shape.length <= call.cells), None)


def seconds(server: Server, gpu: Gpu, rates: Rates, call: Call) -> float | None:
    """None for a call that stays with the engine's kernel, however slow."""
    shape = server.drop_in and _shape(server, *call[:3])
    if not shape or testable_length(shape, call.streams) < SHORTEST:
        return None
    columns, on_tensor_cores = call.shape.group * call.queries, gpu.sm >= 75 and call.shape.key_size % 32 == 0
    matrix, start = rates.matrix if on_tensor_cores else None, _START_SECONDS
    if call.queries > _most_queries(server):
        if not _takes_prompts(shape) or call.queries > _PROMPT_TOKENS:
            return None
        shares = _HOPPER_SHARES if gpu.sm == 90 else _TENSOR_CORE_SHARES
        pace = matrix * shares[shape.k_type != "f16"] if matrix else rates.fp32 * _PORTABLE_SHARE
        each, start = 2 * round_up(columns, _PROMPT_COLUMNS) / pace, _PROMPT_START_SECONDS
    elif matrix:
        each = ceil_div(columns, 8) * (_TILE_UNPACK_OPS / rates.fp32 + _TILE_MATRIX_OPS / matrix)
    else:
        each = _PORTABLE_OPS * (ceil_div(columns, 8) + columns) / rates.fp32
    elements = call.cells * call.streams * call.shape.kv_heads * (call.shape.key_size + call.shape.value_size)
    return start + max(costs.cache_bytes(call) / (rates.read * _READ_SHARE), elements * each)
