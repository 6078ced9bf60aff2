"""LeapQuant on tensors as they lie. Each operation turns their sizes and strides into a launch, or refuses them.

Their values are on the card, so none is checked: `starts` must stay within the tokens.
"""

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.kernels.leapquant.layout import ALIGNMENT
from gpu_advisor.kernels.leapquant.shape import KERNELS, SIZE, STATE_BYTES, TAPS, DeltaShape, grid_of, source
from gpu_advisor.kernels.pytorch.calls import NO_GRADIENT, TYPES, Call, card_at, require, require_one_device

_ALIGNED = ("pages", "states", "taps", "layers")
"""The arguments that a kernel reads many bytes at a time."""
_ACTIVATIONS = ("v", "rows")
_MOST_LAYERS, _MOST_INT = 65535, 2**31 - 1


class StateLayout(NamedTuple):
    """What a layer's pages hold. Their size does not tell, since they may be padded."""

    key_heads: int
    heads: int
    drafts: int = 0
    window: int = 32
    rank: int = 4

    @property
    def page_bytes(self) -> int:
        return _shape(self).page_bytes


class Launch(NamedTuple):
    kernel: str
    shape: DeltaShape
    requests: int
    arguments: tuple[str | float, ...]
    """A name stands for the address of the operation's tensor of that name, or of `out`, or of the `offsets`."""
    out: Tensor | None = None
    """On the meta device."""
    offsets: tuple[int, ...] = ()


def places(layers: Sequence[Tensor]) -> tuple[int, ...]:
    """How far each lies from the first."""
    addresses = [x.data_ptr() for x in layers]
    return tuple([address - addresses[0] for address in addresses])


def _shape(layout: Sequence[int], slots: Tensor | None = None, like: Tensor | None = None) -> DeltaShape:
    require(len(layout) == len(StateLayout._fields), "layout must be a StateLayout")
    require(slots is None or slots.dim() == 1, "slots must be int32 [request]")
    key_heads, heads, drafts, window, rank = layout
    batch, io_type = 1 if slots is None else max(1, len(slots)), "f16" if like is None else TYPES.get(like.dtype, "")
    return DeltaShape(key_heads, heads, drafts, batch, window, rank, io_type)


def _expect(dtype: torch.dtype, *sizes: int, any_first_stride: bool = False, **tensors: Tensor) -> None:
    for name, x in tensors.items():
        wanted, found = (f"{kind} {list(counts)}" for kind, counts in ((dtype, sizes), (x.dtype, x.shape)))
        require(wanted == found, f"{name} must be {wanted}, not {found}")
        require((x[:1] if any_first_stride else x).is_contiguous(), f"the elements of {name} must lie together")


def _rows(dtype: torch.dtype, count: int, *sizes: int, **tensors: Tensor) -> list[int]:
    """The stride from one token to the next, in each."""
    _expect(dtype, count, *sizes, any_first_stride=True, **tensors)
    strides = [x.stride(0) * (count > 1) for x in tensors.values()]
    require(max(strides) <= _MOST_INT, f"the tokens of {' and '.join(tensors)} lie too far apart")
    return strides


def _page_bytes(pages: Tensor, least: int) -> int:
    step: int = pages.stride(0) * pages.element_size() if len(pages) > 1 else least
    require(step >= least and step % ALIGNMENT == 0, "pages must not overlap, and lie a multiple of 16 bytes apart")
    return step


def _pool(shape: DeltaShape, pages: Tensor) -> tuple[int, int]:
    in_bytes = pages.dtype in (torch.uint8, torch.int8) and pages.dim() == 2 and pages.stride(1) == 1
    require(in_bytes, "a layer's pages must be uint8 [page, byte], with a page's bytes together")
    require(pages.shape[1] >= shape.page_bytes, f"this layout needs pages of at least {shape.page_bytes:,} bytes")
    return _page_bytes(pages, shape.page_bytes), len(pages)


def _by_head(kernel: str, shape: DeltaShape, pages: Tensor, slots: Tensor, *rest: str | float) -> Launch:
    _expect(torch.int32, len(slots), slots=slots)
    arguments = "pages", *_pool(shape, pages), shape.history_bytes, "slots", *rest
    return Launch(kernel, shape, len(slots), arguments)


