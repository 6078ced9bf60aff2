"""What a pod gives a container: GPUs, memory, time to start, ports and volumes."""

import math
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

from gpu_advisor.kernels.sizes import GIB
from gpu_advisor.readers.configs import faults
from gpu_advisor.readers.configs.config import Mount
from gpu_advisor.readers.configs.docker_limits import DEVICE_NODE, Gpus
from gpu_advisor.readers.configs.kubernetes.cluster import Environment
from gpu_advisor.readers.configs.trees import edits
from gpu_advisor.readers.configs.trees.node import Node
from gpu_advisor.rules.assessment import Finding
from gpu_advisor.rules.changes import SetEnclosure
from gpu_advisor.rules.launch import Enclosure, Given, Word
from gpu_advisor.units import whole_number

_QUANTITY = re.compile(
    r"\+?([0-9]{1,19}(?:\.[0-9]{0,19})?|\.[0-9]{1,19})(?:([KMGTPE])i|([mkMGTPE])|[eE]([-+]?[0-9]{1,2}))?"
)
_GPU = re.compile(r"(nvidia\.com/(gpu|mig-)|amd\.com/gpu|gpu\.intel\.com/).*|.*/v?gpu")
_OTHER_ACCELERATOR = re.compile(
    r"google\.com/tpu|aws\.amazon\.com/neuron\w*|habana\.ai/gaudi|huawei\.com/(?i:ascend).*"
)
_PROBE_DEFAULTS = {"initialDelaySeconds": 0, "periodSeconds": 10, "failureThreshold": 3}
_HANDLERS = ("httpGet", "tcpSocket", "exec", "grpc")
_SHARED = "/dev/shm"


def enclosure(pod: Node, container: Node, env: Environment) -> Enclosure:
    volume = _shared_volume(pod, container)
    limit = volume.at("emptyDir.sizeLimit")
    unbounded = pod["hostIPC"].is_true or (volume and not limit)
    probe = _probe(container)
    ports = [port["containerPort"] for port in container["ports"].items]
    ports += [
        container[name][how]["port"]
        for name in ("startupProbe", "livenessProbe", "readinessProbe")
        for how in _HANDLERS
    ]
    return Enclosure(
        kind="kubernetes",
        span=(container["name"] or container).span,
        gpus=_gpus(pod, container, env),
        shared_memory_bytes=_quantity(limit, env.findings),
        host_ipc=Given(True, (volume or pod["hostIPC"]).span) if unbounded else None,
        memory_limit_bytes=_quantity(container.at("resources.limits.memory"), env.findings),
        startup_s=Given(_allowed_s(probe), (probe["failureThreshold"] or probe["initialDelaySeconds"] or probe).span)
        if probe
        else None,
        host_network=Given(True, pod["hostNetwork"].span) if pod["hostNetwork"].is_true else None,
        published=tuple(
            {node.text: Word(f"::{node.text}", node.span) for node in ports[::-1] if node.text.isdecimal()}.values()
        ),
    )


def _quantity(node: Node, findings: list[Finding]) -> Given[int] | None:
    """G is a power of ten, Gi one of two, and m a thousandth."""
    if not node:
        return None
    if not (found := _QUANTITY.fullmatch(node.text)):
        meant = re.fullmatch(r"([0-9.]+) ?([kmgt])i?b?", node.text, re.IGNORECASE)
        rewrites = [(node.span, f"{meant[1]}{meant[2].upper()}i")] if meant else []
        findings.append(
            faults.config_refused("Kubernetes needs a quantity here", "write it as in 16Gi or 2", node.span, *rewrites)
        )
        return Given(None, node.span)
    number, binary, decimal, exponent = found.groups()
    unit = 1024 ** " KMGTPE".index(binary) if binary else 1000.0 ** ("m kMGTPE".index(decimal or " ") - 1)
    return Given(math.ceil(float(number) * unit * 10.0 ** int(exponent or 0)), node.span)


def _gpu_counts(container: Node, part: str) -> list[Node]:
    return [entry.value for name, entry in container["resources"][part].entries.items() if _GPU.fullmatch(name)]


def _gpus(pod: Node, container: Node, env: Environment) -> Given[Gpus] | None:
    limits, requests = _gpu_counts(container, "limits"), _gpu_counts(container, "requests")
    if requests and (not limits or limits[0].text != requests[0].text):
        message, fix = "GPUs are asked for by a limit, which a request must equal", "put the count under limits"
        rewrites = [(requests[0].span, limits[0].text)] if limits else []
        env.findings.append(faults.config_refused(message, fix, requests[0].span, *rewrites))
    if count := next(filter(None, (_quantity(node, env.findings) for node in (*limits, *requests))), None):
        return Given(count.value, count.span)
    if claims := container.at("resources.claims"):
        return Given(None, claims.span)
    for name, (key, _) in container.at("resources.limits").entries.items():
        if _OTHER_ACCELERATOR.fullmatch(name):
            message = f"the server runs on {name}, and is checked as if on the machine's GPUs"
            env.findings.append(faults.other_accelerator(message, "read its sizes in the server's log", key.span))
            return Given(None, key.span)
    paths = (volume.at("hostPath.path") for _, volume in _mounted(pod, container))
    nodes = [node for node in paths if DEVICE_NODE.match(node.text)]
    nodes += [pod["runtimeClassName"]] * ("nvidia" in pod["runtimeClassName"].text)
    nodes += [node for node in [container.at("securityContext.privileged")] if node.is_true]
    return Given("all", nodes[0].span) if nodes else None


