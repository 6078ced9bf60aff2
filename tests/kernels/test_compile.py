"""Every kernel builds for every target, with no GPU."""

import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpu_advisor.kernels import ceiling
from gpu_advisor.kernels.attention.phases import candidates, source
from gpu_advisor.kernels.attention.shape import AttentionShape
from gpu_advisor.kernels.errors import GpuError
from gpu_advisor.kernels.leapquant import shape as leapquant
from gpu_advisor.kernels.runtimes.base import cached_binary
from gpu_advisor.kernels.storage import cache_path
from gpu_advisor.probes.measurements.transfers import EMPTY_SOURCE
from support import CUDA_TARGETS, HIP_TARGETS, compiler, instructions, target

SHAPES = [
    AttentionShape(32, 8, 128, 32768, "q8_0", "f16"),
    AttentionShape(
        8, 2, 256, 32768, "q4_0", "fp8", window=99, mask=True, soft_cap=True, sinks=True, page=16, strided=True
    ),
]
SMALLEST_DELTA = leapquant.DeltaShape(1, 2, window=min(leapquant.WINDOWS))
LARGEST_DELTA = leapquant.DeltaShape(
    16, 48, leapquant.MOST_DRAFTS, window=max(leapquant.WINDOWS), rank=max(leapquant.RANKS), io_type="bf16"
)
SIGNS = {
    "hopper": "HGMMA",
    "tensor-core": "HMMA",
    "packed-fp16": "HFMA2(?!.MMA)|v_pk_fma_f16",
    "dp4a": r"IDP\.4A|v_dot4",
    "portable": "FFMA|v_.*fma",
}


@pytest.mark.parametrize("arch", CUDA_TARGETS + HIP_TARGETS)
def test_every_kernel_compiles_and_keeps_its_arrays_in_registers(arch, tmp_path):
    assert all(compiler(arch)(text).startswith(b"\x7fELF") for text in (ceiling.SOURCE, EMPTY_SOURCE))
    for shape in SHAPES:
        configs = {config.variant: config for config in reversed(candidates(shape, target(arch)))}
        assert ("tensor-core" in configs) == (target(arch).sm >= 75)
        assert ("dp4a" in configs) == target(arch).has_dp4a
        for variant, config in configs.items():
            names = instructions(arch, source(shape, config), tmp_path)
            assert any(re.match(SIGNS[variant], name) for name in names)
            assert not [name for name in names if name.startswith(("STL", "scratch_", "buffer_store"))]


@pytest.mark.parametrize("arch", ["sm_60", "sm_75", "sm_86", "sm_90", "sm_120", "gfx906", "gfx1100", "gfx942"])
def test_the_best_prefill_kernel_compiles(arch, tmp_path):
    shape = AttentionShape(8, 2, 128, 32768, "q8_0", "f16", 128, mask=True, prefill=True)
    config = candidates(shape, target(arch))[0]
    assert config.variant == ("hopper" if arch == "sm_90" else "tensor-core" if target(arch).sm >= 75 else "portable")
    names = instructions(arch, source(shape, config), tmp_path)
    assert any(re.match(SIGNS[config.variant], name) for name in names)
    # An assembler that cannot follow the products' registers waits after every one.
    assert 4 * sum(name.startswith("WARPGROUP.DEPBAR") for name in names) <= sum("HGMMA" in name for name in names)


@pytest.mark.parametrize(
    ("targets", "variants"), [(CUDA_TARGETS, ["sm_60", "sm_90"]), (HIP_TARGETS, ["gfx1030"])], ids=["cuda", "hip"]
)
def test_every_leapquant_kernel_compiles_within_shared_memory(targets, variants):
    """Theirs is static, so the compiler refuses too much. The largest shape needs only each variant of the source."""
    jobs = [(arch, LARGEST_DELTA) for arch in variants] + [(arch, SMALLEST_DELTA) for arch in targets]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        binaries = [pool.submit(compiler(arch), leapquant.source(shape)) for arch, shape in jobs]
    assert all(name.encode() in binary.result() for binary in binaries for name in leapquant.KERNELS)


@pytest.mark.parametrize("arch", ["sm_60", "gfx906"])
def test_a_compile_error_carries_the_log(arch):
    with pytest.raises(GpuError, match="misspelt"):
        compiler(arch)("int x = misspelt;")


def test_a_target_that_the_compiler_does_not_know_is_a_message():
    compiler("gfx906"), compiler("sm_90")
    from gpu_advisor.kernels.runtimes import hiprtc, nvrtc

    with pytest.raises(GpuError, match="gfx9999"):
        hiprtc.compile_for("gfx9999", ceiling.SOURCE)
    with pytest.raises(GpuError, match="cannot compile for sm_999"):
        nvrtc.compile_for("sm_999", ceiling.SOURCE)


def test_a_binary_is_built_once_and_again_if_it_is_damaged(monkeypatch, tmp_path):
    monkeypatch.setenv("GPU_ADVISOR_CACHE", str(tmp_path))
    builds = iter([b"first\nbinary", b"second", b"other compiler"])
    assert [cached_binary("v1", "text", builds.__next__) for _ in range(2)] == [b"first\nbinary"] * 2
    (path,) = cache_path("binaries").iterdir()
    path.write_bytes(path.read_bytes()[:-1])
    assert cached_binary("v1", "text", builds.__next__) == b"second"
    assert cached_binary("v2", "text", builds.__next__) == b"other compiler"
