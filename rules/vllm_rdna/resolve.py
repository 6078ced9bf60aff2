"""What the fork adds to vLLM 0.33: kernels for RDNA2, and LeapQuant with its bounded admission."""

import functools
from dataclasses import replace
from datetime import date
from pathlib import Path

from gpu_advisor.kernels.sizes import power_of_two_above
from gpu_advisor.probes.profile import Profile
from gpu_advisor.rules.launch import Launch
from gpu_advisor.rules.model import Model
from gpu_advisor.rules.paged.server import Code
from gpu_advisor.rules.paged.settings import Settings
from gpu_advisor.rules.versions import Releases, Version
from gpu_advisor.rules.vllm import blocks, budget
from gpu_advisor.rules.vllm.backends import BACKENDS, Backend
from gpu_advisor.rules.vllm.budget import VllmServer
from gpu_advisor.rules.vllm.releases import RELEASES as VLLM_RELEASES
from gpu_advisor.rules.vllm.resolve import RESERVE_FLAG
from gpu_advisor.rules.vllm.resolve import set_up as set_up_vllm
from gpu_advisor.rules.vllm.setup import VllmSetup
from gpu_advisor.rules.vllm.syntax import SYNTAX

WINDOW = 32
"""A constant of the fork: no flag or variable sets it."""
SWITCH_VARIABLE, SWITCH_FLAG = "VLLM_RDNA_GDN_LEAPQUANT", "replayssm-state-dtype"
PACK_VARIABLE = "VLLM_RDNA_GDN_LEAPQUANT_PACK"

_MERGED, _FLAGGED = "2026-11-14", "2026-11-15"
RELEASES = Releases(
    {day: date.fromisoformat(day) for day in ("2026-11-01", _MERGED, _FLAGGED)},
    aliases={"3e27433": _MERGED} | dict.fromkeys(("57c2c1c", "6789b31", "b490340", "1baf9a7", "rdna_extras"), _FLAGGED),
)
"""It makes no releases, so a tree goes by its day."""

_BASE = "0.33"
_FLAGS = Path(__file__).with_name("flags.toml")
_SYNTAX = replace(SYNTAX, title="vllm-rdna on vLLM", additions=_FLAGS)
_CODE = Code(least_sm=1000, amd_targets=("gfx103", "gfx110"))
HEAD_SIZES = (128, 256)
"""Of its own attention kernel."""
_BACKENDS = (*BACKENDS, Backend("RDNA_ATTN", "heads", ("gfx103",), ("plain",), 16, HEAD_SIZES))


@functools.cache
def base_version(name: str | None) -> Version:
    """vLLM's number, with the day of the fork's tree."""
    return replace(VLLM_RELEASES.find(_BASE), day=RELEASES.find(name).day)


def settings_of(launch: Launch) -> Settings:
    return Settings(launch, _SYNTAX, base_version(launch.build.version))


def has_leapquant(version: Version) -> bool:
    return version.since(_MERGED)


def asks_leapquant(settings: Settings) -> bool:
    """The flag replaced the variable, and each tree ignores the other spelling."""
    if settings.has(SWITCH_FLAG):
        return settings.choice(SWITCH_FLAG, ("auto", "leapquant"), "auto") == "leapquant"
    return has_leapquant(settings.version) and settings.variable(SWITCH_VARIABLE) == "1"


def set_up(model: Model, profile: Profile, launch: Launch) -> VllmSetup:
    settings = settings_of(launch)
    on = asks_leapquant(settings)
    return replace(
        set_up_vllm(model, profile, settings, _BACKENDS),
        code=_CODE,
        leapquant_window=WINDOW if on else None,
        packs_states=on and settings.has(SWITCH_FLAG) and settings.enabled(PACK_VARIABLE),
        reserves_growth=(on or settings.switch("decode-growth-admission"))
        and settings.switch(RESERVE_FLAG, default=True),
    )


def windowed(setup: VllmSetup, window: int | None) -> VllmSetup:
    """With the least power of two as its block."""
    setup = replace(setup, leapquant_window=window, reserves_growth=bool(window), block=blocks.LEAST_BLOCK)
    return replace(setup, block=power_of_two_above(blocks.paging(setup).block))


def with_window(setup: VllmSetup, window: int | None) -> VllmServer:
    return budget.sized(windowed(setup, window))
