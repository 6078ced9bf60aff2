"""A file of many servers, cut down to what bears on a few of them. Reading that takes no longer as the file grows."""

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from gpu_advisor.fixing.editing import reached
from gpu_advisor.fixing.trial import State
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.rules.fixing.priorities import badness
from gpu_advisor.validation.outcome import Checked, Validation

_LEAST_LEFT_OUT = 6
"""Cutting fewer servers than this out of a file would save little."""


class Isolated(NamedTuple):
    source: Source
    places: list[int]
    """Of its servers in the whole file."""


class Isolator:
    """It also gathers the edits of servers' own lines."""

    def __init__(self, validation: Validation) -> None:
        self._source, self._servers = validation.source, validation.servers
        self._lines = dict(enumerate(re.findall(r"[^\n]*\n|[^\n]+", self._source.text), 1))
        self._blocks = [self._with_comments(checked.server.lines) for checked in self._servers]
        self._owners, self._groups = defaultdict[int, set[int]](set), defaultdict[str | None, set[int]](set)
        self._users = defaultdict[int, dict[frozenset[str], list[int]]](dict)
        """By line, the servers with a word from it, sorted by their findings."""
        for place, checked in enumerate(self._servers):
            self._groups[checked.server.group].add(place)
            for number in self._blocks[place]:
                self._owners[number].add(place)
            for number in self._used_by(checked):
                self._users[number].setdefault(_codes(checked), []).append(place)
        self._named = {checked.server.name: place for place, checked in enumerate(self._servers)}
        self._held = {checked.server.name: checked.held_bytes for checked in self._servers}
        self._common = {number for number in self._lines if number not in self._owners}
        above = range(1, min(block.start for block in self._blocks))
        is_headed = any(map(self._source.is_code, above))
        self._heading = set() if is_headed else self._owners[above.stop]
        """A server that heads the file, whose comments name the machine for all."""

    @property
    def whole(self) -> Source:
        return replace(self._source, text=self._text(self._lines))

    def isolated(self, places: Collection[int]) -> Isolated | None:
        """For servers that have the same company. None where that saves little, or they share a line with others."""
        return self._cut(places, self.with_company(min(places)))

    def without_company(self, places: Collection[int]) -> Isolated | None:
        return self._cut(places, set(places))

    def _cut(self, places: Collection[int], company: set[int]) -> Isolated | None:
        kept = self._heading.union(company, *map(self._witnesses, places))
        if len(self._servers) - len(kept) < _LEAST_LEFT_OUT:
            return None
        if len(company) > 1 and kept == company:  # they would be read as the file's only set, which starts in order
            kept.add(next(other for other in range(len(self._servers)) if other not in kept))
        if any(self._owners[at] != {place} for place in places for at in self._blocks[place]):
            return None
        kept = kept.union(*(self._owners[at] for one in kept for at in self._used_by(self._servers[one])))
        text = self._text(sorted(self._common.union(*(self._blocks[one] for one in kept))))
        return Isolated(replace(self._source, text=text), sorted(kept))

    def with_company(self, place: int) -> set[int]:
        """The server, and those that run at the same time."""
        server = self._servers[place].server
        if server.company:
            return {place, *(self._named[name] for name in server.company(self._held))}
        return {place} if server.group is None else self._groups[server.group]

    def text_of(self, place: int) -> str:
        return self._text(self._blocks[place])

    def text_around(self, places: Collection[int]) -> str:
        return self._text(at for at in self._lines if self._owners[at].isdisjoint(places))

    def rewrite(self, place: int, text: str) -> None:
        block = self._blocks[place]
        self._lines |= dict.fromkeys(block, "") | {block.start: text}

    def _text(self, numbers: Iterable[int]) -> str:
        return "".join(self._lines.get(number, "") for number in numbers)

    def _with_comments(self, lines: range) -> range:
        start = lines.start
        while self._lines.get(start - 1, "").lstrip().startswith(("#", ";")):
            start -= 1
        return range(start, lines.stop)

    def _used_by(self, checked: Checked) -> set[int]:
        launch = checked.server.launch
        spans = (word.span for word in (*launch.argv, *launch.configured, *launch.env.values()))
        return {span.line for span in spans if span and span.file == self._source.name}

    def _witnesses(self, place: int) -> Iterator[int]:
        """For each line that it shares, the server least likely to gain by an edit there, which may so forbid it."""
        own = _codes(self._servers[place])
        for number in self._used_by(self._servers[place]):
            users = self._users[number].items()
            if others := [(len(codes & own), at) for codes, places in users for at in places[:2] if at != place]:
                yield min(others)[1]


def _codes(checked: Checked) -> frozenset[str]:
    return frozenset(finding.code for finding in checked.findings if finding.severity != "note")


def keeps_to(places: Collection[int], before: State, after: State) -> bool:
    """Whether an edit tells on no other line, file or server."""
    old, new = ((Isolator(one.validation).text_around(places), one.texts[1:]) for one in (before, after))
    changed = (badness(a.findings) != badness(b.findings) for a, b in zip(before.servers, after.servers, strict=True))
    touched = (*itertools.compress(itertools.count(), changed), *reached(before.draft, after.draft))
    return old == new and all(place in places for place in touched)
