"""Finds the fastest configuration for a card and a shape. None is timed before it has matched the reference."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from gpu_advisor.kernels.attention.check import worst_errors, wrong
from gpu_advisor.kernels.attention.phases import Config, candidates, launches, split_factors
from gpu_advisor.kernels.attention.shape import AttentionShape
from gpu_advisor.kernels.attention.tuning import Trial, Tuning
from gpu_advisor.kernels.attention.workbench import Workbench, ample_operations
from gpu_advisor.kernels.errors import GpuError
from gpu_advisor.kernels.runtimes.base import Runtime
from gpu_advisor.kernels.sizes import GIB
from gpu_advisor.kernels.timer import mirrored

_LARGEST_CACHE = GIB
"""Past this the fixed costs no longer show, so a longer cache would choose the same."""


def tune(runtime: Runtime, shape: AttentionShape) -> Tuning:
    timed = _shortened(runtime, shape)
    configs = candidates(timed, runtime.gpu)
    if shape.prefill:  # the later variants are several times as slow
        configs = [config for config in configs if config.variant == configs[0].variant]
    with runtime.scope():
        bench = Workbench(runtime, timed)
        variants = _trials(bench, configs)
        fastest = min(variants, key=lambda trial: trial.seconds).config
        splits = _trials(bench, [replace(fastest, splits=count) for count in split_factors(timed, fastest)])
    return Tuning(shape, timed.length, variants, splits)


def _shortened(runtime: Runtime, shape: AttentionShape) -> AttentionShape:
    room = runtime.spare_bytes() // (2 if shape.prefill else 1)
    affordable = min(_LARGEST_CACHE, room) // replace(shape, length=1).cache_bytes
    timed = replace(shape, length=max(1, min(shape.length, affordable)))
    while shape.prefill and timed.length >= 2 * shape.queries and timed.operations > ample_operations(runtime.gpu):
        timed = replace(timed, length=timed.length // 2)
    return timed


def _within(room: int, shape: AttentionShape, configs: Sequence[Config]) -> Sequence[Config]:
    """The first ones, whose outputs and workspaces are all held at once. A prompt's are large."""
    held = accumulate(shape.out_bytes + launches(shape, config).workspace_bytes for config in configs)
    return configs[: max(1, sum(size <= room for size in held))] if shape.prefill else configs


def _trials(bench: Workbench, configs: Sequence[Config]) -> tuple[Trial, ...]:
    configs = _within(bench.room, bench.shape, configs)
    errors = worst_errors(bench.runtime, bench.shape, configs)
    for config, error in wrong(bench.shape, configs, errors).items():
        raise GpuError(f"the kernel ({config}) is wrong on this card for {bench.shape}: error {error:.1e}")
    with bench.runtime.scope():
        timings = mirrored({config: bench.arm(config) for config in configs}, rounds=2)
    return tuple(Trial(config, *timings[config], error) for config, error in zip(configs, errors, strict=True))
