"""A command that no shell runs: how its string is cut into words, and what people write in it for a shell."""

import bisect
import itertools
import json
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from gpu_advisor.readers.configs import faults, slips
from gpu_advisor.readers.configs.text import UNKNOWN, Text
from gpu_advisor.readers.configs.trees.node import refusal
from gpu_advisor.rules.assessment import Finding
from gpu_advisor.rules.launch import Launch

QUOTED = r"""'[^']*+'|"(?:[^"\\]++|\\.)*+\""""
_REFERENCE = r"\$\$|\$\{(?:[^{}]++|\{(?:[^{}]++|\{[^{}]*+\})*+\})*+\}"
_TOKEN = re.compile(rf"""(?:[^\s'"\\$]++|{_REFERENCE}|{QUOTED}|\\\S|\S)++""", re.DOTALL)
_OPERATOR = re.compile(r"&&?|\|\|?|;|[0-9&]?>.*|\\")
_EXPANSION = re.compile(r"\$\{?[A-Z_][A-Z0-9_]*\b|\A~/")
_MOST_SLIPS = 20
_MOST_PARTS = 5000


class Rules(NamedTuple):
    """By default, a shell's for quotes and backslashes."""

    escape: str = r"\\(.)"
    escape_in_quotes: str = r'\\([\\"$`])'
    letters: dict[str, str] = {}  # noqa: RUF012
    whole: str = r"(?!)"
    """What else is not cut at its blanks."""
    prepare: Callable[[Text, list[Finding]], Text] = lambda line, _: line
    """It may blank a part out, or cut the end off."""


def split(
    written: Text,
    findings: list[Finding],
    rules: Rules | None = None,
    expand: Callable[[Text], Text] = lambda text: text,
) -> list[Text]:
    """Variables are expanded first. Each word notes the token that it came of, which is where an editor may work."""
    rules = rules or Rules()
    pieces, tokens, starts, done, length = list[Text](), list[Text](), list[int](), 0, 0
    for found in _TOKEN.finditer(written.chars):
        _count(len(tokens), written)
        gap, token = written[done : found.start()], written[found.start() : found.end()]
        pieces += [gap, expand(token)]
        tokens.append(token.requoted(shlex.quote))
        starts.append(length + len(gap.chars))
        done, length = found.end(), starts[-1] + len(pieces[-1].chars)
    line, words = rules.prepare(Text.joined([*pieces, written[done:]]), findings), []
    for start, end, word in _words(line, rules, findings):
        first, last = (max(0, bisect.bisect_right(starts, offset) - 1) for offset in (start, end - 1))
        token = word.through(tokens[first]) if first == last and tokens else word
        words.append(token.through(line[start:end].requoted(shlex.quote)))
    return words


def _words(line: Text, rules: Rules, findings: list[Finding]) -> Iterator[tuple[int, int, Text]]:
    pattern = re.compile(
        rf"""(?P<blank>[ \t\r\n]+)|(?P<json>(?<![^\s=])\{{(?=\s*"))|(?P<quoted>{QUOTED})|(?P<escape>{rules.escape})"""
        rf"""|{rules.whole}|[^ \t\r\n'"\\{{$`]+|.""",
        re.DOTALL,
    )
    parts, start, position = list[Text](), 0, 0
    for count in itertools.count():
        _count(count, line)
        if not (found := pattern.match(line.chars, position)):
            break
        start, position = start if parts else position, found.end()
        if found["blank"]:
            yield from [(start, found.start(), Text.joined(parts))] if parts else []
            parts = []
            continue
        part = line[found.start() : position]
        if found["json"] and len(findings) < _MOST_SLIPS and (end := _json_end(line.chars, found.start())):
            part, position = line[found.start() : end], end  # the rest is checked as if it were quoted
            findings.append(slips.unquoted(part, f"'{part.chars}'", "this JSON loses its double quotes"))
        elif found["quoted"] or found["escape"]:
            part = _unquoted(part, rules)
        parts.append(part)
    yield from [(start, position, Text.joined(parts))] if parts else []


def _count(parts: int, line: Text) -> None:
    if parts > _MOST_PARTS:
        raise refusal(line[:1].span, f"this command has over {_MOST_PARTS:,} words, blanks and quotes: shorten it")


def _json_end(chars: str, start: int) -> int | None:
    try:
        return start + json.JSONDecoder().raw_decode(chars[start : start + 4000].replace(UNKNOWN, "0"))[1]
    except (ValueError, RecursionError):
        return None


def _unquoted(part: Text, rules: Rules) -> Text:
    if part.chars[0] == "'":
        return part[1:-1]
    inside, pattern = (part[1:-1], rules.escape_in_quotes) if part.chars[0] == '"' else (part, rules.escape)
    return inside.substituted(f"(?s){pattern}", lambda found, place: place.reads(rules.letters.get(found[1], found[1])))


def blanked(text: Text) -> Text:
    return Text(tuple(run._replace(chars=" " * len(run.chars), expression="") for run in text.runs))


def left_as_written(launch: Launch, words: Sequence[Text]) -> Iterator[Finding]:
    """Of `words`, which no shell expands, those that are the server's own."""
    suspects = (word for word in words if _OPERATOR.fullmatch(word.chars) or _EXPANSION.search(word.chars))
    own = {word.word for word in suspects if word.known}
    for word in (word for word in launch.argv[1:] if word in own):
        if _OPERATOR.fullmatch(word.text):
            message = f"no shell runs this command, so the server gets `{word.text[:20]}` as an argument"
            yield faults.no_shell(message, "remove it, or run the command with sh -c", word.span)
        elif _EXPANSION.search(word.text):
            message = "no shell runs this command, so this reaches the server as it is written"
            yield faults.no_shell.as_warning(message, "write the value, or this format's own reference", word.span)
