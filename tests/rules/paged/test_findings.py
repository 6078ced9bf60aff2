"""Each finding points at the word at fault, and its remedy makes the launch pass."""

import functools

import pytest

from gpu_advisor import api
from gpu_advisor.kernels.sizes import GIB
from gpu_advisor.readers.configs.source import Source
from support.advice import private
from support.fixing import after
from support.paged import check, codes, errors, model

LLAMA, HYBRID = "llama-3.1-8b", "qwen3.5-27b"
V, S = "vllm serve m", "sglang serve m"
MODULE = "python -m vllm.entrypoints.openai.api_server"
NGRAM = """'{"method":"ngram","prompt_lookup_max":3}'"""

# The command, the version, the code, the word that is underlined, and what the fixed command holds.
ERRORS = [
    (f"{V} --max-modle-len 4096", None, "unknown-flag", "--max-modle-len", "--max-model-len 4096"),
    (f"{V} --context-length 4096", None, "unknown-flag", "--context-length", "--max-model-len 4096"),
    (f"{V} -tensor-parallel-size 2", None, "unknown-flag", "-tensor-parallel-size", " --tensor-parallel-size 2"),
    (f"{V} --swap-space 4 --seed 1", None, "unknown-flag", "--swap-space", "m --seed 1"),
    (f"{V} --rope-theta 1e6", None, "unknown-flag", "--rope-theta", "--hf-overrides.rope_theta 1e6"),
    (f"{V} --enable-prefix-caching false", None, "unknown-flag", "false", "--no-enable-prefix-caching"),
    (f"{S} --context_length 4096", None, "unknown-flag", "--context_length", "--context-length 4096"),
    (f"{S} --disable-cuda-graph", None, "unknown-flag", "--disable-cuda-graph", "--disable-decode-cuda-graph"),
    (f"{V} --gpu-memory-utilization 90", None, "invalid-value", "90", "utilization 0.9"),
    (f"{V} --gpu-memory-utilization 85%", None, "invalid-value", "85%", "utilization 0.85"),
    (f"{V} --kv-cache-memory-bytes 20GiB", None, "invalid-value", "20GiB", str(20 * GIB)),
    (f"{S} --context-length 32K", None, "invalid-value", "32K", "32768"),
    (f"{V} --dtype bf16", None, "invalid-value", "bf16", "bfloat16"),
    (f"{V} --port '' --seed 1", None, "invalid-value", "''", "m --seed 1"),
    (f"{V} --enforce-eager=true", None, "invalid-value", "--enforce-eager=true", "--enforce-eager"),
    (f"{V} --scheduling-policy FCFS", None, "invalid-value", "FCFS", "fcfs"),
    (f"{V} --reasoning-parser deepseek-r1", None, "invalid-value", "deepseek-r1", "deepseek_r1"),
    (f"{S} --reasoning-parser deepseek_r1", None, "invalid-value", "deepseek_r1", "deepseek-r1"),
    (f"{V} --attention-backend flash-infer", None, "invalid-value", "flash-infer", "FLASHINFER"),
    (f"{V} -cc.cudagraph_mod NONE", None, "invalid-value", "-cc.cudagraph_mod", "-cc.cudagraph_mode NONE"),
    (f"""{V} -cc '{{"levels":3,"mode":3}}'""", None, "invalid-value", """'{"levels":3,"mode":3}'""", '{"mode": 3}'),
    (f"{V} --enable-auto-tool-choice --seed 1", None, "flag-conflict", "--enable-auto-tool-choice", "m --seed 1"),
    (
        f"{V} --attention-backend FLASHINFER -ac.backend FLASHINFER",
        None,
        "flag-conflict",
        "--attention-backend",
        "m -ac",
    ),
    (f"{S} --served-model-name a:b", None, "flag-conflict", "a:b", "a-b"),
    (f"{V} --speculative-config {NGRAM}", None, "draft-mismatch", NGRAM, "num_speculative_tokens"),
    (f"{V} -tp 2 --nnodes 2 --master-addr a --node-rank 1", None, "multi-node", "1", "--headless"),
    (f"VLLM_USE_DEEP_GEMM=true {V}", None, "variable-refused", "true", "VLLM_USE_DEEP_GEMM=1"),
    (f"VLLM_USE_V2_MODEL_RUNNER=0 {V}", "0.34", "variable-refused", "0", V),
    (f"SGL_ENABLE_JIT_DEEPGEMM=0 {S}", None, "variable-refused", "0", "SGLANG_ENABLE_JIT_DEEPGEMM=0"),
    (f"VLLM_NO_SUCH=1 {V} --fail-on-environ-validation", None, "variable-refused", "1", V),
    (f"{V} -tp 3", None, "parallel-split", "3", "-tp 2"),
    (f"{V} -tp 2 -dp 2", None, "parallel-split", "2", "-dp 1"),
    (f"{V} -ep --seed 1", None, "parallel-split", "-ep", "m --seed 1"),
    (f"{V} --max-model-len 200000", None, "context-over-limit", "200000", "131072"),
    (f"{V} --block-size 24 --seed 1", None, "block-size", "24", "m --seed 1"),
    (f"{S} --kv-cache-dtype fp8", None, "kv-type-unsupported", "fp8", "fp8_e4m3"),
    (f"{V} --spec-method mtp --seed 1", None, "no-draft-block", "mtp", "m --seed 1"),
]
WARNINGS = [
    (f"{V} --seed 1 --seed 2", None, "repeated-flag", "--seed", "m --seed 2"),
    (f"{MODULE} m", None, "model-ignored", "m", "--model m"),
    (
        f"VLLM_ATTENTION_BACKEND=FLASHINFER {V}",
        None,
        "variable-ignored",
        "FLASHINFER",
        "--attention-backend FLASHINFER",
    ),
    (f"VLLM_ALLOW_LONG_MAX_MODEL_LENN=1 {V}", None, "variable-ignored", "1", "_LEN=1"),
    (f"VLLM_ALLOW_LONG_MAX_MODEL_LEN=yes {V}", None, "variable-ignored", "yes", "_LEN=1"),
    (f"{S} --kv-cache-dtype fp8_e5m2", None, "backend-replaced", "fp8_e5m2", "fp8_e4m3"),
    (
        f"{S} --attention-backend triton --triton-attention-num-kv-splits 128",
        None,
        "split-factor-too-high",
        "128",
        "splits 17",
    ),
]


