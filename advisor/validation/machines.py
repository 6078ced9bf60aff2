"""The machine that a server is assessed on. This one is looked at once, and only if a server names no other."""

from collections.abc import Sequence
from dataclasses import replace

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.kernels.gpu import VISIBILITY_VARIABLES
from gpu_advisor.machine import Machine, Progress, this_machine
from gpu_advisor.probes.profile import Profile
from gpu_advisor.rules.launch import Launch

_MOST_CARDS = 64


class Machines:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._local: Profile | AdvisorError | None = None
        self._budgeted: dict[tuple[Machine, tuple[str, ...]], Profile] = {}

    def budgeted(self, machine: Machine, replaced: Sequence[str]) -> Profile:
        """A process here that serves one of the `replaced` models is taken to be a server that is being checked."""
        key = (machine, tuple(replaced) if machine.is_local else ())
        if key not in self._budgeted:
            self._budgeted[key] = machine.budgeted(machine.named() or self._this(machine), *key[1])
        return self._budgeted[key]

    def with_enough_cards(self, machine: Machine, launch: Launch) -> Machine:
        """A comment names a server's card. Which such card it takes, and a container's count, are in the file."""
        devices = self.budgeted(machine, ()).devices
        given = launch.enclosure.gpus.value if launch.enclosure and launch.enclosure.gpus else None
        listed = (word.text.split(",") for name, word in launch.env.items() if name in VISIBILITY_VARIABLES)
        ids = given if isinstance(given, tuple) else next(listed, ())
        numbers = [int(text) for text in ids if text.strip().isdecimal() and len(text) < 9]
        count = given if isinstance(given, int) else len(numbers)
        needed = max([count, *(number + 1 for number in numbers)])
        alike = len({device.gpu.name for device in devices}) == 1 and not devices[0].gpu.integrated
        if alike and len(devices) < needed <= _MOST_CARDS and (len(devices) == 1 or count <= len(devices)):
            return replace(machine, gpu=f"{needed}x {devices[0].gpu.name}")
        return machine

    def _this(self, machine: Machine) -> Profile:
        if not self._local:
            try:
                with this_machine(machine.backend, self._progress) as local:
                    self._local = local.known()
            except AdvisorError as error:  # the next file should not wait for the same answer
                self._local = error
        if isinstance(self._local, AdvisorError):
            raise AdvisorError(f"{self._local}; a file can name one too: # gpu-advisor: gpu=H100")
        return self._local
