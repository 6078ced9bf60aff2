"""Finds the characters that keep a file from being read as it was meant, in any format.

A look-alike may be a user's own text. So the file is read again with plain ones in their places, and only those are
reported that make a difference to its servers.
"""

import bisect
import functools
import html
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.probes.lookalikes import (
    DASHES,
    DOUBLE_QUOTES,
    HYPHENS,
    INVISIBLE,
    SINGLE_QUOTES,
    SPACES,
    named,
    plain,
)
from gpu_advisor.readers.configs import faults
from gpu_advisor.readers.configs.config import Config
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.rules.assessment import Finding
from gpu_advisor.rules.launch import Span

_MOST_EDITS, _LONGEST_FILE = 5000, 1_000_000
_COMMENT = r"(?<!\S)#.*|^;.*"
_TEXT = rf'''{_COMMENT}|"""(?s:.){{0,9999}}?"""|(?<![\w\\])(?:"(?:\\.|[^"\\\n]){{0,999}}+"|'(?!\{{)[^'\n]{{0,999}}+')'''
"""But for JSON in single quotes, whose own quotes are syntax."""
_KEYS = """apiVersion kind metadata spec template containers image command args env resources limits services entrypoint
environment deploy reservations devices ports volumes models cmd macros groups exe Service ExecStart"""
_SPELLINGS = {key.lower(): key for key in _KEYS.split()}
_PROGRAMS = r"llama-(?:server|cli|bench|completion)|(?:vllm|sglang|ollama) +serve|(?:docker|podman) +run|python3? +-m"


class Kind(NamedTuple):
    sites: str
    meant: Callable[[str], str]
    message: str
    """Of what is {written}, its first {character}, and what is {meant}."""
    fix: str
    fault: faults.Fault = faults.typographic_character
    spared: str = _TEXT
    in_ascii: bool = False
    doubtful: bool = False
    """It is often meant, and so is suspected only in a file that cannot be read as it is."""


def _space(sites: str, *, doubtful: bool = False) -> Kind:
    return Kind(sites, plain, "this is {character}, which does not part words", "type a plain space", doubtful=doubtful)


def _case(sites: str, meant: Callable[[str], str], *, doubtful: bool = False) -> Kind:
    message, fix = "{written} is not known in this letter case", "write {meant}"
    return Kind(sites, meant, message, fix, faults.letter_case, _COMMENT, in_ascii=True, doubtful=doubtful)


def _key(written: str) -> str:
    return _SPELLINGS.get(written.lower(), written)


_KINDS = (
    _space(rf"(?<!\w)[{SPACES}]|[{SPACES}](?!\w)"),
    _space(rf"(?<=\w)[{SPACES}](?=\w)", doubtful=True),
    Kind(f"[{INVISIBLE}]", plain, "there is an invisible {character} here", "delete it", spared=_COMMENT),
    Kind(
        rf"[{DOUBLE_QUOTES}]|(?<!\w)[{SINGLE_QUOTES}]|[{SINGLE_QUOTES}](?!\w)",
        plain,
        "this is {character}, which quotes nothing",
        "type {meant}",
    ),
    Kind(rf"[{HYPHENS}]", plain, "this is {character}, and no plain hyphen", "type -", spared=_COMMENT),
    Kind(rf"^[{DASHES}](?=\s*$)", lambda _: "---", "this is {character}, which parts no documents", "type ---"),
    Kind(
        rf"^[ \t{SPACES}]*+[{DASHES}\u2022](?=[ {SPACES}]\S)",
        lambda written: plain(written[:-1]) + "-",
        "this is {character}, which starts no item of a list",
        "type -",
    ),
    Kind(
        r"&(?:quot|amp|lt|gt|nbsp|#0?39|#x27|#34);",
        lambda entity: plain(html.unescape(entity)),
        "{written} is a web page's way to write a character",
        "type {meant}",
        spared=r"^[ \t]*#.*",
        in_ascii=True,
        doubtful=True,
    ),
    Kind(  # beside spaces, a tab's width would be a guess
        r"^\t+",
        lambda tabs: "  " * len(tabs),
        "this line is indented with a tab, which YAML does not allow",
        "indent with spaces",
        faults.config_refused,
        r"\A(?=(?s:.*?)^\t* +\S)(?s:.*)",
        in_ascii=True,
        doubtful=True,
    ),
    _case(r"(?<![^\s\"])[A-Z][a-z]\w{0,10}+(?=\"?:(?!\S))|(?<=^\[)(?i:service)(?=\])", _key),
    _case(r"(?<![^\s\"])[A-Za-z]{3,12}+(?=\"?:(?!\S)|=/)", _key, doubtful=True),
    _case(rf"(?<![\w-])(?i:{_PROGRAMS})(?![\w./-])", str.lower, doubtful=True),
)


