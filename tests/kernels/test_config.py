import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpu_advisor.kernels.attention.decode.config import geometry
from gpu_advisor.kernels.attention.decode.space import candidates, split_factors, untuned
from gpu_advisor.kernels.attention.shape import CACHE_TYPES, AttentionShape
from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.kernels.gpu import visible
from gpu_advisor.kernels.timer import mirrored
from gpu_advisor.probes import catalog
from support import CUDA_TARGETS, HIP_TARGETS, target

shapes = st.builds(
    lambda group, kv_heads, *rest: AttentionShape(group * kv_heads, kv_heads, *rest),
    st.integers(1, 64),
    st.integers(1, 40),
    st.sampled_from([32, 64, 96, 128, 192, 256, 512, 576, 1024]),
    st.integers(0, 10**6),
    st.sampled_from(CACHE_TYPES),
    st.sampled_from(CACHE_TYPES),
    st.integers(1, 8),
    st.integers(1, 256),
)


@given(shapes, st.sampled_from(CUDA_TARGETS + HIP_TARGETS))
def test_every_candidate_can_be_launched(shape, arch):
    for config in candidates(shape, target(arch)):
        launch = geometry(shape, config)
        assert 0 < launch.threads <= 256
        assert launch.shared_bytes <= target(arch).shared_bytes
        assert launch.span > 0
        assert shape.kv_heads % config.band == 0
        factors = split_factors(shape, config)
        assert factors[0] == 1
        assert config.splits in factors
        assert factors[-1] < 2**16


@pytest.mark.parametrize(
    ("shape", "cause"),
    [((9, 2, 128, 1), "divide"), ((8, 2, 80, 1, "q8_0"), "multiple of 32"), ((8, 2, 64, 1, "q5_1"), "q5_1")],
)
def test_a_shape_without_a_kernel_is_refused(shape, cause):
    with pytest.raises(AdvisorError, match=cause):
        AttentionShape(*shape)


@pytest.mark.parametrize(
    ("card", "kind", "variant"),
    [
        ("P100", "f16", "packed-fp16"),
        ("P100", "q8_0", "packed-fp16"),
        ("P100", "bf16", "portable"),
        ("P40", "f16", "portable"),
        ("P40", "q4_0", "dp4a"),
        ("T4", "q8_0", "tensor-core"),
        ("T4", "bf16", "portable"),
        ("V620", "q8_0", "dp4a"),
    ],
)
def test_the_rates_choose_the_variant(card, kind, variant):
    device = catalog.lookup(card).device()
    assert untuned(AttentionShape(32, 8, 128, 32768, kind, kind), device.gpu, device.rate_values).variant == variant


def test_mirroring_cancels_a_drift():
    clock = iter(range(100, 200))
    timings = mirrored({"a": clock.__next__, "b": clock.__next__})
    assert timings["a"].seconds == timings["b"].seconds


@pytest.mark.parametrize(
    ("backend", "variables", "expected"),
    [
        ("cuda", {}, [0, 1, 2]),
        ("cuda", {"CUDA_VISIBLE_DEVICES": "2, 0"}, [2, 0]),
        ("cuda", {"CUDA_VISIBLE_DEVICES": ""}, []),
        ("cuda", {"CUDA_VISIBLE_DEVICES": "1,-1,0"}, [1]),
        ("cuda", {"CUDA_VISIBLE_DEVICES": "GPU-b"}, [1]),
        ("cuda", {"HIP_VISIBLE_DEVICES": "1"}, [0, 1, 2]),
        ("hip", {"ROCR_VISIBLE_DEVICES": "1,2", "HIP_VISIBLE_DEVICES": "1"}, [2]),
    ],
)
def test_visibility_variables(backend, variables, expected):
    assert visible(backend, {0: "GPU-a1", 1: "GPU-b2", 2: "GPU-c3"}, variables) == expected
