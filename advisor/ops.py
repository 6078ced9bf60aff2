"""The kernels as PyTorch custom ops. Importing this registers them under `torch.ops.gpu_advisor`.

They copy nothing, run on the current stream, and can be compiled and captured in graphs. They have no gradient.
"""

from collections.abc import Callable, Hashable

import torch
from torch import Tensor

from gpu_advisor.kernels.leapquant.shape import SIZE
from gpu_advisor.kernels.pytorch import attention, leapquant, topk
from gpu_advisor.kernels.pytorch.calls import Prepared, address, layouts
from gpu_advisor.kernels.pytorch.leapquant import StateLayout

__all__ = [
    "StateLayout",
    "decode_attention",
    "delta_step",
    "leapquant_copy",
    "leapquant_fused",
    "leapquant_materialize",
    "leapquant_normalize",
    "leapquant_step",
    "leapquant_store",
    "paged_attention",
    "prefill_attention",
    "topk_select",
]

_prepared = Prepared()


def _attention(*, prefill: bool) -> Callable[..., Tensor]:
    def attend(
        q: Tensor,
        k: Tensor,
        v: Tensor,
        lengths: Tensor | None = None,
        pages: Tensor | None = None,
        mask: Tensor | None = None,
        sinks: Tensor | None = None,
        scale: float | None = None,
        causal: bool = True,
        window: int = 0,
        soft_cap: float = 0.0,
        v_scale: float = 1.0,
    ) -> Tensor:
        options, k_at, v_at = (scale, causal, window, soft_cap, v_scale), k.data_ptr(), v.data_ptr()
        key = layouts(q, k, v, lengths, pages, mask, sinks), k_at == v_at, prefill, options
        if not (call := _prepared.calls.get(key)):
            call = _prepared.keep(
                key, attention.prepare(attention.Tensors(q, k, v, lengths, pages, mask, sinks), prefill, *options)
            )
        return call(q, k_at, v_at, address(lengths), address(pages), address(mask), address(sinks))

    attend.__name__ = "prefill_attention" if prefill else "decode_attention"
    return attend


def _paged_attention(
    q: Tensor,
    cache: Tensor,
    pages: Tensor,
    lengths: Tensor,
    sinks: Tensor | None = None,
    scale: float | None = None,
    window: int = 0,
    soft_cap: float = 0.0,
    v_scale: float = 1.0,
    value_size: int = 0,
) -> Tensor:
    options = scale, True, window, soft_cap, v_scale
    key = layouts(q, cache, pages, lengths, sinks), value_size, options
    if not (call := _prepared.calls.get(key)):
        k, v = attention.paged_views(cache, value_size)
        apart = v.data_ptr() - k.data_ptr()
        viewed = attention.prepare(attention.Tensors(q, k, v, lengths, pages, None, sinks), None, *options)
        call = _prepared.keep(key, lambda q, at, *rest: viewed(q, at, at + apart, *rest))
    return call(q, cache.data_ptr(), lengths.data_ptr(), pages.data_ptr(), 0, address(sinks))


def _launch(describe: Callable[..., leapquant.Launch], tensors: tuple[Tensor, ...], *options: Hashable) -> Tensor:
    return _prepared.find((describe, options), tensors, lambda: leapquant.prepare(describe, tensors, options))(tensors)


def _delta_step(
    states: Tensor,
    slots: Tensor,
    targets: Tensor,
    starts: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    a: Tensor,
    b: Tensor,
    a_log: Tensor,
    dt_bias: Tensor,
) -> Tensor:
    return _launch(leapquant.exact_step, (states, slots, targets, starts, q, k, v, a, b, a_log, dt_bias))


def _leapquant_step(
    pages: Tensor,
    slots: Tensor,
    starts: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    a: Tensor,
    b: Tensor,
    a_log: Tensor,
    dt_bias: Tensor,
    layout: list[int],
) -> Tensor:
    return _launch(leapquant.step, (pages, slots, starts, q, k, v, a, b, a_log, dt_bias), tuple(layout))


