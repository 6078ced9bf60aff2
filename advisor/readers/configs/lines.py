"""Adding and removing whole lines of a file."""

import re
from collections.abc import Iterable

from gpu_advisor.readers.configs.config import Replacement
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.rules.launch import Span

_LINE_END = re.compile(r"\r?\n|\Z")


def newline(source: Source) -> str:
    return "\r\n" if source.text[: source.text.find("\n") + 1].endswith("\r\n") else "\n"


def line_after(source: Source, offset: int, lines: Iterable[str]) -> Replacement:
    """Below the whole of that line, so that its comment stays with it."""
    end = _LINE_END.search(source.text, offset).start()  # type: ignore[union-attr]
    return Replacement(source.span(end, end), "".join(newline(source) + line for line in lines))


def whole_line(source: Source, start: int, end: int) -> Span:
    """What to take out to remove this stretch: its lines, unless a comment or more stands on them."""
    text = source.text
    first, following = text.rfind("\n", 0, start) + 1, text.find("\n", end) + 1 or len(text)
    if text[first:start].strip() or text[end:following].strip():
        return source.span(start, following - len(text[end:following].lstrip(" \t")))
    return source.span(first, following)
