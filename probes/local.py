"""The profile of this machine: measured once, cached, and given today's free memory on every use."""

import errno
import itertools
import os
from collections.abc import Sequence

from gpu_advisor.kernels.gpu import VISIBILITY_VARIABLES, Backend, Gpu
from gpu_advisor.kernels.leapquant.shape import DeltaShape
from gpu_advisor.probes import discovery, store
from gpu_advisor.probes.drivers.report import THROTTLED, Report
from gpu_advisor.probes.host import local_host
from gpu_advisor.probes.profile import Device, Figure, Link, Party, Profile, Rate
from gpu_advisor.probes.runner import Runner
from gpu_advisor.probes.steps import Probe, Reading, Shape, Step

_STEADY_SPREAD = 0.15
_DISK_FULL = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT))


class LocalMachine:
    def __init__(self, runner: Runner, backend: Backend | None = None) -> None:
        self._runner, self._backend = runner, backend
        self._reports = discovery.visible_reports()
        self._problems: list[str] = []
        self._unsaved = False
        self._gpus: list[Gpu] | None = None
        # The drivers name their cards at once. Without them, only a runtime can say what is here.
        cards = [(r.pci, r.name, r.uuid, r.driver) for r in self._reports] or self._list_gpus()
        variables = [os.environ.get(name) for name in (*VISIBILITY_VARIABLES, "CUDA_DEVICE_ORDER")]
        self._cache = store.cache_file([cards, variables, discovery.backends(self._reports, backend)])
        self._profile = store.cached(self._cache)

    def known(self) -> Profile:
        """The best that can be had without disturbing the cards, unless that is nothing."""
        listed = [discovery.from_catalog(report) for report in self._reports]
        if self._profile or not listed or not all(listed):
            return self._with_free_memory(self._profile or self._measure())
        hint = "the rates are the catalog's: `gpu-advisor probe` measures this machine's own"
        return self._with_free_memory(Profile(devices=tuple(filter(None, listed)), host=local_host(), problems=(hint,)))

    def measured(self, *, again: bool = False) -> Profile:
        """Cached figures stand, unless they were taken under a disturbance that has since passed."""
        profile = self._profile
        if again or not profile or any(self._has_settled(device) for device in profile.devices):
            profile = self._measure()
        return self._with_free_memory(profile)

    def tuned(self, wanted: Sequence[tuple[Gpu, Shape]]) -> Profile:
        """The profile with the result of the split-K probe, or of LeapQuant's, for each card and shape."""
        profile = self._profile or self._measure()
        devices = list(profile.devices)
        for (gpu, shape), index in itertools.product(wanted, range(len(devices))):
            if devices[index].gpu == gpu and devices[index].accounting:
                devices[index] = self._timed(devices[index], shape)
        if tuple(devices) != profile.devices:
            profile = self._remember(profile.model_copy(update={"devices": tuple(devices)}))
        problems = tuple(dict.fromkeys([*profile.problems, *self._problems]))
        return self._with_free_memory(profile.model_copy(update={"problems": problems}))

    def trusted_parties(self) -> dict[Gpu, Party | None]:
        """For the cards on which an earlier probe could check the figures for free memory."""
        books = {device.gpu: device.accounting for device in self._profile.devices} if self._profile else {}
        return {gpu: found.trusted for gpu, found in books.items() if found and found.allocatable_bytes is not None}

    def _timed(self, device: Device, shape: Shape) -> Device:
        if device.measurement(shape) if isinstance(shape, DeltaShape) else device.tuning(shape):
            return device
        reading = self._run("LeapQuant" if isinstance(shape, DeltaShape) else "split-K", device.gpu, shape=shape)
        if reading.error:
            return device
        update = {
            "tunings": (*device.tunings, *filter(None, [reading.tuning])),
            "measurements": (*device.measurements, *filter(None, [reading.measurement])),
            "tuning_doubt": device.tuning_doubt or self._doubt(device.gpu, reading),
        }
        return device.model_copy(update=update)

    def _list_gpus(self) -> list[Gpu]:
        if self._gpus is None:
            self._gpus, self._problems = discovery.list_gpus(self._runner, self._reports, self._backend)
        return self._gpus

    def _report(self, gpu: Gpu) -> Report | None:
        return next((report for report in self._reports if report.pci == gpu.pci), None)

    def _run(self, probe: Probe, gpu: Gpu | None, other: Gpu | None = None, shape: Shape | None = None) -> Reading:
        step = Step(probe=probe, gpu=gpu, report=self._report(gpu) if gpu else None, other=other, shape=shape)
        reading = self._runner.run(step)
        if reading.error:
            self._problems.append(f"{step}: {reading.error}")
        return reading

    def _doubt(self, gpu: Gpu, reading: Reading) -> str | None:
        report = self._report(gpu)
        return (report and report.doubt) or (THROTTLED if reading.throttled else None)

    def _has_settled(self, device: Device) -> bool:
        """A card that throttles under every load would be measured on every run, so only idleness counts."""
        doubts = [device.tuning_doubt, *(figure.doubt for figure in device.rates.values())]
        report = self._report(device.gpu)
        return any(doubt and "busy" in doubt for doubt in doubts) and not (report and report.doubt)

    def _measure(self) -> Profile:
        gpus = self._list_gpus()
        if self._backend and not gpus:
            raise discovery.no_gpu([], self._problems)
        devices = [self._measure_card(gpu) for gpu in gpus]
        links = []
        for (source, a), (target, b) in itertools.permutations(enumerate(gpus), 2):
            if a.backend == b.backend != "opencl" and (reading := self._run("link", a, b)).figure:
                bandwidth = _judged(reading.figure, self._doubt(a, reading) or self._doubt(b, reading))
                links.append(Link(source=source, target=target, direct=reading.direct, bandwidth=bandwidth))

        left = [report for report in self._reports if not self._backend and report.pci not in {g.pci for g in gpus}]
        devices += filter(None, map(discovery.from_catalog, left))
        if not devices:
            raise discovery.no_gpu(left, self._problems)
        host = local_host(self._run("host", None).figure if gpus else None)
        problems = (*self._problems, *map(discovery.unmeasured, left))
        profile = Profile(devices=tuple(devices), host=host, links=tuple(links), problems=problems)
        self._profile = profile
        return self._remember(profile) if gpus else profile

    def _measure_card(self, gpu: Gpu) -> Device:
        memory, rates = self._run("memory accounting", gpu), dict[Rate, Figure]()
        for probe in ("arithmetic", "bandwidth"):
            reading = self._run(probe, gpu)
            rates |= {rate: _judged(figure, self._doubt(gpu, reading)) for rate, figure in reading.rates.items()}
        context = memory.figure and _judged(memory.figure, self._doubt(gpu, memory))
        # Last, as a driver that keeps what is released would leave the other probes less.
        release = None if gpu.backend == "opencl" else self._run("memory release", gpu).release
        update = {"accounting": memory.accounting, "release": release, "context": context, "rates": rates}
        return discovery.blank_device(gpu, self._report(gpu)).model_copy(update=update)

    def _remember(self, profile: Profile) -> Profile:
        """A probe that crashed or hung is not tried at every run, but a full disk will pass."""
        is_full = any(text in problem for problem in profile.problems for text in _DISK_FULL)
        fault = "a probe met a full disk" if is_full else store.remember(self._cache, profile)
        if fault and not self._unsaved:
            self._runner.progress(f"note: the next run must measure again, as {fault}")
            self._unsaved = True
        self._profile = profile
        return profile

    def _with_free_memory(self, profile: Profile) -> Profile:
        devices = tuple(map(self._refreshed, profile.devices))
        return profile.model_copy(update={"devices": devices, "host": local_host(profile.host.read)})

    def _refreshed(self, device: Device) -> Device:
        """The drivers were read before any probe ran, so our own context is not counted as used."""
        report, accounting = self._report(device.gpu), device.accounting
        vram = report.vram if report and report.vram and not device.gpu.integrated else device.vram
        if accounting and accounting.trusted == "runtime" and (free := self._run("free memory", device.gpu).free_bytes):
            context = round(device.context.value) if device.context else 0
            vram = vram.model_copy(update={"free_bytes": free + context, "basis": "measured"})
        usable = max(0, vram.free_bytes - (accounting.overstated_bytes if accounting else 0))
        vram, observed = vram.model_copy(update={"free_bytes": usable}), store.observations(report) if report else ()
        return device.model_copy(update={"vram": vram, "observations": observed})


def _judged(figure: Figure, doubt: str | None) -> Figure:
    if not doubt and figure.spread and figure.spread > _STEADY_SPREAD:
        doubt = f"its samples differed by {figure.spread:.0%}"
    return figure.model_copy(update={"doubt": doubt})
