"""A YAML or JSON file. Its keys tell which format it is."""

import re

from gpu_advisor.readers.configs import faults
from gpu_advisor.readers.configs.config import Config, NoServerError
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.readers.configs.trees.loader import Document, documents
from gpu_advisor.readers.configs.trees.node import Node
from gpu_advisor.readers.configs.trees.strings import json_fault

EXPLANATIONS = faults.EXPLANATIONS

_COMPOSE_KEYS = {"include", "name", "version", "services", "networks", "volumes", "configs", "secrets"}
_HELM = re.compile(r"\{\{-? *(?:\w+ ){0,3}[($]*(?:\.Values|\.Release|\.Chart|include \")")


def read(source: Source) -> Config:
    if _HELM.search(source.text) and "\n# Source: " not in source.text:
        raise NoServerError(f"{source.name} is a Helm template: pipe `helm template` into `gpu-advisor validate -`")
    found = (document for document in documents(source) if document.root)
    if not (first := next(found, None)):
        raise NoServerError(f"{source.name} is empty: give a file that starts a server")
    if "apiVersion" in first.root and "kind" in first.root:
        from gpu_advisor.readers.configs import kubernetes

        return kubernetes.read(source, [first, *found])
    return _of_one(source, first)


def _is_service(node: Node) -> bool:
    """A chart's values have an image too."""
    return bool(node["image"].text and node.entries.keys() & {"container_name", "deploy", "environment", "runtime"})


def _of_one(source: Source, document: Document) -> Config:
    root = document.root
    if root["services"].entries or (root["include"].items and root.entries.keys() <= _COMPOSE_KEYS):
        from gpu_advisor.readers.configs import compose

        return compose.read(source, document)
    if any(_is_service(service) for _, service in root.entries.values()):
        from gpu_advisor.readers.configs import compose

        return compose.read_services(source, document)
    if any("cmd" in model for _, model in root["models"].entries.values()):
        from gpu_advisor.readers.configs import llama_swap

        return llama_swap.read(source, document)
    if "exe" in root and "args" in root:
        from gpu_advisor.readers.configs import strata

        return strata.read(source, document)
    from gpu_advisor.readers.configs import engine_yaml

    if engine := engine_yaml.engine_of(root):
        return engine_yaml.read(source, document, engine)
    if source.name.lower().endswith(".json") and (cause := json_fault(source)):
        raise NoServerError(f"{source.name} is not valid JSON: {cause}")
    raise NoServerError(
        f"{source.name} is no Compose file, Kubernetes manifest, or config of llama-swap, vLLM, SGLang or Strata. "
        "For a chart's values, give the output of `helm template`"
    )
