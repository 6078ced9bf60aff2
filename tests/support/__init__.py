"""What several test files share."""

import functools
import itertools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gpu_advisor.kernels import runtimes
from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.kernels.gpu import Gpu
from support.schema import conforming

ROOT = Path(__file__).resolve().parents[2]
COMMAND = [sys.executable, "-P", "-m", "gpu_advisor"]
CUDA_TARGETS = [f"sm_{number}" for number in (60, 61, 70, 75, 80, 86, 89, 90, 120)]
HIP_TARGETS = ["gfx906", "gfx1030", "gfx1100", "gfx1201", "gfx942"]


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def field():
    """The folder of public model configs and launches."""
    return Path(os.environ.get("GPU_ADVISOR_FIELD") or pytest.skip("GPU_ADVISOR_FIELD is not set"))


def target(arch):
    return Gpu("test card", arch, "cuda" if arch.startswith("sm_") else "hip", 64, 4 << 20, 16 << 30)


def compiler(arch):
    """From a source to a binary for that target."""
    try:
        runtimes.compiler_for(arch)("typedef int unused;")
    except AdvisorError as error:
        pytest.skip(str(error))
    return runtimes.compiler_for(arch)


def instructions(arch, source, folder):
    """The names of the machine instructions that a source compiles to."""
    binary = folder / "kernel.bin"
    binary.write_bytes(compiler(arch)(source))
    if arch.startswith("sm_"):
        command, pattern = [program("nvdisasm"), "-c"], r"\*/\s+(?:\{\s+)?(?:@!?\w+\s+)?([A-Z][\w.]+)"
    else:
        command, pattern = [program("llvm-objdump"), "-d"], r"\b((?:v|s|scratch|buffer)_\w+)"
    return re.findall(pattern, subprocess.run([*command, binary], capture_output=True, text=True, check=True).stdout)


@functools.cache
def open_runtime(backend, *, cpu=False):
    try:
        kind = runtimes.runtime_class(backend)
        gpus = [gpu for gpu in kind.devices() if cpu or not gpu.is_cpu]
    except AdvisorError as error:
        pytest.skip(str(error))
    return kind(gpus[0]) if gpus else pytest.skip(f"there is no {backend} GPU")


def full_disk(room):
    """A command under which no file can grow beyond so many bytes."""
    return ["env", "PYTHONDONTWRITEBYTECODE=1", program("prlimit"), f"--fsize={room}"]


def read_only_home(home):
    """A command under which that is the home. Root gives up what lets it write there all the same."""
    home.mkdir(0o555)
    unprivileged = [] if os.geteuid() else [program("setpriv"), "--bounding-set=-dac_override", "--inh-caps=-all"]
    return [*unprivileged, "env", "-u", "GPU_ADVISOR_CACHE", "-u", "XDG_CACHE_HOME", f"HOME={home}"]


def cli(*arguments, env=None, cwd=None, under=()):
    """The real command, in a process of its own. `under` is a command that starts it."""
    command = [*under, *COMMAND, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}), cwd=cwd)
    assert "Traceback" not in done.stderr
    own = [*itertools.takewhile("--".__ne__, map(str, arguments))]
    if "--json" in own and done.stdout:
        conforming("-".join(own[: 2 if own[0] == "kernels" else 1]), done.stdout)
    return done
