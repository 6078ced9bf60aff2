"""The peers that take PyTorch tensors: its own flash and cuDNN attention, and FlashInfer."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention

from gpu_advisor.kernels.attention.peers import Contender, UnsupportedError, enough_calls
from gpu_advisor.kernels.attention.reference import Inputs
from gpu_advisor.kernels.attention.shape import AttentionShape
from gpu_advisor.kernels.pytorch.timing import graph_arm
from gpu_advisor.kernels.sizes import MIB, ceil_div

_LEAST_CALLS = 24
_TYPES = {"f16": (torch.half,) * 2, "bf16": (torch.bfloat16,) * 2, "fp8": (torch.half, torch.float8_e4m3fn)}
"""Of Q and of the cache."""
Attend = Callable[[Any, Any, Any], Any]
"""Q, K and V to the output, all as [batch, token, head, element]."""


def _sdpa(backend: Any, shape: AttentionShape) -> Attend:
    appended = shape.causal and 1 < shape.queries != shape.length
    if appended and backend == SDPBackend.CUDNN_ATTENTION:
        raise UnsupportedError("PyTorch gives it no causal mask for queries that follow a cache")
    mask = causal_lower_right(shape.queries, shape.length) if appended else None

    def attend(*operands: Any) -> Any:
        with sdpa_kernel(backend):
            q, k, v = (operand.transpose(1, 2) for operand in operands)
            causal = shape.causal and shape.queries == shape.length
            return scaled_dot_product_attention(q, k, v, mask, is_causal=causal, enable_gqa=True).transpose(1, 2)

    return attend


def _flashinfer(backend: str, shape: AttentionShape) -> Attend:
    import flashinfer

    # Its prefill kernel is the one that it advises for grouped heads. Each sequence is one ragged run of tokens.
    workspace = torch.empty(256 * MIB, dtype=torch.uint8, device="cuda")
    wrapper = flashinfer.BatchPrefillWithRaggedKVCacheWrapper(workspace, "NHD", backend=backend)
    starts = torch.arange(shape.batch + 1, dtype=torch.int32, device="cuda")
    layout = (starts * shape.queries, starts * shape.length, shape.heads, shape.kv_heads, shape.head_size)
    q_type, cache_type = _TYPES[shape.k_type]
    wrapper.plan(*layout, causal=shape.causal and shape.queries > 1, q_data_type=q_type, kv_data_type=cache_type)
    return lambda q, k, v: wrapper.run(q.flatten(0, 1), k.flatten(0, 1), v.flatten(0, 1)).view(q.shape)


_KERNELS: dict[str, Callable[[AttentionShape], Attend]] = {
    "pytorch-flash": functools.partial(_sdpa, SDPBackend.FLASH_ATTENTION),
    "cudnn": functools.partial(_sdpa, SDPBackend.CUDNN_ATTENTION),
    "flashinfer": functools.partial(_flashinfer, "fa2"),
    "flashinfer-hopper": functools.partial(_flashinfer, "fa3"),
}


@contextlib.contextmanager
def contender(
    name: str, ordinal: int, shape: AttentionShape, make_inputs: Callable[[], Inputs], copies: int
) -> Iterator[Contender]:
    if shape.k_type != shape.v_type or shape.k_type not in ("f16", "bf16", *["fp8"] * (name == "flashinfer")):
        raise UnsupportedError("it does not read this cache type")
    if shape.latent or shape.mask or (shape.queries > 1 and shape.window):
        raise UnsupportedError("it is timed without a mask, a window or a latent V")
    if name == "flashinfer-hopper" and not shape.prefill:
        raise UnsupportedError("it is for prefill")
    if not torch.cuda.is_available():
        raise UnsupportedError("this PyTorch sees no GPU")
    torch.cuda.set_device(ordinal)
    inputs, (q_type, cache_type) = make_inputs(), _TYPES[shape.k_type]
    q = torch.from_numpy(inputs.q).cuda().to(q_type)
    k, v = (
        torch.from_numpy(x).cuda().view(cache_type).unflatten(-1, (shape.kv_heads, -1)) for x in (inputs.k, inputs.v)
    )
    calls = [(q, k.clone(), v.clone()) for _ in range(copies)] * ceil_div(enough_calls(shape, _LEAST_CALLS), copies)
    try:
        with warnings.catch_warnings(action="ignore"):
            attend = _KERNELS[name](shape)
            out = attend(q, k, v)
    except (RuntimeError, ValueError) as error:
        raise UnsupportedError(str(error).partition("\n")[0]) from error
    with graph_arm([functools.partial(attend, *operands) for operands in calls]) as arm:
        yield Contender(arm, lambda: out.float().cpu().numpy())
