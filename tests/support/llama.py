"""Runs the real llama.cpp, and reads what it allocated from its log."""

import contextlib
import os
import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from gpu_advisor import api
from gpu_advisor.verifying.process import free_port
from support import program

INSTALLED = "b9222"


def validate(flags, model, gpu="H100", *, version=None, backend=None, targets=None, ram=None, **workload):
    """As one build of llama-server would take these flags."""
    model = model if isinstance(model, api.Model) else api.read_model(model, container="gguf")
    build = api.Build(version=version, backend=backend, targets=targets)
    machine = api.Machine(gpu, ram_bytes=ram)
    return api.validate([f"llama-server {flags}"], api.Workload(**workload), machine, model=model, build=build)


def software_devices(count):
    """Variables under which the Vulkan back end sees that many devices, all of them Mesa's CPU driver."""
    driver = Path(program("llama-server")).resolve().parent.parent / "share/vulkan/icd.d/lvp_icd.x86_64.json"
    if not driver.exists():
        pytest.skip("Mesa's lavapipe is not installed beside llama.cpp")
    return {"VK_DRIVER_FILES": str(driver), "GGML_VK_VISIBLE_DEVICES": ",".join("0" * count)}


@contextlib.contextmanager
def serving(command, env=None, until="listening on"):
    """Gives the log up to the point where the server listens, or None if it stops first."""
    command = [program(command[0]), *command[1:]]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "errors": "replace"}
    with subprocess.Popen(list(map(str, command)), env=os.environ | (env or {}), **options) as process:
        try:
            lines = []
            for line in process.stdout:
                lines.append(line)
                if until in line:
                    yield "".join(lines)
                    return
            yield None
        finally:
            process.kill()


def start_up_log(model, flags, env=None, until="listening on"):
    quiet = ["--host", "127.0.0.1", "--port", free_port(), "--no-warmup", "--no-repack", "-lv", "4", "-fit", "off"]
    with serving(["llama-server", "-m", model, *quiet, *flags.split()], env, until) as log:
        return log


def allocation_log(model, flags, devices):
    """Stops once the caches are made: the first step would compile shaders for seconds."""
    return start_up_log(model, flags, software_devices(devices), until="sched_reserve")


def buffers(log, kind):
    """MiB by buffer name, for `model`, `KV` or `RS`."""
    sizes = Counter()
    for name, size in re.findall(rf"(\S+) +{kind} buffer size = +([\d.]+) MiB", log):
        sizes[name] += float(size)
    return sizes
