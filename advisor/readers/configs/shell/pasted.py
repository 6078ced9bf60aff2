"""A command as it was copied from a terminal, a web page or Windows, turned into what a POSIX shell would be given."""

import re
from collections.abc import Callable, Iterator

from gpu_advisor.readers.configs.text import Text

_USERS_PROMPT = r"(?:\([\w.-]{1,40}\) )?(?:\[?[\w.-]{1,40}@[^\n$#%]{1,120}[$#%]|[$%\u276f\u279c])"
_WINDOWS_PROMPT = r"(?:PS )?[A-Za-z]:\\[^\n>]{0,200}>|PS>"
_PROMPT = re.compile(rf"^[ \t]{{0,8}}(?:{_USERS_PROMPT} +|(?:{_WINDOWS_PROMPT}) *|!(?=[\w./]))", re.MULTILINE)
_WINDOWS = re.compile(
    r"(?<![\w'])[A-Za-z]:\\[^\"'\n]{0,200}?(\.gguf|\.exe|:/|>)|(?<!\S)\.\.?\\\w|\w\\[\w.-]+\.exe\b| [\^`]\n|^@echo off",
    re.I | re.M,
)
_TRANSLATIONS = (
    (r"^[ \t]*(?:@?rem\b|::|@?echo\b|title\b|pause\b|[gs]etlocal\b|chcp\b).*", ""),
    (r"^[ \t]*(?:& |call |start (?:\"[^\"\n]*\" )?(?:/\w+ )*)", ""),
    (r"(?<=^cd )/d ", ""),
    (r"^[ \t]*set +(?=\"?\w+=)", "export "),
    (r"^[ \t]*\$env:(?=\w+ ?=)", "export "),
    (r"^[ \t]*\$(?=\w+ ?=)", ""),
    (r"(?<=\w) = ?(?=[\"'\w])", "="),
    (r"\$env:", "$"),
    (r"%~dp0", "./"),
    (r" %\*", ""),
)
"""From cmd and PowerShell."""


def _to(chars: str) -> Callable[[re.Match[str], Text], Text]:
    return lambda _, text: text.reads(chars) if chars else Text()


def is_for_windows(text: Text) -> bool:
    return bool(_WINDOWS.search(text.chars))


def readings(text: Text) -> Iterator[Text]:
    """The likeliest first. A # is a comment's, unless it must be root's prompt for there to be a command."""
    text = text.substituted(r"(?m)^[ \t]*```.*", _to(""))
    text = text.substituted(r"(?<=[\\^`]\n)>>? ?", _to(""))
    text = text.substituted(r"(?<=[\s=/])<[\w./-](?:[\w./ -]{0,60}[\w./-])?>", lambda gap, at: Text.unknown(gap[0], at))
    if _PROMPT.match(text.chars.lstrip("\n")):
        yield _for_posix(_without_output(text))
    yield _for_posix(text)
    if root := re.search(r"(?m)^# +(?!gpu-advisor:)(?=\S)", text.chars):
        yield _for_posix(Text.joined([text[: root.start()], _without_output(text[root.end() :])]))


def _without_output(text: Text) -> Text:
    """It runs from the first line that goes on with no command to the next prompt."""
    output = rf"(?m)(?<![\\^`]\n)(?<=\n)(?!{_PROMPT.pattern})[\w\[].*(?:\n(?!{_PROMPT.pattern}).*)*+"
    return text.substituted(output, _to(""))


def _for_posix(text: Text) -> Text:
    windows = is_for_windows(text)
    text = text.substituted(_PROMPT, _to(""))
    if not windows:
        return text
    for pattern, chars in _TRANSLATIONS:
        text = text.substituted(f"(?im){pattern}", _to(chars))
    text = text.substituted(r"%(\w+)%", lambda name, at: at.reads(f"${{{name[1]}}}"))
    text = text.substituted(r"'[^'\n]*'|\\(?![\"\n])", lambda found, at: at.reads("\\\\") if found[0] == "\\" else at)
    return text.substituted(r"(?<= )[\^`](?=[ \t]*\n)", _to("\\"))
