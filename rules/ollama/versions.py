"""What each release of Ollama does when it is told nothing (envconfig/config.go, server/sched.go, fs/ggml/ggml.go)."""

import functools
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

from gpu_advisor.rules.versions import Releases, Version

_DAYS = """
0.6 2025-03-11  0.7 2025-05-14  0.8 2025-05-27  0.9 2025-05-28  0.10 2025-07-30  0.11 2025-08-05  0.12 2025-09-18
0.13 2025-11-18  0.14 2026-01-13  0.15 2026-01-23  0.16 2026-02-11  0.17 2026-02-22  0.18 2026-03-13  0.19 2026-03-29
0.20 2026-04-02  0.21 2026-04-16  0.22 2026-04-27  0.23 2026-05-02  0.24 2026-05-14  0.30 2026-06-01  0.31 2026-06-29
0.32 2026-07-13  0.33 2026-08-21
""".split()  # noqa: SIM905
RELEASES = Releases(dict(zip(_DAYS[::2], map(date.fromisoformat, _DAYS[1::2]), strict=True)))

_ROCM = "gfx908 gfx90a gfx942 gfx1030 gfx1100 gfx1101 gfx1102 gfx1151 gfx1200 gfx1201"
_ONE_SLOT = "mllama qwen3vl qwen3vlmoe"
_HYBRIDS = "qwen3next qwen35 qwen35moe lfm2 lfm2moe nemotron_h nemotron_h_moe nemotron_h_omni"
_FLASH = "gpt-oss gptoss qwen3 qwen3moe gemma3 qwen3vl qwen3vlmoe"


@dataclass(frozen=True)
class Behaviour:
    """Lists are words with spaces between them."""

    context: int | None = 2048
    """None goes by the cards' memory."""
    most_slots: int = 4
    """Where that many fit. Otherwise there is one."""
    one_slot: str = "mllama"
    flash: str | None = ""
    """The architectures that have flash attention. None leaves it to llama-server."""
    rocm: str = f"{_ROCM} gfx900 gfx906 gfx1010 gfx1012"
    vulkan: bool | None = None
    """Whether the Vulkan runner is on. None where there is none."""
    counts_carve_out: bool = True
    """It takes an integrated Radeon to have only what the firmware sets aside."""
    integrated: str | None = None
    """The integrated Radeons that it uses unasked. None for all."""
    own_runner: bool = True
    joins_parts: bool = False
    """Of a split GGUF file."""
    build: str = "b9452"
    """Of the llama-server that it starts, or that stands in for its own runner."""


_CHANGES: dict[str, dict[str, Any]] = {
    "0.6.7": {"context": 4096},
    "0.7": {"most_slots": 2},
    "0.10": {"most_slots": 1},
    "0.11.8": {"flash": "gpt-oss gptoss"},
    "0.12.4": {"flash": "gpt-oss gptoss qwen3 qwen3moe", "counts_carve_out": False},
    "0.12.6": {"flash": _FLASH, "one_slot": _ONE_SLOT, "rocm": f"{_ROCM} gfx1010 gfx1012"},
    "0.12.11": {"vulkan": False},
    "0.13": {"counts_carve_out": True},
    "0.13.3": {"flash": f"{_FLASH} mistral3 olmo3"},
    "0.14": {"counts_carve_out": False},
    "0.15.5": {
        "context": None,
        "flash": f"{_FLASH} mistral3 olmo3 glm4moelite gemma4 {_HYBRIDS}",
        "one_slot": f"{_ONE_SLOT} {_HYBRIDS}",
    },
    "0.24": {"rocm": f"{_ROCM} gfx950 gfx1010 gfx1012 gfx1103 gfx1150"},
    "0.30": {
        "own_runner": False,
        "flash": None,
        "vulkan": True,
        "rocm": f"{_ROCM} gfx950 gfx1150",
        "integrated": "",
        "joins_parts": True,
    },
    "0.30.1": {"integrated": "gfx1151"},
    "0.30.9": {"build": "b9626"},
    "0.31": {"build": "b9840"},
    "0.32.2": {"build": "b10069"},
    "0.32.6": {"build": "b10242"},
    "0.32.15": {"build": "b10488"},
}


@functools.cache
def behaviour_of(version: Version) -> Behaviour:
    behaviour = Behaviour()
    for since, change in _CHANGES.items():
        behaviour = replace(behaviour, **change) if version.since(since) else behaviour
    return behaviour
