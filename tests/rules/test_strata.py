import json
import os
import subprocess
import sys

import pytest

from gpu_advisor import api
from gpu_advisor.kernels.sizes import GIB, MIB
from gpu_advisor.probes.profile import Release
from gpu_advisor.rules.strata.resolve import reserve_bytes
from support.advice import codes, flag, probed, recommend, validate_command

MODEL = "qwen3.5-35b-a3b"


def strata(flags, gpu="RTX 4080", model=MODEL, variables="", **options):
    return validate_command(f"{variables} strata-poly --model m.gguf --serve {flags}", model, gpu, **options)


@pytest.mark.parametrize(
    ("gib", "asked", "tight", "mib"),
    [(16, None, False, 512), (16, None, True, 1024), (4, None, False, 256), (80, None, False, 768), (16, 9, True, 256)],
)
def test_the_reserve(gib, asked, tight, mib):
    assert reserve_bytes(gib * GIB, asked, tight=tight) == mib * MIB


def test_the_expert_cache_takes_what_the_context_leaves():
    short, long = (strata(f"--max-context {context} --no-draft").memory for context in (8192, 131072))
    assert long.devices[0].kv_bytes == 131072 * 10 * 2 * 2 * 256 * 2
    assert (
        long.host_bytes - short.host_bytes == short.devices[0].weights_bytes - long.devices[0].weights_bytes > 2 * GIB
    )
    assert all(0 <= memory.devices[0].free_bytes - 511 * MIB < 66 * MIB for memory in (short, long))


def test_the_published_run_on_a_16_gib_amd_card():
    """Its cache held 4,523 to 4,758 of 10,240 experts. Q4_K_M stands in for the somewhat larger UD-Q4_K_XL."""
    model = api.read_model(MODEL, ["Q4_K_M"])
    plan = strata("--max-context 131072 --kv-whole", "RX 9070 XT", model, ram=30 * GIB, depth=256, prompt=4500)
    experts = sum(tensor.bytes for tensor in model.tensors() if tensor.role == "expert")
    cached = 1 - (plan.memory.host_mapped_bytes - model.embeddings[0].bytes) / experts
    assert plan.verdict == "ok"
    assert cached * 10240 == pytest.approx(4640, rel=0.2)
    assert plan.speed.low < 110 < 128 < plan.speed.high


@pytest.mark.parametrize(
    ("flags", "options", "verdict", "code"),
    [
        ("--ctx-size 4096", {}, "fails", "unknown-flag"),
        ("--new-flag 1", {"version": "2027-06-01"}, "uncertain", "unknown-flag"),
        ("--prompt-batch 8192", {}, "fails", "invalid-value"),
        ("--slots 9", {}, "fails", "invalid-value"),
        ("--lock-experts --ram-experts-mib 100", {}, "fails", "invalid-value"),
        ("--max-context 128k", {}, "degraded", "number-cut-short"),
        ("--conversation-cache-slots 2000", {}, "fails", "invalid-value"),
        ("--check-batch 2", {}, "fails", "invalid-value"),
        ("--conversation-cache-mib auto --threads $N", {}, "ok", "expert-cache"),
        ("--max-context $SIZE", {}, "uncertain", "unknown-value"),
        ("--batch 2 --slots 4", {}, "degraded", "repeated-flag"),
        ("--tail-skip 6", {}, "ok", "experts-approximated"),
        ("", {"variables": "STRATA_VMM_RELEASE_WITH_ADDRESSES=1"}, "degraded", "variable-ignored"),
        ("--kv f16", {}, "fails", "kv-type-unsupported"),
        ("--kv int8", {}, "uncertain", "kv-type-unsupported"),
        ("--layer-split 20", {}, "fails", "parallel-split"),
        ("--layer-split 30,20", {"gpu": "3x RTX 3090"}, "fails", "parallel-split"),
        ("--max-context 262144 --batch 8", {}, "fails", "out-of-memory"),
        ("", {"model": "llama-3.1-8b"}, "fails", "unsupported-architecture"),
        ("", {"gpu": "P100"}, "uncertain", "unsupported-card"),
        ("", {"context": 32768}, "fails", "kv-pool-too-small"),
        ("", {"concurrency": 2}, "degraded", "requests-queue"),
        ("", {"ram": 4 * GIB}, "degraded", "host-memory-short"),
        ("--lock-experts", {"ram": 4 * GIB}, "fails", "host-out-of-memory"),
        ("--kv-whole --vram-pool", {}, "degraded", "ignored-flag"),
        ("", {"gpu": "RX 9070 XT"}, "degraded", "growing-cache-on-amd"),
        ("--kv-whole", {"version": "2026-10-10"}, "degraded", "expert-cache-never-regrows"),
        ("--kv-whole", {"gpu": "RX 9070 XT", "version": "2026-10-10"}, "degraded", "budget-rests-on-hip"),
        (
            "--kv-whole",
            {"gpu": "RX 9070 XT", "variables": "STRATA_KERNEL_VRAM_FREE=0"},
            "degraded",
            "budget-rests-on-hip",
        ),
    ],
)
def test_findings(flags, options, verdict, code):
    plan = strata(flags, **options)
    assert plan.verdict == verdict
    assert code in codes(plan)


