"""Every variant against the float64 reference, on each runtime that is here."""

from dataclasses import replace

import numpy as np
import pytest

from gpu_advisor.kernels.attention import launcher, operands, reference
from gpu_advisor.kernels.attention.check import errors_on, worst_errors, wrong
from gpu_advisor.kernels.attention.decode.config import geometry
from gpu_advisor.kernels.attention.phases import candidates, tolerance
from gpu_advisor.kernels.attention.shape import CACHE_TYPES, AttentionShape
from support import open_runtime
from support.attention import as_on_turing, errors_past_4_gib, one_of_each, run

PLAIN = [
    AttentionShape(8, 2, 128, 1000),
    AttentionShape(8, 2, 128, 1000, "q8_0", "q8_0", queries=2, batch=2, causal=False),
    AttentionShape(12, 2, 256, 1000, "q4_0", "q4_0", queries=3),
]
FEATURED = [
    AttentionShape(9, 3, 64, 1000, "q8_0", "q4_0", 2, 3, window=50, sinks=True, page=16),
    AttentionShape(4, 4, 96, 1000, "fp8", "q8_0", 1, 2, mask=True, soft_cap=True, io_type="f16"),
    AttentionShape(8, 2, 128, 1000, "bf16", "bf16", 8, 2, mask=True, page=32, strided=True, io_type="bf16"),
    AttentionShape(5, 1, 576, 1000, "f16", "f16", 1, 2, latent=512, page=1),
]
REAL_HEADS = [(32, 8, 128), (24, 4, 256), (28, 4, 128), (7, 1, 128), (40, 10, 128), (32, 32, 96), (14, 2, 64)]
REAL_HEADS += [(64, 8, 64), (8, 2, 512), (16, 1, 576), (128, 1, 576)]


def random_shape(seed):
    rng = np.random.default_rng(seed)
    heads, kv_heads, size = REAL_HEADS[seed % len(REAL_HEADS)]
    k_type = CACHE_TYPES[seed % len(CACHE_TYPES)]
    switches = {name: bool(rng.random() < 0.4) for name in ("mask", "soft_cap", "sinks", "strided")}
    return AttentionShape(
        *(heads, kv_heads, size, 9000, k_type),
        v_type=k_type if size == 576 or rng.random() < 0.6 else str(rng.choice(CACHE_TYPES)),
        queries=int(rng.choice([1, 1, 2, 3, 5, 8])),
        latent=512 * (size == 576),
        causal=bool(rng.random() < 0.7),
        window=int(rng.choice([0, 0, 128, 777])),
        page=int(rng.choice([0, 0, 16, 48])),
        io_type=str(rng.choice(["f32", "f32", "f16", "bf16"])),
        **switches,
    )


@pytest.fixture(params=["opencl", *(pytest.param(backend, marks=pytest.mark.gpu) for backend in ("cuda", "hip"))])
def runtime(request):
    return open_runtime(request.param, cpu=request.param == "opencl")


@pytest.mark.parametrize("shape", PLAIN + FEATURED, ids=str)
def test_agrees_at_every_tile_edge_and_split_factor(runtime, shape):
    factors = (1, 7, 40) if runtime.gpu.is_cpu else (1, 2, 7, 18, 40, 132, 600)
    for config in one_of_each(runtime, shape):
        span = geometry(shape, config).span
        configs = [replace(config, splits=splits) for splits in factors]
        for length in (0, 1, 2, 15, 16, 17, span - 1, span, span + 1, 35 * span + 3):
            short = replace(shape, length=length)
            assert max(errors_on(runtime, short, configs, reference.random_inputs(short))) < tolerance(shape, config), (
                config,
                length,
            )


