"""A plan for vllm-rdna, as a recipe that reads back to the same launch."""

import subprocess
from dataclasses import replace

import pytest

from gpu_advisor import api
from gpu_advisor.kernels.sizes import GIB
from gpu_advisor.readers.configs import read_config
from gpu_advisor.rules.vllm_rdna.resolve import settings_of
from gpu_advisor.writers.recipe import recipe_files
from support import program
from support.paged import model

FLASH_NEXT = {"context": 32768, "concurrency": 8, "speculative": 2}


def advised(name, gpu, version=None, deployment=None, engine="vllm-rdna", path="/models/it's $(here)", **workload):
    read = model(name, "awq").model_copy(update={"path": path})
    machine, build = api.Machine(gpu, ram_bytes=256 * GIB), api.Build(version=version)
    return api.recommend(read, api.Workload(**workload), machine, engine=engine, build=build, deployment=deployment)


def meaning(launch):
    settings, env = settings_of(launch), launch.environment
    cards = env.pop("ROCR_VISIBLE_DEVICES", None) or env.pop("HIP_VISIBLE_DEVICES", "0")
    return settings.model.text, {key: settings.texts(key) for key in settings.given.keys() - {"model"}}, env, cards


@pytest.mark.parametrize(
    ("name", "gpu", "version", "workload"),
    [
        ("qwen3.8-flash-next", "4x V620", None, FLASH_NEXT),
        ("qwen3.8-flash-next", "4x V620", "3e27433", FLASH_NEXT),
        ("qwen3.8-27b", "2x V620", None, {"context": 16384, "concurrency": 8}),
        ("qwen3.8-27b", "W7900", None, {"context": 8192}),
        ("qwen3-8b", "V620", "2026-11-01", {"context": 8192, "concurrency": 4}),
        ("gemma-3-27b", "2x V620", None, {"context": 4096}),
    ],
)
def test_the_recipe_reads_back_to_the_plans_launch(tmp_path, name, gpu, version, workload):
    plan = advised(name, gpu, version, **workload)
    (tmp_path / "mine.env").write_bytes(recipe_files(plan)["gpu-advisor.env"])
    (server,) = read_config(api.Source.open(tmp_path / "mine.env")).servers
    assert server.findings == ()
    assert meaning(replace(server.launch, build=plan.launch.build)) == meaning(plan.launch.launch())
    options = {"model": plan.model, "build": plan.launch.build}
    machine = api.Machine(gpu, ram_bytes=256 * GIB)
    (answer,) = api.validate_config(tmp_path / "mine.env", api.Workload(**workload), machine, **options).servers
    again = answer.plan
    assert (again.verdict, again.memory, again.admission) == (plan.verdict, plan.memory, plan.admission)


@pytest.mark.parametrize(
    ("version", "switch", "other"),
    [(None, "REPLAYSSM_STATE_DTYPE=leapquant", "GDN_LEAPQUANT"), ("3e27433", "VLLM_RDNA_GDN_LEAPQUANT=1", "REPLAYSSM")],
)
def test_it_is_written_with_the_trees_own_switch(tmp_path, version, switch, other):
    api.write_plan(advised("qwen3.8-flash-next", "4x V620", version, path=None, **FLASH_NEXT), tmp_path)
    text = (tmp_path / "gpu-advisor.env").read_text()
    assert {switch, "BLOCK_SIZE=512", "TP=4", "ATTN=fa", "VLLM_RDNA_DECODE_SHARE=0"} <= set(text.splitlines())
    assert other not in text
    assert "\nMODEL=" not in text


def test_a_shell_reads_its_text_as_text_and_the_key_from_its_file(tmp_path):
    key, recipe = tmp_path / "the key", tmp_path / "mine.env"
    plan = advised("qwen3-8b", "V620", deployment=api.Deployment(api_key_file=str(key)), context=4096)
    recipe.write_bytes(recipe_files(plan)["gpu-advisor.env"])
    command = [program("bash"), "-euc", 'source "$0"; echo "$MODEL|$VLLM_API_KEY"', recipe]
    key.write_text("sesame\n")
    assert subprocess.check_output(command, text=True) == f"{plan.model.path}|sesame\n"
    key.write_text("")
    assert subprocess.run(command, capture_output=True, check=False).returncode


def test_other_engines_have_none():
    assert recipe_files(advised("qwen3-8b", "H100", engine="vllm", context=4096)) == {}
