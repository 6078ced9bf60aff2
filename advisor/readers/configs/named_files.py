"""The settings files that a command names: --config for vLLM and SGLang, and --models-preset for llama-server."""

import functools
import posixpath
from collections.abc import Callable, Sequence
from dataclasses import replace

from gpu_advisor.readers.configs import faults
from gpu_advisor.readers.configs.config import Config, Editor, Replacement, Server
from gpu_advisor.readers.configs.embedded import Embedded
from gpu_advisor.readers.configs.paths import on_this_machine
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.rules.changes import Change, SetFlag
from gpu_advisor.rules.launch import Launch, Word

_PAGED = ("vllm", "vllm-rdna", "sglang")


def with_named_files(config: Config, source: Source, version: str | None) -> Config:
    return replace(
        config, servers=tuple(own for server in config.servers for own in _followed(server, source, version))
    )


def _followed(server: Server, source: Source, version: str | None) -> Sequence[Server]:
    """The server with that file's settings, or one server for each preset. As it is, if the file is not here."""
    launch = server.launch
    flag = "--config" if launch.engine in _PAGED else "--models-preset"
    name = _value(launch, flag) or (launch.env.get("LLAMA_ARG_MODELS_PRESET") if launch.engine == "llama.cpp" else None)
    if not name or not name.known or launch.configured:
        return (server,)
    if version:
        server = replace(server, launch=replace(launch, build=launch.build.model_copy(update={"version": version})))
    read = functools.partial(_with_config if flag == "--config" else _with_presets, server, name)
    if text := server.files.get(posixpath.normpath(posixpath.join("/", server.folder or "", name.text))):
        inner = Source(name.text, text.chars)
        return read(inner, Embedded(text, inner).server)
    path = on_this_machine(name.text, server, source)
    return read(file, lambda own: own) if path and (file := source.include(path)) else (server,)


def _value(launch: Launch, flag: str) -> Word | None:
    pairs = zip(launch.argv, launch.argv[1:], strict=False)
    return next((value for name, value in pairs if name.text == flag), None)


def _with_config(server: Server, name: Word, file: Source, placed: Callable[[Server], Server]) -> list[Server]:
    from gpu_advisor.readers.configs import engine_yaml
    from gpu_advisor.readers.configs.trees.loader import documents

    if not (document := next(documents(file), None)):
        return [server]
    own = placed(engine_yaml.configured(replace(server, findings=()), document))
    findings = [*server.findings, *own.findings]
    if server.launch.engine == "sglang" and not name.text.lower().endswith((".yaml", ".yml")):
        findings.append(faults.config_refused("a config's name must end in .yaml or .yml", "rename it", name.span))
    return [replace(own, findings=tuple(findings), editor=_either(own.editor, server.editor, server.launch))]


def _with_presets(router: Server, _: Word, file: Source, placed: Callable[[Server], Server]) -> list[Server]:
    from gpu_advisor.readers.configs import presets

    config, servers = presets.presets(file, router.launch.build.version), []
    folder = _value(router.launch, "--models-dir") or router.launch.env.get("LLAMA_ARG_MODELS_DIR")
    for number, preset in enumerate(config.servers):
        own = placed(replace(preset, findings=config.findings))
        words = own.launch.configured
        if folder and not presets.names_model(words):
            words = (Word("--model"), folder._replace(text=f"{folder.text}/{own.name}.gguf"), *words)
        launch = replace(router.launch, configured=words)
        if number:  # only the router listens, and the first stands for it
            enclosure = launch.enclosure and replace(launch.enclosure, published=())
            launch = replace(launch, argv=(*launch.argv, *presets.ANY_PORT), enclosure=enclosure)
        group = own.group and (router.group or f"{router.name} {own.group}")
        findings, editor = (*router.findings, *own.findings), _either(own.editor, router.editor, router.launch)
        servers.append(replace(router, name=own.name, launch=launch, group=group, findings=findings, editor=editor))
    return servers


def _either(file: Editor, command: Editor, launch: Launch) -> Editor:
    """A new flag goes into the file, unless the command has it too, and would beat it."""

    def edit(change: Change) -> Sequence[Replacement] | None:
        beaten = isinstance(change, SetFlag) and not change.replaces and change.flag in launch.words
        return (None if beaten else file(change)) or command(change)

    return edit
