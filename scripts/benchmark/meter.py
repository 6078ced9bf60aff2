"""The time and the memory of a process, or of a call."""

import gc
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

PROGRAM = [sys.executable, "-P", "-m", "gpu_advisor"]

# A process inherits its parent's peak memory, so a small one starts it.
_PARENT = """
import os, sys, time
start = time.perf_counter()
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
_, status, used = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet), 0)
print([os.waitstatus_to_exitcode(status), time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss])
"""
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_bytes: float = 0
    """Of a process: the most that it had resident."""


def of_process(command: Sequence[str], repeats: int) -> Cost:
    """Medians, after one run that fills the caches."""
    samples = []
    for _ in range(1 + repeats):
        done = subprocess.run([sys.executable, "-IS", "-c", _PARENT, *command], capture_output=True, check=True)
        status, seconds, cpu_seconds, peak = json.loads(done.stdout)
        if status not in (0, 1) or b"Traceback" in done.stderr:  # 1 is an answer too: the server will fail
            sys.exit(f"{' '.join(command)} gave no answer:\n{done.stderr.decode()}")
        samples.append((seconds, cpu_seconds, peak * _RSS_UNIT))
    return Cost(*map(statistics.median, zip(*samples[1:], strict=True)))


def of_call(call: Callable[[], object], repeats: int) -> Cost:
    """Medians, after one call that does the imports."""
    call()
    gc.collect()
    samples = []
    for _ in range(repeats):
        start, cpu_start = time.perf_counter(), time.process_time()
        call()
        samples.append((time.perf_counter() - start, time.process_time() - cpu_start))
    return Cost(*map(statistics.median, zip(*samples, strict=True)))
