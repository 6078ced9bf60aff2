"""Each party's figure for free memory, read again and again."""

import time
from collections.abc import Iterator

from gpu_advisor.kernels import runtimes
from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.kernels.gpu import Backend, Gpu
from gpu_advisor.kernels.sizes import GIB
from gpu_advisor.probes import discovery, drivers
from gpu_advisor.probes.drivers.report import Report
from gpu_advisor.probes.local import LocalMachine
from gpu_advisor.probes.profile import Party
from gpu_advisor.probes.runner import Progress, Runner
from gpu_advisor.probes.samples import CardSample, Sample
from gpu_advisor.probes.steps import Step

_LEAST_FREE_BYTES = GIB
"""A context on a fuller card could take what a running server is about to need."""


class Watch:
    """It measures nothing and allocates nothing, but a runtime's figure takes a context on the card."""

    def __init__(self, runner: Runner, backend: Backend | None, note: Progress) -> None:
        self._runner, self._note = runner, note
        reports = {report.pci: report for report in discovery.visible_reports()}
        gpus, problems = discovery.list_gpus(runner, list(reports.values()), backend)
        self._cards: list[tuple[Gpu | None, Report | None]] = [(gpu, reports.pop(gpu.pci or "", None)) for gpu in gpus]
        self._cards += [] if backend else [(None, report) for report in reports.values()]
        if not self._cards:
            raise AdvisorError(discovery.why_no_gpu([], problems))
        for problem in problems:
            note(problem)
        self._trusted = LocalMachine(runner, backend).trusted_parties()
        self._silent: set[Gpu] = set()
        for gpu, report in self._cards:
            if report and not gpu and not runtimes.installed(report.backend):
                note(f"for the runtime's figure on the {report.name}, {runtimes.how_to_install(report.backend)}")
            elif gpu and report and report.vram and report.vram.free_bytes < _LEAST_FREE_BYTES:
                self._silent.add(gpu)
                note(f"the {gpu.name} is too full to spare a context, so only its driver's figure is read")

    def samples(self, interval_s: float) -> Iterator[Sample]:
        start = None
        while True:
            cards = tuple(self._card(gpu, report) for gpu, report in self._cards)
            if not start and not any(card.trusted for card in cards):
                raise AdvisorError(f"neither a driver nor a runtime says what is free on the {cards[0].name}")
            start = start or time.monotonic()
            yield Sample(seconds=round(time.monotonic() - start, 3), cards=cards)
            time.sleep(interval_s - (time.monotonic() - start) % interval_s)

    def _card(self, gpu: Gpu | None, report: Report | None) -> CardSample:
        runtime_free = self._runtime_free(gpu) if gpu else None  # first, so that both figures count its context
        vram = drivers.reread(report).vram if report and not (gpu and gpu.integrated) else None
        figures: dict[Party, int | None] = {"driver": vram.free_bytes if vram else None, "runtime": runtime_free}
        known = [party for party, free in figures.items() if free is not None]
        checked = self._trusted.get(gpu) if gpu else None
        named = gpu or report
        assert named
        return CardSample(
            name=named.name,
            pci=named.pci,
            driver_free_bytes=figures["driver"],
            runtime_free_bytes=runtime_free,
            trusted=checked if checked in known else next(iter(known), None),
            checked=checked in known,
            holders=vram.holders if vram else (),
        )

    def _runtime_free(self, gpu: Gpu) -> int | None:
        if gpu in self._silent:
            return None
        reading = self._runner.run(step := Step(probe="free memory", gpu=gpu))
        if reading.free_bytes is None:
            self._silent.add(gpu)
            self._note(f"{step}: {reading.error or f'{gpu.backend} has no figure for it'}")
        return reading.free_bytes
