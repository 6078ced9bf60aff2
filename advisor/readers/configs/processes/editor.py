"""Writes a change into a command, in its own quoting and layout.

A word may have come through variables, arrays, functions and nested shells, so there are several places where it could
be changed. Each is tried, the value's own first, and one is offered only if the edited file reads back as asked.
"""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.readers.configs import read_config
from gpu_advisor.readers.configs.config import Replacement
from gpu_advisor.readers.configs.processes.process import Process, Slot, place_of
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.readers.configs.text import Run, Text
from gpu_advisor.rules.changes import Change, RemoveFlag, SetEnclosure, SetFlag, SetVariable
from gpu_advisor.rules.engines import engine_named
from gpu_advisor.rules.launch import Launch, Word

Edits = list[Replacement]
Wanted = Callable[[Launch], bool]

_MOST_ATTEMPTS = 24
_BREAK = r"[ \t]*(?:[\\^`]\r?\n|\r?\n)[ \t]*"
_GAP = re.compile(rf"{_BREAK}|[ \t]*")
_GAP_BEFORE = re.compile(rf"(?:{_BREAK}|[ \t]*)\Z")
_RAW_WORD = re.compile(r"""(?:\$\{[^}\n]*\}|\\\S|'[^'\n]*'|[^\s"'\\;&|])++""")
_SETTER = re.compile(r"(?:(?<![\w-])(?:export|set|-e|--env)[ \t]+|--env=|Environment=)\Z")


@dataclass(frozen=True)
class Place:
    source: Source
    start: int
    end: int
    quote: Callable[[str], str]

    @staticmethod
    def of(run: Run | None) -> "Place | None":
        return Place(run.source, run.start, run.end, run.quote) if run and run.source else None

    def put(self, start: int, end: int, text: str) -> Edits:
        return [Replacement(self.source.span(start, end), text)]

    def before(self, pattern: re.Pattern[str]) -> str:
        found = pattern.search(self.source.text, max(0, self.start - 120), self.start)
        return found[0] if found else ""

    def replaced(self, words: Sequence[str]) -> Edits:
        return self.put(self.start, self.end, " ".join(map(self.quote, words)))

    def followed(self, words: Sequence[str]) -> Iterator[Edits]:
        """On a line of their own, if the last flag has one."""
        text, new = self.source.text, " ".join(map(self.quote, words))
        line = text.rfind("\n", 0, self.start) + 1
        if line and (flag := re.compile(r"[ \t]*([\"']?--?[A-Za-z])").match(text, line)):
            comment = re.compile(r"[ \t]+#[^\r\n]*").match(text, self.end)
            end = comment.end() if comment else self.end
            yield self.put(end, end, replace(self, start=flag.start(1)).before(_GAP_BEFORE) + new)
        yield self.put(self.end, self.end, f" {new}")

    def removed(self) -> Edits:
        """With the space or the continuation on one side of it, or with its line if that is left empty."""
        text, before = self.source.text, self.before(_GAP_BEFORE)
        after = (_GAP.match(text, self.end) or [""])[0]
        opens_line, continued = "\n" in before or self.start == len(before), bool(before.strip())
        if opens_line and not continued and "\n" in after and not after.strip():
            return self.put(self.start - len(before.rpartition("\n")[2]), self.end + after.index("\n") + 1, "")
        more_on_line = bool(after) and "\n" not in after
        if not before or (opens_line and (more_on_line or not continued)):
            return self.put(self.start, self.end + len(after), "")
        return self.put(self.start - len(before), self.end, "")


def _places(word: Text) -> list[Place]:
    return [*dict.fromkeys(filter(None, (Place.of(text.extent) for text in (word, *word.written))))]


def filled(slot: Slot, text: str, *, quoted: str = "") -> Edits:
    if not (place := Place.of(slot.before.extent)):
        return []
    gap = place.before(_GAP_BEFORE)
    if slot.own_line:
        gap = "\r\n" if "\r\n" in place.source.text else "\n"
        gap += place.before(re.compile(r"(?<![^\n])[ \t]*\Z"))
    elif not gap.strip():
        gap = " "
    return place.put(place.start, place.start, slot.lead + text + (quoted and place.quote(quoted)) + gap)


