"""The real library, preloaded over a stand-in for a HIP build of llama.cpp, and into a real CPU build."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from gpu_advisor import api
from gpu_advisor.kernels.attention.shape import AttentionShape
from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.kernels.formats import FORMATS
from gpu_advisor.machine import Machine
from gpu_advisor.rules.llama_cpp import drop_in
from gpu_advisor.writers.drop_in import drop_in_library
from support import compiler, program

SHAPE = AttentionShape(4, 2, 32, 2048, "q8_0", "q8_0", batch=2, causal=False, mask=True)
SHAPES = [SHAPE, replace(SHAPE, queries=2, batch=1, length=512)]
OURS, STOCK_SHORT, STOCK_LONG = 5, 1, 10
SERVER = """
import ctypes, json, sys
backend = ctypes.CDLL(sys.argv[1])
for device, kind, batch, queries, length, bias, streams in json.loads(sys.argv[2]):
    total = ctypes.c_double()
    cost = backend.serve(device, kind, batch, queries, length, ctypes.c_float(bias), streams, ctypes.byref(total))
    print(json.dumps([cost, total.value]))
"""


def call(device=0, kind="q8_0", batch=1, queries=1, length=1024, bias=0, streams=1):
    return [device, FORMATS[kind].ggml_id, batch, queries, length, bias, streams]


def card():
    device = Machine(gpu="RX 7900 XTX").named().devices[0]
    compiler(device.gpu.arch), program("cc")
    return device


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("drop-in") / "libgpu-advisor.so"
    path.write_bytes(drop_in_library([(card(), SHAPES)]))
    return path


def build_backend(path, *flags):
    prefix = Path(program("llama-server")).resolve().parents[1]
    links = [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lggml-base", "-lm"]
    source = Path(__file__).with_name("fake_backend.c")
    subprocess.run(
        [program("cc"), "-O2", "-shared", "-fPIC", f"-I{prefix}/include", source, *links, *flags, "-o", path],
        check=True,
    )
    return path


@pytest.fixture(scope="module")
def backend(tmp_path_factory):
    return build_backend(tmp_path_factory.mktemp("engine") / "libggml-hip.so")


@pytest.fixture
def serve(library, backend, tmp_path):
    """Gives what each call cost, which tells whose kernel ran, and the log. The results must be the stock ones."""

    def run(calls, backend=backend, library=library, **variables):
        command = [sys.executable, "-S", "-c", SERVER, backend, json.dumps(calls)]
        env = os.environ | {"GPU_ADVISOR_CACHE": str(tmp_path / "cache")} | variables
        done, stock = (
            subprocess.run(command, env=env | preload, capture_output=True, text=True, check=True)
            for preload in ({"LD_PRELOAD": str(library)}, {})
        )
        (costs, sums), (_, expected) = (
            zip(*map(json.loads, x.stdout.splitlines()), strict=True) for x in (done, stock)
        )
        assert sums == pytest.approx(expected, rel=1e-5)
        return list(costs), done.stderr

    return run


def test_it_takes_what_it_does_faster_and_leaves_the_rest(serve):
    ours = [call(), call(device=1), call(length=512), call(length=8192), call(batch=2, length=2048), call(queries=2)]
    others = [call(queries=3), call(kind="f16"), call(batch=3), call(bias=8), call(length=1000), call(streams=0)]
    costs, log = serve([*ours, *others, call(length=256)])
    assert costs == [OURS] * len(ours) + [STOCK_LONG] * len(others) + [STOCK_SHORT]
    assert log.count("testing its kernels") == 1
    assert 'on the Fake "GPU" in all 10 cases, and takes the 7' in log
    assert log.count("took over decode attention for 4/2 heads of 32, K q8_0, V q8_0") == 1
    assert "holds no kernel for some decode attention for 4/2 heads of 32, K f16" in log


def test_it_takes_a_prompt_of_up_to_its_tokens_over_all_sequences(serve, tmp_path):
    library = tmp_path / "libgpu-advisor.so"
    prompts = replace(SHAPE, length=1024, queries=32, batch=1, prefill=True)
    library.write_bytes(drop_in_library([(card(), [SHAPES[1], prompts])]))
    ours = [call(queries=9), call(queries=32, length=2048), call(queries=16, batch=2), call(queries=2)]
    others = [call(queries=33), call(queries=17, batch=2), call(queries=8), call(queries=20, kind="f16")]
    costs, log = serve([*ours, *others, call(queries=20, length=256)], library=library)
    assert costs == [OURS] * len(ours) + [STOCK_LONG] * len(others) + [STOCK_SHORT]
    assert log.count("took over prefill attention for 4/2 heads of 32") == 1


def test_of_two_kinds_that_load_a_card_takes_the_routes_of_its_name_without_the_makers(serve, tmp_path):
    other = card()
    own = other.model_copy(update={"gpu": replace(other.gpu, name='"GPU"')})
    library = tmp_path / "libgpu-advisor.so"
    library.write_bytes(drop_in_library([(other, SHAPES[1:]), (own, SHAPES)]))
    assert serve([call()], library=library)[0] == [OURS]


def test_the_self_test_runs_again_only_for_another_build_or_a_damaged_report(serve, backend, tmp_path):
    def tested(**options):
        costs, log = serve([call()], **options)
        assert costs == [OURS]
        return "testing its kernels" in log

    assert [tested(), tested()] == [True, False]
    (report,) = (tmp_path / "cache/self-tests").iterdir()
    report.write_text(report.read_text()[:-3])
    assert tested()
    assert tested(backend=shutil.copy(backend, tmp_path))
    assert tested(GPU_ADVISOR_CACHE="/proc/unwritable")


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("wrong", "its results differ"),
        ("crash", "the self-test did not finish"),
        ("full", "a kernel did not start"),
        ("other-card", "compiled for another kind of card"),
    ],
)
def test_it_steps_aside_and_says_why(serve, fault, reason):
    costs, log = serve([call(), call()], FAKE_FAULT=fault)
    assert costs == [STOCK_LONG] * 2
    assert reason in log
    assert log.count("stepping aside") == 1


def test_it_steps_aside_once_the_engine_uses_a_second_stream(serve):
    costs, log = serve([call(), call(streams=2), call()])
    assert costs == [OURS, STOCK_LONG, STOCK_LONG]
    assert "several streams" in log


def test_for_the_engines_own_tests_it_takes_all_that_it_can_and_counts(serve):
    costs, log = serve([call(length=256), call(queries=3)], GPU_ADVISOR_DROP_IN_TEST="1")
    assert costs == [OURS, STOCK_LONG]
    assert "took over 1 of 2 calls" in log


def test_a_real_cpu_build_runs_as_before(library, gguf):
    model = gguf("llama --layers 1 --embd 256 --ff 256 --heads 4 --kv-heads 2 --vocab 1024")
    command = [program("llama-bench"), "-m", model, "-p", "0", "-n", "2", "-r", "1", "-dev", "none"]
    done = subprocess.run(
        command, env=os.environ | {"LD_PRELOAD": str(library)}, capture_output=True, text=True, check=True
    )
    assert "tg2" in done.stdout
    assert "stepping aside: this llama.cpp has loaded no CUDA or HIP back end" in done.stderr


def test_a_static_build_is_told_so_and_other_programs_hear_nothing(library, tmp_path):
    def log_of(path):
        return subprocess.run(
            [path], env={"LD_PRELOAD": str(library)}, capture_output=True, text=True, check=True
        ).stderr

    assert not log_of(program("true"))
    assert "linked statically" in log_of(shutil.copy(program("true"), tmp_path / "llama-server"))


def test_it_asks_for_no_version_of_the_c_library(library):
    assert b"GLIBC_" not in library.read_bytes()


def test_a_missing_compiler_is_named(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(AdvisorError, match="needs a C compiler"):
        drop_in_library([(card(), SHAPES)])


@pytest.mark.parametrize(("card_name", "arch"), [("P40", "sm_61"), ("RX 7900 XTX", "gfx1100")])
def test_a_plan_is_written_with_its_library(tmp_path, monkeypatch, card_name, arch):
    compiler(arch), program("cc")
    monkeypatch.setattr(drop_in, "_LEAST_QUERIES", 1)
    monkeypatch.setattr(drop_in, "_LEAST_BATCH", 1)
    monkeypatch.setattr(drop_in, "KV_TYPES", ("f16",))
    monkeypatch.setattr(drop_in, "_LEAST_LENGTH", 512)
    model, workload = api.read_model("llama-3.1-8b"), api.Workload(context=512)
    plan = api.recommend(model, workload, Machine(gpu=card_name), engine="llama.cpp", build=api.Build(drop_in=True))
    library = tmp_path / "drop-in/libgpu-advisor.so"
    assert library in api.write_plan(plan, tmp_path)
    assert library.read_bytes().count(b"\x7fELF") > 3
    assert "LD_PRELOAD=libgpu-advisor.so" in (tmp_path / "run.sh").read_text()