def _leapquant_fused(
    pages: Tensor,
    slots: Tensor,
    accepted: Tensor,
    starts: Tensor,
    rows: Tensor,
    gates: Tensor,
    taps: Tensor,
    norm: Tensor,
    a_log: Tensor,
    dt_bias: Tensor,
    arrivals: Tensor,
    layout: list[int],
    epsilon: float = 1e-6,
    silu: bool = True,
) -> Tensor:
    tensors = pages, slots, accepted, starts, rows, gates, taps, norm, a_log, dt_bias, arrivals
    return _launch(leapquant.fused, tensors, tuple(layout), epsilon, silu)


def _leapquant_normalize(layers: list[Tensor], slots: Tensor, accepted: Tensor, layout: list[int]) -> None:
    _launch(leapquant.normalize, (slots, accepted, *layers), tuple(layout), leapquant.places(layers))


def _leapquant_materialize(pages: Tensor, slots: Tensor, layout: list[int]) -> Tensor:
    return _launch(leapquant.materialize, (pages, slots), tuple(layout))


def _leapquant_store(pages: Tensor, slots: Tensor, states: Tensor, layout: list[int]) -> None:
    _launch(leapquant.store, (pages, slots, states), tuple(layout))


def _leapquant_copy(
    layers: list[Tensor], sources: Tensor, targets: Tensor, drafts: Tensor, layout: list[int], history: bool = True
) -> None:
    _launch(leapquant.copy, (sources, targets, drafts, *layers), tuple(layout), leapquant.places(layers), history)


def _topk_select(pairs: Tensor, k: int) -> Tensor:
    return _prepared.find((topk.prepare, k), (pairs,), lambda: topk.prepare(pairs, k))(pairs)


def _attention_result(q: Tensor, k: Tensor, v: Tensor, *_: object, **__: object) -> Tensor:
    return q.new_empty((*q.shape[:-1], attention.value_size_of(q, k, v)))


def _paged_result(q: Tensor, cache: Tensor, *rest: object, **named: object) -> Tensor:
    return q.new_empty((*q.shape[:-1], (rest[7] if len(rest) > 7 else named.get("value_size")) or q.shape[-1]))


def _fused_result(*given: Tensor, **_: object) -> Tensor:
    rows, gates = given[4:6]
    return rows.new_empty((rows.shape[0], gates.shape[1] // 2, SIZE))


def _materialize_result(pages: Tensor, slots: Tensor, layout: list[int]) -> Tensor:
    return pages.new_empty((slots.shape[0], layout[1], SIZE, SIZE), dtype=torch.float32)


def _topk_result(pairs: Tensor, k: int) -> Tensor:
    return pairs.new_empty((pairs.shape[0], k), dtype=torch.int32)


def _like_argument(position: int) -> Callable[..., Tensor]:
    return lambda *given: given[position].new_empty(given[position].shape)


def _nothing(*_: object) -> None:
    return None


_library = torch.library.Library("gpu_advisor", "DEF")


def _register(
    run: Callable[..., Tensor | None], result: Callable[..., Tensor | None], *mutated: str
) -> torch._ops.OpOverload:
    """`custom_op` would add more to each call than its launches take."""
    name = run.__name__.lstrip("_")
    _library.define(name + torch.library.infer_schema(run, mutates_args=mutated), tags=torch.Tag.pt2_compliant_tag)
    _library.impl(name, run, "CUDA")
    _library.impl(name, torch.library.fallthrough_kernel, "Autograd")
    torch.library.register_fake(f"gpu_advisor::{name}", result, lib=_library)
    return getattr(torch.ops.gpu_advisor, name).default


decode_attention = _register(_attention(prefill=False), _attention_result)
prefill_attention = _register(_attention(prefill=True), _attention_result)
paged_attention = _register(_paged_attention, _paged_result)
delta_step = _register(_delta_step, _like_argument(6), "states")
leapquant_step = _register(_leapquant_step, _like_argument(5), "pages")
leapquant_fused = _register(_leapquant_fused, _fused_result, "pages", "arrivals")
leapquant_normalize = _register(_leapquant_normalize, _nothing, "layers")
leapquant_materialize = _register(_leapquant_materialize, _materialize_result)
leapquant_store = _register(_leapquant_store, _nothing, "pages")
leapquant_copy = _register(_leapquant_copy, _nothing, "layers")
topk_select = _register(_topk_select, _topk_result)