def run(function, text, name=LLAMA, gpu="2x H100", version=None, weights=(), **workload):
    source, machine = Source("run.sh", private(text) + "\n"), api.Machine(gpu, ram_bytes=1024 * GIB)
    return function(
        source, api.Workload(**workload), machine, model=model(name, *weights), build=api.Build(version=version)
    )


def plan_of(text, *arguments, **options):
    return run(api.validate_config, text, *arguments, **options).servers[0].plan


def finding(plan, code):
    return next(found for found in plan.findings if found.code == code)


def underlined(text, found):
    return text.splitlines()[found.span.line - 1][found.span.column - 1 :][: found.span.length]


@pytest.mark.parametrize(("command", "version", "code", "word", "fixed"), ERRORS + WARNINGS)
def test_the_place_and_the_remedy(command, version, code, word, fixed):
    plan = plan_of(command, version=version)
    assert codes(plan) == {code}
    assert plan.verdict == ("fails" if any(row[0] == command for row in ERRORS) else "degraded")
    assert underlined(command, finding(plan, code)) in (word, word.strip("'"))
    fix = run(api.fix, command, version=version)
    assert fixed in (text := after(fix))
    assert plan_of(text, version=version).verdict == "ok"


@pytest.mark.parametrize(
    ("command", "version", "words"),
    [
        (f"{V} --max-modle-len 4096", None, "has no flag"),
        (f"{V} --swap-space 4", None, "was removed in vLLM 0.18"),
        (f"{V} --language-model-only", "0.11", "came with vLLM 0.17"),
        (f"{V} --warp-drive", "0.99", "may be newer"),
        (f"{V} --convert reward", None, "was removed in 0.16"),
        ("vllm serve --model m", "0.10.2", "refuses --model"),
        ("vllm serve --seed 1 m --served-model-name a", None, "must come first"),
        ("VLLM_PORT=tcp://10.0.0.1:8000 vllm serve m", None, "Kubernetes"),
        (f"VLLM_MAX_MODEL_LEN=4096 {V}", None, "does not read"),
        (f"VLLM_PORT=9000 {V}", None, "API's port"),
        (f"""{V} -cc '{{"mode":3}}' -cc.cudagraph_mode NONE""", None, "replaces the whole"),
        (f"{V} -tp 2 --nnodes 2", None, "loopback"),
        (f"{S} --max-total-tokens 9M", None, "not 9,000,000"),
        (f"{S} --pp-size 2 --speculative-algorithm NGRAM", None, "pipeline"),
    ],
)
def test_each_cause_has_its_own_words(command, version, words):
    plan = plan_of(command, version=version)
    assert plan.verdict != "ok"
    assert words in plan.findings[0].message


