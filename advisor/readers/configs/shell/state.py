"""What the shell holds at one point of a script, and what is left of that after a branch that cannot be decided."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gpu_advisor.readers.configs.text import UNKNOWN, Text

ARGUMENTS = "@"
"""Held as an array, like the output below, so that branches merge them too."""
OUTPUT = ">"


class Variable(NamedTuple):
    items: Mapping[str, Text] = {}
    """By index or key, in order. A plain value is at "0". Empty if the script has unset it."""
    exported: bool = False
    kind: str = ""
    """As `declare` has it: "a" for an array, "A" for one with keys, "i" for an integer."""

    @property
    def value(self) -> Text | None:
        return self.items.get("0")

    @property
    def contents(self) -> tuple[object, ...]:
        return (self.exported, *((key, text.chars) for key, text in self.items.items()))


def array(texts: Iterable[Text]) -> Variable:
    return Variable({str(index): text for index, text in enumerate(texts)}, kind="a")


@dataclass
class State:
    variables: dict[str, Variable] = field(default_factory=dict)
    """Any other may be set by whoever runs the script."""
    status: bool | None = True
    """Whether the last command succeeded. None if only running it would tell."""
    export_all: bool = False
    running: str | None = None
    """The group of the servers that are in the background."""

    def copy(self) -> "State":
        return replace(self, variables=dict(self.variables))

    def set(self, name: str, value: Text, key: str = "0") -> None:
        old = self.variables.get(name, Variable())
        self.variables[name] = Variable({**old.items, key: value}, old.exported or self.export_all, old.kind)

    def value(self, name: str) -> Text | None:
        return self.variables.get(name, Variable()).value

    def values(self, name: str) -> list[Text]:
        return list(self.variables.get(name, Variable()).items.values())

    def scalars(self, *, exported: bool) -> dict[str, Text]:
        plain = ((name, held) for name, held in self.variables.items() if held.kind in ("", "i"))
        return {name: held.value for name, held in plain if held.value and held.exported == exported}

    @property
    def doubtful(self) -> frozenset[str]:
        return frozenset(
            name for name, held in self.variables.items() if not all(text.known for text in held.items.values())
        ) - {OUTPUT}

    @property
    def contents(self) -> dict[str, tuple[object, ...]]:
        return {name: variable.contents for name, variable in self.variables.items()}


def merged(states: Iterable[State | None]) -> State | None:
    """None stands for a path on which the script has ended."""
    alive = [state for state in states if state]
    if len(alive) <= 1:
        return alive[0] if alive else None
    variables = dict(alive[0].variables)
    changed = (name for state in alive[1:] for name in _differing(variables, state.variables))
    for name in dict.fromkeys(changed):
        first, *others = versions = [state.variables.get(name) for state in alive]
        same = first and all(other is first or (other and other.contents == first.contents) for other in others)
        variables[name] = first if first and same else _either(name, [held or Variable() for held in versions])
    statuses = {state.status for state in alive}
    running = next((state.running for state in alive if state.running), None)
    return State(variables, statuses.pop() if len(statuses) == 1 else None, alive[0].export_all, running)


def _differing(first: Mapping[str, Variable], second: Mapping[str, Variable]) -> list[str]:
    return [name for name, held in second.items() if first.get(name) is not held] + sorted(first.keys() - second.keys())


def _shared(sequences: Sequence[Sequence[str]]) -> int:
    """The length of what they all start with."""
    differing = (index for index, items in enumerate(zip(*sequences, strict=False)) if len(set(items)) > 1)
    return next(differing, min(map(len, sequences)))


def _either(name: str, versions: Sequence[Variable]) -> Variable:
    """What all versions start with is still known, so that one doubtful flag does not hide the others."""
    texts = [text for version in versions for text in version.items.values()]
    exported, kind = any(version.exported for version in versions), max(version.kind for version in versions)

    def doubt(doubtful: Sequence[Text]) -> Text:
        hint = " ".join(text.shown + "".join(run.hint for run in text.runs) for text in doubtful[:8])[:400]
        return Text.unknown(f"${name}", next((text for text in doubtful if text.chars), None), hint)

    if kind == "a":
        lists = [list(version.items.values()) for version in versions]
        chars = [[text.chars for text in texts] for texts in lists]
        head = _shared(chars)
        tail = _shared([texts[head:][::-1] for texts in chars])
        kept, middle = lists[0][:head], [text for texts in lists for text in texts[head : len(texts) - tail]]
        ending = lists[0][len(lists[0]) - tail :]
        return array([*kept, doubt(middle), *ending])._replace(exported=exported)
    if kind == "A" or not all(version.value for version in versions):
        keys = dict.fromkeys(key for version in versions for key in version.items)
        return Variable(dict.fromkeys(keys, doubt(texts)), exported, kind)
    spaced = [text.chars + " " for text in texts]
    head = spaced[0].rfind(" ", 0, _shared(spaced)) + 1
    if head <= 1 or len({text.chars for text in texts}) == 1:
        return Variable({"0": doubt(texts)}, exported, kind)
    known = texts[0][: head - 1]
    if known.chars.endswith(UNKNOWN):
        return Variable({"0": known}, exported, kind)
    return Variable({"0": Text.joined([known, Text.plain(" "), doubt([t[head:] for t in texts])])}, exported, kind)
