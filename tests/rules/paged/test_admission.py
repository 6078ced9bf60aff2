"""Who runs, waits and is preempted, and the fork's budget for mixed steps."""

import json
import random

import pytest

from gpu_advisor import api
from gpu_advisor.kernels.sizes import GIB, MIB
from gpu_advisor.rules.vllm_rdna.mixed_step import Budget, prefill_cap
from support.advice import codes, flag, recommend
from support.fixing import after
from support.paged import check, model, server

FLASH_NEXT, AWQ, RECIPE_POOL = "qwen3.8-flash-next", ("awq",), 4026531840
FORK = (
    f"VLLM_RDNA_AR=1 vllm serve m --dtype float16 -tp 4 -ep --kv-cache-memory-bytes {RECIPE_POOL} --max-num-seqs 8 "
    "--max-model-len 262144 --attention-backend RDNA_ATTN --spec-method mtp --spec-tokens 2"
)
EXACT, LOSSY = "--block-size 1024", "--replayssm-state-dtype leapquant --block-size 512"
LONG = {"prompt": 32768, "output": 2048, "concurrency": 8}


def checked(flags, variables="", **workload):
    return check(f"{variables} {FORK} {flags}", FLASH_NEXT, "4x V620", None, AWQ, **workload)


def counts(plan):
    return plan.admission.running, plan.admission.preempted, plan.admission.queued


def advised(**workload):
    """With so much kept back that the pool is the recipe's."""
    machine = api.Machine("4x V620", ram_bytes=256 * GIB, reserve_bytes=1152 * MIB)
    plan = api.recommend(model(FLASH_NEXT, *AWQ), api.Workload(speculative=2, **workload), machine, engine="vllm-rdna")
    assert flag(plan, "--kv-cache-memory-bytes") == str(RECIPE_POOL)
    return plan


@pytest.mark.parametrize("lengths", [{"context": 34816, "prompt": 32768, "output": 2048}, {"context": 32768}])
def test_leapquant_is_chosen_for_long_requests_of_which_some_queue(lengths):
    plan = advised(concurrency=8, **lengths)
    window = plan.choices.leapquant_window
    assert (window.value, window.applied_by, plan.choices.block_size.value) == (32, "flag", 512)
    assert (plan.verdict, counts(plan), plan.admission.policy) == ("degraded", (6, 0, 2), "bounded")
    assert "preempted" in window.runners_up[0].why
    assert "not a model's accuracy" in window.why
    assert "requests-preempted" not in codes(plan)


def test_f32_is_chosen_for_one_short_request():
    plan = advised(context=1536, prompt=1024, output=512)
    assert (plan.verdict, plan.choices.leapquant_window.value, plan.memory.block_size) == ("ok", None, 1024)
    assert (counts(plan), plan.admission.mixed_step) == ((1, 0, 0), None)
    assert not [name for name in plan.launch.env if "STALL" in name]


@pytest.mark.parametrize("flags", [EXACT, LOSSY])
@pytest.mark.parametrize("requests", [1, 8])
@pytest.mark.parametrize(("prompt", "output"), [(1024, 512), (16384, 1024), (32768, 2048)])
def test_of_the_forks_matrix_only_f32_at_32k_with_8_is_preempted(flags, requests, prompt, output):
    plan = checked(flags, prompt=prompt, output=output, concurrency=requests)
    expected = (flags, requests, prompt) == (EXACT, 8, 32768)
    assert (plan.admission.preempted > 0, "requests-preempted" in codes(plan)) == (expected, expected)
    assert json.loads(plan.summary_json())["admission"]["preempted"] == expected


def test_a_request_is_promised_its_output_and_the_verifications_in_flight():
    pool = server(f"{FORK} {LOSSY}", FLASH_NEXT, "4x V620", weights=AWQ).pool
    assert pool.paging.request_blocks(pool.paging.promised(32768 + 2048)) == 90
    assert pool.paging.promised(262144) == 262144
    assert counts(checked(LOSSY, **LONG)) == (6, 0, 2)


SMALL_PAGES = "--block-size 512 --mamba-ssm-cache-dtype float16 --no-async-scheduling"
"""Blocks of 512 without bounded admission."""


@pytest.mark.parametrize(
    ("flags", "preempts"),
    [
        (EXACT, True),
        (SMALL_PAGES, True),
        (f"{SMALL_PAGES} --max-num-seqs 7", True),
        (f"{SMALL_PAGES} --max-num-seqs 6", False),
        (f"{SMALL_PAGES} --watermark 0.05", False),
        (f"{SMALL_PAGES} --num-gpu-blocks-override 600", False),
        (f"{EXACT} --decode-growth-admission", False),
        (f"{SMALL_PAGES} --decode-growth-admission", False),
    ],
)
def test_it_agrees_with_the_forks_runs_of_its_scheduler(flags, preempts):
    assert bool(checked(flags, **LONG).admission.preempted) == preempts