@pytest.mark.parametrize(
    ("command", "version"),
    [
        (f"{V} -qfp8 --linear-backend Deep-Gemm --max-log-len None -cc.custom_ops+ a,b", None),
        (f"{V} --convert none --tool-call-parser mine --middleware a --middleware b", None),
        (f"{V} --enable-auto-tool-choice --tool-call-parser mine --tool-parser-plugin p.py", None),
        (f"""{V} --kv-transfer-config '{{"kv_port": 14k}}' --max-model-len auto""", None),
        (f"VLLM_USE_V1=1 VLLM_MY_OWN=1 VLLM_MAX_MODEL_LEN=4096 {V} --max-model-len 4096", None),
        (f"VLLM_ATTENTION_BACKEND=FLASHINFER {V} --prefix-caching-hash-algo builtin", "0.9"),
        (f"SGL_ENABLE_JIT_DEEPGEMM=yes {S} --model-type llm", "0.5.23"),
        ("python -m sglang.launch_server --model m --tool-call-parser qwen25", "0.5.4"),
        (f'{V} --port "$P" --api-key "$K" --host 0.0.0.0 --served-model-name "$N" --seed "$(date +%s)"', None),
    ],
)
def test_what_the_engines_take(command, version):
    assert plan_of(command, version=version).verdict == "ok"


@pytest.mark.parametrize("words", ["$MORE", "$FLAG 2", "--max-model-len $N", "-tp=$N", "--served-model-name a $MORE"])
def test_an_unknown_word_gives_no_confident_finding(words):
    plan = plan_of(f"{V} {words}", gpu="RTX 3090")
    assert (plan.verdict, "unknown-value" in codes(plan)) == ("uncertain", True)


@pytest.mark.parametrize("words", ['--model m --port 1 "$MORE"', "$MORE --model m"])
def test_an_unknown_word_is_not_a_second_model(words):
    assert codes(plan_of(f"vllm serve {words}")) == {"unknown-value"}


def test_a_plugins_parser_may_know_more_flags():
    assert plan_of(f"{V} --omni --usp 2").verdict == "uncertain"


def test_a_removed_switch_hands_a_value_to_its_successor():
    assert "--dp 1 --attn-dp-size 2" in after(run(api.fix, f"{S} --tp 2 --dp 2 --enable-dp-attention"))


def test_visibility_variables_must_agree_on_rocm():
    command = f"HIP_VISIBLE_DEVICES=0 CUDA_VISIBLE_DEVICES=1 {V}"
    assert [errors(plan_of(command, gpu=gpu)) for gpu in ("2x MI300X", "2x H100")] == [{"flag-conflict"}, set()]


@pytest.mark.parametrize(
    ("command", "without", "name", "code", "workload"),
    [
        (f"{V} --enforce-eager", V, LLAMA, "graphs-off", {"context": 1024}),
        (f"{V} -O0", V, LLAMA, "graphs-off", {"context": 1024}),
        (f"{S} --cuda-graph-max-bs-decode 2", S, LLAMA, "graphs-off", {"context": 1024, "concurrency": 8}),
        (f"{V} --attention-backend TRITON_ATTN", V, LLAMA, "slow-attention-backend", {}),
        (
            f"{V} --max-num-seqs 4",
            f"{V} --max-num-seqs 4 --spec-method mtp --spec-tokens 2",
            HYBRID,
            "draft-block-unused",
            {"context": 4096},
        ),
    ],
)
def test_a_gain_is_that_of_the_launch_without_the_fault(command, without, name, code, workload):
    slow, fast = (check(each, name, "H200", **workload) for each in (command, without))
    assert slow.verdict == "ok"
    assert f"({fast.speed.decode_tokens_per_s:,.0f} tokens a second" in finding(slow, code).message
    assert code not in {found.code for found in fast.findings}


def test_graphs_are_not_urged_where_only_eager_fits():
    tokens = check(f"{V} --max-model-len 4096 --enforce-eager", LLAMA, "RTX 3090").memory.kv_tokens_range[0]
    plan = check(f"{V} --max-model-len {tokens - 128} --enforce-eager", LLAMA, "RTX 3090", depth=16)
    assert (plan.verdict, "graphs-off" in {found.code for found in plan.findings}) == ("ok", False)


FORK = (
    f"{V} -tp 4 --dtype float16 --max-num-seqs 8 --kv-cache-memory-bytes 4026531840 --spec-method mtp --spec-tokens 2"
)
LEAPQUANT = f"{FORK} --replayssm-state-dtype leapquant"
on_v620 = functools.partial(plan_of, name="qwen3.8-flash-next", gpu="4x V620", weights=("awq",))


@pytest.mark.parametrize(
    ("block", "workload", "found"),
    [
        (512, {}, set()),
        (512, {"context": 34816, "concurrency": 8}, {"requests-queue"}),
        (512, {"prompt": 1024, "output": 512}, {"leapquant-loses"}),
        (1024, {}, {"leapquant-loses"}),
        (448, {}, {"block-size-raised"}),
    ],
)
def test_leapquant_traps(block, workload, found):
    assert codes(on_v620(f"{LEAPQUANT} --block-size {block}", **workload)) == found


