"""llama-server's presets: an INI file with a section for each model, read as common/preset.cpp reads it."""

import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.readers.configs import faults
from gpu_advisor.readers.configs.config import Config, NoServerError, Replacement, Server
from gpu_advisor.readers.configs.encodings import unreadable
from gpu_advisor.readers.configs.lines import line_after, whole_line
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.rules.assessment import Finding
from gpu_advisor.rules.changes import Change, RemoveFlag, SetFlag
from gpu_advisor.rules.launch import Launch, Span, Word
from gpu_advisor.rules.llama_cpp.flags import Flag, by_variable, flags
from gpu_advisor.rules.llama_cpp.settings import OFF, ON
from gpu_advisor.rules.llama_cpp.versions import RELEASES
from gpu_advisor.rules.versions import Version

_LINE = re.compile(
    r"^(?P<indent>[ \t]*+)(?:\[[ \t]*(?P<section>[^\]\r\n]*)\](?=[ \t]*+(?:[;#\r]|$))"
    r"|(?P<dashes>-*)(?P<key>[A-Za-z_][\w.-]*+)[ \t]*+(?P<equals>=?)[ \t]*+(?P<value>(?:[^;#\r\n]*[^;#\s])?)"
    r"|(?P<other>[^;#\s]))",
    re.MULTILINE,
)
_OWN_KEYS = ("version", "load-on-startup", "stop-timeout", "dedup-cache-models")
_ROUTERS = ("host", "port", "api-key", "api-key-file", "ssl-key-file", "ssl-cert-file")
"""The router sets these for each model itself."""
_MODELS = ("model", "hf-repo", "model-url", "docker-repo")
ANY_PORT = (Word("--port"), Word("0"))
"""The router finds each model a free one."""
_MOST_LINES = 50_000


class Setting(NamedTuple):
    key: str
    value: str
    key_span: Span
    value_span: Span
    start: int
    end: int


@dataclass
class Section:
    name: str
    start: int
    end: int
    settings: dict[str, Setting] = field(default_factory=dict)


def read(source: Source) -> Config:
    keys = [line["key"] for line in itertools.islice(_LINE.finditer(source.text), _MOST_LINES) if line["key"]]
    if 2 * sum(bool(_flag(key) or _respelt(key) in _OWN_KEYS or _flag(_respelt(key))) for key in keys) <= len(
        keys
    ) - bool(keys):
        raise NoServerError(f"{source.name} holds no presets of llama-server: give a file that starts a server")
    config = presets(source, None)
    return replace(config, servers=tuple(map(_as_command, config.servers)))


def _as_command(server: Server) -> Server:
    """The one with which the router starts it."""
    launch = server.launch
    return replace(server, launch=replace(launch, argv=(*launch.argv, *launch.configured), configured=()))


def presets(source: Source, build: str | None) -> Config:
    """Each server has its settings as `configured`. Those that load at start-up are a group."""
    findings = unreadable(source, "llama-server", marked="which llama-server cannot parse", is_fatal=True)
    sections = _sections(source, findings)
    shared = sections.pop("*", Section("*", 0, 0))
    loose = sections.pop("", Section("", 0, 0))
    if _by_flag(loose).keys() & set(_MODELS):
        sections["default"] = replace(loose, name="default")
    elif first := next((setting for setting in loose.settings.values() if setting.key != "version"), None):
        message = "what stands above the first section reaches no model"
        findings.append(faults.setting_dropped(message, "put it under [*]", first.key_span))
    version = RELEASES.find(build)
    servers = (_server(source, section, shared, version) for section in sections.values() or [shared])
    return Config(tuple(servers), tuple(findings))


def _sections(source: Source, findings: list[Finding]) -> dict[str, Section]:
    sections = {"": (section := Section("", 0, 0))}
    for count, line in enumerate(_LINE.finditer(source.text)):
        if count > _MOST_LINES:
            raise AdvisorError(f"{source.name} has over {_MOST_LINES:,} lines: give only the presets to check")
        findings += _refusals(source, line)
        if (name := line["section"]) is not None:
            if name in sections:
                message, span = f"this section replaces the earlier [{name}]", source.span(*line.span("section"))
                findings.append(faults.duplicate_key.as_warning(message, "join the two, or rename one", span))
            section = sections[name] = Section(name, line.start(), line.end())
        elif line["key"]:
            spans = (source.span(*line.span(part)) for part in ("key", "value"))
            end = line.end() if line["equals"] or line["value"] else line.end("key")
            setting = Setting(line["key"], line["value"], *spans, line.start(), end)  # type: ignore[call-arg,arg-type]
            findings += _misread(source, setting, section)
            section.settings[setting.key], section.end = setting, end
    return sections


def _refusals(source: Source, line: re.Match[str]) -> Iterator[Finding]:
    def span(group: str) -> Span:
        return source.span(*line.span(group))

    refused = faults.config_refused
    if line["other"]:
        yield refused("this line is no section, setting or comment", "write it as key = value", span("other"))
        return
    if line["indent"]:
        yield refused(
            "llama-server refuses a line that is indented", "remove the indent", span("indent"), (span("indent"), "")
        )
    if line["dashes"]:
        yield refused("a preset's keys have no leading dashes", "remove them", span("dashes"), (span("dashes"), ""))
    if line["key"] and not line["equals"]:
        gap = source.span(line.end("key"), line.start("value") if line["value"] else line.end("key"))
        rewrite = (gap, " = " if line["value"] else " = true")
        yield refused("a setting needs an equals sign", "write key = value, or key = true", span("key"), rewrite)


