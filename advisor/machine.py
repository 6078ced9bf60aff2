"""Which machine to advise on: this one, a saved profile, or cards from the catalog."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.kernels.gpu import Backend
from gpu_advisor.kernels.storage import cache_path, turn_at
from gpu_advisor.probes import catalog, store, trust
from gpu_advisor.probes.profile import CARDS_IN_A_MACHINE, Device, Figure, Holder, Host, Profile
from gpu_advisor.rules.engines import program_of
from gpu_advisor.units import as_typed

if TYPE_CHECKING:
    from gpu_advisor.probes.local import LocalMachine

Progress = Callable[[str], None]
_MOST_NODES = 64


def quietly(_: str) -> None:
    pass


@contextlib.contextmanager
def this_machine(backend: Backend | None, progress: Progress) -> Iterator["LocalMachine"]:
    from gpu_advisor.probes.local import LocalMachine  # an answer for a named machine should not wait for these
    from gpu_advisor.probes.runner import Runner

    # Another run's probes would spoil our timings, and its fill test our reading of the free memory.
    waiting = functools.partial(progress, "waiting for another gpu-advisor to finish with the cards")
    with turn_at(cache_path(), waiting), Runner(progress) as runner:
        yield LocalMachine(runner, backend)


@dataclass(frozen=True)
class Machine:
    """This machine, unless `gpu` or `profile` names another. The fields are the command line's options."""

    gpu: str | None = None
    """Catalog cards, as in "2x RTX 3090"."""
    profile: Path | str | None = None
    """A file that `probe --out` saved."""
    backend: Backend | None = None
    vram_bytes: int | None = None
    ram_bytes: int | None = None
    assume_idle: bool = False
    reserve_bytes: int = 0
    nodes: int | None = None
    """How many such machines there are."""
    network_gbit: float | None = None

    @property
    def is_local(self) -> bool:
        return self.gpu is None and not self.profile

    def named(self) -> Profile | None:
        """None for this machine."""
        if self.gpu is not None and self.profile:
            raise AdvisorError("--gpu and --profile both name the machine: give one of them")
        if self.gpu is not None:
            return self._with_guessed_host(catalog.machine_named(as_typed(self.gpu), self.ram_bytes))
        return store.load_profile(Path(self.profile)) if self.profile else None

    @contextlib.contextmanager
    def opened(self, progress: Progress) -> Iterator[tuple[Profile, "LocalMachine | None"]]:
        """Its profile, and if it is this machine, the way to time kernels on it."""
        if profile := self.named():
            yield profile, None
        else:
            with this_machine(self.backend, progress) as local:
                yield local.measured(), local

    def _with_guessed_host(self, profile: Profile) -> Profile:
        """A machine is taken to have at least as much memory as its cards. An integrated GPU's host is known."""
        if self.ram_bytes or any(device.gpu.integrated for device in profile.devices):
            return profile
        cards = sum(device.vram.total_bytes for device in profile.devices[:CARDS_IN_A_MACHINE])
        ram = max(profile.host.total_bytes, cards)
        return profile.model_copy(update={"host": Host(total_bytes=ram, free_bytes=ram, basis="assumed", guessed=True)})

    def in_nodes(self, profile: Profile) -> Profile:
        """More equal cards than one machine holds are taken to be several machines, unless the nodes were given."""
        nodes, left = divmod(len(profile.devices), CARDS_IN_A_MACHINE)
        if (
            self.nodes
            or self.gpu is None
            or left
            or profile.nodes > 1
            or len({device.gpu.name for device in profile.devices}) > 1
        ):
            return profile
        return profile.model_copy(update={"devices": profile.devices[:CARDS_IN_A_MACHINE], "nodes": nodes})

    def budgeted(self, profile: Profile, *model_paths: str | None) -> Profile:
        """Ready for `assess`. A process that is serving one of these models is about to be replaced."""
        if 0 in (self.vram_bytes, self.ram_bytes):
            raise AdvisorError("--vram and --ram must be more than 0")
        if self.nodes is not None and not 1 <= self.nodes <= _MOST_NODES:
            raise AdvisorError(f"--nodes must be from 1 to {_MOST_NODES}")
        if self.network_gbit is not None and not 0.01 <= self.network_gbit <= 1e5:
            raise AdvisorError("--network is the link between two nodes in Gbit/s, such as 25 or 400")
        devices = tuple(self._budgeted(device, [path for path in model_paths if path]) for device in profile.devices)
        update: dict[str, object] = {"devices": devices, "nodes": self.nodes or profile.nodes}
        if ram := self.ram_bytes:
            update["host"] = Host(total_bytes=ram, free_bytes=ram, basis="assumed", read=profile.host.read)
        if self.network_gbit:
            update["network"] = Figure(value=self.network_gbit * 1e9 / 8, basis="assumed", source="--network")
        return trust.believed(profile.model_copy(update=update))

    def _budgeted(self, device: Device, model_paths: Sequence[str]) -> Device:
        vram = device.vram
        replaced = [holder for holder in vram.holders if any(_serves(holder, path) for path in model_paths)]
        total = self.vram_bytes or vram.total_bytes
        used = vram.total_bytes - vram.free_bytes - sum(holder.bytes or 0 for holder in replaced)
        free = total - (vram.reserved_bytes if self.assume_idle else used)
        holders = tuple(holder for holder in vram.holders if holder not in replaced and not self.assume_idle)
        update = {
            "total_bytes": total,
            "free_bytes": max(0, free - self.reserve_bytes),
            "withheld_bytes": min(self.reserve_bytes, max(0, free)) + (0 if self.assume_idle else vram.withheld_bytes),
            "holders": holders,
            "basis": "assumed" if self.vram_bytes or (self.assume_idle and vram.holders) else vram.basis,
        }
        return device.model_copy(update={"vram": vram.model_copy(update=update)})


def _serves(holder: Holder, model: str) -> bool:
    """vLLM and SGLang hold the card in child processes, so their parents' commands count too."""
    import psutil  # a catalog card has no holders, and its answer should not wait for this

    with contextlib.suppress(psutil.Error, OSError):
        held = psutil.Process(holder.pid)
        for process in (held, *held.parents()[:2]):
            words = process.cmdline()
            if process is held or program_of(words) or program_of(words[1:]):
                folder, wanted = process.cwd(), Path(model).resolve()
                if any(word == model or os.path.realpath(Path(folder, word)) == str(wanted) for word in words[1:]):
                    return True
    return False
