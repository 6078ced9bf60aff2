"""Which of a file's servers may run at the same time."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from gpu_advisor.readers.configs.config import Server

Sets: TypeAlias = "str | AllOf | OneOf"
"""A server's name, or several sets."""


@dataclass(frozen=True, eq=False)
class _Parts:
    parts: Sequence[Sets]

    @functools.cached_property
    def having(self) -> dict[str, list[Sets]]:
        """By name, the parts that have it."""
        found: dict[str, list[Sets]] = {}
        for part in self.parts:
            for name in _names(part):
                found.setdefault(name, []).append(part)
        return found


class AllOf(_Parts):
    pass


class OneOf(_Parts):
    pass


def _names(sets: Sets) -> Iterable[str]:
    return [sets] if isinstance(sets, str) else sets.having


def sets_of(servers: Sequence[Server]) -> Sets:
    """As their own groups have them."""
    groups: dict[str, list[Sets]] = {}
    for server in servers:
        groups.setdefault(server.group or server.name, []).append(server.name)
    return OneOf([AllOf(names) for names in groups.values()])


def grouped(servers: Sequence[Server], sets: Sets) -> tuple[Server, ...]:
    """A server that is in no set runs alone."""
    chooser = _Chooser(sets)
    present = [server.name for server in servers if server.name in _names(sets)]
    if set(present) <= chooser.heaviest(dict.fromkeys(present, 1)).keys():
        return tuple(replace(one, group="together" if one.name in _names(sets) else None) for one in servers)
    return tuple(replace(one, group=None, company=functools.partial(chooser.company, one.name)) for one in servers)


class _Chooser:
    """Takes the heaviest of each choice, so that the sets, which multiply, are never listed."""

    def __init__(self, sets: Sets) -> None:
        self._sets = sets
        self._weights: Mapping[str, int] = {}
        self._chosen: dict[tuple[int, str | None], dict[str, int]] = {}

    def company(self, name: str, weights: Mapping[str, int]) -> list[str]:
        found = self.heaviest(weights, name) if name in _names(self._sets) else {}
        return [other for other in found if other != name]

    def heaviest(self, weights: Mapping[str, int], having: str | None = None) -> dict[str, int]:
        if weights is not self._weights:
            self._weights, self._chosen = weights, {}
        return self._choose(self._sets, having)

    def _choose(self, sets: Sets, name: str | None) -> dict[str, int]:
        if isinstance(sets, str):
            return {sets: self._weights[sets]} if sets in self._weights else {}
        holders = sets.having.get(name, []) if name else []
        key = (id(sets), name if holders else None)
        if key not in self._chosen:
            if isinstance(sets, OneOf):
                choices = (self._choose(part, key[1]) for part in holders or sets.parts)
                self._chosen[key] = max(choices, key=lambda choice: sum(choice.values()), default={})
            else:
                parts = (self._choose(part, name if part in holders[:1] else None) for part in sets.parts)
                self._chosen[key] = {other: weight for part in parts for other, weight in part.items()}
        return self._chosen[key]
