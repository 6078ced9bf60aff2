"""Runs attention's kernels."""

from gpu_advisor.kernels.attention import launcher, operands, source
from gpu_advisor.kernels.attention.phases import candidates


def one_of_each(runtime, shape):
    return list({config.variant: config for config in reversed(candidates(shape, runtime.gpu))}.values())


def run(runtime, shape, config, inputs):
    with runtime.scope():
        on_device = operands.upload(runtime, shape, inputs)
        attention = launcher.Attention(runtime, shape, config, on_device.mask_stride)
        attention(on_device)
        return attention.result()


def as_on_turing(monkeypatch, runtime):
    assemble = source.assemble
    monkeypatch.setattr(source, "assemble", lambda *paths, defines: assemble(*paths, defines={"SM": 75, **defines}))
    monkeypatch.setattr(type(runtime.gpu), "sm", 75)
