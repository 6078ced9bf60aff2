"""Finds the failure in one server's log. The messages are in messages.toml."""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import tomli

from gpu_advisor.kernels.sizes import MIB

_SHORTHAND = {
    "SIZE": r"[0-9.]{1,16} ?(?:[KMGT]i?B|bytes)",
    "SERVER": r"(?:\S*llama|python|(?i:vllm)|sglang|strata|pt_main_thread|ray::)",
    r"\d+": "[0-9]{1,18}",
}
_EXCEPTION = r"(?:Error|Exception)(?:: .*)?\r?$"
_AFTER, _BEFORE = 3_000, 6_000
"""How many characters around a failed allocation may say what it was for."""


@dataclass(frozen=True)
class Message:
    """A row of the table, whose head explains the fields."""

    code: str
    patterns: Sequence[str]
    says: str
    fix: str
    memory: Literal["gpu", "host", "cgroup", "shared", "killed"] | None = None
    blames: Sequence[str] = ()
    sets: Sequence[Mapping[str, str]] = ()
    sets_serving: Sequence[Mapping[str, str]] = ()
    gives_up: str = ""
    rank: Literal["cause", "symptom", "request"] = "cause"
    budget: bool = False
    pool: Literal["empty", "short"] | None = None


class Free(NamedTuple):
    bytes: int
    opened: bool
    every: bool


@dataclass(frozen=True)
class Sighting:
    message: Message
    match: re.Match[str]
    part: str | None = None
    """Of a failed allocation: weights, cache, graphs or buffers."""
    serving: bool = False
    """It had loaded its model."""
    outlived: bool = False
    """It loaded a model afterwards."""
    retried: bool = False
    free: Mapping[int | None, Free] = field(default_factory=dict)
    """By the server's number for the card."""
    versions: Mapping[str, str] = field(default_factory=dict)
    """By engine."""
    pool_bytes: int | None = None
    pool_tokens: int | None = None

    @property
    def groups(self) -> dict[str, str]:
        return {name: text for name, text in self.match.groupdict().items() if text}

    def size(self, group: str = "size") -> int | None:
        return _bytes(text) if (text := self.groups.get(group)) else None


class Reading(NamedTuple):
    failure: Sighting | None
    started: bool
    ready: bool
    """The last run loaded its model."""


@functools.cache
def _table() -> dict[str, Any]:
    return tomli.loads(Path(__file__).with_name("messages.toml").read_text("utf-8"))


@functools.cache
def messages() -> list[Message]:
    return [Message(**row) for row in _table()["failures"]]


def _matches(patterns: Sequence[str], text: str, start: int = 0, end: int = 2**62) -> Iterator[re.Match[str]]:
    for pattern in patterns:
        plain = re.match(r"[\w :\"'/=-]*(?![?*{])", pattern)
        # Compiling all of them would take longer than the rest.
        if plain and _without_digits(plain[0]) in _kinds_of_line(text) and text.find(plain[0], start, end) >= 0:
            for short, full in _SHORTHAND.items():
                pattern = pattern.replace(short, full)
            yield from re.compile(pattern, re.MULTILINE).finditer(text, start, end)


@functools.lru_cache(maxsize=1)
def _kinds_of_line(text: str) -> bytes:
    """A long log repeats a few lines with other numbers, so this is far less to search."""
    return b"\n".join(set(_without_digits(text).split(b"\n")))


def _without_digits(text: str) -> bytes:
    return text.encode(errors="replace").translate(None, b"0123456789")


def _bytes(text: str, unit: str = "") -> int:
    """Every engine's GB is a GiB."""
    found = re.match(r"(-?[0-9]+(?:\.[0-9]+)?)[0-9.]* ?([KMGT]?)", text + unit)
    return int(float(found[1]) * 1024 ** " KMGT".index(found[2] or " ")) if found else 0


