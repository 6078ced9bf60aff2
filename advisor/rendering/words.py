"""Reads and sets the flags that say where a server is, which every engine spells alike."""

import itertools
from collections.abc import Sequence


def value_of(argv: Sequence[str], flag: str) -> str | None:
    """The last."""
    pairs = itertools.pairwise([*argv, ""])
    found = [after if word == flag else word.partition("=")[2] for word, after in pairs if _is(word, flag)]
    return found[-1] if found else None


def without(argv: Sequence[str], flag: str) -> tuple[str, ...]:
    return tuple(word for before, word in itertools.pairwise(["", *argv]) if not _is(word, flag) and before != flag)


def with_value(argv: Sequence[str], flag: str, value: str) -> tuple[str, ...]:
    if value_of(argv, flag) is None:
        return *argv, flag, value
    pairs = itertools.pairwise(["", *argv])
    return tuple(
        value if before == flag else f"{flag}={value}" if word.startswith(f"{flag}=") else word
        for before, word in pairs
    )


def _is(word: str, flag: str) -> bool:
    return word.partition("=")[0] == flag
