"""Each finding on a command that earns it: its verdict, the word that it points at, and what --fix makes of it."""

import random

import numpy as np
import pytest
from gguf import GGUFWriter

from gpu_advisor import api
from gpu_advisor.readers.configs.source import Source
from support.advice import codes

HYBRID = {"model": "qwen3.8-27b"}
TWO_P100S = {"gpu": "2x P100", **HYBRID}


def asked(gpu="RTX 4090", model="llama-3.1-8b", version=None, **workload):
    return {
        "workload": api.Workload(**workload),
        "machine": api.Machine(gpu, ram_bytes=128 << 30),
        "model": api.read_model(model, container="gguf"),
        "build": api.Build(version=version),
    }


def validate(command, **options):
    return api.validate([command], **asked(**options))


def found(command, code, **options):
    plan = validate(command, **options)
    return plan, next(finding for finding in plan.findings if finding.code == code)


MISTAKES = [  # the command, its options, the verdict, the code, the word at fault, and what the fixed command holds
    ("llama-server --ctx-sise 8192", {}, "fails", "unknown-flag", "--ctx-sise", "--ctx-size 8192"),
    ("llama-server --max-model-len 8192", {}, "fails", "unknown-flag", "--max-model-len", "--ctx-size 8192"),
    ("llama-server -c 8192 --ngl 99", {}, "fails", "unknown-flag", "--ngl", "-ngl 99"),
    ("llama-server --ctx-size=8192", {}, "fails", "unknown-flag", "--ctx-size=8192", "--ctx-size 8192"),
    ("llama-server -c 8192 --no-mmap", {}, "fails", "unknown-flag", "--no-mmap", "--load-mode none"),
    ("llama-server -c 8192 --no-mmap --mlock", {}, "fails", "unknown-flag", "--no-mmap", "--load-mode mlock"),
    ("llama-server --jinja false -c 8192", {}, "fails", "unknown-flag", "false", "--no-jinja"),
    ("llama-server -ngl 99 -fa on", {"version": "b6000"}, "fails", "unknown-flag", "on", "-ngl 99 -fa"),
    ("llama-server -fa -c 8192", {}, "fails", "invalid-value", "-fa", "--flash-attn on"),
    ("llama-server -c 8192 -fa yes", {}, "fails", "invalid-value", "yes", "-fa on"),
    ("llama-server -c 8192 --repeat-last-n -1", {}, "fails", "invalid-value", "-1", "-c 8192"),
    ("llama-server -c 8192 --spec-type mtp", HYBRID, "fails", "invalid-value", "mtp", "--spec-type draft-mtp"),
    ("llama-server -c 8192 -ctk Q8_0", {}, "fails", "kv-type-unsupported", "Q8_0", "-ctk q8_0"),
    ("llama-server -c 1,024", {}, "fails", "batch-too-small", "1,024", "-c 1024"),
    ("llama-server -c 8192 -b 2", {}, "fails", "batch-too-small", "2", "-c 8192"),
    ("llama-server -c 32k", {}, "degraded", "number-cut-short", "32k", "-c 32768"),
    ("LLAMA_ARG_CTX_SIZE=32k llama-server", {}, "degraded", "number-cut-short", "32k", "SIZE=32768"),
    ("llama-server -c 4096 --ctx-size 8192", {}, "degraded", "repeated-flag", "4096", "server --ctx-size 8192"),
    ("LLAMA_ARG_N_CTX=4096 llama-server", {}, "degraded", "variable-ignored", "4096", "LLAMA_ARG_CTX_SIZE=4096"),
    ("LLAMA_ARG_SEED=7 llama-server", {}, "degraded", "variable-ignored", "7", "--seed 7"),
    ("LLAMA_ARG_METRICS=1 llama-server", {}, "degraded", "variable-ignored", "1", "LLAMA_ARG_ENDPOINT_METRICS=1"),
    ("LLAMA_ARG_JINJA=1 llama-bench", {}, "degraded", "variable-ignored", "1", "llama-bench"),
    ("LLAMA_ARG_NO_WEBUI=0 llama-server", {"version": "b9222"}, "degraded", "switch-read-as-on", "0", "llama-server"),
    ("llama-server --chat-template a.jinja", {}, "degraded", "template-is-a-path", "a.jinja", "-file a.jinja"),
    ("llama-server -c 8192 -ub 4096", {}, "degraded", "ignored-flag", "4096", "-ub 2048"),
    ("llama-server -c 8192 -no-kvu", {}, "degraded", "ignored-flag", "-no-kvu", "-c 8192"),
    ("llama-server -ts 3,2,1", {"gpu": "2x RTX 4090"}, "degraded", "ignored-flag", "3,2,1", "-ts 3,2"),
    ("llama-server -c 8192 -ot exps=CPU", {}, "degraded", "ignored-flag", "exps=CPU", "-c 8192"),
    ("llama-server -c 8192 --cache-reuse 256", HYBRID, "degraded", "ignored-flag", "256", "-c 8192"),
    ("llama-server --context-shift", {"model": "gemma-3-27b"}, "degraded", "ignored-flag", "--context-shift", "server"),
    ("llama-cli -no-cnv", {"version": "b9222"}, "degraded", "ignored-flag", "-no-cnv", "llama-cli"),
    ("llama-server -c 8192 -nkvo", {}, "degraded", "cache-on-host", "-nkvo", "-c 8192"),
    ("llama-server -c 8192 -md llama-3.2-1b", {}, "degraded", "speculation-off", "llama-3.2-1b", "draft-simple"),
    (
        "llama-server -c 4096 -md qwen3-32b --spec-type draft-simple",
        {"gpu": "H100"},
        *("degraded", "draft-incompatible", "qwen3-32b", "-c 4096"),
    ),
    (
        "llama-server -c 8192 -md qwen3.5-27b",
        {"model": "qwen3.5-27b", "gpu": "H100", "version": "2026-07-11"},
        *("degraded", "speculation-off", "qwen3.5-27b", "draft-mtp"),
    ),
    (
        "llama-server -c 16384 --kv-unified-per-slot 4096",
        {"context": 8192},
        *("fails", "kv-pool-too-small", "4096", "per-slot 8192"),
    ),
    ("llama-server -c 8192 -np 2", {"context": 8192}, "fails", "kv-pool-too-small", "8192", "-c 16384"),
    ("llama-completion -c 140000", {"gpu": "H100"}, "degraded", "context-over-limit", "140000", "-c 131072"),
    ("llama-server -ctv q8_0 -fa off", {}, "fails", "kv-type-needs-flash-attention", "off", "-fa on"),
    ("llama-bench -ctv q8_0 -fa 0,1", {}, "fails", "kv-type-needs-flash-attention", "0,1", "-fa 1"),
    ("llama-bench -fa on", {"version": "b9222"}, "degraded", "number-cut-short", "on", "-fa 1"),
    ("llama-bench -c 512", {}, "fails", "unknown-flag", "-c", "llama-bench"),
    (
        "llama-server -c 65536 -sm tensor -ctk f16 -ctv q8_0",
        {"version": "b10454", **TWO_P100S},
        *("fails", "parallel-split", "q8_0", "-ctv f16"),
    ),
    ("llama-server -c 8192 -sm tensor -ctk iq4_nl -ctv iq4_nl", TWO_P100S, "fails", "parallel-split", "iq4_nl", "q8_0"),
    ("llama-server -c 65536 -ctk q8_0 -ctv q8_0", {"gpu": "P100"}, "degraded", "emulated-dp4a", "q8_0", "-ctk f16"),
]


