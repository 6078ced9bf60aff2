"""Rendering users' own files, their secrets, and the command line."""

import json

import pytest

from gpu_advisor import api
from gpu_advisor.rendering.targets import TARGETS
from support import cli
from support.configs import SAMPLES, problems
from support.rendering import IMAGE, TINY, check, composed, echo, plan_for, printed, read_back, run, saved

SECRET = "hunter2swordfish"
H100 = "# gpu-advisor: gpu=2x H100 model=qwen3-8b weights=Q8_0\n"
VLLM = "# gpu-advisor: gpu=2x H100 model=qwen3-8b weights=bf16\n"


def text_of(config, to, **placement):
    return api.render(api.Source("<stdin>", config), to, placement=api.Placement(**placement)).text


@pytest.mark.parametrize("to", TARGETS)
def test_every_format_is_rendered_with_the_same_memory_and_no_secret(tmp_path, to):
    every, supplied = [], {}
    for name, text in SAMPLES.items():
        (source := tmp_path / name).write_text(text.replace("SECRET", SECRET))
        given = (
            {"machine": api.Machine("RTX 4090"), "model": api.read_model("qwen3.5-35b-a3b")}
            if name == "strata.json"
            else {}
        )
        before = api.validate_config(source, **given).servers
        if before[0].plan.launch.engine in TARGETS[to].refuses:
            continue
        placement = api.Placement(image=IMAGE, model_path="a/b") if name == "recipe.env" else None
        result = api.render(source, to, placement=placement, out=(out := tmp_path / f"out-{len(every)}"), **given)
        assert SECRET not in repr(result)
        paths = api.write_rendered(result, f"{out}/")
        mains = [path for path in paths if path.name != "ollama.env" and (to != "systemd" or path.suffix != ".sh")]
        after = [answer for path in mains for answer in api.validate_config(path).servers]
        assert [one.plan.verdict for one in after] == ["ok"] * len(before), (name, [one.plan.findings for one in after])
        assert [one.plan.memory.kv_tokens for one in after] == [one.plan.memory.kv_tokens for one in before], name
        supplied |= {word.strip(","): "x" for note in result.notes for word in note.split() if word.isupper()}
        every += paths
    assert every
    if to == "systemd":  # the samples' programs are not installed, and it loads one unit of a name
        units = [path for path in every if path.suffix == ".service"]
        every = [path.rename(path.with_stem(f"unit{number}")) for number, path in enumerate(units)]
    check(to, every, **supplied)


@pytest.mark.parametrize(
    ("command", "given", "arguments", "variables"),
    [
        ("vllm serve a/b --api-key SECRET", {"VLLM_API_KEY": "k"}, [], {"VLLM_API_KEY": "k"}),
        ("vllm serve a/b --api-key=SECRET", {"VLLM_API_KEY": "k"}, [], {"VLLM_API_KEY": "k"}),
        (
            "vllm serve a/b --api-key SECRET SECRET2",
            {"API_KEY": "k", "API_KEY_2": "l m"},
            ["--api-key", "k", "l m"],
            {},
        ),
        ('HF_TOKEN="$MINE" vllm serve a/b', {"HF_TOKEN": "t"}, [], {"HF_TOKEN": "t"}),
        ("HTTPS_PROXY=http://me:SECRET@proxy vllm serve a/b", {"HTTPS_PROXY": "p"}, [], {"HTTPS_PROXY": "p"}),
    ],
)
def test_a_secret_is_read_as_the_script_starts_and_may_not_be_left_out(tmp_path, command, given, arguments, variables):
    (script,) = saved(VLLM + command.replace("SECRET", SECRET), "sh", tmp_path)
    assert SECRET not in script.read_text()
    argv, env = printed([script], VLLM=echo(tmp_path), **given)
    assert argv == ["serve", "a/b", "--host", "127.0.0.1", "--port", "8000", *arguments]
    assert variables.items() <= env.items()
    assert "set it to the secret" in run([script], VLLM=echo(tmp_path)).stderr


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
@pytest.mark.parametrize("to", ["systemd", "compose", "k8s", "llama-swap"])
def test_a_plans_key_stays_in_its_file(tmp_path, engine, to):
    (path,) = saved(plan_for(engine, key_file="/my keys/it's $here"), to, tmp_path)
    check(to, [path])
    report = api.validate_config(path)
    assert not problems(report)
    assert "open-to-network" not in [finding.code for finding in report.findings]
    launch = read_back(path)[0].launch
    assert "VLLM_API_KEY" in launch.env if engine == "vllm" else "--api-key" in launch.words


