"""Launches reported in public, with what happened to them."""

import json
import re

import pytest

from gpu_advisor import api
from gpu_advisor.kernels.sizes import MIB
from support import field
from support.advice import codes


def cases(kind):
    found = map(json.loads, (field() / "cases.jsonl").read_text("utf-8").splitlines())
    ours = [case for case in found if (case["engine"], case["kind"]) == ("llama.cpp", kind)]
    assert ours
    return ours


def outcome(case, command, asked=None, **workload):
    weights = [case["weights"], *([f"{case['weights_gib']}GiB"] if case["weights_gib"] else [])]
    model = api.read_model(field() / "models" / case["model_config"] / "config.json", weights, "gguf")
    version = case["engine_version"] if re.fullmatch(r"b\d+", case["engine_version"] or "") else case["date"]
    backend = "vulkan" if "Vulkan backend" in case["notes"] else None
    machine = api.Machine(case["gpu"], ram_bytes=256 << 30)
    build = api.Build(version=asked or version, backend=backend)
    return api.validate([command], api.Workload(**workload), machine, model=model, build=build)


def test_what_started_has_the_buffers_that_it_logged():
    for case in cases("starts"):
        plan, logged = outcome(case, case["command"]), case["observed"]
        parts = ("kv", "recurrent", "weights", "compute", "error")
        ours = {part: sum(getattr(device, f"{part}_bytes") for device in plan.memory.devices) / MIB for part in parts}
        assert plan.verdict in ("ok", "degraded"), case["id"]
        assert (ours["kv"], round(ours["recurrent"], 2)) == (logged["kv_mib"], logged.get("recurrent_mib", 0))
        assert ours["weights"] == pytest.approx(logged["model_mib"], rel=0.01)
        assert ours["compute"] == pytest.approx(logged["compute_mib"], rel=0.15)


def test_what_failed_is_not_passed_and_has_its_cause_named():
    for case in cases("fails"):
        plan = outcome(case, case["command"])
        # A report's date is only the latest that its build can be. An older one is tried where that does not fail.
        assert plan.verdict == "fails" or outcome(case, case["command"], "b9222").verdict == "fails"
        assert "ok" not in (plan.verdict, outcome(case, case["command"], case["engine_version"]).verdict)
        assert case["cause_tag"] in codes(plan)


def test_the_faster_setting_is_named_and_the_ratio_is_close():
    for case in cases("speed"):
        arms = [
            (arm, outcome(case, arm["command"], depth=arm["depth"] or 0, concurrency=1).speed.decode_tokens_per_s)
            for arm in case["arms"]
        ]
        approximate = "approximate" in case["notes"].lower()
        for arm, rate in arms:
            first, first_rate = next(pair for pair in arms if approximate or pair[0]["depth"] == arm["depth"])
            measured, predicted = arm["decode_tokens_per_s"] / first["decode_tokens_per_s"], rate / first_rate
            assert abs(measured - 1) <= 0.05 or (measured > 1) == (predicted > 1), case["id"]
            assert approximate or predicted == pytest.approx(measured, rel=0.15), case["id"]
