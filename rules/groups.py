"""Servers that run at the same time on one machine. Each finds what those before it have left."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gpu_advisor.kernels.sizes import show_bytes
from gpu_advisor.probes.profile import Device, Profile
from gpu_advisor.rules import builds
from gpu_advisor.rules.assessment import Assessment, Finding, by_severity
from gpu_advisor.rules.engine import CARD_CODES
from gpu_advisor.rules.engines import engine_named
from gpu_advisor.rules.launch import Launch, Word
from gpu_advisor.rules.model import Model
from gpu_advisor.rules.unknowns import UNKNOWN_CODES, common, doubted
from gpu_advisor.rules.workload import Workload

EXPLANATIONS = {
    "shared-gpu": "Servers of one file run on the same card at the same time, so this one finds only what the others "
    "leave.\n\nThey are taken to start in the file's order. vLLM's --gpu-memory-utilization is a share of the whole "
    "card, so the shares of the servers on it must add up to less than 1; from 0.34 a later one shrinks instead.\n\n"
    "Source: vLLM's v1/worker/gpu_worker.py and llama.cpp's --fit, which read the card's free memory as they start.",
    "no-such-gpu": "The container asks for a card by an id that the machine lacks, and is not created.\n\n"
    "Source: the NVIDIA Container Toolkit, which stops with `unknown device`.",
    "port-taken": "Two servers that run at the same time ask for one port of the machine. The later one stops with "
    "`Address already in use` or, in a container, `port is already allocated`.\n\nSource: bind(2), EADDRINUSE.",
}
_UNSIZED = (*UNKNOWN_CODES, "not-modelled", "unknown-architecture")
_MOST_NAMED = 3
_EVERY_ADDRESS = {"", "0.0.0.0", "::", "[::]"}

Card = tuple[str, int]
"""Its name, and its number in the machine."""


class Placed(NamedTuple):
    profile: Profile
    """The machine as the server sees it when it starts."""
    assessment: Assessment
    cards: tuple[Card, ...]
    """The machine's own, for each of the assessment's devices on the first node."""


@dataclass
class _Use:
    """Of one card."""

    names: list[str] = field(default_factory=list)
    held: int = 0
    error: int = 0
    unsized: str | None = None
    """A server on it whose need is not known."""


class Group:
    def __init__(self, assess: Callable[[Model, Profile, Launch, Workload], Assessment]) -> None:
        self._assess = assess
        self._uses: dict[Card, _Use] = {}
        self._host_bytes = 0
        self._listening: list[tuple[str, Callable[[], list[tuple[str, Word]]]]] = []

    def joined(self, groups: Iterable["Group"]) -> "Group":
        """As if all their servers were running. Their ports are left to whatever starts them."""
        for group in groups:
            self._host_bytes += group._host_bytes
            for card, use in group._uses.items():
                self._take(card, use)
        return self

    @property
    def held_bytes(self) -> int:
        return sum(use.held for use in self._uses.values())

    def start(self, name: str, model: Model, machine: Profile, launch: Launch, workload: Workload) -> Placed:
        cards = _given(machine, launch)
        profile = self._left(machine, cards)
        assessment = self._assess(model, profile, launch, workload)
        physical = {(seen.gpu.name, seen.index): _card(real) for seen, real in zip(profile.devices, cards, strict=True)}
        own = [(physical[held.name, held.index], held) for held in assessment.memory.devices if not held.node]
        shared = {card: self._uses[card] for card, _ in own if card in self._uses}
        findings = list(assessment.findings)
        if shared:
            # The others' own errors could take this one to the other side of the line.
            short = any(one.code in CARD_CODES and one.severity == "error" for one in findings)
            other = self._assess(model, self._left(machine, cards, -1 if short else 1), launch, workload).findings
            close = short != any(one.code in CARD_CODES and one.severity == "error" for one in other)
            findings = [doubted(one) if close and short and one.code in CARD_CODES else one for one in findings]
            findings += [_sharing(card, use, close=close) for card, use in shared.items()]
        findings = [*_missing(machine, launch), *self._clashes(name, model, profile, launch), *findings]
        if not any(one.code in CARD_CODES and one.severity == "error" for one in findings):
            open_ended = any(one.code in _UNSIZED for one in findings)
            for card, held in own:
                error = held.total_bytes if open_ended else held.error_bytes
                self._take(card, _Use([name], held.total_bytes, error, name if open_ended else None))
            self._host_bytes += assessment.memory.host_bytes - assessment.memory.host_mapped_bytes
        return Placed(
            profile, assessment.model_copy(update={"findings": by_severity(findings)}), tuple(card for card, _ in own)
        )

    def start_unsized(
        self, name: str, stand_ins: Sequence[Model], machine: Profile, launch: Launch, workload: Workload
    ) -> list[Finding]:
        """For a model that cannot be read: what is found alike for models that have nothing in common."""
        cards = _given(machine, launch)
        profile = self._left(machine, cards)
        assessments = [self._assess(model, profile, launch, workload) for model in stand_ins]
        used = {(held.name, held.index) for held in assessments[0].memory.devices}
        for seen, real in zip(profile.devices, cards, strict=True):
            if _card(seen) in used:
                self._take(_card(real), _Use([name], unsized=name))
        found = common(assessment.findings for assessment in assessments)
        return [*_missing(machine, launch), *self._clashes(name, stand_ins[0], profile, launch), *found]

    def _take(self, card: Card, more: _Use) -> None:
        use = self._uses.setdefault(card, _Use())
        use.names += more.names
        use.held, use.error, use.unsized = use.held + more.held, use.error + more.error, use.unsized or more.unsized

    def _left(self, machine: Profile, cards: Sequence[Device], errors: int = 0) -> Profile:
        """A container numbers its cards from 0."""
        narrowed, makers, devices = len(cards) < len(machine.devices), Counter[str](), []
        for card in cards:
            use, maker = self._uses.get(_card(card), _Use()), builds.native_backend(card)
            free = max(0, card.vram.free_bytes - max(0, use.held + errors * use.error))
            vram = card.vram.model_copy(update={"free_bytes": free})
            devices.append(card.model_copy(update={"vram": vram, "index": makers[maker] if narrowed else card.index}))
            makers[maker] += 1
        places = {machine.devices.index(card): place for place, card in enumerate(cards)} if machine.links else {}
        links = tuple(
            link.model_copy(update={"source": places[link.source], "target": places[link.target]})
            for link in machine.links
            if {link.source, link.target} <= places.keys()
        )
        host = machine.host.model_copy(update={"free_bytes": max(0, machine.host.free_bytes - self._host_bytes)})
        return machine.model_copy(update={"devices": tuple(devices), "links": links, "host": host})

    def _clashes(self, name: str, model: Model, profile: Profile, launch: Launch) -> Iterator[Finding]:
        ports = functools.cache(lambda: list(_ports(model, profile, launch)))  # a lone server's are never needed
        for address, port in ports() if self._listening else ():
            rivals = (
                rival
                for rival, taken in self._listening
                for at, other in taken()
                if other.text == port.text and (at == address or {at, address} & _EVERY_ADDRESS)
            )
            if rival := next(rivals, None):
                message = f"{rival} already has port {port.text}"
                yield Finding(code="port-taken", severity="error", message=message, fix="use another", span=port.span)
        self._listening.append((name, ports))


def _card(device: Device) -> Card:
    return device.gpu.name, device.index


def _ports(model: Model, profile: Profile, launch: Launch) -> Iterator[tuple[str, Word]]:
    """Those of the machine that it takes, each with its address."""
    enclosure, engine = launch.enclosure, engine_named(launch.engine)
    if enclosure and enclosure.is_container and not (enclosure.host_network and enclosure.host_network.value):
        for word in enclosure.published if enclosure.kind != "kubernetes" else ():
            address, _, port = word.text.rpartition(":")[0].rpartition(":")
            if word.known and port.isdecimal():
                yield address, word._replace(text=port)
    elif listener := engine.listener(engine.resolve(model, profile, launch)):
        host, bound = listener.host, listener.port
        if host.known and bound.known and bound.text.strip("0"):
            yield host.text.replace("localhost", "127.0.0.1"), bound


def _asked(launch: Launch) -> int | tuple[str, ...] | str | None:
    return launch.enclosure.gpus.value if launch.enclosure and launch.enclosure.gpus else None


def _with_id(machine: Profile, name: str) -> Device | None:
    return next((one for one in machine.devices if name in (str(one.index), one.uuid or None)), None)


def _given(machine: Profile, launch: Launch) -> list[Device]:
    """All of them, where it is the container's checks that must say what is wrong."""
    asked = _asked(launch)
    if isinstance(asked, tuple):
        chosen = {id(_with_id(machine, name)) for name in asked}
        cards = [device for device in machine.devices if id(device) in chosen]
        if len(cards) == len(set(asked)) or all(map(str.isdecimal, asked)):
            return cards or list(machine.devices)
        asked = len(asked)  # the catalog's cards have no UUIDs
    return list(machine.devices[: asked if isinstance(asked, int) and asked > 0 else None])