def test_a_container_is_given_the_key_from_its_mount(tmp_path):
    (key := tmp_path / "my key").write_text(f"{SECRET}\nsecond\n")
    (service,) = composed(*saved(plan_for("sglang", key_file=str(key)), "compose", tmp_path)).values()
    inside = next(one["target"] for one in service["volumes"] if one["source"] == str(key) and one["read_only"])
    entry = [word.replace(inside, '"$KEY"') for word in service["entrypoint"]]
    echo(tmp_path, "sglang")
    variables = {"KEY": key, "PATH": f"{tmp_path}:/usr/bin:/bin"}
    assert printed([*entry, *service["command"]], **variables)[0] == ["serve", *service["command"], "--api-key", SECRET]
    key.write_text("")
    assert run([*entry, *service["command"]], **variables).returncode


def test_servers_keep_to_the_company_that_they_were_checked_in(tmp_path):
    swapped = (
        H100
        + "models:\n"
        + "".join(f"  {name}:\n    cmd: llama-server -m /{name}.gguf -c 512 --port ${{PORT}}\n" for name in "ab")
    )
    services = composed(*saved(swapped, "compose", tmp_path))
    assert [service["profiles"] for service in services.values()] == [["a"], ["b"]]
    assert "Conflicts=b.service" in api.render(api.Source("<stdin>", swapped), "systemd").files["a.service"]
    together = swapped + "groups: {all: {swap: false, members: [a, b]}}\n"
    first, second = composed(*saved(together, "compose", tmp_path)).values()
    assert ("profiles" in first, second["depends_on"]["a"]["condition"]) == (False, "service_healthy")
    assert "{swap: false, members: [a, b]}" in text_of(together, "llama-swap")
    assert "/a.gguf" not in text_of(together, "sh", server="b")
    with pytest.raises(api.AdvisorError, match="no server 'c', only a, b"):
        text_of(together, "sh", server="c")


def test_cards_and_paths_are_translated_into_and_out_of_a_container(gguf, tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "models/a.gguf").symlink_to(gguf(TINY))
    (source := tmp_path / "docker.sh").write_text(
        "# gpu-advisor: gpu=2x H100\ndocker run --gpus device=1 -v ./models:/m -p 9000:8080 "
        "ghcr.io/ggml-org/llama.cpp:server-cuda-b9222 -m /m/a.gguf -c 512\n"
    )
    (script,) = saved(source, "sh", tmp_path / "sh")
    argv, env = printed([script], LLAMA_SERVER=echo(tmp_path))
    assert argv == ["-m", str(tmp_path / "models/a.gguf"), "-c", "512", "--host", "127.0.0.1", "--port", "9000"]
    assert (env["CUDA_VISIBLE_DEVICES"], "LLAMA_ARG_HOST" in env) == ("1", False)
    for config, inside in ((source, "/m"), (script, str(tmp_path / "models/a.gguf"))):
        (service,) = composed(*saved(config, "compose", tmp_path / "compose")).values()
        assert service["image"].endswith("server-cuda-b9222")
        assert service["deploy"]["resources"]["reservations"]["devices"][0]["device_ids"] == ["1"]
        assert service.get("environment", {}).get("CUDA_VISIBLE_DEVICES", "0") == "0"
        assert [(one["target"], one["read_only"]) for one in service["volumes"]] == [(inside, True)]
        assert [(one["host_ip"], one["published"]) for one in service["ports"]] == [("127.0.0.1", "9000")]


