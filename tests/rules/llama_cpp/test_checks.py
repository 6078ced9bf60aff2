import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpu_advisor import api
from gpu_advisor.kernels.sizes import MIB
from gpu_advisor.rules.assess import explanations
from gpu_advisor.rules.llama_cpp.flags import flags
from support import llama
from support.advice import codes, validate

MODEL = api.read_model("llama-3.1-8b", ["Q4_K_M"])


@pytest.mark.parametrize(
    ("command", "verdict", "code"),
    [
        ("-c 8192 -ngl 99", "ok", None),
        ("--ctx_size 8192 -fa 1 --temp -0.5", "ok", None),
        ("-c 8192 --flash-atn on", "fails", "unknown-flag"),
        ("--ctx-size=8192", "fails", "unknown-flag"),
        ("-c 8192 --draft-max 8", "fails", "unknown-flag"),
        ("-c 8192 -fa", "fails", "invalid-value"),
        ("-c many", "fails", "invalid-value"),
        ("-c 8192 -np 0", "fails", "invalid-value"),
        ("-c 8192 -np 257 -kvu", "fails", "invalid-value"),
        ("-c 8192 -dev CUDA1", "fails", "invalid-value"),
        ("-c 8192 -ot '(=CPU'", "fails", "invalid-value"),
        ("-c 8192 -ctk fp8", "fails", "kv-type-unsupported"),
        ("-c 8192 -ctv q8_0 -fa off", "fails", "kv-type-needs-flash-attention"),
        ("-c 8192 -sm row", "fails", "parallel-split"),
        ("-c 8192 --spec-type draft-mtp", "fails", "no-draft-block"),
        ("-c 262144 -np 2 -ngl 99", "fails", "out-of-memory"),
        ("-c 32k", "degraded", "number-cut-short"),
        ("-c 8192 -ngl 32", "degraded", "layers-on-host"),
        ("-c 150000 -np 2 -ctk iq4_nl -fa on", "degraded", "no-attention-kernel"),
        ("-c 140000 -np 1 -ngl 99", "degraded", "context-over-limit"),
        ("-c 8192 --mmproj eyes.gguf", "uncertain", "not-modelled"),
    ],
)
def test_verdicts(command, verdict, code):
    plan = validate(command, MODEL, "RTX 4090")
    assert (plan.verdict, codes(plan) - {"idle-vram", "context-divided"}) == (verdict, {code} - {None})
    assert codes(plan) <= explanations().keys()


def test_a_limit_inside_the_error_is_uncertain_and_one_just_past_it_is_thin():
    (device,) = validate("-c 8192 -ngl 99", MODEL).memory.devices
    reserved = 480 * MIB

    def outcome(room):
        machine = api.Machine("H100", vram_bytes=device.total_bytes + reserved + room)
        plan = validate("-c 8192 -ngl 99", MODEL, machine=machine)
        return plan.verdict, codes(plan)

    assert outcome(-device.error_bytes) == ("fails", {"out-of-memory"})
    assert outcome(0) == ("uncertain", {"out-of-memory"})
    assert outcome(device.error_bytes) == ("degraded", {"thin-margin"})
    assert outcome(device.error_bytes + 256 * MIB) == ("ok", set())


def test_the_workload_is_held_against_the_slots():
    assert codes(validate("-c 32768 -np 4", MODEL, context=16384)) == {"kv-pool-too-small"}
    assert codes(validate("-c 32768 -np 2", MODEL, concurrency=3)) == {"requests-queue", "context-divided"}
    assert codes(validate("-c 32768", MODEL, context=16384, concurrency=3)) == {"requests-queue"}
    assert validate("-c 262144 -np 1", MODEL, context=262144).verdict == "fails"
    assert validate("-c 262144 -np 1 --rope-scaling yarn --rope-scale 2", MODEL, context=262144).verdict == "ok"


def test_variables_count_as_the_engine_counts_them():
    assert validate("", MODEL, variables="LLAMA_ARG_CTX_SIZE=4096").memory.kv_tokens == 4096
    assert validate("-c 512", MODEL, variables="LLAMA_ARG_CTX_SIZE=4096").memory.kv_tokens == 512
    assert validate("-c 512", MODEL, variables="LLAMA_ARG_NO_KV_OFFLOAD=0").memory.devices[0].kv_bytes == 0
    (only,) = validate("-c 512", MODEL, "P40 + H100", variables="CUDA_VISIBLE_DEVICES=1").memory.devices
    assert "H100" in only.name