def _by_group(kernel: str, shape: DeltaShape, slots: Tensor, layers: Sequence[Tensor], *rest: str | float) -> Launch:
    require(0 < len(layers) <= _MOST_LAYERS, f"a group has from 1 to {_MOST_LAYERS:,} layers")
    pool, *others = {_pool(shape, pages) for pages in layers}
    require(not others, "a group's layers must have as many pages, as far apart")
    apart = places(layers)
    require(len(set(apart)) == len(apart), "a group names a layer twice")
    require(not any(place % ALIGNMENT for place in apart), "layers must start on a 16-byte boundary")
    offsets = tuple(place + shape.history_bytes for place in apart)
    return Launch(kernel, shape, len(slots), ("layers", *pool, "offsets", *rest), offsets=offsets)


def _layer(shape: DeltaShape, slots: Tensor, starts: Tensor, a_log: Tensor, dt_bias: Tensor) -> tuple[str, ...]:
    _expect(torch.int32, len(slots) + 1, starts=starts)
    _expect(torch.float32, shape.heads, a_log=a_log, dt_bias=dt_bias)
    return "starts", "a_log", "dt_bias", "out"


def _tokens(shape: DeltaShape, q: Tensor, k: Tensor, v: Tensor, a: Tensor, b: Tensor) -> tuple[str | int, ...]:
    require(v.dim() == 3, "v must be [token, head, element]")
    rows = functools.partial(_rows, v.dtype, len(v))
    strides = rows(shape.key_heads, SIZE, q=q, k=k) + rows(shape.heads, SIZE, v=v) + rows(shape.heads, a=a, b=b)
    return *"qkvab", *strides


def _outputs(shape: DeltaShape, like: Tensor) -> Tensor:
    return torch.empty(len(like), shape.heads, SIZE, dtype=like.dtype, device="meta")


def exact_step(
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
) -> Launch:
    require((states.dim(), k.dim()) == (4, 3), "states must be [page, head, value, key], and k [token, head, element]")
    require(targets.dim() == 2, "targets must be int32 [request, token]")
    shape = _shape(StateLayout(k.shape[1], states.shape[1], targets.shape[1] - 1), slots, v)
    _expect(torch.float32, len(states), shape.heads, SIZE, SIZE, any_first_stride=True, states=states)
    _expect(torch.int32, len(slots), slots=slots)
    _expect(torch.int32, len(slots), shape.tokens, targets=targets)
    pool = "states", _page_bytes(states, shape.heads * STATE_BYTES), len(states), 0
    rest = *_tokens(shape, q, k, v, a, b), *_layer(shape, slots, starts, a_log, dt_bias)
    return Launch("delta_step", shape, len(slots), (*pool, "slots", "targets", *rest), _outputs(shape, v))


def step(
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
    layout: Sequence[int],
) -> Launch:
    shape = _shape(layout, slots, v)
    rest = *_tokens(shape, q, k, v, a, b), *_layer(shape, slots, starts, a_log, dt_bias)
    return _by_head("leapquant_step", shape, pages, slots, *rest)._replace(out=_outputs(shape, v))


