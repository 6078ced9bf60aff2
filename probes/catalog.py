"""The card catalog: figures for a card that is not here, or that could not be measured."""

import difflib
import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.kernels.gpu import Backend, Gpu
from gpu_advisor.kernels.sizes import GIB, MIB
from gpu_advisor.probes import names
from gpu_advisor.probes.profile import Basis, Device, Figure, Host, Profile, Rate, Vram

MOST_CARDS = 64
_ASSUMED_RAM = 64 * GIB
_COPY_SHARE = 0.8
"""Of a bus's or a link's paper rate: an H100 copies at 84% of its PCIe's."""
_ARITHMETIC: tuple[Rate, ...] = ("fp32", "fp16", "dp4a", "matrix")
_MOST_NEAR = 6

Row = dict[str, str]


@dataclass(frozen=True)
class Card:
    """A row of cards.toml, which explains the columns."""

    row: Row

    @property
    def name(self) -> str:
        return self.row["name"]

    @property
    def arch(self) -> str:
        return self.row["arch"]

    @property
    def aliases(self) -> list[str]:
        return self.row["aliases"].split(", ") if self.row["aliases"] else []

    @property
    def pci_ids(self) -> set[str]:
        """Each is device:revision, with no revision where any will do."""
        groups = (group.partition(":") for group in self.row["pci"].split())
        return {f"{device}:{revision}" for device, _, revisions in groups for revision in revisions.split(",")}

    @property
    def integrated(self) -> bool:
        return self.row["bus"] == "host"

    @property
    def box_bytes(self) -> int:
        return int(self.row["gb"]) * GIB

    @property
    def memory_bytes(self) -> int:
        return int(self.row["mib"]) * MIB

    def in_host(self, ram_bytes: int) -> "Card":
        """An integrated GPU keeps its share of the host's memory."""
        if not self.integrated or ram_bytes == self.box_bytes:
            return self
        mib = max(1, int(self.row["mib"]) * ram_bytes // self.box_bytes)
        return Card(self.row | {"mib": str(mib), "memory": "share"})

    def gpu(self, index: int = 0) -> Gpu:
        backend: Backend = "cuda" if self.arch.startswith("sm_") else "hip"
        units, cache = int(self.row["units"]), round(float(self.row["cache"]) * MIB)
        return Gpu(self.name, self.arch, backend, units, cache, self.memory_bytes, index, integrated=self.integrated)

    def device(self, index: int = 0, peers: int = 1) -> Device:
        """The card as it is when idle, beside `peers` others of its kind."""
        total, reserved = self.memory_bytes, int(self.row["reserved"] or self._design["reserved"]) * MIB
        basis = "assumed" if reserved and not self.row["reserved"] else _source(self.row["memory"])[0]
        return Device(
            gpu=self.gpu(index),
            index=index,
            local=False,
            vram=Vram(total_bytes=total, reserved_bytes=reserved, free_bytes=total - reserved, basis=basis),
            context=self._overrides().get("context"),
            rates=self.rates(),
            fabric=self._fabric(peers),
        )

    def operations(self) -> dict[Rate, int]:
        """What one unit does in a clock."""
        return {rate: int(self._design[rate]) for rate in _ARITHMETIC if self._design[rate]}

    def rates(self) -> dict[Rate, Figure]:
        units, mhz = int(self.row["units"]), int(self.row["mhz"])
        (basis, design), (_, specs) = _source(self._design["source"]), _source(self.row["specs"])
        rates = {
            rate: Figure(
                value=units * count * mhz * 1e6,
                basis=basis,
                source=f"{units} units x {count} operations x {mhz} MHz: {design}; {specs}",
            )
            for rate, count in self.operations().items()
        }
        rates["read"] = self._reached(float(self.row["gb_s"]), float(self._design["read"]))
        # Within one memory, a copy reads and writes it.
        bus = float(self.row["gb_s"]) / 2 if self.integrated else _tables()["buses"][self.row["bus"]]
        rates["to_device"] = rates["to_host"] = self._reached(bus, _COPY_SHARE)
        return rates | {rate: figure for rate, figure in self._overrides().items() if rate != "context"}

    @property
    def _design(self) -> Row:
        return _designs()[self.row["design"]]

    def _fabric(self, peers: int) -> Figure | None:
        """A switch gives its whole rate to any peer. A mesh has a link for each."""
        links, _, gb_s = self.row["link"].rpartition("x")
        return self._reached(float(gb_s) * min(max(peers, 1), int(links or 1)), _COPY_SHARE) if gb_s else None

    def _reached(self, paper_gb_s: float, share: float) -> Figure:
        source = f"{share:.0%} of {paper_gb_s:g} GB/s: {_source(self.row['specs'])[1]}"
        return Figure(value=share * paper_gb_s * 1e9, basis="assumed", source=source)

    def _overrides(self) -> dict[Any, Figure]:
        if not (override := _tables()["overrides"].get(self.name)):
            return {}
        basis, source = _source(override["source"])
        return {key: Figure(value=value, basis=basis, source=source) for key, value in override["figures"].items()}


@functools.cache
def _tables() -> dict[str, Any]:
    # importlib.resources would take three times as long to start as the catalog takes to load.
    return tomli.loads(Path(__file__).with_name("cards.toml").read_text("utf-8"))


def _rows(table: str) -> Iterator[Row]:
    header, *rows = ([cell.strip() for cell in line.split("|")] for line in _tables()[table].splitlines() if line)
    return (dict(itertools.zip_longest(header, row, fillvalue="")) for row in rows)


@functools.cache
def _designs() -> dict[str, Row]:
    return {row["design"]: row for row in _rows("designs")}


def _source(keys: str) -> tuple[Basis, str]:
    """The first one's basis, and the words of all."""
    sources = [_tables()["sources"][key] for key in keys.split("+")]
    return sources[0][0], "; ".join(words for _, words in sources)


@functools.cache
def cards() -> tuple[Card, ...]:
    return tuple(map(Card, _rows("cards")))


@functools.cache
def _families() -> dict[str, list[tuple[Card, set[str]]]]:
    """For each model, its variants with all that is true of each."""
    families: dict[str, list[tuple[Card, set[str]]]] = {}
    for card in cards():
        parsed = [names.parse(name) for name in (card.name, *card.aliases)]
        details = {f"{card.row['gb']}gb", "nvidia" if card.arch.startswith("sm_") else "amd"}.union(
            *(name.details for name in parsed)
        )
        if any(detail.startswith("sxm") for detail in details):
            details.add("sxm")
        elif "oam" not in details:
            details.add("pcie")
        for model in dict.fromkeys(name.model for name in parsed):
            families.setdefault(model, []).append((card, details))
    return families


def lookup(name: str, pci_id: str = "", memory_bytes: int | None = None) -> Card | None:
    """`pci_id` is device:revision. Drivers give some variants one name, and `memory_bytes` tells those apart."""
    wanted, ids = names.parse(name), {pci_id, f"{pci_id.partition(':')[0]}:"}
    found = [card for card in cards() if ids & card.pci_ids] if pci_id else []
    found = found or [card for card, details in _families().get(wanted.model, ()) if wanted.details <= details]
    return min(found, key=lambda card: abs(card.memory_bytes - memory_bytes) if memory_bytes else 0, default=None)


def kin(gpu: Gpu) -> Card | None:
    """The card whose design is most like this one's, if its maker is known."""

    def likeness(card: Card) -> tuple[bool, ...]:
        same_market = ("GeForce" in card.name) == ("GeForce" in gpu.name)
        return card.arch == gpu.arch, card.arch[:-1] == gpu.arch[:-1], same_market

    def abilities(gpu: Gpu) -> tuple[str, bool]:
        return gpu.family, gpu.has_dp4a

    return max((card for card in cards() if abilities(card.gpu()) == abilities(gpu)), key=likeness, default=None)


def _near(name: str) -> list[Card]:
    """The variants of this model, then the models that hold it or that it holds, then those spelt like it."""
    model, families = names.parse(name).model, _families()
    related = [key for key in families if model and (model in key or key in model)]
    related.sort(key=lambda key: abs(len(key) - len(model)))
    keys = [model, *related, *difflib.get_close_matches(model, families, n=_MOST_NEAR)]
    return [*{card.name: card for key in keys for card, _ in families.get(key, ())}.values()][:_MOST_NEAR]


def _card_named(name: str) -> Card:
    if card := lookup(name):
        return card
    near = ", ".join(card.name for card in _near(name))
    raise AdvisorError(
        f"the catalog has no card named {name.strip()!r}{f' (the nearest: {near})' if near else ''}: "
        'name a similar one, as in --gpu "RTX 4090", and give its memory with --vram'
    )


def _cards_named(text: str) -> list[Card]:
    chosen: list[Card] = []
    for count, name in names.listed(text):
        card = _card_named(name)
        chosen += [card] * count * _tables()["gpus_on_board"].get(card.name, 1)
    if not 1 <= len(chosen) <= MOST_CARDS:
        raise AdvisorError(f"--gpu names {len(chosen)} cards; give from 1 to {MOST_CARDS}")
    return chosen


def machine_named(text: str, ram_bytes: int | None = None) -> Profile:
    """From "2x RTX 3090" or "RTX 4090 + P40": the cards and a host.

    An integrated GPU brings its own host, so "2x GB10" is two machines.
    """
    chosen, nodes = _cards_named(text), 1
    owners = [card for card in chosen if card.integrated]
    if owners and chosen.count(owners[0]) == len(chosen):
        chosen, nodes = owners[:1], len(owners)
    elif len(owners) > 1:
        raise AdvisorError(
            f"--gpu names {len(owners)} integrated GPUs, and a machine has one: name one machine's cards"
        )
    ram = ram_bytes or (owners[0].box_bytes if owners else _ASSUMED_RAM)
    host = Host(total_bytes=ram, free_bytes=ram, basis="assumed", read=owners[0].rates()["read"] if owners else None)
    makers = [card.gpu().backend for card in chosen]  # each driver numbers its own cards from 0
    indices = (makers[:place].count(maker) for place, maker in enumerate(makers))
    devices = (card.in_host(ram).device(n, chosen.count(card) - 1) for n, card in zip(indices, chosen, strict=True))
    return Profile(devices=tuple(devices), host=host, nodes=nodes)
