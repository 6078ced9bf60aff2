"""A command that is written as a list, one word an item."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from gpu_advisor.readers.configs import faults, unshelled
from gpu_advisor.readers.configs.config import Replacement
from gpu_advisor.readers.configs.processes.process import SHELLS, program_name
from gpu_advisor.readers.configs.text import Text
from gpu_advisor.readers.configs.trees import edits
from gpu_advisor.readers.configs.trees.node import Node
from gpu_advisor.rules.assessment import Finding
from gpu_advisor.rules.changes import Change, RemoveFlag, SetFlag
from gpu_advisor.rules.launch import Word

_JOINED = re.compile(r"--?[A-Za-z][\w.-]*(=\S*\s+-|\s+\S)")
_SEVERAL = re.compile(r"\S\s+--[A-Za-z]")


class Item(NamedTuple):
    parent: Node
    node: Node
    value: Text
    """With its variables expanded."""


def items(node: Node, expand: Callable[[Node], Text] = lambda item: item.traced) -> list[Item]:
    return [Item(node, item, expand(item)) for item in node.items]


def parted(listed: Sequence[Item], findings: list[Finding], after: Sequence[Text] = ()) -> Iterator[Text]:
    """The words, with those that share an item by mistake taken apart. What follows a shell's -c is its own affair."""
    before, in_shell = after[-1].chars if after else "", any(program_name(word) in SHELLS for word in after)
    for item in listed:
        chars = item.value.chars
        is_value = before.startswith("-") and "=" not in before
        joined = (_JOINED.match(chars) and not before.endswith("args")) or (not is_value and _SEVERAL.search(chars))
        if joined and not in_shell:
            findings.append(_joined(item, unshelled.split(item.node.traced, [])))
            yield from unshelled.split(item.value, [])
        else:
            yield item.value
        in_shell |= program_name(item.value) in SHELLS
        before = chars


def _joined(item: Item, words: Sequence[Text]) -> Finding:
    first, *rest = [word.chars for word in words] or [""]
    added = edits.inserted(item.parent, item.parent.items.index(item.node) + 1, rest)
    rewrites = [*(edits.replaced(item.node, first) or ()), *(added or ())] if rest else []
    message = "this item holds several words, and reaches the server as one"
    return faults.joined_argument(message, "give each word an item of its own", item.node.span, *rewrites)


def edit(listed: Sequence[Item], last: Word, change: Change) -> edits.Edit:
    """`last` is the server's last word: a new flag is this list's only if that is."""
    if isinstance(change, RemoveFlag) and (found := _holding(listed, change.words)):
        return _without(found)
    if not isinstance(change, SetFlag):
        return None
    new = [change.flag, *change.values]
    if not change.replaces:
        if not listed or listed[-1].value.span != last.span:
            return None
        attached = len(new) == 2 and _prefers_equals(listed)
        return _after(listed[-1], ["=".join(new)] if attached else new)
    if not (found := _holding(listed, change.replaces)):
        return None
    if len(found) == 1 and len(new) == 2 and "=" in found[0].value.chars:
        return _attached(found[0], *new)
    kept = [part for item, chars in zip(found, new, strict=False) for part in rewritten(item.node, item.value, chars)]
    rest = _after(found[-1], new[len(found) :]) if len(new) > len(found) else _without(found[len(new) :])
    return None if rest is None else kept + rest


def rewritten(node: Node, value: Text, chars: str) -> list[Replacement]:
    """Where the value is written, which for a variable is elsewhere, or else the whole of the node."""
    if chars == value.chars:
        return []
    run, own = value.extent, node.traced.extent
    whole = run and own and run[1:4] == own[1:4]
    if run and run.source and value.known and not whole and (spelling := edits.within(run, chars)):
        return [spelling]
    return edits.replaced(node, chars) or []


def _attached(item: Item, flag: str, value: str) -> list[Replacement]:
    name = item.value.chars.partition("=")[0]
    run = item.value[len(name) + 1 :].extent
    if name == flag and run and item.value.known and (spelling := edits.within(run, value)):
        return [spelling]
    return edits.replaced(item.node, f"{flag}={value}") or []


def _prefers_equals(listed: Sequence[Item]) -> bool:
    flags = [item.value.chars for item in listed if item.value.chars.startswith("--")]
    return 2 * sum("=" in flag for flag in flags) > len(flags)


def _holding(listed: Sequence[Item], words: Sequence[Word]) -> list[Item]:
    """Two items that use one variable have one span, so each word is sought after the one before it."""
    spans, found, start = [item.value.span for item in listed], [], 0
    for word in words:
        if word.span not in spans[start:]:
            return []
        start = spans.index(word.span, start) + 1
        found.append(listed[start - 1])
    return found


def _after(item: Item, words: Sequence[str]) -> edits.Edit:
    return edits.inserted(item.parent, item.parent.items.index(item.node) + 1, words)


def _without(found: Sequence[Item]) -> edits.Edit:
    parents = dict.fromkeys(item.parent for item in found)
    made = (edits.without(parent, [item.node for item in found if item.parent is parent]) for parent in parents)
    return [part for one in made for part in one or ()]
