"""What a reader makes of a file. Its words are as written: secrets are taken out afterwards, for all formats."""

import posixpath
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.readers.configs.text import Text
from gpu_advisor.rules.assessment import Finding
from gpu_advisor.rules.changes import Change
from gpu_advisor.rules.launch import Launch, Span


class NoServerError(AdvisorError):
    """The file is about something else."""


class Replacement(NamedTuple):
    span: Span
    """Of no length for an insertion."""
    text: str


Editor = Callable[[Change], Sequence[Replacement] | None]
"""Writes one change in a format's own quoting and layout. None if it cannot."""


class Mount(NamedTuple):
    inside: str
    outside: Path | None
    """None for a volume whose files cannot be reached from here."""


def through_mounts(path: str, mounts: Sequence[Mount]) -> Path | None:
    """Where this machine has a container's path. The innermost mount hides the others."""
    inside = PurePosixPath(posixpath.normpath(posixpath.join("/", path)))
    over = [mount for mount in mounts if inside.is_relative_to(mount.inside)]
    mount = max(over, key=lambda mount: len(PurePosixPath(mount.inside).parts), default=None)
    return mount.outside / inside.relative_to(mount.inside) if mount and mount.outside else None


@dataclass(frozen=True, kw_only=True)
class Server:
    name: str
    launch: Launch
    lines: range
    """The numbers of the lines that define it. A comment on them, or just above, is about it."""
    group: str | None = None
    """Servers with the same key run at the same time on one machine. None runs alone."""
    company: Callable[[Mapping[str, int]], Sequence[str]] | None = None
    """In place of a group, where the file lets several sets run.

    Given the bytes that each server holds when alone, it names the others of the heaviest set that has this one.
    """
    files: Mapping[str, Text] = field(default_factory=dict)
    """By their paths in its container, the files whose text is part of the config: a ConfigMap's."""
    folder: str | None = None
    """Its working directory, as it sees it. Outside a container, a relative one starts at the file's folder."""
    mounts: tuple[Mount, ...] = ()
    model: str | None = None
    """Where the file names the model and the launch does not."""
    nodes: int | None = None
    """Where the file says over how many machines it runs."""
    inherits: bool = False
    """Whether it sees the variables of the shell that it is started from."""
    surroundings: tuple[str, ...] = ()
    """The wrappers and settings that shape how it runs, and are no part of its launch, as the file has them."""
    proxy_keys: int = 0
    """How many keys the proxy in front of it takes."""
    hidden: Finding | None = None
    """Where something inside its image starts it. The launch is then only the engine's usual program."""
    findings: tuple[Finding, ...] = ()
    """What the reader saw wrong with this server alone."""
    editor: Editor = lambda _: None


@dataclass(frozen=True)
class Config:
    servers: tuple[Server, ...]
    findings: tuple[Finding, ...] = ()
    """About the file itself. They count for each of its servers."""
    unread: tuple[str, ...] = ()
    """The scripts that it runs, and that are not here."""