def _misread(source: Source, setting: Setting, section: Section) -> Iterator[Finding]:
    key, value = setting.key, setting.value
    if earlier := section.settings.get(key):
        message, removal = f"{key} is set again below, so this line does nothing", _removal(source, earlier)
        yield faults.duplicate_key.as_warning(message, "remove one of the two", earlier.key_span, removal)
    if not _flag(key) and key not in _OWN_KEYS and (_flag(meant := _respelt(key)) or meant in _OWN_KEYS):
        message = "a preset's keys have " + ("dashes, not underscores" if "_" in key else "small letters")
        yield faults.config_refused(message, f"write {meant}", setting.key_span, (setting.key_span, meant))
    if value and re.compile(r"[;#]\S").match(source.text, setting.end):
        mark, span = source.text[setting.end], source.span(setting.end, setting.end + 1)
        message = f"{mark} starts a comment, so the value of {key} ends here"
        yield faults.setting_dropped(message, "give this flag to the router, or put a space before a comment", span)
    if re.fullmatch(r"\"[^\"]*\"|'[^']*'", value):
        message = f"the quotes become part of the value of {key}"
        yield faults.quotes_kept(message, "remove them", setting.value_span, (setting.value_span, value[1:-1]))


def _respelt(key: str) -> str:
    return key.lower().replace("_", "-")


def _flag(key: str) -> tuple[str, Flag] | None:
    """A key is a flag's name without its dashes, or its variable."""
    if flag := by_variable().get(key):
        return f"--{flag.key}" if f"--{flag.key}" in flag.names else flag.names[-1], flag
    return next(((name, flags()[name]) for name in (f"--{key}", f"-{key}") if name in flags()), None)


def _by_flag(section: Section) -> dict[str, Setting]:
    """Of two spellings of one flag, the later in the alphabet wins."""
    winners = {_meaning(key): key for key in sorted(section.settings)}
    return {_meaning(key): setting for key, setting in section.settings.items() if winners[_meaning(key)] == key}


def _meaning(key: str) -> str:
    return found[1].key if (found := _flag(key)) else key


def _words(setting: Setting, version: Version) -> tuple[Word, ...]:
    name, flag = _flag(setting.key) or (f"--{setting.key}", None)
    if not flag or not flag.is_switch(version):
        return Word(name, setting.key_span), Word(setting.value, setting.value_span)
    if name in flag.negations:
        name = name if setting.value in ON else flag.names[-1]
    elif setting.value in OFF:
        name = flag.negations[-1] if flag.negations else ""
    return (Word(name, setting.key_span),) if name else ()


def _server(source: Source, section: Section, shared: Section, version: Version) -> Server:
    settings = _by_flag(shared) | _by_flag(section)
    passed = (setting for key, setting in settings.items() if key not in (*_OWN_KEYS, *_ROUTERS))
    words = [word for setting in passed for word in _words(setting, version)]
    if "/" in section.name and not settings.keys() & set(_MODELS):  # a model of the cache goes by its hub id
        words = [
            Word("--hf-repo"),
            Word(section.name, source.span(section.start + 1, section.start + 1 + len(section.name))),
            *words,
        ]
    at_start = "load-on-startup" in settings and settings["load-on-startup"].value in ON
    return Server(
        name=section.name,
        launch=Launch("llama.cpp", (Word("llama-server"), *ANY_PORT * at_start), configured=tuple(words)),
        lines=source.lines(section.start, section.end),
        group="load-on-startup" if at_start else None,
        inherits=True,
        editor=functools.partial(_edit, source, section, list(settings.values())),
    )


def _removal(source: Source, setting: Setting) -> Replacement:
    return Replacement(whole_line(source, setting.start, setting.end), "")


def _edit(source: Source, section: Section, settings: list[Setting], change: Change) -> list[Replacement] | None:
    if not isinstance(change, SetFlag | RemoveFlag):
        return None
    words = change.replaces if isinstance(change, SetFlag) else change.words
    spans = [word.span for word in words]
    meant = [setting for setting in settings if setting.key_span in spans]
    if words and not meant:
        return None
    if isinstance(change, RemoveFlag):
        return [_removal(source, setting) for setting in meant]
    key, value = change.flag.lstrip("-"), change.values[0] if change.values else "true"
    if len(change.values) > 1 or re.search(r"[;#\r\n]", value):
        return None
    if not (old := meant[0] if meant else _by_flag(section).get(_meaning(key))):
        return [line_after(source, section.end, [f"{key} = {value}"])]
    same_key = change.values and _meaning(old.key) == _meaning(key) and (not words or words[0].text == change.flag)
    keeps_switch = words and not change.values and not _flag(old.key)
    renaming = [] if same_key else [Replacement(old.key_span, key)]
    return renaming + ([] if keeps_switch else [Replacement(old.value_span, value)])


def names_model(words: Sequence[Word]) -> bool:
    return any(flags()[word.text].key in _MODELS for word in words if word.text in flags())
