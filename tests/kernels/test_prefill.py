"""Every prefill variant against the float64 reference, on each runtime that is here; and the rule that splits."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpu_advisor.kernels.attention import reference, tuner
from gpu_advisor.kernels.attention.check import errors_on, worst_errors, wrong
from gpu_advisor.kernels.attention.phases import candidates, launches, split_factors, tolerance
from gpu_advisor.kernels.attention.shape import CACHE_TYPES, AttentionShape
from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.probes import catalog
from support import CUDA_TARGETS, HIP_TARGETS, open_runtime, target
from support.attention import as_on_turing, errors_past_4_gib, one_of_each, run


def prompt(*sizes, **features):
    return AttentionShape(*sizes, prefill=True, **{"io_type": "f16"} | features)


def on_a_gpu(*values):
    return [pytest.param(value, marks=pytest.mark.gpu) for value in values]


CAUSAL, WHOLE = (prompt(2, 1, 128, 200, queries=200, causal=causal) for causal in (True, False))
FEATURED = [
    prompt(6, 2, 64, 700, "q8_0", "q4_0", 90, 2, window=150, sinks=True, page=16, io_type="f32"),
    prompt(4, 1, 256, 500, "q4_0", "q8_0", 40, 2, mask=True, causal=False, soft_cap=True, io_type="f32"),
    prompt(7, 1, 96, 333, "bf16", "bf16", 40, 2, mask=True, page=6, strided=True, io_type="bf16"),
]
REAL_HEADS = [(32, 8, 128), (24, 4, 256), (28, 4, 128), (7, 1, 128), (8, 8, 96), (14, 2, 64), (16, 4, 64), (4, 2, 192)]


def random_shape(seed):
    rng = np.random.default_rng(seed)
    k_type = CACHE_TYPES[seed % len(CACHE_TYPES)]
    return prompt(
        *(*REAL_HEADS[seed % len(REAL_HEADS)], 9000, k_type),
        v_type=k_type if rng.random() < 0.6 else str(rng.choice(CACHE_TYPES)),
        queries=int(rng.choice([100, 512, 2048])),
        causal=bool(rng.random() < 0.7),
        window=int(rng.choice([0, 0, 128, 777])),
        page=int(rng.choice([0, 0, 1, 16, 48, 256])),
        io_type=str(rng.choice(["f32", "f16", "bf16"])),
        **{name: bool(rng.random() < 0.4) for name in ("mask", "soft_cap", "sinks", "strided")},
    )


@pytest.fixture(params=["opencl", *on_a_gpu("cuda", "hip")])
def runtime(request):
    return open_runtime(request.param, cpu=request.param == "opencl")


def at_each_split_factor(runtime, shape):
    """Also in so few work-groups that each takes many items."""
    factors = (1, 2, 7) if runtime.gpu.is_cpu else (1, 2, 3, 4, 5, 8, 16, 33)
    configs = (replace(config, splits=n) for config in one_of_each(runtime, shape) for n in factors)
    return list(dict.fromkeys(x for one in configs for x in (one, replace(one, groups=min(one.groups, 3)))))


def is_right(runtime, shape, configs, inputs):
    return not wrong(shape, configs, errors_on(runtime, shape, configs, inputs))


@pytest.mark.parametrize("shape", [CAUSAL, WHOLE], ids=str)
def test_a_constant_v_comes_back_a_zero_q_gives_the_visible_mean_and_float64_agrees(runtime, shape):
    for length in [200] if runtime.gpu.is_cpu else [1024, 2048]:
        sized = replace(shape, length=length, queries=length)
        inputs = reference.random_inputs(sized, hostile=False)
        values = reference.dequantise(inputs.v, "f16")[0]
        means = values.cumsum(0) / np.arange(1, length + 1)[:, None] if shape.causal else values.mean(0)[None]
        configs = at_each_split_factor(runtime, sized)
        assert is_right(runtime, sized, configs, inputs)
        for config in configs:
            flat = run(runtime, sized, config, inputs._replace(v=reference.quantise(0 * values[None] + 0.75, "f16")))
            np.testing.assert_allclose(flat, 0.75, rtol=2**-10)
            mean = run(runtime, sized, config, inputs._replace(q=0 * inputs.q))
            assert reference.error(mean[0], means[:, None]) < tolerance(sized, config)


@pytest.mark.parametrize(
    ("length", "queries"), [(0, 5), (1, 1), (3, 70), (63, 32), (64, 33), (65, 64), (128, 65), (129, 1), (700, 97)]
)
def test_queries_that_follow_a_cache_see_all_of_it_and_no_later_token(runtime, length, queries):
    shape = replace(CAUSAL, length=length, queries=queries, batch=2)
    assert is_right(runtime, shape, at_each_split_factor(runtime, shape), reference.random_inputs(shape))


@pytest.mark.parametrize("shape", FEATURED, ids=str)
def test_each_feature_agrees(runtime, shape):
    configs = at_each_split_factor(runtime, shape)[:: 2 if runtime.gpu.is_cpu else 1]
    assert is_right(runtime, shape, configs, reference.random_inputs(shape))


@pytest.mark.parametrize(("q_size", "v_size"), [(1, 20000), (1, 0.003), (8, 1), (1000, 1)])
def test_agrees_for_extreme_values_and_large_logits(runtime, q_size, v_size):
    shape = replace(CAUSAL, length=900, queries=70)
    inputs = reference.random_inputs(shape, q_size=q_size, v_size=v_size)
    assert is_right(runtime, shape, at_each_split_factor(runtime, shape), inputs)


def test_scores_that_rise_all_the_way_agree(runtime):
    """Each tile then moves the softmax's shift."""
    shape = replace(CAUSAL, length=900, queries=70)
    inputs = reference.random_inputs(shape, hostile=False)
    keys = reference.dequantise(inputs.k, "f16") + np.arange(900)[:, None] / 128
    rising = inputs._replace(q=np.ones_like(inputs.q), k=reference.quantise(keys, "f16"))
    assert is_right(runtime, shape, at_each_split_factor(runtime, shape), rising)


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["cuda", "hip"])
@pytest.mark.parametrize("shape", [*map(random_shape, range(40))], ids=str)
def test_every_candidate_agrees_on_the_shapes_of_real_models(backend, shape):
    runtime = open_runtime(backend)
    configs = candidates(shape, runtime.gpu)
    assert not wrong(shape, configs, worst_errors(runtime, shape, configs))


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [CAUSAL, *FEATURED[:2]], ids=str)
def test_the_code_for_turing_and_for_opencl_agrees(monkeypatch, shape):
    for backend in "opencl", "cuda":
        runtime = open_runtime(backend)
        if backend == "cuda":
            as_on_turing(monkeypatch, runtime)
        configs = one_of_each(runtime, shape)
        assert not wrong(shape, configs, worst_errors(runtime, shape, configs))


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["cuda", "hip"])
@pytest.mark.parametrize("kind", ["f16", "q8_0"])
def test_a_full_card_repeats_bit_for_bit(backend, kind):
    """A race between the loaders and the crews would show only under load."""
    runtime, shape = open_runtime(backend), prompt(16, 4, 128, 3000, kind, kind, 1500, 2, mask=True)
    inputs = reference.random_inputs(replace(shape, mask=False))
    *_, plain = results = [
        run(runtime, shape, replace(config, splits=2), inputs)
        for config in [candidates(shape, runtime.gpu)[0]] * 12 + [candidates(shape, runtime.gpu)[-1]]
    ]
    assert all(np.array_equal(results[0], result) for result in results[1:-1])
    assert reference.error(results[0], plain) < 2e-3


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["cuda", "hip"])
@pytest.mark.parametrize("page", [0, 16])
def test_the_end_of_a_cache_past_4_gib(backend, page):
    runtime, tail = open_runtime(backend), prompt(8, 8, 128, 1024, queries=100, window=900, page=page)
    for error in errors_past_4_gib(runtime, tail).values():
        assert error < 2e-3


