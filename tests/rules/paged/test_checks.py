"""What the engines refuse, and what they change without being asked."""

import pytest

from gpu_advisor import api
from gpu_advisor.kernels.sizes import GIB
from gpu_advisor.rules.model import Checkpoint
from support.advice import validate_command
from support.paged import check, codes, errors, model, server

LLAMA, HYBRID, SHORT = "llama-3.1-8b", "qwen3.5-27b", "--max-model-len 4096"
YARN = """--hf-overrides '{"rope_scaling":{"rope_type":"yarn","factor":4,"original_max_position_embeddings":32768}}'"""


@pytest.mark.parametrize(
    ("command", "name", "gpu", "version", "code"),
    [
        ("vllm serve m", "llama-3.1-70b", "H100", None, "out-of-memory"),
        (f"vllm serve m {SHORT} --gpu-memory-utilization 1", LLAMA, "RTX 3090", "0.33", "out-of-memory"),
        (f"vllm serve m {SHORT} --kv-cache-memory-bytes 20G", LLAMA, "RTX 3090", None, "out-of-memory"),
        ("vllm serve m", HYBRID, "H100", "0.33", "too-many-sequences"),
        ("vllm serve m --max-model-len 131072", "qwen3-8b", "H100", None, "context-over-limit"),
        (f"vllm serve m --max-model-len 131072 {YARN}", "qwen3-8b", "H100", "0.30", "context-over-limit"),
        ("vllm serve m --max-num-batched-tokens 64 --max-num-seqs 128", LLAMA, "H100", None, "step-too-small"),
        ("vllm serve m --block-size 24", LLAMA, "H100", None, "block-size"),
        ("vllm serve m --block-size 512", LLAMA, "H100", "0.13", "block-size"),
        (f"vllm serve m {SHORT} --dtype bfloat16", "llama-3.2-1b", "T4", None, "unsupported-dtype"),
        (f"vllm serve m {SHORT} --dtype half", "gemma-3-27b", "H100", None, "unsupported-dtype"),
        (f"vllm serve m {SHORT} --kv-cache-dtype fp8", "llama-3.2-1b", "T4", None, "kv-type-unsupported"),
        ("vllm serve m --kv-cache-dtype fp8", "gpt-oss-20b", "A100 80GB", None, "kv-type-unsupported"),
        ("vllm serve m --kv-cache-dtype float16", LLAMA, "H100", None, "kv-type-unsupported"),
        ("vllm serve m --kv-cache-dtype fp8_ds_mla", LLAMA, "H100", None, "kv-type-unsupported"),
        ("vllm serve m --kv-cache-dtype nvfp4", LLAMA, "B200", "0.13", "kv-type-unsupported"),
        (
            f"vllm serve m -tp 8 {SHORT} --kv-cache-dtype fp8_e5m2",
            "deepseek-v3",
            "8x H200",
            None,
            "kv-type-unsupported",
        ),
        (f"vllm serve m -tp 8 -pp 2 --nnodes 2 {SHORT}", "deepseek-v3.2", "8x A100 80GB", None, "no-attention-kernel"),
        (f"vllm serve m -tp 8 {SHORT} -q awq", "deepseek-v3", "8x H200", None, "unsupported-quantisation"),
        (f"vllm serve m {SHORT}", "llama-3.2-1b", "P40", None, "unsupported-gpu"),
        (f"vllm serve m {SHORT}", "llama-3.2-1b", "V100", "0.20", "unsupported-gpu"),
        ("CUDA_VISIBLE_DEVICES= vllm serve m", LLAMA, "H100", None, "unsupported-gpu"),
        ("vllm serve m -tp 2", LLAMA, "H100", None, "parallel-split"),
        ("vllm serve m -tp 3", "llama-3.2-3b", "3x H100", None, "parallel-split"),
        ("vllm serve m -tp 2 -dcp 2", LLAMA, "2x H100", None, "parallel-split"),
        ("vllm serve m -ep", LLAMA, "H100", None, "parallel-split"),
        ("vllm serve m --spec-method mtp", LLAMA, "H100", None, "no-draft-block"),
        ("sglang serve m --mem-fraction-static 0.6", LLAMA, "RTX 3090", None, "out-of-memory"),
        ("sglang serve m --kv-cache-dtype fp8", LLAMA, "H100", None, "kv-type-unsupported"),
        ("sglang serve m --context-length 200k", LLAMA, "H100", None, "context-over-limit"),
        ("sglang serve m --attention-backend trtllm_mla", LLAMA, "H100", None, "no-attention-kernel"),
        ("sglang serve m --page-size 48", LLAMA, "H100", None, "block-size"),
        ("sglang serve m --max-mamba-cache-size 4", HYBRID, "H200", None, "kv-pool-too-small"),
        ("sglang serve m --tp 2", LLAMA, "RTX 5090 + RTX 4090", None, "unequal-cards"),
        ("sglang serve m --tp 4 --attn-dp-size 3", LLAMA, "4x H100", None, "parallel-split"),
    ],
)
def test_refusals(command, name, gpu, version, code):
    assert errors(check(command, name, gpu, version)) == {code}