def test_a_recommendation_follows_the_cards():
    amd, two = (recommend(MODEL, gpu, engine="strata", context=131072) for gpu in ("RX 9070 XT", "2x RTX 3060 12GB"))
    assert (amd.verdict, two.verdict) == ("ok", "ok")
    assert ("--kv-whole" in amd.launch.argv, "--kv-whole" in two.launch.argv) == (True, False)
    assert flag(two, "--layer-split") == "auto"


def test_the_script_gives_the_server_a_run_config_with_the_planned_flags(tmp_path):
    (home := tmp_path / "strata" / "serve").mkdir(parents=True)
    (home / "server.py").write_text("import sys; print(open(sys.argv[sys.argv.index('--config') + 1]).read())")
    (home.parent / "tools").mkdir()
    (home.parent / "tools/strata_tokenizer.py").write_text("import os, sys; os.mkdir(sys.argv[-1] + '/tokenizer')")
    (model := tmp_path / 'a "b" $c.gguf').touch()
    plan = recommend(MODEL, "RX 9070 XT", engine="strata")
    script, *_ = api.write_plan(plan, tmp_path / "plan")
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "PYTHON": sys.executable, "STRATA_HOME": "strata"}
    assert "class ElasticPool" in (tmp_path / "plan/kernels/pool/elastic_pool.h").read_text()
    config = json.loads(subprocess.check_output([script], env=env | {"MODEL": model.name}, cwd=tmp_path))
    assert config["args"][:-2] == ["--model", str(model), *plan.launch.argv[4:]]
    assert config["tokenizer"] == str(next(tmp_path.rglob("tokenizer")))


def on(machine, flags=None, variables=(), version=None):
    """A recommendation, or with flags a validation."""
    model, options = api.read_model(MODEL), {"machine": machine, "build": api.Build(version=version)}
    if flags is None:
        return api.recommend(model, api.Workload(context=32768), engine="strata", **options)
    return api.validate(
        [*variables, "strata-poly", "--model", "m.gguf", "--serve", *flags.split()], model=model, **options
    )


def cached(plan):
    return plan.memory.devices[0].weights_bytes


def test_the_cache_is_sized_by_the_figure_that_strata_reads(tmp_path):
    honest, low = (probed(tmp_path, "RX 9070 XT", runtime_error=error) for error in (0, -1216 * MIB))
    whole, by_hip = cached(on(honest, "--kv-whole")), ["STRATA_KERNEL_VRAM_FREE=0"]
    assert cached(on(low, "--kv-whole")) == whole
    for plan in (on(low, "--kv-whole", by_hip), on(low, "--kv-whole", version="2026-10-10")):
        assert whole - cached(plan) == 1216 * MIB
        assert any("the probe found 1,216 MiB too low" in finding.message for finding in plan.findings)


