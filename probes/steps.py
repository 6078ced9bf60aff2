"""What is asked of the worker process, and what it answers."""

from typing import Literal

from pydantic import Field

from gpu_advisor.kernels.attention.shape import AttentionShape
from gpu_advisor.kernels.attention.tuning import Tuning
from gpu_advisor.kernels.gpu import Backend, Gpu
from gpu_advisor.kernels.leapquant.measurement import Measurement
from gpu_advisor.kernels.leapquant.shape import DeltaShape
from gpu_advisor.probes.drivers.report import Report
from gpu_advisor.probes.profile import Accounting, Figure, Rate, Record, Release

Shape = AttentionShape | DeltaShape
Probe = Literal[
    "devices",
    "free memory",
    "memory accounting",
    "memory release",
    "arithmetic",
    "bandwidth",
    "split-K",
    "LeapQuant",
    "link",
    "host",
]


class Step(Record):
    probe: Probe
    backend: Backend | None = None
    gpu: Gpu | None = None
    report: Report | None = None
    other: Gpu | None = None
    shape: Shape | None = None

    def __str__(self) -> str:
        if self.gpu:
            return f"{self.gpu.name}: {self.probe}" + (f" for {self.shape}" if self.shape else "")
        return f"{self.backend} devices" if self.backend else "host memory"


class Reading(Record):
    """A step fills in only what it measures."""

    error: str | None = None
    throttled: bool = False
    gpus: tuple[Gpu, ...] = ()
    free_bytes: int | None = None
    accounting: Accounting | None = None
    release: Release | None = None
    rates: dict[Rate, Figure] = Field(default_factory=dict)
    tuning: Tuning | None = None
    measurement: Measurement | None = None
    figure: Figure | None = None
    direct: bool = False
