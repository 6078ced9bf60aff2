"""A service as Compose sees it: the keys of each file that is merged, over those of what each extends."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from gpu_advisor.readers.configs.compose.interpolation import interpolated
from gpu_advisor.readers.configs.text import Text
from gpu_advisor.readers.configs.trees import edits
from gpu_advisor.readers.configs.trees.node import Node
from gpu_advisor.rules.assessment import Finding


@dataclass
class Service:
    own: Node
    layers: Sequence[Node]
    """The weakest first. `own` is among them."""
    values: Mapping[str, Text]
    """Those of .env."""
    findings: list[Finding] = field(default_factory=list)

    def __getitem__(self, path: str) -> Node:
        return next(reversed(self.each(path)), self.own.at(path))

    def each(self, path: str) -> list[Node]:
        """Of every layer that has it, from the last one that starts it anew."""
        found: list[Node] = []
        for node in (layer.at(path) for layer in self.layers):
            found = [] if node.tag in ("!reset", "!override") else found
            found += [node] if node.kind != "missing" and node.tag != "!reset" else []
        return found

    def items(self, path: str) -> Iterator[Node]:
        """A list that layers add to. One string stands for a list of it."""
        for node in self.each(path):
            yield from [node] if node and node.kind == "scalar" else node.items

    def written(self, node: Node) -> Text:
        return node.traced.requoted(lambda chars: chars.replace("$", "$$"))

    def expanded(self, text: Text) -> Text:
        return interpolated(text, self.values, self.findings)

    def text(self, node: Node) -> Text:
        return self.expanded(self.written(node))

    def chars(self, node: Node) -> str:
        return self.text(node).chars if node else ""

    def set(self, path: str, value: edits.Data) -> edits.Edit:
        """Where it is written, or else in the service itself."""
        node = self[path]
        return (
            edits.replaced(node, value) if node.kind == "scalar" else edits.with_value(self.own, path.split("."), value)
        )
