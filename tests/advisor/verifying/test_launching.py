"""What is started, and what it is asked, on mocks."""

import json

import pytest

from gpu_advisor import api
from gpu_advisor.writers.verification_text import comparison_text, verification_text
from support import cli
from support.schema import conforming

H100 = api.Machine("H100")
QUICK = api.Trial(tokens=8, passages=6, passage_length=80, cool_down=0)
CONFIG = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "torch_dtype": "float16", "vocab_size": 32000}
CONFIG |= {"hidden_size": 2048, "intermediate_size": 4096, "num_hidden_layers": 4, "max_position_embeddings": 4096}
CONFIG |= {"num_attention_heads": 16, "num_key_value_heads": 4}


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "checkpoint").mkdir()
    (folder / "config.json").write_text(json.dumps(CONFIG))
    return folder


def pasted(text):
    return api.Source.pasted([text])


def value(argv, flag):
    (place,) = (number for number, word in enumerate(argv) if word == flag)
    return argv[place + 1]


@pytest.mark.parametrize(
    ("engine", "gpu", "path"),
    [("vllm", "H100", "/v1/completions"), ("sglang", "H100", "/generate"), ("vllm-rdna", "V620", "/v1/completions")],
)
def test_a_paged_plan_is_filled_by_all_its_requests_at_once(mock, folder, monkeypatch, engine, gpu, path):
    workload, deployment = api.Workload(context=1024, concurrency=3), api.Deployment(host="0.0.0.0")
    plan = api.recommend(api.read_model(folder), workload, api.Machine(gpu), engine=engine, deployment=deployment)
    monkeypatch.setenv("MOCK_KV_TOKENS", str(plan.memory.kv_tokens))
    monkeypatch.setenv("MOCK_TOGETHER", "3")
    answer = api.verify(plan, trial=api.Trial(tokens=40))
    assert (answer.verdict, [one.code for one in answer.findings]) == ("uncertain", ["not-observed"])
    assert (answer.boot.kv_tokens.observed, answer.boot.requests_at_once) == (plan.memory.kv_tokens, 3)

    (boot,), (_, *requests) = mock.noted("boots"), mock.noted("requests")
    assert value(boot["argv"], "--host") == "127.0.0.1"
    assert value(boot["argv"], "--port") != value(plan.launch.argv, "--port")
    assert {(one["path"], len(one["prompt"]) + one["tokens"]) for one in requests} == {(path, 1016)}
    assert len({one["prompt"][0] for one in requests}) == 3


def test_a_config_file_is_given_as_flags_on_our_port(mock, folder, tmp_path):
    (config := tmp_path / "vllm.yaml").write_text(
        f"model: {folder}\nmax-model-len: 512\nhost: 0.0.0.0\nport: 80\napi-key: the-users-own-key\n"
    )
    answer = api.verify(config, machine=H100, trial=QUICK)
    (boot,) = mock.noted("boots")
    assert answer.passed
    assert (value(boot["argv"], "--max-model-len"), value(boot["argv"], "--host")) == ("512", "127.0.0.1")
    assert not {"--config", "--api-key"} & set(boot["argv"])
    assert "the-users-own-key" not in str(conforming("verify", answer.summary_json()))
    assert mock.noted("requests")[0]["model"] == "served-name"


def test_a_containers_flags_run_on_the_installed_engine(mock, tiny):
    run = f"docker run --gpus all -v {tiny.parent}:/models -e PATH=/app ghcr.io/ggml-org/llama.cpp:server-cuda"
    answer = api.verify(pasted(f"{run} -m /models/{tiny.name} -c 512 --host 0.0.0.0"), machine=H100, trial=QUICK)
    assert str(tiny) in mock.noted("boots")[0]["argv"]
    assert "run-outside-container" in [one.code for one in answer.findings]


def test_only_the_servers_own_command_of_a_script_is_run(mock, tiny, tmp_path):
    (tmp_path / "local.gguf").symlink_to(tiny)
    (script := tmp_path / "run.sh").write_text(
        f"touch {tmp_path}/touched\nexport LLAMA_ARG_HOST=0.0.0.0 A='b c'\n"
        'llama-server -m local.gguf -c 512 --port "$(next-port)" --log-file mine.log "$@"\n'
    )
    assert api.verify(script, machine=H100, trial=QUICK).passed
    (boot,) = mock.noted("boots")
    assert (boot["env"]["A"], value(boot["argv"], "--model")) == ("b c", str(tmp_path / "local.gguf"))
    assert not ((tmp_path / "touched").exists() or "LLAMA_ARG_HOST" in boot["env"] or "--log-file" in boot["argv"])


