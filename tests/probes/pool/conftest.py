"""Each pool runs in a process of its own, so that the Python one and the header's meet the same tests."""

import contextlib
import functools
import importlib.metadata
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gpu_advisor import api
from gpu_advisor.kernels import errors
from gpu_advisor.kernels.sizes import MIB
from support import program
from support.amd import AmdBox, stand_in

HERE = Path(__file__).parent


class Remote:
    """A member of the pool is called by its name, and its errors are raised here."""

    def __init__(self, process):
        self._process = process

    def __getattr__(self, command):
        return functools.partial(self._ask, command)

    def _ask(self, *words):
        print(*map(str, words), file=self._process.stdin, flush=True)
        line = self._process.stdout.readline().strip()
        assert line, f"it ended with status {self._process.wait()}"
        if line[0].isupper():
            kind, _, message = line.partition(": ")
            raise getattr(errors, kind)(message)
        return line if line[0] == "{" else int(line)

    def open(self, capacity, device=0, piece=64 * MIB):
        self._ask("open", capacity, device, piece)

    def readable(self, start, size):
        """Whether any of these addresses could be read without a fault."""
        for line in Path(f"/proc/{self._process.pid}/maps").read_text().splitlines():
            span, rights = line.split()[:2]
            low, high = (int(bound, 16) for bound in span.split("-"))
            if low < start + size and start < high and "r" in rights:
                return True
        return False


class Workshop:
    """The emitted folder, and the programs that are built in it."""

    def __init__(self, folder, environment, stack):
        self.folder, self.environment, self._stack = folder, os.environ | environment, stack
        self._running = {}

    def make(self, backend, target, folder=None):
        folder = folder or self.folder / backend
        if not folder.exists():
            api.write_pool(folder)
            shutil.copy(HERE / "drive.cpp", folder)
        command = [program("make"), "-s", "-C", folder, f"BACKEND={backend}", "CXXFLAGS=-Werror", target]
        return subprocess.run(command, capture_output=True, text=True, env=self.environment)

    def start(self, *command):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return Remote(self._stack.enter_context(subprocess.Popen(command, **pipes, text=True, env=self.environment)))

    def pool(self, language, backend):
        key = language, backend
        if key not in self._running and language == "python":
            self._running[key] = self.start(sys.executable, HERE / "drive.py", backend)
        elif key not in self._running:
            built = self.make(backend, "drive")
            assert built.returncode == 0, built.stderr
            self._running[key] = self.start(self.folder / backend / "drive")
        return self._running[key]

    def rest(self):
        """Leaves no pool open, and no release still to be counted."""
        for pool in self._running.values():
            with contextlib.suppress(errors.AdvisorError):
                pool.open(64 * MIB)
                for _ in range(3):
                    pool.free_bytes()
            pool.drop()


@pytest.fixture(scope="package")
def simulated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pool")
    try:
        headers = importlib.metadata.distribution("nvidia-cuda-runtime-cu12").locate_file("nvidia/cuda_runtime")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("CUDA's headers are not installed")
    stand_in(folder, "fake_hip.c", "libamdhip64.so")
    stand_in(folder, "fake_cuda.c", "libcuda.so.1", f"-I{headers}/include", "-Wl,-soname,libcuda.so.1")
    (folder / "lib/libcuda.so").symlink_to("libcuda.so.1")
    (folder / "include").symlink_to(HERE.parent)
    paths = {"ROCM_PATH": folder, "FAKE_HIP": folder, "GPU_ADVISOR_SYSFS": folder / "sys", "CUDA_HOME": headers}
    paths |= {"LD_LIBRARY_PATH": folder / "lib", "LDFLAGS": f"-L{folder}/lib"}
    with contextlib.ExitStack() as stack:
        yield Workshop(folder, {name: str(path) for name, path in paths.items()}, stack)


@pytest.fixture
def box(simulated):
    """The simulated machine, as new. Its buses have letters, which HIP writes as capitals and sysfs does not."""
    shutil.rmtree(simulated.folder / "settings", ignore_errors=True)
    AmdBox(simulated.folder, 0x0A)
    simulated.rest()
    machine = AmdBox(simulated.folder, 0x0A)
    machine.calls()
    return machine


@pytest.fixture
def real(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Workshop(tmp_path, {}, stack)
