"""Shell scripts, one for each server and node."""

import re
import shlex
from collections.abc import Sequence
from pathlib import PurePosixPath

from gpu_advisor.plan import Plan
from gpu_advisor.rules.engine import Engine
from gpu_advisor.rules.engines import engine_named
from gpu_advisor.rules.launch import DROP_IN
from gpu_advisor.writers import preload
from gpu_advisor.writers.service import Service, services_of, slug
from gpu_advisor.writers.templating import render


def flag_groups(arguments: Sequence[str]) -> list[list[str]]:
    """Each flag with its values. The first group, which may be empty, holds the words before any flag."""
    groups: list[list[str]] = [[]]
    for word in arguments:
        if re.match(r"--?[A-Za-z]", word) and (word, groups) != ("-m", [[]]):  # as in python -m
            groups.append([])
        groups[-1].append(word)
    return groups


def script_name(node: int, stem: str = "run") -> str:
    return f"{stem}-node{node}.sh" if node else f"{stem}.sh"


def shell_scripts(plan: Plan) -> dict[str, bytes]:
    assert plan.deployment
    return {script_name(service.node): script(service).encode() for service in services_of(plan, plan.deployment)}


def script(service: Service) -> str:
    engine, (program, *arguments) = engine_named(service.engine), service.argv
    groups = [list(map(shlex.quote, group)) for group in flag_groups(arguments)]
    # Only the first such word is the model: a later one may be the name that it is served under.
    model = shlex.quote(service.model or "")
    if naming := next((group for group in groups if service.model and model in group), None):
        naming[naming.index(model)] = '"$model"'
    texts = " ".join([*service.argv, *service.env.values(), service.model or "", *service.modelfile])
    variable = re.sub(r"\W", "_", PurePosixPath(program).name, flags=re.ASCII).upper()
    is_plain = bool(re.fullmatch(r"[\w./+-]+", program, re.ASCII))
    return render(
        engine.script if service.model else Engine.script,
        server=service,
        names_model=bool(naming),
        program_variable=variable,
        is_plain=is_plain,
        executable=f"${{{variable}:-{program if is_plain else '$program'}}}",
        slug=slug(service.title, "."),
        lines=[" ".join(group) for group in groups],
        preload=preload,
        drop_in_name=DROP_IN,
        preloads=preload.preloads(service.env),
        has_literals=bool(re.search(r"[$`\\~]|[^ -~]", texts) or re.search("['\"]", service.model or "")),
    )
