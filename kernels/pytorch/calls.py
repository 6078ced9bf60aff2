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


def layout(tensor: torch.Tensor | None) -> Hashable:
    return None if tensor is None else (tensor.shape, tensor.stride(), tensor.dtype, tensor.get_device())


def require(condition: object, message: str) -> None:
    if not condition:
        raise AdvisorError(message)


@functools.cache
def runtime_on(index: int) -> PointerRuntime:
    kind = runtime_class("hip" if torch.version.hip else "cuda")
    runtime = kind(kind.devices()[index])
    assert isinstance(runtime, PointerRuntime)
    return runtime
