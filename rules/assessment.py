"""What will happen when a launch is run."""

from collections.abc import Iterable
from typing import Literal, get_args

from pydantic import Field, computed_field

from gpu_advisor.probes.profile import Basis, Record
from gpu_advisor.rules.deployment import Deployment
from gpu_advisor.rules.launch import Span
from gpu_advisor.rules.proposals import Remedy
from gpu_advisor.rules.workload import Load

Verdict = Literal["ok", "degraded", "uncertain", "fails"]
Severity = Literal["error", "warning", "note"]


class DeviceMemory(Record):
    name: str
    index: int = 0
    """Its number among its maker's cards, as the profile has it."""
    node: int = 0
    weights_bytes: int
    kv_bytes: int
    recurrent_bytes: int
    compute_bytes: int
    overhead_bytes: int
    error_bytes: int
    """How far off the total may be."""
    available_bytes: int
    available_basis: Basis
    overhead_basis: Basis

    @computed_field  # type: ignore[prop-decorator]
    @property
    def total_bytes(self) -> int:
        return self.weights_bytes + self.kv_bytes + self.recurrent_bytes + self.compute_bytes + self.overhead_bytes

    @computed_field  # type: ignore[prop-decorator]
    @property
    def free_bytes(self) -> int:
        return self.available_bytes - self.total_bytes


class Memory(Record):
    kv_tokens: int
    """As the engine logs it."""
    kv_tokens_range: tuple[int, int] | None = None
    """Where the cache takes what is left after the engine has profiled itself."""
    requests_at_once: int | None = None
    """How many requests of the launch's full length are held together. None where `kv_tokens` says so."""
    block_size: int | None = None
    host_bytes: int
    """On each node."""
    host_mapped_bytes: int = 0
    """The part of `host_bytes` that is mapped from a file, and is read again from disk if it does not fit."""
    devices: tuple[DeviceMemory, ...]
    basis: Basis = "computed"

    def holds(self, load: Load) -> int:
        """How many requests run at once."""
        room = self.kv_tokens // load.context if self.requests_at_once is None else self.requests_at_once
        return min(load.concurrency, room)


class Speed(Record):
    decode_tokens_per_s: float
    """Summed over the requests that run at once."""
    low: float
    high: float
    prefill_tokens_per_s: float
    first_token_s: float
    workload_s: float
    """Until the last request has finished, queueing included."""
    basis: Basis = "computed"
    """Of the decode rate."""

    @property
    def uncorrected_basis(self) -> Basis:
        """Of the figures that `verify` does not measure: the prompt's, and the decode rate at other settings."""
        return "computed" if self.basis == "measured" else self.basis

    @staticmethod
    def around(
        rate: float, spread: float, load: Load, *, first_token_s: float, workload_s: float, basis: Basis = "computed"
    ) -> "Speed":
        """`spread` is the share of the decode rate by which it may be off."""
        return Speed(
            decode_tokens_per_s=rate,
            low=rate * (1 - spread),
            high=rate * (1 + spread),
            prefill_tokens_per_s=load.prompt / first_token_s,
            first_token_s=first_token_s,
            workload_s=workload_s,
            basis=basis,
        )


class DropInSpeed(Record):
    """Decode rates of one launch, on our attention kernels and on the engine's own."""

    in_use: bool
    with_tokens_per_s: float
    without_tokens_per_s: float
    basis: Basis = "computed"


class MixedStep(Record):
    """A step in which decoders wait for a part of a prompt."""

    budget_ms: float
    prefill_tokens: int
    """The most that the budget allows it."""
    step_s: float
    unbounded_step_s: float


class Admission(Record):
    """What becomes of the concurrent requests. The three counts add up to them."""

    policy: Literal["prompt", "bounded"]
    """A request enters if its prompt fits, or only if its output will too."""
    request_tokens: int
    running: int
    preempted: int
    """They enter, lose their blocks as the others grow, and are computed again."""
    queued: int
    mixed_step: MixedStep | None = None
    basis: Basis = "computed"


class Logged(Record):
    """The line of a server's log that shows a finding."""

    file: str
    line: int
    """Negative, from the end, for a log that was read by its tail."""
    text: str
    memory: Literal["gpu", "host", "cgroup", "shared"] | None = None
    """The kind that ran out."""
    bytes: int | None = None
    """Of the allocation that failed."""


class Finding(Record):
    """One thing that is wrong, or worth knowing. `gpu-advisor explain CODE` says more."""

    code: str
    severity: Severity
    message: str
    fix: str
    span: Span | None = None
    uncertain: bool = False
    """It rests on something that cannot be known here."""
    remedies: tuple[Remedy, ...] = Field(default=(), exclude=True)
    logged: Logged | None = Field(default=None, exclude_if=lambda logged: logged is None)


class RunnerUp(Record):
    value: str | int
    why: str
    decode_tokens_per_s: float | None = None


class Choice(Record):
    value: str | int | None
    why: str
    basis: Basis = "computed"
    applied_by: Literal["flag", "drop-in", "emitted-only"] | None = None
    runners_up: tuple[RunnerUp, ...] = ()


class Assessment(Record):
    workload: Load
    memory: Memory
    speed: Speed | None
    """None for a server that will not start, or a model that is not understood."""
    findings: tuple[Finding, ...]
    admission: Admission | None = None
    drop_in: DropInSpeed | None = None

    @property
    def verdict(self) -> Verdict:
        return verdict_of(self.findings)

    def keyed(self, deployment: Deployment | None) -> "Assessment":
        """A plan's key is in its script, where the checks of its launch do not see it."""
        kept = (one for one in self.findings if one.code != "open-to-network")
        return self.model_copy(update={"findings": tuple(kept)}) if deployment and deployment.api_key_file else self


def by_severity(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(findings, key=lambda finding: get_args(Severity).index(finding.severity)))


def verdict_of(findings: Iterable[Finding]) -> Verdict:
    seen = {"uncertain" if finding.uncertain else finding.severity for finding in findings}
    return (
        "fails"
        if "error" in seen
        else "uncertain"
        if "uncertain" in seen
        else "degraded"
        if "warning" in seen
        else "ok"
    )
