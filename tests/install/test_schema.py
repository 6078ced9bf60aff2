"""The schema against real answers. `support.cli` holds every other test's --json to it as well."""

import json

import jsonschema
import pytest
import typer.main

from gpu_advisor import api
from gpu_advisor.commands.app import app
from gpu_advisor.rules.engines import ENGINES
from gpu_advisor.schema import ANSWERS
from support import ROOT, cli
from support.schema import conforming

SAMPLES = sorted((ROOT / "tests/advisor/samples").iterdir())


def with_json(command, words=()):
    for name, under in getattr(command, "commands", {}).items():
        yield from with_json(under, (*words, name))
    if any("--json" in option.opts for option in command.params):
        yield "-".join(words)


def test_every_command_that_prints_json_has_a_schema():
    assert {*with_json(typer.main.get_command(app)), "plan", "probe-watch"} == ANSWERS.keys()


def test_the_command_prints_one_answers_schema_which_allows_later_keys():
    schema = json.loads(cli("schema", "render").stdout)
    jsonschema.Draft202012Validator.check_schema(schema)
    answer = json.loads(cli("render", SAMPLES[0].with_name("run.sh"), "--to", "systemd", "--json").stdout)
    jsonschema.validate(answer | {"later": 1}, schema)
    for wrong in (answer | {"verdict": "fine"}, answer | {"schema": 2}, {"schema": 1}):
        assert not jsonschema.Draft202012Validator(schema).is_valid(wrong)
    assert "kernels-emit" in cli("schema", "emit").stderr


@pytest.mark.parametrize("engine", ENGINES)
def test_each_engines_plan_conforms(engine):
    model, gpu = {"vllm-rdna": ("qwen3.5-27b", "4x V620"), "strata": ("qwen3.8-flash-next", "RX 9070 XT")}.get(
        engine, ("gpt-oss-20b", "H100")
    )
    plan = api.recommend(model, api.Workload(context=8192), api.Machine(gpu, ram_bytes=256 << 30), engine=engine)
    assert conforming("recommend", plan.summary_json())["launch"]["engine"] == engine
    assert conforming("plan", plan.model_dump_json())["model"]["name"] == model


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.name)
def test_each_formats_report_conforms(path):
    report = api.validate_config(path, machine=api.Machine("H100"))
    assert conforming("validate", report.summary_json())["verdict"] == report.verdict


def test_a_fix_beside_a_log_and_an_emitted_kernel_conform(tmp_path):
    (log := tmp_path / "log").write_text("allocating 16384.00 MiB on device 0: cudaMalloc failed: out of memory\n")
    command = ("--gpu", "P100", "--model", "llama-3.1-8b", "--log", log, "llama-server -c 131072")
    answer = json.loads(cli("validate", "--json", "--fix", *command).stdout)
    assert answer["fix"]["changes"]
    assert any("logged" in finding for finding in answer["findings"])
    emitted = cli("kernels", "emit", "--gpu", "P100", "--shape", "A", "--out", tmp_path, "--json")
    assert json.loads(emitted.stdout)["files"]
    with pytest.raises(AssertionError, match="later"):
        conforming("kernels-emit", json.dumps(json.loads(emitted.stdout) | {"later": 1}))
