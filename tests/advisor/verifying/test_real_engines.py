"""On the CPU, where only the cache's size can agree with a plan for a card."""

import json

import psutil
import pytest

from gpu_advisor import api
from support import cli, program

H100 = api.Machine("H100")


@pytest.fixture(autouse=True)
def _nothing_is_left(monkeypatch, tmp_path):
    monkeypatch.setenv("LLAMA_ARG_THREADS", "1")
    monkeypatch.setenv("GPU_ADVISOR_CACHE", str(tmp_path / "cache"))
    before = set(psutil.Process().children(recursive=True))
    yield
    assert set(psutil.Process().children(recursive=True)) <= before
    assert not list((tmp_path / "cache").glob("verify/*"))


def command(model, flags=""):
    program("llama-server")
    return api.Source.pasted(["llama-server", "-m", str(model), "-c", "1024", "-np", "2", "-fa", "on", *flags.split()])


def test_a_plan_passes_on_llama_server(tiny, tmp_path):
    program("llama-server")
    (model := tmp_path / 'it\'s "$a" model.gguf').symlink_to(tiny)
    (key := tmp_path / "key").write_text("the-users-own-key")
    deployment = api.Deployment(host="0.0.0.0", api_key_file=str(key))
    plan = api.recommend(api.read_model(model), api.Workload(context=512, concurrency=3), H100, deployment=deployment)
    api.write_plan(plan, tmp_path / "plan")
    done = cli("verify", tmp_path / "plan/plan.json", "--json", "--logs", tmp_path / "logs")
    answer = json.loads(done.stdout)
    boot = answer["boot"]
    assert (done.returncode, answer["schema"], answer["passed"], answer["stored"]) == (0, 1, True, False)
    assert boot["kv_tokens"]["observed"] == boot["kv_tokens"]["predicted"] == 1536
    assert 0.98 * 1536 < boot["filled_tokens"] <= 1536
    assert boot["decode_tokens_per_s"]["observed"] > 0
    assert "listening on http://127.0.0.1:" in (tmp_path / "logs/server.log").read_text()


def test_a_lossy_cache_is_held_against_the_engines_other_kernels(tiny):
    trial = api.Trial(tokens=12, passages=4, passage_length=100, cool_down=0)
    answer = api.compare(command(tiny, "-ctk q4_0 -ctv q4_0"), command(tiny), api.Workload(depth=64), H100, trial=trial)
    gate = answer.gate
    assert [len(arm.boots) for arm in (answer.reference, answer.candidate)] == [2, 2]
    assert (gate.other_kernels, gate.requests_at_once, gate.passages) == ("flash attention off", 2, 4)
    assert (gate.passed, answer.verdict) == (False, "fails")
    assert gate.kl > 2 * gate.floor > 0
    assert gate.reused_tokens > 4 * 100


def test_a_server_that_dies_is_explained_from_its_log(tiny):
    lacking = command(tiny, "-ctv q8_0 -fa off")
    refused = api.verify(lacking, machine=H100)
    assert [one.code for one in refused.findings] == ["not-started", "kv-type-needs-flash-attention"]
    # At times it ends before its log's thread has written the last lines.
    runs = (api.verify(lacking, machine=H100, trial=api.Trial(force=True)).findings for _ in range(20))
    failed, cause = next(found for found in runs if found[-1].code == "kv-type-needs-flash-attention")
    assert failed.code == "server-failed"
    assert "flash_attn" in cause.logged.text


def test_a_plan_passes_on_ollama(tiny, tmp_path, monkeypatch):
    program("ollama")
    monkeypatch.setenv("HOME", str(tmp_path))
    workload, build = api.Workload(context=512, concurrency=2), api.Build(version="0.24")
    plan = api.recommend(api.read_model(tiny), workload, H100, engine="ollama", build=build)
    answer = api.verify(plan, trial=api.Trial(tokens=16))
    assert answer.passed
    assert answer.boot.kv_tokens.observed == 1024
    assert 0.8 * 1024 < answer.boot.filled_tokens <= 1024
    assert not (tmp_path / ".ollama/models").exists()
