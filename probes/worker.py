"""The child process that touches the GPUs: one Step on each line of its input, one Reading on each of its output."""

import functools
import math
import os
import threading
from pathlib import Path
from queue import SimpleQueue

from gpu_advisor.kernels.attention.tuner import tune
from gpu_advisor.kernels.errors import AdvisorError, GpuError
from gpu_advisor.kernels.gpu import SYSFS, Gpu
from gpu_advisor.kernels.leapquant import bench
from gpu_advisor.kernels.leapquant.measurement import Measurement
from gpu_advisor.kernels.leapquant.shape import DeltaShape
from gpu_advisor.kernels.pool.driver import NoVirtualMemoryError, open_driver
from gpu_advisor.kernels.runtimes import runtime_class
from gpu_advisor.kernels.runtimes.base import Runtime
from gpu_advisor.probes import drivers
from gpu_advisor.probes.measurements import arithmetic, release, transfers, vram
from gpu_advisor.probes.profile import Release
from gpu_advisor.probes.steps import Reading, Step


@functools.cache
def _open(gpu: Gpu) -> Runtime:
    return runtime_class(gpu.backend)(gpu)


def _measurement(runtime: Runtime, shape: DeltaShape) -> Measurement:
    if runtime.gpu.is_cpu:
        raise GpuError("it is not timed on a CPU, whose compiler takes minutes over these kernels")
    found = bench.measure(runtime, shape)
    drifts = (drift for trial in found.windows for drift in (trial.drift, trial.slow_drift))
    if not all(math.isfinite(drift.state + drift.output + drift.growth) for drift in drifts):  # JSON has no NaN
        raise GpuError(f"the LeapQuant kernels are wrong on this card for {shape}")
    return found


def _release(gpu: Gpu, sysfs: Path | None) -> Release | None:
    try:
        return release.measure(open_driver(gpu.backend, gpu.ordinal, sysfs or SYSFS))
    except NoVirtualMemoryError:
        return Release(returns="unsupported")


def _take(step: Step) -> Reading:
    if step.backend:
        return Reading(gpus=tuple(runtime_class(step.backend).devices()))
    if not step.gpu:
        return Reading(figure=transfers.host_read())
    if step.probe == "memory accounting":
        accounting, context = vram.measure(functools.partial(_open, step.gpu), step.report)
        return Reading(accounting=accounting, figure=context)
    if step.probe == "memory release":
        return Reading(release=_release(step.gpu, step.report.sysfs if step.report else None))
    runtime = _open(step.gpu)
    if step.probe == "free memory":
        return Reading(free_bytes=runtime.free_bytes())
    if step.other:
        direct, bandwidth = transfers.link(runtime, _open(step.other))
        return Reading(direct=direct, figure=bandwidth)
    with runtime.scope():
        if isinstance(step.shape, DeltaShape):
            reading = Reading(measurement=_measurement(runtime, step.shape))
        elif step.shape:
            reading = Reading(tuning=tune(runtime, step.shape))
        else:
            reading = Reading(
                rates=(arithmetic.measure if step.probe == "arithmetic" else transfers.card_rates)(runtime)
            )
    return reading.model_copy(update={"throttled": bool(step.report and drivers.reread(step.report).throttled)})


def _listen(lines: SimpleQueue[bytes]) -> None:
    """The input ends when the parent does, however it was killed. A step must not then go on holding a card."""
    with open(0, "rb", closefd=False) as steps:  # Python aborts at exit if a thread is reading sys.stdin itself
        for line in steps:
            lines.put(line)
    os._exit(0)


def main() -> None:
    # Drivers print to standard output, so the answers take its place and it joins the errors.
    answers = os.fdopen(os.dup(1), "w", buffering=1, encoding="utf-8")
    os.dup2(2, 1)
    lines: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_listen, args=(lines,), daemon=True).start()
    while True:
        try:
            reading = _take(Step.model_validate_json(lines.get()))
        except AdvisorError as error:
            reading = Reading(error=str(error))
        print(reading.model_dump_json(), file=answers)


if __name__ == "__main__":
    main()
