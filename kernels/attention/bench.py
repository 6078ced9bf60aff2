"""Times our tuned kernel, each other variant, a pure read and every installed peer in one mirrored run."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.util import find_spec

from gpu_advisor.kernels.attention import reference
from gpu_advisor.kernels.attention.peers import Contender, UnsupportedError, ggml
from gpu_advisor.kernels.attention.phases import Config, candidates
from gpu_advisor.kernels.attention.shape import AttentionShape
from gpu_advisor.kernels.attention.tuner import tune
from gpu_advisor.kernels.attention.workbench import Workbench
from gpu_advisor.kernels.ceiling import read_arm
from gpu_advisor.kernels.gpu import Gpu
from gpu_advisor.kernels.runtimes.base import Runtime
from gpu_advisor.kernels.timer import mirrored

Peer = Callable[[AttentionShape, Callable[[], reference.Inputs], int], contextlib.AbstractContextManager[Contender]]
_CEILING = "pure read"


@dataclass(frozen=True)
class Entry:
    name: str
    microseconds: float
    spread: float
    share_of_ceiling: float
    operations_per_s: float
    difference: float
    """From our tuned kernel's output on the timed inputs: it shows that each did the same work."""
    config: Config | None


@dataclass(frozen=True)
class Comparison:
    shape: AttentionShape
    ceiling_bytes_per_s: float
    error: float
    """Of our tuned kernel, against the float64 reference."""
    untuned_over_tuned: float
    """The time of the tuner's first candidate, which on a card with tensor cores is the rule's, over its choice's."""
    kernels: list[Entry]
    peers: list[Entry]
    skipped: dict[str, str]


def installed_peers(gpu: Gpu) -> dict[str, Peer]:
    peers: dict[str, Peer] = {}
    if gpu.backend == "opencl":  # its devices are not numbered as the peers number theirs
        return peers
    if library := ggml.find_library():
        device = f"{'CUDA' if gpu.backend == 'cuda' else 'ROCm'}{gpu.ordinal}"
        peers["llama.cpp"] = functools.partial(ggml.contender, library, device)
    if find_spec("torch"):
        from gpu_advisor.kernels.attention.peers import pytorch

        flashinfer = ["flashinfer", *["flashinfer-hopper"] * (gpu.sm == 90)] if find_spec("flashinfer") else []
        for name in ("pytorch-flash", "cudnn", *flashinfer):
            peers[name] = functools.partial(pytorch.contender, name, gpu.ordinal)
    return peers


def compare(runtime: Runtime, shape: AttentionShape, peers: dict[str, Peer]) -> Comparison:
    tuning = tune(runtime, shape)
    ours: dict[str, Config] = {tuning.best.config.variant: tuning.best.config}
    for trial in sorted(tuning.variants, key=lambda trial: trial.seconds):
        ours.setdefault(trial.config.variant, trial.config)
    for config in candidates(shape, runtime.gpu):
        ours.setdefault(config.variant, config)

    with runtime.scope(), contextlib.ExitStack() as cleanup:
        bench, skipped = Workbench(runtime, shape), {}
        contenders = {name: _ours(bench, config) for name, config in ours.items()}
        inputs = functools.cache(bench.inputs)
        for name, peer in peers.items():
            try:
                if shape.page or shape.strided or shape.sinks or shape.soft_cap:
                    raise UnsupportedError("peers are timed on a contiguous cache, with no sinks and no soft cap")
                contenders[name] = cleanup.enter_context(peer(replace(shape, length=shape.seen), inputs, bench.copies))
            except UnsupportedError as error:
                skipped[name] = str(error)
        timings = mirrored({_CEILING: read_arm(runtime)} | {name: c.arm for name, c in contenders.items()}, rounds=5)
        results = {name: contender.result() for name, contender in contenders.items()}

    ceiling = 1 / timings.pop(_CEILING).seconds
    entries = [
        Entry(
            name=name,
            microseconds=seconds * 1e6,
            spread=spread,
            share_of_ceiling=shape.cache_bytes / seconds / ceiling,
            operations_per_s=shape.operations / seconds,
            difference=reference.error(results[name], results[tuning.best.config.variant]),
            config=ours.get(name),
        )
        for name, (seconds, spread) in timings.items()
    ]
    untuned = tuning.variants[0].seconds / tuning.best.seconds
    return Comparison(shape, ceiling, tuning.best.error, untuned, entries[: len(ours)], entries[len(ours) :], skipped)


def _ours(bench: Workbench, config: Config) -> Contender:
    attention = bench.attention(config)
    attention(bench.operands[0])
    return Contender(bench.arm(config), attention.result)
