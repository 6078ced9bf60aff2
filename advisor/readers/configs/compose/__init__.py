"""A Compose file, with its .env, the files that are merged with it and the files that it includes."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gpu_advisor.kernels.gpu import VISIBILITY_VARIABLES
from gpu_advisor.readers.configs import faults, slips, unshelled
from gpu_advisor.readers.configs.compose import resources
from gpu_advisor.readers.configs.compose.dockerfile import Stage, last_stage
from gpu_advisor.readers.configs.compose.interpolation import assignments, interpolated
from gpu_advisor.readers.configs.compose.overlays import Neighbours, Stack
from gpu_advisor.readers.configs.compose.service import Service
from gpu_advisor.readers.configs.compose.splitting import RULES
from gpu_advisor.readers.configs.config import Config, Server
from gpu_advisor.readers.configs.container import Command, Container, servers_of
from gpu_advisor.readers.configs.encodings import unreadable
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.readers.configs.text import Text
from gpu_advisor.readers.configs.together import AllOf, OneOf, Sets, grouped, sets_of
from gpu_advisor.readers.configs.trees import arguments, edits, variables
from gpu_advisor.readers.configs.trees.loader import Document, documents
from gpu_advisor.readers.configs.trees.node import Entry, Node, refusal
from gpu_advisor.readers.configs.trees.strings import duplicates, not_strings
from gpu_advisor.readers.configs.trees.variables import Variable
from gpu_advisor.rules.assessment import Finding
from gpu_advisor.rules.wording import nearest
from gpu_advisor.units import whole_number

_KEYS = """
command entrypoint environment env_file image deploy devices gpus healthcheck ipc mem_limit network_mode ports
profiles runtime shm_size volumes working_dir
""".split()  # noqa: SIM905
"""Those that are read here. A key that is nearly one of them is a slip."""
_REFUSALS = (faults.config_refused.code, faults.wrong_type.code)
"""In any service, these stop the whole file."""
_MOST_LAYERS = 20
_MOST_REPLICAS = 8
_MOST_INCLUDED = 64


def read(source: Source, document: Document) -> Config:
    neighbours, values = Neighbours(source), _values(source, [source.folder / ".env"])
    project = _Project(source, document.root, values, neighbours.stack(document.root, values))
    findings = duplicates(document, faults.duplicate_key)
    findings += unreadable(dotenv, "Compose") if (dotenv := source.include(source.folder / ".env")) else []
    services, containers = list[Service](), list[Container]()
    for part in project.with_included(findings, {source.path.resolve()} if source.path else set()):
        for name, entry in part.entries.items():
            services.append(part.service(name))
            containers.append(_container(entry, services[-1], part))
    servers, profiles = list[Server](), dict[str, list[Sets]]()
    for service, container, own in zip(services, containers, servers_of(containers, source), strict=True):
        findings += [] if own else [one for one in container.findings if one.code in _REFUSALS]
        for replica in _replicas(service, [neighbours.doubted(one, container.name, service) for one in own]):
            servers += replica
            for profile in [service.chars(node) for node in service.items("profiles")] or [""]:
                profiles.setdefault(profile, []).append(sets_of(replica))
    if findings and not servers:
        raise refusal(findings[0].span, f"{findings[0].message}: {findings[0].fix}")
    return Config(grouped(servers, _by_profile(profiles, project.values)), tuple(findings))


def read_services(source: Source, document: Document) -> Config:
    """Services that were copied without the line above them."""
    root = document.root
    config = read(source, document._replace(root=replace(root, entries={"services": Entry(root, root)})))
    message, fix = "Compose finds no services in this file", "put them under a line `services:`"
    refused = [faults.config_refused(message, fix, source.line_span(root.span.line))] if source.path else []
    return replace(config, findings=(*refused, *config.findings))


def _by_profile(profiles: dict[str, list[Sets]], values: Mapping[str, Text]) -> Sets:
    """The services with no profile, and those of any one profile, or of all that .env turns on."""
    active = values["COMPOSE_PROFILES"].chars.split(",") if "COMPOSE_PROFILES" in values else []
    choices = [
        AllOf([sets for name in chosen if name for sets in profiles.get(name, [])])
        for chosen in (active, *zip(profiles))
    ]
    return AllOf([*profiles.get("", []), OneOf(choices)])


def _values(source: Source, paths: Sequence[Path]) -> dict[str, Text]:
    files = filter(None, map(source.include, paths))
    return {name: value for file in files for name, value, _ in assignments(file, {})}


class _Project:
    def __init__(
        self,
        source: Source,
        root: Node,
        values: Mapping[str, Text],
        stack: Stack,
        lines: range | None = None,
    ) -> None:
        """`lines` are those of the first file that include it."""
        self.source, self.root, self.values, self.lines = source, root, values, lines
        self._roots = {source.name: root}
        under, over = (filter(None, (self._file(source, name) for name in names)) for names in stack)
        self._stack = [*under, root, *over]

    @functools.cached_property
    def entries(self) -> dict[str, Entry]:
        """Another file may add services of its own."""
        found: dict[str, Entry] = {}
        for root in (self.root, *self._stack):
            found |= {name: entry for name, entry in root["services"].entries.items() if name not in found}
        return found

    def with_included(self, findings: list[Finding], seen: set[Path]) -> Iterator["_Project"]:
        """Each has its own folder and .env, which the variables of the file that includes it beat."""
        yield self
        for item in self.root["include"].items:
            first, *later = self._names(item["path"] or item) or [item.traced]
            path = self.source.folder / first.chars
            root = self._file(self.source, first.chars) if first.known and len(seen) < _MOST_INCLUDED else None
            if not root:
                message, fix = "the services of this file cannot be read here", "put it in its place"
                findings.append(faults.server_hidden(message, fix, first.span))
            elif path.resolve() not in seen:
                seen.add(path.resolve())
                dotenvs = [self.source.folder / name.chars for name in self._names(item["env_file"])]
                values = _values(self.source, dotenvs or [path.with_name(".env")]) | dict(self.values)
                stack = Stack(over=tuple(str((self.source.folder / name.chars).absolute()) for name in later))
                lines = self.lines or self.source.lines(*item.written)
                yield from _Project(root.source, root, values, stack, lines).with_included(findings, seen)

    def _names(self, node: Node) -> list[Text]:
        nodes = [node] if node and node.kind == "scalar" else node.items
        return [interpolated(one.traced, self.values, []) for one in nodes]

    def _file(self, beside: Source, name: str) -> Node | None:
        if not (file := self.source.include(beside.folder / name)):
            return None
        if file.name not in self._roots and (document := next(documents(file), None)):
            self._roots[file.name] = document.root
        return self._roots.get(file.name)

    def service(self, name: str) -> Service:
        findings = list[Finding]()
        roots = (root for root in self._stack if name in root["services"])
        layers = [layer for root in roots for layer in self._extended(root, name, findings)]
        return Service(self.entries[name].value, layers, self.values, findings)

    def _extended(self, root: Node, name: str, findings: list[Finding]) -> list[Node]:
        """A file's service, after those that it extends."""
        layers = [root["services"][name]]
        while (extends := layers[0]["extends"]) and len(layers) < _MOST_LAYERS:
            named = extends["service"] or extends
            if not (found := self._file(extends.source, extends["file"].text) if extends["file"] else root):
                findings.append(slips.not_read(extends["file"].traced))
                break
            root, base = found, found["services"][named.text]
            if not base or base in layers:
                message = "this service " + ("extends itself" if base else "is not in that file")
                findings.append(faults.config_refused(message, "name another", named.span))
                break
            layers.insert(0, base)
        return layers


