"""Finds keys, tokens and passwords, so that nothing later can print them.

A launch's are known by the flag or variable that takes them. A file may hold more, in comments or for other programs,
so its text is searched as well, in the forms that any of the formats has.
"""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.rules.engines import ENGINES
from gpu_advisor.rules.launch import Launch, Word

REDACTED = "[secret]"
Range = tuple[int, int]

_HINTS = ("key", "tok", "secret", "pass", "pwd", "credential", "auth", "json", "-hft", "api", "otlp", "_pat", "webhook")
"""Every secret's name holds one of these, which are quicker to search a large file for."""
_NAME = re.compile(r"[\w.-]{1,200}")
_SECRET_NAME = re.compile(
    r"(keys?|token|secret|passw(or)?d|passphrase|_pass|_pwd|credentials?|auth(orization)?|servers.json)"
    r"(_id|_json|_?\d+)?$|api.?k|^-hft$|hf.tok(e|en)?(_|$)|^--api$|secret_|password_|otlp\w*_headers$|_pat$|webhook(_url)?$",
    re.I,
)
_OTHER_NAME = re.compile(
    r"(file|path|dir|name|ref|(?<!webhook_)url)$|(per|adapter|inter|first|[be]os|pad|sep|unk|mask).token$|^-+(no|enable|disable|allow)-|cors"
    r"|ssl.key$|^--.*auth$",
    re.I,
)
_NO_SECRET = re.compile(r"|[01]|on|off|true|false|yes|no|null|-[a-z]{1,4}|--[a-z]+([-_][a-z]+)*|\[secret\]", re.I)
_REFERENCE = re.compile(r"\$(\w+|\{[\w.]+(:?\?[^}]*)?\}|\(\w+\))")
_FROM_A_FILE = re.compile(r"\$\( *(<|cat |head )")
_SHAPES = re.compile(
    r"(?<=://)[^/@\s]+(?=@)|\b(?:hf|ghp|gho|github_pat)_\w{20,}|\b(?:sk|nvapi|glpat)-[\w-]{12,}"
    r"|(?<=[Bb]earer )(?!token\b)[\w.~+/=-]{4,}"
)
_URL_QUERY = re.compile(r"://[^\s?\"']{0,2000}\?([^\s\"']*=[^\s\"']*)")
_SHORTEST_SOUGHT = 5
"""A shorter secret is masked where it is set, but would match innocent text elsewhere."""
_MOST_HOPS = 4
_MOST_SECRETS = 5000
"""Each is searched for in the whole text."""

_QUOTED = r""""(?:\\.|[^"\\]){0,9999}"|'[^']{0,9999}'"""
_WORD = re.compile(rf"(?:{_QUOTED})(?=[,\]}}])|(?:{_QUOTED}|\$\([^()\n]*\)|\$\{{[^{{}}\n]*\}}|\\.|[^\s\\])+", re.S)
_BEFORE_VALUE = re.compile(r"""["']?,?(?:(?:\s|\\\r?\n)+(?:#.*|- )?)*""")
_BEFORE_NEXT = re.compile(r",?(?:[ \t]|\\\r?\n)+(?![-#&|<>;]|\d>)")
_SEPARATOR = re.compile(r"""["']?(?:[\s,]+["']?value["']?)?(?P<sign>[ \t]*(?::?[-+?]?=|:-|:))[ \t]*""")
_VALUE_BEFORE_NAME = re.compile(r"""\bvalue["']?:[ \t]*(.+?),?\s+["']?name["']?:[ \t]*["']?$""")
_LIST = re.compile(rf"[(\[]((?:{_QUOTED}|[^\"')\]]){{0,9999}}+)[)\]](?=[\s,;}}]|$)")
_REST = re.compile(r"[^\r\n]{0,9999}")
_LINE = re.compile(r"([ \t]*)(- +)?([^\r\n]*)\r?\n?")
_VALUE = rf"(?P<value>{_QUOTED}|[^\s;|&<>]{{1,999}})"
_TO_FILE = r">>? *[\"']?(?P<file>[^\s;|&<>\"']{1,200})[\"']?"
_PRINTED = rf"(?:echo(?: -n)?|printf(?: [\"']?%s(?:\\n)?[\"']?)?) +{_VALUE} *"
_HERE = r"<<-?[\"']?(?P<end>\w{1,40})[\"']?"
_BODY = r"\r?\n(?P<value>[^<]{1,4000}?)\s(?P=end)\b"
_BY_COMMANDS = (
    rf"curl (?:(?!curl )[^\n;|&]){{0,500}}?(?<= )(?:-u|--user) +{_VALUE}",
    rf"login (?:(?!login )[^\n;|&]){{0,500}}?(?<= )-p +{_VALUE}",
    rf"{_PRINTED}\|[^\n;|&]{{0,500}}--password-stdin",
    _PRINTED + _TO_FILE,
    rf"{_TO_FILE} *{_HERE}{_BODY}",
    rf"{_HERE} *{_TO_FILE}{_BODY}",
    rf"read (?:-r )?(?P<variable>\w{{1,200}}) *<<< *{_VALUE}",
)
"""Where a script's other commands take one that has no name beside it. A file or a variable must be a secret's."""
_SECRET_DATA = re.compile(r"^ *(?:stringData|data):", re.M)


