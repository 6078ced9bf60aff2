"""How Strata's expert cache will behave on a card, by what the VRAM probe measured there."""

from typing import NamedTuple

from gpu_advisor.kernels.sizes import MIB, show_bytes
from gpu_advisor.probes.profile import Device, Release
from gpu_advisor.rules.launch import Launch
from gpu_advisor.rules.margins import misreported_bytes
from gpu_advisor.rules.strata.settings import REGROWS, RELEASES

_PIECE = 64 * MIB
_WAIT_SECONDS = 0.1
"""For the free figure to show a shrink."""


class Elasticity(NamedTuple):
    piece_bytes: int
    misread_bytes: int
    """By how much the figure for free memory that it reads was too high."""
    surplus_bytes: int
    """By how much it is above the budget: it also counts what --reserve sets aside."""
    obstacle: str | None
    """Why a shrink will not make room at once."""
    keeps_memory: bool
    """Whether it will make none at all."""


def elasticity(device: Device, launch: Launch) -> Elasticity:
    mended = not device.gpu.sm and RELEASES.find(launch.build.version).since(REGROWS)
    switch = launch.env.get("STRATA_KERNEL_VRAM_FREE")
    reads_runtime = not mended or device.gpu.integrated or (switch is not None and switch.text == "0")
    counted = device.accounting and device.accounting.driver_free_bytes is not None
    misread = misreported_bytes(device, "driver" if counted and not reads_runtime else "runtime")
    release = device.release or Release(returns="on-release")
    keeps = release.returns == "never" or (release.returns == "after-rebind" and not mended)
    step = release.granularity_bytes or _PIECE
    piece = max(step, _PIECE // step * step)
    return Elasticity(piece, misread, misread + device.vram.withheld_bytes, _obstacle(release, keeps), keeps)


def _obstacle(release: Release, keeps: bool) -> str | None:
    if release.returns == "unsupported":
        return "its driver has no virtual-memory calls, so the cache is refilled smaller and never grows again"
    if keeps:
        back = release.unaided_bytes if release.returns == "after-rebind" else release.returned_bytes
        return f"its driver returned only {show_bytes(back)} of {show_bytes(release.released_bytes)} that was released"
    if release.seconds and release.seconds > _WAIT_SECONDS:
        return f"its driver took {release.seconds * 1e3:,.0f} ms to return released memory, longer than Strata waits"
    return None
