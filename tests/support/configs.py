"""Short ways to validate a file's text."""

from pathlib import Path

from gpu_advisor import api
from gpu_advisor.writers.github import annotations
from gpu_advisor.writers.report_text import report_text

SAMPLES = {
    path.name: path.read_text("utf-8") for path in sorted((Path(__file__).parents[1] / "advisor/samples").iterdir())
}
"""One that passes in each format. SECRET stands wherever the format may hold one."""


def report(text, gpu=None, model=None, name="<stdin>"):
    return api.validate_config(api.Source(name, text), machine=api.Machine(gpu), model=model and api.read_model(model))


def verdicts(found):
    return [answer.plan.verdict for answer in found.servers]


def problems(found):
    return [finding.code for finding in found.findings if finding.severity != "note"]


def everything_shown(found):
    saved = (answer.plan.model_dump_json() for answer in found.servers)
    return "\n".join([report_text(found), annotations(found), found.summary_json(), *saved])
