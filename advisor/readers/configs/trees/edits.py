"""Changes to lists and maps, written in the layout that each already has."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from gpu_advisor.readers.configs.config import Replacement
from gpu_advisor.readers.configs.lines import line_after, newline, whole_line
from gpu_advisor.readers.configs.text import Run
from gpu_advisor.readers.configs.trees.node import Node, spelled

Data: TypeAlias = str | int | float | bool | Sequence["Data"] | Mapping[str, "Data"]
Edit = list[Replacement] | None

_JSON = '"'
_PLAIN = re.compile(r"[\w./+=-]+(:[\w./+=-]+)*", re.ASCII)


def replaced(node: Node, value: Data) -> Edit:
    """Where the node is written, be that under an anchor."""
    quote = node.style if node.style in ("'", '"') else ""
    gap = " " if node.start == node.end else ""  # a key with no value
    return [Replacement(node.span, gap + _inline(value, flow=node.in_flow or bool(node.style == "flow"), quote=quote))]


def within(run: Run, chars: str) -> Replacement | None:
    """For a stretch of a value, if the new text means itself to every quoting, splitting and substitution."""
    if not run.source or not _PLAIN.fullmatch(chars):
        return None
    before, after = run.source.text[max(0, run.start - 2) : run.start], run.source.text[run.end : run.end + 1]
    is_bare_string = before == ": " and not after.strip() and spelled(run.chars) == run.chars
    return Replacement(run.source.span(run.start, run.end), spelled(chars) if is_bare_string else chars)


def with_value(node: Node, path: Sequence[str], value: Data) -> Edit:
    """Sets a key under a map, and makes the maps that lead to it."""
    key, *rest = path
    if rest and node[key].kind == "map":
        return with_value(node[key], rest, value)
    for name in reversed(rest):
        value = {name: value}
    if key in node and (node[key].kind == "scalar" or node[key].style):
        return replaced(node[key], value)
    if key in node or node.kind != "map":
        return None
    if node.style:
        quote = next((entry.key.style for entry in node.entries.values()), "")
        return _added_in_flow(node, _slots(node), [f"{spelled(key, quote=quote)}: {_inline(value, quote=quote)}"])
    return _added_lines(node, node.end, _block({key: value}), _column(node, node.start))


def with_items(node: Node, path: Sequence[str], values: Sequence[Data]) -> Edit:
    """Adds to the list under a map, or makes it."""
    found = node.at(".".join(path))
    return inserted(found, len(found.items), values) if found.kind == "list" else with_value(node, path, values)


def inserted(node: Node, index: int, values: Sequence[Data]) -> Edit:
    """Into a list, after its first `index` items. That is at least one, unless it has none."""
    quotes = {item.style for item in node.items if item.text.startswith("-")} or {item.style for item in node.items}
    quote = quotes.pop() if quotes in ({"'"}, {'"'}) else ""
    if node.style:
        quote = quote if node.items else '"'
        return _added_in_flow(node, _slots(node)[:index], [_inline(value, quote=quote) for value in values])
    return _added_lines(node, node.items[index - 1].written[1], _block(values, quote), _column(node, _dash(node)))


def without(node: Node, removed: Sequence[Node]) -> Edit:
    """Takes items out of a list, or values with their keys out of a map. Comments stay."""
    slots, text = _slots(node), node.source.text
    ends = {item.written[1] for item in removed}
    gone = [index for index, slot in enumerate(slots) if slot[1] in ends]
    if len(gone) != len(ends):  # it came by <<
        return None
    if node.style:
        return [Replacement(node.source.span(*cut), "") for cut in _cuts_in_flow(text, slots, gone)]
    edit = []
    for index in gone:
        start, end = slots[index]
        start = text.rfind("-", 0, start) if node.kind == "list" else start
        if len(gone) == len(slots) and index == gone[0] and "<<" not in text[node.start : start]:
            indent = "  " * (node.kind == "list" and _is_flush(node))
            edit.append(Replacement(node.source.span(start, end), indent + ("[]" if node.kind == "list" else "{}")))
        else:
            edit.append(Replacement(whole_line(node.source, start, end), ""))
    return edit


def together(inner: Edit, outer: Edit) -> Edit:
    """Two additions may fall on one spot, where the one that is deeper in the tree must come first."""
    if not inner or not outer:
        return None
    if inner[-1].span != outer[0].span:
        return inner + outer
    return [*inner[:-1], Replacement(outer[0].span, inner[-1].text + outer[0].text), *outer[1:]]


def data_of(node: Node) -> Data:
    """For a copy of it."""
    if node.kind == "scalar":
        return int(node.text) if node.type == "number" and re.fullmatch(r"[0-9]{1,18}", node.text) else node.text
    return [*map(data_of, node.items)] if node.items else {key: data_of(own.value) for key, own in node.entries.items()}


def _slots(node: Node) -> list[tuple[int, int]]:
    """Where each of its own items or entries is written."""
    pairs = ((key.written[0], value.written[1]) for key, value in node.entries.values())
    return [item.written for item in node.items] or sorted(pair for pair in pairs if pair[0] >= node.start)


def _cuts_in_flow(text: str, slots: list[tuple[int, int]], gone: list[int]) -> list[tuple[int, int]]:
    """Each goes with the comma after it, and the last ones with the comma before."""
    last_kept = max((index for index in range(len(slots)) if index not in gone), default=-1)
    cuts = []
    for index in gone:
        start, end = slots[index]
        if index < last_kept or not index:
            comma = re.compile(r"(\s*,)?" + r"\s*" * (index < last_kept)).match(text, end)
            cuts.append((start, comma.end() if comma else end))
        else:
            before = max(slots[index - 1][1], cuts[-1][1] if cuts else 0)
            if "#" in text[before:start]:
                comma = re.compile(r"(\s*,)?").match(text, end)
                cuts.append((start, comma.end() if comma else end))
            else:
                cuts.append((before, end))
    return cuts


def _added_in_flow(node: Node, before: list[tuple[int, int]], texts: list[str]) -> Edit:
    if not before:
        more = ", " if node.source.text[node.start + 1 : node.end - 1].strip() else ""
        return [Replacement(node.source.span(node.start + 1, node.start + 1), ", ".join(texts) + more)]
    start, end = before[-1]
    lead = node.source.text[node.source.text.rfind("\n", 0, start) + 1 : start]
    comma = ", " if lead.strip() else f",{newline(node.source)}{lead}"
    return [Replacement(node.source.span(end, end), "".join(comma + text for text in texts))]


def _added_lines(node: Node, after: int, lines: list[str], indent: int) -> Edit:
    return [line_after(node.source, after, (" " * indent + line for line in lines))]


def _dash(node: Node) -> int:
    return node.source.text.rfind("-", 0, node.items[0].written[0])


def _is_flush(node: Node) -> bool:
    """Whether a list's dashes may stand right under its key."""
    text, column = node.source.text, _column(node, _dash(node))
    key = text.rfind(":", 0, _dash(node))
    line = text[text.rfind("\n", 0, key) + 1 : key]
    return len(line) - len(line.lstrip(" -")) >= column


