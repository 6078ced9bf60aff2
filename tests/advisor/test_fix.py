"""--fix: what it chooses, what it says, and how it writes."""

import json
import random
import re
import shlex
import subprocess

import pytest

from gpu_advisor import api
from gpu_advisor.kernels.sizes import GIB
from gpu_advisor.verifying.process import free_port
from support import cli, field, program
from support.fixing import LLAMA_FLAGS, after, costs, fixed, random_launch, settings, some
from support.llama import INSTALLED, serving

SMALL = "llama-3.1-8b"
LONG = "llama-server -m a.gguf -c 131072 -ngl 99"
CARD = ("--gpu", "RTX 4060 Ti 16GB", "--model", SMALL)


@pytest.mark.parametrize(
    ("command", "gpu", "model", "changed", "cost"),
    [
        # The context that was asked for stays, at the least loss that makes room for it.
        (LONG, "RTX 4060 Ti 16GB", SMALL, {"--cache-type-k": "q8_0", "--cache-type-v": "q8_0"}, "accuracy"),
        (LONG, "RTX 3060 12GB", SMALL, {"--cache-type-k": "q4_0", "--cache-type-v": "q4_0"}, "accuracy"),
        ("vllm serve a --host ::1 --max-model-len 65536", "RTX 4090", SMALL, {"--kv-cache-dtype": "fp8"}, "accuracy"),
        (
            "OLLAMA_CONTEXT_LENGTH=131072 ollama serve",
            "RTX 4060 Ti 16GB",
            SMALL,
            {"OLLAMA_KV_CACHE_TYPE": "q8_0"},
            "acc",
        ),
        # What loses nothing comes before that.
        (f"{LONG} -fa off", "RTX 3090", SMALL, {"-fa": "on"}, "^$"),
        ("llama-server -m a -c 32768 -ngl 99 -ts 1,1", "RTX 3090 + RTX 3060 12GB", "qwen3-32b", {"-ts": None}, "^$"),
        ("llama-server -m a -c 8192 -ngl 20", "RTX 3090", SMALL, {"-ngl": "33"}, "^$"),
        (
            "vllm serve a --host ::1 --max-model-len 8192",
            "4x RTX 3090",
            "qwen3-32b",
            {"--tensor-parallel-size": "4"},
            "cards",
        ),
        # A context that nobody asked for goes first.
        ("vllm serve a --host ::1", "RTX 3090", SMALL, {"--max-model-len": None}, "context"),
        # Experts go to the host before layers do.
        ("llama-server -m a -c 32768 -ngl 99", "RTX 3090", "gpt-oss-120b", {"--n-cpu-moe": None}, "tokens/s"),
        ("llama-server -m a -c 8192 -ngl 99", "RTX 3090", "llama-3.1-70b", {"-ngl": None}, "tokens/s"),
    ],
)
def test_priorities(command, gpu, model, changed, cost):
    """None stands for any value."""
    fix = fixed(command, gpu, model)
    assert {name: changed.get(name) and value for name, value in settings(fix).items()} == changed
    assert re.search(cost, costs(fix))
    assert fix.verdict == ("degraded" if cost == "tokens/s" else "ok")


def test_the_shorter_context_that_it_offers_costs_nothing_else():
    (step,) = fixed(LONG, "RTX 4060 Ti 16GB", SMALL).steps
    length = re.search(r"--context (\d+)", step.instead)[1]
    assert settings(fixed(LONG, "RTX 4060 Ti 16GB", SMALL, context=int(length))) == {"-c": length}


def test_a_draft_model_is_counted():
    command = "llama-server -m a -c 16384 -ngl 99"
    alone, drafting = (
        fixed(command + more, "RTX 4060 Ti 16GB", "qwen3-30b-a3b")
        for more in ("", " -md qwen3-4b --spec-type draft-simple")
    )
    assert drafting.verdict == "degraded"
    assert int(settings(drafting)["--n-cpu-moe"]) > int(settings(alone)["--n-cpu-moe"])


def test_what_passes_is_left_alone():
    fix = fixed("llama-server -m a -c 4096 -ctk q8_0 -ctv q8_0 --temp 0.2", "H100", SMALL)
    assert (fix.verdict, fix.steps, fix.unfixed) == ("ok", (), ())


def test_what_cannot_fit_is_said_with_what_would():
    fix = fixed("vllm serve a --host ::1 --max-model-lne 8192", "RTX 3090", "llama-3.1-70b")
    assert (fix.verdict, after(fix)) == ("fails", "vllm serve a --host ::1 --max-model-len 8192")
    assert "8x GeForce RTX 3090" in fix.unfixed[0].why


