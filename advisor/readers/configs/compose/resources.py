"""What a service is given: GPUs, memory, time to start, ports and volumes."""

import math
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

from gpu_advisor.readers.configs import docker_units, faults
from gpu_advisor.readers.configs.compose.service import Service
from gpu_advisor.readers.configs.config import Mount
from gpu_advisor.readers.configs.docker_limits import DEVICE_NODE, NAMED_DEVICE, Gpus, gpus_named, seconds_to_start
from gpu_advisor.readers.configs.text import Text
from gpu_advisor.readers.configs.trees import edits
from gpu_advisor.readers.configs.trees.node import Node
from gpu_advisor.readers.configs.trees.strings import not_strings
from gpu_advisor.readers.configs.trees.variables import Variable
from gpu_advisor.rules.changes import SetEnclosure
from gpu_advisor.rules.launch import Enclosure, Given, Span, Word
from gpu_advisor.units import whole_number

Value = TypeVar("Value")

_REQUESTS = "deploy.resources.reservations.devices"
_LIMIT = "deploy.resources.limits.memory"


def enclosure(service: Service, span: Span, env: Mapping[str, Variable], mounts: tuple[Mount, ...]) -> Enclosure:
    ipc, network = service["ipc"], service["network_mode"]
    own_shm = any(mount.inside == "/dev/shm" for mount in mounts) or any(
        service.chars(node).startswith("/dev/shm") for node in service.items("tmpfs")
    )
    return Enclosure(
        kind="compose",
        span=span,
        gpus=gpus(service, env),
        shared_memory_bytes=_size(service, service["shm_size"]),
        host_ipc=Given(True) if own_shm else _is_host(service, ipc),
        memory_limit_bytes=_size(service, service[_LIMIT] or service["mem_limit"]),
        startup_s=_startup(service),
        host_network=_is_host(service, network),
        published=tuple(_published(service)),
    )


def _is_host(service: Service, node: Node) -> Given[bool] | None:
    """Another container's namespace may be anything."""
    if not node:
        return None
    text = service.text(node)
    return Given(text.chars == "host" if text.known and ":" not in text.chars else None, node.span)


def _parsed(service: Service, node: Node, parse: Callable[[str], Value | None], expected: str) -> Value | None:
    text = service.text(node)
    value = parse(text.chars) if text.known else None
    if text.known and value is None:
        service.findings.append(faults.config_refused(f"Compose needs {expected} here", "correct the value", text.span))
    return value


def _size(service: Service, node: Node) -> Given[int] | None:
    if not node or node.text in ("0", "-1"):
        return None
    return Given(_parsed(service, node, docker_units.size_bytes, "a size such as 16g"), node.span)


def _requests(service: Service) -> list[Node]:
    wanted = ("gpu", "nvidia", "cdi")
    asked = (
        request
        for request in service.items(_REQUESTS)
        if any(node.text in wanted for node in (request["driver"], *request["capabilities"].items))
    )
    return [*service["gpus"].items, *asked]


def gpus(service: Service, env: Mapping[str, Variable]) -> Given[Gpus] | None:
    if requests := _requests(service):
        return _requested(service, requests)
    devices = [service.text(node["source"] or node) for node in service.items("devices")]
    if named := [text for text in devices if NAMED_DEVICE.match(text.chars)]:
        return gpus_named(named)
    if (runtime := service["runtime"]) and service.chars(runtime) == "nvidia":
        visible = env.get("NVIDIA_VISIBLE_DEVICES")
        return gpus_named([visible.value if visible else Text.plain("all")], runtime.span)
    spans = [text.span for text in devices if DEVICE_NODE.match(text.chars)]
    spans += [node.span for node in (service["gpus"], runtime) if node and node.text not in ("runc", "crun")]
    spans += [service["privileged"].span] * service["privileged"].is_true
    return Given("all", spans[0]) if spans else None


