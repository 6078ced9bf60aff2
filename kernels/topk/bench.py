"""Times the one launch, the five and any peer in one mirrored run. The input stays in the cache."""

import contextlib
import functools
from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np

from gpu_advisor.kernels.attention.peers import UnsupportedError
from gpu_advisor.kernels.errors import GpuError
from gpu_advisor.kernels.runtimes.base import Runtime
from gpu_advisor.kernels.timer import Arm, Timing, mirrored
from gpu_advisor.kernels.topk import reference
from gpu_advisor.kernels.topk.launcher import Merge
from gpu_advisor.kernels.topk.shape import TopKConfig, TopKShape, chosen

ONE, FIVE, OVERLAPPED = "one launch", "five launches", ", overlapped"


@dataclass(frozen=True)
class Comparison:
    config: TopKConfig
    kernels: dict[str, Timing]
    """Overlapped launches may start before the last has ended, which no peer's do."""
    peers: dict[str, Timing]
    differences: dict[str, int]
    """Of each peer's scores from the best."""


def compare(
    runtime: Runtime, shape: TopKShape, valid: int, scores: str = "normal", *, peers: bool = False
) -> Comparison:
    gpu, pairs = runtime.gpu, reference.random_pairs(np.random.default_rng(0), shape, valid, scores)
    config, expected = chosen(shape, gpu), reference.select(pairs, shape.k)
    ways = {"": False, OVERLAPPED: True} if gpu.backend == "cuda" and gpu.sm >= 90 else {"": False}
    with runtime.scope(), contextlib.ExitStack() as cleanup:
        given = runtime.upload(pairs)
        merges = {ONE: Merge.in_one_launch(runtime, shape, config), FIVE: Merge.in_five_launches(runtime, shape)}
        ours: dict[str, Arm] = {}
        for way, overlap in ways.items():
            for name, merge in merges.items():
                merge.poison()
                ours[name + way] = runtime.arm([functools.partial(merge, given, overlap=overlap)])
                if merge.differences(expected):
                    raise GpuError(f"the top-k in {name + way} is wrong on this card for {shape}")
        theirs = {}
        if peers and gpu.backend != "opencl" and find_spec("torch"):
            from gpu_advisor.kernels.topk.peers import contender, installed

            for name, top_k in installed(gpu.sm).items():
                with contextlib.suppress(UnsupportedError):
                    theirs[name] = cleanup.enter_context(contender(top_k, gpu.ordinal, pairs, shape.k))
        timings = mirrored(ours | {name: peer.arm for name, peer in theirs.items()})
    return Comparison(
        config,
        {name: timings[name] for name in ours},
        {name: timings[name] for name in theirs},
        {name: peer.differences for name, peer in theirs.items()},
    )
