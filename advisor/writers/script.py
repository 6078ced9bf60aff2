"""A plan as shell scripts, one for each node."""

import re
import shlex
from collections.abc import Sequence

from gpu_advisor.plan import NodeCommand, Plan
from gpu_advisor.rules.choices import CHOICE_NAMES
from gpu_advisor.rules.engines import engine_named
from gpu_advisor.writers import preload
from gpu_advisor.writers.templating import render


def flag_groups(arguments: Sequence[str]) -> list[list[str]]:
    """Each flag with its values. The first group, which may be empty, holds the words before any flag."""
    groups: list[list[str]] = [[]]
    for word in arguments:
        if re.match(r"--?[A-Za-z]", word) and (word, groups) != ("-m", [[]]):  # as in python -m
            groups.append([])
        groups[-1].append(word)
    return groups


def script_name(node: int) -> str:
    return f"run-node{node}.sh" if node else "run.sh"


def shell_scripts(plan: Plan) -> dict[str, bytes]:
    commands = (plan.launch, *plan.launch.other_nodes)
    return {script_name(node): _script(plan, node, command).encode() for node, command in enumerate(commands)}


def _script(plan: Plan, node: int, command: NodeCommand) -> str:
    assert plan.choices
    assert plan.deployment
    engine = engine_named(plan.launch.engine)
    model = engine.model_of(plan.launch.launch()) or plan.model.path or f"{plan.model.name}.gguf"
    program, *arguments = command.argv
    lines = [" ".join(map(shlex.quote, group)) for group in flag_groups(arguments)]
    # Only the first such word is the model: a later one may be the name that it is served under.
    for number, group in enumerate(flag_groups(arguments)):
        if model in group:
            lines[number] = " ".join('"$model"' if word == model else shlex.quote(word) for word in group)
            break
    return render(
        engine.script,
        plan=plan,
        engine=engine,
        version=engine.releases.find(plan.launch.build.version).name,
        choices=[(CHOICE_NAMES[key], choice) for key, choice in plan.choices],
        node=node,
        command=command,
        program=program,
        program_variable=re.sub(r"\W", "_", program).upper(),
        model=model,
        slug=re.sub(r"[^a-z0-9.]+", "-", plan.model.name.lower())[:64].strip("-.") or "model",
        fetched=plan.model.path and plan.model.origin in ("hub", engine.name),  # the engine finds it by its name
        lines=lines,
        preload=preload,
        drop_in=preload.preloads(command.env),
        key_file=plan.deployment.api_key_file if engine.key_variable or engine.key_flag else None,
    )