def test_an_unknown_value_is_neither_replaced_nor_worked_around():
    fix = fixed("vllm serve a --host ::1 --max-model-len $(cat length)", "RTX 3090", SMALL)
    assert (fix.verdict, fix.steps) == ("uncertain", ())


def test_a_silenced_finding_is_not_fixed():
    assert not fixed("llama-server -m a -ngl 20 -c 4096  # gpu-advisor: ignore layers-on-host\n", "H100", SMALL).steps


def test_a_key_is_kept_in_the_file_and_out_of_the_answer():
    text = f"export HF_TOKEN=swordfish1\n{LONG} \\\n  --api-kye swordfish2 --secret-sauce-token swordfish3\n"
    fix = fixed(text, "RTX 4060 Ti 16GB", SMALL)
    assert all(f"swordfish{number}" in after(fix) for number in (1, 2, 3))
    assert "--api-key swordfish2" in after(fix)
    assert "swordfish" not in json.dumps(fix.summary()) + repr(fix)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("vllm serve a --host ::1", "vllm serve b --host ::1 --max-model-len 32768"),
        ("vllm serve a --host ::1 --gpu-memory-utilization 0.9", "sglang serve --model-path b"),
        ("sglang serve --model-path a", "sglang serve --model-path b"),
        ("vllm serve a --host ::1", "llama-server -m b -c 131072 -ngl 99"),
    ],
)
def test_a_server_that_fills_the_card_makes_room_for_the_next(first, second):
    fix = fixed(f"{first} --port 1 &\n{second} --port 2\n", "H100", SMALL)
    assert (fix.before.verdict, fix.verdict) == ("fails", "ok")
    assert not re.search("accuracy|context|speed", costs(fix))


@pytest.mark.parametrize("cards", ["1", "2"])
def test_it_does_so_where_they_share_one_card_of_two(cards):
    second = "CUDA_VISIBLE_DEVICES=0 llama-server -m b -c 8192 -ngl 99 --port 2"
    text = f"vllm serve a --host ::1 -tp {cards} --port 1 &\n{second}\n"
    fix = fixed(text, "2x L40S", "qwen3-4b")
    assert (fix.before.verdict, fix.verdict, set(settings(fix))) == ("fails", "ok", {"--gpu-memory-utilization"})


def test_servers_that_are_each_too_large_both_give_way():
    fix = fixed(f"{LONG} --port 1 &\n{LONG} --port 2\n", "RTX 3090", SMALL)
    assert (fix.verdict, len({step.server for step in fix.steps})) == ("ok", 2)


def test_the_failures_that_people_reported():
    rows = map(json.loads, (field() / "cases.jsonl").read_text("utf-8").splitlines())
    for case in (row for row in rows if row["kind"] == "fails"):
        path, gguf = field() / "models" / case["model_config"], case["engine"] == "llama.cpp"
        quantised = not gguf and api.read_model(path).checkpoint.method
        weights = [] if quantised else [case["weights"]]
        weights += [f"{case['weights_gib']}GiB"] if case["weights_gib"] else []
        model = api.read_model(path, weights, "gguf" if gguf else "safetensors")
        version = case["date"] if gguf else case["engine_version"] or case["date"]
        fix = fixed(case["command"], case["gpu"] or "4x L40S", model, version=version, ram=1024 * GIB)
        past_any_flag = {"unsupported-quantisation", "unsupported-gpu", "unknown-architecture"}
        left = {one.code for one in fix.unfixed}
        assert left & past_any_flag or (fix.steps and fix.verdict == "ok"), (case["id"], fix.unfixed)


def test_seeded_commands_pass_or_say_what_would_fit():
    for seed in range(15):
        rng = random.Random(seed)
        engine = ("llama.cpp", "vllm", "sglang", "ollama", "strata")[seed % 5]
        env, lines = random_launch(rng, engine)
        model = "qwen3.5-35b-a3b" if engine == "strata" else rng.choice([SMALL, "qwen3-32b", "qwen3.5-35b-a3b"])
        command = " ".join([*(f"{name}={value}" for name, value in env.items()), *lines])
        fix = fixed(command, rng.choice(["RTX 3090", "H100", "4x L40S", "RTX 4090 + RTX 3060 12GB"]), model)
        assert all("these would" in left.why for left in fix.unfixed if left.severity == "error"), command


