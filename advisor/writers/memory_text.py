"""Where the memory goes: as a bar for each card, or as a table."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpu_advisor.kernels.sizes import GIB, MIB, show_bytes
from gpu_advisor.plan import Plan
from gpu_advisor.rules.assessment import DeviceMemory, Memory
from gpu_advisor.writers.terminal import columns, labelled, painted, paragraph, table

PARTS = {"weights": "weights", "kv": "KV", "recurrent": "state", "compute": "buffers", "overhead": "overhead"}
"""From their names in the JSON."""
_MARKS = {"weights": "#", "KV": "=", "state": "%", "other": "+"}
_MOST_BARS = 3


class Alike(NamedTuple):
    """Cards that hold the same."""

    label: str
    cards: int
    memory: DeviceMemory

    @property
    def sizes(self) -> dict[str, int]:
        return {part: getattr(self.memory, f"{part}_bytes") for part in PARTS}


def alike(devices: Sequence[DeviceMemory]) -> list[Alike]:
    indices: dict[DeviceMemory, list[int]] = {}
    for device in devices:
        indices.setdefault(device.model_copy(update={"index": 0}), []).append(device.index)
    nodes: dict[tuple[DeviceMemory, tuple[int, ...]], list[int]] = {}
    for device, cards in indices.items():
        nodes.setdefault((device.model_copy(update={"node": 0}), tuple(cards)), []).append(device.node)
    several = any(device.node for device in devices)
    return [
        Alike(f"node {runs(on)} " * several + f"GPU {runs(cards)}", len(on) * len(cards), device)
        for (device, cards), on in nodes.items()
    ]


def runs(numbers: Sequence[int]) -> str:
    """Such as 0-3,6."""
    groups = itertools.groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])
    spans = ([number for _, number in group] for _, group in groups)
    return ",".join(f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans)


def cached(memory: Memory) -> str:
    low, high = memory.kv_tokens_range or (0, 0)
    return f"{memory.kv_tokens:,} cached tokens" + f" ({low:,} to {high:,})" * (low != high)


def host_use(plan: Plan) -> str:
    host, each = plan.profile.host, "Each" if plan.profile.nodes > 1 else "The"
    whose = "an assumed" if host.guessed else "its"
    return f"{each} host holds {show_bytes(plan.memory.host_bytes)} of {whose} {show_bytes(host.total_bytes)}."


def holders(plan: Plan) -> str:
    named = [
        f"{holder.name} ({show_bytes(holder.bytes) if holder.bytes else 'size unknown'})"
        for device in plan.profile.devices
        for holder in device.vram.holders
    ]
    return f"Already on the cards: {', '.join(named)}; --assume-idle leaves them out." if named else ""


def memory_bars(plan: Plan) -> Iterator[str]:
    """Of many unlike cards, the fullest stand for the rest."""
    memory, groups = plan.memory, alike(plan.memory.devices)
    yield labelled("Memory", f"in GiB, for {cached(memory)} ({memory.basis})")
    by_room = sorted(groups, key=lambda group: group.memory.free_bytes)
    shown, rest = (groups, []) if len(groups) <= _MOST_BARS else (by_room[: _MOST_BARS - 1], by_room[_MOST_BARS - 1 :])
    yield from _bars(shown)
    if rest:
        count, least = sum(group.cards for group in rest), rest[0].memory.free_bytes
        yield paragraph(f"and {count} more cards, of which the fullest has {_left(least)}", "  ")
    totals = {part: sum(_marked(group)[part] * group.cards for group in groups) for part in _MARKS}
    key = "".join(f"  {painted(_MARKS[part], part)} {part} {_gib(size)}" for part, size in totals.items() if size)
    yield f"{'  in all:' * (len(memory.devices) > 1)}{key}  (host {_gib(memory.host_bytes)})"


def _gib(count: int) -> str:
    return f"{count / GIB:,.{2 if count < GIB else 1 if count < 100 * GIB else 0}f}"


def _left(free_bytes: int) -> str:
    return f"{_gib(abs(free_bytes))} {'too little' if free_bytes < 0 else 'left'}"


def _marked(group: Alike) -> dict[str, int]:
    weights, kv, state, *others = group.sizes.values()
    return dict(zip(_MARKS, (weights, kv, state, sum(others)), strict=True))


def _bars(groups: Sequence[Alike]) -> Iterator[str]:
    ends = [
        f"{_left(one.free_bytes)}, of {_gib(one.available_bytes)} {one.available_basis}"
        for one in (group.memory for group in groups)
    ]
    margin = max((len(group.label) for group in groups), default=0)
    width = max(10, columns() - margin - max(map(len, ends), default=0) - 6)
    for group, end in zip(groups, ends, strict=True):
        yield f"  {group.label:{margin}} [{_bar(group, width)}] {end}"


def _bar(group: Alike, width: int) -> str:
    """The brackets hold what is free on the card. On one that is too small, they hold the need, and ! what is over."""
    memory = group.memory
    scale = width / max(memory.available_bytes, memory.total_bytes, 1)
    room = min(width - (memory.free_bytes < 0), round(memory.available_bytes * scale))
    edges = [0, *(min(room, round(size * scale)) for size in itertools.accumulate(_marked(group).values()))]
    spans = zip(_MARKS, itertools.pairwise(edges), strict=True)
    bar = "".join(painted(_MARKS[part] * (end - start), part) for part, (start, end) in spans if end > start)
    return bar + (painted("!" * (width - room), "error") if memory.free_bytes < 0 else "." * (width - edges[-1]))


def memory_table(plan: Plan) -> list[str]:
    memory = plan.memory
    rows = [["GPU", *PARTS.values(), "total", "within", "left"]]
    for group in alike(memory.devices):
        sizes = (*group.sizes.values(), group.memory.total_bytes, group.memory.error_bytes, group.memory.free_bytes)
        rows.append([group.label.replace(" GPU", ":").removeprefix("GPU "), *(f"{size / MIB:,.0f}" for size in sizes)])
    title = f"Memory in MiB ({memory.basis}), for {cached(memory)}"
    if memory.devices:
        free, overhead = ({getattr(d, f"{part}_basis") for d in memory.devices} for part in ("available", "overhead"))
        title += f"; free memory {' or '.join(sorted(free))}, overhead {' or '.join(sorted(overhead))}"
    lines = table(rows, ">" * 9) if memory.devices else []
    return [paragraph(title), *lines, paragraph(host_use(plan), "  ")]
