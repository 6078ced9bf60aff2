"""Kubernetes manifests. A container has its GPUs to itself."""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpu_advisor.readers.configs import faults, unshelled
from gpu_advisor.readers.configs.config import Config, Server
from gpu_advisor.readers.configs.container import Command, Container, servers_of
from gpu_advisor.readers.configs.kubernetes import resources
from gpu_advisor.readers.configs.kubernetes.cluster import Cluster, Environment
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.readers.configs.text import Text
from gpu_advisor.readers.configs.trees import arguments, edits
from gpu_advisor.readers.configs.trees.loader import Document
from gpu_advisor.readers.configs.trees.node import MAX_LENGTH, Node
from gpu_advisor.readers.configs.trees.strings import duplicates, not_strings
from gpu_advisor.readers.configs.trees.variables import Variable
from gpu_advisor.units import whole_number

_SETS = "spec.leaderWorkerTemplate"
_RAY_WORKERS = ("spec.workerGroupSpecs", "spec.template.spec.workerGroupSpecs")


def read(source: Source, documents: Sequence[Document]) -> Config:
    objects = [one for document in documents for one in _objects(document.root)]
    cluster = Cluster(objects)
    found = [(one, container) for one in objects for container in _containers(one, cluster)]
    names = Counter[str]()
    servers: list[Server] = []
    for (one, _), own in zip(found, servers_of([container for _, container in found], source), strict=True):
        for server in own:
            names[server.name] += 1
            name = server.name + (f" {names[server.name]}" if names[server.name] > 1 else "")
            servers.append(replace(server, name=name, nodes=_nodes(one)))
    repeated = [finding for document in documents for finding in duplicates(document, faults.duplicate_key.as_warning)]
    return Config(tuple(servers), tuple(repeated))


def _objects(root: Node) -> Sequence[Node]:
    return root["items"].items if root["kind"].text.endswith("List") else [root]


def _pods(node: Node) -> Iterator[Node]:
    """Wherever they are, so that any kind of workload is read."""
    if node["containers"].items:
        yield node
    else:
        inner = (*node.items, *(entry.value for key, entry in node.entries.items() if key != "status"))
        yield from (pod for child in inner if child.kind != "scalar" for pod in _pods(child))


def _nodes(one: Node) -> int | None:
    """Of a LeaderWorkerSet or a Ray cluster."""
    workers = [group["replicas"].text for path in _RAY_WORKERS for group in one.at(path).items]
    counts = ["1", *workers] if workers else [one.at(f"{_SETS}.size").text]
    return sum(whole_number(count, 2) or 0 for count in counts) or None


def _containers(one: Node, cluster: Cluster) -> Iterator[Container]:
    leader = one.at(f"{_SETS}.leaderTemplate")  # it stands for its workers
    pods, name = list(_pods(leader or one)), one.at("metadata.name").text or one["kind"].text
    running = [node for pod in pods for node in pod["containers"].items]
    every = [(pod, node) for pod in pods for key in ("initContainers", "containers") for node in pod[key].items]
    for pod, node in every:
        env = Environment(cluster, one.at("metadata.namespace").text, _of_leader(one))
        if pod["enableServiceLinks"].text != "false":
            env.link_services()
        env.take(node)
        alone = running == [node]
        yield Container(
            name=name if alone else f"{name}/{node['name'].text}",
            lines=one.source.lines(one.start, one.end) if alone else node.source.lines(*node.written),
            image=node["image"].traced if node["image"] else None,
            entry_point=_command(node["command"], env),
            command=_command(node["args"], env),
            env=env.variables,
            folder=node["workingDir"].text or None,
            enclosure=resources.enclosure(pod, node, env),
            mounts=tuple(resources.mounts(pod, node)),
            files={path: file.traced for path, file in resources.files(pod, node, env) if len(file.text) <= MAX_LENGTH},
            findings=env.findings,
            add_command=functools.partial(edits.with_items, node, ["args"]),
            add_variable=functools.partial(_with_variable, node),
            set_limit=functools.partial(resources.set_limit, pod, node),
        )


def _of_leader(one: Node) -> dict[str, Variable]:
    """What a LeaderWorkerSet gives its first pod, which stands for the group."""
    if not one.at(_SETS):
        return {}
    size = one.at(f"{_SETS}.size")
    return {
        "LWS_GROUP_SIZE": Variable(size.traced if size else Text.plain("1")),
        "LWS_WORKER_INDEX": Variable(Text.plain("0")),
        "LWS_LEADER_ADDRESS": Variable(Text.plain(f"{one.at('metadata.name').text}-0")),
    }


def _command(node: Node, env: Environment) -> Command | None:
    if node and node.kind != "list":
        env.findings.append(faults.wrong_type("Kubernetes needs a list here", "give each word an item", node.span))
        return Command(unshelled.split(env.expanded(node), []))
    env.findings += not_strings(node.items, "Kubernetes", old=True)
    return Command(items=arguments.items(node, env.expanded)) if node.items else None


def _with_variable(container: Node, name: str, value: str) -> edits.Edit:
    """Of two with one name, the later holds."""
    return edits.with_items(container, ["env"], [{"name": name, "value": value}])
