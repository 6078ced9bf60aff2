"""The other files that Compose merges with one, by default or with a second -f."""

import contextlib
import functools
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import PurePath
from typing import NamedTuple

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.readers.configs import faults
from gpu_advisor.readers.configs.compose import resources
from gpu_advisor.readers.configs.compose.service import Service
from gpu_advisor.readers.configs.config import Server
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.readers.configs.text import Text
from gpu_advisor.readers.configs.trees.loader import documents
from gpu_advisor.readers.configs.trees.node import Node
from gpu_advisor.rules.launch import Given

_MAIN = ("compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml")
_OVERRIDES = (
    *("compose.override.yml", "compose.override.yaml"),
    *("docker-compose.override.yml", "docker-compose.override.yaml"),
)
"""Of each, Compose takes the first that it finds."""
_MOST_NEIGHBOURS = 1000
_MERGE = "list the files in .env as COMPOSE_FILE=a:b, or pipe `docker compose -f a -f b config` into `validate -`"


class Stack(NamedTuple):
    """The names of the files, the weakest first."""

    under: tuple[str, ...] = ()
    over: tuple[str, ...] = ()


def _is_partial(*layers: Node) -> bool:
    return not any(key in layer for layer in layers for key in ("image", "build", "extends"))


def _is_whole(*layers: Node) -> bool:
    """Two such services are alternatives, as for the CPU and for a GPU."""
    return not _is_partial(*layers) and any(key in layer for layer in layers for key in ("command", "ports"))


class Neighbours:
    """The files beside one. They are opened only where that one leaves something out."""

    def __init__(self, source: Source) -> None:
        self._source = source

    def stack(self, root: Node, values: Mapping[str, Text]) -> Stack:
        if not (path := self._source.path):
            return Stack()
        parted_by = values.get("COMPOSE_PATH_SEPARATOR", Text()).chars or ":"
        listed = tuple(str(PurePath(name)) for name in values.get("COMPOSE_FILE", Text()).chars.split(parted_by))
        if path.name in listed:
            return Stack(listed[: (place := listed.index(path.name))], listed[place + 1 :])
        if path.name in _MAIN:
            return Stack(over=self._first(_OVERRIDES))
        if path.name in _OVERRIDES:
            return Stack(under=self._first(_MAIN))
        partial = next((name for name, entry in root["services"].entries.items() if _is_partial(entry.value)), None)
        bases = tuple(file for file, service in self._having(partial) if not _is_partial(service)) if partial else ()
        main = tuple(name for name in self._first(_MAIN) if name in bases) if bases else ()
        return Stack(under=main or (bases if len(bases) == 1 else ()))

    def doubted(self, server: Server, name: str, service: Service) -> Server:
        """What the service lacks is unknown, where another file may give it."""
        if not (box := server.launch.enclosure):
            return server
        if _is_partial(*service.layers):
            message = f"{name} has no image here, so this file goes over another"
            box = replace(box, shared_memory_bytes=box.shared_memory_bytes or Given(None))
        elif not box.gpus and (file := next(self._giving_gpus(name, service), None)):
            message = f"{name} gets a GPU only if Compose is also given {file}"
        else:
            return server
        launch = replace(server.launch, enclosure=replace(box, gpus=box.gpus or Given(None)))
        return replace(
            server, launch=launch, findings=(*server.findings, faults.file_not_merged(message, _MERGE, box.span))
        )

    def _first(self, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(name for name in names if (self._source.folder / name).is_file())[:1]

    def _giving_gpus(self, name: str, service: Service) -> Iterator[str]:
        for file, node in self._having(name):
            if resources.gpus(Service(node, [node], {}), {}) and not (_is_whole(node) and _is_whole(*service.layers)):
                yield file

    def _having(self, name: str) -> Iterator[tuple[str, Node]]:
        for file, source in self._files.items():
            with contextlib.suppress(AdvisorError):
                if f"{name}:" in source.text and (first := next(documents(source), None)):
                    yield from [(file, service)] if (service := first.root["services"][name]) else []

    @functools.cached_property
    def _files(self) -> dict[str, Source]:
        found, own = dict[str, Source](), self._source.path
        for path in sorted(itertools.islice(self._source.folder.glob("*.y*ml"), _MOST_NEIGHBOURS)) if own else ():
            with contextlib.suppress(AdvisorError):
                found |= {path.name: Source.open(path)} if path != own and path.is_file() else {}
        return found
