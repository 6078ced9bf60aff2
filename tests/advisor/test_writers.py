import json
import os
import subprocess
import sys
import urllib.request

import jinja2
import pytest

from gpu_advisor import api
from gpu_advisor.rules.engines import ENGINES
from gpu_advisor.writers import templating
from gpu_advisor.writers.plan_text import plan_text
from gpu_advisor.writers.preload import process_environment
from support import compiler, llama, program
from support.advice import recommend

TINY = "llama --layers 2 --embd 256 --ff 512 --vocab 300 --heads 4 --kv-heads 2 --random"


def started_by(script, variable, folder, *arguments):
    """The arguments and the environment that a script gives to its server."""
    echo = folder / "echo"
    echo.write_text(f"#!{sys.executable}\nimport json, os, sys\nprint(json.dumps([sys.argv[1:], dict(os.environ)]))")
    echo.chmod(0o755)
    env = {"PATH": os.environ["PATH"], variable: str(echo), "LANG": "C.UTF-8"}
    return json.loads(subprocess.check_output([script, *arguments], env=env))


@pytest.mark.parametrize("name", ["plain", "a b", 'it\'s "x"', "$HOME `id` $(id) %s", "new\nline\\", "модель 模型"])
def test_a_path_and_a_name_reach_the_server_as_typed(gguf, tmp_path, name):
    (path := tmp_path / f"{name}.gguf").symlink_to(gguf(TINY))
    model = api.read_model(path).model_copy(update={"name": f"{name}\nexit 7"})
    plan = api.recommend(model, machine=api.Machine("P40 + P100"))
    api.write_plan(plan, tmp_path / "plan")
    argv, seen = started_by(tmp_path / "plan/run.sh", "LLAMA_SERVER", tmp_path, "--metrics")
    assert argv == [*plan.launch.argv[1:], "--metrics"]
    assert plan.launch.env.items() <= seen.items()


def plan_for(engine, **deployment):
    model = api.read_model("qwen3.5-35b-a3b")
    machine = api.Machine("4x V620" if engine == "vllm-rdna" else "2x H100")
    return api.recommend(
        model, api.Workload(context=8192), machine, engine=engine, deployment=api.Deployment(**deployment)
    )


@pytest.mark.parametrize("engine", ENGINES)
def test_the_script_passes_shellcheck_and_the_text_fits_80_columns(tmp_path, monkeypatch, engine):
    plan = plan_for(engine, api_key_file=None if engine == "ollama" else "/my keys")
    api.write_plan(plan, tmp_path)
    assert subprocess.run([program("shellcheck"), tmp_path / "run.sh"]).returncode == 0
    monkeypatch.setenv("COLUMNS", "80")
    assert max(map(len, plan_text(plan).splitlines())) <= 80


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_each_node_gets_its_own_command_and_the_key_from_its_file(tmp_path, engine):
    (keys := tmp_path / "my keys").write_text("hunter2\n")
    model, machine = api.read_model("llama-3.1-70b"), api.Machine("H100", nodes=4)
    deployment = api.Deployment(api_key_file=str(keys), head_address="first.internal")
    plan = api.recommend(model, api.Workload(context=8192), machine, engine=engine, deployment=deployment)
    scripts = [path for path in api.write_plan(plan, tmp_path / "plan") if path.suffix == ".sh"]
    assert len(scripts) > 1
    for script, command in zip(scripts, (plan.launch, *plan.launch.other_nodes), strict=True):
        argv, seen = started_by(script, command.argv[0].upper(), tmp_path)
        assert argv[: len(command.argv) - 1] == list(command.argv[1:])
        assert "first.internal" in " ".join(argv)
        assert "hunter2" in (*argv, *seen.values())
        assert "hunter2" not in script.read_text()