@pytest.mark.parametrize(("command", "options", "verdict", "code", "word", "fixed"), MISTAKES)
def test_a_mistake_is_found_at_its_word_and_is_fixed(command, options, verdict, code, word, fixed):
    plan, finding = found(command, code, **options)
    assert plan.verdict == verdict
    assert command[finding.span.column - 1 :][: finding.span.length] == word
    better = api.fix(Source.pasted([command]), **asked(**options)).command
    assert fixed in better
    assert validate(better, **options).verdict == "ok"


def test_a_typo_a_removed_flag_and_a_new_one_are_told_apart():
    def told(flag, version):
        plan, finding = found(f"llama-server -c 8192 {flag}", "unknown-flag", version=version)
        return plan.verdict, finding.message

    assert told("--no-mmap", "b12651")[1].startswith("--no-mmap has been removed")
    assert told("--load-mode none", "b9222") == ("fails", "llama-server b9222 has no --load-mode yet")
    assert told("--telepathy", "b12651") == ("fails", "no build of llama-server up to b12651 has a flag --telepathy")
    assert told("--telepathy", "b20000")[0] == "uncertain"
    assert "newer than gpu-advisor's tables" in told("--telepathy", "b20000")[1]
    assert told("--prompt a", "b12651")[1] == "--prompt is a flag of llama-cli, not of llama-server"


