"""Finds keys, tokens and passwords, so that nothing later can print them.

A launch's are known by the flag or variable that takes them. A file may hold more, in comments or for other programs,
so its text is searched as well, in the forms that any of the formats has.
"""

import functools
import itertools
import re
from collections.abc import Iterable

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.readers.configs.secrets.launches import redacted, secret_words
from gpu_advisor.readers.configs.secrets.names import REDACTED, REFERENCE, is_harmless, is_secret
from gpu_advisor.readers.configs.secrets.search import Range, found_in, set_in, shaped_in
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.rules.engines import ENGINES
from gpu_advisor.rules.launch import Launch

__all__ = ["REDACTED", "Secrets", "blanked", "is_secret", "redacted"]

_FROM_A_FILE = re.compile(r"\$\( *(<|cat |head )")
_SHORTEST_SOUGHT = 5
"""A shorter secret is masked where it is set, but would match innocent text elsewhere."""
_MOST_HOPS = 4
_MOST_SECRETS = 5000
"""Each is searched for in the whole text."""


class Secrets:
    """Those of a file, of the files that it names, and of its launches."""

    def __init__(self, source: Source, launches: Iterable[Launch] = ()) -> None:
        self._source, self._names = source, set[str]()
        self._words = [word for launch in launches for word in secret_words(launch)]
        self._ranges: dict[str, list[Range]] = {}

    def masked(self, text: str) -> str:
        """A file's text, edited or not, or a log, with as many lines as before."""
        return blanked(text, self.ranges(text))

    def scrubbed(self, message: str) -> str:
        """Prose, in which what follows a flag's name is not its value."""
        return blanked(message, _merged([*self._known_in(message), *shaped_in(message)]))

    def ranges(self, text: str) -> list[Range]:
        """In order, and apart."""
        if text not in self._ranges:
            written = [(start, end) for source, start, end in self._places if source.text == text]
            self._ranges[text] = _merged([*self._known_in(text), *found_in(text, self._names), *written])
        return self._ranges[text]

    @functools.cached_property
    def _places(self) -> list[tuple[Source, int, int]]:
        """Where the launches' secrets are written, which for a variable is not beside the flag."""
        places = []
        for word in self._words:
            if word.span and (source := self._source.named(word.span.file)):
                start, end = source.offsets(word.span)
                start = at if word.text and (at := source.text.find(word.text, start, end)) >= 0 else start
                end = start + len(word.text) if source.text.startswith(word.text, start) else end
                if word.known or not any(map(REFERENCE.fullmatch, (word.text, source.text[start:end].strip("\"'")))):
                    places.append((source, start, end))
        return places

    @functools.cached_property
    def _known(self) -> list[str]:
        texts = [source.text for source in (self._source, *self._source.included.values())]
        values = {word.text for word in self._words} | {source.text[a:b] for source, a, b in self._places}
        for _ in range(_MOST_HOPS):  # a variable that a secret is made from is one too
            every = (text[a:b] for text in texts for a, b in set_in(text, self._names))
            if len(found := list(itertools.islice(every, _MOST_SECRETS + 1))) > _MOST_SECRETS:
                raise AdvisorError(
                    f"{self._source.name} sets over {_MOST_SECRETS:,} secrets: give only the part that starts servers"
                )
            values.update(found)
            made = (value for value in values if not _FROM_A_FILE.search(value))
            named = {name for value in made for name in re.findall(r"\$[{(]?(?:env\.)?([A-Za-z_]\w*)", value)}
            if named <= self._names:
                break
            self._names |= named
        parts = {part.strip("\"' \r") for value in values for part in (value, *re.split(r"[,\n]", value))}
        return [part for part in parts - ENGINES.keys() if len(part) >= _SHORTEST_SOUGHT and not is_harmless(part)]

    def _known_in(self, text: str) -> list[Range]:
        present = (value for value in self._known if value in text)
        return [match.span() for value in present for match in re.finditer(_pattern_for(value), text)]


def blanked(text: str, ranges: Iterable[Range]) -> str:
    pieces, done = [], 0
    for start, end in ranges:
        pieces += [text[done:start], re.sub(r"\S(?:[^\r\n]*\S)?", REDACTED, text[start:end])]
        done = end
    return "".join([*pieces, text[done:]])


def _merged(ranges: Iterable[Range]) -> list[Range]:
    merged: list[Range] = []
    for start, end in sorted(ranges):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged


def _pattern_for(value: str) -> str:
    """A plain word, such as llama, is part of too many others."""
    return rf"(?<![\w\[/-]){value}(?![\w/-]|\.\w)" if re.fullmatch("[a-z]{1,12}", value) else re.escape(value)