def read(text: str) -> Reading:
    """The failure is that of the last run that has one, and in it the first cause."""
    starts, ready = ([match.start() for match in _matches(_table()[key], text)] for key in ("starts", "ready"))
    found = [(match, message) for message in messages() for match in _matches(message.patterns, text)]
    found += [(match, messages()[-1]) for match in _first_exception(text, ready)]
    is_ready = max(ready, default=-1) > max(starts, default=-1)
    deaths = [(match, message) for match, message in found if message.rank != "request"]
    final = [(match, message) for match, message in deaths if match.start() > max(ready, default=-1)]
    if not (found := final or deaths or found):
        return Reading(None, bool(starts), is_ready)
    last = max(match.start() for match, _ in found)
    begin = max((at for at in starts if at <= last), default=0)
    since = max([begin, *(at for at in ready if at <= last)])
    match, message = min(
        ((match, message) for match, message in found if match.start() >= since),
        key=lambda one: _precedence(*one),
    )
    if "size" not in match.groupdict():  # a later line may say the same with its figures
        sized = (other for other, row in found if row is message and other.start() >= since)
        match = next((other for other in sized if "size" in other.groupdict()), match)
    end = min((at for at in starts if at > match.start()), default=len(text))
    pools = [match for row in _table()["pools"] for match in _matches(row["patterns"], text, begin, end)]
    sighting = Sighting(
        message,
        match,
        part=_part(text, match) if message.memory in ("gpu", "host") and not message.pool else None,
        serving=any(begin <= at < match.start() for at in ready),
        outlived=any(at > match.start() for at in ready),
        retried=any(_matches(_table()["retries"], text, match.start(), match.end() + _AFTER)),
        versions={
            engine: row["prefix"] + found["number"]
            for engine, row in _table()["versions"].items()
            for found in _matches(row["patterns"], text, 0, end)
        },
        free=_free(text, begin, end),
        pool_bytes=min((_bytes(one["size"]) for one in pools if one.lastgroup == "size"), default=None),
        pool_tokens=min((int(one["tokens"]) for one in pools if one.lastgroup == "tokens"), default=None),
    )
    return Reading(sighting, bool(starts), is_ready)


def _precedence(match: re.Match[str], message: Message) -> tuple[bool, bool, bool, int]:
    """A cause, then what says most, then the earliest line."""
    line = match.string.rfind("\n", 0, match.start())
    return message.rank != "cause", message.code == "log-failure", match.re.pattern != _EXCEPTION, line


def _first_exception(text: str, ready: Sequence[int]) -> list[re.Match[str]]:
    """A Python server that has loaded survives most of its tracebacks, so only one before that counts."""
    at = -1 if ready else text.find("Traceback (most recent call last)")
    found = re.compile(_EXCEPTION, re.MULTILINE).search(text, at) if at >= 0 else None
    return [found] if found else []


def _part(text: str, match: re.Match[str]) -> str | None:
    """The nearest line after it that says; failing that, the table's first part that the lines before it name."""
    parts, at = _table()["parts"], match.start()
    following, preceding = text[at : at + _AFTER], text[max(0, at - _BEFORE) : match.end()]
    after = [
        (found.start(), name)
        for name, row in parts.items()
        if (found := re.search(row.get("after", "(?!)"), following))
    ]
    return (
        min(after)[1]
        if after
        else next((name for name, row in parts.items() if re.search(row["before"], preceding)), None)
    )


def _free(text: str, begin: int, end: int) -> dict[int | None, Free]:
    """The first figure for each card, since a draft model's comes after the main model has loaded."""
    free: dict[int | None, Free] = {}
    for row in _table()["free"]:
        for match in sorted(_matches(row["patterns"], text, begin, end), key=re.Match.start):
            groups = match.groupdict("")
            total = sum(_bytes(groups.get(name, ""), groups.get("unit", "")) for name in ("free", "own", "spare"))
            figure = Free(total + row.get("uncounted_mib", 0) * MIB, row.get("opened", False), row.get("every", False))
            free.setdefault(int(groups["device"]) if groups.get("device") else None, figure)
    return free
