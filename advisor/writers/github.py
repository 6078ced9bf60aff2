"""Findings as GitHub Actions' workflow commands, which it shows beside the lines of a pull request."""

import hashlib
from collections.abc import Iterator

from gpu_advisor.report import Report
from gpu_advisor.writers.report_text import tally
from gpu_advisor.writers.terminal import printable

_LEVELS = {"error": "error", "warning": "warning", "note": "notice"}


def annotations(report: Report) -> str:
    return "\n".join([*dict.fromkeys(_commands(report)), f"{report.verdict}: {tally(report)}"])


def annotation(level: str, lines: list[str], **properties: object) -> str:
    listed = (
        f"{key}={_escaped(str(value)).replace(':', '%3A').replace(',', '%2C')}" for key, value in properties.items()
    )
    return f"::{level} {','.join(listed)}::{'%0A'.join(map(_escaped, lines))}"


def _commands(report: Report) -> Iterator[str]:
    for answer in report.servers:
        for finding in answer.plan.findings:
            place: dict[str, object] = {"file": answer.file, "line": answer.line}
            if span := finding.span:
                place = {"file": span.file, "line": span.line, "col": span.column}
                if (quote := report.quotes.get(span)) and len(quote.marked) == span.length:
                    place["endColumn"] = span.column + max(0, span.length - 1)
            lines = [finding.message, *([f"fix: {finding.fix}"] if finding.fix else [])]
            yield annotation(_LEVELS[finding.severity], lines, **place, title=finding.code)


def _escaped(text: str) -> str:
    return printable(text).replace("%", "%25")


def verbatim(text: str) -> str:
    """So that the runner takes no line of a user's file for one of its commands."""
    token = hashlib.sha256(text.encode()).hexdigest()[:16]
    return f"::stop-commands::{token}\n{text}\n::{token}::"
