"""The engines, and the commands that start them. An engine's rules are imported only when it is asked for."""

import functools
import importlib
import re
from collections.abc import Sequence
from pathlib import PureWindowsPath
from typing import TYPE_CHECKING, Any, NamedTuple

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.probes.profile import Profile
from gpu_advisor.rules.model import Container, Model

if TYPE_CHECKING:
    from gpu_advisor.rules.engine import Engine


class Listing(NamedTuple):
    container: Container
    programs: tuple[str, ...]
    package: str | None = None
    """What installers call it, where their version number is the engine's own."""
    marks: str | None = None
    """A pattern for the words and variables that tell a fork from the engine whose programs it shares."""


_VLLM_PROGRAMS = (
    "vllm serve",
    "python -m vllm.entrypoints.openai.api_server",
    "python -m vllm.entrypoints.cli.main serve",
)
_LLAMA_PROGRAMS = (
    *("llama-server", "llama-cli", "llama-completion", "llama-bench"),
    *("llama serve", "llama cli", "llama completion", "llama bench"),
)
ENGINES = {
    "llama.cpp": Listing("gguf", _LLAMA_PROGRAMS, "llama.cpp"),
    "ollama": Listing("gguf", ("ollama serve", "ollama start", "ollama run"), "ollama"),
    "vllm": Listing("safetensors", _VLLM_PROGRAMS, "vllm"),
    "sglang": Listing("safetensors", ("sglang serve", "python -m sglang.launch_server"), "sglang"),
    "vllm-rdna": Listing("safetensors", _VLLM_PROGRAMS, marks=r"VLLM_(USE_)?RDNA|\bRDNA_ATTN$|(^|=)leapquant$"),
    "strata": Listing("gguf", ("strata-poly",)),
}
_WEIGHTS_SHARE = 0.8
_FEW_REQUESTS = 16
_PROGRAMS = {tuple(program.split()): program for listing in ENGINES.values() for program in listing.programs}


@functools.cache
def engine_named(name: str) -> "Engine[Any]":
    """The folder rules/vllm_rdna exports VLLM_RDNA, and so on."""
    if name not in ENGINES:
        raise AdvisorError(f"there are no rules for the engine {name!r}; there are for {', '.join(ENGINES)}")
    folder = re.sub(r"\W", "_", name)
    engine: Engine[Any] = getattr(importlib.import_module(f"gpu_advisor.rules.{folder}"), folder.upper())
    return engine


def program_of(words: Sequence[str]) -> str | None:
    """The program that a command starts with, whatever its path and its Python's version."""
    if not words:
        return None
    plain = (_plain(words[0]), *words[1:4])
    return _PROGRAMS.get(plain[:1]) or _PROGRAMS.get(plain[:2]) or _PROGRAMS.get(plain[:3]) or _PROGRAMS.get(plain)


@functools.cache
def _plain(path: str) -> str:
    return re.sub(r"^python[0-9.]*$", "python", PureWindowsPath(path).name.lower().removesuffix(".exe"))


def engine_running(words: Sequence[str], variables: Sequence[str], named: str | None = None) -> str:
    """The engine that a command starts. Only the user can say for sure that it is a fork."""
    program = program_of(words)
    if not (names := [name for name, listing in ENGINES.items() if program in listing.programs]):
        known = ", ".join(dict.fromkeys(listing.programs[0] for listing in ENGINES.values()))
        raise AdvisorError(f"the command must start with one of {known}" + (f"; not {words[0]!r}" if words else ""))
    if named and named not in names:
        raise AdvisorError(f"{program} starts {' or '.join(names)}, not {named}: correct --engine, or leave it out")
    forks = (name for name in names if (marks := ENGINES[name].marks) and _any_has(marks, [*words, *variables]))
    return named or next(forks, names[0])


def _any_has(pattern: str, texts: Sequence[str]) -> bool:
    return any(re.search(pattern, text) for text in texts)


def engine_suiting(model: Model, profile: Profile, concurrency: int = 1) -> str:
    """By the model's format first. Where that is not settled, or the card rules it out, by the machine."""
    gpu = max((device.gpu for device in profile.devices), key=lambda gpu: (not gpu.integrated, gpu.memory_bytes))
    paged = "vllm-rdna" if gpu.arch.startswith("gfx103") else "vllm"
    if model.origin == "ollama":
        return "ollama"
    if model.weights_asked or (model.container == "gguf" and model.weights_basis == "measured"):
        return paged if model.container == "safetensors" else "llama.cpp"
    if not (gpu.sm >= 75 or gpu.family in ("cdna", "rdna3") or paged == "vllm-rdna"):
        return "llama.cpp"
    if profile.nodes > 1:
        return paged
    # A preset is published in both formats, and only llama.cpp does well with weights that outgrow the cards.
    room = _WEIGHTS_SHARE * sum(device.vram.free_bytes for device in profile.devices)
    if model.container == "gguf" and concurrency > _FEW_REQUESTS:  # many requests gain from a paged cache
        return paged if 2 * sum(tensor.elements for tensor in model.tensors()) <= room else "llama.cpp"
    outgrows = model.origin == "preset" and model.weights_bytes > room
    return paged if model.container == "safetensors" and not outgrows else "llama.cpp"
