"""What was found for a file's servers, and the same with its secrets taken out."""

import bisect
from dataclasses import dataclass

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.plan import Command, NodeCommand, Outline, Plan
from gpu_advisor.probes.profile import Profile
from gpu_advisor.readers.configs.comments import Comments
from gpu_advisor.readers.configs.config import Config, Server
from gpu_advisor.readers.configs.secrets import REDACTED, Secrets, blanked, redacted
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.report import Answer, Quote, Report
from gpu_advisor.rules.assessment import Assessment, Finding, Verdict, verdict_of
from gpu_advisor.rules.groups import Card
from gpu_advisor.rules.launch import Launch, Span
from gpu_advisor.rules.model import Model
from gpu_advisor.rules.workload import Workload

_QUOTED = 200
"""Characters on each side of a span's start."""


@dataclass(frozen=True)
class Checked:
    server: Server
    """As it was read, with its secrets."""
    launch: Launch
    """As it was assessed."""
    workload: Workload
    profile: Profile
    """With only the cards that it is given, less what the servers before it hold."""
    findings: tuple[Finding, ...]
    """The file's and the group's too, without those that a comment silences."""
    model: Model | None = None
    assessment: Assessment | None = None
    cards: tuple[Card, ...] = ()
    """The machine's own, for each of the assessment's devices on the first node."""
    unread: AdvisorError | None = None
    """Why it has no model and no assessment."""
    silenced: tuple[Finding, ...] = ()
    machine: Profile | None = None
    """Before any of the file's servers has started."""

    @property
    def verdict(self) -> Verdict:
        return verdict_of(self.findings)

    @property
    def held_bytes(self) -> int:
        return sum(device.total_bytes for device in self.assessment.memory.devices) if self.assessment else 0


@dataclass(frozen=True)
class Validation:
    source: Source
    config: Config
    secrets: Secrets
    comments: Comments
    servers: tuple[Checked, ...]
    plan: Plan | None = None
    """Where the file is one."""

    def report(self) -> Report:
        spans = {finding.span for checked in self.servers for finding in checked.findings if finding.span}
        quotes = {
            span: quoted(span, source, self.secrets) for span in spans if (source := self.source.named(span.file))
        }
        return Report(tuple(map(self._answer, self.servers)), quotes)

    def _answer(self, checked: Checked) -> Answer:
        findings, command = (
            tuple(map(self._scrubbed, checked.findings)),
            Command.of(checked.launch, self.secrets.masked),
        )
        others = (self._masked(node, command) for node in (self.plan.launch.other_nodes if self.plan else ()))
        command = command.model_copy(update={"other_nodes": tuple(others)})
        plan: Plan | Outline = Outline(verdict=checked.verdict, launch=command, findings=findings)
        if checked.model and checked.assessment:
            speed = None if checked.verdict == "fails" else checked.assessment.speed
            assessment = checked.assessment.model_copy(update={"findings": findings, "speed": speed})
            plan = Plan.of(checked.model, checked.profile, command, assessment)
        name, line = self.secrets.scrubbed(checked.server.name), checked.server.lines.start
        return Answer(name, self.source.name, line, plan, tuple(map(self._scrubbed, checked.silenced)))

    def _masked(self, node: NodeCommand, first: Command) -> NodeCommand:
        safe = Command.of(redacted(Launch.of(first.engine, node.argv, node.env, first.build)), self.secrets.masked)
        return NodeCommand(argv=safe.argv, env=safe.env)

    def _scrubbed(self, finding: Finding) -> Finding:
        """Its remedies are for `--fix` alone, and may hold the file's own text."""
        texts = {"message": self.secrets.scrubbed(finding.message), "fix": self.secrets.scrubbed(finding.fix)}
        return finding.model_copy(update={**texts, "remedies": ()})


def quoted(span: Span, source: Source, secrets: Secrets) -> Quote:
    start, end = source.offsets(span)
    line_start, line_end = source.offsets(source.line_span(span.line, indented=True))
    first, last = max(line_start, start - _QUOTED), min(line_end, start + _QUOTED)
    ranges = secrets.ranges(source.text)
    near = ranges[bisect.bisect(ranges, first, key=lambda at: at[1]) : bisect.bisect(ranges, (last, last))]

    def piece(low: int, high: int) -> str:
        inside = [(max(a, low) - low, min(b, high) - low) for a, b in near if a < high and b > low]
        return blanked(source.text[low:high], inside)

    middle = min(max(start, end), last)
    before, marked, after = piece(first, min(start, last)), piece(start, middle), piece(max(start, middle), last)
    if marked.startswith(REDACTED):  # one secret that the span's edge cuts in two
        before = before.removesuffix(REDACTED)
    if marked.endswith(REDACTED):
        after = after.removeprefix(REDACTED)
    return Quote(before, marked, after)
