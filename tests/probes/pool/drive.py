"""The Python pool, run by lines of text. drive.cpp answers the same lines for the header."""

import os
import sys
import time

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.kernels.pool.driver import open_driver
from gpu_advisor.kernels.pool.elastic import ElasticPool
from gpu_advisor.probes.measurements import release

BACKEND, SLEEP, pool = sys.argv[1], time.sleep, None


def answer(command, numbers):
    global pool
    match command:
        case "open":
            pool = None
            pool = ElasticPool(numbers[0], device=numbers[1], piece_bytes=numbers[2], backend=BACKEND)
        case "drop":
            pool = None
        case "fork":  # the child answers until it is told to leave
            if child := os.fork():
                os.waitpid(child, 0)
        case "leave":
            pool = None
            os._exit(0)
        case "write":
            pool.write(numbers[0], numbers[1].to_bytes(8, "little"))
        case "read":
            return int.from_bytes(pool.read(numbers[0], 8), "little")
        case "keep_bytes" | "least_bytes" | "patience_ms" | "rebinds" if numbers:
            setattr(pool, command, *numbers)
        case "left_behind":
            from hip import hip

            return 100 * hip.hipGetDevice()[1] + int(hip.hipGetLastError()[0])
        case "probe":  # with the time for which a pause really sleeps, as a share of what is asked
            time.sleep = lambda seconds: SLEEP(seconds * numbers[0])
            found = release.measure(open_driver(BACKEND, 0))
            time.sleep = SLEEP
            return found and found.model_dump_json()
        case _:
            member = getattr(pool, command)
            return int((member(*numbers) if callable(member) else member) or 0)
    return 0


for line in sys.stdin:
    command, *numbers = line.split()
    try:
        print(answer(command, [*map(int, numbers)]) or 0, flush=True)
    except AdvisorError as error:
        print(f"{type(error).__name__.replace('NoVirtualMemory', 'Advisor')}: {error}", flush=True)
