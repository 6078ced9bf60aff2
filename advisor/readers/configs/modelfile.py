"""An Ollama Modelfile, read as parser/parser.go reads it."""

import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.readers.configs import faults
from gpu_advisor.readers.configs.config import Config, NoServerError, Replacement, Server
from gpu_advisor.readers.configs.lines import line_after, newline, whole_line
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.rules.assessment import Finding
from gpu_advisor.rules.changes import Change, SetParameter
from gpu_advisor.rules.launch import Launch, Word

_COMMANDS = "from parameter template system adapter draft license message renderer parser requires".split()  # noqa: SIM905
_DOCKERS = ("run", "copy", "cmd", "entrypoint", "workdir", "expose")
_HEAD = re.compile(
    r"#[^\r\n]*|(?P<command>(?i:(?P<named>parameter|message))(?=[ \t])|\S+)(?(named)[ \t]?(?P<name>\S*))"
)
_VALUES = (
    re.compile(r'[ \t]+"""(.*?)"""(?=[ \t]*(?:[\r\n]|\Z))', re.DOTALL),
    re.compile(r'[ \t]+"(?!"")(.*?)"(?=[ \t]*(?:[\r\n]|\Z))', re.DOTALL),
    re.compile(r'[ \t]++(?!")((?:[^\r\n]*\S)?)'),
)
_MOST_LINES = 10_000


class Line(NamedTuple):
    command: Word
    name: Word
    """A parameter's, or a message's role."""
    value: Word
    closed: bool
    start: int
    end: int


def read(source: Source) -> Config:
    lines = list(_lines(source))
    if any(line.command.text.lower() in _DOCKERS and line.command.text.isupper() for line in lines):
        raise NoServerError(f"{source.name} is a Dockerfile: give the command or the file that runs its image")
    models = [line for line in lines if line.command.text.lower() == "from"]
    parameters = [line for line in lines if line.command.text.lower() == "parameter"]
    findings = [finding for line in lines for finding in _faults(line)]
    if not models:
        findings.append(faults.config_refused("there is no FROM line", "name the model in one", source.span(0, 0)))
    options = {line.name.text: line.value for line in parameters}
    server = Server(
        name=source.path.name if source.path else "Modelfile",
        launch=Launch("ollama", (Word("ollama"), Word("serve")), options=options),
        lines=range(1, source.line_count + 1),
        model=models[0].value.text if models else None,
        inherits=True,
        editor=functools.partial(_edit, source, parameters, [*models, *parameters]),
    )
    return Config((server,), tuple(findings))


def after_model(source: Source) -> list[str]:
    """Every instruction but the first FROM, as it is written."""
    lines = list(_lines(source))
    model = next((line for line in lines if line.command.text.lower() == "from"), None)
    return [source.text[line.start : line.end] for line in lines if line is not model]


def _lines(source: Source) -> Iterator[Line]:
    def word(match: re.Match[str], group: int | str) -> Word:
        return Word(match[group] or "", source.span(*match.span(group if match[group] is not None else 0)))

    position = 0
    for _ in range(_MOST_LINES):
        if not (head := _HEAD.search(source.text, position)):
            return
        position = head.end()
        if head["command"]:
            value = next(filter(None, (pattern.match(source.text, position) for pattern in _VALUES)), None)
            is_open = not value and source.text.startswith((" ", "\t"), position)
            position = value.end() if value else len(source.text) if is_open else position
            text = word(value, 1) if value else Word("")
            yield Line(word(head, "command"), word(head, "name"), text, bool(value), head.start(), position)
    raise AdvisorError(f"{source.name} has over {_MOST_LINES:,} commands and comments: give a shorter Modelfile")


def _faults(line: Line) -> Iterator[Finding]:
    command, name = line.command.text.lower(), line.name
    if command not in _COMMANDS:
        fix = f"begin the line with # or one of {', '.join(_COMMANDS).upper()}"
        yield faults.config_refused("a Modelfile has no such command", fix, line.command.span)
    elif not line.closed:
        fix = "give one, and put nothing after its closing quotes"
        yield faults.config_refused("this line has no value, or its quotes are never closed", fix, line.command.span)
    elif command == "message" and name.text not in ("system", "user", "assistant"):
        yield faults.config_refused("a message has no such role", "use system, user or assistant", name.span)
    elif command == "parameter" and not re.fullmatch(r"\w+", name.text, re.ASCII):
        yield faults.config_refused("a parameter is a name and a value, each after one space", "write it so", name.span)


def _edit(source: Source, parameters: list[Line], above: list[Line], change: Change) -> list[Replacement] | None:
    if not isinstance(change, SetParameter) or not above:
        return None
    uses = [line for line in parameters if line.name.text == change.name]
    if change.value is None:
        return [Replacement(whole_line(source, line.start, line.end), "") for line in uses] or None
    if uses and (span := uses[-1].value.span):
        comment = re.search(r"\s#.*", uses[-1].value.text)  # Ollama takes it for a part of the value
        moved = f"{newline(source)}{comment[0][1:]}" if comment else ""
        return [Replacement(span, ("" if span.length else " ") + change.value + moved)]
    return [line_after(source, above[-1].end, [f"PARAMETER {change.name} {change.value}"])]
