"""Which models llama-swap lets run together, by its groups or its matrix."""

import re
from collections.abc import Collection

from gpu_advisor.readers.configs import faults
from gpu_advisor.readers.configs.together import AllOf, OneOf, Sets
from gpu_advisor.readers.configs.trees.node import Node
from gpu_advisor.rules.assessment import Finding

_TOKEN = re.compile(r"\+?[\w.-]+|\S")
_MOST_NESTED = 40


def sets_of(root: Node, models: Collection[str], findings: list[Finding]) -> Sets:
    router = root.at("routing.router")
    groups, matrix = root["groups"], root["matrix"]
    ways = [node for node in (groups, matrix, router) if node.entries]
    if len(ways) > 1:
        message = "only one of groups, matrix and routing.router may be given"
        findings.append(faults.config_refused(message, "keep one", ways[1].span))
    if ways == [router]:
        groups, matrix = (router["settings"][key] for key in ("groups", "matrix"))
    if matrix.entries and (ways != [router] or router["use"].text == "matrix"):
        return _Matrix(matrix, models, findings).sets()
    return _by_groups(groups, models, findings)


def _by_groups(groups: Node, models: Collection[str], findings: list[Finding]) -> Sets:
    """Loading an exclusive group unloads the others, but loading one that is not exclusive unloads nothing."""
    staying, exclusive, placed = list[Sets](), list[Sets](), set[str]()
    for _, group in groups.entries.values():
        members = group["members"].items
        for member in members:
            if member.text in placed:
                findings.append(
                    faults.config_refused("a model may be in one group only", "remove it here", member.span)
                )
            placed.add(member.text)
        swaps, excludes = (not group[key] or group[key].is_true for key in ("swap", "exclusive"))
        running = (OneOf if swaps else AllOf)([member.text for member in members])
        (exclusive if excludes and not group["persistent"].is_true else staying).append(running)
    return AllOf([*staying, OneOf([*exclusive, *(name for name in models if name not in placed)])])


class _Refused(Exception):
    pass


class _Matrix:
    """Each set is an expression of models, & and |, brackets, and +set."""

    def __init__(self, matrix: Node, models: Collection[str], findings: list[Finding]) -> None:
        self._matrix, self._models, self._findings = matrix, models, findings
        self._done: dict[str, tuple[Sets, int]] = {}
        self._deepest = 0

    def sets(self) -> Sets:
        return OneOf([self._named(name, 0) for name in self._matrix["sets"].entries])

    def _named(self, name: str, depth: int) -> Sets:
        if name not in self._done:
            node, outer, self._deepest = self._matrix["sets"][name], self._deepest, depth
            self._done[name] = AllOf([]), _MOST_NESTED  # so that a set which uses itself is too deep
            tokens = _TOKEN.findall(node.traced.chars)[::-1]
            try:
                sets = self._either(tokens, depth)
                if tokens:
                    raise _Refused(f"has a stray {tokens[-1][:63]}")
                self._done[name] = sets, self._deepest - depth
            except _Refused as why:
                self._findings.append(faults.config_refused(f"this set {why}", "correct it", node.span))
                self._done[name] = AllOf([]), 0
            self._deepest = outer
        sets, own_depth = self._done[name]
        self._reach(depth + own_depth)
        return sets

    def _reach(self, depth: int) -> None:
        self._deepest = max(self._deepest, depth)
        if depth > _MOST_NESTED:
            raise _Refused(f"uses itself, or is nested over {_MOST_NESTED} deep")

    def _either(self, tokens: list[str], depth: int) -> Sets:
        self._reach(depth)
        choices = [[self._term(tokens, depth)]]
        while tokens and tokens[-1] in "&|":
            if tokens.pop() == "|":
                choices.append([])
            choices[-1].append(self._term(tokens, depth))
        return OneOf([AllOf(parts) for parts in choices])

    def _term(self, tokens: list[str], depth: int) -> Sets:
        token = tokens.pop() if tokens else ""
        if token == "(":
            inner = self._either(tokens, depth + 1)
            if not tokens or tokens.pop() != ")":
                raise _Refused("leaves a bracket open")
            return inner
        if token.startswith("+") and token[1:] in self._matrix["sets"]:
            self._reach(depth + 1)
            return self._named(token[1:], depth + 1)
        if (model := self._matrix["vars"][token].text or token) not in self._models:
            raise _Refused(f"names {token[:63]}, which is no model or set" if token else "ends too soon")
        return model