def fused(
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
    layout: Sequence[int],
    epsilon: float,
    silu: bool,
) -> Launch:
    shape = _shape(layout, slots, rows)
    require(rows.dim() == 2, "rows must be [token, element]")
    strides = _rows(rows.dtype, len(rows), shape.channels + shape.heads * SIZE, rows=rows)
    strides += _rows(rows.dtype, len(rows), 2 * shape.heads, gates=gates)
    _expect(rows.dtype, shape.channels, TAPS, taps=taps)
    _expect(torch.float32, SIZE, norm=norm)
    _expect(torch.int32, len(slots), accepted=accepted)
    _expect(torch.int32, max(len(slots), arrivals.numel() // shape.key_heads), shape.key_heads, arrivals=arrivals)
    own: tuple[str | float, ...] = "accepted", "rows", "gates", *strides, "taps", "norm", epsilon, int(silu), "arrivals"
    launch = _by_head("leapquant_fused", shape, pages, slots, *own, *_layer(shape, slots, starts, a_log, dt_bias))
    return launch._replace(out=_outputs(shape, rows))


def materialize(pages: Tensor, slots: Tensor, layout: Sequence[int]) -> Launch:
    shape = _shape(layout, slots)
    out = torch.empty(len(slots), shape.heads, SIZE, SIZE, dtype=torch.float32, device="meta")
    return _by_head("leapquant_materialize", shape, pages, slots, "out")._replace(out=out)


def store(pages: Tensor, slots: Tensor, states: Tensor, layout: Sequence[int]) -> Launch:
    shape = _shape(layout, slots)
    _expect(torch.float32, len(slots), shape.heads, SIZE, SIZE, states=states)
    return _by_head("leapquant_store", shape, pages, slots, "states")


def normalize(
    slots: Tensor, accepted: Tensor, layers: Sequence[Tensor], layout: Sequence[int], _places: object
) -> Launch:
    shape = _shape(layout, slots)
    _expect(torch.int32, len(slots), slots=slots, accepted=accepted)
    require(shape.heads * len(slots) * len(layers) <= _MOST_INT // 2, "that is too many blobs for one launch")
    return _by_group("leapquant_normalize", shape, slots, layers, "slots", "accepted", len(slots), len(layers))


def copy(
    sources: Tensor,
    targets: Tensor,
    drafts: Tensor,
    layers: Sequence[Tensor],
    layout: Sequence[int],
    _places: object,
    history: bool,
) -> Launch:
    shape = _shape(layout, sources)
    _expect(torch.int32, len(sources), sources=sources, targets=targets, drafts=drafts)
    return _by_group("leapquant_copy", shape, sources, layers, "sources", "targets", "drafts", int(history))


@functools.cache
def _table(index: int, offsets: tuple[int, ...]) -> int:
    """Its address. A graph may hold that, so it is never freed, and is not from PyTorch's allocator."""
    card = card_at(index)
    require(not card.is_capturing(), "call this op on these layers once before capturing it in a graph")
    return int(card.runtime.upload(np.array(offsets, np.int64)).handle)


def prepare(describe: Callable[..., Launch], tensors: tuple[Tensor, ...], options: tuple[object, ...]) -> Call:
    """A call that takes such tensors, in the operation's order. A group's layers come last, one by one."""
    require_one_device(*tensors)
    names, index = list(inspect.signature(describe).parameters)[: -len(options) or None], tensors[0].get_device()
    given = (*tensors[: len(names) - 1], tensors[len(names) - 1 :]) if "layers" in names else tensors
    with torch.cuda.device(index):
        runtime, current_device, current_stream, _, empty = card_at(index)
        kernel, shape, requests, arguments, like, offsets = describe(*given, *options)
        function = runtime.kernel(source(shape, kernel), kernel)
        table = _table(index, offsets) if offsets else 0
        runtime.make_current()
    grid = grid_of(kernel, shape.heads, requests, len(offsets) or 1, runtime.gpu.compute_units)
    signature, idle = KERNELS[kernel], 0 in grid
    launch = runtime.launcher(function, grid, signature.threads, "QQi" + signature.layout, overlap=True)
    result = None if like is None else (tuple(like.shape), like.stride(), like.dtype)
    constants, count = [table if x == "offsets" else x for x in arguments], len(names)
    names.append("out")
    pick = operator.itemgetter(*(names.index(x) if x in names else len(names) + i for i, x in enumerate(arguments)))
    aligned, activations = ([i for i, name in enumerate(names) if name in kind] for kind in (_ALIGNED, _ACTIVATIONS))

    def call(tensors: tuple[Tensor, ...]) -> Tensor | None:
        if current_device() != index:
            with torch.cuda.device(index):
                return call(tensors)
        addresses = [x.data_ptr() for x in tensors[:count]]
        for i in aligned:
            if addresses[i] % ALIGNMENT:
                raise AdvisorError(f"{names[i]} must start on a 16-byte boundary")
        for i in activations:
            if tensors[i].requires_grad and torch.is_grad_enabled():
                raise AdvisorError(NO_GRADIENT)
        out = None if result is None else empty(*result)
        if not idle:
            launch(current_stream(index), *pick([*addresses, 0 if out is None else out.data_ptr(), *constants]))
        return out

    return call