@dataclass(frozen=True)
class CommandEditor:
    source: Source
    process: Process
    launch: Launch
    alone: bool
    """No other server of the file could share its arrays."""

    def __call__(self, change: Change) -> Edits | None:
        if not (plan := self._plan(change)):
            return None
        attempts, wanted = plan
        return next((edits for edits in itertools.islice(attempts, _MOST_ATTEMPTS) if self._gives(edits, wanted)), None)

    def _plan(self, change: Change) -> tuple[Iterator[Edits], Wanted] | None:
        if isinstance(change, SetFlag):
            return self._set_flag(change)
        if isinstance(change, RemoveFlag):
            return self._remove(change.words)
        if isinstance(change, SetVariable):
            return self._set_variable(change.name, change.value)
        return self._set_limit(change) if isinstance(change, SetEnclosure) else None

    def _like(self, words: Sequence[str] | None = None, env: dict[str, str] | None = None) -> Wanted:
        """A flag's value may come from an exported variable, which then changes with it."""
        own = engine_named(self.launch.engine).variables

        def compared(variables: dict[str, str]) -> dict[str, str]:
            return {name: text if env is not None or name.startswith(own) else "" for name, text in variables.items()}

        expected = (
            self.launch.words if words is None else words,
            compared(self.launch.environment if env is None else env),
        )
        return lambda launch: (launch.words, compared(launch.environment)) == expected

    def _set_flag(self, change: SetFlag) -> tuple[Iterator[Edits], Wanted] | None:
        new, words = [change.flag, *change.values], self.launch.words
        if not change.replaces:
            return self._appended(new), self._like([*words, *new])
        if not (found := _indexes(change.replaces, self.process.words)):
            return None
        old = [self.process.words[index] for index in found]
        if len(old) == len(change.values) == 1 and "=" in old[0].chars and self.launch.engine != "llama.cpp":
            new = ["=".join(new)]
        return _rewritten(old, new), self._like([*words[: found[0]], *new, *words[found[-1] + 1 :]])

    def _appended(self, new: Sequence[str]) -> Iterator[Edits]:
        flags = [index for index, word in enumerate(self.process.words) if word.chars.startswith("-")]
        if flags and (stretch := _stretch(self.process.words[flags[-1] :])):
            yield from stretch.followed(new)
        for last in (self.process.words[-1], *self.process.image_and_command[-1:]):
            tokens = (last.written if self.alone else last.written[::-1]) or (last,)
            for place in filter(None, (Place.of(token.extent) for token in tokens)):
                yield from place.followed(new)

    def _remove(self, words: Sequence[Word]) -> tuple[Iterator[Edits], Wanted] | None:
        command = self.process.image_and_command[1:]
        if (found := _indexes(words, command)) and found[0] == 0:  # it may be a program that the image also names
            left = [word.shown for index, word in enumerate(command) if index not in found]
            return (
                _removals([command[index] for index in found]),
                lambda launch: (
                    launch.enclosure is not None and [word.text for word in launch.enclosure.command] == left
                ),
            )
        if not (found := _indexes(words, self.process.words)):
            return None
        left = [word for index, word in enumerate(self.launch.words) if index not in found]
        return _removals([self.process.words[index] for index in found]), self._like(left)

    def _set_variable(self, name: str, value: str | None) -> tuple[Iterator[Edits], Wanted]:
        env = {key: text for key, text in (self.launch.environment | {name: value}).items() if text is not None}
        return self._variable_edits(name, value), self._like(env=env)

    def _variable_edits(self, name: str, value: str | None) -> Iterator[Edits]:
        old = self.process.env.get(name)
        whole = Place.of(old.assignment.extent) if old and old.assignment else None
        if value is None:
            if whole:
                yield replace(whole, start=whole.start - len(whole.before(_SETTER))).removed()
                yield whole.removed()
            return
        if old and (own := Place.of(old.extent)):
            yield own.replaced([value])
        if whole:
            yield whole.put(whole.start, whole.end, f"{name}={whole.quote(value)}")
        yield from (filled(slot, f"{name}=", quoted=value) for slot in self.process.variable_slots)

    def _set_limit(self, change: SetEnclosure) -> tuple[Iterator[Edits], Wanted] | None:
        if not (limit := self.process.limits.get(change.field)):
            return None
        text, same = limit.show(change.value), self._like()
        attempts = [place.replaced([text]) for place in (_places(limit.value) if limit.value else ())]

        def wanted(launch: Launch) -> bool:
            value = getattr(getattr(launch.enclosure, change.field, None), "value", None)
            enough = isinstance(value, int | float) and value >= change.value
            return same(launch) and enough and (change.field != "gpus" or value == change.value)

        return iter([*attempts, filled(limit.slot, text)]), wanted

    def _gives(self, edits: Edits, wanted: Wanted) -> bool:
        if not (edits and (source := self.source.edited(*edits))):
            return False
        try:
            return any(wanted(one.launch) for one in read_config(source).servers)
        except AdvisorError:
            return False


