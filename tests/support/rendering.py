"""Short ways to render, to read the result back, and to have each ecosystem check it."""

import codecs
import functools
import json
import os
import re
import subprocess
import sys
from pathlib import Path

from gpu_advisor import api
from gpu_advisor.readers.configs import read_config
from support import program

TINY = "llama --layers 2 --embd 256 --ff 512 --vocab 300 --heads 4 --kv-heads 2 --random"
IMAGE = "registry.example/vllm-rdna:1"


@functools.cache
def plan_for(engine, gpu=None, key_file=None):
    model = api.read_model("qwen3.5-35b-a3b" if engine in ("strata", "vllm-rdna") else "qwen3-8b")
    machine = api.Machine(gpu or ("4x V620" if engine == "vllm-rdna" else "2x H100"))
    workload, deployment = api.Workload(context=8192, concurrency=2), api.Deployment(api_key_file=key_file)
    return api.recommend(model, workload, machine, engine=engine, deployment=deployment)


def saved(config, to, folder, **options):
    """The paths of the files, under `folder`."""
    if isinstance(config, api.Plan) and config.launch.engine == "vllm-rdna":
        options.setdefault("placement", api.Placement(image=IMAGE))
    config = api.Source("<stdin>", config) if isinstance(config, str) else config
    return api.write_rendered(api.render(config, to, out=f"{folder}/", **options), f"{folder}/")


def read_back(path):
    return read_config(api.Source.open(path)).servers


def echo(folder, name="echo"):
    """A program that prints its arguments and its variables."""
    path = Path(folder, name)
    path.write_text(
        f"#!{sys.executable} -IS\nimport json, os, sys\nprint(json.dumps([sys.argv[1:], dict(os.environ)]))"
    )
    path.chmod(0o755)
    return path


def run(command, cwd=None, **variables):
    env = {"PATH": os.environ["PATH"], "LANG": "C.UTF-8"} | {name: str(value) for name, value in variables.items()}
    return subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True)


def printed(command, **variables):
    done = run(command, **variables)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def composed(path, **variables):
    """As docker-compose reads it. It prints $ as $$."""
    command = [program("docker-compose"), "-f", path, "--profile", "*", "config", "--format", "json"]
    done = run(command, **variables)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout.replace("$$", "$"))["services"]


def as_systemd_reads(path):
    """The arguments of ExecStart=, from its dump of the unit, in which a $ is still doubled."""
    dump = run([program("systemd-analyze"), "verify", "--man=no", path], SYSTEMD_LOG_LEVEL="debug").stdout
    line = re.search(r"-> ExecStart:\s+Command Line: (.*)", dump.partition(f"-> Unit {path.name}:")[2])[1]
    words = (
        re.sub(r"\\([$`\\])", lambda found: found[1].replace("\\", "\\\\"), word.removeprefix('"').removesuffix('"'))
        for word in re.findall(r'"(?:[^"\\]|\\.)*"|[^ ]+', line)
    )
    return [codecs.escape_decode(word.encode())[0].decode().replace("$$", "$") for word in words]


def check(to, paths, **variables):
    """With the format's own checker, where it has one."""
    if to == "compose":
        for path in paths:
            composed(path, **variables)
        return
    commands = {
        "sh": ["shellcheck"],
        "systemd": ["systemd-analyze", "verify", "--recursive-errors=no"],
        "k8s": ["kubernetes-validate", "--strict"],
    }
    if to in commands:
        name, *options = commands[to]
        found = Path(sys.executable).with_name(name)
        files = [path for path in paths if to != "systemd" or path.suffix == ".service"]
        done = run([found if found.exists() else program(name), *options, *files])
        assert (done.returncode, done.stderr) == (0, ""), done.stdout
        assert "WARN" not in done.stdout
