"""vLLM's and SGLang's YAML. Each engine turns its keys into flags, and puts those before the command's own."""

import functools
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import yaml

from gpu_advisor.readers.configs import faults
from gpu_advisor.readers.configs.config import Config, Replacement, Server
from gpu_advisor.readers.configs.encodings import unreadable
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.readers.configs.trees import edits
from gpu_advisor.readers.configs.trees.loader import Document
from gpu_advisor.readers.configs.trees.node import Entry, Node
from gpu_advisor.readers.configs.trees.strings import duplicates
from gpu_advisor.rules.assessment import Finding
from gpu_advisor.rules.changes import Change, RemoveFlag, SetFlag
from gpu_advisor.rules.engines import engine_named, engine_running
from gpu_advisor.rules.launch import Launch, Word
from gpu_advisor.rules.paged.flags import Flag, Syntax, flags


class Ways(NamedTuple):
    """From which version an engine does each."""

    program: str
    lists: str
    """Before it, a list or a map is passed as Python prints it."""
    maps: str
    valued_booleans: str | None = None
    """A flag that is no switch is given true or false as its value."""
    negations: str | None = None
    """`false` gives --no-flag. `vllm serve` looks that up in the wrong parser, and so never does."""


_WAYS = {
    "vllm": Ways("vllm serve", lists="0.10.2", maps="0.15", negations="0.28"),
    "sglang": Ways("python -m sglang.launch_server", lists="0.5", maps="0.5.14", valued_booleans="0.5.8"),
}
_ON_BY_DEFAULT = ("enable-prefix-caching", "enable-chunked-prefill", "async-scheduling", "scheduler-reserve-full-isl")
_MODEL_KEYS = ("model", "model-path")
_PYTHON = yaml.SafeLoader("")


def _syntax(engine: str) -> Syntax:
    if engine == "sglang":
        from gpu_advisor.rules.sglang.syntax import SYNTAX
    else:
        from gpu_advisor.rules.vllm.syntax import SYNTAX
    return SYNTAX


def _flag(engine: str, key: str) -> Flag | None:
    known, name = flags(_syntax(engine)), key.lower().replace("_", "-")
    return known.get(f"--{name}") or known.get(f"--{name.removeprefix('no-')}") or known.get(f"-{name}")


def engine_of(root: Node) -> str | None:
    """The one that knows more of the keys, if it knows most of them."""
    keys, counts = list(root.entries), dict[str, int]()
    for engine in ("sglang", "vllm") if "model-path" in map(str.lower, keys) else ("vllm", "sglang"):
        counts[engine] = sum(bool(_flag(engine, key)) for key in keys)
        if counts[engine] == len(keys):
            break
    best = max(counts, key=counts.__getitem__)
    return best if 2 * counts[best] > len(keys) else None


def read(source: Source, document: Document, engine: str) -> Config:
    """A file given alone. Its model may be on a command line that is not here."""
    name = source.name if source.name.endswith((".yaml", ".yml")) else "config.yaml"
    argv = tuple(map(Word, [*_WAYS[engine].program.split(), "--config", name]))
    server = Server(name=source.name, launch=Launch(engine, argv), lines=range(1, source.line_count + 1), inherits=True)
    server = configured(server, document)
    engine = engine_running([word.text for word in (*argv, *server.launch.configured)], [])
    return Config((replace(server, launch=replace(server.launch, engine=engine)),))


def configured(server: Server, document: Document) -> Server:
    """With the file's settings, its findings, and an editor of the file alone."""
    launch, root = server.launch, document.root
    engine = "sglang" if launch.engine == "sglang" else "vllm"
    findings = duplicates(document, faults.duplicate_key.as_warning) + unreadable(root.source, engine)
    if root.kind != "map":
        findings.append(faults.config_refused("the config is no map of flags", "write flag: value lines", root.span))
    named = any(not word.text.startswith("-") for word in launch.arguments[:1])  # the command's own model wins
    words: list[Word] = []
    for key, entry in root.entries.items():
        if not (named and key in _MODEL_KEYS):
            given = list(_words(entry, engine, launch))
            findings += [] if given or engine == "sglang" else _dropped(entry)
            words += given
    launch = replace(launch, configured=tuple(words))
    return replace(
        server, launch=launch, findings=(*server.findings, *findings), editor=functools.partial(_edit, root, engine)
    )


