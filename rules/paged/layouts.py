"""The ways of spreading a model over the cards that are worth weighing."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from gpu_advisor.kernels.sizes import GIB, ceil_div
from gpu_advisor.probes.profile import Device
from gpu_advisor.rules import builds, hardware, margins
from gpu_advisor.rules.engine import Goal
from gpu_advisor.rules.launch import Launch
from gpu_advisor.rules.model import Attention, Model
from gpu_advisor.rules.paged import divisibility, kv_types, shards
from gpu_advisor.rules.paged.parallel import Parallel
from gpu_advisor.rules.paged.precision import natural_dtype

_ROUGH_RESERVE = 2 * GIB
"""Only to pass over layouts that cannot fit. Those that remain are assessed."""
_HOST_RESERVE = 8 * GIB
_ALIKE = 0.9
_OWN_TOKENIZERS = ("kimi_k2", "internlm2")


class Layout(NamedTuple):
    parallel: Parallel
    cards: Sequence[Device]
    """Of one node."""


def layouts(goal: Goal, *, least_sm: int, most_nodes: int, whole_experts: bool = False) -> list[Layout]:
    """The fewest cards that may be enough, copies of that, and then all cards as one."""
    cards = builds.native_cards(goal.profile, goal.build, {}) or list(goal.profile.devices[:1])
    cards = [card for card in cards if not 0 < card.gpu.sm < least_sm] or cards
    cards = [card for card in cards if not card.gpu.integrated] or cards
    cards = [card for card in cards if card.vram.free_bytes > _ROUGH_RESERVE] or cards
    cards.sort(key=lambda card: (-(card.vram.free_bytes // GIB), -card.rates["read"].value // 1e11))
    alike = sum(card.vram.free_bytes >= _ALIKE * cards[0].vram.free_bytes for card in cards)
    counts = sorted({*(2**n for n in range(len(cards).bit_length())), alike, len(cards)})
    sizes = [(count, 1) for count in counts] + [(len(cards), nodes) for nodes in range(2, most_nodes + 1)]
    spread = [_spread(goal, cards[:count], nodes, whole_experts=whole_experts) for count, nodes in sizes]
    census = shards.census(goal.model)
    every = [layout for layout in spread if not divisibility.faults(census, layout.parallel)] or spread[:1]
    fitting = [layout for layout in every if _may_fit(goal, layout)]
    if not fitting or goal.model.not_understood:
        return every[-1:]
    found, least = [fitting[0]], fitting[0].parallel
    copies = min(alike // least.ranks, goal.load.concurrency)
    if copies > 1 and not goal.model.experts:
        found.append(Layout(least._replace(replicas=copies), cards[: copies * least.ranks]))
    widest = max(fitting, key=lambda layout: layout.parallel.tensor)
    return found + [layout for layout in fitting[1:] if layout is widest or layout is fitting[-1]]


def _spread(goal: Goal, cards: Sequence[Device], nodes: int, *, whole_experts: bool) -> Layout:
    """As wide a tensor group as the model and the cards allow, within a node. The rest is a pipeline."""
    census, ranks = shards.census(goal.model), len(cards) * nodes
    for tensor in (size for size in range(len(cards), 1, -1) if len(cards) % size == 0):
        groups = [cards[first : first + tensor] for first in range(0, len(cards), tensor)]
        if any(group[-1].vram.free_bytes < _ALIKE * group[0].vram.free_bytes for group in groups):
            continue
        for dealt in (tensor,) if whole_experts and goal.model.experts else (1, tensor):
            parallel = Parallel(tensor, ranks // tensor, expert_ranks=tensor, expert_groups=dealt, nodes=nodes)
            whole = not (experts := goal.model.experts) or experts.count % dealt == 0
            if whole and not divisibility.faults(census, parallel):
                return _dealt(goal, Layout(parallel, cards))
    return _dealt(goal, Layout(Parallel(1, ranks, nodes=nodes), cards))


def _dealt(goal: Goal, layout: Layout) -> Layout:
    """Unequal cards get layers by their room, less what the embedding and the output take."""
    (parallel, cards), census = layout, shards.census(goal.model)
    if cards[-1].vram.free_bytes >= _ALIKE * cards[0].vram.free_bytes:
        return layout
    rooms = [
        max(1, card.vram.free_bytes - _ROUGH_RESERVE - (stage.bytes - stage.dense.bytes - stage.experts.bytes))
        for card, stage in zip(_stage_cards(layout), _stages(goal, layout), strict=True)
    ]
    spare = census.depth - len(rooms)
    ends = [round(spare * end / sum(rooms)) for end in itertools.accumulate(rooms, initial=0)]
    return Layout(parallel._replace(partition=tuple(1 + b - a for a, b in itertools.pairwise(ends))), cards)


def _stage_cards(layout: Layout) -> list[Device]:
    """The smallest of each stage."""
    tensor = layout.parallel.tensor
    return list(layout.cards[tensor - 1 :: tensor]) * layout.parallel.nodes


def _stages(goal: Goal, layout: Layout) -> Sequence[shards.Stage]:
    storage = shards.Storage(natural_dtype(goal.model, layout.cards[0].gpu))
    return shards.stages(shards.census(goal.model), layout.parallel, storage)


def _may_fit(goal: Goal, layout: Layout) -> bool:
    """With one request's cache in 16 bits."""
    context, plain = goal.load.context, kv_types.plain("f16")
    for card, stage in zip(_stage_cards(layout), _stages(goal, layout), strict=True):
        cache = sum(
            count * min(context, mixer.window or context) * kv_types.token_bytes(mixer, plain, layout.parallel)
            for layer, count in stage.layers
            if isinstance(mixer := layer.mixer, Attention)
        )
        if stage.bytes + cache + _ROUGH_RESERVE > card.vram.free_bytes:
            return False
    return True


def kept_free(device: Device) -> int:
    """An integrated card's memory is also the host's. And these engines believe the runtime about what is free."""
    return _HOST_RESERVE * device.gpu.integrated + margins.for_runtime_figure(device)


def sequences(goal: Goal, parallel: Parallel) -> int:
    """For each pool."""
    return ceil_div(goal.load.concurrency, parallel.pools)


def variables(goal: Goal, layout: Layout, partition_variable: str) -> dict[str, str]:
    found = {partition_variable: ",".join(map(str, layout.parallel.partition))} if layout.parallel.partition else {}
    return found | hardware.showing(goal.profile, layout.cards)


def words(flags: Mapping[str, object]) -> Iterator[str]:
    """True stands for a switch, and False or None for a flag that is left out."""
    for name, value in flags.items():
        if value is not None and value is not False:
            yield from [f"--{name}"] if value is True else [f"--{name}", str(value)]


def needs_remote_code(model: Model) -> bool:
    return model.model_type in _OWN_TOKENIZERS


def model_name(goal: Goal) -> str:
    return goal.model.path or goal.model.name


def other_nodes(launch: Launch, *extra: str) -> list[Launch]:
    """The first node's command with another --node-rank."""
    argv = launch.words
    if "--nnodes" not in argv or "--node-rank" not in argv:
        return []
    at, nodes = argv.index("--node-rank") + 1, int(argv[argv.index("--nnodes") + 1])
    commands = ([*argv[:at], str(rank), *argv[at + 1 :], *extra] for rank in range(1, nodes))
    return [Launch.of(launch.engine, command, launch.environment, launch.build) for command in commands]