def test_the_tuner_holds_no_more_than_the_card_can_spare(monkeypatch):
    runtime, shape = open_runtime("opencl", cpu=True), replace(CAUSAL, length=256, queries=256)
    spare, held, peaks, allocate = 900_000, [], [], runtime.allocate

    def counted(size):
        held.append(size), peaks.append(sum(held))
        runtime._cleanup.callback(held.remove, size)
        return allocate(size)

    monkeypatch.setattr(runtime, "spare_bytes", lambda: spare)
    monkeypatch.setattr(runtime, "allocate", counted)
    monkeypatch.setattr(tuner, "worst_errors", lambda _, __, configs: [0] * len(configs))
    tuning = tuner.tune(runtime, shape)
    assert tuning.splits[0].config.splits == 1
    assert max(peaks) < 1.05 * spare


def splits_on(card, shape):
    return candidates(shape, catalog.lookup(card).device().gpu)[0].splits


def test_the_rule_splits_a_starved_grid_and_leaves_a_full_one():
    starved = prompt(8, 8, 128, 2048, queries=2048, causal=False)
    assert (splits_on("MI300X", starved), splits_on("H100 SXM", starved)) == (4, 1)
    assert splits_on("MI300X", replace(starved, heads=32, kv_heads=32, length=8192, queries=8192)) == 1


def test_the_rule_weighs_the_length_of_the_cache():
    found = [splits_on("H100 SXM", prompt(8, 2, 128, length, queries=128)) for length in (128, 256, 4096, 32768)]
    assert found == [1, 1, 16, 16]


@given(
    st.sampled_from(CUDA_TARGETS + HIP_TARGETS),
    st.integers(0, 10**6).map(random_shape),
    st.integers(0, 10**6),
    st.integers(1, 9000),
)
def test_every_card_has_a_candidate_that_fits_it(arch, shape, length, queries):
    shape, gpu = replace(shape, length=length, queries=queries), target(arch)
    for config in candidates(shape, gpu) or pytest.fail("none"):
        each, workspace_bytes, _ = launches(shape, config)
        assert max(at.shared_bytes for at in each) <= gpu.shared_bytes
        assert {1, config.splits} <= set(split_factors(shape, config))
        assert bool(workspace_bytes) == (config.splits > 1 or bool(shape.mask and length))


@given(st.integers(0, 40), st.integers(1, 40), st.integers(0, 12))
def test_the_count_of_operations_is_that_of_the_pairs_seen(length, queries, window):
    shape = prompt(1, 1, 8, length, queries=queries, window=window)
    pairs = np.isfinite(reference.biases(shape, reference.random_inputs(shape, hostile=False))).sum()
    assert shape.operations == 32 * max(pairs, 1)


@pytest.mark.parametrize("change", [{"head_size": 512}, {"latent": 64}, {"queries": 2**24}])
def test_what_the_kernels_cannot_take_is_refused(change):
    with pytest.raises(AdvisorError, match="the prefill kernels take"):
        replace(CAUSAL, **change)
