"""Finds the fastest configuration for a card and a shape. None is timed before it has matched the reference."""

from collections.abc import Sequence
from dataclasses import replace

from gpu_advisor.kernels.attention.check import worst_errors, wrong
from gpu_advisor.kernels.attention.decode.config import DecodeConfig
from gpu_advisor.kernels.attention.decode.space import candidates, split_factors
from gpu_advisor.kernels.attention.shape import AttentionShape
from gpu_advisor.kernels.attention.tuning import Trial, Tuning
from gpu_advisor.kernels.attention.workbench import Workbench
from gpu_advisor.kernels.errors import GpuError
from gpu_advisor.kernels.runtimes.base import Runtime
from gpu_advisor.kernels.sizes import GIB
from gpu_advisor.kernels.timer import mirrored

_LARGEST_CACHE = GIB
"""Past this the fixed costs no longer show, so a longer cache would choose the same."""


def tune(runtime: Runtime, shape: AttentionShape) -> Tuning:
    affordable = min(_LARGEST_CACHE, runtime.spare_bytes()) // replace(shape, length=1).cache_bytes
    timed = replace(shape, length=max(1, min(shape.length, affordable)))
    with runtime.scope():
        bench = Workbench(runtime, timed)
        variants = _trials(bench, candidates(timed, runtime.gpu))
        fastest = min(variants, key=lambda trial: trial.seconds).config
        splits = _trials(bench, [replace(fastest, splits=count) for count in split_factors(timed, fastest)])
    return Tuning(shape, timed.length, variants, splits)


def _trials(bench: Workbench, configs: Sequence[DecodeConfig]) -> tuple[Trial, ...]:
    errors = worst_errors(bench.runtime, bench.shape, configs)
    for config, error in wrong(bench.shape, configs, errors).items():
        raise GpuError(f"the decode kernel ({config}) is wrong on this card for {bench.shape}: error {error:.1e}")
    with bench.runtime.scope():
        timings = mirrored({config: bench.arm(config) for config in configs}, rounds=2)
    return tuple(Trial(config, *timings[config], error) for config, error in zip(configs, errors, strict=True))
