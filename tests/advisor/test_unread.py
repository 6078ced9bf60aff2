"""What lies outside the file that is given, around it, or beyond its limits."""

import pytest

from gpu_advisor import api
from gpu_advisor.rules.engine import MOST_OF_A_KIND
from gpu_advisor.rules.engines import engine_named
from support.configs import SAMPLES, problems, report, verdicts

HEAD = '# gpu-advisor: gpu="RTX 3090" model=llama-3.1-8b\n'
LLAMA = """
  chat:
    image: ghcr.io/ggml-org/llama.cpp:server-cuda
    gpus: all
    command: -m /a.gguf -ngl 99 -c ${CONTEXT:-4096}
"""


@pytest.mark.parametrize("name", SAMPLES)
def test_a_fence_round_piped_text_changes_only_the_line_numbers(name):
    plain, fenced = (report(text, "H100") for text in (SAMPLES[name], f"```text\n{SAMPLES[name]}```\n"))
    assert [one.plan.launch for one in fenced.servers] == [one.plan.launch for one in plain.servers]
    assert verdicts(fenced) == verdicts(plain)


@pytest.mark.parametrize("output", ["INFO:     Started (pid 1)", "[2026-01-01 10:00:00] a=A(b=1)", "build: 1 (abc)"])
@pytest.mark.parametrize("form", ["{}", "`{}`", "bash-5.1$ {}", "me@box:~# {}", "@:~/a$ {}", "A=1 {}"])
def test_a_command_copied_with_its_output(form, output):
    command = form.format("llama-server -m a.gguf -c 32k")
    assert problems(report(f"{HEAD}{command}\n{output}\n")) == ["number-cut-short"]


def test_a_fence_in_a_file_is_named(tmp_path):
    (file := tmp_path / "compose.yaml").write_text(f"```yaml\n{HEAD}services:{LLAMA}```\n")
    with pytest.raises(api.AdvisorError, match="Markdown fence"):
        api.validate_config(file)


@pytest.mark.parametrize("item", ["llm/more.yaml", "path: llm/more.yaml", "path: [llm/more.yaml, other.yaml]"])
def test_an_included_file_is_checked_and_fixed_with_its_own_variables(tmp_path, item):
    (tmp_path / "llm").mkdir()
    (tmp_path / "llm/more.yaml").write_text(f"include: [../compose.yaml]\nservices:{LLAMA}")
    (tmp_path / "llm/.env").write_text("CONTEXT=32k\n")
    (tmp_path / "other.yaml").write_text("services:\n  chat:\n    shm_size: 1g\n")
    (file := tmp_path / "compose.yaml").write_text(f"{HEAD}include:\n  - {item}\n")
    assert problems(api.validate_config(file)) == ["number-cut-short"]
    api.write_fix(api.fix(file))
    assert (tmp_path / "llm/.env").read_text() == "CONTEXT=32768\n"
    assert verdicts(api.validate_config(file)) == ["ok"]


def test_an_included_file_that_is_missing_is_uncertain():
    found = report(f"{HEAD}include: [nowhere.yaml]\nservices:{LLAMA}")
    assert (found.verdict, problems(found)) == ("uncertain", ["server-hidden"])


@pytest.mark.parametrize(
    ("service", "hidden"),
    [
        ("{image: vllm/vllm-openai, gpus: all, entrypoint: /start.sh}", True),
        ("{image: me/serving, gpus: all, command: bash /app/run_sglang.sh}", True),
        ("{image: me/my-ollama, gpus: all}", True),
        ("{image: me/serving, gpus: all, command: python -m llama_cpp.server}", True),
        ("{image: me/my-ollama}", False),
        ("{image: me/ollama-webui, gpus: all}", False),
        ("{image: vllm/vllm-openai, gpus: all, entrypoint: sleep infinity}", False),
    ],
)
def test_a_server_inside_an_image_makes_its_neighbours_uncertain(service, hidden):
    found = report(f"{HEAD}services:\n  other: {service}{LLAMA}")
    assert verdicts(found) == (["uncertain", "uncertain"] if hidden else ["ok"])
    assert problems(found) == ["server-hidden", "shared-gpu"] * hidden


