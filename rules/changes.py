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


class SetParameter(NamedTuple):
    name: str
    """One of `Launch.options`."""
    value: str | None
    """None removes it."""


class SetEnclosure(NamedTuple):
    field: str
    """Of `Enclosure`: gpus (a count), shared_memory_bytes, memory_limit_bytes or startup_s."""
    value: int


Change = SetFlag | RemoveFlag | SetVariable | SetParameter | SetEnclosure