def _indexes(words: Sequence[Word], among: Sequence[Text]) -> list[int]:
    """Two flags may take their values from one variable, so each word is looked for after the one before it."""
    own, found = [text.word for text in among], [-1]
    for word in words:
        later = range(found[-1] + 1, len(own))
        same = itertools.chain((i for i in later if own[i] == word), (i for i in later if own[i].span == word.span))
        if not word.span or (index := next(same, None)) is None:
            return []
        found.append(index)
    return found[1:]


def _rewritten(old: Sequence[Text], new: Sequence[str]) -> Iterator[Edits]:
    """Only the words that differ are touched."""
    choices: list[list[Edits]] = []
    for index, (word, chars) in enumerate(zip(old, new, strict=False)):
        more = new[len(old) :] if index == len(old) - 1 else ()
        if more:
            choices.append([place.replaced([chars, *more]) for place in _places(word)])
        elif word.shown != chars:
            name, equals, value = chars.partition("=")
            tail = _places(word[len(name) + 1 :]) if equals and word.chars.startswith(name + equals) else []
            choices.append([*(at.replaced([value]) for at in tail), *(at.replaced([chars]) for at in _places(word))])
    if surplus := old[len(new) :]:
        choices.append(list(_removals(surplus)))
    yield from (list(itertools.chain(*edits)) for edits in itertools.product(*choices))
    if stretch := _stretch(old):
        yield stretch.replaced(new)
    outer = [Place.of(place_of(word).extent) for word in old]
    if outer[0] and outer[-1] and outer[0].source is outer[-1].source and outer[0].start <= outer[-1].start:
        yield replace(outer[0], end=outer[-1].end).replaced(new)


def _removals(words: Sequence[Text]) -> Iterator[Edits]:
    """Tokens before values: a flag's use goes, and the variable that it read stays."""
    if stretch := _stretch(words):
        yield stretch.removed()
    places = ([*filter(None, (Place.of(text.extent) for text in (*word.written, word)))] for word in words)
    for chosen in itertools.islice(itertools.product(*places), _MOST_ATTEMPTS):
        stretches: list[Place] = []
        for place in chosen:
            last = stretches[-1] if stretches else None
            if last and last.source is place.source and (last == place or _only_space(last, place)):
                stretches[-1] = replace(last, end=place.end)
            else:
                stretches.append(place)
        yield [edit for stretch in stretches for edit in stretch.removed()]


def _stretch(words: Sequence[Text]) -> Place | None:
    """For a flag in a string, as in `sh -c "... -m $MODEL"`, whose value's place is its variable's definition."""
    token = words[0].written[0] if words[0].written else words[0]
    flag = Place.of(token[:1].extent)
    if not flag or len(words) > _MOST_ATTEMPTS:
        return None
    found = re.compile(rf"(?:{_GAP.pattern})".join([_RAW_WORD.pattern] * len(words))).match(
        flag.source.text, flag.start
    )
    last = Place.of((words[-1].written[0] if words[-1].written else words[-1]).extent)
    elsewhere = found and not (last and last.source is flag.source and flag.start <= last.start < found.end())
    return replace(flag, end=found.end()) if found and elsewhere else None


def _only_space(first: Place, second: Place) -> bool:
    return first.end <= second.start and bool(_GAP.fullmatch(first.source.text, first.end, second.start))