@functools.lru_cache(4096)
def is_secret(name: str) -> bool:
    """Whether a flag, a variable or a setting of this name holds one."""
    return bool(_SECRET_NAME.search(name[-200:])) and not _OTHER_NAME.search(name[-200:])


def redacted(launch: Launch) -> Launch:
    """As the rules may see it."""
    return replace(
        launch,
        argv=tuple(_redacted_words(launch.argv)),
        configured=tuple(_redacted_words(launch.configured)),
        env=_redacted_settings(launch.env),
        options=_redacted_settings(launch.options),
    )


def _hidden(text: str) -> str:
    return text if _NO_SECRET.fullmatch(text) else REDACTED


def _redacted_settings(settings: Mapping[str, Word]) -> dict[str, Word]:
    return {
        name: word._replace(text=_hidden(word.text)) if is_secret(name) else word for name, word in settings.items()
    }


def _redacted_words(words: Sequence[Word]) -> Iterator[Word]:
    flag, first = "", False
    for word in words:
        name, equals, value = word.text.partition("=")
        # vLLM takes several keys after one flag, and its --hf-token may stand alone.
        if flag and not (word.text.startswith("-") and (not first or _NO_SECRET.fullmatch(name))):
            yield word._replace(text=_hidden(word.text))
            flag, first = flag if "key" in flag else "", False
        elif equals and is_secret(name) and "://" not in name:
            yield word._replace(text=f"{name}={_hidden(value)}")
            flag = ""
        else:
            yield word
            flag, first = word.text if word.text.startswith("-") and is_secret(word.text) else "", True


class Secrets:
    """Those of a file, of the files that it names, and of its launches."""

    def __init__(self, source: Source, launches: Iterable[Launch] = ()) -> None:
        self._source, self._names = source, set[str]()
        self._words = [word for launch in launches for word in _secret_words(launch)]
        self._ranges: dict[str, list[Range]] = {}

    def masked(self, text: str) -> str:
        """A file's text, edited or not, or a log, with as many lines as before."""
        return blanked(text, self.ranges(text))

    def scrubbed(self, message: str) -> str:
        """Prose, in which what follows a flag's name is not its value."""
        return blanked(message, _merged([*self._known_in(message), *_shaped_in(message)]))

    def ranges(self, text: str) -> list[Range]:
        """In order, and apart."""
        if text not in self._ranges:
            written = [(start, end) for source, start, end in self._places if source.text == text]
            self._ranges[text] = _merged([*self._known_in(text), *_found_in(text, self._names), *written])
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
                if word.known or not any(map(_REFERENCE.fullmatch, (word.text, source.text[start:end].strip("\"'")))):
                    places.append((source, start, end))
        return places

    @functools.cached_property
    def _known(self) -> list[str]:
        texts = [source.text for source in (self._source, *self._source.included.values())]
        values = {word.text for word in self._words} | {source.text[a:b] for source, a, b in self._places}
        for _ in range(_MOST_HOPS):  # a variable that a secret is made from is one too
            every = (text[a:b] for text in texts for a, b in _set_in(text, self._names))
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
        return [part for part in parts - ENGINES.keys() if len(part) >= _SHORTEST_SOUGHT and not _is_harmless(part)]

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


def _secret_words(launch: Launch) -> Iterator[Word]:
    safe = redacted(launch)
    for before, after in zip(*map(_words_of, (launch, safe)), strict=True):
        if before != after:
            yield before._replace(text=before.text[len(after.text) - len(REDACTED) :])


def _words_of(launch: Launch) -> list[Word]:
    return [*launch.argv, *launch.configured, *launch.env.values(), *launch.options.values()]


def _pattern_for(value: str) -> str:
    """A plain word, such as llama, is part of too many others."""
    return rf"(?<![\w\[/-]){value}(?![\w/-]|\.\w)" if re.fullmatch("[a-z]{1,12}", value) else re.escape(value)


def _is_harmless(value: str) -> bool:
    return bool(_NO_SECRET.fullmatch(value) or _REFERENCE.fullmatch(value))


def _found_in(text: str, names: set[str]) -> Iterator[Range]:
    yield from ((start, end) for start, end in _set_in(text, names) if not _is_harmless(text[start:end]))
    yield from _shaped_in(text)


def _shaped_in(text: str) -> Iterator[Range]:
    yield from (match.span() for match in _SHAPES.finditer(text))
    yield from (match.span(1) for match in _URL_QUERY.finditer(text))


