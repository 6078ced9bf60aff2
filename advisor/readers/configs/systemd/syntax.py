"""A unit's lines and words, by systemd.syntax(7), and the lines of an EnvironmentFile."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from gpu_advisor.readers.configs.escapes import C_ESCAPE, unescaped
from gpu_advisor.readers.configs.shell.budget import Budget
from gpu_advisor.readers.configs.shell.words import in_double_quotes, in_single_quotes
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.readers.configs.text import Text

_LINE = re.compile(r"^[ \t]*+([^#;\r\n][^\r\n]*|(?=\r?$))", re.MULTILINE)
_SETTING = re.compile(r"([^=]*?)[ \t]*+=[ \t]*")
_PIECE = r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|(?:[^\s"'\\]|\\.?)++"""
_WORD = re.compile(rf"(?:{_PIECE})++|[\"'].*", re.DOTALL | re.ASCII)
_FILE_PIECE = r""""(?:[^"\\]|\\.)*+"|'[^']*+'|(?:[^\r\n\\]|\\.)++"""
_FILE_LINE = re.compile(rf"^[ \t]*+([^#;=\s][^=\n]*+)=[ \t]*+((?:{_FILE_PIECE})*+)", re.MULTILINE | re.DOTALL)


class Entry(NamedTuple):
    section: str
    key: str
    """Empty for a line that sets nothing."""
    value: Text
    line: Text


def is_quadlet(source: Source) -> bool:
    return bool(re.search(r"^[ \t]*\[Container\]", source.text, re.MULTILINE))


def entries(source: Source, budget: Budget) -> Iterator[Entry]:
    budget.admit(source.text)
    section = ""
    for line in (_quadlet_lines if is_quadlet(source) else _lines)(source, budget):
        if header := re.fullmatch(r"\[(.*)\]\s*", line.chars):
            section = header[1]
        elif setting := not line.chars.startswith("-") and _SETTING.match(line.chars[:200]):
            yield Entry(section, setting[1], line[setting.end() : len(line.chars.rstrip())], line)
        elif line.chars.strip():
            yield Entry(section, "", line[: len(line.chars.rstrip())], line)


def _lines(source: Source, budget: Budget) -> Iterator[Text]:
    """A backslash at the very end joins the next line that is no comment, with a space."""
    pieces: list[Text] = []
    for found in _LINE.finditer(source.text):
        budget.spend(2)
        line = Text.at(source, *found.span(1))
        if (len(found[1]) - len(found[1].rstrip("\\"))) % 2:
            pieces += [line[:-1], line[-1:].reads(" ")]
        else:
            yield Text.joined([*pieces, line])
            pieces = []
    yield Text.joined(pieces)


def _quadlet_lines(source: Source, budget: Budget) -> Iterator[Text]:
    """Podman trims each line, and joins it to the one before with nothing between, even past an empty one."""
    pieces: list[Text] = []
    for found in _LINE.finditer(source.text):
        budget.spend(2)
        line = Text.at(source, found.start(1), found.start(1) + len(found[1].rstrip()))
        if line.chars.endswith("\\"):
            pieces.append(line[:-1])
        elif line.chars:
            yield Text.joined([*pieces, line])
            pieces = []
    yield Text.joined(pieces)


def quoted(chars: str) -> str:
    """As one word."""
    plain = re.fullmatch(r"""[^\s"'\\;#&|<>`{]+""", chars)
    return chars if plain else f"'{chars}'" if not re.search(r"['\\\n]", chars) else f'"{_escaped(chars)}"'


def _escaped(chars: str) -> str:
    return re.sub(r"""(["'\\])""", r"\\\1", chars).replace("\n", "\\n")


def words_of(value: Text, budget: Budget, *, c_escapes: bool = True) -> Iterator[Text]:
    """Each has its token as `written`. After a quote that is never closed, the rest is one word, as it stands."""

    def unescape(found: re.Match[str], text: Text) -> Text:
        budget.spend()
        return text.reads(" " if found[0] == "\\s" else unescaped(found[0])) if c_escapes else text[1:]

    for found in _WORD.finditer(value.chars):
        token, pieces = value[found.start() : found.end()], []
        for piece in re.finditer(_PIECE, found[0], re.DOTALL | re.ASCII) if is_closed(found[0]) else ():
            budget.spend(5)
            inset = piece[0][0] in "\"'"
            inside = token[piece.start() + inset : piece.end() - inset].requoted(_escaped if inset else quoted)
            pieces.append(inside.substituted(C_ESCAPE, unescape))
        yield Text.joined(pieces or [token]).through(token.requoted(quoted))


def is_closed(token: str) -> bool:
    return bool(re.fullmatch(rf"(?:{_PIECE})++", token, re.DOTALL | re.ASCII))


def file_settings(source: Source, budget: Budget) -> Iterator[tuple[Text, Text]]:
    """Names and values. Quotes count only at a value's start, nothing is expanded, and # starts no comment there."""
    budget.admit(source.text)
    for found in _FILE_LINE.finditer(source.text):
        written = Text.at(source, found.start(2), found.start(2) + len(found[2].rstrip()))
        pieces = [written[:0].requoted(_file_quoted)]
        for piece in re.finditer(_FILE_PIECE, written.chars, re.DOTALL):
            budget.spend(2 + piece[0].count("\\"))
            text = written[piece.start() : piece.end()]
            if re.fullmatch("'.*'", piece[0], re.DOTALL):
                pieces.append(text[1:-1].requoted(in_single_quotes))
            elif re.fullmatch('".*"', piece[0], re.DOTALL):
                pieces.append(text[1:-1].requoted(in_double_quotes).substituted(r'\\["\\`$\n]', _second))
            else:
                pieces.append(text.requoted(_file_quoted).substituted(r"(?s)\\.", _second))
        whole = Text.at(source, found.start(1), found.start(2) + len(written.chars)).requoted(_file_quoted)
        name = Text.at(source, found.start(1), found.start(1) + len(found[1].rstrip()))
        yield name, replace(Text.joined(pieces), assignment=whole)


def _file_quoted(chars: str) -> str:
    return chars if re.fullmatch(r"[\w.,:/=+-]*", chars) else f'"{in_double_quotes(chars)}"'


def _second(found: re.Match[str], text: Text) -> Text:
    return Text() if found[0] == "\\\n" else text.reads(found[0][1])
