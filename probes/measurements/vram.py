"""Which of the figures for free memory is the true one."""

import contextlib
from collections.abc import Callable

from gpu_advisor.kernels.errors import OutOfMemoryError
from gpu_advisor.kernels.runtimes.base import Runtime
from gpu_advisor.kernels.sizes import GIB, MIB
from gpu_advisor.probes import drivers
from gpu_advisor.probes.drivers.report import Report
from gpu_advisor.probes.profile import Accounting, Figure, Party

_PIECES = (GIB, 64 * MIB, 2 * MIB)


def measure(open_runtime: Callable[[], Runtime], report: Report | None) -> tuple[Accounting, Figure | None]:
    """The accounting, and the cost of a context. This process must not have opened the card yet."""
    before = report and drivers.reread(report)
    runtime = open_runtime()
    with runtime.scope():
        runtime.allocate(MIB)  # HIP and OpenCL open the card at its first use
    after = report and drivers.reread(report)

    # For an integrated GPU the driver counts only the firmware's carve-out.
    driver_free = after.vram.free_bytes if after and after.vram and not runtime.gpu.integrated else None
    runtime_free = runtime.free_bytes()
    skipped = _reason_not_to_fill(runtime, before)
    allocatable = None if skipped else _fill(runtime)

    figures: dict[Party, int | None] = {"driver": driver_free, "runtime": runtime_free}
    misses = {who: abs(free - (allocatable or free)) for who, free in figures.items() if free is not None}
    # The driver sees every process, so the runtime's figure has to be clearly nearer to be preferred.
    trusted = min(misses, key=lambda who: misses[who] + (16 * MIB if who == "runtime" else 0), default=None)
    accounting = Accounting(
        driver_free_bytes=driver_free,
        runtime_free_bytes=runtime_free,
        allocatable_bytes=allocatable,
        fill_skipped=skipped,
        trusted=trusted,
    )
    if not (before and before.vram and driver_free) or runtime.gpu.backend == "opencl":  # not the engine's context
        return accounting, None
    cost = before.vram.free_bytes - driver_free
    return accounting, Figure(value=cost, basis="measured") if cost > 0 else None


def _reason_not_to_fill(runtime: Runtime, report: Report | None) -> str | None:
    if runtime.gpu.integrated:
        return "the card shares the host's memory"
    if runtime.gpu.backend == "opencl":
        return "OpenCL promises memory before it has any"
    return report.in_use if report else "the driver does not say who else is using the card"


def _fill(runtime: Runtime) -> int:
    total = 0
    with runtime.scope():
        for piece in _PIECES:
            with contextlib.suppress(OutOfMemoryError):
                while total + piece <= runtime.gpu.memory_bytes:  # some drivers spill to the host and never refuse
                    total += runtime.allocate(piece).size
    return total
