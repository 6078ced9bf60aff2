"""A user's file as text, and the places in it."""

import bisect
import codecs
import functools
import io
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.rules.launch import Span
from gpu_advisor.rules.memo import remembered

PASTED = "<command>"
MAX_BYTES = 10_000_000
_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


@dataclass(frozen=True)
class Source:
    """Offsets, columns and lengths count characters. Lines and columns start at 1, and only a line feed ends a line."""

    name: str
    text: str
    """With its own line endings, and without its byte order mark."""
    path: Path | None = None
    """None for what was piped or pasted."""
    mark: bytes = b""
    """The byte order mark that it was saved with."""
    included: dict[str, "Source"] = field(default_factory=dict, compare=False)
    """By name, the files that were read for it."""
    encoding: str = "utf-8"

    @staticmethod
    def open(path: Path) -> "Source":
        try:
            with path.open("rb") as stream:
                return Source.read(stream, str(path), path)
        except (OSError, ValueError) as error:
            raise AdvisorError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error

    @staticmethod
    def pasted(words: Sequence[str]) -> "Source":
        """A command as its shell has split it, or quoted whole, as a script of one line."""
        words = words[1:] if "$" in words[:1] else words
        settings = (re.fullmatch(r"([A-Za-z_]\w*=)?(.*)", word, re.DOTALL) for word in words)
        quoted = ((found[1] or "") + shlex.quote(found[2]) for found in settings if found)
        text = words[0] if len(words) == 1 else " ".join(quoted)
        return Source.read(io.BytesIO(os.fsencode(text)), PASTED)

    @staticmethod
    def read(stream: BinaryIO, name: str, path: Path | None = None) -> "Source":
        data = stream.read(MAX_BYTES + 1)
        if data.startswith(b"GGUF"):
            raise AdvisorError(f"{name} is a model: give the file that starts its server, or use `recommend`")
        if len(data) > MAX_BYTES:
            raise AdvisorError(f"{name} is over {MAX_BYTES // 10**6} MB: give only the part that starts the servers")
        mark = next((mark for mark in _MARKS if data.startswith(mark)), b"")
        encoding = _MARKS.get(mark, "utf-8")
        try:
            text = data[len(mark) :].decode(encoding)
        except UnicodeDecodeError:  # an accent in a comment, in some older encoding: this one keeps every byte
            encoding = "latin-1"
            text = data[len(mark) :].decode(encoding)
        if "\0" in text:
            raise AdvisorError(f"{name} is not text, or is UTF-16 that is damaged or unmarked: save it as UTF-8")
        if "\n" not in text and "\r" in text.strip():
            raise AdvisorError(f"{name} ends its lines with carriage returns alone: save it with line feeds")
        return Source(name, text, path, mark, encoding=encoding)

    def encoded(self, text: str) -> bytes:
        """A new text, saved as this one was."""
        return self.mark + text.encode(self.encoding)

    @property
    def folder(self) -> Path:
        return self.path.parent if self.path else Path()

    def include(self, path: Path) -> "Source | None":
        """A file that this one names, such as an env_file, so that findings can quote it. None if it is not here."""
        if str(path) not in self.included:
            try:
                if not path.is_file():
                    return None
                other = Source.open(path)
            except (OSError, AdvisorError):
                return None
            self.included[other.name] = replace(other, included=self.included)
        return self.included[str(path)]

    def named(self, name: str) -> "Source | None":
        """The file that a span lies in."""
        return self if name == self.name else self.included.get(name)

    @remembered
    def edited(self, *replacements: tuple[Span, str]) -> "Source | None":
        """With the files that it includes. None if two overlap, or one lies in another file.

        An editor reads its own edit back before a fix does, so both get the one source, which is read once.
        """
        texts, limits = dict[str, str](), dict[str, int]()
        # From the end, so that the earlier places hold. Insertions at one place keep their order.
        ordered = sorted(dict.fromkeys(replacements), key=lambda one: (one[0].line, one[0].column, one[0].length))
        for span, text in reversed(ordered):
            if not (file := self.named(span.file)):
                return None
            (start, end), old = file.offsets(span), texts.get(span.file, file.text)
            if end > limits.get(span.file, end):
                return None
            texts[span.file], limits[span.file] = old[:start] + text + old[end:], start
        included: dict[str, Source] = {}
        for name, file in self.included.items():
            included[name] = replace(file, text=texts.get(name, file.text), included=included)
        return replace(self, text=texts.get(self.name, self.text), included=included)

    @functools.cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self.text))]

    @property
    def line_count(self) -> int:
        return len(self._line_starts)

    def line_at(self, offset: int) -> int:
        return bisect.bisect_right(self._line_starts, offset)

    def line(self, number: int) -> str:
        """Without its ending."""
        start, *following = self._line_starts[number - 1 : number + 1]
        return self.text[start : following[0] - 1 if following else None].removesuffix("\r")

    def is_code(self, number: int) -> bool:
        """Whether that line is neither blank nor a comment."""
        return self.line(number).strip()[:1] not in ("", "#", ";")

    def lines(self, start: int, end: int) -> range:
        """The numbers of those that `text[start:end]` touches."""
        return range(self.line_at(start), self.line_at(max(start, end - 1)) + 1)

    def span(self, start: int, end: int) -> Span:
        line = self.line_at(start)
        return Span(file=self.name, line=line, column=start - self._line_starts[line - 1] + 1, length=end - start)

    def line_span(self, number: int, *, indented: bool = False) -> Span:
        """Without the blanks that it starts with, unless `indented`."""
        number = min(max(number, 1), self.line_count)
        start, *following = self._line_starts[number - 1 : number + 1]
        end = following[0] - 1 if following else len(self.text)
        end -= self.text.endswith("\r", start, end)
        return self.span(start if indented else end - len(self.text[start:end].lstrip()), end)

    def offsets(self, span: Span) -> tuple[int, int]:
        start = self._line_starts[span.line - 1] + span.column - 1
        return start, start + span.length
