"""A command as it was copied from a terminal, a web page or Windows, turned into what a POSIX shell would be given."""

import re
from collections.abc import Callable, Iterator

from gpu_advisor.readers.configs.prompts import PROMPT, TRANSCRIPT
from gpu_advisor.readers.configs.text import Text

_LOG = re.compile(
    r"^(?:\(\w+ pid=\d+\)|(?:INFO|WARNING|ERROR|DEBUG)[ :]|\[?\d{4}-\d\d-\d\d[ T]\d|\d+(?:\.\d+){3} [A-Z] |time=\d{4}-"
    rf"|Traceback \(|ggml_\w+:|load_backend:|build: ).*(?:\n(?!{PROMPT.pattern}).*)*+",
    re.MULTILINE,
)
"""From the first line that a server printed, to the next prompt."""
_WINDOWS = re.compile(
    r"(?<![\w'])[A-Za-z]:\\[^\"'\n]{0,200}?(\.gguf|\.exe|:/|>)|(?<!\S)\.\.?\\\w|\w\\[\w.-]+\.exe\b| [\^`]\n|^@echo off",
    re.I | re.M,
)
_PLACEHOLDER = re.compile(r"(?<=[\s=/])<[\w./-](?:[\w./ -]{0,60}[\w./-])?>|(?<=\w[ =])\[[A-Za-z][\w-]{1,30}\](?!\S)")
_COMMAND = re.compile(
    r"(?:^\++ |^>?|:[ \t]+|[0-9]:[0-9]{2} )[ \t]*+`?(?P<command>(?:\w+=\S*+ +)*+[^\s`]{0,200}?"
    r"(?:llama-(?:server|cli|bench)|vllm serve|sglang serve|python[0-9.]* -m (?:vllm|sglang)\S*+|docker run)(?:\.exe)?"
    r" (?:[\\^]\n|[^`\n])*+)",
    re.MULTILINE,
)
"""In prose, after a label, in a shell's trace or in the output of ps."""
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


def is_for_windows(name: str, text: Text) -> bool:
    return name.lower().endswith((".bat", ".cmd", ".ps1")) or bool(_WINDOWS.search(text.chars))


def readings(text: Text, *, for_windows: bool) -> Iterator[Text]:
    for reading in _readings(text):
        commands = reading.substituted(PROMPT, _to(""))
        yield _for_posix(commands) if for_windows else commands


def _readings(text: Text) -> Iterator[Text]:
    """The likeliest first. A # is a comment's, unless it must be root's prompt for there to be a command."""
    text = text.substituted(r"(?m)^[ \t]*```.*", _to(""))
    text = text.substituted(r"(?m)^`[^`\n]+`[ \t]*$", lambda found, at: at[1 : found[0].rindex("`")])
    if not re.search(r"<<-? ?[\"']?[A-Z]", text.chars):  # a here-document may hold anything
        text = text.substituted(_LOG, _to(""))
    text = text.substituted(r"(?<=[\\^`]\n)>>? ?", _to(""))
    text = text.substituted(_PLACEHOLDER, lambda gap, at: Text.unknown(gap[0], at))
    if re.match(TRANSCRIPT, text.chars):
        yield _without_output(text)
    yield text
    if root := re.search(r"(?m)^# +(?!(?i:gpu-advisor):)(?=\S)", text.chars):
        yield Text.joined([text[: root.start()], _without_output(text[root.end() :])])
    commands = [text[slice(*found.span("command"))] for found in _COMMAND.finditer(text.chars)]
    if commands and "<<" not in text.chars:
        yield Text.joined(part for command in commands for part in (command, Text.plain("\n")))


def _without_output(text: Text) -> Text:
    """It runs from the first line that goes on with no command to the next prompt."""
    output = rf"(?m)(?<![\\^`]\n)(?<=\n)(?!{PROMPT.pattern})[\w\[].*(?:\n(?!{PROMPT.pattern}).*)*+"
    return text.substituted(output, _to(""))


def _for_posix(text: Text) -> Text:
    for pattern, chars in _TRANSLATIONS:
        text = text.substituted(f"(?im){pattern}", _to(chars))
    text = text.substituted(r"%(\w+)%", lambda name, at: at.reads(f"${{{name[1]}}}"))
    text = text.substituted(r"'[^'\n]*'|\\(?![\"\n])", lambda found, at: at.reads("\\\\") if found[0] == "\\" else at)
    return text.substituted(r"(?<= )[\^`](?=[ \t]*\n)", _to("\\"))
