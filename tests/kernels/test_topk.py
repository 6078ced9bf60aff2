"""The candidate merge gives the reference's ids, in its order, on every runtime."""

import ctypes
import functools
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.kernels.topk import check, launcher, reference
from gpu_advisor.kernels.topk.launcher import POISON, Merge
from gpu_advisor.kernels.topk.shape import (
    KERNEL,
    MOST_K,
    MOST_WIDTH,
    TopKConfig,
    TopKShape,
    baseline_source,
    candidates,
    chosen,
    source,
)
from support import CUDA_TARGETS, HIP_TARGETS, compiler, open_runtime, program, target

BACKENDS = ["cuda", "hip", "opencl"]
SMALL, SMALL_SIFTED = TopKConfig("portable", 256, 2), TopKConfig("sifted", 256, 2)


@pytest.fixture
def small_tiles(monkeypatch):
    """PoCL, with the configurations that it compiles quickly. Any row longer than 512 is then of several tiles."""
    monkeypatch.setattr(check, "candidates", lambda *_: [SMALL, SMALL_SIFTED])
    monkeypatch.setattr(launcher, "baseline", lambda *_: SMALL)
    return open_runtime("opencl", cpu=True)


def pairs_of(scores, ids):
    return np.stack([np.float32(scores).view(np.int32), np.int32(ids)], -1)[None]


def test_the_reference_keeps_input_order_and_the_earlier_of_a_tie():
    pairs = pairs_of([2, 9, 5, 2, 7, 2, 1], [10, -1, 12, 13, 14, 15, 16])
    assert reference.select(pairs, 4).tolist() == [[10, 12, 13, 14]]
    assert reference.select(pairs, 8).tolist() == [[10, 12, 13, 14, 15, 16, -1, -1]]


@given(st.lists(st.tuples(st.floats(width=32) | st.sampled_from([0.0, -0.0, 1.0]), st.integers(-2, 5)), min_size=1))
def test_the_reference_takes_what_fewer_than_k_beat(entries):
    valid = [(-np.inf if np.isnan(score) else score, -at, one) for at, (score, one) in enumerate(entries) if one >= 0]
    best = [one[2] for one in valid if sum(other > one for other in valid) < 3]
    assert reference.select(pairs_of(*zip(*entries, strict=True)), 3).tolist() == [[*best, -1, -1, -1][:3]]


@pytest.mark.parametrize("shape", [TopKShape(7, 512, 1), TopKShape(7, 300, MOST_K), TopKShape(7, 9001)], ids=str)
def test_the_portable_kernel_and_the_baseline_agree_with_it(small_tiles, shape):
    found = check.differences(small_tiles, shape, check.hard_inputs(shape))
    assert found == {"portable, 1 x 256 threads": 0, "sifted, 1 x 256 threads": 0, "five launches": 0}


def test_the_counts_of_the_widest_row_do_not_overflow(small_tiles):
    shape, random = TopKShape(1, MOST_WIDTH, MOST_K), np.random.default_rng(0)
    inputs = [reference.random_pairs(random, shape, shape.width, scores) for scores in ("normal", "equal", "nested")]
    assert not any(check.differences(small_tiles, shape, inputs).values())


@pytest.mark.parametrize("width", [65536, 65537, 100001])
def test_the_shortlist_keeps_positions_beyond_16_bits(small_tiles, width):
    shape = TopKShape(1, width, 500)
    inputs = [reference.random_pairs(np.random.default_rng(0), shape, width, kind) for kind in ("tied", "rising")]
    assert not any(check.differences(small_tiles, shape, inputs).values())


def misleading_rows():
    """The entries that the sample reads are the best, the worst, padding, or the only valid ones."""
    shape, index = TopKShape(4, 16384), np.arange(512, dtype=np.uint32)
    sampled = 32 * index + (index * np.uint32(0x9E3779B9) >> 27)
    pairs = reference.random_pairs(np.random.default_rng(0), shape, shape.width)
    pairs[:2, sampled, 0] = (pairs[:2, sampled, 0].view(np.float32) + np.float32([[9], [-9]])).view(np.int32)
    pairs[2, sampled, 1] = pairs[3, np.setdiff1d(np.arange(shape.width), sampled), 1] = -1
    return shape, [pairs]


def test_a_misleading_sample_changes_no_id(small_tiles):
    assert not any(check.differences(small_tiles, *misleading_rows()).values())


def test_a_check_sees_a_launch_that_does_nothing(monkeypatch):
    monkeypatch.setattr(Merge, "__call__", lambda *_: None)
    shape = TopKShape(7, 512, 8)
    found = check.differences(open_runtime("opencl", cpu=True), shape, check.hard_inputs(shape))
    assert set(found.values()) == {7 * 8 * len(reference.SCORES)}


@pytest.mark.parametrize(("parts", "each"), [(2, 2), (1, 32)])
def test_the_register_kernel_agrees_with_it_on_simulated_warps(tmp_path, parts, each):
    texts = [(files("gpu_advisor.kernels.topk") / name).read_text() for name in ("warp.h", "common.cu", "registers.cu")]
    text = "\n".join(texts).replace("SHARED Room room;", "Room& room = *(Room*)memories[OWN_PART];")
    defines = [f"-DPARTS={parts}", f"-DEACH={each}", "-DTHREADS=256", "-DBIN_BITS=9"]
    flags = ["-std=c++17", "-O1", "-fno-strict-aliasing", "-w", "-shared", "-fPIC", "-o", tmp_path / "kernel.so"]
    header = Path(__file__).with_name("warps_on_cpu.h")
    subprocess.run(
        [program("c++"), *flags, *defines, "-include", header, "-xc++", "-"], input=text.encode(), check=True
    )
    launch = ctypes.CDLL(tmp_path / "kernel.so").launch
    launch.restype, random = ctypes.c_bool, np.random.default_rng(0)
    width = 250 * parts * each + 1
    cases = [(width - 1, scores) for scores in reference.SCORES] + [(valid, "tied") for valid in (0, 299, 300, 301)]
    shape = TopKShape(len(cases), width, 300)
    pairs = np.concatenate([reference.random_pairs(random, TopKShape(1, shape.width), *case) for case in cases])
    out = np.full((shape.rows, shape.k), POISON, np.int32)
    assert launch(pairs.ctypes, out.ctypes, shape.rows, shape.width, shape.k)
    assert np.array_equal(out, reference.select(pairs, shape.k))


