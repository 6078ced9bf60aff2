"""A value of a YAML document. Asking one for what it lacks gives an empty answer, never an exception."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.readers.configs.lines import newline
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.readers.configs.text import Quote, Run, Text
from gpu_advisor.rules.launch import Span

Kind = Literal["missing", "scalar", "list", "map"]
Type = Literal["null", "boolean", "number", "string", "list", "map"]

MAX_LENGTH = 250_000
"""Of a command or a script, its macros expanded. Linux takes no argument of over 128 KiB."""

_TYPES: dict[Type, re.Pattern[str]] = {
    "null": re.compile(r"|~|null|Null|NULL"),
    "boolean": re.compile(r"true|True|TRUE|false|False|FALSE"),
    "number": re.compile(
        r"[-+]?(0x[0-9a-fA-F_]+|0o[0-7_]+|0b[01_]+|(\.[0-9][0-9_]*|[0-9][0-9_]*(\.[0-9_]*)?)([eE][-+]?[0-9]+)?)"
    ),
}
_NUMERIC = re.compile(r"[-+]?(\.?[0-9][-+0-9_.:eETZ ]*|0[xob]\w+|\.(?i:inf|nan))|=")
"""What some version of YAML takes for a number, a time or a date."""
_OLD_BOOLEAN = re.compile(r"yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF|[yYnN]")
_BLANK_ESCAPES = "tnvfrNLP_"
_LINE = r"[^\s{0}](?:[^\n\r\x85\u2028\u2029{0}]*[^\s{0}])?"
_ATOMS = {
    '"': re.compile(r"(?P<escape>\\(?:x..|u.{4}|U.{8}|.))|" + _LINE.format(r"\\"), re.DOTALL),
    "'": re.compile(r"(?P<escape>'')|" + _LINE.format("'")),
}
_PLAIN_ATOMS = re.compile(_LINE.format(""))
_BLANKS = re.compile(r"\s*")
_BLOCKS = ("|", ">")
_INDENT = re.compile(r"^( *)\S", re.MULTILINE)
_QUOTES: dict[str, Quote] = {
    '"': lambda chars: _double_quoted(chars)[1:-1],
    "'": lambda chars: chars.replace("'", "''"),
}
_ENDS_PLAIN = re.compile(r":(\s|$)|(^|\s)#|[^ \S]")
_STARTS_PLAIN = re.compile(r"[\w./$=+(]|-\S")


class Entry(NamedTuple):
    key: "Node"
    value: "Node"


@dataclass(slots=True, eq=False)
class Node:
    source: Source
    kind: Kind
    start: int = 0
    end: int = 0
    text: str = ""
    style: str = ""
    """A scalar's quote, | or >. For a collection in brackets, "flow"."""
    tag: str | None = None
    in_flow: bool = False
    items: Sequence["Node"] = ()
    entries: Mapping[str, Entry] = field(default_factory=dict)
    """Those that << brings are among them."""
    written: tuple[int, int] = (0, 0)
    """Where it stands in its parent: with its anchor, or only the alias that names it."""

    def __bool__(self) -> bool:
        return self.kind != "missing" and self.type != "null"

    def __getitem__(self, key: str) -> "Node":
        return entry.value if (entry := self.entries.get(key)) else Node(self.source, "missing", self.start, self.start)

    def __contains__(self, key: str) -> bool:
        return key in self.entries

    def at(self, path: str) -> "Node":
        node = self
        for key in path.split("."):
            node = node[key]
        return node

    @property
    def span(self) -> Span:
        return self.source.span(self.start, self.end)

    @property
    def type(self) -> Type:
        """By YAML 1.2, as Go's parser has it."""
        if self.kind != "scalar":
            return "null" if self.kind == "missing" else self.kind
        if self.style or self.tag == "tag:yaml.org,2002:str":
            return "string"
        return next((name for name, pattern in _TYPES.items() if pattern.fullmatch(self.text)), "string")

    @property
    def old_type(self) -> Type:
        """By YAML 1.1, as Kubernetes has it: on, off, yes and no are booleans."""
        return "boolean" if not (self.style or self.tag) and _OLD_BOOLEAN.fullmatch(self.text) else self.type

    @property
    def is_true(self) -> bool:
        return self.text.lower() in ("true", "yes", "on", "y")

    @property
    def traced(self) -> Text:
        """A scalar's text, each line and escape with its place."""
        start, end = self.inside
        if len(self.text) > MAX_LENGTH:
            raise too_long(self.span)
        if not self.text or self.source.text[start:end] == self.text:
            return Text((Run(self.text, self.source, start, start + len(self.text), self._quote),))
        return Text(tuple(self._runs(start, end, self._quote)))

    @property
    def inside(self) -> tuple[int, int]:
        """Without its quotes, or the first line of a block."""
        if self.style in _BLOCKS:
            return self.source.text.find("\n", self.start, self.end) + 1 or self.end, self.end
        return (self.start + 1, self.end - 1) if self.style in _ATOMS else (self.start, self.end)

    @property
    def _quote(self) -> Quote:
        if self.style in _BLOCKS:
            indent = _INDENT.search(self.source.text, *self.inside)
            return lambda chars: chars.replace("\n", newline(self.source) + (indent[1] if indent else ""))
        return _QUOTES.get(self.style, str)

    def _runs(self, position: int, end: int, quote: Quote) -> Iterator[Run]:
        """Folding and indentation change only blanks, so all else is met in the same order in the file and the text."""
        done = 0
        for atom in _ATOMS.get(self.style, _PLAIN_ATOMS).finditer(self.source.text, position, end):
            if atom.lastgroup and _is_blank(atom[0]):
                continue
            blanks = _BLANKS.match(self.text, done)[0]  # type: ignore[index]
            yield from self._blanks(blanks, position, atom.start(), quote)
            done += len(blanks)
            chars = self.text[done : done + (1 if atom.lastgroup else len(atom[0]))]
            yield Run(chars, self.source, *atom.span(), quote)
            done, position = done + len(chars), atom.end()
        yield from self._blanks(self.text[done:], position, end, quote)

    def _blanks(self, chars: str, start: int, end: int, quote: Quote) -> Iterator[Run]:
        """A line break, and then the indentation that is part of the text."""
        indent = len(chars) - len(chars.rstrip(" ")) if "\n" in chars and self.style in _BLOCKS else 0
        split = max(start, end - indent)
        for part, place in ((chars[: len(chars) - indent], (start, split)), (" " * indent, (split, end))):
            if part:
                yield Run(part, self.source, *place, quote)