def _container(entry: Entry, service: Service, project: _Project) -> Container:
    service.findings += _misspelt(service.own)
    built, mounts = _built(service, project.source), tuple(resources.mounts(service))
    env = {name: Variable(value) for name, value in built.env.items()} | _environment(service, project.source)
    entry_point, command = _command(service, "entrypoint"), _command(service, "command")
    if not (entry_point or command) and built.command is not None:
        command = Command(built.command)
    if not entry_point and built.entry_point is not None:
        entry_point = Command(built.entry_point)
    lines = entry.key.source.lines(entry.key.start, entry.value.written[1])
    return Container(
        name=entry.key.text,
        lines=project.lines or (lines if entry.key.source is project.source else range(1, 2)),
        image=built.image or (service.text(service["image"]) if service["image"] else None),
        entry_point=entry_point,
        command=command,
        env=env,
        folder=service.chars(service["working_dir"]) or built.folder,
        enclosure=resources.enclosure(service, entry.key.span, env, mounts),
        mounts=mounts,
        files=dict(_configs(service, project.root)),
        findings=list({(finding.code, finding.span): finding for finding in service.findings}.values()),
        add_command=functools.partial(service.set, "command"),
        add_variable=functools.partial(_with_variable, service),
        set_limit=functools.partial(resources.set_limit, service),
    )