@given(st.sampled_from(CUDA_TARGETS + HIP_TARGETS), st.integers(1, 5000), st.integers(1, MOST_WIDTH))
def test_every_configuration_holds_its_row(arch, rows, width):
    shape, gpu = TopKShape(rows, width), target(arch)
    assert chosen(shape, gpu) in candidates(shape, gpu)
    for config in candidates(shape, gpu):
        assert config.largest().width >= width
        assert config.each <= 32
        assert config.parts == 1 or gpu.sm >= 90


@pytest.mark.parametrize("sizes", [(0, 8, 8), (1, MOST_WIDTH + 1, 8), (1, 8, MOST_K + 1), (1, 8, -1)])
def test_a_shape_out_of_range_is_refused(sizes):
    with pytest.raises(AdvisorError, match="from 1 to"):
        TopKShape(*sizes)


@pytest.mark.parametrize("targets", [CUDA_TARGETS, HIP_TARGETS], ids=["cuda", "hip"])
def test_it_compiles_for_every_target(targets):
    """The portable kernel and the baseline have nothing of their own for a target."""
    jobs = [(arch, source(chosen(TopKShape(1, 2048), target(arch))), KERNEL) for arch in targets]
    jobs += [(targets[0], source(SMALL_SIFTED), KERNEL), (targets[-1], baseline_source(SMALL), "find_best")]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        binaries = [(name, pool.submit(compiler(arch), text)) for arch, text, name in jobs]
    assert all(name.encode() in binary.result() for name, binary in binaries)


@functools.cache
def random_cases(width, count):
    """By shape. A case has a count of rows, a kind of score, and for each row any count of valid entries."""
    random, cases = np.random.default_rng(width), []
    for rows in range(1, 17):
        shape, inputs = TopKShape(rows, width), []
        for case in range(count // 16):
            valid = random.choice([0, 1, 2047, 2048, 2049, width, width, *random.integers(width, size=5)], rows)
            scores = ("normal", "tied", random.choice(list(reference.SCORES)))[(case + rows) % 3]
            inputs.append(reference.random_pairs(random, shape, valid, scores))
        cases.append((shape, inputs))
    return cases


@pytest.mark.gpu
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("width", "count"), [(8192, 400), (16384, 400), (32768, 48), (50001, 16), (MOST_WIDTH, 32)])
def test_random_cases_on_a_card(backend, width, count):
    runtime = open_runtime(backend)
    for shape, inputs in random_cases(width, count):
        assert not any(check.differences(runtime, shape, inputs).values())


@pytest.mark.gpu
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "shape", [TopKShape(7, *x) for x in ((1, 1), (700, 512), (4096, 1024), (16384, MOST_K), (70001, 3))], ids=str
)
def test_hard_inputs_on_a_card(backend, shape):
    assert not any(check.differences(open_runtime(backend), shape, check.hard_inputs(shape)).values())


@pytest.mark.gpu
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_misleading_sample_on_a_card(backend):
    assert not any(check.differences(open_runtime(backend), *misleading_rows()).values())


@pytest.mark.gpu
def test_the_code_of_cards_without_warp_sums_runs_on_this_one(monkeypatch):
    monkeypatch.setattr(launcher, "source", lambda *given: f"#define SM 60\n{source(*given)}")
    monkeypatch.setattr(Merge, "__call__", functools.partialmethod(Merge.__call__, overlap=False))
    shape = TopKShape(7, 16384)
    assert not any(check.differences(open_runtime("cuda"), shape, check.hard_inputs(shape)).values())


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["cuda", "hip"])
@pytest.mark.parametrize("rows", [1, 4, 8])
@pytest.mark.parametrize(("valid", "scores"), [(16384, "tied"), (16384, "normal"), (1500, "normal")])
def test_every_one_of_ten_thousand_replays_is_right(backend, rows, valid, scores):
    """Its input changes between any two, and its output is poisoned within the graph."""
    runtime, shape, random = open_runtime(backend), TopKShape(rows, 16384), np.random.default_rng(rows)
    inputs = [reference.random_pairs(random, shape, valid, scores) for _ in range(2)]
    expected = np.stack([reference.select(pairs, shape.k) for pairs in inputs])
    with runtime.scope():
        merge, size = Merge.in_one_launch(runtime, shape, chosen(shape, runtime.gpu)), expected[0].nbytes
        poison, pairs, *sources = map(runtime.upload, (np.full_like(expected[0], POISON), inputs[0], *inputs))
        replay = runtime.record(lambda: (runtime.copy(merge.out, poison, size), merge(pairs)))
        kept = runtime.allocate(1000 * size)
        for _ in range(10):
            for turn in range(1000):
                runtime.copy(pairs, sources[turn % 2], pairs.size)
                replay()
                runtime.copy(kept, merge.out, size, turn * size)
            assert (runtime.read(kept).view(np.int32).reshape(-1, *expected.shape) == expected).all()
