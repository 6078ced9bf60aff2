"""Times the PyTorch ops, outside a graph."""

import functools
import statistics
import time
from collections.abc import Callable, Iterator

import torch

from gpu_advisor import ops

from .kernels import CALLS, ROUNDS, Pace, Shape

Calls = dict[str, Callable[[], object]]
_PAGE, _SIZE, _LAYERS = 16, 128, 2


def _normal(*sizes: int, dtype: torch.dtype = torch.float16) -> torch.Tensor:
    return torch.randn(sizes, dtype=dtype, device="cuda")


def _counting(*bounds: int) -> torch.Tensor:
    return torch.arange(*bounds, dtype=torch.int32, device="cuda")


def _decode(batch: int, heads: int, kv_heads: int, size: int, tokens: int, queries: int) -> Calls:
    q, (k, v) = _normal(batch, queries, heads, size), _normal(2, batch, tokens, kv_heads, size)
    pages = _counting(batch * -(-tokens // _PAGE)).view(batch, -1)
    cache, lengths = _normal(2, pages.numel(), _PAGE, kv_heads, size), torch.full_like(_counting(batch), tokens)
    return {
        "decode_attention": lambda: ops.decode_attention(q, k, v, lengths),
        "paged_attention": lambda: ops.paged_attention(q, cache, pages, lengths),
    }


def _prefill(batch: int, heads: int, kv_heads: int, size: int, tokens: int, queries: int) -> Calls:
    q, (k, v) = _normal(batch, queries, heads, size), _normal(2, batch, tokens, kv_heads, size)
    return {"prefill_attention": lambda: ops.prefill_attention(q, k, v)}


def _topk(rows: int, width: int, k: int) -> Calls:
    ids = _counting(width).expand(rows, width).view(torch.float32)
    pairs = torch.stack((_normal(rows, width, dtype=torch.float32), ids), -1)
    return {"topk_select": lambda: ops.topk_select(pairs, k)}


def _leapquant(requests: int, heads: int, key_heads: int, tokens: int) -> Calls:
    layout, count, floats = ops.StateLayout(key_heads, heads, tokens - 1), requests * tokens, torch.float32
    layers = [
        torch.zeros(1 + 2 * requests, layout.page_bytes, dtype=torch.uint8, device="cuda") for _ in range(_LAYERS)
    ]
    pages, slots, starts = layers[0], _counting(1, 1 + requests), _counting(0, count + 1, tokens)
    ones, zeros, spare = torch.ones_like(slots), torch.zeros_like(slots), slots + requests
    inputs = (*_normal(2, count, key_heads, _SIZE), _normal(count, heads, _SIZE), *_normal(2, count, heads))
    decay, channels = tuple(_normal(2, heads, dtype=floats)), (2 * key_heads + heads) * _SIZE
    projected = _normal(count, channels + heads * _SIZE), _normal(count, 2 * heads), _normal(channels, 4)
    norm, arrivals = _normal(_SIZE, dtype=floats), zeros[:, None].repeat(1, key_heads)
    states, targets = _normal(1 + requests, heads, _SIZE, _SIZE, dtype=floats), slots[:, None].repeat(1, tokens)
    arguments = {
        "leapquant_step": (pages, slots, starts, *inputs, *decay, layout),
        "leapquant_fused": (pages, slots, ones, starts, *projected, norm, *decay, arrivals, layout),
        "leapquant_normalize": (layers, slots, ones, layout),
        "leapquant_copy": (layers, slots, spare, zeros, layout),
        "leapquant_materialize": (pages, slots, layout),
        "leapquant_store": (pages, slots, states[1:], layout),
        "delta_step": (states, slots, targets, starts, *inputs, *decay),
    }
    return {name: functools.partial(getattr(ops, name), *given) for name, given in arguments.items()}


_FAMILIES: dict[str, Callable[..., Calls]] = {
    "decode": _decode,
    "prefill": _prefill,
    "topk": _topk,
    "leapquant": _leapquant,
}


def paces(shape: Shape) -> Iterator[tuple[str, Pace]]:
    torch.manual_seed(0)
    for name, call in _FAMILIES[shape.family](*shape.sizes).items() if torch.cuda.is_available() else ():
        call()  # which compiles it
        samples = []
        for _ in range(ROUNDS):
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(CALLS):
                call()
            queued = time.perf_counter()
            torch.cuda.synchronize()
            samples.append(((queued - start) / CALLS, (time.perf_counter() - start) / CALLS))
        yield name, Pace(*map(statistics.median, zip(*samples, strict=True)))
