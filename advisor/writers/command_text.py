"""A plan's command, ready to paste, and what its user must know to run it."""

import os
import shlex
from collections.abc import Iterator

from gpu_advisor.plan import NodeCommand, Plan
from gpu_advisor.rules.engines import engine_named
from gpu_advisor.writers.preload import FOLDER
from gpu_advisor.writers.script import flag_groups, script_name


def command_lines(command: NodeCommand, width: int) -> list[list[str]]:
    """The pieces of each line, to be joined by spaces. A flag is one piece with its values."""
    program, (first, *groups) = command.argv[0], flag_groups(command.argv[1:])
    pieces = [f"{name}={_quoted(value)}" for name, value in command.env.items()]
    pieces += [" ".join(map(_quoted, group)) for group in ([program, *first], *groups)]
    lines = [pieces[:1]]
    for piece in pieces[1:]:
        if len(" ".join([*lines[-1], piece, "\\"])) > width:
            lines[-1][-1] += " \\"
            lines.append([" "])
        lines[-1].append(piece)
    return lines


def _quoted(word: str) -> str:
    """What a terminal would obey, or a clipboard change, is written as the shell's own escapes."""
    if word.isprintable():
        return shlex.quote(word)
    plain = (c if c.isprintable() and c not in "'\\" else "".join(f"\\{b:03o}" for b in os.fsencode(c)) for c in word)
    return f"$'{''.join(plain)}'"


def remarks(plan: Plan) -> Iterator[str]:
    launch, engine = plan.launch, engine_named(plan.launch.engine)
    if not plan.model.path and (name := engine.model_of(launch.launch())):
        yield f"{name} stands for your copy of the model."
    if plan.deployment and plan.deployment.api_key_file and (engine.key_variable or engine.key_flag):
        yield f"This command has no API key: {script_name(0)}, under --out, reads it from its file."
    if plan.drop_in and plan.drop_in.in_use:
        yield f"LD_LIBRARY_PATH must hold the {FOLDER}/ that --out writes: {script_name(0)} sees to that."
    if engine.usage:
        yield engine.usage


def parameters(plan: Plan) -> list[str]:
    return [f"PARAMETER {name} {value}" for name, value in plan.launch.options.items()]


def other_nodes(plan: Plan) -> str:
    """The second node's command, as what it changes. The later ones differ from it only in their rank."""
    if not (others := plan.launch.other_nodes) or not plan.deployment:
        return ""
    first = flag_groups(plan.launch.argv[1:])
    changes = " ".join(shlex.join(group) for group in flag_groups(others[0].argv[1:]) if group not in first)
    text = f"That is node 0, which the others reach at {plan.deployment.head_address} (--head-address). "
    return (
        f"{text}Node 1 runs the same with {changes}{', and so on' * (len(others) > 1)}: --out writes {script_name(1)}."
    )
