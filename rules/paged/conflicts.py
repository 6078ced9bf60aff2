"""Flags that an engine refuses together, or apart."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpu_advisor.rules.engine import Problem
from gpu_advisor.rules.paged.settings import Settings
from gpu_advisor.rules.proposals import flag, remedy


class Pair(NamedTuple):
    first: str
    second: str
    """A flag, or one key of its JSON value after a dot."""
    needed: bool = False
    """The first needs the second. Otherwise they exclude each other."""
    since: str | None = None
    before: str | None = None


def _is_set(settings: Settings, name: str) -> bool:
    key, _, inner = name.partition(".")
    if inner:
        return key in settings.given and settings.table(key).get(inner) is not None
    return bool(word := settings.word(key)) and not (word and word.known and word.text in ("off", "", "None"))


def conflicts(settings: Settings, pairs: Iterable[Pair]) -> Iterator[Problem]:
    for first, second, needed, since, before in pairs:
        if first not in settings.given or not _is_set(settings, first) or not settings.version.within(since, before):
            continue
        span, without = settings.given[first].flag.span, remedy(flag(f"--{first}", None), gives_up=f"--{first}")
        if needed and not _is_set(settings, second) and not settings.is_open:
            is_switch = settings.has(second) and not settings.known[f"--{second}"].flag.takes
            remedies = (remedy(flag(f"--{second}", True)),) * is_switch + (without,)
            yield Problem("error", f"--{first} needs --{second}", "add that, or remove this", span, remedies=remedies)
        elif not needed and _is_set(settings, second):
            yield Problem(
                "error", f"--{first} and --{second} exclude each other", "keep one", span, remedies=(without,)
            )


def node_problems(settings: Settings, address_key: str) -> Iterator[Problem]:
    """For a server that is started once on each node, with a rank."""
    nodes, rank = settings.integer("nnodes", 1), settings.word("node-rank")
    if rank and rank.known and "nnodes" not in settings.hidden and not 0 <= settings.integer("node-rank", 0, 0) < nodes:
        message = f"--node-rank counts from 0, and there {f'are {nodes} nodes' if nodes > 1 else 'is one node'}"
        yield Problem("error" if nodes > 1 else "warning", message, "correct it, or --nnodes", rank.span)
    if nodes > 1 and not settings.word(address_key) and not settings.is_open:
        message = f"each of the {nodes} nodes looks for the first one on its own loopback address, and waits"
        yield Problem("warning", message, f"give --{address_key} on every node", settings.span("nnodes"))
