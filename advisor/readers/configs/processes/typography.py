"""Undoes what a word processor or a web page did to a command's words."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpu_advisor.probes.lookalikes import DASHES, HYPHENS, INVISIBLE, SPACES, named
from gpu_advisor.readers.configs import slips
from gpu_advisor.readers.configs.processes.process import Process
from gpu_advisor.readers.configs.text import Text
from gpu_advisor.rules.assessment import Finding

_QUOTES = {"\u201c": "\u201d", "\u201d": "\u201d", "\u201e": "\u201c", "\u2018": "\u2019", "\u2019": "\u2019"}
_FLAG = re.compile(rf"[-{HYPHENS}{DASHES}]{{1,2}}(?=[A-Za-z])([\w.{HYPHENS}{DASHES}-]*)(?==|\Z)")
_OPENING = re.compile(rf"(?:-[\w.-]+=)?([{''.join(_QUOTES)}])")
_MOST_QUOTED = 32
_SHORT_NAMES = re.compile(r"(?!rm|ipc|env|fit|net|rpc)[a-z]{1,3}|ngld|ct[kv]d|nkvo|n?cmoe|cram|devd|fit[tc]", re.I)
"""An en dash stands for one hyphen before these, and for two before any other."""


def mended(process: Process) -> Process:
    if all(word.chars.isascii() for word in process.words):
        return process
    found: list[Finding] = []
    words = [_dashes(word, found) for word in _quotes([*_spaces(process.words, found)], found)]
    return replace(process, words=tuple(words)).finding(*found)


def _slip(place: Text, what: str, fix: str, *edits: tuple[Text, str]) -> Finding:
    return slips.slip("typographic-character", "error", place, what, fix, *edits)


def _spaces(words: Sequence[Text], found: list[Finding]) -> Iterator[Text]:
    for word in words:
        in_a_sentence = " " in word.chars or not re.search(rf"^-|(^|\W)[-{DASHES}]|^\W|\W$", word.chars)
        position = 0
        for gap in () if in_a_sentence else re.finditer(rf"[{SPACES}{INVISIBLE}]+", word.chars):
            place, plain = word[gap.start() : gap.end()], " " * bool(re.search(f"[{SPACES}]", gap[0]))
            message = f"this is {named(gap[0][0])}, which does not part words"
            found.append(_slip(place, message, "type a plain space", *_retyped([place], plain)))
            yield from [word[position : gap.start()]] * (gap.start() > position)
            position = gap.end()
        yield from [word] if not position else [word[position:]] * (position < len(word.chars))


def _quotes(words: Sequence[Text], found: list[Finding]) -> Iterator[Text]:
    left = list(reversed(words))
    while left:
        word = left.pop()
        opening = None if " " in word.chars else _OPENING.match(word.chars)
        if not opening:
            yield word
            continue
        near = [word[opening.end() :], *left[: -_MOST_QUOTED - 1 : -1]]
        count = next((n for n, text in enumerate(near) if text.chars.endswith(_QUOTES[opening[1]])), None)
        if count is None:
            yield word
            continue
        whole = Text.joined([word, *(part for _ in range(count) for part in (Text.plain(" "), left.pop()))])
        marks = whole[opening.start(1) : opening.end()], whole[-1:]
        plain = "'" if opening[1] in "\u2018\u2019" else '"'
        edits = _retyped(marks, plain) or [(mark.verbatim(), "") for mark in marks if not count]
        message = "these quotes are typographic, so they quote nothing, and the server gets them"
        found.append(_slip(marks[0], message, f"type {plain} for both", *edits))
        yield Text.joined([whole[: opening.start(1)], whole[opening.end() : -1]])


def _retyped(marks: Sequence[Text], plain: str) -> list[tuple[Text, str]]:
    """Nothing inside real quotes, where the plain character would be no syntax either."""
    bare = all(run.quote("a b") != "a b" for mark in marks for run in mark.runs)
    return [(mark.verbatim(), plain) for mark in marks if bare]


def _dashes(word: Text, found: list[Finding]) -> Text:
    if not (flag := _FLAG.match(word.chars)) or flag[0].isascii() or not re.search(f"[{HYPHENS}{DASHES}]", flag[0]):
        return word
    lead, name = flag[0][: flag.start(1)], re.sub(f"[{HYPHENS}{DASHES}]", "-", flag[1])
    single = len(lead) == 1 and (lead not in DASHES or _SHORT_NAMES.fullmatch(name))
    plain, place = f"{'-' if single else '--'}{name}", word[: flag.end()]
    message = f"{flag[0]} has a typographic dash, so it is no flag"
    found.append(_slip(place, message, f"type {plain}", (place.verbatim(), plain)))
    return replace(Text.joined([place.reads(plain), word[flag.end() :]]), written=word.written)