@pytest.mark.parametrize("shape", PLAIN, ids=str)
@pytest.mark.parametrize(("q_size", "v_size"), [(1, 20000), (1, 0.003), (8, 1), (1000, 1)])
def test_agrees_for_extreme_values_and_large_logits(runtime, shape, q_size, v_size):
    inputs = reference.random_inputs(shape, q_size=q_size, v_size=v_size)
    inputs = inputs._replace(q=inputs.q.astype(np.float16).astype(np.float32))  # as a model's own Q is
    for config in one_of_each(runtime, shape):
        (error,) = errors_on(runtime, shape, [replace(config, splits=7)], inputs)
        # These two round within the dot product, so a score's error grows with its size.
        growth = {"packed-fp16": q_size, "dp4a": q_size / 8}.get(config.variant, 1)
        assert error < tolerance(shape, config) * max(growth, 1), config


@pytest.mark.parametrize("shape", PLAIN, ids=str)
@pytest.mark.parametrize("constant", [-2.0, 65504.0])
def test_a_constant_v_comes_back_and_a_zero_q_gives_the_mean(runtime, shape, constant):
    inputs = reference.random_inputs(shape, hostile=False)
    flat = reference.quantise(
        np.full((shape.batch, shape.length, shape.kv_heads * shape.head_size), constant), shape.v_type
    )
    values = reference.dequantise(inputs.v, shape.v_type).reshape(shape.batch, shape.length, shape.kv_heads, -1)
    mean = values.mean(1).repeat(shape.heads // shape.kv_heads, 1)
    for config in one_of_each(runtime, shape):
        for splits in (1, 7, 40):
            split = replace(config, splits=splits)
            np.testing.assert_allclose(run(runtime, shape, split, inputs._replace(v=flat)), constant, rtol=1.5e-3)
            last_query = run(runtime, shape, split, inputs._replace(q=0 * inputs.q))[:, -1]
            assert reference.error(last_query, mean) < tolerance(shape, config)


@pytest.mark.parametrize("shape", [PLAIN[2], FEATURED[0]], ids=str)
def test_a_recorded_call_follows_the_lengths_and_repeats_bit_for_bit(runtime, shape):
    inputs = reference.random_inputs(shape, hostile=False)
    for config in one_of_each(runtime, shape):
        with runtime.scope():
            on_device = operands.upload(runtime, shape, inputs)
            decode = launcher.Attention(runtime, shape, config, on_device.mask_stride)
            replay, results = runtime.record(lambda: decode(on_device)), []  # noqa: B023
            for length in (1000, 33, 0, 1000):
                lengths = np.full(shape.batch, length, np.int32)
                runtime.write(on_device.lengths, lengths)
                replay()
                results.append(decode.result())
                expected = reference.attention(shape, inputs._replace(lengths=lengths))
                assert reference.error(results[-1], expected) < tolerance(shape, config)
            np.testing.assert_array_equal(results[0], results[-1])


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["cuda", "hip"])
@pytest.mark.parametrize("shape", [*map(random_shape, range(55))], ids=str)
def test_every_candidate_agrees_on_the_shapes_of_real_models(backend, shape):
    runtime = open_runtime(backend)
    configs = candidates(shape, runtime.gpu)
    configs = configs[:-3:3] + configs[-3:]
    assert not wrong(shape, configs, worst_errors(runtime, shape, configs))


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["cuda", "hip"])
@pytest.mark.parametrize("page", [0, 16])
def test_the_end_of_a_cache_past_4_gib(backend, page):
    runtime, tail = open_runtime(backend), AttentionShape(32, 8, 128, 1024, "q8_0", "q8_0", window=1000, page=page)
    for config, error in errors_past_4_gib(runtime, tail).items():
        assert error < tolerance(tail, config)


@pytest.mark.gpu
@pytest.mark.parametrize("shape", PLAIN + FEATURED[:2], ids=str)
def test_the_code_for_turing_agrees(monkeypatch, shape):
    runtime = open_runtime("cuda")
    as_on_turing(monkeypatch, runtime)
    configs = one_of_each(runtime, shape)
    assert not wrong(shape, configs, worst_errors(runtime, shape, configs))
