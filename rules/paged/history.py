"""An engine's history as data."""

import functools
from collections.abc import Mapping
from datetime import date
from typing import Any

from gpu_advisor.rules.versions import Releases, Version


def dated(table: str) -> dict[str, date]:
    """From words that are in turn a release and its day."""
    words = table.split()
    return dict(zip(words[::2], map(date.fromisoformat, words[1::2]), strict=True))


def first_releases(releases: Releases, added: Mapping[str, str]) -> dict[str, Version]:
    """From the names that each release added."""
    return {name: releases.find(release) for release, names in added.items() for name in names.split()}


def in_force(changes: Mapping[str, Mapping[str, Any]], version: Version) -> dict[str, Any]:
    """The last value that each trait was given up to this version."""
    return {name: value for since, change in changes.items() if version.since(since) for name, value in change.items()}


def words_at(history: Mapping[str, str], version: Version) -> frozenset[str] | None:
    """From the words that each release added, and with a dash, removed. None before the first of them."""
    reached = tuple(line for since, line in history.items() if version.since(since))
    return _words(reached) if reached else None


@functools.cache
def _words(lines: tuple[str, ...]) -> frozenset[str]:
    words: set[str] = set()
    for word in " ".join(lines).split():
        (words.discard if word.startswith("-") else words.add)(word.removeprefix("-"))
    return frozenset(words)


def changed(history: Mapping[str, str], word: str, version: Version) -> str | None:
    """Why a version lacks a word that another has: "was removed in 0.20" or "came with 0.20"."""
    removed = [since for since, line in history.items() if f"-{word}" in line.split() and version.since(since)]
    added = [since for since, line in history.items() if word in line.split() and not version.since(since)]
    return f"was removed in {removed[-1]}" if removed else f"came with {added[0]}" if added else None