def test_a_quantised_cache_that_only_costs_speed_is_pointed_out():
    plan = validate("-c 65536 -np 1 -ctk q8_0 -ctv q8_0", MODEL, "H100")
    assert (plan.verdict, codes(plan)) == ("ok", {"slow-kv-type", "drop-in-would-help"})


def test_a_finding_points_at_the_word():
    (finding,) = validate("-c 8192 -ctk fp8", MODEL).findings
    start = finding.span.column - 1
    assert "llama-server -c 8192 -ctk fp8"[start : start + finding.span.length] == "fp8"


def test_an_unknown_architecture_is_uncertain_and_is_not_sized_as_a_llama(gguf):
    model = api.read_model(gguf("llama"))
    layers = tuple(layer.model_copy(update={"mixer": None}) for layer in model.layers)
    model = model.model_copy(update={"layers": layers, "not_understood": "it is new"})
    for plan in (validate("-c 8192", model), api.recommend(model, machine=api.Machine("H100"))):
        assert (plan.verdict, codes(plan), plan.speed) == ("uncertain", {"unknown-architecture"}, None)


VALUES = [
    "0",
    "1",
    "-1",
    "-7",
    "3",
    "99",
    "2147483647",
    "1e99",
    "",
    "on",
    "auto",
    "none",
    "q4_0",
    "nan",
    "0,0",
    "=",
    "all",
]
SIZING = "-c -np -b -ub -ngl -ts -sm -mg -dev -fa -ctk -ctv -ot -ncmoe -fitt -fitc --rope-scale --kv-unified-per-slot"


@given(
    st.lists(
        st.tuples(st.sampled_from(SIZING.split()) | st.sampled_from(sorted(flags())), st.sampled_from(VALUES)),
        max_size=5,
    )
)
def test_any_command_gets_a_verdict(pairs):
    words = ["llama-server", *(word for pair in pairs for word in pair)]
    plan = api.validate(words, machine=api.Machine("RTX 3090 + P40"), model=MODEL)
    assert (plan.speed is None) == (plan.verdict == "fails")


SETTINGS = [
    *("-sm tensor", "-sm row", "-sm none", "-ts 0,1", "-ts 5,1,1", "-ts 1e-40", "-dev none", "-ngl 0", "-ngl 3"),
    *("-ncmoe 999", "-cmoe", "-ncffn 4", "-ot attn=CUDA1", "-ot .=CPU", "-nkvo", "--no-op-offload", "-fitt 99999"),
    *("-c 1", "-c 0", "-c 2147483647", "-np 200", "-np 1", "-kvu", "-ub 1", "-b 1", "--swa-full", "--embeddings"),
    *("-fa off", "-fa", "-ctk q8_0", "-ctv q4_0", "-ctk f8_e4m3", "-ctk f32 -ctv bf16", "-ctvd q4_0", "-hf a/b"),
    *("--spec-type draft-mtp", "--spec-type ngram-mod", "--spec-type draft-simple", "--spec-draft-n-max 0"),
    *("-md llama-3.2-1b", "-md llama-3.2-1b -devd none", "-md llama-3.2-1b -ngld 0", "-cram -1", "-mmdev none"),
]
FAMILIES = ["gemma-4-26b-a4b", "qwen3.8-27b", "deepseek-v3.2", "nemotron-3-nano-30b-a3b", "qwen3.8-flash-next"]


@pytest.mark.parametrize("name", FAMILIES)
def test_any_settings_get_a_verdict_from_any_build(name):
    model, chance = api.read_model(name, container="gguf"), random.Random(name)
    for _ in range(80):
        command = " ".join(chance.sample(SETTINGS, chance.randint(1, 5)))
        gpu = chance.choice(["P100", "2x RTX 3090 + P40", "2x RX 7900 XTX", "8x H200"])
        version, backend = chance.choice(["b5200", "b7000", "b9222", None, None]), chance.choice([None, None, "vulkan"])
        plan = llama.validate(command, model, gpu, version=version, backend=backend)
        assert plan.verdict == "fails" or 0 < plan.speed.decode_tokens_per_s < 1e6, command
        assert codes(plan) <= explanations().keys()
