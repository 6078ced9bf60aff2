"""What a check proposes, in a form that `--fix` can apply. It says what to set, and never where or in what layout."""

from typing import Literal

from gpu_advisor.probes.profile import Record
from gpu_advisor.rules.launch import Span, Word

Target = Literal["flag", "variable", "parameter", "container", "text"]
"""A parameter is one of `Launch.options`, and `container` a field of its `Enclosure`."""


class Proposal(Record):
    action: Literal["set", "remove", "rename", "detach"]
    target: Target
    name: str
    value: str | bool | None = None
    """To set, where True and False are a switch's. To rename, the new name."""
    span: Span | None = None
    """Of the one word that is meant, where the engine does not know it by name."""


class Remedy(Record):
    """Proposals that are made together."""

    proposals: tuple[Proposal, ...]
    gives_up: str = ""
    """What the user loses by it, as a noun phrase: "speculative decoding". Empty if nothing."""


def remedy(*proposals: Proposal, gives_up: str = "") -> Remedy:
    return Remedy(proposals=proposals, gives_up=gives_up)


def setting(target: Target, name: str, value: object) -> Proposal:
    if value is None:
        return Proposal(action="remove", target=target, name=name)
    return Proposal(action="set", target=target, name=name, value=value if isinstance(value, bool) else str(value))


def flag(name: str, value: object) -> Proposal:
    """Sets it, or with None removes it, in whichever spelling, variable or file the user gave it.

    `name` is any of its spellings, with the dashes. True and False turn a switch on and off.
    """
    return setting("flag", name, value)


def variable(name: str, value: object) -> Proposal:
    return setting("variable", name, value)


def parameter(name: str, value: object) -> Proposal:
    return setting("parameter", name, value)


def container(field: str, value: object) -> Proposal:
    return setting("container", field, value)


def renamed(word: Word, name: str) -> Proposal:
    """For a flag that is misspelt or has a new name. Its value stays."""
    return Proposal(action="rename", target="flag", name=word.text.partition("=")[0], value=name, span=word.span)


def renamed_variable(old: str, new: str) -> Proposal:
    return Proposal(action="rename", target="variable", name=old, value=new)


def dropped(word: Word) -> Proposal:
    """For a word that the engine does not know. If it is a flag, its values go with it."""
    return Proposal(action="remove", target="flag", name=word.text.partition("=")[0], span=word.span)


def detached(word: Word) -> Proposal:
    """From `--flag=value` to `--flag value`."""
    return Proposal(action="detach", target="flag", name=word.text.partition("=")[0], span=word.span)


def rewritten(span: Span, text: str) -> Proposal:
    """For a reader's finding about the file itself, which only its own format can word."""
    return Proposal(action="set", target="text", name="", value=text, span=span)
