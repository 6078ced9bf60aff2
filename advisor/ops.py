"""The kernels as PyTorch custom ops. Importing this registers them under `torch.ops.gpu_advisor`.

They copy nothing, run on the current stream, and can be compiled and captured in graphs. They have no gradient.
"""

import torch
from torch import Tensor

from gpu_advisor.kernels.pytorch import decode
from gpu_advisor.kernels.pytorch.calls import Prepared, address, layouts

__all__ = ["decode_attention", "paged_attention"]

_prepared = Prepared()


def _decode_attention(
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
    key = layouts(q, k, v, lengths, pages, mask, sinks), k_at == v_at, options
    if not (call := _prepared.calls.get(key)):
        call = _prepared.keep(key, decode.prepare(decode.Tensors(q, k, v, lengths, pages, mask, sinks), *options))
    return call(q, k_at, v_at, address(lengths), address(pages), address(mask), address(sinks))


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
        k, v = decode.paged_views(cache, value_size)
        apart = v.data_ptr() - k.data_ptr()
        viewed = decode.prepare(decode.Tensors(q, k, v, lengths, pages, None, sinks), *options)
        call = _prepared.keep(key, lambda q, at, *rest: viewed(q, at, at + apart, *rest))
    return call(q, cache.data_ptr(), lengths.data_ptr(), pages.data_ptr(), 0, address(sinks))


def _decode_result(q: Tensor, k: Tensor, v: Tensor, *_: object, **__: object) -> Tensor:
    return q.new_empty((*q.shape[:-1], decode.value_size_of(q, k, v)))


def _paged_result(q: Tensor, cache: Tensor, *rest: object, **named: object) -> Tensor:
    return q.new_empty((*q.shape[:-1], (rest[7] if len(rest) > 7 else named.get("value_size")) or q.shape[-1]))


# `custom_op` would add more to each call than the two launches take.
_library = torch.library.Library("gpu_advisor", "DEF")
for _run, _result in ((_decode_attention, _decode_result), (_paged_attention, _paged_result)):
    _name = _run.__name__.lstrip("_")
    _library.define(_name + torch.library.infer_schema(_run, mutates_args=()), tags=torch.Tag.pt2_compliant_tag)
    _library.impl(_name, _run, "CUDA")
    _library.impl(_name, torch.library.fallthrough_kernel, "Autograd")
    torch.library.register_fake(f"gpu_advisor::{_name}", _result, lib=_library)

decode_attention = torch.ops.gpu_advisor.decode_attention.default
paged_attention = torch.ops.gpu_advisor.paged_attention.default
