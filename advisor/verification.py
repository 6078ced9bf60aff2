"""The answers of `verify` and of `verify --against`, in the form that --json prints."""

from pydantic import computed_field

from gpu_advisor.plan import Command, Versioned
from gpu_advisor.probes.profile import Record
from gpu_advisor.rules.assessment import Finding, Verdict, verdict_of
from gpu_advisor.rules.verifying.figures import Boot
from gpu_advisor.rules.verifying.gate import Gate


class _Judged(Versioned):
    findings: tuple[Finding, ...]
    stored: bool = False
    """Whether what was observed corrects later advice on this machine."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def verdict(self) -> Verdict:
        return verdict_of(self.findings)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return self.verdict != "fails"

    def summary_json(self) -> str:
        return self.model_dump_json(indent=2)


class Verification(_Judged):
    """One boot of the real engine, with what was predicted beside what was observed."""

    file: str
    model: str
    launch: Command
    """Without its secrets, and before it was moved to a port of its own."""
    boot: Boot | None
    """None if the server was not started, or did not get through."""


class Arm(Record):
    """One side of a comparison."""

    file: str
    launch: Command
    boots: tuple[Boot, ...]

    @property
    def rates(self) -> list[float]:
        return [rate for boot in self.boots if (rate := boot.decode_tokens_per_s.observed)]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def decode_tokens_per_s(self) -> float | None:
        return sum(self.rates) / len(self.rates) if self.rates else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def spread(self) -> float | None:
        """Between its boots, as a share of their mean."""
        mean = self.decode_tokens_per_s
        return (max(self.rates) - min(self.rates)) / mean if mean and len(self.rates) > 1 else None


class Comparison(_Judged):
    """Two servers, timed in mirrored boots."""

    candidate: Arm
    reference: Arm
    gate: Gate | None
    """None where nothing lossy sets the two apart, or a boot did not get through."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def speed_ratio(self) -> float | None:
        """The candidate's decode rate over the reference's."""
        ours, theirs = self.candidate.decode_tokens_per_s, self.reference.decode_tokens_per_s
        return ours / theirs if ours and theirs else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def speed_ratio_range(self) -> tuple[float, float] | None:
        """Over every pair of their boots."""
        ratios = [ours / theirs for ours in self.candidate.rates for theirs in self.reference.rates]
        return (min(ratios), max(ratios)) if ratios else None
