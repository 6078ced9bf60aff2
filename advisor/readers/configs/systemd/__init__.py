"""systemd units and their drop-ins."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from gpu_advisor.readers.configs import docker_units, shell, slips
from gpu_advisor.readers.configs.config import Config
from gpu_advisor.readers.configs.processes.process import Limit, Process, Slot, program_name
from gpu_advisor.readers.configs.processes.programs import loses_a_model, started_by
from gpu_advisor.readers.configs.shell.budget import Budget
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.readers.configs.systemd import quadlet
from gpu_advisor.readers.configs.systemd.commands import commands_of, expanded
from gpu_advisor.readers.configs.systemd.syntax import Entry, quoted
from gpu_advisor.readers.configs.systemd.unit import Unit
from gpu_advisor.readers.configs.text import UNKNOWN, Text
from gpu_advisor.rules.assessment import Finding
from gpu_advisor.rules.launch import Enclosure, Given

EXPLANATIONS = {
    "shell-syntax-in-unit": """systemd splits ExecStart= into words itself, and starts no shell.

Redirections, pipes, &, ~, $(...), ${X:-y} and a trailing comment reach the server as they are written. $X is replaced
only as a whole word, and ${X} anywhere. The rest is checked as a shell would read it.

Source: systemd.service(5), Command lines.""",
    "unit-refused": """systemd refuses to load the unit, or never sees it start.

A drop-in adds to the unit's ExecStart= unless an empty one comes first, and only a one-shot service may have two. No
engine forks or notifies systemd, so a service of those types is killed when its time to start has passed.

Source: systemd.service(5); systemd.unit(5), Specifiers.""",
    "unit-line-ignored": """systemd logs that it cannot read this, and starts the service without it.

Source: systemd.syntax(7); systemd.exec(5), Environment; systemd.resource-control(5).""",
    "unit-variable-unset": """A service gets none of a login shell's variables, and one that is not set is empty.

systemd replaces ${X} even inside the quotes of `sh -c '...'`, before that shell could.

Source: systemd.service(5), Command lines.""",
    "unit-hides-gpu": """PrivateDevices= gives the service a /dev with no GPU in it.

llama.cpp and Ollama then run on the CPU, and vLLM and SGLang stop.

