"""Builds the tree from libyaml's events, so that a file which would grow without bound is refused as it is read."""

import copy
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import yaml

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.probes.lookalikes import stray_at
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.readers.configs.trees.node import Entry, Node, refusal

MAX_DEPTH = 100
MAX_DOCUMENTS = 2000
MAX_VALUES = 100_000
"""In a file, with its aliases expanded."""
MAX_REPEATED = 2_000_000
"""The characters that a file's aliases stand for."""

_TOO_DEEP = f"values are nested over {MAX_DEPTH} deep"
_WAY_OUT = "give only the part that starts the servers"
_PROPERTIES = re.compile(r"(?:[&!][^\s,\]}]*(?:\s+(?:#.*\s+)*)?)*")
_OPENING = (yaml.MappingStartEvent, yaml.SequenceStartEvent)
_CLOSING = (yaml.MappingEndEvent, yaml.SequenceEndEvent)


class Document(NamedTuple):
    root: Node
    duplicates: tuple[tuple[Entry, Entry], ...]
    """Each key that a map has twice, the earlier first. The tree keeps the later."""


class Size(NamedTuple):
    values: int
    characters: int
    depth: int


@dataclass
class _Open:
    node: Node
    anchor: str | None
    before: Size
    children: list[Node] = field(default_factory=list)
    depth: int = 0


def documents(source: Source) -> Iterator[Document]:
    try:
        for number, document in enumerate(_Composer(source).documents()):
            if number == MAX_DOCUMENTS:
                raise AdvisorError(f"{source.name} holds over {MAX_DOCUMENTS:,} documents: {_WAY_OUT}")
            yield document
    except yaml.MarkedYAMLError as error:
        offset = error.problem_mark.index if error.problem_mark else 0
        stray = (
            "a tab"
            if source.text.startswith("\t", offset) or "tab char" in str(error)
            else stray_at(source.text, offset)
        )
        advice = f"the line has {stray}, so retype it" if stray else "check its indentation and quotes"
        why = f"this is not YAML ({error.problem}): {advice}"
        too_deep = "nesting depth" in str(error.problem)  # libyaml looks ahead, and has a limit of its own
        raise refusal(source.span(offset, offset), f"{_TOO_DEEP}: {_WAY_OUT}" if too_deep else why) from None
    except (yaml.YAMLError, UnicodeError):
        raise AdvisorError(f"{source.name} holds a character that YAML does not allow: save it as UTF-8 text") from None


class _Composer:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.open: list[_Open] = []
        self.anchors: dict[str, tuple[Node, Size]] = {}
        self.duplicates: list[tuple[Entry, Entry]] = []
        self.values = self.characters = self.repeated = 0

    def documents(self) -> Iterator[Document]:
        for event in yaml.parse(self.source.text, yaml.CSafeLoader):
            kind = type(event)
            if kind is yaml.ScalarEvent:
                node = self._scalar(event)
            elif kind in _OPENING:
                self._open(event)
                continue
            elif kind in _CLOSING:
                node = self._close(event)
            elif kind is yaml.AliasEvent:
                node = self._alias(event)
            else:
                continue
            self.values += 1
            if self.values > MAX_VALUES:
                raise self._refusal(node.written[0], f"the file is or expands to over {MAX_VALUES:,} values")
            if self.open:
                self.open[-1].children.append(node)
            else:
                yield Document(node, tuple(self.duplicates))
                self.anchors, self.duplicates = {}, []

    def _refusal(self, offset: int, why: str) -> AdvisorError:
        return refusal(self.source.span(offset, offset), f"{why}: {_WAY_OUT}")

    def _start(self, event: Any) -> int:
        start: int = event.start_mark.index
        if not (event.anchor or event.tag):
            return start
        return min(_PROPERTIES.match(self.source.text, start).end(), event.end_mark.index)  # type: ignore[union-attr]

    def _scalar(self, event: Any) -> Node:
        start, end, style = self._start(event), event.end_mark.index, event.style or ""
        if style in ("|", ">"):
            end = start + len(self.source.text[start:end].rstrip())
        in_flow = bool(self.open and self.open[-1].node.style)
        node = Node(self.source, "scalar", start, end, event.value, style, event.tag, in_flow)
        node.written = (event.start_mark.index, end)
        self.characters += len(node.text)
        if event.anchor:
            self.anchors[event.anchor] = node, Size(0, len(node.text), 0)
        return node

    def _open(self, event: Any) -> None:
        kind = "map" if type(event) is yaml.MappingStartEvent else "list"
        start, style = self._start(event), "flow" if event.flow_style else ""
        node = Node(self.source, kind, start, start, "", style, event.tag)  # type: ignore[arg-type]
        node.written = (event.start_mark.index, start)
        self._nest(1, start)
        self.open.append(_Open(node, event.anchor, Size(self.values, self.characters, 0)))

    def _nest(self, depth: int, offset: int) -> None:
        if len(self.open) + depth > MAX_DEPTH:
            raise self._refusal(offset, _TOO_DEEP)
        if self.open:
            self.open[-1].depth = max(self.open[-1].depth, depth)

    def _close(self, event: Any) -> Node:
        last = self.open.pop()
        node = last.node
        node.end = event.end_mark.index if node.style or not last.children else last.children[-1].written[1]
        node.written = (node.written[0], node.end)
        if node.kind == "list":
            node.items = last.children
        else:
            node.entries = self._entries(last.children)
        self._nest(last.depth + 1, node.start)
        if last.anchor:
            size = Size(self.values - last.before.values, self.characters - last.before.characters, last.depth + 1)
            self.anchors[last.anchor] = node, size
        return node

    def _entries(self, children: list[Node]) -> dict[str, Entry]:
        merged, own = dict[str, Entry](), dict[str, Entry]()
        for entry in map(Entry, children[::2], children[1::2]):
            key, value = entry
            if key.text == "<<" and not key.style:
                for base in reversed(value.items or [value]):  # of several, the first wins
                    merged |= base.entries
                continue
            if key.text in own and key.kind == "scalar":
                self.duplicates.append((own[key.text], entry))
            own[key.text] = entry
        return merged | own if merged else own

    def _alias(self, event: Any) -> Node:
        start = event.start_mark.index
        if event.anchor not in self.anchors:
            raise refusal(self.source.span(start, start), "this alias names no anchor that ends above it: add one")
        original, size = self.anchors[event.anchor]
        self._nest(size.depth, start)
        self.values += size.values
        self.characters += size.characters
        self.repeated += size.characters + size.values
        if self.repeated > MAX_REPEATED:
            raise self._refusal(start, f"aliases expand to over {MAX_REPEATED:,} characters")
        node = copy.copy(original)
        node.written = (start, event.end_mark.index)
        return node
