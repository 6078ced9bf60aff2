"""A simulated AMD machine: a sysfs tree, and a stand-in for the runtime that keeps it true."""

import ctypes
import subprocess
from pathlib import Path

import pytest

from gpu_advisor.kernels.sizes import GIB, MIB
from support import program


class AmdBox:
    """A sysfs tree with two RX 9070 XTs that have 4 GiB each."""

    def __init__(self, folder, first_bus=3):
        self.folder, self.first_bus = folder, first_bus
        self.behave(first_bus=first_bus)
        for card in (0, 1):
            self.set(card, mem_info_vram_total=4 * GIB, mem_info_vram_used=20 * MIB, device="0x7550", revision="0xc0")
            properties = f"gfx_target_version 120001\ndomain 0\nlocation_id {(card + first_bus) << 8}\n"
            self.write(f"class/kfd/kfd/topology/nodes/{card + 1}/properties", properties)
            self.write(f"class/kfd/kfd/topology/nodes/{card + 1}/gpu_id", 1000 + card)
        self.write("class/kfd/kfd/topology/nodes/0/properties", "gfx_target_version 0\nlocation_id 0\n")

    def write(self, name, value):
        path = self.folder / "sys" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{value}\n")

    def set(self, card, **values):
        for name, value in values.items():
            self.write(f"bus/pci/drivers/amdgpu/0000:{card + self.first_bus:02x}:00.0/{name}", value)

    def used(self, card=0):
        return int(self.counter(card, "used").read_text())

    def counter(self, card, kind):
        return self.folder / f"sys/bus/pci/drivers/amdgpu/0000:{card + self.first_bus:02x}:00.0/mem_info_vram_{kind}"

    def take(self, size, card=0):
        """As another process would."""
        self.set(card, mem_info_vram_used=self.used(card) + size)

    def behave(self, **settings):
        """The stand-in's source lists them."""
        (self.folder / "settings").mkdir(exist_ok=True)
        for name, value in settings.items():
            (self.folder / "settings" / name).write_text(str(int(value)))

    def calls(self):
        """Those that changed memory, since this was last asked."""
        (path := self.folder / "calls").touch()
        made = path.read_text().split()
        path.unlink()
        return made


def stand_in(folder, source, library, *flags):
    """Builds it into the folder's lib/, beside the description of a card."""
    hip = pytest.importorskip("hip").hip
    (folder / "lib").mkdir(exist_ok=True)
    build = [program("cc"), "-shared", "-fPIC", *flags, Path(__file__).parents[1] / "probes" / source]
    subprocess.run([*build, "-o", folder / "lib" / library], check=True)

    properties = hip.hipDeviceProp_t(multiProcessorCount=32, l2CacheSize=8 * MIB, totalGlobalMem=4 * GIB)
    layout = bytearray(ctypes.string_at(int(properties), properties.c_sizeof()))
    # The bindings cannot set text, so each field is found by the mark that is read back from it.
    marks = b"".join(b"%07d\0" % start for start in range(0, len(layout), 8))
    ctypes.memmove(int(properties), marks, len(layout))
    for field, text in (("name", b"AMD Radeon RX 9070 XT"), ("gcnArchName", b"gfx1201:xnack-")):
        start = int(getattr(properties, field)[:7])
        layout[start : start + len(text)] = text
    (folder / "properties").write_bytes(layout)