Source: systemd.exec(5).""",
}
_OF_ANY_UNIT = re.compile(r"|Environment\w*|ExecStart|Memory(Max|Limit)|WorkingDirectory|Type|Restart\w*|Timeout\w*")
"""What is part of the launch, or what every rendered unit sets for itself."""
_DEFAULT_START_S = 90.0
_STARTED_BY = {"OLLAMA_": "ollama serve", "LLAMA_ARG_": "llama-server"}
"""What a drop-in without its unit is for, by its variables."""
_SECONDS = {"us": 1e-6, "ms": 1e-3, "s": 1, "": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_TIME = r"([0-9]{1,12}(?:\.[0-9]{1,9})?) ?(us|ms|[smhdw]|)[a-z]{0,6} ?"


def read(source: Source) -> Config:
    """A command that is cut short is read so, unless that loses its model or leaves a stray backslash."""
    unit = Unit(source, budget := Budget(source.name))
    starts = unit.every("ExecStart")
    whole = [_lost_lines(entry, unit) for entry in starts]
    found = [finding for _, findings in whole for finding in findings]
    config = _config(unit, starts, found)
    if not found:
        return config
    joined = [entry._replace(value=value) for entry, (value, _) in zip(starts, whole, strict=True)]
    meant = _config(Unit(source, budget), joined, slips.as_errors(found))
    cut, wanted = ([server.launch for server in one.servers] for one in (config, meant))
    return meant if loses_a_model(cut, wanted) or any(finding.severity == "error" for finding in found) else config


def _lost_lines(start: Entry, unit: Unit) -> tuple[Text, list[Finding]]:
    """The command with the lines that were meant to go on with it, and what cuts each off."""
    value, last, findings = start.value, start, []
    unit.budget.spend(20 + len(unit.entries) // 4)
    for entry in unit.entries[unit.entries.index(start) + 1 :]:
        spaced = (len(value.chars) - len(value.chars.rstrip("\\"))) % 2
        before, after = value[: len(value.chars[: -1 if spaced else None].rstrip())][-1:].extent, entry.line[:1].extent
        if (entry.key and not spaced) or not (before and after and before.source and before.source is after.source):
            break
        unit.budget.spend(len(value.runs))
        gap = Text.at(before.source, before.end, after.start)
        *lines, indent = gap.chars.split("\n")
        newline = "\r\n" if "\r" in gap.chars else "\n"
        comments = [line.rstrip() + newline for line in lines[1:] if line.strip()]
        edit = gap, f" \\{newline}{''.join(comments)}{indent}"
        if spaced:
            findings.append(slips.space_after_backslash(value[-1:], edit))
        else:
            cause = "an empty line" if "\\" in lines[0] else "a missing backslash"
            findings.append(slips.cut_short(last.value[-1:], cause, "continue each line with a backslash", edit))
        line = entry.line[: len(entry.line.chars.rstrip())]
        value, last = Text.joined([value[: -1 if spaced else None], Text.plain(" "), line]), entry
    return value, findings


def _config(unit: Unit, starts: Sequence[Entry], found: Sequence[Finding]) -> Config:
    source = unit.source
    commands = [words for entry in starts for words in commands_of(entry.value, unit)]
    commands = commands or _of_quadlet(unit) or _implied(unit)
    service = _service(unit, starts)
    _check_service(unit, starts, commands)
    findings = tuple(dict.fromkeys((*unit.findings, *found)))
    others = [entry for key in ("ExecStartPre", "ExecStartPost") for entry in unit.every(key)]
    besides = [words for entry in others for words in commands_of(entry.value, unit)]
    kept = commands if (kind := unit.last("Type")) and kind.chars == "oneshot" else commands[-1:]
    processes = [replace(service, words=words) for words in (*kept, *besides)]
    config = shell.started(processes, source, range(1, source.line_count + 1))
    return replace(config, findings=(*findings, *config.findings))


def _of_quadlet(unit: Unit) -> list[tuple[Text, ...]]:
    words = quadlet.command_of(unit)
    return [
        tuple(part for word in words for part in (expanded(unit.specified(word), unit) if word.written else [word]))
    ] * bool(words)


def _implied(unit: Unit) -> list[tuple[Text, ...]]:
    text = unit.source.text + unit.name.upper().replace(".", "_")
    command = next((command for mark, command in _STARTED_BY.items() if mark in text), None)
    return [tuple(map(Text.plain, command.split()))] if command else []


def _service(unit: Unit, starts: Sequence[Entry]) -> Process:
    own = [entry for entry in (*unit.entries, *starts) if entry.key and entry.line.runs[0].source is unit.source]
    anchor = own[-1].line[:1] if own else Text()
    before = anchor.requoted(lambda chars: quoted(chars.replace("%", "%%")))
    memory, timeout = unit.last("MemoryMax", "MemoryLimit"), unit.last("TimeoutStartSec", "TimeoutSec")
    enclosure = Enclosure(
        kind="systemd",
        span=own[-1].line[: len(own[-1].key)].span if own else None,
        memory_limit_bytes=_memory_limit(memory, unit) if memory else None,
        startup_s=_time_to_start(timeout) if unit.every("ExecStartPost") else None,
    )
    limits = {
        "memory_limit_bytes": Limit(
            memory, Slot(before, "MemoryMax=", True), lambda size: docker_units.size_text(size).upper()
        ),
        "startup_s": Limit(timeout, Slot(before, "TimeoutStartSec=", True), str),
    }
    return Process(
        env=unit.env,
        variable_slots=(Slot(before, "Environment=", own_line=True),),
        folder=_folder(unit),
        home=unit.home,
        name=unit.name.removesuffix(".service") if unit.name.endswith(".service") else None,
        enclosure=enclosure,
        limits=limits,
        surroundings=tuple(dict.fromkeys(f"{one.key}=" for one in unit.entries if not _OF_ANY_UNIT.fullmatch(one.key))),
    )


def _folder(unit: Unit) -> str | None:
    if not (setting := unit.last("WorkingDirectory")):
        return None
    path = unit.specified(setting[setting.chars.startswith("-") :])
    if not path.chars.startswith(("/", UNKNOWN)) and path.chars != "~" and not setting.chars.startswith("-"):
        unit.refuses(path, "this path is not absolute", "write it from / or %h, with no quotes")
    return unit.home if path.chars == "~" else path.chars if path.known else None


def _memory_limit(text: Text, unit: Unit) -> Given[int] | None:
    if text.chars == "infinity":
        return None
    if re.fullmatch(r"[0-9.]+[KMGTPB]?", text.chars) or text.chars.endswith("%"):
        return Given(docker_units.size_bytes(text.chars), text.span)
    size = docker_units.size_bytes(text.chars)
    edits = [(text, docker_units.size_text(size).upper())] if size else []
    unit.ignores(text, "this is no size", "write it as 32G, with one capital letter", *edits)
    return None


def _time_to_start(text: Text | None) -> Given[float] | None:
    """None if there is no limit."""
    if text and text.chars in ("0", "infinity"):
        return None
    if not text or not re.fullmatch(f"(?:(?>{_TIME}))++", text.chars):
        return Given(_DEFAULT_START_S)
    return Given(math.fsum(float(count) * _SECONDS[unit] for count, unit in re.findall(_TIME, text.chars)), text.span)


def _check_service(unit: Unit, starts: Sequence[Entry], commands: Sequence[Sequence[Text]]) -> None:
    kind = unit.last("Type") or Text()
    resets = any(entry.key == "ExecStart" and not entry.value.chars for entry in unit.entries)
    if starts and kind.chars != "oneshot" and (len(commands) > 1 or (unit.is_drop_in and not resets)):
        key = starts[-1].line[: len("ExecStart")]
        alone = len(commands) == len(starts)
        edits = [(key, "ExecStart=\nExecStart")] * alone
        unit.refuses(key, "the service has more than one command", "put an empty ExecStart= before it", *edits)
    waits = kind.chars in ("forking", "notify") and _time_to_start(unit.last("TimeoutStartSec", "TimeoutSec"))
    if waits and commands and started_by(commands[-1]):
        unit.refuses(kind, "the server neither forks nor notifies", "write Type=exec", (kind, "exec"))
    in_docker = any(program_name(words[0]) == "docker" for words in commands)  # whose daemon has the devices
    hidden = unit.last("PrivateDevices")
    if hidden and hidden.chars in ("yes", "true", "on", "1") and not unit.every("BindPaths") and not in_docker:
        message, fix = "the service sees no GPU", "write PrivateDevices=no"
        unit.findings.append(slips.slip("unit-hides-gpu", "warning", hidden, message, fix, (hidden, "no")))