def _mounted(pod: Node, container: Node) -> Iterator[tuple[Node, Node]]:
    volumes = {volume["name"].text: volume for volume in pod["volumes"].items}
    return ((mount, volumes.get(mount["name"].text) or mount["volume"]) for mount in container["volumeMounts"].items)


def _shared_volume(pod: Node, container: Node) -> Node:
    found = (volume for mount, volume in _mounted(pod, container) if mount["mountPath"].text.rstrip("/") == _SHARED)
    return next(found, pod["volume"])


def mounts(pod: Node, container: Node) -> Iterator[Mount]:
    """Only a node's own folder can be this machine's."""
    for mount, volume in _mounted(pod, container):
        path = volume.at("hostPath.path").text.replace("\0", "")
        yield Mount(mount["mountPath"].text or "/", Path(path, mount["subPath"].text) if path else None)


def files(pod: Node, container: Node, env: Environment) -> Iterator[tuple[str, Node]]:
    """The ConfigMaps' values that are mounted, by their paths."""
    for mount, volume in _mounted(pod, container):
        for reference in (volume["configMap"], *(part["configMap"] for part in volume.at("projected.sources").items)):
            if not (found := reference and env.cluster.find("ConfigMap", reference["name"].text, env.namespace)):
                continue
            chosen = {item["path"].text: item["key"].text for item in reference["items"].items}
            for path, key in (chosen or {key: key for key in found["data"].entries}).items():
                if mount["subPath"].text in ("", path):
                    inside = posixpath.join(mount["mountPath"].text, "" if mount["subPath"].text else path)
                    yield posixpath.normpath(inside), found["data"][key]


def _probe(container: Node) -> Node:
    """The one that can kill a server which is still loading. A readiness probe never does."""
    return container["startupProbe"] or container["livenessProbe"]


def _timing(probe: Node) -> list[int]:
    return [whole_number(probe[key].text) or default for key, default in _PROBE_DEFAULTS.items()]


def _allowed_s(probe: Node) -> float:
    delay, period, failures = _timing(probe)
    return delay + period * failures


def set_limit(pod: Node, container: Node, change: SetEnclosure) -> edits.Edit:
    size = f"{math.ceil(change.value / GIB)}Gi"
    if change.field == "memory_limit_bytes":
        return edits.with_value(container, ["resources", "limits", "memory"], size)
    if change.field == "shared_memory_bytes":
        return _with_shared_memory(pod, container, size)
    if change.field == "startup_s":
        return _with_startup(container, change.value)
    if counts := _gpu_counts(container, "limits") + _gpu_counts(container, "requests"):
        return [part for node in counts for part in edits.replaced(node, change.value) or ()]
    name = "amd.com/gpu" if "rocm" in container["image"].text else "nvidia.com/gpu"
    return edits.with_value(container, ["resources", "limits", name], change.value)


def _with_shared_memory(pod: Node, container: Node, size: str) -> edits.Edit:
    if volume := _shared_volume(pod, container):
        return edits.with_value(volume, ["emptyDir", "sizeLimit"], size)
    taken = [volume["name"].text for volume in pod["volumes"].items]
    name = f"shm-{len(taken)}" if "shm" in taken else "shm"
    mount = edits.with_items(container, ["volumeMounts"], [{"name": name, "mountPath": _SHARED}])
    added = edits.with_items(pod, ["volumes"], [{"name": name, "emptyDir": {"medium": "Memory", "sizeLimit": size}}])
    return edits.together(mount, added)


def _with_startup(container: Node, seconds: int) -> edits.Edit:
    """A longer liveness probe would also be slower to notice a hang, so it gets a startup probe before it."""
    if probe := container["startupProbe"]:
        delay, period, _ = _timing(probe)
        return edits.with_value(probe, ["failureThreshold"], max(1, math.ceil((seconds - delay) / period)))
    liveness, period = container["livenessProbe"], _PROBE_DEFAULTS["periodSeconds"]
    handler = {how: edits.data_of(liveness[how]) for how in _HANDLERS if how in liveness}
    timing = {"periodSeconds": period, "failureThreshold": math.ceil(seconds / period)}
    return edits.with_value(container, ["startupProbe"], handler | timing) if handler else None