@pytest.mark.parametrize(
    ("command", "name", "gpu", "version"),
    [
        (f"vllm serve m {SHORT} --gpu-memory-utilization 1", LLAMA, "RTX 3090", "0.34"),
        (f"vllm serve m --max-model-len 131072 {YARN}", "qwen3-8b", "H100", "0.29"),
        (f"VLLM_ALLOW_LONG_MAX_MODEL_LEN=1 vllm serve m --max-model-len 131072 {YARN}", "qwen3-8b", "H100", None),
        (f"vllm serve m {SHORT}", "llama-3.2-1b", "V100", "0.19"),
        ("vllm serve m -tp 8 -pp 2 --nnodes 2 --master-addr a", "deepseek-v3", "8x H100", None),
        ("vllm serve m", LLAMA, "MI300X", None),
        ("sglang serve m --tp 16 --nnodes 2 --dist-init-addr a:1", "deepseek-v3", "8x H200", None),
    ],
)
def test_launches_that_start(command, name, gpu, version):
    assert check(command, name, gpu, version).verdict == "ok"


def test_whole_experts_avoid_a_shard_that_breaks_the_fp8_blocks():
    plain = model("qwen3-235b-a22b", "fp8")
    blocked = plain.model_copy(update={"checkpoint": Checkpoint(method="fp8", type="fp8", group_size=128, block=True)})
    plans = [validate_command(f"vllm serve m -tp 8 {flag}", blocked, "8x H100") for flag in ("", "-ep")]
    assert [errors(plan) for plan in plans] == [{"parallel-split"}, set()]


def test_a_context_inside_the_range_is_uncertain():
    low, high = check(f"vllm serve m {SHORT}", LLAMA, "RTX 3090").memory.kv_tokens_range
    lengths = (low - 64, (low + high) // 2, high + 64)
    verdicts = [check(f"vllm serve m --max-model-len {length}", LLAMA, "RTX 3090").verdict for length in lengths]
    assert verdicts == ["ok", "uncertain", "fails"]


def test_the_budget_grew_with_each_default():
    tokens = [
        check(f"vllm serve m {SHORT}", LLAMA, "H100", v).memory.kv_tokens for v in ("0.11", "0.19", "0.33", "0.34")
    ]
    assert tokens == sorted(set(tokens))


def test_a_neighbour_trips_the_old_budget_and_shrinks_the_new():
    def beside(version):
        machine, build = api.Machine("H100", reserve_bytes=20 * GIB), api.Build(version=version)
        return api.validate(["vllm serve m --host ::1"], None, machine, model=model(LLAMA), build=build)

    assert errors(beside("0.33")) == {"out-of-memory"}
    alone = check("vllm serve m", LLAMA, "H100", "0.34").memory.kv_tokens
    assert (beside("0.34").verdict, alone - beside("0.34").memory.kv_tokens) == ("ok", 20 * GIB // 131072)


def test_sglang_starts_with_a_pool_shorter_than_its_context():
    plan = check("sglang serve m", LLAMA, "RTX 5090")
    assert (plan.verdict, codes(plan)) == ("degraded", {"kv-pool-too-small"})


def test_gemma_doubles_where_there_is_no_bfloat16():
    old, new = (server("vllm serve m", "gemma-3-27b", gpu).setup for gpu in ("T4", "L4"))
    assert (old.dtype, old.stages[0].bytes) == ("f32", pytest.approx(2 * new.stages[0].bytes))


def test_offload_moves_weights_to_the_host_and_slows_decoding():
    whole, part = (check(f"vllm serve m {SHORT} --cpu-offload-gb {size}", LLAMA, "RTX 3090") for size in (0, 4))
    assert whole.memory.devices[0].weights_bytes - part.memory.devices[0].weights_bytes == 4 * GIB
    assert part.memory.host_bytes - whole.memory.host_bytes == 4 * GIB
    assert part.speed.decode_tokens_per_s < whole.speed.decode_tokens_per_s / 5
    assert codes(part) == {"layers-on-host"}


def test_requests_beyond_the_pool_queue():
    few, many = (check("vllm serve m --max-model-len 16384", LLAMA, "RTX 3090", concurrency=n) for n in (2, 16))
    assert (few.verdict, many.verdict, codes(many)) == ("ok", "degraded", {"requests-queue"})
    assert many.speed.workload_s > 4 * few.speed.workload_s


def test_naming_awq_turns_off_the_kernels_that_take_bfloat16():
    def refusals(program, flags, version=None):
        return errors(check(f"{program} serve m --dtype bfloat16 {flags}", LLAMA, "H100", version, ("awq",)))

    assert refusals("vllm", "-q awq", "0.11") == refusals("sglang", "--quantization awq") == {"unsupported-dtype"}
    assert refusals("vllm", "", "0.11") == refusals("vllm", "-q awq") == set()


def test_ray_needs_nodes_that_the_command_does_not_name():
    plan = check("vllm serve m -tp 8 -pp 2 --distributed-executor-backend ray", "deepseek-v3", "8x H100")
    assert (plan.verdict, codes(plan), len(plan.memory.devices)) == ("uncertain", {"parallel-split"}, 16)


@pytest.mark.parametrize(
    ("version", "weights", "refused"), [("0.8.5", "bf16", True), ("0.8.5", "awq", False), ("0.9.2", "bf16", False)]
)
def test_an_old_vllm_does_not_step_down_from_bfloat16(version, weights, refused):
    assert ("unsupported-dtype" in codes(check("vllm serve m", "llama-3.2-1b", "T4", version, [weights]))) is refused
