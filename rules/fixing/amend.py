"""From a proposal to the changes that carry it out, wherever the launch has that setting now."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpu_advisor.rules.changes import Change, RemoveFlag, SetEnclosure, SetFlag, SetParameter, SetVariable
from gpu_advisor.rules.engines import engine_named
from gpu_advisor.rules.knobs import ANY_NUMBER, Spelt
from gpu_advisor.rules.launch import Launch, Span, Word
from gpu_advisor.rules.proposals import Proposal, Target

_FLAG = re.compile(r"--?[A-Za-z][^\s=]*(=|$)")
_OFF = ("off", "false", "0", "disabled")


class Use(NamedTuple):
    """A flag with its values, or a word that belongs to none."""

    words: tuple[Word, ...]
    spelt: Spelt | None

    @property
    def name(self) -> str:
        return self.words[0].text.partition("=")[0]

    @property
    def values(self) -> tuple[str, ...]:
        _, equals, attached = self.words[0].text.partition("=")
        return (attached,) * bool(equals) + tuple(word.text for word in self.words[1:])

    @property
    def is_flag(self) -> bool:
        return bool(_FLAG.match(self.words[0].text))


def uses(launch: Launch) -> list[Use]:
    """As the user meant them: a word that looks like a flag is one, even where the engine would swallow it."""
    spelt_as = engine_named(launch.engine).knobs.spelt
    found, words = [], list(reversed(launch.arguments))
    while words:
        taken = [words.pop()]
        name, equals, _ = taken[0].text.partition("=")
        is_flag = _FLAG.match(taken[0].text)
        spelt = spelt_as(launch, name) if is_flag else None
        most = 0 if equals or not is_flag else spelt.most_values if spelt else ANY_NUMBER
        while words and len(taken) <= most and not _FLAG.match(words[-1].text):
            taken.append(words.pop())
        found.append(Use(tuple(taken), spelt))
    return found


def use_at(launch: Launch, span: Span | None, name: str = "") -> Use | None:
    """All the words that a variable expands to may have one span, so the name tells them apart."""
    there = [use for use in uses(launch) if span and any(word.span == span for word in use.words)]
    return min(there, key=lambda use: use.name.replace("_", "-") != name.replace("_", "-"), default=None)


def outside_arguments(launch: Launch, proposals: Sequence[Proposal]) -> tuple[Word, ...]:
    """The words that these drop from the start of a container's command, where they name the program again."""
    command = launch.enclosure.command[: len(proposals)] if launch.enclosure else ()
    meant = {(one.span, one.name) for one in proposals if one.action == "remove"}
    named = command and all((word.span, word.text) in meant and word not in launch.arguments for word in command)
    return command if named else ()


class Settings:
    """A launch's settings by name."""

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self._uses: dict[str, list[Use]] = {}
        for use in uses(launch):
            if use.spelt:
                self._uses.setdefault(use.spelt.key, []).append(use)

    def _flag(self, name: str) -> tuple[Spelt | None, list[Use], list[str]]:
        """With its uses, and the variables that are set for it."""
        if not (spelt := engine_named(self.launch.engine).knobs.spelt(self.launch, name)):
            return None, [], []
        return spelt, self._uses.get(spelt.key, []), [each for each in spelt.variables if each in self.launch.env]

    def word(self, target: Target, name: str) -> Word | None:
        """The one that holds its value."""
        if target != "flag":
            return (self.launch.env if target == "variable" else self.launch.options).get(name)
        _, given, variables = self._flag(name)
        return given[-1].words[-1] if given else self.launch.env[variables[-1]] if variables else None

    def value(self, target: Target, name: str) -> str | bool | None:
        spelt, given, _ = self._flag(name) if target == "flag" else (None, [], [])
        if given and (last := given[-1]).spelt:
            return " ".join(last.values) if last.spelt.most_values else not last.spelt.negates
        word = self.word(target, name)
        return word and (word.text not in _OFF if spelt and not spelt.most_values else word.text)

    def name(self, target: Target, name: str) -> str:
        """As the user wrote it, or as it would be added."""
        spelt, given, variables = self._flag(name) if target == "flag" else (None, [], [])
        return given[-1].name if given else variables[-1] if variables else (spelt and spelt.on) or name

    def changes(self, proposal: Proposal) -> list[Change] | None:
        """The last in the file comes first. Empty if it holds already, and None if the launch has no way to say it."""
        launch, name, value = self.launch, proposal.name, proposal.value
        if proposal.span:
            use = use_at(launch, proposal.span, name)
            return [_at_word(use, proposal)] if use else None
        if proposal.action == "rename":
            word = launch.env.get(name)
            return [SetVariable(name, None), SetVariable(str(value), word.text)] if word and word.known else None
        if proposal.target == "container":
            return [SetEnclosure(name, int(float(value)))] if launch.enclosure and value else None
        if (word := self.word(proposal.target, name)) and not word.known:
            return None  # it may be right as it is
        if proposal.target == "flag":
            return self._flag_changes(name, value)
        text = str(int(value)) if isinstance(value, bool) else value
        kind = SetVariable if proposal.target == "variable" else SetParameter
        return [] if text == (word and word.text) else [kind(name, text)]

    def _flag_changes(self, name: str, value: str | bool | None) -> list[Change] | None:
        spelt, given, variables = self._flag(name)
        if not spelt:
            return None
        removals: list[Change] = [RemoveFlag(use.words) for use in reversed(given)]
        removals += [SetVariable(variable, None) for variable in variables]
        if value is None:
            return removals
        if not spelt.most_values:
            wanted = (value if isinstance(value, bool) else value not in _OFF) != spelt.negates
            if self.value("flag", name) == wanted:
                return []
            written = spelt.on if wanted else spelt.off
            return [*removals, SetFlag(written)] if written else None if wanted else removals
        text = ("on" if value else "off") if isinstance(value, bool) else value
        if not spelt.on:
            return None
        if self.value("flag", name) == text:
            return []
        if given:
            return [SetFlag(given[-1].name, (text,), given[-1].words)]
        if variables and self.launch.env[variables[-1]].span:
            return [SetVariable(variables[-1], text)]
        return [SetFlag(spelt.on, (text,))]


def _at_word(use: Use, proposal: Proposal) -> Change:
    if proposal.action == "remove":
        return RemoveFlag(use.words)
    if proposal.action == "set":
        return SetFlag(use.name, (str(proposal.value),), use.words)
    return SetFlag(str(proposal.value) if proposal.action == "rename" else use.name, use.values, use.words)


def amended(launch: Launch, changes: Iterable[Change]) -> Launch:
    """Without a file: for weighing a change before it is written."""
    for change in changes:
        if isinstance(change, SetVariable | SetParameter):
            field = "env" if isinstance(change, SetVariable) else "options"
            kept = {name: word for name, word in getattr(launch, field).items() if name != change.name}
            kept |= {} if change.value is None else {change.name: Word(change.value)}
            launch = replace(launch, env=kept) if field == "env" else replace(launch, options=kept)
        elif not isinstance(change, SetEnclosure):
            old = change.words if isinstance(change, RemoveFlag) else change.replaces
            new = () if isinstance(change, RemoveFlag) else tuple(map(Word, (change.flag, *change.values)))
            argv, configured = (tuple(_without(words, old)) for words in (launch.argv, launch.configured))
            launch = replace(launch, argv=argv + new, configured=configured)
    return launch


def _without(words: Iterable[Word], old: tuple[Word, ...]) -> Iterator[Word]:
    return (word for word in words if not any(word is gone for gone in old))
