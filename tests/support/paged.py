"""Short ways to look inside the rules for vLLM, its fork and SGLang."""

import functools
import json
from dataclasses import replace

from gpu_advisor import api
from gpu_advisor.kernels.sizes import GIB
from gpu_advisor.readers.configs import read_config
from gpu_advisor.rules.engines import engine_named
from support import field
from support.advice import validate_command


@functools.cache
def model(name, *weights):
    return api.read_model(name, weights, "safetensors")


def server(command, name, gpu, version=None, weights=()):
    launch = replace(read_config(api.Source.pasted([command])).servers[0].launch, build=api.Build(version=version))
    machine = api.Machine(gpu)
    return engine_named(launch.engine).resolve(model(name, *weights), machine.budgeted(machine.named()), launch)


def check(command, name, gpu, version=None, weights=(), **workload):
    return validate_command(command, model(name, *weights), gpu, version=version, ram=1024 * GIB, **workload)


def codes(plan):
    """Those that bear on the verdict."""
    return {finding.code for finding in plan.findings if finding.severity != "note"}


def errors(plan):
    return {finding.code for finding in plan.findings if finding.severity == "error" and not finding.uncertain}


def cases(kind):
    rows = map(json.loads, (field() / "cases.jsonl").read_text("utf-8").splitlines())
    return [row for row in rows if row["engine"] in ("vllm", "sglang") and row["kind"] == kind]


def replay(case, command=None, **workload):
    """Where a report names no card, the failure is the same on any common one."""
    path = str(field() / "models" / case["model_config"])
    quantised = model(path).checkpoint.method
    weights = [] if quantised else [case["weights"]]
    weights += [f"{case['weights_gib']}GiB"] if case["weights_gib"] else []
    version = case["engine_version"] or case["date"]
    return check(command or case["command"], path, case["gpu"] or "4x L40S", version, tuple(weights), **workload)