def _requested(service: Service, requests: list[Node]) -> Given[Gpus]:
    listed = [node for request in requests for node in request["device_ids"].items]
    service.findings += not_strings(listed, "Compose")
    for request in requests:
        if request["count"] and request["device_ids"].items:
            message = "a request has count or device_ids, not both"
            service.findings.append(faults.config_refused(message, "remove one of them", request["count"].span))
    if listed:
        return Given(gpus_named([*map(service.text, listed)]).value, listed[0].span)
    count = requests[0]["count"]
    if not count or service.chars(count).lower() in ("all", "-1"):
        return Given("all", (count or requests[0]).span)
    return Given(_parsed(service, count, whole_number, "a number or `all`"), count.span)


def _startup(service: Service) -> Given[float] | None:
    check, test = service["healthcheck"], service["healthcheck.test"]
    if not check or service["healthcheck.disable"].is_true or [node.text for node in test.items] == ["NONE"]:
        return None

    def setting(key: str, parse: Callable[[str], float | None], expected: str) -> float | None:
        return _parsed(service, node, parse, expected) if (node := service[f"healthcheck.{key}"]) else 0

    seconds = seconds_to_start(
        setting("start_period", docker_units.seconds, "a time such as 90s or 5m"),
        setting("interval", docker_units.seconds, "a time such as 30s"),
        setting("retries", whole_number, "a whole number"),
    )
    place = service["healthcheck.start_period"] or service["healthcheck.retries"] or test or check
    return Given(seconds, place.span)


def _published(service: Service) -> Iterator[Word]:
    for node in service.items("ports"):
        texts = [
            service.text(part)
            for part in ([node[key] for key in ("host_ip", "published", "target")] if node.entries else [node])
        ]
        if address := docker_units.published(":".join(text.chars for text in texts)):
            shown = docker_units.published(":".join(text.shown for text in texts))
            yield Word(shown or address, node.span, all(text.known for text in texts))


def mounts(service: Service) -> Iterator[Mount]:
    """A volume with a name is Docker's own, and cannot be reached."""
    for node in service.items("volumes"):
        if node.entries:
            outside, inside = (service.text(node[key]).shown for key in ("source", "target"))
            is_folder = node["type"].text == "bind"
        else:
            written = re.fullmatch(
                r"(?:((?:[A-Za-z]:(?=[\\/].*:))?[^:]*):)?([^:]*).*", service.text(node).shown, re.DOTALL
            )
            outside, inside = written.groups("") if written else ("", "")
            is_folder = bool(re.match(r"[./~$]|[A-Za-z]:", outside))
        if not service.text(node["source"] if node.entries else node).known:  # else a $ is the name's own
            outside = os.path.expandvars(outside.replace("${PWD}", "."))
        path = os.path.expanduser(outside)  # noqa: PTH111  # any ~user
        yield Mount(inside.rstrip("/") or "/", node.source.folder / path if is_folder and "\0" not in path else None)


def set_limit(service: Service, change: SetEnclosure) -> edits.Edit:
    if change.field == "shared_memory_bytes":
        return service.set("shm_size", docker_units.size_text(change.value))
    if change.field == "memory_limit_bytes":
        paths = [path for path in (_LIMIT, "mem_limit") if service[path]] or ["mem_limit"]
        return [part for path in paths for part in service.set(path, docker_units.size_text(change.value)) or ()]
    if change.field == "startup_s":
        return service.set("healthcheck.start_period", f"{math.ceil(change.value)}s")
    if requests := _requests(service):
        return None if requests[0]["device_ids"] else edits.with_value(requests[0], ["count"], change.value)
    if re.search("rocm|vulkan", service["image"].text):
        return edits.with_items(
            service.own, ["devices"], ["/dev/kfd", "/dev/dri"][service["image"].text.count("vulkan") :]
        )
    request: edits.Data = {"driver": "nvidia", "count": change.value, "capabilities": ["gpu"]}
    return None if service["runtime"] else edits.with_items(service.own, _REQUESTS.split("."), [request])
