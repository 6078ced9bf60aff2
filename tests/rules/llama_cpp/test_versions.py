"""What differs by build."""

from datetime import date, timedelta

import pytest

from gpu_advisor import api
from gpu_advisor.kernels.sizes import MIB
from support.advice import codes, validate_command
from support.llama import validate

MODEL = api.read_model("llama-3.1-8b", ["Q4_K_M"])


@pytest.mark.parametrize(
    ("version", "command", "verdict", "code"),
    [
        ("b6000", "-ngl 99 -fa", "ok", None),
        ("b6000", "-ngl 99 -fa on", "fails", "unknown-flag"),
        ("b6000", "", "degraded", "layers-on-host"),
        ("b6000", "-ngl 99 -ctk q8_0 -ctv q8_0", "fails", "kv-type-needs-flash-attention"),
        ("b6500", "-fa -ngl 99", "fails", "invalid-value"),
        ("b6500", "-ngl all", "fails", "invalid-value"),
        ("b6500", "--fit off", "fails", "unknown-flag"),
        ("b7400", "--fit off", "uncertain", "unknown-flag"),
        ("b7700", "-sm tensor", "fails", "parallel-split"),
        ("b9222", "--mlock --no-mmap -sm row", "ok", None),
        ("b9222", "-ctv q4_0", "fails", "kv-type-needs-flash-attention"),
        ("b9222", "-fa on -ctk q5_1 -ctv q5_1", "degraded", "no-attention-kernel"),
        ("b9900", "-md draft.gguf", "uncertain", "speculation-off"),
        ("2026-07-08", "-sm row", "uncertain", "parallel-split"),
        ("b10454", "-ctv q4_0", "degraded", "no-attention-kernel"),
        ("b11200", "-ctv q4_0", "uncertain", "no-attention-kernel"),
        ("b11312", "-ctv q4_0", "ok", None),
        ("b11312", "--no-mmap", "fails", "unknown-flag"),
        ("b11312", "-ctk f8_e4m3 -ctv f8_e4m3", "fails", "kv-type-unsupported"),
        ("b12651", "-ctk f8_e4m3 -ctv f8_e4m3", "ok", None),
        ("b12651", "--defrag-thold 0.1", "fails", "unknown-flag"),
    ],
)
def test_verdicts(version, command, verdict, code):
    plan = validate(f"-c 8192 {command}", MODEL, "RTX 4090", version=version)
    assert plan.verdict == verdict
    assert code is None or code in codes(plan)


@pytest.mark.parametrize(
    ("version", "command", "cells", "slot"),
    [  # as these builds log them
        ("b5649", "-c 10010", 10016, 10016),
        ("b5649", "-c 8000 -np 3", 8000, 2666),
        ("b6402", "", 4096, 4096),
        ("b6402", "-c 1000 -np 3 -kvu", 1024, 341),
        ("b6402", "-c 1000 -np 3 -fa off", 1056, 352),
        ("b6999", "-c 10010 -np 1", 10240, 10240),
        ("b7700", "", 131072, 131072),
    ],
)
def test_the_context_is_divided_as_that_build_divides_it(version, command, cells, slot):
    plan = validate(f"-ngl 99 {command}", MODEL, version=version)
    assert (plan.memory.kv_tokens, plan.workload.context) == (cells, slot)


def test_the_output_went_to_the_gpu_last_before_it_went_first():
    old, new = (validate("-c 8192 -ngl 32", MODEL, version=version).memory.devices[0] for version in ("b6402", "b9222"))
    assert (old.kv_bytes, new.kv_bytes) == (1024 * MIB, 992 * MIB)
    assert old.weights_bytes < new.weights_bytes


def test_a_renamed_flag_or_variable_is_given_its_new_name():
    (finding,) = validate("-c 8192 --draft-max 4", MODEL).findings
    assert finding.fix == "use --spec-draft-n-max"
    (finding,) = validate("-c 8192 --spec-draft-n-max 4", MODEL, version="b7700").findings
    assert finding.fix == "use --draft-max"
    plan = api.validate(["LLAMA_ARG_MLOCK=1 llama-server -c 8192"], machine=api.Machine("H100"), model=MODEL)
    assert [(found.code, found.fix) for found in plan.findings] == [("variable-ignored", "use --load-mode mmap+mlock")]


def test_a_model_newer_than_the_build_is_refused():
    assert "architecture-too-new" in codes(validate("-c 8192", "qwen3.5-27b", version="b7000"))


@pytest.mark.parametrize(
    ("gpu", "targets", "verdict"),
    [
        ("P40", ("sm_75", "sm_86"), "fails"),
        ("P40", ("sm_50", "sm_61"), "ok"),
        ("RTX 4090", ("sm_75", "sm_120a"), "ok"),
        ("RX 7900 XTX", ("gfx1030",), "fails"),
    ],
)
def test_a_build_needs_code_for_the_card(gpu, targets, verdict):
    assert validate("-c 8192", MODEL, gpu, targets=targets).verdict == verdict


@pytest.mark.parametrize("day", [date(2025, 4, 10) + timedelta(days) for days in range(0, 600, 13)], ids=str)
def test_a_recommendation_has_only_flags_that_its_build_surely_has(day):
    build = api.Build(version=str(day))
    for model, gpu, context in ((MODEL, "2x RTX 3060 12GB", 100_000), (api.read_model("mixtral-8x7b"), "A10", 4096)):
        machine = api.Machine(gpu, ram_bytes=64 << 30)
        plan = api.recommend(model, api.Workload(context=context), machine, engine="llama.cpp", build=build)
        assert codes(plan) <= {"experts-on-host", "slow-kv-type"}
        assert plan.workload.context <= plan.memory.kv_tokens < context + 256


@pytest.mark.parametrize(("version", "is_used"), [("2026-07-11", False), ("2026-08-16", True)])
def test_later_builds_tell_an_mtp_draft_by_its_file(version, is_used):
    plan = validate_command("llama-server -m m.gguf -c 8192 -md qwen3.5-27b", "qwen3.5-27b", "H100", version=version)
    assert (plan.workload.speculative > 0, plan.verdict == "ok") == (is_used, is_used)