def _value(node: Node) -> Any:
    """As PyYAML makes it: `off` is False, and 010 is 8."""
    if node.kind != "scalar":
        return (
            [*map(_value, node.items)] if node.kind == "list" else {k: _value(e.value) for k, e in node.entries.items()}
        )
    if node.style or node.tag or len(node.text) > 100:
        return node.text
    tag = _PYTHON.resolve(yaml.ScalarNode, node.text, (True, False))
    try:
        return yaml.SafeLoader.yaml_constructors[tag](_PYTHON, yaml.ScalarNode(tag, node.text))
    except (KeyError, ValueError):
        return node.text


def _words(entry: Entry, engine: str, launch: Launch) -> Iterator[Word]:
    key, node = entry
    ways, name, value = _WAYS[engine], Word(f"--{key.text}", key.span), _value(node)
    version = engine_named(engine).releases.find(launch.build.version if launch.engine == engine else None)
    if isinstance(value, bool):
        flag = _flag(engine, key.text)
        if ways.valued_booleans and version.since(ways.valued_booleans) and (not flag or flag.takes):
            yield from (name, Word(str(value).lower(), node.span))
        elif value:
            yield name
        elif ways.negations and version.since(ways.negations) and "serve" not in launch.program.split():
            yield from [Word(f"--no-{key.text}", key.span)] if flag and flag.negatable and flag.key == key.text else []
    elif isinstance(value, list) and version.since(ways.lists):
        yield from [name] if value else []
        yield from (Word(str(item), part.span) for item, part in zip(value, node.items, strict=True))
    elif isinstance(value, dict) and version.since(ways.maps):
        yield from (name, Word(json.dumps(value, default=str), node.span))
    else:
        yield from (name, Word(str(value), node.span))


def _dropped(entry: Entry) -> list[Finding]:
    key, node = entry
    if (name := key.text.replace("_", "-")) not in _ON_BY_DEFAULT or node.kind != "scalar":
        return []
    message, rewrites = f"vLLM drops a false, so {name} stays on", ((key.span, f"no-{name}"), (node.span, "true"))
    return [faults.setting_dropped(message, f"write no-{name}: true", node.span, *rewrites)]


def _edit(root: Node, engine: str, change: Change) -> edits.Edit:
    if not isinstance(change, SetFlag | RemoveFlag):
        return None
    words = change.replaces if isinstance(change, SetFlag) else change.words
    spans = [word.span for word in words]
    meant = [entry for entry in root.entries.values() if entry.key.span in spans]
    if words and not meant:
        return None
    if isinstance(change, RemoveFlag):
        return edits.without(root, [entry.value for entry in meant])
    short = None if change.flag.startswith("--") else _flag(engine, change.flag[1:])
    key = short.key if short else change.flag.lstrip("-")
    values = [_data(text) for text in change.values]
    value = values[0] if len(values) == 1 else values or True
    if not meant:
        return edits.with_value(root, [next((own for own in root.entries if own.replace("_", "-") == key), key)], value)
    renaming = [] if change.flag == words[0].text else [Replacement(meant[0].key.span, key)]
    return renaming + _changed(meant[0].value, value)


def _data(text: str) -> edits.Data:
    """Numbers and JSON are written as YAML's own."""
    try:
        return json.loads(text) if re.fullmatch(r"-?[0-9]{1,18}(\.[0-9]{1,9})?|\{.*\}", text) else text
    except ValueError:
        return text


def _changed(node: Node, value: edits.Data) -> list[Replacement]:
    if isinstance(value, dict) and node.kind == "map" and node.entries.keys() == value.keys():
        return [part for key, inner in value.items() for part in _changed(node[key], inner)]
    if isinstance(value, dict) and node.kind == "scalar":
        value = json.dumps(value)
    return [] if repr(_value(node)) == repr(value) else edits.replaced(node, value) or []
