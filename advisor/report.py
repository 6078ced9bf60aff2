"""The answer of `validate` for files: a plan for each of their servers, and the lines that the findings point at."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gpu_advisor.plan import Outline, Plan
from gpu_advisor.rules.assessment import Finding, Verdict, verdict_of
from gpu_advisor.rules.launch import Span


class Quote(NamedTuple):
    """A span's first line, without its secrets. The ends of a long one are left out."""

    before: str
    marked: str
    after: str


class Answer(NamedTuple):
    name: str
    file: str
    line: int
    plan: Plan | Outline
    silenced: tuple[Finding, ...] = ()

    def summary(self) -> dict[str, object]:
        silenced = [finding.model_dump(mode="json") for finding in self.silenced]
        return self.plan.summary() | {"name": self.name, "file": self.file, "line": self.line, "silenced": silenced}


@dataclass(frozen=True)
class Report:
    """An answer for each server of a config."""

    servers: tuple[Answer, ...]
    quotes: Mapping[Span, Quote] = field(default_factory=dict)

    @staticmethod
    def joined(reports: Sequence["Report"]) -> "Report":
        quotes = {span: quote for report in reports for span, quote in report.quotes.items()}
        return Report(tuple(answer for report in reports for answer in report.servers), quotes)

    @property
    def findings(self) -> list[Finding]:
        return [finding for answer in self.servers for finding in answer.plan.findings]

    @property
    def verdict(self) -> Verdict:
        """The worst."""
        return verdict_of(self.findings)

    def summary(self) -> dict[str, object]:
        servers = [answer.summary() for answer in self.servers]
        return servers[0] if len(servers) == 1 else {"schema": 1, "verdict": self.verdict, "servers": servers}

    def summary_json(self) -> str:
        return json.dumps(self.summary(), indent=2)
