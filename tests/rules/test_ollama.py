import contextlib
import json
import os
import re
import subprocess
import time
import urllib.request

import pytest

from gpu_advisor import api
from gpu_advisor.kernels.sizes import GIB, MIB
from support import llama, program
from support.advice import codes, recommend, validate_command

TINY = "llama --layers 2 --embd 256 --ff 512 --vocab 300 --heads 4 --kv-heads 2 --random"


def serve(variables, model="llama-3.1-8b", gpu="RTX 4090", **options):
    return validate_command(f"{variables} ollama serve", model, gpu, **options)


@pytest.mark.parametrize(
    ("gpu", "version", "context", "slots"),
    [
        ("RTX 3060 12GB", None, 4096, 1),
        ("RTX 4090", None, 32768, 1),
        ("2x RTX 4090", None, 131072, 1),
        ("RTX 4090", "0.15.4", 4096, 1),
        ("RTX 4090", "0.9.6", 4096, 2),
        ("RTX 4090", "2025-04-10", 2048, 4),
    ],
)
def test_the_defaults_go_by_version_and_memory(gpu, version, context, slots):
    plan = serve("", gpu=gpu, version=version)
    assert (plan.verdict, plan.workload.context, plan.memory.kv_tokens) == ("ok", context, context * slots)


def test_it_holds_what_the_llama_server_that_it_starts_holds():
    plan = serve("OLLAMA_CONTEXT_LENGTH=20000 OLLAMA_NUM_PARALLEL=3 OLLAMA_KV_CACHE_TYPE=q8_0", gpu="H100")
    flags = "-c 60000 -np 3 -ctk q8_0 -ctv q8_0 -b 2048 -ub 2048"
    child = validate_command(f"llama-server {flags}", "llama-3.1-8b", "H100", version="b10488")
    assert (plan.memory, plan.speed) == (child.memory, child.speed)


def test_one_card_is_used_if_the_estimate_is_within_four_fifths_of_it():
    def cards(variables):
        return [device.name for device in serve(variables, gpu="RTX 3060 12GB + RTX 4090").memory.devices]

    assert cards("OLLAMA_CONTEXT_LENGTH=110000") == ["GeForce RTX 4090"]
    assert len(cards("OLLAMA_CONTEXT_LENGTH=120000")) == len(cards("OLLAMA_SCHED_SPREAD=1")) == 2


@pytest.mark.parametrize(
    ("variables", "options", "verdict", "code"),
    [
        ("OLLAMA_CONTEXT_LENGTH=32k", {}, "degraded", "variable-ignored"),
        ("OLLAMA_NUM_CTX=8192", {}, "degraded", "variable-ignored"),
        ("OLLAMA_FLASH_ATTENTION=off", {}, "degraded", "switch-read-as-on"),
        ("OLLAMA_CONTEXT_LENGTH=200000", {"gpu": "H100"}, "degraded", "context-cut-to-model"),
        ("OLLAMA_NUM_PARALLEL=4", {"model": "qwen3.5-27b", "gpu": "H100"}, "degraded", "one-slot-only"),
        ("OLLAMA_KV_CACHE_TYPE=fp8", {}, "fails", "kv-type-unsupported"),
        ("OLLAMA_KV_CACHE_TYPE=fp8", {"version": "0.24"}, "degraded", "kv-type-ignored"),
        ("OLLAMA_KV_CACHE_TYPE=q8_0 OLLAMA_FLASH_ATTENTION=0", {}, "fails", "kv-type-needs-flash-attention"),
        ("OLLAMA_KV_CACHE_TYPE=q8_0", {"version": "0.24"}, "degraded", "kv-type-ignored"),
        ("OLLAMA_CONTEXT_LENGTH=32768", {"model": "qwen3-32b"}, "degraded", "layers-on-host"),
        ("", {"speculative": 2}, "degraded", "no-draft-block"),
    ],
)
def test_findings(variables, options, verdict, code):
    plan = serve(variables, **options)
    assert plan.verdict == verdict
    assert code in codes(plan)
    assert not any(re.search(r"(^| )-(ngl|c|np|ctk|fa) ", finding.fix) for finding in plan.findings)