def test_the_fix_for_preemption_is_a_limit_on_running_requests():
    (finding,) = (one for one in checked(EXACT, **LONG).findings if one.code == "requests-preempted")
    assert (finding.severity, finding.fix.split()[:2]) == ("warning", ["--max-num-seqs", "5"])
    assert counts(checked(f"{EXACT} --max-num-seqs 5", **LONG)) == (5, 0, 3)
    workload, machine = api.Workload(context=34816, **LONG), api.Machine("4x V620", ram_bytes=256 * GIB)
    fix = api.fix(api.Source.pasted([f"{FORK} {EXACT}"]), workload, machine, model=model(FLASH_NEXT, *AWQ))
    assert "--max-num-seqs 5" in after(fix)


def test_an_engine_that_reserves_only_a_chunk_lets_one_more_in():
    command = "vllm serve m --max-model-len 16384 --num-gpu-blocks-override 2700 --block-size 16"
    load = {"prompt": 16000, "output": 100, "concurrency": 4}
    found = [counts(check(command, "qwen3-8b", "H100", version, **load)) for version in ("0.18", "0.19")]
    assert found == [(2, 1, 1), (2, 0, 2)]


@pytest.mark.parametrize("seed", range(12))
def test_a_recommendation_for_a_stated_prompt_is_not_preempted(seed):
    rng = random.Random(seed)
    engine, gpu = rng.choice([("vllm", "RTX 4090"), ("vllm", "A100 40GB"), ("vllm-rdna", "V620"), ("sglang", "L40S")])
    prompt, output, requests = rng.randrange(3000, 20000), rng.randrange(500, 9000), rng.choice([3, 8, 40])
    load = {"context": prompt + output, "prompt": prompt, "output": output, "concurrency": requests}
    plan = recommend(model(rng.choice(["qwen3-8b", "qwen3.5-27b"]), *AWQ), gpu, engine=engine, **load)
    assert plan.verdict == "fails" or (sum(counts(plan)), plan.admission.preempted) == (requests, 0)


@pytest.mark.parametrize(
    ("samples", "budget", "cap"),
    [
        ({512: 0.9}, Budget(450, 1), 256),
        ({512: 0.25, 1024: 0.40}, Budget(450, 1), 1024),
        ({512: 0.25, 1024: 0.40}, Budget(200, 1), 512),
        ({512: 0.25, 1024: 0.40}, Budget(200, 0.25), 1024),
        ({512: 0.25, 1024: 0.40}, Budget(50, 0), 64),
        ({512: 0.10, 1024: 0.40}, Budget(450, 1), 1024),
    ],
)
def test_the_cap_on_a_mixed_step(samples, budget, cap):
    assert prefill_cap(samples, budget, 512, 2048) == cap


def test_a_cap_is_whole_blocks_or_a_part_of_one():
    rng = random.Random(0)
    for _ in range(300):
        block, most = rng.choice([1, 256, 512, 640, 1024]), rng.choice([16, 1024, 2048, 8192])
        samples, overhead = {size: rng.uniform(0.01, 2) for size in (512, 2048)}, rng.choice([0, 0.25, 1])
        caps = [prefill_cap(samples, Budget(ms, overhead), block, most) for ms in (1, 100, 450, 5000)]
        assert all(0 < cap <= most and (cap < block or cap % block == 0) for cap in caps)


def test_the_budget_is_chosen_with_its_reason_and_its_cost():
    plan = advised(context=34816, **LONG)
    step, env = plan.admission.mixed_step, plan.launch.env
    assert (env["VLLM_RDNA_DECODE_SHARE"], env["VLLM_DECODE_STALL_MAX_OVERHEAD"]) == ("0", "1.0")
    assert 300 <= float(env["VLLM_RDNA_DECODE_STALL_MS"]) == step.budget_ms <= 600
    assert step.step_s < step.budget_ms / 1000 < step.unbounded_step_s
    assert step.prefill_tokens == 1024
    assert "longer" in next(one.message for one in plan.findings if one.code == "mixed-step-budget")


def test_a_budget_slows_only_the_prompts_that_meet_decoders():
    free, bounded = (checked(LOSSY, f"VLLM_RDNA_DECODE_STALL_MS={ms}", context=34816, **LONG) for ms in (0, 250))
    assert free.admission.mixed_step is None
    assert bounded.speed.workload_s > free.speed.workload_s
    assert bounded.speed.first_token_s == free.speed.first_token_s


def test_the_flag_beats_the_variable():
    plan = checked(f"{LOSSY} --decode-stall-budget-ms 900", "VLLM_RDNA_DECODE_STALL_MS=100", **LONG)
    assert plan.admission.mixed_step.budget_ms == 900


@pytest.mark.parametrize("value", ["450ms", "-1", "nan", "inf"])
def test_a_budget_that_is_no_number_is_doubted(value):
    assert checked(LOSSY, f"VLLM_RDNA_DECODE_STALL_MS={value}").verdict == "uncertain"
