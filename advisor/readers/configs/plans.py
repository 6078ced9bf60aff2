"""Our own plan.json."""

import json
import re
from dataclasses import replace
from pathlib import Path

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.plan import Plan
from gpu_advisor.probes import store
from gpu_advisor.probes.lookalikes import plain
from gpu_advisor.readers.configs.config import Config, Server
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.rules.engines import ENGINES
from gpu_advisor.rules.launch import Given, Word

_REMEDY = "make it again with `gpu-advisor recommend --out`"


def is_plan(source: Source) -> bool:
    """Even one that is no longer JSON, so that the message can say why."""
    text = plain(source.text[:400])
    return bool(re.match(r"\s*(//.*\s*)*\{", text)) and all(
        re.search(rf"{key}[\"\u201d]", source.text) for key in ("schema", "verdict")
    )


def plan_in(source: Source) -> Plan:
    plan = store.load(Plan, Path(source.name), _REMEDY, source.text)
    if (engine := plan.launch.engine) not in ENGINES:
        raise AdvisorError(f"{source.name} is for the engine {engine!r}, which this gpu-advisor has no rules for")
    return plan


def _split_factor(plan: Plan, source: Source) -> Given[int] | None:
    """One that a flag sets is checked as that flag, and the drop-in has one for each length."""
    choice = plan.choices and plan.choices.split_factor
    if not choice or choice.applied_by != "emitted-only" or not isinstance(splits := choice.value, int) or splits < 1:
        return None
    found = re.search(r'"split_factor":\s*\{\s*"value":\s*([0-9]+)', source.text)
    return Given(splits, source.span(*found.span(1)) if found else None)


def config_of(plan: Plan, source: Source) -> Config:
    """Each word has its place in the source, if that is the plan's own text."""
    launch, position = replace(plan.launch.launch(), split_factor=_split_factor(plan, source)), 0

    def placed(word: Word, key: str | None = None) -> Word:
        nonlocal position
        lead = rf'"{re.escape(key)}":\s*' if key else ""
        pattern = re.compile(f"{lead}({re.escape(json.dumps(word.text, ensure_ascii=False))})")
        if not (found := pattern.search(source.text, 0 if key else position)):
            return word
        position = found.end()
        return word._replace(span=source.span(*found.span(1)))

    argv = tuple(map(placed, launch.argv))
    env, options = ({name: placed(word, name) for name, word in each.items()} for each in (launch.env, launch.options))
    server = Server(name=launch.program, launch=replace(launch, argv=argv, env=env, options=options), lines=range(1, 2))
    return Config((server,))