class Edit(NamedTuple):
    start: int
    end: int
    text: str


Edits = Mapping[str, Sequence[Edit]]
"""By the file's name."""
Outcome = Config | AdvisorError


@dataclass(frozen=True, kw_only=True)
class _Retyped(Source):
    """An edited text, whose spans are those of the file as it is. No edit adds or removes a line."""

    original: Source = field(compare=False)
    theirs: Sequence[int] = field(compare=False)
    ours: Sequence[int] = field(compare=False)
    """Where each edit starts and ends, in the original and here."""

    def span(self, start: int, end: int) -> Span:
        return self.original.span(*(_moved(offset, self.ours, self.theirs) for offset in (start, end)))

    def offsets(self, span: Span) -> tuple[int, int]:
        start, end = (_moved(offset, self.theirs, self.ours) for offset in self.original.offsets(span))
        return start, end


def _moved(offset: int, marks: Sequence[int], others: Sequence[int]) -> int:
    index = bisect.bisect_right(marks, offset) - 1
    moved = others[index] + offset - marks[index]
    return min(moved, others[index + 1]) if index + 1 < len(others) else moved


def _retyped(file: Source, edits: Sequence[Edit], included: dict[str, Source]) -> Source:
    pieces, theirs, ours = [], [0], [0]
    for start, end, text in edits:
        pieces += [file.text[theirs[-1] : start], text]
        ours += [at := ours[-1] + start - theirs[-1], at + len(text)]
        theirs += [start, end]
    text = "".join([*pieces, file.text[theirs[-1] :]])
    return _Retyped(
        file.name, text, file.path, file.mark, included, file.encoding, original=file, theirs=theirs, ours=ours
    )


def read_as_meant(source: Source, read: Callable[[Source], Config]) -> Config:
    """With an error, as it was meant. Or, where it can be read as it is, so and with a warning."""
    written = _outcome(read, source)
    is_sound = not _damage(written)
    suspects = {kind: edits for kind in _KINDS if not (kind.doubtful and is_sound) and (edits := _edits(kind, source))}
    if suspects and isinstance(meant := _with(suspects, source, read), Config) and meant.servers:
        written = _reported(suspects, written, meant, source, read)
    if isinstance(written, AdvisorError):
        raise written
    return written


def _reported(
    suspects: dict[Kind, Edits], written: Outcome, meant: Config, source: Source, read: Callable[[Source], Config]
) -> Outcome:
    gist = _gist(meant)
    if gist == _gist(written) and isinstance(written, Config) and all(one.remedies for one in _of_words(written)):
        return written
    for kind in reversed(list(suspects)):
        others = {other: edits for other, edits in suspects.items() if other is not kind}
        without = _with(others, source, read) if others else None
        if isinstance(without, Config) and _gist(without) == gist and _damage(without) <= _damage(meant):
            suspects, meant = others, without
    if gist == _gist(written) and _damage(written) <= _damage(meant):
        return written
    checks_keys = any(one.launch.enclosure and one.launch.enclosure.kind != "llama-swap" for one in meant.servers)
    if (
        isinstance(written, AdvisorError)
        or len(written.servers) < len(meant.servers)
        or _damage(written) > _damage(meant)
        or (checks_keys and any(kind.fault is faults.letter_case for kind in suspects))
    ):
        return replace(meant, findings=(*_told(suspects, source), *meant.findings))
    sure = {kind: edits for kind, edits in suspects.items() if not kind.doubtful}
    warnings = (finding.model_copy(update={"severity": "warning"}) for finding in _told(sure, source))
    return replace(written, findings=(*warnings, *written.findings))