def test_docker_run_of_a_script_inside_the_image():
    found = report(f"{HEAD}docker run --gpus all lmsysorg/sglang bash /serve.sh\n", model="llama-3.1-8b")
    assert problems(found) == ["server-hidden"]
    assert found.quotes[found.findings[0].span].marked == "/serve.sh"


@pytest.mark.parametrize(("release", "build"), [("0.5.0", "b11146"), ("v0.4.1", "b10964"), ("0.5.3-dev", "b11146")])
def test_a_llama_cpp_release_is_its_build(release, build):
    releases = engine_named("llama.cpp").releases
    assert releases.find(release) == releases.find(build)
    assert "newer" in releases.find("1.0.0").outside


def test_a_check_stops_after_so_many_problems():
    flags = " ".join(f"--no-such-{number}" for number in range(2 * MOST_OF_A_KIND))
    assert problems(report(f"{HEAD}llama-server -m a.gguf {flags}\n")).count("unknown-flag") == MOST_OF_A_KIND


def test_too_many_secrets_are_refused():
    secrets = "".join(f"# api_key=hunter{number}\n" for number in range(5001))
    with pytest.raises(api.AdvisorError, match="over 5,000 secrets"):
        report(f"{HEAD}services:{LLAMA}{secrets}")


def test_fix_closes_an_address_that_nobody_chose_and_leaves_one_that_was_written():
    command = f"{HEAD}vllm serve m --max-model-len 4096"
    default, written = (api.fix(api.Source("run.sh", command + host)) for host in ("", " --host ::"))
    assert (default.before.verdict, default.verdict) == ("degraded", "ok")
    assert "--host 127.0.0.1" in default.diff
    assert (written.verdict, written.diff) == ("degraded", "")


_LLAMA = "llama-server -m a.gguf -c 4096"


@pytest.mark.parametrize(
    "text",
    [
        f"command line: /opt/bin/{_LLAMA}\n",
        f"It's started with: `{_LLAMA}` and it doesn't load.\n",
        f"I've tried this\n\n  {_LLAMA}\n\nbut it (still) stops\n",
        f"+ {_LLAMA}\n",
        f"me   4242  9.1  2.0 123456 65432 pts/0  Sl+  10:02   0:31 ./{_LLAMA}\n",
        f"{_LLAMA} --port [port] --alias [NAME]\n",
    ],
)
def test_a_command_is_found_in_the_words_of_a_report(text):
    (answer,) = report(text, "H100", "qwen3-8b").servers
    assert (answer.plan.memory.kv_tokens, answer.plan.verdict) == (4096, "ok")


def test_services_without_their_heading_are_read_and_refused_only_as_a_file(tmp_path):
    text = "chat:\n  image: ollama/ollama\n  runtime: nvidia\n"
    assert problems(report(text, "H100", "qwen3-8b")) == []
    (path := tmp_path / "compose.yaml").write_text(text)
    found = api.validate_config(path, machine=api.Machine("H100"), model=api.read_model("qwen3-8b"))
    assert problems(found) == ["config-refused"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[Service]\nExecStart=/srv/chat/start.sh\n", "runs /srv/chat/start.sh, which is not here"),
        (" \n", "is empty"),
        ("# chat\nOLLAMA_HOST=0.0.0.0\nexport A=1\n", "only sets variables"),
        ("services:\n  a:\n    image: ghcr.io/mostlygeek/llama-swap:cuda\n", "llama-swap's own config"),
    ],
)
def test_a_file_that_starts_no_server_says_where_to_look(text, cause):
    with pytest.raises(api.AdvisorError, match=cause):
        report(text, "H100")


@pytest.mark.parametrize(("folder", "verdict"), [("ik_llama.cpp", "uncertain"), ("llama.cpp", "fails")])
def test_a_forks_build_may_have_flags_of_its_own(folder, verdict):
    assert verdicts(report(f"~/{folder}/build/bin/{_LLAMA} -fmoe", "H100", "qwen3-8b")) == [verdict]


