"""What a container runs, given its image. The facts are in images.toml."""

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomli

from gpu_advisor.readers.configs import faults
from gpu_advisor.rules.assessment import Finding
from gpu_advisor.rules.containers import repeated_words
from gpu_advisor.rules.engines import program_of
from gpu_advisor.rules.launch import Build, EngineBackend, Installation, Word
from gpu_advisor.rules.versions import UNLISTED

_ARGUMENTS = re.compile(r"-.*|serve|(?!.*\.(sh|py)$)\w[\w.-]*/[\w.-]+", re.DOTALL)  # a flag, a verb or a hub id
_NO_ENGINE = re.compile(r"router|proxy|gateway|operator|exporter|ui\b|bench|swap|sim\b")


@dataclass(frozen=True)
class Image:
    engine: str | None = None
    """None for an image that the table lacks."""
    entry_point: Sequence[str] = ()
    command: Sequence[str] = ()
    programs: Mapping[str, str] = field(default_factory=dict)
    """Where the entry point is a script, what it runs for each first argument."""
    env: Mapping[str, str] = field(default_factory=dict)
    folder: str | None = None
    version: str | None = None
    backends: Sequence[EngineBackend] | None = None


@dataclass(frozen=True)
class Offer:
    """An engine's own image. The fields are explained beside the table."""

    image: str | None = None
    unpinned: str | None = None
    health: Sequence[str] = ()
    cache: str = "/root/.cache"


@dataclass(frozen=True)
class Start:
    entry_point: tuple[Word, ...]
    command: tuple[Word, ...]
    argv: tuple[Word, ...]
    """What comes of the two, less a program that is named twice. The image's own words have no span."""
    env: Mapping[str, Word]
    """The image's, which the container's own beat."""
    folder: str | None
    build: Build
    assumed: bool
    """The entry point is a guess from the image's name."""

    def doubts(self, image: Word | None) -> list[Finding]:
        message = f"the image is taken to start `{' '.join(word.text for word in self.entry_point)}`"
        fix = "write its entry point in the file"
        return [faults.entry_point_assumed(message, fix, image and image.span)] if self.assumed else []


def start(image: Word | None, entry_point: Sequence[Word] | None, command: Sequence[Word] | None) -> Start:
    """None stands for the image's own. In Docker and Kubernetes alike, a new entry point drops the image's command."""
    reference = image.text if image else ""
    facts = image_named(reference)
    if not command:
        command = tuple(map(Word, facts.command)) if entry_point is None else ()
    likely = _likely(reference, command) if entry_point is None and not facts.engine else ()
    entry = tuple(map(Word, likely or facts.entry_point) if entry_point is None else entry_point)
    argv = _joined(entry, tuple(command))
    if [word.text for word in entry] == list(facts.entry_point) and command and command[0].text in facts.programs:
        argv = (command[0]._replace(text=facts.programs[command[0].text]), *command[1:])
    env = {name: Word(text) for name, text in facts.env.items()}
    return Start(entry, tuple(command), argv, env, facts.folder, _build(reference, facts), bool(likely))


@functools.cache
def image_named(reference: str) -> Image:
    name, tag = re.fullmatch(r"(.*?)(?::([^/@]*))?(?:@.*)?", reference, re.DOTALL).groups("")  # type: ignore[union-attr]
    name = next((own for built, own in _table()["built"].items() if re.match(built, reference)), name)
    facts: dict[str, Any] = {}
    for row in _table()["image"]:
        if re.search(rf"(^|/)({row['name']})$", name) and re.search(row.get("tag", ""), tag):
            facts |= {key: value for key, value in row.items() if key not in ("name", "tag")}
    found = re.search(facts["version"], tag) if "version" in facts else None
    facts["version"] = found[1] if found else None
    return Image(**facts)


def offered(**case: str) -> Offer:
    """For an engine, a back end and an architecture."""
    rows = (row for row in _table()["offer"] if all(re.fullmatch(row.get(key, ".*"), case[key]) for key in case))
    return Offer(**{key: value for row in rows for key, value in row.items() if key not in case})


def _joined(entry: tuple[Word, ...], command: tuple[Word, ...]) -> tuple[Word, ...]:
    """A check reports a repetition. Without it, the rest of the command can be judged too."""
    again = repeated_words(entry, command)
    return command if again and program_of([word.text for word in command]) else (*entry, *command[len(again) :])


def _likely(reference: str, command: Sequence[Word]) -> Sequence[str]:
    return program_suggested_by(reference) if command and _ARGUMENTS.fullmatch(command[0].text) else ()


def program_suggested_by(reference: str) -> Sequence[str]:
    """By the last part of an image's or a script's name."""
    if _NO_ENGINE.search(name := reference.rpartition("/")[2]):
        return ()
    return next((words for mark, words in _table()["likely"].items() if re.search(mark, name, re.I)), ())


def _build(reference: str, facts: Image) -> Build:
    if facts.backends is None:
        return Build(version=UNLISTED)
    if len(facts.backends) == 1:
        return Build(version=facts.version, backend=facts.backends[0])
    return Build(version=facts.version, installed=Installation(path=reference, backends=tuple(facts.backends)))


@functools.cache
def _table() -> dict[str, Any]:
    return tomli.loads(Path(__file__).with_name("images.toml").read_text("utf-8"))
