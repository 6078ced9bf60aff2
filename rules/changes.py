"""The steps by which a fix alters a launch."""

from typing import NamedTuple

from gpu_advisor.rules.launch import Word


class SetFlag(NamedTuple):
    flag: str
    values: tuple[str, ...] = ()
    replaces: tuple[Word, ...] = ()
    """The launch's words that give it now, the flag first: ("-c", "32k") or ("--ctx-size=32k",). Empty adds it."""


class RemoveFlag(NamedTuple):
    words: tuple[Word, ...]
    """The flag and its values."""


class SetVariable(NamedTuple):
    name: str
    value: str | None
    """None removes it."""


Change = SetFlag | RemoveFlag | SetVariable
