"""The answer of `validate` for the terminal."""

from collections import Counter
from collections.abc import Iterator

from gpu_advisor.kernels.sizes import show_bytes
from gpu_advisor.plan import Plan
from gpu_advisor.report import Answer, Report
from gpu_advisor.rules.assessment import Finding
from gpu_advisor.writers.finding_text import findings_text
from gpu_advisor.writers.plan_text import figures, heading, subject
from gpu_advisor.writers.terminal import paragraph


def report_text(report: Report, *, verbose: bool = False) -> str:
    if len(report.servers) > 1:
        return "\n\n".join([*_several(report, verbose=verbose), heading(report.verdict, tally(report))])
    (answer,) = report.servers
    plan = answer.plan
    blocks = [heading(plan.verdict, subject(plan)), *findings_text(plan.findings, report.quotes), *_silenced(answer)]
    return "\n\n".join([*blocks, *(["\n".join(figures(plan, verbose=verbose))] if isinstance(plan, Plan) else [])])


def tally(report: Report) -> str:
    verdicts = Counter(answer.plan.verdict for answer in report.servers)
    counts = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
    return f"{len(report.servers)} server{'s' * (len(report.servers) != 1)} ({counts})"


def _several(report: Report, *, verbose: bool) -> Iterator[str]:
    """Each server's figures in a line. What holds for several of them in one place is shown once."""
    shown: set[Finding] = set()
    for answer in report.servers:
        plan = answer.plan
        title = heading(plan.verdict, f"{answer.name} ({answer.file}:{answer.line}): {subject(plan)}")
        if isinstance(plan, Plan):
            title = "\n".join([title, *(figures(plan, verbose=True) if verbose else [paragraph(_figures(plan), "  ")])])
        yield title
        new = [finding for finding in plan.findings if finding not in shown]
        shown.update(finding for finding in new if finding.span or finding.severity == "note")
        yield from findings_text(new, report.quotes)
        yield from _silenced(answer)


def _figures(plan: Plan) -> str:
    memory = plan.memory
    total, left = (
        sum(one.total_bytes for one in memory.devices),
        min((one.free_bytes for one in memory.devices), default=0),
    )
    text = f"Takes {show_bytes(total)} of GPU memory ({memory.basis}) for {memory.kv_tokens:,} cached tokens"
    text += f", and leaves {show_bytes(left)}" if left > 0 else ""
    return text + (
        f"; decodes {plan.speed.decode_tokens_per_s:,.1f} tokens/s ({plan.speed.basis})." if plan.speed else "."
    )


def _silenced(answer: Answer) -> Iterator[str]:
    if codes := dict.fromkeys(finding.code for finding in answer.silenced):
        yield paragraph(f"Silenced by comments: {', '.join(codes)}.", indent=2)
