"""Compares configurations with the float64 reference."""

import functools
from collections.abc import Sequence
from dataclasses import replace

from gpu_advisor.kernels.attention import reference
from gpu_advisor.kernels.attention.launcher import Attention
from gpu_advisor.kernels.attention.operands import upload
from gpu_advisor.kernels.attention.phases import Config, sources, tolerance
from gpu_advisor.kernels.attention.shape import AttentionShape
from gpu_advisor.kernels.runtimes.base import Runtime

_MOST_ELEMENTS, _MOST_TOKENS = 2_000_000, 5000
"""In the K cache that is checked, so that NumPy takes a fraction of a second."""
_PREFILL_COLUMNS, _LEAST_PREFILL_TOKENS = 270, 800
"""More than two items, and more tiles than a ring holds."""


def errors_on(
    runtime: Runtime,
    shape: AttentionShape,
    configs: Sequence[Config],
    inputs: reference.Inputs,
    expected: reference.Floats | None = None,
) -> list[float]:
    expected = reference.attention(shape, inputs) if expected is None else expected
    runtime.prebuild(sources(shape, configs))
    errors = []
    with runtime.scope():
        operands = upload(runtime, shape, inputs)
        for config in configs:
            with runtime.scope():
                attention = Attention(runtime, shape, config, operands.mask_stride)
                attention(operands)
                errors.append(reference.error(attention.result(), expected))
    return errors


def worst_errors(runtime: Runtime, shape: AttentionShape, configs: Sequence[Config]) -> list[float]:
    """Each config's error on hostile inputs: as it is, and in one split, so long that its ring wraps."""
    length = min(_MOST_TOKENS, _MOST_ELEMENTS // (2 * shape.kv_heads * shape.head_size)) | 1
    small = replace(shape, batch=2, length=length)
    if shape.prefill:
        queries = _PREFILL_COLUMNS * shape.kv_heads // shape.heads | 1
        small = replace(small, length=max(length, _LEAST_PREFILL_TOKENS) | 1, queries=queries)
    both = [*configs, *(replace(config, splits=1) for config in configs)]
    errors = errors_on(runtime, small, both, *_problem(small))
    return [max(pair) for pair in zip(errors, errors[len(configs) :], strict=False)]


def wrong(shape: AttentionShape, configs: Sequence[Config], errors: Sequence[float]) -> dict[Config, float]:
    return {config: error for config, error in zip(configs, errors, strict=True) if error > tolerance(shape, config)}


@functools.lru_cache(maxsize=1)
def _problem(shape: AttentionShape) -> tuple[reference.Inputs, reference.Floats]:
    inputs = reference.random_inputs(shape)
    return inputs, reference.attention(shape, inputs)