def test_the_script_starts_the_real_server_which_answers(gguf, tmp_path):
    port, _ = llama.free_port(), program("llama-server")
    workload = api.Workload(context=1000, concurrency=2)
    options = {"build": api.Build(version="b9222"), "deployment": api.Deployment(port=port)}
    plan = api.recommend(api.read_model(gguf(TINY)), workload, api.Machine("H100"), **options)
    api.write_plan(plan, tmp_path)
    with llama.serving([tmp_path / "run.sh"]) as log:
        assert log.count("n_ctx = 1024") + 2 * log.count("n_ctx_slot = 1024") == 2
        request = json.dumps({"prompt": "a", "n_predict": 3, "ignore_eos": True, "grammar": "root ::= [a-z]+"})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"http://127.0.0.1:{port}/completion", request.encode()
        ) as reply:
            assert json.load(reply)["tokens_predicted"] == 3


@pytest.mark.parametrize(("card", "arch"), [("P100", "sm_60"), ("RTX 4090", "sm_89"), ("V620", "gfx1030")])
def test_a_catalog_cards_kernel_compiles_and_is_marked_as_not_checked(tmp_path, card, arch):
    plan = recommend("llama-3.1-8b", card, context=32768)
    api.write_plan(plan, tmp_path)
    (record,) = tmp_path.glob("kernels/*/tuning.json")
    source = record.with_name("decode.cu" if arch.startswith("sm_") else "decode.hip")
    tuning = json.loads(record.read_text())
    assert "NOT CHECKED" in source.read_text()
    assert (tuning["checked_on_card"], tuning["config"]["splits"]) == (False, plan.choices.split_factor.value)
    assert compiler(arch)(source.read_text()).startswith(b"\x7fELF")


def test_our_own_files_are_replaced_and_a_persons_are_not(tmp_path):
    api.write_plan(recommend("llama-3.1-8b", "P100"), tmp_path)
    plan = recommend("llama-3.1-8b", "H100")
    api.write_plan(plan, tmp_path)
    assert [path.name for path in (tmp_path / "kernels").iterdir()] == ["h100-sxm-80gb"]

    (tmp_path / "run.sh").write_text("mine")
    before = (tmp_path / "plan.json").read_bytes()
    with pytest.raises(api.AdvisorError, match=r"run\.sh has been edited.*--force"):
        api.write_plan(recommend("llama-3.1-8b", "P40"), tmp_path)
    assert ((tmp_path / "run.sh").read_text(), (tmp_path / "plan.json").read_bytes()) == ("mine", before)
    api.write_plan(plan, tmp_path, force=True)
    assert "llama-server" in (tmp_path / "run.sh").read_text()


def test_the_script_finds_the_drop_in_beside_itself_and_says_when_it_cannot(gguf, tmp_path):
    plan = api.recommend(api.read_model(gguf(TINY)), machine=api.Machine("H100"))
    env = plan.launch.env | {"LD_PRELOAD": "libgpu-advisor.so"}
    folder = tmp_path / "my plan"
    api.write_plan(plan.model_copy(update={"launch": plan.launch.model_copy(update={"env": env})}), folder)
    assert subprocess.run([program("shellcheck"), folder / "run.sh"]).returncode == 0
    assert "drop-in is not at" in subprocess.run([folder / "run.sh"], capture_output=True, text=True).stderr
    (folder / "drop-in").mkdir()
    (folder / "drop-in/libgpu-advisor.so").touch()
    _, seen = started_by(folder / "run.sh", "LLAMA_SERVER", tmp_path)
    assert process_environment(env, folder, {}).items() <= seen.items()
    moved = folder.rename(tmp_path / "a;b")
    assert "cannot name" in subprocess.run([moved / "run.sh"], capture_output=True, text=True).stderr


def test_a_template_is_compiled_once_and_again_if_its_cache_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("GPU_ADVISOR_CACHE", str(tmp_path))
    compiled, compile_ = [], jinja2.Environment.compile
    monkeypatch.setattr(jinja2.Environment, "compile", lambda *given: compiled.append(given[2]) or compile_(*given))

    def in_a_new_process():
        templating._environment.cache_clear()
        return templating._environment().get_template("deploy/ignored.j2").name

    assert in_a_new_process() == in_a_new_process()
    (cached,) = (tmp_path / "templates").iterdir()
    assert len(compiled) == 1
    for length in (0, 20, -20):
        cached.write_bytes(cached.read_bytes()[:length])
        in_a_new_process()
    assert len(compiled) == 4
