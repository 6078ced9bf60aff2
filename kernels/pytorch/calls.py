"""What every op shares. All that depends only on the tensors' layouts is done once, so that a call just launches."""

import functools
import threading
from collections.abc import Callable, Hashable

import torch

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.kernels.runtimes import runtime_class
from gpu_advisor.kernels.runtimes.base import PointerRuntime

Call = Callable[..., torch.Tensor]

_MOST_CALLS = 4096


class Prepared(threading.local):
    """Calls by the layouts that they were made for. A launcher holds its arguments, so each thread has its own."""

    def __init__(self) -> None:
        self.calls: dict[Hashable, Call] = {}

    def keep(self, key: Hashable, call: Call) -> Call:
        if len(self.calls) >= _MOST_CALLS:  # a cache that grows has a new layout at each step
            self.calls.clear()
        self.calls[key] = call
        return call


def layouts(*tensors: torch.Tensor | None) -> Hashable:
    return tuple([None if x is None else (x.shape, x.stride(), x.dtype, x.get_device()) for x in tensors])


def address(tensor: torch.Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


def require(condition: object, message: str) -> None:
    if not condition:
        raise AdvisorError(message)


@functools.cache
def runtime_on(index: int) -> PointerRuntime:
    kind = runtime_class("hip" if torch.version.hip else "cuda")
    runtime = kind(kind.devices()[index])
    assert isinstance(runtime, PointerRuntime)
    return runtime
