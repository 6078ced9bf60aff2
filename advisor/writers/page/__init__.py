"""A recommendation as one HTML page, which asks no network for anything."""

import base64
import hashlib
from importlib.resources import files

from gpu_advisor.plan import Plan
from gpu_advisor.rules.choices import CHOICE_NAMES
from gpu_advisor.writers import command_text, memory_text
from gpu_advisor.writers.page import figures, speeds, splits
from gpu_advisor.writers.plan_text import conditions, setting
from gpu_advisor.writers.templating import render

_COMMAND_WIDTH = 100
_VERDICTS = {
    "ok": "It starts, and runs as meant.",
    "degraded": "It starts, but does not run as meant.",
    "uncertain": "Something that cannot be known here could change the answer.",
    "fails": "It will not start.",
}


def page(plan: Plan) -> str:
    assert plan.choices
    assets = files("gpu_advisor.templates.page")
    style, script = ((assets / name).read_text("utf-8") for name in ("style.css", "copy.js"))
    commands = (plan.launch, *plan.launch.other_nodes)
    return render(
        "page/report.html.j2",
        plan=plan,
        style=style,
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        setting=setting(plan),
        meaning=_VERDICTS[plan.verdict],
        commands=[command_text.command_lines(command, _COMMAND_WIDTH) for command in commands],
        remarks=list(command_text.remarks(plan)),
        parameters=command_text.parameters(plan),
        conditions=conditions(plan.workload),
        cached=memory_text.cached(plan.memory),
        cards=figures.cards(plan.memory),
        host=f"{memory_text.host_use(plan)} {memory_text.holders(plan)}",
        speeds=speeds.speeds(plan),
        splits=splits.splits(plan),
        rates=figures.rates(plan.profile),
        choices=[(CHOICE_NAMES[key], choice) for key, choice in plan.choices],
    )
