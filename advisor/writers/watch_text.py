"""The lines of `probe --watch`. They scroll, so that a change can be seen beside what came before."""

from collections.abc import Iterator

from gpu_advisor.kernels.sizes import MIB
from gpu_advisor.probes.samples import CardSample, Sample
from gpu_advisor.writers.terminal import columns, paragraph, printable

_ROW = "{:>8}  {:>3}  {:>9}  {:>9}  {:>7}  {:>9}  {:>8}  {}"
HEADING = _ROW.format("seconds", "GPU", "driver", "runtime", "gap", "trusted", "change", "held by")


def opening(sample: Sample) -> Iterator[str]:
    for number, card in enumerate(sample.cards):
        basis = "as the probe's fill test found" if card.checked else "which no fill test has checked"
        trust = f"the {card.trusted}'s figure is trusted, {basis}" if card.trusted else "it has no figure"
        yield paragraph(f"{card.name}{f' at {card.pci}' if card.pci else ''}: {trust}.", f"GPU {number}: ")
    opened = any(card.runtime_free_bytes is not None for card in sample.cards)
    yield paragraph("Free MiB, measured." + " Reading a runtime's figure takes a context, which both count." * opened)


def rows(sample: Sample, before: Sample) -> Iterator[str]:
    for number, (card, earlier) in enumerate(zip(sample.cards, before.cards, strict=True)):
        gap = _signed(card.runtime_free_bytes, card.driver_free_bytes)
        change = _signed(card.free_bytes, earlier.free_bytes)
        figures = [*map(_mib, (card.driver_free_bytes, card.runtime_free_bytes)), gap, _mib(card.free_bytes)]
        row = _ROW.format(f"{sample.seconds:.1f}", number, *figures, "" if change == "+0" else change, "")
        yield (row + printable(_holders(card))[: max(20, columns() - len(row))]).rstrip()


def _mib(count: int | None) -> str:
    return "-" if count is None else f"{count / MIB:,.0f}"


def _signed(value: int | None, base: int | None) -> str:
    return "-" if value is None or base is None else f"{round((value - base) / MIB):+,}"


def _holders(card: CardSample) -> str:
    largest_first = sorted(card.holders, key=lambda holder: -(holder.bytes or 0))
    return ", ".join(holder.name + (f" {_mib(holder.bytes)}" if holder.bytes else "") for holder in largest_first)
