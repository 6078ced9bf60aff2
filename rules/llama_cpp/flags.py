"""Each program's flags and variables, and the builds that have them. The facts are in flags.toml and programs.toml."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Literal

from gpu_advisor.rules.llama_cpp.versions import seen, table
from gpu_advisor.rules.versions import Version

SERVER, CLI, COMPLETION, BENCH = PROGRAMS = ("llama-server", "llama-cli", "llama-completion", "llama-bench")
_SUBCOMMANDS = {"llama serve": SERVER, "llama cli": CLI, "llama completion": COMPLETION, "llama bench": BENCH}
_SHIPPED_SINCE = {COMPLETION: date(2025, 12, 15), **dict.fromkeys(_SUBCOMMANDS, date(2026, 6, 1))}


@dataclass(frozen=True)
class Flag:
    key: str
    names: Sequence[str]
    negations: Sequence[str] = ()
    takes: Literal["integer", "text", "pair"] | None = None
    variables: Sequence[str] = ()
    since: date | None = None
    until: date | None = None
    ranges: Mapping[str, Mapping[str, date]] = field(default_factory=dict)
    switch_until: date = date.min
    pair_until: date = date.min
    replaced_by: str | None = None
    negation_replaced_by: str | None = None
    refuses_old_variables: bool = False

    def days(self, name: str) -> tuple[date | None, date | None]:
        """The first and the last on which a spelling or a variable was seen."""
        own = self.ranges.get(name)
        return (self.since, self.until) if own is None else (own.get("since"), own.get("until"))

    def exists(self, name: str, version: Version) -> bool | None:
        return seen(version.day, *self.days(name))

    def is_switch(self, version: Version) -> bool:
        return not self.takes or version.day <= self.switch_until

    def values(self, version: Version) -> int:
        """How many words follow it."""
        return 0 if self.is_switch(version) else 2 if self.takes == "pair" or version.day <= self.pair_until else 1


def program_named(command: str) -> str:
    """`llama serve` is llama-server, and so on."""
    return command if command in PROGRAMS else _SUBCOMMANDS.get(command, SERVER)


def is_shipped(command: str, version: Version) -> bool | None:
    return seen(version.day, _SHIPPED_SINCE.get(command))


@functools.cache
def by_key(program: str = SERVER) -> dict[str, Flag]:
    rows = table("flags")
    if program != SERVER:
        own = table("programs")[program]
        rows = {key: rows[key] for key in rows if "lacks" in own and key not in own["lacks"]} | own["flags"]
    return {key: Flag(key, **row) for key, row in rows.items()}


@functools.cache
def flags(program: str = SERVER) -> dict[str, Flag]:
    """By every spelling."""
    return {name: flag for flag in by_key(program).values() for name in (*flag.names, *flag.negations)}


@functools.cache
def by_variable(program: str = SERVER) -> dict[str, Flag]:
    return {name: flag for flag in by_key(program).values() for name in flag.variables}


@functools.cache
def spelling(key: str, version: Version, *, on: bool = True, program: str = SERVER) -> str | None:
    """The long form that this build surely takes."""
    if not (flag := by_key(program).get(key)):
        return None
    names = [name for name in (flag.names if on else flag.negations) if flag.exists(name, version)]
    return min(names, key=lambda name: (name != f"--{key}", not name.startswith("--")), default=None)


def command(values: Mapping[str, object], version: Version) -> list[str]:
    """From values by key, True and False being switches. What the build has no flag for is left out."""
    words = [SERVER]
    for key, value in values.items():
        flag = by_key()[key]
        if not flag.is_switch(version):
            text = ("on" if value else "off") if isinstance(value, bool) else str(value)
            words += [name, text] if (name := spelling(key, version)) else []
        elif name := spelling(key, version, on=bool(value)):
            words.append(name)
    return words
