"""What `recommend` gives for the paged engines."""

import contextlib
import random
import shlex

import pytest

from gpu_advisor import api
from gpu_advisor.rules.engines import engine_named
from gpu_advisor.rules.paged.flags import flags
from support.advice import codes, flag, recommend
from support.paged import check, model, server

MODELS = ("llama-3.2-3b", "qwen3-32b", "qwen3.5-35b-a3b", "gemma-4-26b-a4b", "gpt-oss-20b", "nemotron-3-nano-30b-a3b")
MACHINES = ("T4", "RTX 4090", "3x RTX 3090", "RTX 5090 + RTX 3060", "2x H100", "MI300X", "2x V620", "RX 7900 XTX")


def advised(name, gpu, engine="vllm", weights=(), **options):
    return recommend(model(name, *weights), gpu, engine=engine, **options)


@pytest.mark.parametrize("engine", ["vllm", "sglang", "vllm-rdna"])
def test_a_plan_validates_on_any_version_or_says_why_not(engine):
    rng, passed = random.Random(engine), 0
    for _ in range(30):
        version = rng.choice([None, *engine_named(engine).releases.days])
        workload = {"context": rng.choice([2048, 16384, 32768]), "concurrency": rng.choice([1, 4, 64, 2000])}
        gpu = rng.choice(("V620", "4x V620", "W7900", "T4") if engine == "vllm-rdna" else MACHINES)
        plan = advised(rng.choice(MODELS), gpu, engine, version=version, **workload)
        assert not codes(plan) & {"unknown-flag", "invalid-value", "step-too-small", "block-size"}, plan.launch
        if plan.verdict != "fails":
            again, passed = api.validate_plan(plan), passed + 1
            assert (again.verdict, again.memory) == (plan.verdict, plan.memory)
            assert plan.memory.holds(plan.workload) >= 1
            assert plan.choices.block_size.value == plan.memory.block_size
    assert passed >= 5


@pytest.mark.parametrize("program", ["vllm serve m", "sglang serve m", "VLLM_RDNA_AR=1 vllm serve m"])
def test_no_value_of_any_flag_gives_a_traceback(program):
    rng = random.Random(program)
    names = sorted(flags(server(program, MODELS[0], "H100").setup.settings.syntax))
    sizing = [name for name in names if any(part in name for part in ("size", "max", "mem", "dtype", "ratio", "spec"))]
    values = ["0", "1", "3", "-1", "0.5", "1e99", "nan", "9" * 30, "1024", "", "auto", "{}", '{"a":[1]}', "[", "é"]
    for _ in range(400):
        words = [word for _ in range(4) for word in (rng.choice(sizing), rng.choice(values))]
        words += [rng.choice(names) + rng.choice(["", ".a", ".a+"]), rng.choice(values)]
        with contextlib.suppress(api.AdvisorError):
            plan = check(f"{program} {shlex.join(words)}", rng.choice(MODELS), rng.choice(MACHINES))
            assert plan.memory.kv_tokens >= 0


def test_an_8_bit_cache_is_for_when_it_is_needed():
    short, long = (advised("llama-3.1-8b", "RTX 4090", context=context) for context in (8192, 80_000))
    assert (short.choices.kv_dtype.value, long.choices.kv_dtype.value) == ("auto", "fp8")
    assert advised("llama-3.2-3b", "T4", context=100_000).choices.kv_dtype.value == "int8_per_token_head"


def test_a_hybrids_block_is_pinned_as_it_is_served():
    plan = advised("qwen3.5-27b", "H100", context=32768)
    assert (flag(plan, "--block-size"), plan.choices.block_size.value) == ("832", 832)
    assert "196 KiB of each 3,328 KiB state page is padding" in plan.choices.block_size.why


def test_three_cards_make_a_pipeline_and_unequal_ones_get_unequal_stages():
    assert flag(advised("qwen3-32b", "3x RTX 3090", context=2048), "--pipeline-parallel-size") == "3"
    plan = advised("qwen3-32b", "RTX 3060 + RTX 4090", weights=("awq",), context=32768)
    large, small = map(int, plan.launch.env["VLLM_PP_LAYER_PARTITION"].split(","))
    assert (plan.verdict, plan.launch.env["CUDA_VISIBLE_DEVICES"], large + small) == ("ok", "1,0", 64)
    assert large > 2 * small


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_a_model_beyond_one_machine_gets_a_command_for_each_node(engine):
    plan = advised("deepseek-v3", "16x H100", engine, context=32768)
    assert (plan.verdict, flag(plan, "--nnodes"), {card.node for card in plan.memory.devices}) == ("ok", "2", {0, 1})
    (other,) = engine_named(engine).other_nodes(
        server(shlex.join(plan.launch.argv), "deepseek-v3", "8x H100").setup.settings.launch
    )
    assert other.words[other.words.index("--node-rank") + 1] == "1"
    assert ("--headless" in other.words) == (engine == "vllm")


def test_sglang_gives_a_hybrid_only_the_state_slots_that_it_needs():
    plan = advised("qwen3.5-27b", "H100", "sglang", context=32768, concurrency=4)
    assert (plan.verdict, flag(plan, "--max-mamba-cache-size")) == ("ok", "20")


def test_the_split_ceiling_rises_where_few_heads_leave_units_idle():
    plan = advised("qwen3.5-35b-a3b", "H200", context=131072)
    assert (plan.choices.split_factor.value, plan.choices.split_factor.applied_by) == (66, "flag")
    assert flag(plan, "--attention-config") == '{"flash_attn_max_num_splits_for_cuda_graph":66}'


@pytest.mark.parametrize(("engine", "gpu"), [("vllm", "RTX 5090"), ("sglang", "RTX 5090"), ("vllm-rdna", "V620")])
def test_more_requests_than_fit_only_queue(engine, gpu):
    plan = advised("qwen3.5-27b", gpu, engine, ("awq",), context=8192, concurrency=5000)
    assert (plan.verdict, [one.code for one in plan.findings if one.severity != "note"]) == (
        "degraded",
        ["requests-queue"],
    )


@pytest.mark.parametrize(("engine", "written"), [("vllm", "bfloat16"), ("sglang", "bf16")])
def test_a_checkpoints_own_cache_type_is_overridden_where_nothing_reads_it(engine, written):
    plain = model("gpt-oss-20b")
    scaled = plain.model_copy(update={"checkpoint": plain.checkpoint.model_copy(update={"kv_type": "fp8"})})
    plan = recommend(scaled, "A100 80GB", engine=engine, context=8192)
    assert (plan.verdict, flag(plan, "--kv-cache-dtype"), plan.choices.kv_dtype.value) == ("ok", written, written)


def test_sglangs_window_pool_shrinks_only_where_that_holds_more():
    def ratio_and_plan(context):
        plan = advised("gemma-4-26b-a4b", "H100", "sglang", context=context, concurrency=4)
        return float(flag(plan, "--swa-full-tokens-ratio")), plan

    (usual, _), (lower, plan) = ratio_and_plan(4096), ratio_and_plan(131072)
    assert (usual, plan.verdict) == (0.8, "ok")
    assert 4 * 2 * 1024 + 2 * 8192 <= lower * plan.memory.kv_tokens_range[0] < 0.2 * plan.memory.kv_tokens


def test_the_first_engine_is_sized_with_the_chunks_that_its_plan_turns_on():
    plan = advised("llama-3.1-8b", "RTX 3090", version="2024-12-02", context=29000)
    assert (flag(plan, "--kv-cache-dtype"), flag(plan, "--max-num-batched-tokens")) == ("auto", "2048")
