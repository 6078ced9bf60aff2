"""A server's variables, as a map, a list or another file gives them."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from gpu_advisor.readers.configs.config import Replacement
from gpu_advisor.readers.configs.lines import whole_line
from gpu_advisor.readers.configs.text import Text
from gpu_advisor.readers.configs.trees import edits
from gpu_advisor.readers.configs.trees.arguments import rewritten
from gpu_advisor.readers.configs.trees.node import Node
from gpu_advisor.rules.changes import Change, SetVariable
from gpu_advisor.rules.launch import Launch


class Variable(NamedTuple):
    value: Text
    set: Callable[[str], edits.Edit] = lambda _: None
    remove: Callable[[], edits.Edit] = lambda: None


def held(parent: Node, entry: Node, node: Node, value: Text) -> Variable:
    """One whose value is a whole node. `entry` is what to take out of `parent` to remove it."""
    return Variable(value, lambda chars: rewritten(node, value, chars), lambda: edits.without(parent, [entry]))


def assigned(parent: Node, expand: Callable[[Node], Text]) -> Iterator[tuple[str, Variable | None]]:
    """From a list of NAME=VALUE. None for a name alone."""
    for node in parent.items:
        whole = expand(node)
        name, equals, _ = whole.chars.partition("=")
        yield name, _assigned(parent, node, name, whole[len(name) + 1 :]) if equals else None


def _assigned(parent: Node, node: Node, name: str, value: Text) -> Variable:
    def set_to(chars: str) -> edits.Edit:
        part = edits.within(value.extent, chars) if value.extent and value.known else None
        return [part] if part else edits.replaced(node, f"{name}={chars}")

    return Variable(value, set_to, lambda: edits.without(parent, [node]))


def on_line(line: Text, value: Text) -> Variable:
    """One of a file of NAME=VALUE lines."""

    def set_to(chars: str) -> edits.Edit:
        part = edits.within(value.extent, chars) if value.extent and value.known else None
        return [part] if part else None

    def remove() -> edits.Edit:
        run = line.extent
        return [Replacement(whole_line(run.source, run.start, run.end), "")] if run and run.source else None

    return Variable(value, set_to, remove)


def edit(
    variables: Mapping[str, Variable], add: Callable[[str, str], edits.Edit], launch: Launch, change: Change
) -> edits.Edit:
    """None for a variable that a script sets after these."""
    if not isinstance(change, SetVariable):
        return None
    own, seen = variables.get(change.name), launch.env.get(change.name)
    if own and seen and seen.span == own.value.span:
        if change.value is None:
            return own.remove()
        return own.set(change.value) or add(change.name, change.value)
    return None if change.value is None or (seen and seen.span) else add(change.name, change.value)
