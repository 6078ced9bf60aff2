"""A command that is about to be run, with all that it will inherit."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import NamedTuple

from gpu_advisor.readers.configs.config import Mount, through_mounts
from gpu_advisor.readers.configs.text import Text
from gpu_advisor.rules.assessment import Finding
from gpu_advisor.rules.launch import Build, Enclosure

SHELLS = ("sh", "bash", "dash", "ash", "zsh")


class Slot(NamedTuple):
    """Where a setting that the file lacks can be written, and what goes before its value."""

    before: Text
    lead: str = ""
    own_line: bool = False


class Limit(NamedTuple):
    """How to write one field of an Enclosure."""

    value: Text | None
    slot: Slot
    show: Callable[[int], str]


class Barrier(NamedTuple):
    """What drops the variables that were set outside it."""

    name: str
    exported: Mapping[str, Text]
    unexported: Mapping[str, Text]
    slot: Slot
    """For the option that lets one through by its name."""


@dataclass(frozen=True, kw_only=True)
class Process:
    words: tuple[Text, ...] = ()
    env: Mapping[str, Text] = field(default_factory=dict)
    unexported: Mapping[str, Text] = field(default_factory=dict)
    barriers: tuple[Barrier, ...] = ()
    variable_slots: tuple[Slot, ...] = ()
    folder: str | None = None
    home: str | None = None
    inherits: bool = False
    detached: bool = False
    findings: tuple[Finding, ...] = ()
    surroundings: tuple[str, ...] = ()

    name: str | None = None
    contained: bool = False
    enclosure: Enclosure | None = None
    limits: Mapping[str, Limit] = field(default_factory=dict)
    image_and_command: tuple[Text, ...] = ()
    build: Build = field(default_factory=Build)
    mounts: tuple[Mount, ...] = ()
    hidden: Finding | None = None

    @property
    def program(self) -> str:
        return program_name(self.words[0]) if self.words else ""

    def finding(self, *findings: Finding) -> "Process":
        return replace(self, findings=(*self.findings, *findings))

    def inside(self, path: Text) -> str | None:
        """As the process sees it."""
        return str(PurePosixPath(self.folder or "", path.chars)) if path.known and path.chars else None

    def here(self, path: Text, base: Path) -> Path | None:
        """Where this machine has it."""
        if not (inside := self.inside(path)):
            return None
        return through_mounts(inside, self.mounts) if self.contained else base / inside


def program_name(word: Text) -> str:
    return PureWindowsPath(word.chars[-256:]).name.removesuffix(".exe")


def place_of(word: Text) -> Text:
    """The word as its command has it, with its quotes."""
    return word.written[-1] if word.written else word


def assigned(word: Text) -> tuple[str, Text] | None:
    """For NAME=VALUE."""
    name, equals, _ = word.chars.partition("=")
    if not (equals and name.isidentifier()):
        return None
    return name, replace(word[len(name) + 1 :], assignment=word.written[0] if word.written else word)
