"""Faults of YAML itself, which several tools share."""

import json
from collections.abc import Iterable

from gpu_advisor.probes.store import parsed_json
from gpu_advisor.readers.configs import faults
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.readers.configs.trees.loader import Document
from gpu_advisor.readers.configs.trees.node import Node
from gpu_advisor.rules.assessment import Finding

_MOST = 20


def duplicates(document: Document, fault: faults.Fault) -> list[Finding]:
    return [
        fault(f"this key is already set on line {first.key.span.line}", "keep one of the two", second.key.span)
        for first, second in document.duplicates[:_MOST]
    ]


def not_strings(nodes: Iterable[Node], tool: str, *, old: bool = False) -> list[Finding]:
    """`old` is for a tool that reads YAML 1.1."""
    found = []
    for node in nodes:
        if (kind := node.old_type if old else node.type) in ("string", "null"):
            continue
        message = f"{tool} needs a string here, and reads this as a {kind}"
        rewrites = [(node.span, json.dumps(node.text))] if node.kind == "scalar" else []
        found.append(faults.wrong_type(message, "put it in quotes", node.span, *rewrites))
    return found[:_MOST]


def json_fault(source: Source) -> str | None:
    """YAML takes more than JSON does: comments, single quotes and a comma before a bracket."""
    try:
        parsed_json(source.text)
    except ValueError as error:
        return str(error)
    return None
