"""LeapQuant's probe: on a real card, and its cache and faults with a stand-in for the worker."""

import contextlib
import math
from types import SimpleNamespace

import pytest

from gpu_advisor import api
from gpu_advisor.kernels.leapquant.measurement import Drift, Measurement, WindowTrial
from gpu_advisor.kernels.leapquant.shape import WINDOWS, DeltaShape
from gpu_advisor.kernels.sizes import GIB
from gpu_advisor.probes import discovery, store, worker
from gpu_advisor.probes.profile import Accounting
from gpu_advisor.probes.runner import Runner
from gpu_advisor.probes.steps import Reading, Step
from gpu_advisor.probes.trust import believed
from gpu_advisor.rules.choices import probe_targets
from gpu_advisor.rules.leapquant import figures
from gpu_advisor.writers.profile_text import profile_text
from support import open_runtime


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["cuda", "hip", "opencl"])
def test_a_real_card_times_each_window_and_its_drift(backend):
    open_runtime(backend)
    shape = DeltaShape(16, 48, drafts=2, batch=8)
    profile = api.probe([shape], backend=backend)
    assert profile.problems == ()
    found = profile.devices[0].measurement(shape)
    assert tuple(one.window for one in found.windows) == WINDOWS
    assert 0 < found.windows[-1].drift.output < found.windows[0].drift.output < 0.01
    assert all(one.is_bounded for one in figures(believed(profile).devices[0], shape).windows.values())


@pytest.mark.parametrize("output", [0.002, math.nan])
def test_the_worker_answers_in_json_or_refuses_what_is_no_number(monkeypatch, output):
    gpu, shape, drift = api.Machine("H100").named().devices[0].gpu, DeltaShape(1, 2), Drift(1024, 0.01, output, 1)
    monkeypatch.setattr(worker, "_open", lambda _: SimpleNamespace(gpu=gpu, scope=contextlib.nullcontext))
    found = Measurement(shape, 1e-5, (WindowTrial(32, 1e-5, 0.01, drift, drift),))
    monkeypatch.setattr(worker.bench, "measure", lambda *_: found)
    step = Step.model_validate_json(Step(probe="LeapQuant", gpu=gpu, shape=shape).model_dump_json())
    if math.isnan(output):
        with pytest.raises(api.AdvisorError, match="wrong on this card"):
            worker._take(step)
    else:
        assert Reading.model_validate_json(worker._take(step).model_dump_json()).measurement == found


def test_a_cpu_declines_at_once():
    with Runner(lambda _: None) as runner:
        reading = runner.run(Step(probe="LeapQuant", gpu=open_runtime("opencl", cpu=True).gpu, shape=DeltaShape(1, 2)))
    assert "not timed on a CPU" in reading.error


class Card:
    """An H100 that has been probed, and whose worker answers as it is told."""

    def __init__(self):
        self.asked, self.error = [], None

    def run(self, step):
        if not isinstance(step.shape, DeltaShape):
            return Reading()
        self.asked.append(step.shape)
        drift = Drift(8192, 0.01, 0.002, 1)
        trials = tuple(WindowTrial(size, 1e-6 * (5 + abs(size - 16)), 0.01, drift, drift) for size in WINDOWS)
        return Reading(error=self.error, measurement=None if self.error else Measurement(step.shape, 20e-6, trials))


@pytest.fixture
def card(tmp_path, monkeypatch):
    profile, found = api.Machine("H100").named(), Card()
    books = Accounting(driver_free_bytes=GIB, runtime_free_bytes=GIB, allocatable_bytes=GIB, trusted="driver")
    device = profile.devices[0].model_copy(update={"accounting": books, "local": True})
    store.save_profile(tmp_path / "profile.json", profile.model_copy(update={"devices": (device,)}))
    monkeypatch.setattr(store, "cache_file", lambda _: tmp_path / "profile.json")
    monkeypatch.setattr(discovery, "visible_reports", list)
    monkeypatch.setattr(discovery, "list_gpus", lambda *_: ([device.gpu], []))
    monkeypatch.setattr(Runner, "run", lambda _, step: found.run(step))
    return found


def advised(engine, weights, **workload):
    model, machine = api.read_model("qwen3.5-27b", [weights]), api.Machine(ram_bytes=256 * GIB)
    return api.recommend(model, api.Workload(context=4096, **workload), machine, engine=engine)


def test_recommend_measures_its_shape_once(card):
    first, second = (advised("vllm", "awq", concurrency=4, speculative=2) for _ in range(2))
    assert [(s.key_heads, s.heads, s.drafts, s.batch) for s in card.asked] == [(16, 48, 2, 4)]
    assert first.choices == second.choices
    assert (first.choices.leapquant_window.value, first.choices.leapquant_window.basis) == (16, "measured")
    text = " ".join(profile_text(first.profile).split())
    for words in ("48/16 heads, 4 x 3 tokens", "f32 20.0", "16 5.0 1.0% 4.00x 0.20%, 1.00%", "not a model's accuracy"):
        assert words in text


def test_llama_cpp_does_not_wait_for_it_but_uses_what_is_known(card):
    assert advised("llama.cpp", "Q4_K_M").choices.leapquant_window.basis == "computed"
    assert card.asked == []
    advised("vllm", "awq")
    assert advised("llama.cpp", "Q4_K_M").choices.leapquant_window.basis == "measured"


def test_a_probe_that_fails_is_a_note(card):
    card.error = "timing it needs 3 GiB, which the card cannot spare"
    plan = advised("vllm", "awq")
    (note,) = (one for one in plan.findings if card.error in one.message)
    assert (plan.verdict, note.severity, plan.choices.leapquant_window.basis) == ("ok", "note", "computed")


def test_one_card_of_a_kind_times_all_the_heads_and_its_share():
    devices = api.Machine("4x V620").named().devices
    found = [(device.index, shape.heads) for device, shape in probe_targets(devices, [DeltaShape(16, 48)])]
    assert found == [(0, 48), (0, 12)]