def _set_in(text: str, names: set[str]) -> Iterator[Range]:
    """The values that the text gives to secret names, and to these further ones."""
    for match in _names_holding([*_HINTS, *names], text):
        if (name := match[0]) in names or is_secret(name):
            values = _after_flag(text, match) if name.startswith("-") else _after_name(text, match)
            yield from (_unquoted(text, *value) for value in values)
    yield from _in_commands(text, names)
    for match in _SECRET_DATA.finditer(text) if "Secret" in text else ():
        start, end = text.rfind("\n---", 0, match.start()), text.find("\n---", match.end())
        if re.search(r"kind: *[\"']?Secret\b", text[max(start, 0) : end if end > 0 else None]):
            for first, last in _below(text, match.start(), match.end()):
                yield _unquoted(text, text.find(": ", first, last) + 2 if ": " in text[first:last] else first, last)


def _in_commands(text: str, names: set[str]) -> Iterator[Range]:
    key_files = set(re.findall(r"key-file[ =]+[\"']?([^\s;\"']{1,200})", text))
    for match in (match for pattern in _BY_COMMANDS for match in re.finditer(pattern, text)):
        name = match.groupdict().get("file") or match.groupdict().get("variable")
        if not name or name in names or name in key_files or is_secret(name.removesuffix(".txt")):
            yield _unquoted(text, *match.span("value"))


def _names_holding(parts: Iterable[str], text: str) -> Iterator[re.Match[str]]:
    lowered, starts = text.encode("ascii", "replace").lower(), set[int]()  # which keeps the offsets
    for part in filter(lowered.__contains__, (part.encode("ascii", "replace").lower() for part in parts)):
        for hit in re.finditer(re.escape(part), lowered):
            before = _NAME.match(text[max(0, hit.start() - 100) : hit.start()][::-1])
            starts.add(hit.start() - (before.end() if before else 0))
    return filter(None, (_NAME.match(text, start) for start in starts))


def _unquoted(text: str, start: int, end: int) -> Range:
    end = start + len(text[start:end].rstrip(" \t\r,;"))
    return (start + 1, end - 1) if re.fullmatch(_QUOTED, text[start:end], re.S) else (start, end)


def _after_flag(text: str, flag: re.Match[str]) -> Iterator[Range]:
    attached = text.startswith("=", flag.end())
    gap = _BEFORE_VALUE.match(text, flag.end() + attached, flag.end() + attached if attached else len(text))
    while gap and (word := _WORD.match(text, gap.end())):
        if word[0].lstrip("\"'").startswith("--") and not attached and _NO_SECRET.fullmatch(word[0].strip("\"',")):
            return
        yield word.span()
        more = "key" in flag[0] and not attached and word[0][-1] not in ";)]"
        gap = _BEFORE_NEXT.match(text, word.end()) if more else None
        if gap and text.startswith(('"-', "'-"), gap.end()):
            return


def _after_name(text: str, name: re.Match[str]) -> Iterator[Range]:
    line_start = text.rfind("\n", max(0, name.start() - 200), name.start()) + 1 or max(0, name.start() - 200)
    lead = text[line_start : name.start()]
    if "name" in lead and (before := _VALUE_BEFORE_NAME.search(text, max(0, name.start() - 500), name.start())):
        yield before.span(1)
    if not (separator := _SEPARATOR.match(text, name.end())) or (name[0], separator["sign"]) == ("key", ":"):
        return  # in Kubernetes, `key` names an entry
    start = separator.end()
    rest = _REST.match(text, start)
    assert rest
    word = _WORD.match(text, start)
    if separator["sign"] == ":" and re.fullmatch(r"(?:&\S+ *)?(?:[|>][-+\d]*)?\s*(?:#.*)?", rest[0]):
        yield from _below(text, text.rfind("\n", 0, start) + 1, start)
    elif listed := _LIST.match(text, start):
        yield listed.span(1)
    elif separator[0].startswith(("= ", "=\t")) and name[0].isupper():  # a shell's empty value
        return
    elif lead.endswith("${"):
        yield start, start + len(rest[0].partition("}")[0])
    elif word and text[start] in "\"'":
        yield word.span()
    elif lead.endswith(('"', "'")) and separator["sign"] == "=":
        yield start, start + len(rest[0].partition(lead[-1])[0])
    elif separator[0] != "=" or lead.strip() == "-":
        yield rest.span()
    elif word:
        yield word.span()


def _below(text: str, line_start: int, position: int) -> Iterator[Range]:
    """The lines that belong to a YAML key."""
    lines = _LINE.finditer(text, line_start)
    own = next(lines)
    depth = len(own[1]) + len(own[2] or "")
    if own.end(3) > position and text[position : own.end(3)].strip().startswith(("{", "[")):
        yield position, own.end(3)
    for line in lines:
        if line[3] and len(line[1]) + bool(line[2]) <= depth:
            return
        yield line.span(3)