def test_a_container_gets_every_shard_and_what_a_snapshots_links_point_at(tmp_path):
    (snapshot := tmp_path / "repo/snapshots/abc").mkdir(parents=True)
    (tmp_path / "repo/blobs").mkdir()
    (tmp_path / "repo/blobs/1").touch()
    (snapshot / "a-00001-of-00002.gguf").symlink_to("../../blobs/1")
    command = f"llama-server -m {snapshot}/a-00001-of-00002.gguf -c 512 --log-file /var/log/llm/a.log --api-key-file /k"
    (service,) = composed(*saved(H100 + command, "compose", tmp_path)).values()
    mounts = {one["target"]: one.get("read_only", False) for one in service["volumes"]}
    assert mounts == {str(snapshot): True, str(tmp_path / "repo/blobs"): True, "/var/log/llm": False, "/k": True}


@pytest.mark.parametrize(
    ("command", "mounted"),
    [
        (f"{H100}LD_LIBRARY_PATH=/opt/lib llama-server -hf a/b --hf-file c.gguf --alias d.gguf -c 512", []),
        (
            VLLM + """vllm serve /m/a --speculative-config '{"model": "/m/b", "num_speculative_tokens": 2}'""",
            ["/m/a", "/m/b"],
        ),
    ],
)
def test_only_what_names_a_file_is_mounted(tmp_path, command, mounted):
    (service,) = composed(*saved(command, "compose", tmp_path)).values()
    assert [one["source"] for one in service["volumes"] if one["type"] == "bind"] == mounted
    assert "environment" not in service


def test_a_modelfile_keeps_its_other_instructions():
    rest = 'SYSTEM """Be\nbrief."""\nPARAMETER stop a\nPARAMETER stop b\nPARAMETER num_ctx 4096\n'
    assert text_of(f"{H100}FROM qwen3:8b\n{rest}", "modelfile").endswith(f"FROM qwen3:8b\n{rest}")


@pytest.mark.parametrize("to", ["sh", "systemd", "compose", "k8s"])
def test_an_ollama_that_names_no_model_is_only_served(tmp_path, to):
    (path,) = saved(f"{H100}docker run --gpus all -e OLLAMA_NUM_PARALLEL=2 ollama/ollama:0.24.0", to, tmp_path)
    check(to, [path])
    assert read_back(path)[0].launch.environment["OLLAMA_NUM_PARALLEL"] == "2"
    assert "Modelfile" not in path.read_text()


def test_the_files_comments_still_hold(gguf, tmp_path):
    (tmp_path / "tiny.gguf").symlink_to(gguf(TINY))
    (source := tmp_path / "run.sh").write_text(
        "# gpu-advisor: gpu=H100 model=tiny.gguf ignore unknown-flag\nllama-server -m /a.gguf -c 512 --of-my-fork\n"
    )
    for to in ("sh", "systemd", "compose", "k8s", "llama-swap"):
        (answer,) = api.validate_config(*saved(source, to, tmp_path / to)).servers
        assert (answer.plan.verdict, "unknown-flag" in [one.code for one in answer.silenced]) == ("ok", True), to


def test_a_settings_file_becomes_flags(tmp_path):
    (tmp_path / "a.yaml").write_text("max-model-len: 4096\n")
    (source := tmp_path / "run.sh").write_text(f"{VLLM}vllm serve a/b --config a.yaml\n")
    (server,) = read_back(*saved(source, "k8s", tmp_path))
    assert server.launch.words[2:5] == ["a/b", "--max-model-len", "4096"]
    assert "--config" not in server.launch.words


@pytest.mark.parametrize(
    ("command", "to", "reason"),
    [
        ("llama-server -m a.gguf -c 512 --no-such-flag", "sh", "not rendered, since it will fail"),
        ('llama-server -m a.gguf -c "$(cat size)"', "sh", "<stdin>:2: only running the file would tell"),
        ('llama-server -m "$MODEL" -c 512', "compose", "give --model-path"),
        ("source missing.env\nllama-server -m a.gguf", "sh", "would be lost"),
        ("docker run --gpus all -p 8000:8000 me/my-vllm-server", "sh", "only its image knows"),
        ("llama-cli -m a.gguf -c 512", "systemd", "serves nothing on a port"),
        ("A='${b}' llama-server -m a.gguf -c 512", "llama-swap", "for a macro"),
        ("cd $'/a\\nb'\nllama-server -m a.gguf -c 512", "systemd", "no way to write the path"),
    ],
)
def test_a_config_that_fails_or_is_not_known_is_refused(command, to, reason):
    with pytest.raises(api.AdvisorError, match=reason):
        text_of(H100 + command, to)