def test_fixed_commands_start_on_the_real_server(gguf):
    model = gguf("llama --layers 2 --embd 256 --ff 512 --heads 4 --kv-heads 2 --vocab 512")
    table = LLAMA_FLAGS | {"-c": ["512", "4k"], "-ub": ["64"], "-sm": ["layer", "sideways"]}
    program("llama-server")
    for seed in range(6):
        flags = " ".join(f"{name} {value}" for name, value in some(random.Random(seed), table, 0.4))
        command = f"llama-server -m {model} --host 127.0.0.1 --port {free_port()} --no-warmup {flags}"
        fix = fixed(command, "H100", version=INSTALLED)
        assert fix.verdict != "fails", command
        with serving(shlex.split(after(fix, command))) as log:
            assert log, after(fix, command)


def test_a_pasted_command_comes_back_corrected():
    done = cli("validate", *CARD, "--fix", "--json", "--", *LONG.split(), "--alias", "my model")
    answer = json.loads(done.stdout)
    assert (done.returncode, answer["verdict"], answer["fix"]["verdict"]) == (1, "fails", "ok")
    assert shlex.split(answer["fix"]["command"]) == answer["fix"]["after"]["launch"]["argv"]


def test_the_diff_is_one_that_patch_applies(tmp_path):
    script = tmp_path / "run.sh"
    script.write_text(f"#!/bin/sh\n\t{LONG}")
    done = cli("validate", *CARD, "--fix", "run.sh", cwd=tmp_path)
    assert (done.returncode, "gives up: some accuracy" in done.stdout) == (1, True)
    subprocess.run([program("git"), "apply", "-p0"], input=done.stdout, text=True, cwd=tmp_path, check=True)
    assert cli("validate", *CARD, script).returncode == 0


def test_write_keeps_the_original_the_mode_and_the_link(tmp_path):
    script, link, earlier = tmp_path / "real.sh", tmp_path / "run.sh", tmp_path / "real.sh.orig"
    original = f"# caf\xe9\n{LONG}\n".encode("latin-1")
    script.write_bytes(original)
    script.chmod(0o750)
    link.symlink_to(script.name)
    earlier.write_text("an earlier one")
    for _ in range(2):
        assert cli("validate", *CARD, "--fix", "--write", link).returncode == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["real.sh", "real.sh.orig", "real.sh.orig.1", "run.sh"]
    assert (earlier.read_text(), (tmp_path / "real.sh.orig.1").read_bytes()) == ("an earlier one", original)
    assert (link.is_symlink(), script.stat().st_mode & 0o777) == (True, 0o750)
    assert script.read_bytes().startswith(original[:-1] + b" --cache-type")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_write_keeps_the_byte_order_mark_and_the_line_endings(tmp_path, encoding):
    path, text = tmp_path / "vllm.yaml", "host: localhost\r\nmodel: org/model\r\nmax-model-len: 131072\r\n"
    path.write_bytes(text.encode(encoding))
    api.write_fix(api.fix(path, api.Workload(context=8192), api.Machine("RTX 3090"), model=SMALL))
    assert path.read_bytes() == text.replace("131072", "8192").encode(encoding)


def test_a_file_that_has_changed_meanwhile_is_not_written(tmp_path):
    path = tmp_path / "run.sh"
    path.write_text(LONG)
    fix = api.fix(path, machine=api.Machine("RTX 3060 12GB"), model=SMALL)
    path.write_text("newer")
    with pytest.raises(api.AdvisorError, match="has changed since"):
        api.write_fix(fix)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "newer")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--write", "run.sh"], "give both"),
        (["--fix", "--write", "-"], "needs a file"),
        (["--log", "-", "-"], "both come from standard input"),
    ],
)
def test_options_that_do_not_go_together(arguments, said):
    done = cli("validate", *arguments)
    assert (done.returncode, said in done.stderr) == (2, True)


def test_a_plan_is_not_edited(tmp_path):
    api.write_plan(api.recommend(api.read_model(SMALL), machine=api.Machine("RTX 3090"), engine="llama.cpp"), tmp_path)
    fix = api.fix(tmp_path / "plan.json", machine=api.Machine("RTX 3060 12GB"))
    assert (fix.verdict, fix.files, "recommend" in fix.unfixed[0].why) == ("fails", (), True)


def test_a_variable_that_becomes_a_flag_keeps_its_value():
    assert after(fixed("LLAMA_ARG_SEED=7 llama-server -m a -c 4096", "H100", SMALL)).endswith("-c 4096 --seed 7")