@pytest.mark.parametrize(
    "text",
    [
        "docker run --gpus all -e CUDA_VISIBLE_DEVICES ollama/ollama",
        "services:\n  a: {image: ollama/ollama, gpus: all, environment: [CUDA_VISIBLE_DEVICES]}",
    ],
)
def test_a_choice_of_cards_that_is_only_passed_on_leaves_nothing_open(text):
    assert verdicts(report(text, "2x H100", "qwen3-8b")) == ["ok"]


def test_an_old_release_of_the_latest_image_takes_its_model_by_a_flag():
    source = api.Source("<stdin>", "docker run --gpus all --ipc host vllm/vllm-openai:latest --model Qwen/Qwen3-8B")
    assert api.validate_config(source, machine=api.Machine("H100"), build=api.Build(version="0.9.2")).verdict == "ok"


_QUADLET = """[Container]
Image=ghcr.io/ggml-org/llama.cpp:server-cuda
AddDevice=nvidia.com/gpu=1
Environment="LLAMA_ARG_ALIAS=my chat" LLAMA_ARG_N_GPU_LAYERS=99
PublishPort=127.0.0.1:8080:8080
Exec=-m /models/a.gguf \\
  -c ${CTX}
[Service]
Environment=CTX=4096
"""


def test_a_quadlet_is_read_as_its_podman_run():
    (answer,) = report(_QUADLET, "2x H100", "qwen3-8b").servers
    assert (answer.plan.verdict, answer.plan.launch.env["LLAMA_ARG_ALIAS"]) == ("ok", "my chat")
    assert (answer.plan.memory.kv_tokens, len(answer.plan.memory.devices)) == (4096, 1)


@pytest.mark.parametrize(("right", "wrong"), [("Exec=", "Exce="), ("AddDevice", "adddevice"), ("CTX=4096", "CTX=4k")])
def test_a_quadlets_slips_are_fixed_in_place(tmp_path, right, wrong):
    (path := tmp_path / "chat.container").write_text(_QUADLET.replace(right, wrong))
    api.write_fix(api.fix(path, machine=api.Machine("2x H100"), model=api.read_model("qwen3-8b")))
    assert path.read_text() == _QUADLET


@pytest.mark.parametrize(("value", "found"), [("top_k;top_p", ["setting-dropped"]), ("top_k ; only", [])])
def test_a_presets_value_ends_at_a_semicolon(value, found):
    assert problems(report(f"[chat]\nmodel = a.gguf\nsamplers = {value}\n", "H100", "qwen3-8b")) == found


@pytest.mark.parametrize(
    ("image", "is_known"),
    [("llama.cpp:server-cuda-b9222", True), ("local/llama.cpp:server-cuda", True), ("me/llama.cpp:mine", False)],
)
def test_an_image_is_known_by_its_short_name_and_otherwise_doubted(image, is_known):
    found = report(f"docker run --gpus all -p 127.0.0.1:8080:8080 {image} -m a.gguf", "H100", "qwen3-8b")
    assert problems(found) == [] if is_known else "entry-point-assumed" in problems(found)


def test_a_windows_script_is_told_by_its_name():
    (answer,) = report("set CTX=4096\nllama-server -m a.gguf -c %CTX%\n", "H100", "qwen3-8b", "run.BAT").servers
    assert answer.plan.memory.kv_tokens == 4096
    with pytest.raises(api.AdvisorError, match="PowerShell only commands and variables"):
        report("param([int]$Port = 1)\nif ($Port) { Start-Process $bin }\n", "H100", name="run.ps1")


def test_a_pod_on_a_tpu_is_not_said_to_lack_a_gpu():
    container = "{name: a, image: vllm/vllm-openai, args: [m], resources: {limits: {google.com/tpu: 4}}}"
    found = report(f"apiVersion: v1\nkind: Pod\nspec:\n  containers: [{container}]\n", "H100", "qwen3-8b")
    assert problems(found) == ["other-accelerator"]
