"""A log as it was saved or piped: its tail, without colours, and apart for each container that it interleaves."""

import contextlib
import json
import os
import re
from collections import defaultdict, deque
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.probes.lookalikes import DOUBLE_QUOTES, INVISIBLE, SINGLE_QUOTES, SPACES, plain

TAIL_BYTES = 2_000_000
_LONGEST_LINE = 4000
_WIDE = {b"\xff\xfe": "utf-16-le", b"\xfe\xff": "utf-16-be"}
"""As PowerShell redirects."""
_COLOURS = re.compile(r"(?:\x1b|#033|\\x1b|\^\[)\[[0-9;?]{0,30}[A-Za-z]")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_PASTED = re.compile(f"[{SPACES}{INVISIBLE}{SINGLE_QUOTES}{DOUBLE_QUOTES}]")
"""Dashes stay: a typographic one may be what the server refused."""
_CONTAINER = re.compile(r"([A-Za-z][\w.@-]*) +\| |\[(pod/\S+)\] ")
"""The prefix of `docker compose logs`, or of `kubectl logs --prefix`."""


class Stream(NamedTuple):
    """One container's lines."""

    name: str
    text: str
    numbers: list[int]
    """Of each of its lines in the log. They count back from -1 if the log's start was left out."""


@dataclass(frozen=True)
class Log:
    """What a server printed."""

    name: str
    streams: tuple[Stream, ...]
    written_at: float | None = None

    @staticmethod
    def open(path: Path) -> "Log":
        try:
            with path.open("rb") as stream:
                return Log.read(stream, str(path), path.stat().st_mtime if path.is_file() else None)
        except (OSError, ValueError) as error:
            raise AdvisorError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error

    @staticmethod
    def read(stream: BinaryIO, name: str, written_at: float | None = None) -> "Log":
        head = stream.read(2)
        if head == b"\x1f\x8b":
            raise AdvisorError(f"{name} is compressed: pipe it through `zcat` into --log -")
        if stream.seekable():
            size = stream.seek(0, os.SEEK_END)
            cut = size > TAIL_BYTES
            stream.seek((size - TAIL_BYTES) // 2 * 2 if cut else len(head))
            tail = stream.read(TAIL_BYTES + 1)
        else:
            pieces = deque(enumerate(iter(lambda: stream.read(TAIL_BYTES // 10), b"")), maxlen=11)
            cut, tail = bool(pieces and pieces[0][0]), b"".join(piece for _, piece in pieces)
        data = tail if cut or head in _WIDE else head + tail
        return Log.of(data.decode(_WIDE.get(head, "utf-8"), "replace"), name, written_at, cut=cut)

    @staticmethod
    def of(text: str, name: str = "<log>", written_at: float | None = None, *, cut: bool = False) -> "Log":
        text = text.removesuffix("\n")
        lines = (text if text.isascii() else _PASTED.sub(lambda found: plain(found[0]), text)).split("\n")
        streams = defaultdict[str, list[tuple[int, str]]](list)
        for number, line in enumerate(lines[cut:], cut - len(lines) if cut else 1):
            line = _unwrapped(line)
            line = _COLOURS.sub("", line) if "[" in line else line
            prefix = _CONTAINER.match(line)
            for part in line[prefix.end() if prefix else 0 :].rstrip().split("\r"):  # progress bars
                streams[prefix[prefix.lastindex or 0] if prefix else ""].append((number, part[:_LONGEST_LINE]))
        found = (
            Stream(key, _CONTROLS.sub("", "\n".join(line for _, line in own)), [number for number, _ in own])
            for key, own in streams.items()
        )
        return Log(name, tuple(found), written_at)


def _unwrapped(line: str) -> str:
    """Docker's own files and `journalctl -o json` hold each line in an object."""
    if line.startswith('{"'):
        with contextlib.suppress(ValueError, RecursionError):
            fields = json.loads(line)
            if isinstance(inner := fields.get("log", fields.get("MESSAGE")), str):
                return inner.replace("\n", "\r")
    return line
