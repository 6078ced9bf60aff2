"""The objects of a manifest that a pod draws on: ConfigMaps, Secrets and Services."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from gpu_advisor.readers.configs import slips
from gpu_advisor.readers.configs.text import Text
from gpu_advisor.readers.configs.trees import variables
from gpu_advisor.readers.configs.trees.node import MAX_LENGTH, Node, too_long
from gpu_advisor.readers.configs.trees.strings import not_strings
from gpu_advisor.readers.configs.trees.variables import Variable
from gpu_advisor.rules.assessment import Finding

_REFERENCE = re.compile(r"\$\$|\$\(([^()$]*)\)")
_SERVICES_READ = ("vllm", "sglang", "ollama")
"""A Service of such a name puts a variable in every pod that the engine takes for its own."""


class Cluster:
    def __init__(self, objects: Sequence[Node]) -> None:
        self._named: dict[tuple[str, str], list[Node]] = {}
        for one in objects:
            self._named.setdefault((one["kind"].text, one.at("metadata.name").text), []).append(one)

    def find(self, kind: str, name: str, namespace: str) -> Node | None:
        """One with no namespace is put into whichever is current."""
        found = reversed(self._named.get((kind, name), []))
        return next(
            (one for one in found if not namespace or one.at("metadata.namespace").text in ("", namespace)), None
        )


@dataclass
class Environment:
    """A container's variables, in the order in which the kubelet settles them."""

    cluster: Cluster
    namespace: str
    variables: dict[str, Variable]
    findings: list[Finding] = field(default_factory=list)
    is_open: bool = False
    """It takes further names from an object that is not here."""

    def link_services(self) -> None:
        for name in _SERVICES_READ:
            service = self.cluster.find("Service", name, self.namespace)
            if service and service.at("spec.clusterIP").text != "None":
                port = next((port["port"].text for port in service.at("spec.ports").items), "")
                link = service.at("metadata.name").traced.reads(f"tcp://{name}:{port}")
                self.variables[f"{name.upper()}_PORT"] = Variable(link)

    def take(self, container: Node) -> None:
        for origin in container["envFrom"].items:
            self.variables |= {origin["prefix"].text + name: one for name, one in self._all_of(origin)}
        for entry in container["env"].items:
            self.findings += not_strings([entry["value"]], "Kubernetes", old=True)
            if variable := self._one(container["env"], entry):
                self.variables[entry["name"].text] = variable

    def _all_of(self, origin: Node) -> Iterator[tuple[str, Variable]]:
        reference = origin["configMapRef"] or origin["secretRef"]
        kind = "ConfigMap" if origin["configMapRef"] else "Secret"
        found = self.cluster.find(kind, reference["name"].text, self.namespace)
        self.is_open |= not found
        if found and kind == "ConfigMap":
            yield from ((name, self._of_map(found["data"], name)) for name in found["data"].entries)
        elif found:  # only its names are read
            names = (*found["data"].entries, *found["stringData"].entries)
            yield from ((name, Variable(Text.unknown(f"$({name})", reference["name"].traced))) for name in names)
        else:
            harmless = kind == "Secret" or reference["optional"].is_true
            self.findings.append(slips.not_read(reference["name"].traced, harmless=harmless))

    def _of_map(self, data: Node, key: str) -> Variable:
        self.findings += not_strings([data[key]], "Kubernetes", old=True)
        return variables.held(data, data[key], data[key], data[key].traced)

    def _one(self, parent: Node, entry: Node) -> Variable | None:
        if not entry["valueFrom"]:
            value = entry["value"]
            return variables.held(parent, entry, value, self.expanded(value)) if value else Variable(value.traced)
        reference = entry.at("valueFrom.configMapKeyRef")
        found = self.cluster.find("ConfigMap", reference["name"].text, self.namespace) if reference else None
        if found and (key := reference["key"].text) in found["data"]:
            own = variables.held(parent, entry, entry, found["data"][key].traced)
            return self._of_map(found["data"], key)._replace(remove=own.remove)
        if found and reference["optional"].is_true:
            return None
        return Variable(Text.unknown(f"$({entry['name'].text})", entry["name"].traced))

    def expanded(self, node: Node) -> Text:
        """A $(NAME) that names no variable stays as it is, which is how a script gets its own $(command)."""
        length = 0

        def value(found: re.Match[str], place: Text) -> Text:
            nonlocal length
            if found[1] is None:
                return place.reads("$")
            if found[1] not in self.variables:
                is_name = self.is_open and re.fullmatch(r"[A-Z_][A-Z0-9_]*", found[1])
                return Text.unknown(found[0], place) if is_name else place
            text = self.variables[found[1]].value
            if (length := length + len(text.chars) + len(text.runs)) > MAX_LENGTH:
                raise too_long(place.span)
            return text

        return node.traced.substituted(_REFERENCE, value)
