"""Times another project's PyTorch calls as ours are timed: replayed from a graph."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import torch

from gpu_advisor.kernels.timer import Arm


@contextlib.contextmanager
def graph_arm(calls: Sequence[Callable[[], object]]) -> Iterator[Arm]:
    """Its samples are seconds for each call. One of them must have run before."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for call in calls:
            call()
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))

    def arm() -> float:
        for event in (start, stop):
            graph.replay()
            event.record()
        stop.synchronize()
        return float(start.elapsed_time(stop)) / 1e3 / len(calls)

    yield arm
    graph.reset()
    torch.cuda.empty_cache()