def test_a_card_that_its_rocm_runner_lacks_is_left_to_vulkan():
    plans = [serve("", gpu="RX 6700 XT", version=version) for version in ("0.24", "0.30")]
    assert [len(plan.memory.devices) for plan in plans] == [0, 1]
    assert "no-runner-for-card" in codes(plans[0]) - codes(plans[1])
    assert recommend("llama-3.1-8b", "RX 6700 XT", engine="ollama", version="0.24").launch.env["OLLAMA_VULKAN"] == "1"


def test_the_server_takes_no_flags_and_the_client_no_variables():
    assert "unknown-flag" in codes(validate_command("ollama serve --port 80", "llama-3.1-8b", "H100"))
    run = validate_command("OLLAMA_CONTEXT_LENGTH=8192 ollama run llama3.1", "llama-3.1-8b", "H100")
    assert codes(run) == {"variable-ignored"}


def test_a_recommendation_holds_by_its_variables_alone():
    plan = recommend("qwen3-32b", "RTX 3090", engine="ollama")
    variables = " ".join(f"{name}={value}" for name, value in plan.launch.env.items())
    again = serve(variables, "qwen3-32b", "RTX 3090")
    assert (plan.verdict, again.verdict, again.memory) == ("ok", "ok", plan.memory)
    assert plan.memory.host_bytes < GIB


@contextlib.contextmanager
def running(script, folder, **variables):
    """Gives the server's log once the script has added its model."""
    env = os.environ | {"HOME": str(folder), "OLLAMA_MODELS": str(folder / "models"), "OLLAMA_NO_CLOUD": "1"}
    with (log := folder / "log").open("w") as output:
        process = subprocess.Popen([script], env=env | variables, stdout=output, stderr=output)
    try:
        for _ in range(600):
            if "success" in log.read_text() or "Error" in log.read_text() or process.poll() is not None:
                break
            time.sleep(0.1)
        yield log
    finally:
        process.terminate()
        process.wait()


def test_the_script_starts_the_real_server_which_allocates_what_was_planned(gguf, tmp_path, monkeypatch):
    port, _ = llama.free_port(), program("ollama")
    (path := tmp_path / 'it\'s "$a" model.gguf').symlink_to(gguf(TINY))
    model, workload = (
        api.read_model(path).model_copy(update={"name": "Tiny"}),
        api.Workload(context=1024, concurrency=3),
    )
    options = {"engine": "ollama", "build": api.Build(version="0.24"), "deployment": api.Deployment(port=port)}
    plan = api.recommend(model, workload, api.Machine("H100"), **options)
    script, *_ = api.write_plan(plan, tmp_path / "plan")
    with running(script, tmp_path) as log:
        request = json.dumps({"model": "tiny:gpu-advisor", "stream": False}).encode()
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{port}/api/generate", request, timeout=120) as reply:
            assert json.load(reply)["done_reason"] == "load"
        second = subprocess.run([script], capture_output=True, text=True, env=os.environ | {"HOME": str(tmp_path)})
    assert (second.returncode, "already answers" in second.stderr) == (2, True)
    assert f"KvSize:{plan.memory.kv_tokens} " in log.read_text()
    assert sum(llama.buffers(log.read_text(), "KV").values()) == plan.memory.devices[0].kv_bytes / MIB

    # The model is now in a store, where its own num_ctx beats the variable.
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "models"))
    stored = api.read_model("tiny:gpu-advisor")
    check = serve("OLLAMA_CONTEXT_LENGTH=2048", stored)
    assert (check.memory.kv_tokens, codes(check)) == (1024, {"context-set-by-model"})
    derived = api.recommend(stored, workload, api.Machine("H100"), deployment=options["deployment"])
    with running(api.write_plan(derived, tmp_path / "derived")[0], tmp_path):
        assert api.read_model("tiny-gpu-advisor:gpu-advisor").path == stored.path