def _missing(machine: Profile, launch: Launch) -> Iterator[Finding]:
    asked = _asked(launch)
    for name in asked if isinstance(asked, tuple) else ():
        if name.isdecimal() and not _with_id(machine, name):
            assert launch.enclosure and launch.enclosure.gpus
            ids = ", ".join(str(device.index) for device in machine.devices)
            message, fix = f"the machine has no GPU {name}, only {ids}", "use one of those, or name all its cards"
            yield Finding(
                code="no-such-gpu", severity="error", message=message, fix=fix, span=launch.enclosure.gpus.span
            )


def _sharing(card: Card, use: _Use, *, close: bool) -> Finding:
    more = len(use.names) - _MOST_NAMED
    names = ", ".join(use.names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
    message = f"GPU {card[1]} ({card[0]}) is shared with {names}"
    if use.held:
        message += f", which hold{'s' * (len(use.names) == 1)} {show_bytes(use.held)} (within {show_bytes(use.error)})"
    if use.unsized:
        message, fix = f"{message}; what {use.unsized} needs is not known", f"settle the findings of {use.unsized}"
    else:
        fix = "leave more room between them, or move one to another card" if close else ""
    unsure = close or bool(use.unsized)
    return Finding(
        code="shared-gpu", severity="warning" if unsure else "note", message=message, fix=fix, uncertain=unsure
    )