def _column(node: Node, offset: int) -> int:
    return offset - node.source.text.rfind("\n", 0, offset) - 1


def _block(value: Data, quote: str = "") -> list[str]:
    if isinstance(value, Mapping):
        lines = []
        for key, inner in value.items():
            nested = isinstance(inner, Mapping | list | tuple)
            first, *rest = ["", *_block(inner)] if nested else [" " + _inline(inner, flow=False)]
            lines += [f"{spelled(key)}:{first}", *(f"  {line}" for line in rest)]
        return lines
    if isinstance(value, list | tuple):
        blocks = (_block(item, quote) for item in value)
        return [("  " if number else "- ") + line for block in blocks for number, line in enumerate(block)]
    return [_inline(value, flow=False, quote=quote)]


def _inline(value: Data, *, flow: bool = True, quote: str = "") -> str:
    """A list or a map is written as JSON, which suits both kinds of file."""
    if isinstance(value, Mapping):
        return (
            "{"
            + ", ".join(f"{_inline(key, quote=_JSON)}: {_inline(own, quote=_JSON)}" for key, own in value.items())
            + "}"
        )
    if isinstance(value, list | tuple):
        return "[" + ", ".join(_inline(item, quote=_JSON) for item in value) + "]"
    return spelled(value, flow=flow, quote=quote) if isinstance(value, str) else json.dumps(value)
