"""Attention on tensors as they lie: their sizes and strides become a shape and a launch."""

import functools
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from gpu_advisor.kernels.attention import phases
from gpu_advisor.kernels.attention.launch import SPLIT_PARAMETERS, Launch
from gpu_advisor.kernels.attention.shape import BLOCK_BYTES, LARGEST_PREFILL_HEAD, MOST_QUERIES, AttentionShape
from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.kernels.pytorch.calls import NO_GRADIENT, TYPES, Call, card_at, require, require_one_device
from gpu_advisor.kernels.runtimes.base import Launcher
from gpu_advisor.kernels.sizes import power_of_two_above

_BYTE_TYPES = ("fp8", "q8_0", "q4_0")
_RATES = {"matrix": 2.0, "fp32": 1.0}
"""With nothing probed: the tensor cores where they can be used, and else the most exact variant."""
_MOST_DECODE_COLUMNS = 127
"""From the queries that fill a prefill tile on, its kernels are the faster."""
_VARYING = ("q", "k", "v", "lengths", "pages", "mask", "sinks", "workspace", "out")


class Tensors(NamedTuple):
    q: Tensor
    k: Tensor
    v: Tensor
    lengths: Tensor | None = None
    pages: Tensor | None = None
    mask: Tensor | None = None
    sinks: Tensor | None = None


def paged_views(cache: Tensor, value_size: int) -> tuple[Tensor, Tensor]:
    """K and V as [page, token, head, element], from any of the layouts that vLLM has given a layer."""
    if cache.dim() == 3:
        require(value_size, "a cache of [page, token, element] is MLA's, and needs a value_size")
        return cache[:, :, None], cache[:, :, None, :value_size]
    require(not value_size, "only MLA's cache of [page, token, element] takes a value_size")
    if cache.dim() == 4:
        k, v = cache.transpose(1, 2).chunk(2, -1)
    else:
        require(cache.dim() == 5 and 2 in cache.shape[:2], f"{list(cache.shape)} is no layout of a paged cache")
        k, v = cache.unbind(0 if cache.shape[0] == 2 else 1)
    return k, v