def test_what_only_the_user_can_decide_has_no_remedy():
    for command, verdict, code in [
        ("llama-server -c 8192 --alias --jinja", "degraded", "flag-swallowed"),
        ("llama-server -c 8192 --host 0.0.0.0 --tools all", "fails", "tools-need-key"),
    ]:
        plan, finding = found(command, code)
        assert (plan.verdict, finding.remedies) == (verdict, ())
    assert validate("llama-server -c 8192 --host 0.0.0.0 --tools all --api-key $KEY").verdict == "ok"
    assert "program-too-new" in codes(validate("llama-completion -ngl 99", version="b7000"))


def test_overriding_a_variable_or_a_macro_is_only_a_note():
    for script in ("LLAMA_ARG_CTX_SIZE=512 llama-server -c 8192", 'usual="-c 512"\nllama-server $usual -c 8192'):
        plan, finding = found(script, "repeated-flag")
        assert (plan.verdict, finding.severity, plan.memory.kv_tokens) == ("ok", "note", 8192)


def test_a_projector_must_be_of_the_models_width(tmp_path):
    def verdict(width):
        writer = GGUFWriter(path := tmp_path / f"mmproj-{width}.gguf", "clip")
        writer.add_tensor("mm.2.weight", np.zeros((width, 32), np.float16))
        for write in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file):
            write()
        writer.close()
        plan = validate(f"llama-server -c 8192 --mmproj {path}")
        return plan.verdict, codes(plan)

    assert verdict(4096) == ("ok", set())
    assert verdict(2560) == ("fails", {"projector-mismatch"})


def test_emulated_dp4a_costs_only_where_the_vector_kernel_runs():
    command = "llama-server -c 131072 -sm tensor -ctk q8_0 -ctv q8_0"
    _, finding = found(f"{command} -np 1", "emulated-dp4a", **TWO_P100S)
    assert "% faster" in finding.message
    assert "emulated-dp4a" not in codes(validate(f"{command} -np 1 --spec-type draft-mtp", **TWO_P100S))
    assert "emulated-dp4a" not in codes(validate(command, concurrency=4, context=32768, **TWO_P100S))
    assert "emulated-dp4a" in codes(validate(f"{command} -np 4", **TWO_P100S))  # each slot has a stream of its own
    assert "emulated-dp4a" not in codes(validate(f"{command} -np 1", gpu="2x P40", **HYBRID))
    plan, finding = found("llama-server -c 131072 -ctk q8_0 -ctv q8_0", "emulated-dp4a", gpu="P100")
    assert plan.verdict == "ok"  # f16 does not fit, but would at the context that is named
    context = finding.fix.split()[-2].replace(",", "")
    assert validate(f"llama-server -c {context} -ngl 99", gpu="P100").verdict == "ok"


@pytest.mark.parametrize(
    ("command", "options", "code", "rate"),
    [
        ("llama-server -c 65536 -ctk q8_0 -ctv q8_0", {"gpu": "H100"}, "slow-kv-type", "decode"),
        ("llama-server -c 32768 -fa off", {}, "flash-attention-off", "decode"),
        ("llama-server -c 8192 -ub 16", {}, "small-micro-batch", "prefill"),
        ("llama-server -c 8192 -ngl 99 -ncmoe 30", {"model": "gpt-oss-120b"}, "small-micro-batch", "prefill"),
        ("llama-server -c 8192 -ngl 99 -ncmoe 36", {"model": "gpt-oss-120b"}, "idle-vram", "decode"),
        ("llama-server -c 8192 -ngl 10", {}, "idle-vram", "decode"),
        ("llama-server -c 8192", {"gpu": "2x RTX 3090", **HYBRID}, "slow-split-mode", "decode"),
        ("llama-server -c 8192", {"gpu": "RTX 4090 + P40"}, "slow-split-mode", "decode"),
        ("llama-server -c 8192 -sm tensor", {"gpu": "8x RTX 4090"}, "slow-split-mode", "decode"),
        ("llama-server -c 8192", {"gpu": "RTX 3090", **HYBRID}, "draft-block-unused", "decode"),
    ],
)
def test_following_advice_gives_the_speed_that_it_promised(command, options, code, rate):
    plan, finding = found(command, code, **options)
    better = validate(f"{command} {finding.fix.partition(' ')[2]}", **options)
    before, after = (getattr(one.speed, f"{rate}_tokens_per_s") for one in (plan, better))
    assert finding.severity == "note"
    assert after > 1.05 * before
    assert any(f"({after:,.{digits}f} tokens/s against" in finding.message for digits in (0, 1))
    assert not codes(better) & {code, "out-of-memory", "thin-margin"}