def refusal(span: Span | None, why: str) -> AdvisorError:
    return AdvisorError(f"{span.file}:{span.line}:{span.column}: {why}" if span else why)


def too_long(span: Span | None) -> AdvisorError:
    return refusal(span, f"this value is or grows to over {MAX_LENGTH:,} characters: shorten it")


def spelled(text: str, *, flow: bool = False, quote: str = "", string: bool = True) -> str:
    """As a scalar: bare where every YAML parser would take it for this text."""
    typed = _TYPES["null"].fullmatch(text) or (string and (_NUMERIC.fullmatch(text) or _is_boolean(text)))
    if not quote and not typed and _is_plain(text, flow=flow):
        return text
    if (quote == "'" or (not quote and '"' in text)) and text.isprintable():
        return "'" + text.replace("'", "''") + "'"
    return _double_quoted(text)


def _double_quoted(text: str) -> str:
    """JSON's escapes are YAML's too."""
    return '"' + "".join(json.dumps(char, ensure_ascii=not char.isprintable())[1:-1] for char in text) + '"'


def _is_boolean(text: str) -> bool:
    return bool(_TYPES["boolean"].fullmatch(text) or _OLD_BOOLEAN.fullmatch(text))


def _is_plain(text: str, *, flow: bool) -> bool:
    closes = _ENDS_PLAIN.search(text) or text.endswith(" ") or (flow and re.search(r"[][{},:?]", text))
    return bool(_STARTS_PLAIN.match(text)) and not closes


def _is_blank(escape: str) -> bool:
    if len(escape) > 2:
        return chr(int(escape[2:], 16)).isspace()
    return escape[1].isspace() or escape[1] in _BLANK_ESCAPES