def value_size_of(q: Tensor, k: Tensor, v: Tensor) -> int:
    """That of Q's heads, unless V is narrower than any type would make such a head: it is then the start of K."""
    size: int = q.shape[-1]
    widths = [size * BLOCK_BYTES[kind] // 32 for kind in _BYTE_TYPES] if v.dtype == torch.uint8 else [size]
    return size if v.shape[-1] in widths else size * v.shape[-1] // k.shape[-1]


def _type_of(cache: Tensor, size: int) -> str:
    """Bytes are fp8, as vLLM keeps it, or llama.cpp's blocks: a head's width tells which."""
    kinds = _BYTE_TYPES if cache.dtype == torch.uint8 else (TYPES.get(cache.dtype, ""),)
    for kind in kinds:
        if 32 * cache.shape[-1] * cache.element_size() == size * BLOCK_BYTES.get(kind, 0):
            return kind
    raise AdvisorError(f"a cache of {cache.shape[-1]} {cache.dtype} holds no head of {size} that the kernels read")


def describe(
    given: Tensors, *, causal: bool, window: int, soft_cap: float, prefill: bool | None = False
) -> tuple[AttentionShape, tuple[int, ...]]:
    """The shape, and the split kernel's strides and length. Whatever would make it read out of bounds is refused.

    With `prefill` None, the number of queries decides.
    """
    q, k, v, lengths, pages, mask, sinks = given
    q = q[:, None] if q.dim() == 3 else q
    require(q.dim() == k.dim() == v.dim() == 4, "q is [batch, query, head, element], and k and v [batch, token, ...]")
    require_one_device(*given)
    require(k.shape[:3] == v.shape[:3], "k and v must have the same sequences, tokens and heads")
    require(q.dtype in TYPES, f"q cannot be {q.dtype}")
    batch, queries, heads, size = q.shape
    value_size = value_size_of(q, k, v)
    latent = value_size != size
    require(not latent or (v.data_ptr(), v.stride()) == (k.data_ptr(), k.stride()), "a narrower v must be k's start")

    def is_table(table: Tensor, dtype: torch.dtype, *sizes: int) -> bool:
        return bool(table.dtype == dtype and table.shape[: len(sizes)] == sizes and table.stride(-1) == 1)

    if pages is None:
        require(k.shape[0] == batch, "without pages, k and v have a sequence for each of q's")
    else:
        in_rows = pages.dim() == 2 and (batch == 1 or pages.stride(0) >= pages.shape[1])
        require(in_rows and is_table(pages, torch.int32, batch), "pages must be int32 [batch, page]")
        require(lengths is not None, "a paged cache needs its lengths")
    tokens = k.shape[1] * (1 if pages is None else pages.shape[1])
    require(
        lengths is None or (is_table(lengths, torch.int32, batch) and lengths.dim() == 1),
        "lengths must be int32 [batch]",
    )
    require(
        sinks is None or (is_table(sinks, torch.float32, heads) and sinks.dim() == 1), "sinks must be float32 [head]"
    )
    if mask is not None:
        whole = is_table(mask, torch.float16, batch, queries) and mask.dim() == 3 and mask.is_contiguous()
        fits = whole and mask.shape[2] >= tokens and mask.shape[2] % 16 == 0
        require(fits, "mask must be contiguous float16 [batch, query, token], padded to 16 tokens")

    k_steps, v_steps, q_steps = (
        [step * x.element_size() * (count > 1) for count, step in zip(x.shape[:3], x.stride(), strict=False)]
        for x in (k, v, q)
    )
    k_bytes, v_bytes = (x.shape[3] * x.element_size() for x in (k, k if latent else v))
    aligned = all(x.stride(3) == 1 for x in (q, k, v)) and not any(n % 16 for n in (*q_steps, k_steps[0], v_steps[0]))
    packed = True
    for (_, token, head), width in ((k_steps, k_bytes), (v_steps, v_bytes)):
        aligned &= (token | head) % min(16, width & -width) == 0
        packed &= token == k.shape[2] * width and (head == width or k.shape[2] == 1)
    require(aligned, "each head's elements must lie together, at strides that are multiples of 16 bytes")

    k_type = _type_of(k, size)
    if prefill is None:
        is_possible = size <= LARGEST_PREFILL_HEAD and not latent
        prefill = queries > MOST_QUERIES or (is_possible and queries * heads > _MOST_DECODE_COLUMNS * k.shape[2])
    shape = AttentionShape(
        *(heads, k.shape[2], size, tokens, k_type, k_type if latent else _type_of(v, size), queries, batch),
        latent=value_size * latent,
        causal=causal,
        window=window,
        mask=mask is not None,
        soft_cap=soft_cap > 0,
        sinks=sinks is not None,
        page=0 if pages is None else k.shape[1],
        strided=not packed,
        io_type=TYPES[q.dtype],
        prefill=prefill,
    )
    page_stride = 0 if pages is None else pages.stride(0) if batch > 1 else pages.shape[1]
    rest = page_stride, 0 if mask is None else mask.shape[2], tokens
    return shape, (*k_steps, *v_steps, *(step // q.element_size() for step in q_steps), *rest)


@functools.lru_cache(4096)
def _config(index: int, shape: AttentionShape) -> phases.Config:
    gpu = card_at(index).runtime.gpu
    config = phases.untuned(shape, gpu, _RATES)
    return replace(config, splits=phases.ragged_splits(shape, config, gpu))


@functools.cache
def _kernel(index: int, source: str, name: str, shared_bytes: int, unit_bytes: int) -> object:
    return card_at(index).runtime.kernel(source, name, shared_bytes, unit_bytes)


def prepare(
    given: Tensors,
    prefill: bool | None,
    scale: float | None,
    causal: bool,
    window: int,
    soft_cap: float,
    v_scale: float,
) -> Call:
    """A call that takes Q, and then the addresses of the other tensors, with 0 for one that is absent."""
    index = given.q.get_device()
    if not given.q.shape[0]:
        nothing = (*given.q.shape[:-1], value_size_of(*given[:3]))
        return lambda q, *_: q.new_empty(nothing)
    if scale is not None and scale <= 0:
        require(not prefill, "the prefill kernels need a positive scale")
        prefill = False
    shape, steps = describe(given, causal=causal, window=window, soft_cap=soft_cap, prefill=prefill)
    constants = dict[str, float](zip(list(SPLIT_PARAMETERS)[7:], steps, strict=False))
    constants |= {
        "scale": shape.head_size**-0.5 if scale is None else scale,
        "soft_cap": soft_cap,
        "out_scale": v_scale,
    }
    with torch.cuda.device(index):
        runtime, current_device, current_stream, _, empty = card_at(index)
        config = _config(index, shape if shape.prefill else replace(shape, length=power_of_two_above(shape.length)))
        each, workspace_bytes, counts = phases.launches(shape, config, int(constants["mask_stride"]))
        constants |= counts
        names, fixed = [*_VARYING, *constants], tuple(constants.values())

        def queued(at: Launch) -> tuple[Launcher, Callable[[tuple[float, ...]], tuple[float, ...]]]:
            kernel, layout = _kernel(index, at.source, at.name, at.shared_bytes, at.unit_bytes), at.parameters.values()
            launcher = runtime.launcher(
                kernel, at.grid, at.threads, "".join(layout), shared_bytes=at.shared_bytes, overlap=True
            )
            return launcher, operator.itemgetter(*map(names.index, at.parameters))

        launches = [*map(queued, each)]
        runtime.make_current()
    out_shape = (*given.q.shape[:-1], shape.value_size)
    out_strides, dtype = torch.empty(out_shape, device="meta").stride(), given.q.dtype
    allocate, free = torch._C._cuda_cudaCachingAllocator_raw_alloc, torch._C._cuda_cudaCachingAllocator_raw_delete

    def call(q: Tensor, k: int, v: int, lengths: int, pages: int, mask: int, sinks: int) -> Tensor:
        if current_device() != index:
            with torch.cuda.device(index):
                return call(q, k, v, lengths, pages, mask, sinks)
        if q.requires_grad and torch.is_grad_enabled():
            raise AdvisorError(NO_GRADIENT)
        if ((address := q.data_ptr()) | k | v | mask) & 15:
            raise AdvisorError("q, k, v and mask must start on a 16-byte boundary")
        stream, out = current_stream(index), empty(out_shape, out_strides, dtype)
        workspace = allocate(workspace_bytes or 1, stream)
        try:
            values = (address, k, v, lengths, pages, mask, sinks, workspace, out.data_ptr(), *fixed)
            for launch, pick in launches:
                launch(stream, *pick(values))
        finally:
            free(workspace)
        return out

    return call
