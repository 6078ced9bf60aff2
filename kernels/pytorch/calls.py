"""What every op shares. All that depends only on the tensors' layouts is done once, so that a call just launches."""

import functools
import threading
from collections.abc import Callable, Hashable
from typing import NamedTuple

import torch

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.kernels.runtimes import runtime_class
from gpu_advisor.kernels.runtimes.base import PointerRuntime

Call = Callable[..., torch.Tensor]

TYPES = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16", torch.float8_e4m3fn: "fp8"}
NO_GRADIENT = "the kernels have no gradient: call them under torch.no_grad()"

_MOST_CALLS = 4096


class Prepared(threading.local):
    """Calls by the layouts that they were made for. A launcher holds its arguments, so each thread has its own."""

    def __init__(self) -> None:
        self.calls: dict[Hashable, Call] = {}
        self._latest: dict[Hashable, tuple[Callable[..., bool], Call]] = {}

    def find(self, op: Hashable, tensors: tuple[torch.Tensor, ...], prepare: Callable[[], Call]) -> Call:
        """`op` is all but the layouts. A model's layers repeat theirs, which PyTorch's guards see faster than a key."""
        if (latest := self._latest.get(op)) and latest[0](*tensors):
            return latest[1]
        key = op, layouts(*tensors)
        call = self.calls.get(key) or self.keep(key, prepare())
        guards = torch._C._dynamo.guards.TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
        self._latest[op] = guards.check, call
        return call

    def keep(self, key: Hashable, call: Call) -> Call:
        if len(self.calls) >= _MOST_CALLS:  # a cache that grows has a new layout at each step
            self.calls.clear()
            self._latest.clear()
        self.calls[key] = call
        return call


def layouts(*tensors: torch.Tensor | None) -> Hashable:
    return tuple([None if x is None else (x.shape, x.stride(), x.dtype, x.get_device()) for x in tensors])


def address(tensor: torch.Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


def require(condition: object, message: str) -> None:
    if not condition:
        raise AdvisorError(message)


def require_one_device(*tensors: torch.Tensor | None) -> None:
    require(len({x.device for x in tensors if x is not None}) == 1, "all tensors must be on one device")


class Card(NamedTuple):
    """With what torch.cuda wraps, as PyTorch's own compiled code calls it: the wrappers would double a call's cost."""

    runtime: PointerRuntime
    current_device: Callable[[], int]
    current_stream: Callable[[int], int]
    is_capturing: Callable[[], bool]
    empty: Call
    """From sizes, strides and a type."""


@functools.cache
def card_at(index: int) -> Card:
    kind = runtime_class("hip" if torch.version.hip else "cuda")
    runtime = kind(kind.devices()[index])
    assert isinstance(runtime, PointerRuntime)
    return Card(
        runtime,
        torch._C._cuda_getDevice,
        torch._C._cuda_getCurrentRawStream,
        torch.cuda.is_current_stream_capturing,
        torch._C._dynamo.guards._empty_strided_cuda,
    )
