"""Runs attention's kernels."""

import numpy as np
import pytest

from gpu_advisor.kernels.attention import launcher, operands, reference, source
from gpu_advisor.kernels.attention.phases import candidates
from gpu_advisor.kernels.sizes import GIB


def one_of_each(runtime, shape):
    return list({config.variant: config for config in reversed(candidates(shape, runtime.gpu))}.values())


def run(runtime, shape, config, inputs):
    with runtime.scope():
        on_device = operands.upload(runtime, shape, inputs)
        attention = launcher.Attention(runtime, shape, config, on_device.mask_stride)
        attention(on_device)
        return attention.result()


def errors_past_4_gib(runtime, tail):
    """By variant. One buffer serves as K and V. Only its end holds numbers, so an address that wraps finds NaNs."""
    inputs, row = reference.random_inputs(tail, hostile=False), 8 * tail.head_bytes[0]
    repeats, errors = 5 * GIB // inputs.k.size, {}
    if runtime.spare_bytes() < 5 * GIB:
        pytest.skip("the card is too small")
    with runtime.scope():
        data = runtime.repeat(np.full(row, 255, np.uint8), repeats * inputs.k.size)
        runtime.copy(data, runtime.upload(inputs.k), inputs.k.size, data.size - inputs.k.size)
        cache = operands.Cache(data, (tail.page or 1024 * repeats) * row, row, row // 8)
        whole = inputs._replace(lengths=inputs.lengths * repeats)
        on_device = operands.assemble(runtime, tail, whole, np.arange(64 * repeats, dtype=np.int32)[None], [cache])
        for config in one_of_each(runtime, tail):
            attention = launcher.Attention(runtime, tail, config, on_device.mask_stride)
            attention(on_device)
            errors[config] = reference.error(attention.result(), reference.attention(tail, inputs._replace(v=inputs.k)))
    return errors


def as_on_turing(monkeypatch, runtime):
    assemble = source.assemble
    monkeypatch.setattr(source, "assemble", lambda *paths, defines: assemble(*paths, defines={"SM": 75, **defines}))
    monkeypatch.setattr(type(runtime.gpu), "sm", 75)
