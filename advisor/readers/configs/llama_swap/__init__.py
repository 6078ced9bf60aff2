"""A llama-swap config: a command for each model, which it starts with no shell."""

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from gpu_advisor.readers.configs import faults, shell, unshelled
from gpu_advisor.readers.configs.config import Config, Replacement, Server
from gpu_advisor.readers.configs.llama_swap import macros, routing
from gpu_advisor.readers.configs.llama_swap.macros import Macros
from gpu_advisor.readers.configs.processes.process import Process
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.readers.configs.text import Text
from gpu_advisor.readers.configs.together import grouped
from gpu_advisor.readers.configs.trees import edits, variables
from gpu_advisor.readers.configs.trees.loader import MAX_REPEATED, Document
from gpu_advisor.readers.configs.trees.node import Entry, Node, refusal
from gpu_advisor.readers.configs.trees.strings import duplicates
from gpu_advisor.rules.assessment import Finding
from gpu_advisor.rules.changes import Change, SetEnclosure
from gpu_advisor.rules.launch import Enclosure, Given
from gpu_advisor.units import whole_number

_WINDOWS = re.compile(r"""(?<![^\s"'=])[A-Za-z]:\\|\.exe\b""")
_WINDOWS_RULES = unshelled.Rules(escape=r'\\(")', escape_in_quotes=r'\\(")')
_OF_THE_LAUNCH = ("cmd", "env", "macros", "proxy", "checkEndpoint")
_FIRST_PORT = 5800
_TIMEOUT, _LEAST_TIMEOUT_S, _USUAL_TIMEOUT_S = "healthCheckTimeout", 15, 120


def read(source: Source, document: Document) -> Config:
    root = document.root
    models = root["models"].entries
    findings = [*duplicates(document, faults.duplicate_key), *macros.refusals(root["macros"]), *_shared_aliases(root)]
    shared = {name: (number, entry) for number, (name, entry) in enumerate(root["macros"].entries.items())}
    has_windows_macro = any(_WINDOWS.search(entry.value.text) for _, entry in shared.values())
    port = whole_number(root["startPort"].text, 5) or _FIRST_PORT
    servers, expanded = dict[str, list[Server]](), 0
    for name in sorted(models):  # the order in which it deals the ports
        own = Macros(
            shared, models[name].value["macros"], {"MODEL_ID": Text.plain(name), "PORT": Text.plain(str(port))}
        )
        words = _words(models[name].value, own, has_windows_macro=has_windows_macro)
        found = (
            replace(one, proxy_keys=len(root["apiKeys"].items)) for one in _servers(models[name], own, words, source)
        )
        servers[name] = [_timed(one, models[name].value, root) for one in found]
        port += "PORT" in own.used
        if (expanded := expanded + own.length) > MAX_REPEATED:
            raise refusal(
                models[name].key.span, f"the macros expand to over {MAX_REPEATED:,} characters: check fewer models"
            )
        findings += [] if servers[name] else [one for one in own.findings if one.severity == "error"]
    sets = routing.sets_of(root, models, findings)
    return Config(grouped([server for name in models for server in servers[name]], sets), tuple(findings))


def _timed(server: Server, model: Node, root: Node) -> Server:
    """llama-swap stops a server that is not healthy in time. A container's own limits are kept."""
    if server.launch.enclosure or model["checkEndpoint"].text == "none":
        return server
    node = root[_TIMEOUT]
    seconds = None if (written := whole_number(node.text)) is None else max(_LEAST_TIMEOUT_S, written)
    given = Given[float](seconds, node.span) if node else Given[float](_USUAL_TIMEOUT_S)

    def edit(change: Change) -> Sequence[Replacement] | None:
        if isinstance(change, SetEnclosure):
            return edits.with_value(root, [_TIMEOUT], change.value) if change.field == "startup_s" else None
        return server.editor(change)

    return replace(
        server, launch=replace(server.launch, enclosure=Enclosure(kind="llama-swap", startup_s=given)), editor=edit
    )


def _shared_aliases(root: Node) -> Iterator[Finding]:
    seen = set[str]()
    for alias in (alias for _, model in root["models"].entries.values() for alias in model["aliases"].items):
        if alias.text in seen and "${" not in alias.text:
            yield faults.config_refused("another model has this alias", "remove one of the two", alias.span)
        seen.add(alias.text)


def _words(model: Node, own: Macros, *, has_windows_macro: bool) -> list[Text]:
    line = macros.as_command(model["cmd"].traced)
    is_for_windows = _WINDOWS.search(line.chars) or has_windows_macro
    return unshelled.split(line, own.findings, _WINDOWS_RULES if is_for_windows else None, own.expanded)


def _faults(model: Node, own: Macros, words: Sequence[Text]) -> Iterator[Finding]:
    yield from macros.refusals(model["macros"])
    if model["cmd"].kind != "scalar":
        yield faults.wrong_type(
            "a model needs a cmd, which is one string", "write it as one", (model["cmd"] or model).span
        )
    elif "PORT" not in own.used and "${PORT}" in (model["proxy"].text or "${PORT}"):
        message = "the proxy, which is localhost:${PORT} by default, needs ${PORT} in cmd"
        yield faults.undefined_macro(
            message, "write --port ${PORT}, or give the model a proxy", (model["proxy"] or model["cmd"]).span
        )
    if model["env"] and model["env"].kind != "list":
        yield faults.wrong_type("env is a list of NAME=VALUE", "write it as one", model["env"].span)
    for word in words:
        if word.chars == "#":
            message = "only a whole line is a comment here: these words become arguments"
            yield faults.no_shell(message, "move the comment to a line of its own, in a `cmd: |`", word.span)
    if words and re.match(r"\w+=", words[0].chars):
        yield faults.no_shell(
            "no shell runs this command, so this is taken for the program", "move it to env", words[0].span
        )


def _servers(entry: Entry, own: Macros, words: Sequence[Text], source: Source) -> Iterator[Server]:
    key, model = entry
    own.findings += _faults(model, own, words)
    assigned = variables.assigned(model["env"], lambda node: own.expanded(node.traced))
    env = {name: variable for name, variable in assigned if variable}
    values = {name: variable.value for name, variable in env.items()}
    found = shell.started([Process(words=tuple(words), env=values, home=Path.home().as_posix())], source, range(1, 2))

    def add(name: str, value: str) -> edits.Edit:
        return edits.with_items(model, ["env"], [f"{name}={value}"])

    def edit(server: Server, change: Change) -> Sequence[Replacement] | None:
        in_container = server.launch.enclosure
        return (None if in_container else variables.edit(env, add, server.launch, change)) or server.editor(change)

    for server in found.servers:
        yield replace(
            server,
            name=key.text,
            lines=source.lines(key.start, model.written[1]),
            inherits=not server.launch.enclosure,
            surroundings=(*server.surroundings, *(name for name in model.entries if name not in _OF_THE_LAUNCH)),
            findings=(
                *own.findings,
                *found.findings,
                *server.findings,
                *unshelled.left_as_written(server.launch, words),
            ),
            editor=functools.partial(edit, server),
        )
