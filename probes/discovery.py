"""Which cards are here, and which back end reaches each."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

import psutil

from gpu_advisor.kernels import runtimes
from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.kernels.gpu import Backend, Gpu, visible
from gpu_advisor.probes import catalog, drivers
from gpu_advisor.probes.drivers import nvml
from gpu_advisor.probes.drivers.report import Report
from gpu_advisor.probes.profile import Device, Vram
from gpu_advisor.probes.runner import Runner
from gpu_advisor.probes.steps import Step


def visible_reports(environment: Mapping[str, str] = os.environ) -> list[Report]:
    """Less the cards that a variable hides, which may be someone else's."""
    everything, shown = drivers.reports(), []
    for backend in ("cuda", "hip"):
        reports = {report.index: report for report in everything if report.backend == backend}
        uuids = {index: report.uuid for index, report in reports.items()}
        shown += [reports[index] for index in visible(backend, uuids, environment)]
    return shown


def backends(reports: Sequence[Report], wanted: Backend | None) -> list[Backend]:
    """Each maker's own where it is installed, and OpenCL for what is left."""
    if wanted:
        runtimes.require(wanted)
        return [wanted]
    native: list[Backend] = [*dict.fromkeys(report.backend for report in reports)]
    # With no word from a driver, a runtime may still find a card, as in WSL or on an Intel GPU.
    chosen = [backend for backend in native or ["cuda", "hip"] if runtimes.installed(backend)]
    return chosen if (native and chosen == native) or not runtimes.installed("opencl") else [*chosen, "opencl"]


def list_gpus(runner: Runner, reports: Sequence[Report], wanted: Backend | None) -> tuple[list[Gpu], list[str]]:
    """The cards that a runtime can open, and what stopped any runtime."""
    allowed = {report.pci for report in reports}
    hidden = {report.pci for report in drivers.reports()} - allowed
    found: dict[object, Gpu] = {}
    problems = []
    for backend in backends(reports, wanted):
        reading = runner.run(Step(probe="devices", backend=backend))
        if reading.error and (wanted or any(report.backend == backend for report in reports)):
            problems.append(reading.error)
        elif wanted and not reading.gpus:
            problems.append(f"{wanted} lists no GPU: install the card's driver for it, or try another --backend")
        for gpu in reading.gpus:
            if gpu.pci not in hidden and (wanted or not gpu.is_cpu):
                found.setdefault(gpu.pci or gpu, gpu)
    return list(found.values()), problems


def blank_device(gpu: Gpu, report: Report | None) -> Device:
    vram = Vram(total_bytes=gpu.memory_bytes, free_bytes=gpu.memory_bytes, basis="assumed")
    return Device(gpu=gpu, index=report.index if report else gpu.ordinal, uuid=report.uuid if report else "", vram=vram)


def from_catalog(report: Report) -> Device | None:
    """A local card that no runtime can open."""
    if not (card := catalog.lookup(report.name, report.pci_id, report.vram.total_bytes if report.vram else None)):
        return None
    device = card.in_host(psutil.virtual_memory().total).device(report.index)
    return device.model_copy(update={"gpu": replace(device.gpu, pci=report.pci), "local": True, "uuid": report.uuid})


def unmeasured(report: Report) -> str:
    figures = "its figures are the catalog's" if from_catalog(report) else "it is not in the catalog"
    reason = f"{report.name} was not measured, and {figures}"
    if runtimes.installed(report.backend):
        return reason
    return f"{reason}: to measure it, {runtimes.how_to_install(report.backend)}"


def why_no_gpu(reports: Sequence[Report], problems: Sequence[str]) -> str:
    if reports:
        causes = [*problems, *map(unmeasured, reports)]
    elif drivers.reports():
        causes = ["every GPU is hidden by CUDA_VISIBLE_DEVICES, HIP_VISIBLE_DEVICES or ROCR_VISIBLE_DEVICES"]
    else:
        causes = [*problems] or [
            f"no GPU was found (NVIDIA's driver: {nvml.fault() or 'no card'}; AMD's: no card): "
            "if there is one, install or reload its driver"
        ]
    return "; ".join(causes)


def no_gpu(reports: Sequence[Report], problems: Sequence[str]) -> AdvisorError:
    return AdvisorError(f'{why_no_gpu(reports, problems)}. To plan without it, name a card, as in --gpu "RTX 4090"')
