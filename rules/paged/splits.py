"""Why a model cannot be spread over the cards as asked, and the ways in which it can."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpu_advisor.rules import containers
from gpu_advisor.rules.engine import Problem
from gpu_advisor.rules.paged import divisibility
from gpu_advisor.rules.paged.parallel import Parallel
from gpu_advisor.rules.paged.problems import refusal, setting
from gpu_advisor.rules.paged.server import Setup
from gpu_advisor.rules.proposals import Remedy, container, flag, remedy

_MOST_TENSOR = 16


class Keys(NamedTuple):
    """An engine's flags for the sizes."""

    tensor: str
    pipeline: str
    replicas: str


class Fault(NamedTuple):
    """One that only one engine finds. Removing the flag puts it right."""

    message: str
    key: str
    gives_up: str


def split_problems(setup: Setup, keys: Keys, own: Sequence[Fault], whole_experts: Remedy) -> Iterator[Problem]:
    parallel, settings = setup.parallel, setup.settings
    span = settings.span(*keys)
    for fault in divisibility.faults(setup.census, parallel)[:1]:
        sizes = ", ".join(map(str, _sizes(setup)))
        fix = f"tensor parallelism of {sizes} works, and a pipeline takes any number of cards"
        experts = "an expert" in fault
        remedies = [whole_experts] * experts + _layouts(setup, keys)
        yield refusal(fault, fix + "; or deal out whole experts" * experts, span, *remedies)
    for message, key, gives_up in own:
        yield refusal(
            message, f"change or remove --{key}", settings.span(key) or span, setting(f"--{key}", None, gives_up)
        )
    if 0 < (seen := len(setup.visible)) < (needed := parallel.ranks_per_node):
        sizes = f" ({parallel.tensor} x {parallel.pipeline} x {parallel.replicas})" * (needed != parallel.tensor)
        confined = containers.gpus_given(settings.launch) == seen
        message = f"{needed} ranks{sizes * (parallel.nodes == 1)} need a card each, "
        message += f"and the container is given {seen}" if confined else f"and the server sees {seen}"
        more = f"give it {needed}" if confined else "add nodes with --nnodes"
        remedies = [remedy(container("gpus", needed))] * confined + _layouts(setup, keys)
        yield refusal(message, f"lower the parallel sizes, or {more}", span, *remedies)


def _sizes(setup: Setup) -> list[int]:
    return [n for n in range(1, _MOST_TENSOR + 1) if not divisibility.faults(setup.census, Parallel(n, expert_ranks=n))]


def _layouts(setup: Setup, keys: Keys) -> list[Remedy]:
    """On as many of the cards asked for as there are, the widest tensor group first."""
    old = setup.parallel
    cards = min(old.ranks, len(setup.visible) * old.nodes)
    replicas = max(1, min(old.replicas, cards // (old.tensor * old.pipeline)))
    each, found = cards // replicas, []
    for tensor in sorted((n for n in _sizes(setup) if n <= each), key=lambda n: (each % n > 0, -n)):
        sizes = zip(keys, old[:3], (tensor, each // tensor, replicas), strict=True)
        changes = [flag(f"--{key}", new) for key, size, new in sizes if new != size]
        found.append(remedy(*changes, gives_up="some of the model's copies" * (replicas < old.replicas)))
    return found