def test_leapquant_in_the_old_spelling_is_respelt():
    command = f"VLLM_RDNA_GDN_LEAPQUANT=1 {FORK} --block-size 512"
    assert "leapquant-ignored" in codes(on_v620(command))
    fix = run(api.fix, command, "qwen3.8-flash-next", "4x V620", weights=("awq",))
    assert "--replayssm-state-dtype leapquant" in after(fix)


GEMMA, EAGLE = "gemma-4-26b-a4b", "--speculative-algorithm EAGLE"
MTP = """--max-num-seqs 4 --speculative-config '{"method":"mtp","num_speculative_tokens":2}'"""
OLD_S = "sglang serve --model-path m"
SINKS, UNPADDED = "--attention-backend FLASHINFER", "--enable-torch-compile --disable-cuda-graph-padding"
LONG = "--long-prefill-token-threshold 8192 --max-model-len 4096"


@pytest.mark.parametrize(
    ("command", "name", "gpu", "refusing", "taking", "code"),
    [
        (f"{V} --max-model-len 32768", GEMMA, "A100 80GB", "0.20", "0.22", "step-too-small"),
        (f"{V} --max-model-len 32768 --max-num-batched-tokens 2048", GEMMA, "H100", "0.36", "0.19", "step-too-small"),
        (f"{V} --max-model-len 32768 --max-num-batched-tokens 2048", GEMMA, "MI300X", "0.30", "0.29", "step-too-small"),
        (f"{V} {SINKS}", "gpt-oss-20b", "RTX PRO 6000", "0.27", "0.28", "no-attention-kernel"),
        (f"{V} -pp 2 {MTP}", HYBRID, "2x H100", "0.29", "0.30", "draft-mismatch"),
        (f"{V} {LONG}", LLAMA, "H100", "0.27", "0.26", "flag-conflict"),
        (f"{OLD_S} {EAGLE}", HYBRID, "H200", "0.5.13", "0.5.14", "flag-conflict"),
        (f"{OLD_S} {UNPADDED}", LLAMA, "H100", "0.5.12", "0.5.11", "flag-conflict"),
    ],
)
def test_what_only_some_releases_refuse(command, name, gpu, refusing, taking, code):
    assert [errors(plan_of(command, name, gpu, version)) for version in (refusing, taking)] == [{code}, set()]
    assert not errors(plan_of(after(run(api.fix, command, name, gpu, refusing)), name, gpu, refusing))


@pytest.mark.parametrize(
    "words",
    [
        "--language-model-only",
        "--limit-mm-per-prompt.video 0",
        "--limit-mm-per-prompt.video.num_frames 8",
    ],
)
def test_a_step_need_not_hold_a_video_that_cannot_come(words):
    assert not errors(plan_of(f"{V} --max-model-len 8192 --max-num-batched-tokens 2048 {words}", GEMMA, "H100"))


@pytest.mark.parametrize(
    ("engine", "name", "gpu", "version", "workload", "words"),
    [
        ("vllm", GEMMA, "A100 80GB", None, {}, "--max-num-batched-tokens 2496"),
        ("sglang", HYBRID, "H200", "0.5.12", {"speculative": 2}, "--mamba-scheduler-strategy extra_buffer"),
    ],
)
def test_a_recommendation_has_what_its_release_demands(engine, name, gpu, version, workload, words):
    load, build = api.Workload(context=8192, **workload), api.Build(version=version)
    plan = api.recommend(model(name), load, api.Machine(gpu), engine=engine, build=build)
    assert (plan.verdict, words in " ".join(plan.launch.argv)) == ("ok", True)


def test_a_lifted_limit_scales_no_positions():
    yarn = """'{"rope_parameters":{"rope_type":"yarn","factor":4,"original_max_position_embeddings":32768}}'"""
    lifted = f"VLLM_ALLOW_LONG_MAX_MODEL_LEN=1 {V} --max-model-len 65536"
    sglang = f"SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN=1 {S} --context-length 65536"
    found = [codes(plan_of(text, "qwen3-8b", "H100")) for text in (lifted, sglang, f"{lifted} --hf-overrides {yarn}")]
    assert found == [{"context-over-limit"}, {"context-over-limit"}, set()]


def test_a_node_with_no_api_servers_is_headless():
    assert not errors(plan_of(f"{V} -tp 2 --nnodes 2 --master-addr a --node-rank 1 --api-server-count 0"))


def test_leapquant_is_not_refused_for_kernels_that_the_card_never_gets():
    assert not errors(on_v620(f"VLLM_ROCM_USE_AITER=1 {LEAPQUANT} --block-size 512 --gdn-prefill-backend flashinfer"))
