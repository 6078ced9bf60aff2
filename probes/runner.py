"""Runs steps in a child process with a time limit, so that a driver's fault or hang costs only that step."""

import atexit
import contextlib
import functools
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue

import platformdirs

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.kernels.gpu import Gpu
from gpu_advisor.kernels.storage import writing_to
from gpu_advisor.probes.steps import Reading, Step

Progress = Callable[[str], object]
_LIMIT_VARIABLE, _DEFAULT_LIMIT = "GPU_ADVISOR_PROBE_SECONDS", 120


@functools.cache
def _spare_the_home() -> None:
    """PyOpenCL and PoCL fail where their own caches cannot be written. This holds for us, and for every child."""
    try:
        (caches := platformdirs.user_cache_path()).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=caches) as trial:
            trial.write(b"room")
    except OSError:
        atexit.register(shutil.rmtree, folder := tempfile.mkdtemp(), ignore_errors=True)
        os.environ.setdefault("POCL_CACHE_DIR", folder)
        os.environ.setdefault("PYOPENCL_NO_CACHE", "1")


class _Child:
    def __init__(self) -> None:
        with writing_to("a temporary folder"):
            _spare_the_home()
            self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `stop`)
        command = [sys.executable, "-P", "-m", "gpu_advisor.probes.worker"]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log)
        self._lines: SimpleQueue[bytes] = SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                self._lines.put(line)
        self._lines.put(b"")

    def ask(self, step: Step, seconds: float) -> Reading:
        """Raises Empty when the time is up."""
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(step.model_dump_json().encode() + b"\n")
            self._process.stdin.flush()
        if line := self._lines.get(timeout=seconds):
            return Reading.model_validate_json(line)
        if (status := self._process.wait()) < 0:
            return Reading(error=f"the probe crashed ({signal.strsignal(-status)}), most likely in the driver")
        self._log.seek(0)
        last_words = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        return Reading(error=f"the probe stopped with status {status}: {last_words}")

    def stop(self) -> None:
        assert self._process.stdin
        self._process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # a process that is stuck in a driver cannot die
            self._process.wait(5)
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.close()
        self._log.close()


class Runner(contextlib.AbstractContextManager["Runner"]):
    """The child starts at the first step, so a run that needs none costs nothing."""

    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        self._child: _Child | None = None
        self._hung: set[Gpu] = set()
        limit = os.environ.get(_LIMIT_VARIABLE, str(_DEFAULT_LIMIT))
        if not limit.isdecimal():
            raise AdvisorError(f"{_LIMIT_VARIABLE} must be a whole number of seconds, not {limit!r}")
        self._seconds = int(limit)

    def run(self, step: Step) -> Reading:
        if {step.gpu, step.other} & self._hung:
            return Reading(error="skipped, because the card hung in an earlier probe")
        self.progress(f"measuring {step}")
        self._child = self._child or _Child()
        try:
            reading = self._child.ask(step, self._seconds)
        except Empty:
            self._hung |= {step.gpu} if step.gpu else set()
            reading = Reading(error=f"no answer in {self._seconds} s; {_LIMIT_VARIABLE} sets that limit")
        if reading.error:  # a context that has faulted stays broken
            self.release()
        return reading

    def release(self) -> None:
        """End the child, which gives back all that it holds on the cards."""
        if self._child:
            self._child.stop()
            self._child = None

    def __exit__(self, *_: object) -> None:
        self.release()