def test_a_divided_context_and_a_budget_from_hip_are_pointed_out():
    plan, finding = found("llama-server -c 32768 -np 4", "context-divided")
    assert (plan.verdict, "8,192 tokens" in finding.message) == ("ok", True)
    assert "context-divided" not in codes(validate("llama-server -c 32768 -np 4 -kvu"))
    assert "budget-rests-on-hip" in codes(validate("llama-server", gpu="RX 7900 XTX", **HYBRID))
    assert "budget-rests-on-hip" not in codes(validate("llama-server -c 8192 -ngl 99", gpu="RX 7900 XTX", **HYBRID))
    assert "budget-rests-on-hip" not in codes(validate("llama-server", gpu="RTX 3090", **HYBRID))


def test_each_program_has_its_own_defaults():
    server, cli, completion = (
        validate(f"llama-{name} -c 8192", **HYBRID).memory.devices[0] for name in ("server", "cli", "completion")
    )
    assert server.recurrent_bytes == 4 * cli.recurrent_bytes
    assert completion.compute_bytes > 3 * cli.compute_bytes  # the logits of a whole micro-batch
    assert validate("llama serve -c 8192", **HYBRID).memory.devices[0] == server


def test_llama_bench_is_judged_by_its_worst_case():
    plan = validate("llama-bench -p 512-8192*2 -d 0,4096 -ctk q8_0,f16 -ctv q8_0,f16 -fa 1")
    assert (plan.verdict, plan.memory.kv_tokens, plan.workload.depth) == ("ok", 8192 + 4096, 4096 + 64)
    assert plan.memory.devices[0].kv_bytes == validate("llama-server -c 12288").memory.devices[0].kv_bytes
    assert validate("llama-bench -d 0,32768").verdict == "ok"
    assert "out-of-memory" in codes(validate("llama-bench -d 0 -d 32768,200000"))
    assert "layers-on-host" in codes(validate("llama-bench -d 200000 -fitt 1024"))
    assert "layers-on-host" in codes(validate("llama-bench -ngl 10-40+10"))
    assert validate("llama-bench -m a.gguf,b.gguf").verdict == "uncertain"
    assert (
        validate("llama-bench -ctk f16,q8_0,q4_0,bf16 -ctv f16,q8_0,q4_0,bf16 -fa 1,on -ngl 40,99").verdict
        == "uncertain"
    )


WORDS = [
    *("-c", "-ngl", "-ctk", "-ctv", "-fa", "-sm", "-ts", "-ot", "-np", "-b", "-ub", "-p", "-d", "-pg", "-ncmoe", "-mg"),
    *("-dev", "-nkvo", "-fitt", "--host", "--jinja", "--spec-type", "--mlock", "--chat-template", "--embeddings"),
    *(
        "$X",
        "$(nproc)",
        "0",
        "1",
        "-1",
        "0,1",
        "1-9*2",
        "0-9*2",
        "9-1",
        "1-9+0",
        "32k",
        "q8_0",
        "tensor",
        "''",
        ",",
        "=",
    ),
    *("99999999999", "a=CPU", "on", "none", "--x=y", "auto", "a.jinja", "2147483647", "999999999,999999999"),
]


@pytest.mark.parametrize("program", ["llama-server", "llama-cli", "llama-completion", "llama-bench"])
def test_any_words_get_a_verdict_and_unknown_ones_are_never_refused(program):
    chance = random.Random(program)
    for _ in range(80):
        command = " ".join([program, *chance.choices(WORDS, k=chance.randint(1, 6))])
        options = {"gpu": "2x P100", "version": chance.choice([None, None, "b5200", "b9222", "b20000"])}
        for finding in validate(command, **options).findings:
            at_unknown = finding.span and command[finding.span.column - 1] == "$"
            assert not at_unknown or finding.uncertain or finding.severity == "note", command


@pytest.mark.parametrize(
    "flags", ["-c $SIZE", "-c 262144 -ngl $LAYERS", "-c 262144 $MORE", "-b $BATCH -ub 4096 -c 512"]
)
def test_what_a_default_would_do_is_not_told_of_an_unknown_value(flags):
    plan = validate(f"llama-server {flags}", **HYBRID)
    assert all(finding.uncertain for finding in plan.findings if finding.code != "weights-assumed")


def test_an_unknown_value_counts_only_where_the_verdict_rests_on_it():
    assert validate("llama-server -c 8192 --port $PORT --alias $NAME -t $(nproc)").verdict == "ok"
    for command in ("llama-server -c $SIZE", "llama-server -c 8192 $MORE 5", "llama-bench -d $DEPTH"):
        assert (validate(command).verdict, "unknown-value" in codes(validate(command))) == ("uncertain", True)
