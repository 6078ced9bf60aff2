"""Figures that a verdict should not rest on, and a plan's split factor."""

import json
from dataclasses import replace

import pytest

from gpu_advisor import api
from gpu_advisor.kernels.attention.decode.space import untuned
from gpu_advisor.kernels.attention.tuning import Trial, Tuning
from gpu_advisor.kernels.sizes import GIB, MIB
from gpu_advisor.probes.profile import Accounting
from gpu_advisor.rules.choices import decode_shape
from support.advice import codes, probed, recommend, validate


def test_an_integrated_gpu_with_the_memory_that_sysfs_shows_is_uncertain():
    def outcome(machine):
        plan = validate("-c 4096", "llama-3.2-1b", machine=machine)
        return plan.verdict, "integrated-memory-misread" in codes(plan)

    assert outcome(api.Machine("Radeon 780M", vram_bytes=512 * MIB)) == ("uncertain", True)
    assert outcome(api.Machine("Radeon 780M")) == ("ok", False)
    assert not outcome(api.Machine("RX 7900 XTX", vram_bytes=2 * GIB))[1]


def test_a_budget_that_only_hip_vouches_for_is_uncertain_near_the_limit():
    plan = recommend("llama-3.1-8b", "RX 9070 XT", context=8192)
    (device,), (held,) = plan.profile.devices, plan.memory.devices

    def outcome(room, **counts):
        accounting = Accounting(
            **{"driver_free_bytes": None, "runtime_free_bytes": 1, "allocatable_bytes": None} | counts
        )
        vram = device.vram.model_copy(update={"free_bytes": held.total_bytes + room})
        devices = (device.model_copy(update={"accounting": accounting, "vram": vram}),)
        again = api.validate_plan(
            plan.model_copy(update={"profile": plan.profile.model_copy(update={"devices": devices})})
        )
        return again.verdict, "budget-rests-on-hip" in codes(again)

    assert outcome(4 * GIB, trusted="runtime") == ("ok", True)
    assert outcome(GIB, trusted="runtime") == ("uncertain", True)
    assert outcome(GIB, trusted="driver") == ("ok", False)


@pytest.mark.parametrize("error", [1200 * MIB, -1200 * MIB])
@pytest.mark.parametrize(("engine", "card"), [("vllm", "RX 7900 XTX"), ("sglang", "RTX 4090"), ("vllm-rdna", "V620")])
def test_a_paged_engine_is_left_a_margin_for_the_runtimes_error(tmp_path, engine, card, error):
    honest, wrong = (probed(tmp_path, card, runtime_error=by) for by in (2 * MIB, error))
    model, workload = api.read_model("llama-3.1-8b"), api.Workload(context=8192)
    usual, careful = (api.recommend(model, workload, machine, engine=engine) for machine in (honest, wrong))
    assert "free-memory-misreported" not in codes(usual)
    assert (careful.verdict, "free-memory-misreported" in codes(careful)) == (usual.verdict, True)
    assert careful.memory.devices[0].free_bytes >= max(abs(error) + 256 * MIB, usual.memory.devices[0].free_bytes)


def test_a_launch_that_leaves_less_than_the_runtimes_error_is_uncertain(tmp_path):
    def verdict(error):
        words = "vllm serve m --host 127.0.0.1 --max-model-len 8192 --gpu-memory-utilization 0.9".split()  # noqa: SIM905
        machine = probed(tmp_path, "RTX 4090", runtime_error=error)
        return api.validate(words, machine=machine, model=api.read_model("llama-3.1-8b")).verdict

    assert [verdict(error) for error in (0, 200 * MIB, 3 * GIB)] == ["ok", "ok", "uncertain"]


def test_llama_cpps_fit_goes_by_the_runtimes_figure(tmp_path):
    low, honest, high = (
        validate("", "llama-3.1-8b", machine=probed(tmp_path, "RX 9070 XT", runtime_error=error)).memory
        for error in (-GIB, 0, GIB // 2)
    )
    assert low.kv_tokens < honest.kv_tokens < high.kv_tokens
    assert low.devices[0].free_bytes - honest.devices[0].free_bytes == pytest.approx(GIB, rel=0.1)


def test_a_plans_split_factor_is_held_against_the_card(tmp_path):
    stored = json.loads(recommend("llama-3.1-8b", "RTX 4090", context=32768).model_dump_json())

    def findings(times):
        edited = json.loads(json.dumps(stored))
        edited["choices"]["split_factor"]["value"] *= times
        (path := tmp_path / "plan.json").write_text(json.dumps(edited, indent=1))
        (answer,) = api.validate_config(path).servers
        return [one for one in answer.plan.findings if one.code == "split-factor-too-large"], path.read_text()

    assert not findings(1)[0]
    (finding,), text = findings(8)
    best = stored["choices"]["split_factor"]["value"]
    assert text.splitlines()[finding.span.line - 1].strip() == f'"value": {8 * best},'
    assert (finding.severity, finding.fix.partition(":")[0]) == ("warning", f"use {best}")


def test_where_split_factors_were_timed_their_times_decide():
    plan = recommend("llama-3.1-8b", "RTX 4090", context=32768)
    (device,), shape = plan.profile.devices, decode_shape(plan.model, plan.workload, plan.choices.kv_dtype.value, 1)
    config = untuned(shape, device.gpu, device.rate_values)
    times = {1: 217.8e-6, 2: 124.1e-6, 4: 86.3e-6, 6: 87e-6, 8: 111.9e-6}
    trials = tuple(Trial(replace(config, splits=splits), seconds, 0, 0) for splits, seconds in times.items())
    timed = device.model_copy(update={"tunings": (Tuning(shape, shape.length, trials[:1], trials),)})

    def messages(splits):
        choice = plan.choices.split_factor.model_copy(update={"value": splits})
        update = {
            "profile": plan.profile.model_copy(update={"devices": (timed,)}),
            "choices": plan.choices.model_copy(update={"split_factor": choice}),
        }
        findings = api.validate_plan(plan.model_copy(update=update)).findings
        return [finding.message for finding in findings if finding.code == "split-factor-too-large"]

    assert not messages(2) + messages(4) + messages(6)
    assert "111.9 us in 8 parts, and 86.3 us in 4" in messages(8)[0]