@pytest.mark.parametrize(
    ("command", "options", "verdict", "code", "fix"),
    [
        ("OLLAMA_NUM_CTX=8192 ollama serve", {}, "degraded", "variable-ignored", "OLLAMA_CONTEXT_LENGTH"),
        ("OLLAMA_NUM_GPU=99 ollama serve", {}, "degraded", "variable-ignored", "the parameter num_gpu"),
        ("OLLAMA_KEEP_ALIVE=1d ollama serve", {}, "degraded", "variable-ignored", "24h"),
        ("OLLAMA_NEW_ENGINE=1 ollama start", {}, "degraded", "variable-ignored", "leave it out"),
        ("OLLAMA_VULKAN=1 ollama serve", {"version": "0.11"}, "degraded", "variable-ignored", "leave it out"),
        ("LLAMA_ARG_FIT=off ollama serve", {"version": "0.24"}, "degraded", "variable-ignored", "leave it out"),
        ("LLAMA_ARG_FITT=off ollama serve", {}, "degraded", "variable-ignored", "LLAMA_ARG_FIT"),
        ("OLLAMA_HOST=:11434 ollama serve", {}, "degraded", "open-to-network", "proxy"),
        ("OLLAMA_HOST=http://[::]:80 ollama serve", {}, "degraded", "open-to-network", "proxy"),
        ("OLLAMA_API_KEY=abcdefgh ollama serve", {}, "ok", "variable-ignored", "proxy"),
        ("ollama serve --host 0.0.0.0", {}, "fails", "unknown-flag", "OLLAMA_HOST"),
        ("ollama run --keepalive 5m name --num-ctx 8192", {}, "fails", "unknown-flag", "OLLAMA_CONTEXT_LENGTH"),
        ("ollama run name --think", {"version": "0.8"}, "fails", "unknown-flag", "leave it out"),
        (
            "OLLAMA_CONTEXT_LENGTH=32768 OLLAMA_KV_CACHE_TYPE=q8_0 ollama serve",
            {"gpu": "P100"},
            "degraded",
            "emulated-dp4a",
            "=f16",
        ),
        ("ollama serve", {"gpu": "Radeon 780M"}, "degraded", "integrated-gpu-left-out", "OLLAMA_IGPU_ENABLE=1"),
        (
            "ollama serve",
            {"gpu": "Radeon 8060S", "version": "0.13.5"},
            "uncertain",
            "integrated-memory-misread",
            "0.14",
        ),
    ],
)
def test_what_is_ignored_or_refused_comes_with_a_fix_in_ollamas_own_terms(command, options, verdict, code, fix):
    plan = validate_command(command, "llama-3.1-8b", **{"gpu": "RTX 4090"} | options)
    assert plan.verdict == verdict
    assert fix in next(finding.fix for finding in plan.findings if finding.code == code)


@pytest.mark.parametrize(
    "command",
    [
        "OLLAMA_HOST=localhost:1 OLLAMA_KEEP_ALIVE=1h30m OLLAMA_LOAD_TIMEOUT=-1 OLLAMA_MODELS=$DIR ollama serve",
        "ollama run name --format=json --think --keepalive -1 'a prompt'",
    ],
)
def test_what_it_reads_is_left_alone(command):
    assert validate_command(command, "llama-3.1-8b", "Radeon 8060S").verdict == "ok"


@pytest.mark.parametrize(
    ("line", "code", "fixed"),
    [
        ("num_ctx 8192", None, None),
        ("num_ctx 32k", "invalid-value", "PARAMETER num_ctx 32768"),
        ("temperature warm", "invalid-value", ""),
        ("context_length 8192", "unknown-parameter", "PARAMETER num_ctx 8192"),
        ("kv_cache_type q8_0", "unknown-parameter", ""),
        ("f16_kv true", "ignored-parameter", ""),
    ],
)
def test_a_modelfiles_parameters(tmp_path, line, code, fixed):
    (path := tmp_path / "Modelfile").write_text(f"FROM name\nPARAMETER {line}\n")
    options = {"machine": api.Machine("RTX 4090"), "model": api.read_model("llama-3.1-8b")}
    (answer,) = api.validate_config(path, **options).servers
    assert codes(answer.plan) - {"context-by-default"} == {code} - {None}
    if code:
        api.write_fix(api.fix(path, **options))
        assert path.read_text().split("\n", 1)[1].strip() == fixed


@pytest.mark.parametrize(("version", "words"), [("0.24", "update Ollama"), ("0.30", "name a folder")])
def test_a_file_in_parts(version, words):
    model = api.read_model("llama-3.1-8b", ["Q4_K_M"]).model_copy(update={"path": "m-00001-of-00002.gguf"})
    assert [words in one.fix for one in serve("", model, version=version).findings if one.code == "split-gguf"] == [
        True
    ]
