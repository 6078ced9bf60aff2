"""Comments that speak to gpu-advisor: `# gpu-advisor: gpu=... model=...` and `# gpu-advisor: ignore CODE`."""

import bisect
import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.probes.lookalikes import ANY, plain
from gpu_advisor.readers.configs.config import Server
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.rules.assessment import Finding
from gpu_advisor.rules.launch import Span

MACHINE_KEYS = ("gpu", "profile", "vram", "ram", "reserve")
KEYS = (*MACHINE_KEYS, "model", "weights", "engine", "engine-version", "engine-backend", "context", "concurrency")
EXPLANATIONS = {
    "unused-ignore": "A `# gpu-advisor: ignore CODE` comment matches no finding, so it would hide only a later one.\n\n"
    "It covers its own line, or the next if it stands alone, or a whole server if it stands just above one.\n\n"
    "Source: gpu-advisor's own rule, in docs/validate.md."
}
_COMMENT = re.compile(r"[#;][ \t]*(?i:gpu-advisor):[ \t]*([^\r\n`]*)")
_QUOTED = r"""(?<![\w\\])(?:"(?:\\.|[^"\\])*+"|'[^']*+')(?!\w)"""
"""On one line. Beside a letter, a mark is an apostrophe, or belongs to a string that has more lines."""
_QUOTED_OR_COMMENT = re.compile(f"{_QUOTED}|{_COMMENT.pattern}")
_PART = re.compile(r"(?:^|(?<=[\s,;]))(?:((?i:ignore))(?:[\s=:]|$)|-{0,2}([\w-]+)[ \t]?=)")


class Said(NamedTuple):
    """A setting's value, or a code to ignore."""

    text: str
    span: Span
    own: bool = False
    """Whether it was said of one server, and not of the file."""


def _comments(source: Source, servers: Sequence[Server]) -> Iterator[re.Match[str]]:
    """In quotes, or in a server's own value, the same words are only text."""
    launches = (server.launch for server in servers)
    words = (
        word
        for launch in launches
        for word in (*launch.argv, *launch.env.values())
        if "gpu-advisor:" in word.text.lower()
    )
    values = [source.offsets(word.span) for word in words if word.span and word.span.file == source.name]
    text = re.sub(ANY, lambda found: plain(found[0]) or " ", source.text)  # which keeps the offsets
    for line in re.finditer(r"^.*(?i:gpu-advisor):.*", text, re.MULTILINE):
        for match in _QUOTED_OR_COMMENT.finditer(text, *line.span()):
            if match[1] is not None and not any(start <= match.start() < end for start, end in values):
                yield match


class Comments:
    def __init__(self, source: Source, servers: Sequence[Server]) -> None:
        self._source = source
        self._settings: dict[int, dict[str, Said]] = {}
        """By the line that they are about."""
        self._ignored: dict[int, list[Said]] = {}
        self._used: set[Said] = set()
        for match in _comments(source, servers):
            line = self._below_comments(source.line_at(match.start()))
            for key, said in self._parts(match):
                if key == "ignore":
                    self._ignored.setdefault(line, []).append(said)
                else:
                    self._settings.setdefault(line, {})[key] = said
        self._lines = sorted(self._settings)
        owned = {line for server in servers for line in self._within(server)}
        self._general: dict[str, list[Said]] = {}
        for line in self._lines:
            for key, said in self._settings[line].items() if line not in owned else ():
                self._general.setdefault(key, []).append(said)
        self._machines: dict[str | None, dict[str, Said]] = {}
        """What the first server of a group says of the machine stands for the others, which are on it too."""
        for server in servers:
            machine = {key: said._replace(own=False) for key, said in self._own(server).items() if key in MACHINE_KEYS}
            if machine and server.group is not None:
                self._machines.setdefault(server.group, machine)
        self._first = self._own(servers[0]) if servers and self._heads_file(servers[0]) else {}

    def settings(self, server: Server) -> Mapping[str, Said]:
        """Its own, else the file's: the nearest above it, or else the first."""
        heading = {key: said._replace(own=False) for key, said in self._first.items() if key in MACHINE_KEYS}
        general = {}
        for key, values in self._general.items():
            above = bisect.bisect_right(values, server.lines.start, key=lambda said: said.span.line)
            general[key] = values[max(0, above - 1)]
        return heading | self._machines.get(server.group, {}) | general | self._own(server)

    def silences(self, server: Server, finding: Finding) -> bool:
        if not self._ignored:
            return False
        span, first = finding.span, self._below_comments(server.lines.start)
        lines = (span.line, self._end_of_command(span.line)) if span and span.file == self._source.name else ()
        found = [said for line in lines for said in self._ignored.get(line, ())]
        found += [said for said in self._ignored.get(first, ()) if said.span.line < first or not lines]
        matching = {said for said in found if said.text.lower() == finding.code}
        self._used |= matching
        return bool(matching)

    def unused(self) -> list[Finding]:
        """Once every finding has been through `silences`."""
        idle = (said for line in self._ignored.values() for said in line if said not in self._used)
        fix = "remove it, or correct its code or its place"
        return [
            Finding(code="unused-ignore", severity="note", message=f"there is no {code} here", fix=fix, span=span)
            for code, span, _ in idle
        ]

    def _within(self, server: Server) -> list[int]:
        first, last = (bisect.bisect_left(self._lines, line) for line in (server.lines.start, server.lines.stop))
        return self._lines[first:last]

    def _own(self, server: Server) -> dict[str, Said]:
        return {
            key: said._replace(own=True) for line in self._within(server) for key, said in self._settings[line].items()
        }

    def _heads_file(self, server: Server) -> bool:
        return not any(map(self._source.is_code, range(1, min(server.lines.start, self._source.line_count))))

    def _below_comments(self, number: int) -> int:
        """A comment that stands alone is about the line below its block."""
        while number < self._source.line_count and self._source.line(number).lstrip().startswith(("#", ";")):
            number += 1
        return number

    def _end_of_command(self, number: int) -> int:
        """A line that is continued has no room for a comment."""
        while number < self._source.line_count and self._source.line(number).endswith("\\"):
            number += 1
        return number

    def _parts(self, comment: re.Match[str]) -> Iterator[tuple[str, Said]]:
        text = re.split(r"\s#", comment[1])[0]
        heads, offset = list(_PART.finditer(text)), comment.start(1)
        place = f"{self._source.name}:{self._source.line_at(offset)}"
        if not heads or heads[0].start():
            raise AdvisorError(f"{place}: after `gpu-advisor:` write KEY=VALUE, as in gpu=H100, or `ignore CODE`")
        for head, end in zip(heads, [*(head.start() for head in heads[1:]), len(text)], strict=True):
            key, value = (head[1] or head[2]).lower().replace("_", "-"), text[head.end() : end]
            if key != "ignore" and key not in KEYS:
                near = difflib.get_close_matches(key[:40], KEYS, n=1) or KEYS
                raise AdvisorError(f"{place}: a comment has no setting {key[:40]!r}: use {', '.join(near)}")
            pieces = list(re.finditer(r"[\w-]+" if key == "ignore" else r"[^\s\"'](?:.*[^\s,;\"'])?", value))
            if not pieces:
                raise AdvisorError(f"{place}: {key} needs a {'code' if key == 'ignore' else 'value'} after it")
            for piece in pieces:
                yield key, Said(piece[0], self._source.span(*(offset + head.end() + at for at in piece.span())))