def test_an_over_report_is_added_to_the_reserve(tmp_path):
    high = probed(tmp_path, "RX 9070 XT", runtime_error=900 * MIB)
    assert "--vram-reserve-mib" not in on(high).launch.argv
    plan = on(high, version="2026-10-10")
    assert int(flag(plan, "--vram-reserve-mib")) == pytest.approx(900 + 512, abs=4)
    assert (plan.memory.devices[0].free_bytes > 500 * MIB, "reserve-overrun" in codes(plan)) == (True, False)
    (finding,) = (one for one in on(high, "--kv-whole", version="2026-10-10").findings if one.code == "reserve-overrun")
    assert finding.fix == f"use --vram-reserve-mib {flag(plan, '--vram-reserve-mib')}"


def test_what_the_user_keeps_free_is_kept_from_the_cache_too():
    machine = api.Machine("RTX 4080", reserve_bytes=2 * GIB)
    plan, usual = on(machine), on(api.Machine("RTX 4080"))
    assert int(flag(plan, "--vram-reserve-mib")) == pytest.approx(2048 + 512, abs=4)
    assert (plan.verdict, api.validate_plan(plan).verdict, cached(usual) - cached(plan)) == ("ok", "ok", 2 * GIB)
    assert "reserve-overrun" in codes(on(machine, ""))
    assert "reserve-overrun" not in codes(on(machine, "--no-gpu-experts"))


@pytest.mark.parametrize(
    ("card", "release", "larger", "whole"),
    [
        ("RTX 4080", {"returns": "on-release", "seconds": 0.002}, False, False),
        ("RTX 4080", {"returns": "on-release", "seconds": 0.4}, True, False),
        ("RTX 4080", {"returns": "unsupported"}, True, False),
        ("RTX 4080", {"returns": "never"}, True, True),
        ("RTX 4080", {"returns": "never", "doubt": "the card was in use"}, False, False),
        ("RTX 4080", {"returns": "after-rebind", "seconds": 0.005}, True, True),
        ("RX 9070 XT", {"returns": "after-rebind", "seconds": 0.005}, False, True),
    ],
)
def test_a_cache_that_cannot_give_way_gets_a_larger_reserve(tmp_path, card, release, larger, whole):
    machine = probed(tmp_path, card, release=Release(**release))
    plan = on(machine)
    assert (plan.verdict, "--kv-whole" in plan.launch.argv) == ("ok", whole)
    assert (plan.memory.devices[0].free_bytes > 1000 * MIB, "expert-cache-cannot-give-way" in codes(plan)) == (
        larger,
    ) * 2
    assert on(machine, "").verdict == ("degraded" if whole else "ok")


def test_the_cache_is_whole_steps_of_what_can_be_given_back(tmp_path):
    machine = probed(tmp_path, "RTX 4080", release=Release(returns="on-release", granularity_bytes=256 * MIB))
    sizes = {cached(on(machine, f"--vram-reserve-mib {mib}")) for mib in (512, 600, 700, 768)}
    assert (len(sizes), max(sizes) - min(sizes)) == (2, 256 * MIB)


def test_a_batch_of_none_leaves_the_resident_cells_alone():
    sizes = (strata(f"--max-context 65536 --kv-resident 4096 {more}").memory for more in ("", "--batch 0", "--batch 1"))
    alone, none, one = (memory.devices[0].kv_bytes for memory in sizes)
    assert alone == none == one // 16


def test_the_variable_beats_the_option_that_skips_experts():
    plans = (
        strata("--tail-skip 6", variables="STRATA_ROUTE_TAIL_SKIP=0"),
        strata("", variables="STRATA_ROUTE_TAIL_SKIP=6"),
    )
    assert ["experts-approximated" in codes(plan) for plan in plans] == [False, True]
