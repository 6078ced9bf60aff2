"""Text that remembers where each character was written, through any number of quotings and expansions."""

import bisect
import functools
import itertools
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from gpu_advisor.readers.configs.source import Source
from gpu_advisor.rules.launch import Span, Word

UNKNOWN = "\0"
"""Stands for what only running the file would tell. No source holds it."""

Quote = Callable[[str], str]


class Run(NamedTuple):
    """Characters with one origin. If they are as many as were written, each has its own place."""

    chars: str
    source: Source | None = None
    start: int = 0
    end: int = 0
    quote: Quote = str
    """What to write at this place for a string to be read."""
    expression: str = ""
    """For an unknown value, how to show it."""
    hint: str = ""
    """For an unknown value, some of what it may be. Never shown."""
    optional: bool = False
    """For an unknown value, that it is empty unless whoever runs the file gives it."""

    def cut(self, start: int, end: int) -> "Run":
        if self.expression or len(self.chars) != self.end - self.start:
            return Run(self.chars[start:end], *self[1:])
        end = min(end, len(self.chars))
        return Run(self.chars[start:end], self.source, self.start + start, self.start + end, self.quote)


@dataclass(eq=False, slots=True)
class Text:
    """Never changed. It is not frozen only because a large file makes very many."""

    runs: tuple[Run, ...] = ()
    written: tuple["Text", ...] = ()
    """For a word or a value, the expressions that it came through, from its definition to its use."""
    assignment: "Text | None" = None
    """For a variable's value, the whole NAME=VALUE."""
    chars: str = field(init=False)
    _ends: list[int] | None = field(init=False, default=None)

    def __post_init__(self) -> None:
        self.chars = self.runs[0].chars if len(self.runs) == 1 else "".join([run.chars for run in self.runs])

    @staticmethod
    def at(source: Source, start: int = 0, end: int | None = None) -> "Text":
        chars = source.text[start:end]
        return Text((Run(chars, source, start, start + len(chars)),))

    @staticmethod
    def plain(chars: str) -> "Text":
        return Text((Run(chars),))

    @staticmethod
    def unknown(expression: str, place: "Text | None" = None, hint: str = "", *, optional: bool = False) -> "Text":
        run = (place and place.extent) or Run("")
        return Text((run._replace(chars=UNKNOWN, expression=expression or "?", hint=hint, optional=optional),))

    @staticmethod
    def of(word: Word, source: Source) -> "Text":
        file = source.named(word.span.file) if word.span else None
        text = Text((Run(word.text, file, *file.offsets(word.span)),)) if file and word.span else Text.plain(word.text)
        return text if word.known else Text.unknown(word.text, text)

    @staticmethod
    def joined(texts: Iterable["Text"]) -> "Text":
        return Text(tuple([run for text in texts for run in text.runs]))

    def __getitem__(self, cut: slice) -> "Text":
        """An empty slice still has a place."""
        start, end, _ = cut.indices(len(self.chars))
        if len(self.runs) <= 1:
            return Text((self.runs[0].cut(start, max(start, end)),) if self.runs else ())
        self._ends = self._ends or list(itertools.accumulate([len(run.chars) for run in self.runs]))
        first = min(bisect.bisect_right(self._ends, start), len(self.runs) - 1)
        runs = []
        for index in range(first, max(first, bisect.bisect_left(self._ends, end)) + 1):
            offset = self._ends[index] - len(self.runs[index].chars)
            runs.append(self.runs[index].cut(max(start - offset, 0), max(start, end) - offset))
        return Text(tuple(runs))

    @property
    def known(self) -> bool:
        return UNKNOWN not in self.chars

    @property
    def shown(self) -> str:
        if self.known:
            return self.chars
        return "".join([run.expression if run.chars == UNKNOWN else run.chars for run in self.runs])

    @property
    def extent(self) -> Run | None:
        """The stretch of a file that holds it all, unless it was put together from several."""
        runs = [run for run in self.runs if run.chars] or self.runs[:1]
        if not runs or not (source := runs[0].source):
            return None
        for before, after in itertools.pairwise(runs):
            same = after.source is source and (before.start, before.end) == (after.start, after.end)
            if not same and (after.source is not source or not _adjacent(source, before.end, after.start)):
                return None
        return Run(self.chars, source, runs[0].start, runs[-1].end, runs[0].quote)

    @property
    def span(self) -> Span | None:
        places = itertools.chain(self.written, (Text((run,)) for run in reversed(self.runs) if run.chars))
        run = self.extent or next((run for place in places if (run := place.extent)), None)
        return run.source.span(run.start, run.end) if run and run.source else None

    @property
    def word(self) -> Word:
        return Word(self.shown, self.span, self.known)

    def reads(self, chars: str) -> "Text":
        """Other characters at the same place, as for an escape."""
        run = self.extent
        return Text((run._replace(chars=chars),)) if run else Text.plain(chars)

    def requoted(self, quote: Quote) -> "Text":
        """As the inside of a further quoting, in which `quote` writes a string."""
        return Text(tuple([Run(*run[:4], _within(run.quote, quote), *run[5:]) for run in self.runs]))

    def verbatim(self) -> "Text":
        """As a place for syntax, which must not be quoted."""
        return Text(tuple(run._replace(quote=str) for run in self.runs))

    def through(self, expression: "Text") -> "Text":
        """The same, noting an expression that could be replaced to change it."""
        return Text(self.runs, (*self.written[-7:], expression), self.assignment)

    def substituted(self, pattern: str | re.Pattern[str], value: Callable[[re.Match[str], "Text"], "Text"]) -> "Text":
        pieces, position = [], 0
        for match in re.finditer(pattern, self.chars):
            pieces += [self[position : match.start()], value(match, self[match.start() : match.end()])]
            position = match.end()
        return Text.joined([*pieces, self[position:]]) if pieces else self


@functools.lru_cache
def _within(outer: Quote, inner: Quote) -> Quote:
    return lambda chars: outer(inner(chars))


_BETWEEN = re.compile(r"[\s\\]*")


def _adjacent(source: Source, end: int, start: int) -> bool:
    """A folded line or an escape may leave a gap."""
    return end <= start <= end + 200 and bool(_BETWEEN.fullmatch(source.text, end, start))