def _outcome(read: Callable[[Source], Config], source: Source) -> Outcome:
    try:
        return read(source)
    except AdvisorError as error:
        return error


def _with(suspects: Mapping[Kind, Edits], source: Source, read: Callable[[Source], Config]) -> Outcome:
    included: dict[str, Source] = {}

    def edited(file: Source) -> Source:
        return _retyped(file, _together(suspects, file.name), included)

    included |= {name: edited(file) for name, file in source.included.items()}
    outcome = _outcome(read, edited(source))
    for name in included.keys() - source.included.keys():  # so that findings can quote them
        source.included[name] = replace(included[name], included=source.included)
    return outcome


def _together(suspects: Mapping[Kind, Edits], name: str) -> list[Edit]:
    """A file's, in order. Of two that overlap, the longer holds the other."""
    kept: list[Edit] = []
    every = (edit for edits in suspects.values() for edit in edits.get(name, ()))
    for edit in sorted(every, key=lambda edit: (edit.start, -edit.end)):
        kept += [edit] if not kept or edit.start >= kept[-1].end else []
    return kept


def _edits(kind: Kind, source: Source) -> Edits:
    files = (file for file in (source, *source.included.values()) if len(file.text) <= _LONGEST_FILE)
    files = (file for file in files if kind.in_ascii or not file.text.isascii())
    return {file.name: edits for file in files if (edits := _edits_in(kind, file.text))}


@functools.lru_cache(len(_KINDS))
def _edits_in(kind: Kind, text: str) -> list[Edit]:
    def edits(pattern: str) -> Iterator[Edit]:
        sites = (found for found in re.finditer(pattern, text, re.MULTILINE) if found.lastgroup)
        return (Edit(*found.span(), meant) for found in sites if (meant := kind.meant(found[0])) != found[0])

    sites = f"(?P<site>{kind.sites})"
    return list(itertools.islice(edits(f"{kind.spared}|{sites}"), _MOST_EDITS)) if any(edits(sites)) else []


def _findings(config: Config) -> list[Finding]:
    return [*config.findings, *(finding for server in config.servers for finding in server.findings)]


def _of_words(config: Config) -> list[Finding]:
    """A command's words are read as they were meant in any case."""
    return [finding for finding in _findings(config) if finding.code == faults.typographic_character.code]


def _damage(outcome: Outcome) -> float:
    if isinstance(outcome, AdvisorError) or not outcome.servers:
        return float("inf")
    return sum(finding.severity == "error" for finding in _findings(outcome))


def _gist(outcome: Outcome) -> object:
    """What the engines get. In a sentence, a look-alike is as good as the plain character."""

    def seen(text: str) -> str:
        return plain(text) if re.search(r"\S\s+\S", text) and not text.startswith("{") else text

    if isinstance(outcome, AdvisorError):
        return None
    servers = [
        (
            [seen(word.text) for word in (*launch.argv, *launch.configured)],
            {name: seen(word.text) for name, word in {**launch.env, **launch.options}.items()},
            launch.build,
            [getattr(given, "value", None) for given in vars(launch.enclosure).values()] if launch.enclosure else [],
            server.model,
        )
        for server in outcome.servers
        for launch in [server.launch]
    ]
    return servers, Counter(one.code for one in _findings(outcome)) - Counter(one.code for one in _of_words(outcome))


def _told(suspects: Mapping[Kind, Edits], source: Source) -> Iterator[Finding]:
    """One for each message, at its first place. Each has the remedy for all, as the file is whole only then."""
    files = (source, *source.included.values())
    rewrites = [(file.span(start, end), text) for file in files for start, end, text in _together(suspects, file.name)]
    for message in dict.fromkeys(kind.message for kind in suspects):
        alike = {kind: edits for kind, edits in suspects.items() if kind.message == message}
        (file, edit), *others = ((file, edit) for file in files for edit in _together(alike, file.name))
        kind, written = next(iter(alike)), file.text[edit.start : edit.end]
        words = {
            "written": written,
            "meant": edit.text.strip(),
            "character": "" if kind.in_ascii else named(written[-1]),
        }
        fix = kind.fix.format(**words) + f", in all {len(others) + 1:,} places" * bool(others)
        yield kind.fault(message.format(**words), fix, file.span(edit.start, edit.end), *rewrites)