def _built(service: Service, source: Source) -> Stage:
    if not (build := service["build"]):
        return Stage()
    context, name = service.chars(build["context"] or build), service.chars(build["dockerfile"]) or "Dockerfile"
    given = {name: variable.value for name, variable in variables.assigned(build["args"], service.text) if variable}
    given |= {name: service.text(node) for name, (_, node) in build["args"].entries.items() if node}
    file = source.include(build.source.folder / context / name)
    return last_stage(file, given) if file else Stage()


def _misspelt(own: Node) -> Iterator[Finding]:
    for name, (key, _) in own.entries.items():
        if name not in _KEYS and (meant := nearest(name, _KEYS, 0.86)):
            message, fix = f"Compose has no key {name}", f"did you mean {meant}?"
            yield faults.config_refused(message, fix, key.span, *[(key.span, meant)] * (meant not in own))


def _command(service: Service, key: str) -> Command | None:
    if not (node := service[key]):
        return None
    service.findings += not_strings(node.items if node.kind == "list" else [node], "Compose")
    words = unshelled.split(service.written(node), service.findings, RULES, service.expanded)
    return Command(words, arguments.items(node, service.text))


def _environment(service: Service, source: Source) -> dict[str, Variable]:
    found: dict[str, Variable | None] = {}
    places: dict[str, Text] = {}
    for node in service.items("env_file"):
        path = service.text(node["path"] or node)
        if file := source.include(node.source.folder / path.chars) if path.known else None:
            service.findings += unreadable(file, "Compose")
            found |= {name: variables.on_line(line, value) for name, value, line in assignments(file, service.values)}
        else:
            service.findings.append(slips.not_read(path, harmless=node["required"].text == "false"))
    for parent in service.each("environment"):
        service.findings += not_strings(parent.items, "Compose")
        listed = dict(variables.assigned(parent, service.text))
        service.findings += [
            one for name, own in listed.items() if own for one in faults.kept_as_written(name, own.value)
        ]
        found |= listed
        for name, (_, node) in parent.entries.items():
            found[name] = variables.held(parent, node, node, service.text(node)) if node else None
        places |= {service.text(node).chars: node.traced for node in parent.items}
        places |= {name: key.traced for name, (key, _) in parent.entries.items()}
    # A name alone passes on the value that Compose itself has. As for a script, it is taken to choose no cards.
    return {
        name: own or Variable(service.values.get(name) or Text.unknown(f"${name}", places[name]))
        for name, own in found.items()
        if own or name in service.values or name not in VISIBILITY_VARIABLES
    }


def _with_variable(service: Service, name: str, value: str) -> edits.Edit:
    if service.own["environment"].kind == "list":
        return edits.with_items(service.own, ["environment"], [f"{name}={value}"])
    return edits.with_value(service.own, ["environment", name], value)


def _configs(service: Service, root: Node) -> Iterator[tuple[str, Text]]:
    for node in service.items("configs"):
        name = (node["source"] or node).text
        config, target = root["configs"][name], node["target"].text or f"/{name}"
        if config["content"]:
            yield target, service.text(config["content"])
        elif file := root.source.include(root.source.folder / config["file"].text):
            yield target, Text.at(file)


def _replicas(service: Service, servers: Sequence[Server]) -> Iterator[list[Server]]:
    count = min(whole_number(service.chars(service["deploy.replicas"] or service["scale"])) or 1, _MOST_REPLICAS)
    for number in range(1, count + 1):
        yield [replace(server, name=f"{server.name}-{number}") if count > 1 else server for server in servers]