def test_a_model_that_is_left_open_can_be_named():
    assert "-m /m/a.gguf" in text_of(f'{H100}llama-server -m "$MODEL" -c 512', "systemd", model_path="/m/a.gguf")


def test_only_our_own_untouched_files_are_replaced(tmp_path):
    first, second = (api.render(plan_for("vllm"), "compose", placement=api.Placement(port=port)) for port in (1, 2))
    api.write_plan(plan_for("vllm"), tmp_path)
    api.write_rendered(first, tmp_path)
    api.write_rendered(api.render(plan_for("vllm"), "k8s"), tmp_path)
    (path,) = api.write_rendered(second, tmp_path / "compose.yaml")
    api.write_plan(plan_for("sglang"), tmp_path)
    assert (path.read_text(), (tmp_path / "kubernetes.yaml").exists()) == (second.text, True)
    path.write_text(second.text + "# mine\n")
    with pytest.raises(api.AdvisorError, match=r"compose\.yaml has been edited.*--force"):
        api.write_rendered(first, tmp_path)
    assert path.read_text().endswith("# mine\n")
    api.write_rendered(first, tmp_path, force=True)
    assert path.read_text() == first.text


def test_a_users_template_gets_the_servers_and_its_faults_name_their_line(tmp_path):
    plan, template = plan_for("vllm"), tmp_path / "job.hcl.j2"
    template.write_text('{% include "deploy/heading.j2" %}\n{{ server.container.image }} {{ server.argv | tojson }}\n')
    ((name, text),) = api.render(plan, "compose", template=template).files.items()
    image, _, argv = text.splitlines()[-1].partition(" ")
    assert (name, image.partition(":")[0], json.loads(argv)[2]) == ("job.hcl", "vllm/vllm-openai", plan.launch.argv[2])
    for fault in ("{{ server.nothing }}", "{% if %}", "{{ 1 / 0 }}", "{{ server.__class__.__mro__ }}"):
        template.write_text(f"\n{fault}")
        with pytest.raises(api.AdvisorError, match=r"job\.hcl\.j2:2: "):
            api.render(plan, template=template)


def test_the_command_prints_or_writes_and_exits_as_the_others_do(tmp_path):
    api.write_plan(plan_for("ollama"), tmp_path)
    done = cli("render", "plan.json", "--to", "modelfile", cwd=tmp_path)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "PARAMETER num_ctx 8192")
    assert "# OLLAMA_NUM_PARALLEL=2" in done.stdout
    assert cli("render", "plan.json", "--to", "modelfile", "--out", "Modelfile", cwd=tmp_path).stdout == ""
    assert ((tmp_path / "Modelfile").read_text(), (tmp_path / "ollama.env").exists()) == (done.stdout, True)
    (tmp_path / "bad.sh").write_text(f"{H100}llama-server -m a --api-key {SECRET} --nonsense\n")
    failed = cli("render", "bad.sh", "--to", "k8s", "--out", "bad.yaml", cwd=tmp_path)
    assert (failed.returncode, failed.stdout, (tmp_path / "bad.yaml").exists()) == (1, "", False)
    assert "unknown-flag" in failed.stderr
    assert SECRET not in failed.stderr
    assert cli("render", "plan.json", "--to", "llama-swap", cwd=tmp_path).returncode == 2


OPEN = "llama-server -m /m/a.gguf -c 4096 --host 0.0.0.0"
OPEN_VLLM = "vllm serve a/b --max-model-len 4096 --host 0.0.0.0"
COMPOSED = f"""{VLLM}services:
  chat:
    image: vllm/vllm-openai:v0.33.0
    command: a/b --max-model-len 4096
    gpus: all
    ports: ["0.0.0.0:8000:8000"]
"""
KEYED_FROM_OUTSIDE = [
    f"{H100}apiKeys: [{SECRET}]\nmodels:\n  a:\n    cmd: {OPEN} --port ${{PORT}}\n",
    f'{H100}{OPEN} ${{KEY:+--api-key "$KEY"}}',
    f"{H100}export LLAMA_API_KEY\n{OPEN}",
    f"{H100}[Service]\nPassEnvironment=LLAMA_API_KEY\nExecStart=/opt/{OPEN}",
    f'{VLLM}{OPEN_VLLM} --api-key "${{KEY:-}}"',
    f"{COMPOSED}    environment: [VLLM_API_KEY]\n",
    f"{COMPOSED}    environment: {{VLLM_API_KEY: }}\n",
]


