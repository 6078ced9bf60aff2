"""Whether the free memory that a verdict rests on can be believed, whichever engine it is."""

from collections.abc import Iterator, Sequence
from typing import Any

from gpu_advisor.kernels.sizes import GIB, show_bytes
from gpu_advisor.probes.profile import Device
from gpu_advisor.rules import margins
from gpu_advisor.rules.engine import Case, Checks, Problem
from gpu_advisor.rules.engines import engine_named

check: Checks[Any] = Checks()

_HIP_ERROR = 1200 << 20
"""The most by which hipMemGetInfo has been reported to differ from amdgpu's own count."""
_CARVE_OUT = 2 * GIB
"""Firmware seldom sets more aside for an integrated GPU, unless it is told to."""


def _devices(case: Case[Any]) -> Sequence[Device]:
    return engine_named(case.launch.engine).devices(case.server) or case.profile.devices


def _used(case: Case[Any]) -> dict[str, Device]:
    return {device.gpu.name: device for device in _devices(case) if device.gpu.arch.startswith("gfx")}


@check
def free_memory_misreported(case: Case[Any]) -> Iterator[Problem]:
    """vLLM and SGLang size their caches by the runtime's figure for free memory, which the probe found wrong here.

    Too high a figure gives a cache that does not fit; too low a one a smaller cache, or a refusal to start. The error
    changes with time, so a recommendation leaves that much of the card free.

    Source: the fill test of `gpu-advisor probe` on this card, or else the driver's own count.
    """
    errors = {(one.gpu.name, one.index): margins.misreported_bytes(one) for one in _devices(case) if one.accounting}
    wrong = [(held, error) for held in case.memory.devices if (error := errors.get((held.name, held.index)))]
    if wrong and case.memory.block_size:
        held, error = min(wrong, key=lambda pair: pair[0].free_bytes - abs(pair[1]))
        message = f"the runtime's figure for the {held.name}'s free memory was {show_bytes(abs(error))} too "
        message += f"{'high' if error > 0 else 'low'}, and this launch leaves {show_bytes(max(0, held.free_bytes))}"
        close = held.free_bytes < abs(error)
        yield Problem(
            "warning" if close else "note", message, "give it a smaller share of the card" * close, uncertain=close
        )


@check
def budget_rests_on_hip(case: Case[Any]) -> Iterator[Problem]:
    """The probe could not use amdgpu's own count of this card's free memory, so the figures rest on hipMemGetInfo's.

    That has read 924 MiB with 2,128 MiB free, and at other times too much.

    Source: the measurements in pull request 28 of github.com/simplexai-labs/PolyStrata.
    """
    for name, device in _used(case).items():
        counts = device.accounting
        if counts and counts.trusted == "runtime" and counts.allocatable_bytes is None and not device.gpu.integrated:
            left = min((held.free_bytes for held in case.memory.devices if held.name == name), default=_HIP_ERROR)
            message = f"the {show_bytes(device.vram.free_bytes)} free on the {name} is hipMemGetInfo's, unchecked"
            fix = "run `gpu-advisor probe` with the card idle, and with /sys mounted if it is in a container"
            close = abs(left) < _HIP_ERROR
            yield Problem("warning" if close else "note", message, fix, uncertain=close)


@check
def integrated_memory_misread(case: Case[Any]) -> Iterator[Problem]:
    """For an integrated GPU, amdgpu's mem_info_vram files count only what the firmware sets aside.

    The GPU really takes the host's memory: one that showed 512 MiB there had 15,536 MiB free. A budget that is given
    from those files, or from a tool that shows them, is far too small.

    Source: the review of pull request 28 of github.com/simplexai-labs/PolyStrata.
    """
    host = case.profile.host.total_bytes
    for name, device in _used(case).items():
        if device.gpu.integrated and device.vram.total_bytes <= min(_CARVE_OUT, host // 4):
            message = f"the {name} is given {show_bytes(device.vram.total_bytes)}, as sysfs counts it, but it shares "
            message += f"the host's {show_bytes(host)}"
            yield Problem("warning", message, "leave out --vram, or run `gpu-advisor probe` again", uncertain=True)