def test_a_plans_own_script_can_be_verified(mock, tiny, tmp_path):
    api.write_plan(api.recommend(api.read_model(tiny), api.Workload(context=512), H100), tmp_path / "plan")
    assert api.verify(tmp_path / "plan/run.sh", machine=H100, trial=QUICK).boot.filled_tokens == 504


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("llama-server -m {tiny} --port 1 &\nllama-server -m {tiny} --port 2", "starts 2 servers"),
        ("llama-cli -m {tiny}", "serves nothing"),
        ("llama-server -m {tiny} -t $(nproc)", "would tell the value of"),
        ("GGML_X=$(x) llama-server -m {tiny}", "would tell the value of GGML_X"),
        ("/nowhere/llama-server -m {tiny}", "--program"),
        ("llama-server -m /nowhere.gguf", "nowhere.gguf"),
        ("# gpu-advisor: model=llama-3.1-8b\nllama-server -m x.gguf", "no weights to load"),
    ],
)
def test_what_cannot_be_run_is_refused(mock, tiny, text, cause):
    with pytest.raises(api.AdvisorError, match=cause):
        api.verify(api.Source("run.sh", text.format(tiny=tiny)), machine=H100)
    assert not mock.noted("boots")


def test_an_option_of_a_comparison_needs_a_reference():
    done = cli("verify", "plan.json", "--passages", "8")
    assert (done.returncode, "--against" in done.stderr) == (2, True)


@pytest.mark.parametrize("said", ["took over decode attention for 4/2 heads", "stepping aside: it is static"])
def test_the_drop_in_is_found_beside_the_plan_and_its_log_is_read(mock, tiny, tmp_path, monkeypatch, said):
    plan = api.recommend(api.read_model(tiny), api.Workload(context=512), H100)
    launch = plan.launch.model_copy(update={"env": {"LD_PRELOAD": "libgpu-advisor.so"}})
    (path := tmp_path / "plan.json").write_text(plan.model_copy(update={"launch": launch}).model_dump_json())
    (tmp_path / "drop-in").mkdir()
    (tmp_path / "drop-in/libgpu-advisor.so").touch()
    monkeypatch.setenv("MOCK_SAYS", f"gpu-advisor: {said}")
    answer = api.compare(path, None, trial=QUICK.model_copy(update={"kl": False}))
    boots = mock.noted("boots")
    assert ["LD_PRELOAD" in boot["env"] for boot in boots] == [False, True, True, False]
    assert boots[1]["env"]["LD_LIBRARY_PATH"].split(":")[0] == str(tmp_path / "drop-in")
    assert answer.candidate.boots[0].drop_in.took_over == said.startswith("took over")
    assert ("drop-in-idle" in [one.code for one in answer.findings]) != said.startswith("took over")
    assert said in " ".join(comparison_text(answer).split())


@pytest.mark.parametrize(
    ("noise", "eager_noise", "passed"), [(0.01, 0.02, True), (0.1, 0.02, False), (0.01, 0, None), (0, 0, True)]
)
def test_boots_that_repeat_exactly_are_no_floor(mock, folder, noise, eager_noise, passed):
    serve = f"MOCK_EAGER_NOISE={eager_noise} vllm serve {folder} --max-model-len 512"
    lossy = pasted(f"MOCK_NOISE={noise} {serve} --kv-cache-dtype fp8")
    answer = api.compare(lossy, pasted(serve), machine=H100, trial=QUICK)
    assert conforming("verify", answer.summary_json())["gate"]
    boots, gate = [boot["argv"] for boot in mock.noted("boots")], answer.gate
    assert ["fp8" in argv for argv in boots[:4]] == [False, True, True, False]
    assert ["--enforce-eager" in argv for argv in boots[4:]] == [True] * bool(noise)
    assert (gate.passed, gate.floors["boots"], answer.passed) == (passed, 0, passed is not False)
    assert gate.floor_used == ("kernels" if eager_noise else "boots")
    assert ("decode-kl" in [one.code for one in answer.findings]) == (not passed)
    assert {True: "gate passes", False: "gate fails", None: "cannot be decided"}[passed] in comparison_text(answer)


def test_the_gate_continues_the_users_text_and_shares_prefixes(mock, folder, tmp_path):
    (text := tmp_path / "text").write_text("".join(f"Satz Nummer {number} über nichts. " for number in range(99)))
    serve = pasted(f"sglang serve --model-path {folder} --context-length 512")
    answer = api.compare(serve, serve, machine=H100, trial=QUICK.model_copy(update={"kl": True, "text": text}))
    prompts = {one["prompt"] for one in mock.noted("requests") if isinstance(one["prompt"], str)}
    assert (answer.gate.passed, answer.gate.positions, answer.gate.reused_tokens) == (True, 6 * 2 * 8, 6 * 2 * 3)
    assert len(prompts) == 12
    assert sum(any(other != one and other.startswith(one) for other in prompts) for one in prompts) == 6
    assert all("über" in one for one in prompts)


def test_the_terminal_shows_predicted_beside_observed(card, tiny, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("MOCK_KV_TOKENS", "256")
    card.held, card.lists_processes = 2000 * 2**20, False
    text = verification_text(api.verify(pasted(f"llama-server -m {tiny} -c 512"), machine=H100, trial=QUICK))
    rows = [line.split() for line in text.splitlines()]
    assert (text.split(":")[0], max(map(len, text.splitlines())) <= 80) == ("degraded", True)
    assert ["KV", "tokens", "512", "256", "-50.0%"] in rows
    assert any(row[:1] == ["MiB"] and "2,000" in row for row in rows)
    assert "the rise in the card's used figure" in " ".join(text.split())