@pytest.mark.parametrize("config", KEYED_FROM_OUTSIDE)
def test_a_server_that_had_a_key_does_not_come_out_open(tmp_path, config):
    for to in ("sh", "systemd", "compose", "k8s"):
        (path,) = saved(config, to, tmp_path / to)
        ((_, launch),) = ((one.name, one.launch) for one in read_back(path))
        assert {"LLAMA_API_KEY", "VLLM_API_KEY"} & launch.env.keys(), to
        assert "--api-key" not in launch.words
        assert SECRET not in path.read_text()


def test_no_key_is_added_where_none_was_meant():
    beside = f"{OPEN} --api-key {SECRET} --port 1 &\n{OPEN} --port 2"
    assert "API_KEY" not in text_of(H100 + beside, "sh", server="llama-server 2")
    assert "API_KEY" not in text_of(f"{H100}{OPEN}  # add --api-key one day", "sh")
    assert "API_KEY" not in text_of(f'{H100}llama-server -m /m/a.gguf ${{KEY:+--api-key "$KEY"}}', "sh")


def test_llama_swap_keeps_its_keys_by_reference():
    text = text_of(KEYED_FROM_OUTSIDE[0], "llama-swap")
    assert "\napiKeys:\n  - ${env.LLAMA_SWAP_KEY_1}\n" in text
    assert SECRET not in text
    assert "LLAMA_API_KEY" not in text
    assert "--listen 0.0.0.0:8080" in text, "5800 is its first model's"


def test_variables_from_a_source_that_is_not_here_are_not_dropped_in_silence():
    pod = SAMPLES["deployment.yaml"].replace(
        "          env:", "          envFrom: [{secretRef: {name: other}}]\n          env:"
    )
    for config in (pod, COMPOSED + "    env_file: [{path: absent.env, required: false}]\n"):
        assert api.validate_config(api.Source("<stdin>", config)).verdict == "ok"
        with pytest.raises(api.AdvisorError, match=r"<stdin>:\d+: .* would be lost"):
            text_of(config, "sh")
    assert text_of(pod.replace("other}}]", "other}}]  # gpu-advisor: ignore file-not-read"), "sh")


@pytest.mark.parametrize(
    ("config", "named"),
    [
        (f"nohup numactl -N 0 nice -n 5 {OPEN}", "`numactl -N 0`, `nice -n 5`"),
        (f"taskset -c 0-7 sh -c '{OPEN}'", "`taskset -c 0-7`"),
        (f"[Service]\nCPUAffinity=0-3\nRestart=always\nExecStart=/opt/{OPEN}", "`CPUAffinity=`"),
        (f"models:\n  a:\n    ttl: 60\n    cmd: numactl -l {OPEN} --port ${{PORT}}", "`numactl -l`, `ttl`"),
    ],
)
def test_what_is_left_out_is_named(config, named):
    assert f"left out, so add what you still need: {named}" in api.render(api.Source("<stdin>", H100 + config)).notes


def test_a_collectors_headers_are_a_secret():
    assert SECRET not in text_of(f"{VLLM}OTEL_EXPORTER_OTLP_HEADERS=x-team={SECRET} {OPEN_VLLM}", "sh")


@pytest.mark.parametrize("to", ["sh", "systemd", "compose"])
@pytest.mark.parametrize("config", [COMPOSED, H100 + OPEN, f"{H100}{OPEN}  # gpu-advisor: ignore open-to-network"])
def test_an_open_server_gets_the_verdict_of_what_is_written(tmp_path, config, to):
    result = api.render(api.Source("<stdin>", config), to)
    (path,) = api.write_rendered(result, f"{tmp_path}/")
    assert result.verdict == api.validate_config(path).verdict
    assert "the network reaches it, and it asks for no key" in result.notes
