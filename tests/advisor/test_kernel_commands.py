"""LeapQuant through the `kernels` commands, and in a plan's folder."""

import json
import re
from dataclasses import replace

import pytest

from gpu_advisor import api
from gpu_advisor.commands import kernel_leapquant
from gpu_advisor.kernels.leapquant import drift, launcher
from gpu_advisor.kernels.leapquant.measurement import Drift, Measurement, WindowTrial
from gpu_advisor.kernels.leapquant.shape import DeltaShape
from gpu_advisor.probes.discovery import blank_device
from gpu_advisor.writers.kernel import standalone_files
from support import cli, open_runtime, target

SMALL = "--family", "leapquant", "--backend", "opencl", "--shape", "1,2,1,3+window=16", "--type", "f16", "--json"
SHAPE = DeltaShape(1, 2, drafts=2, window=16)


def defined(header):
    return {name.lower(): int(value) for name, value in re.findall(r"#define LEAPQUANT_(\w+) (\d+)", header)}


def test_a_shape_reaches_the_emitted_header(tmp_path):
    shape = "8, 12,4,3 +window=16+RANK=8"
    done = cli("kernels", "emit", "--gpu", "V620", "--family", "LeapQuant", "--shape", shape, "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    wanted = {"heads": 12, "key_heads": 4, "tokens": 3, "window": 16, "rank": 8, "hip": 1, "blob_bytes": 30816}
    assert defined((tmp_path / "leapquant.h").read_text()).items() >= wanted.items()
    assert "NOT CHECKED" in (tmp_path / "leapquant.hip").read_text()


def test_a_measured_window_is_told_and_no_other():
    drifted = Drift(8192, 0.004, 0.005, 1.0)
    measured = Measurement(SHAPE, 9e-6, (WindowTrial(16, 3.2e-6, 0.01, drifted, drifted),))
    device = blank_device(target("sm_90"), None).model_copy(update={"measurements": (measured,)})
    assert re.search(rb"3\.2 us.*synthetic.*0\.50%", standalone_files(device, SHAPE)["leapquant.cu"], re.DOTALL)
    assert b"NOT CHECKED" in standalone_files(device, replace(SHAPE, window=24))["leapquant.cu"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--family leapquant --shape C", "BATCH,HEADS,KEY_HEADS,TOKENS"),
        ("--family leapquant --shape 1,12,4,3+page=16", "not +page=16"),
        ("--family leapquant --shape 1,12,5,3", "do not divide"),
        ("--family leapquant --shape 1,12,4,3+window=4", "from 8 to 64"),
        ("--family leapquant --type q8_0", "f16 or bf16"),
        ("--family leap", "decode, prefill, leapquant"),
        ("--drift", "--family leapquant"),
    ],
)
def test_bad_options_are_refused_before_a_card_is_sought(options, cause):
    done = cli("kernels", "bench", *options.split())
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr


def test_check_proves_each_operation():
    open_runtime("opencl", cpu=True)
    done = cli("kernels", "check", *SMALL)
    (case,) = json.loads(done.stdout)["cases"]
    assert (done.returncode, case["passed"], len(case["operations"])) == (0, True, 8)
    assert 0 < case["operations"]["step"]["error"] <= case["error"] < 1e-3


@pytest.mark.parametrize("operation", ["normalize", "copy", "materialize"])
def test_check_names_an_operation_that_does_nothing(monkeypatch, operation):
    monkeypatch.setattr(launcher.LeapQuant, operation, lambda *_: None)
    checked = kernel_leapquant.FAMILY.check(open_runtime("opencl", cpu=True), SHAPE)
    assert (checked.passed, operation in checked.remark) == (False, True)


def test_bench_times_the_named_window_beside_f32():
    open_runtime("opencl", cpu=True)
    done = cli("kernels", "bench", *SMALL)
    ((exact, window),) = (case["kernels"] for case in json.loads(done.stdout)["cases"])
    assert (exact["window"], window["window"], "window 16" in done.stderr) == (None, 16, True)
    assert window["speedup"] == pytest.approx(exact["microseconds"] / window["microseconds"])


def test_each_drift_stands_in_its_own_row_and_is_called_synthetic(monkeypatch):
    def drifts(_, layouts, steps, slow):
        return [Drift(steps, window / 1e3, rank / 1e3, 1 + slow) for window, rank in layouts]

    monkeypatch.setattr(drift, "drifts", drifts)
    monkeypatch.setattr(drift, "plain_int8_drift", lambda steps, slow: Drift(steps, 0.5, 0.25, 3 + slow))
    record, lines = kernel_leapquant.FAMILY.drift(None)
    rows = [" ".join(line.split()) for line in lines]
    assert "window 16, rank 8 1.60% 0.80% 1.00 1.60% 0.80% 2.00" in rows
    assert rows[-1] == "plain int8, in NumPy 50.00% 25.00% 3.00 50.00% 25.00% 4.00"
    assert all("synthetic" in text for text in (rows[0], record["note"]))
    assert record["layouts"][0]["slow"]["steps"] == 32768


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["cuda", "hip", "opencl"])
def test_check_passes_on_a_card(backend):
    open_runtime(backend)
    done = cli("kernels", "check", "--family", "leapquant", "--backend", backend)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(("model", "has_state"), [("qwen3.8-27b", True), ("llama-3.1-8b", False)])
def test_a_plan_with_a_window_gets_the_kernels(tmp_path, model, has_state):
    workload = api.Workload(context=32768, concurrency=64)
    plan = api.recommend(api.read_model(model), workload, api.Machine("2x H100"), engine="vllm")
    api.write_plan(plan, tmp_path)
    windows = [defined(path.read_text())["window"] for path in tmp_path.glob("kernels/*/leapquant/leapquant.h")]
    assert windows == [plan.choices.leapquant_window.value] * has_state
