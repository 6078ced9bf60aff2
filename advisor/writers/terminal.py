"""Plain pieces for the terminal. They wrap to its width, and read the same when piped."""

import os
import shutil
import sys
import textwrap
import unicodedata
from collections.abc import Sequence

_WIDEST = 110
_COLOURS = {
    **dict.fromkeys(("error", "fails"), 31),
    **dict.fromkeys(("warning", "degraded", "uncertain"), 33),
    "ok": 32,
    "margin": 34,
    "note": 36,
    "weights": 34,
    "KV": 32,
    "state": 35,
    "other": 33,
}


def columns() -> int:
    return min(shutil.get_terminal_size().columns, _WIDEST)


def printable(text: str) -> str:
    """With what a terminal would obey or hide written as an escape, such as \\x1b."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def cells(text: str) -> int:
    """How wide printable text is."""
    marks = sum(unicodedata.category(c) in ("Mn", "Me") for c in text)
    return len(text) - marks + sum(unicodedata.east_asian_width(c) in "WF" for c in text)


def painted(text: str, role: str) -> str:
    """In the colour of a severity, a verdict or a part of memory, on a terminal only."""
    plain = not sys.stdout.isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return text if plain else f"\x1b[1;{_COLOURS[role]}m{text}\x1b[0m"


def paragraph(text: str, first: str = "", indent: int | None = None) -> str:
    rest = " " * (len(first) if indent is None else indent)
    return "\n".join(wrapped(text, first, rest))


def wrapped(text: str, first: str, rest: str) -> list[str]:
    """`first` and `rest` start the lines."""
    plain = printable(text.replace("\n", " ").replace("\t", " "))
    return textwrap.wrap(
        plain, columns(), initial_indent=first, subsequent_indent=rest, break_on_hyphens=False, break_long_words=False
    )


def labelled(label: str, text: str) -> str:
    return paragraph(text, f"{label:8}")


def table(rows: Sequence[Sequence[str]], aligns: str) -> list[str]:
    """`aligns` has a < or a > for each column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = (
        "  ".join(f"{cell:{align}{width}}" for cell, align, width in zip(row, aligns, widths, strict=True))
        for row in rows
    )
    return [f"  {line}".rstrip() for line in lines]
