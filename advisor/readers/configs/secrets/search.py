"""Finds secrets in a text, in the forms that any of the formats has."""

import re
from collections.abc import Iterable, Iterator

from gpu_advisor.readers.configs.secrets.names import NO_SECRET, is_harmless, is_secret

Range = tuple[int, int]

_HINTS = ("key", "tok", "secret", "pass", "pwd", "credential", "auth", "json", "-hft", "api", "otlp", "_pat", "webhook")
"""Every secret's name holds one of these, which are quicker to search a large file for."""
_NAME = re.compile(r"[\w.-]{1,200}")
_SHAPES = re.compile(
    r"(?<=://)[^/@\s]+(?=@)|\b(?:hf|ghp|gho|github_pat)_\w{20,}|\b(?:sk|nvapi|glpat)-[\w-]{12,}"
    r"|(?<=[Bb]earer )(?!token\b)[\w.~+/=-]{4,}"
)
_URL_QUERY = re.compile(r"://[^\s?\"']{0,2000}\?([^\s\"']*=[^\s\"']*)")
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


def found_in(text: str, names: set[str]) -> Iterator[Range]:
    yield from ((start, end) for start, end in set_in(text, names) if not is_harmless(text[start:end]))
    yield from shaped_in(text)


def shaped_in(text: str) -> Iterator[Range]:
    yield from (match.span() for match in _SHAPES.finditer(text))
    yield from (match.span(1) for match in _URL_QUERY.finditer(text))


def set_in(text: str, names: set[str]) -> Iterator[Range]:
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
        if word[0].lstrip("\"'").startswith("--") and not attached and NO_SECRET.fullmatch(word[0].strip("\"',")):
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
