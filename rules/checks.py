"""Checks that hold for every engine."""

from collections.abc import Iterator
from typing import Any

from gpu_advisor.kernels.sizes import show_bytes
from gpu_advisor.rules.engine import Case, Checks, Problem
from gpu_advisor.rules.unknowns import unknown_visibility

check: Checks[Any] = Checks()

_HOST_FIX = "keep less on the host, or free some of its memory"


def _host_need(case: Case[Any]) -> int:
    """An integrated GPU's memory is the host's too."""
    shared = {device.gpu.name for device in case.profile.devices if device.gpu.integrated}
    own = (device for device in case.memory.devices if device.name in shared and not device.node)
    return case.memory.host_bytes + sum(device.total_bytes for device in own)


def _host_has(case: Case[Any]) -> str:
    host = case.profile.host
    owner = "its control group allows" if host.confined else "it is assumed to have" if host.guessed else "it has"
    return f"{owner} {show_bytes(host.total_bytes)}"


def _overflows_host(case: Case[Any]) -> bool:
    host = case.profile.host
    return not host.guessed and case.memory.host_bytes - case.memory.host_mapped_bytes > host.total_bytes


@check
def host_out_of_memory(case: Case[Any]) -> Iterator[Problem]:
    """The server allocates more of the host's memory than there is, or than a container's limit allows.

    The kernel then kills it, often with no line in its log. Weights that are only mapped from a file do not count here.

    Source: Linux's out-of-memory killer, and memory.max in its control groups (admin-guide/cgroup-v2).
    """
    if _overflows_host(case):
        needed = show_bytes(case.memory.host_bytes - case.memory.host_mapped_bytes)
        yield Problem("error", f"the server allocates {needed} on the host, but {_host_has(case)}", _HOST_FIX)


@check
def host_memory_short(case: Case[Any]) -> Iterator[Problem]:
    """The server keeps more in the host's memory than is free.

    Weights that are mapped from a file are then read from the disk again for each token, and the rest is swapped.
    Where only the cards were named, the host's memory is a guess: give it with --ram.

    Source: mmap(2): the kernel drops a mapped file's pages when memory runs short.
    """
    host, needed = case.profile.host, _host_need(case)
    if needed > host.free_bytes and not _overflows_host(case):
        message = f"the server keeps {show_bytes(needed)} in the host's memory, but {_host_has(case)}"
        message += f", with {show_bytes(host.free_bytes)} free" if host.free_bytes < host.total_bytes else ""
        fix = "say how much it has with --ram" if host.guessed else _HOST_FIX
        yield Problem("warning", message, fix, uncertain=host.guessed)


@check
def unknown_architecture(case: Case[Any]) -> Iterator[Problem]:
    """The model's layers are of a kind that gpu-advisor has no formula for.

    Sizing it as if it were a Llama can be wrong several times over, so only its weights are counted. The cache and the
    buffers come on top.

    Source: gpu-advisor's table of model families, in docs/formats.md.
    """
    if reason := case.model.not_understood:
        counted = "only the weights are counted" if case.model.weights_bytes else "nothing is sized"
        message = f"{reason}, so {counted}"
        yield Problem("warning", message, "start the server once, and read the sizes in its log", uncertain=True)


@check
def unknown_cards(case: Case[Any]) -> Iterator[Problem]:
    """Only running the file would tell which cards a variable leaves the server, so it is taken to see them all.

    Source: the *_VISIBLE_DEVICES variables of CUDA, ROCm and ggml's Vulkan back end.
    """
    for name, word in unknown_visibility(case.launch).items():
        message = f"the value of {name} is not known, so every card is counted"
        yield Problem("warning", message, "write the value itself, or give it a default", word.span, uncertain=True)


@check
def engine_version_unknown(case: Case[Any]) -> Iterator[Problem]:
    """gpu-advisor's tables do not cover this version of the engine.

    The nearest version that they cover stands in for it. Its defaults may differ, and a flag that the tables lack is
    only a warning.

    Source: gpu-advisor's tables of releases, in docs/engines.md.
    """
    if case.version.outside:
        message = f"{case.launch.engine} {case.version.name} {case.version.outside}"
        yield Problem("note", message, "update gpu-advisor, or give another --engine-version")


@check
def engine_version_assumed(case: Case[Any]) -> Iterator[Problem]:
    """The installed engine is never run, and the files around it do not give its version.

    An older one than the newest known may lack some of a plan's flags, and have other defaults.

    Source: the records of conda, pip and Homebrew beside the program, and the names of its libraries.
    """
    build = case.launch.build
    if build.installed and not build.version:
        message = f"the version of {build.installed.path} cannot be told, so it is taken to be {case.version.name}"
        yield Problem("note", message, "say which it is with --engine-version")


@check
def weights_assumed(case: Case[Any]) -> Iterator[Problem]:
    """A config or a preset gives the model's shape, but not the type that its weights are stored in.

    Source: gpu-advisor's default weight types, in docs/recommend.md.
    """
    if case.model.weights_basis == "assumed":
        message = f"the weights are assumed to be {case.model.weights}"
        yield Problem("note", message, "name the model's own files, or give --weights")


@check
def not_measured(case: Case[Any]) -> Iterator[Problem]:
    """A probe did not run, failed, or ran on a card that was busy or throttled.

    The catalog's figure takes its place, or else an assumed one. `gpu-advisor probe` measures everything again.

    Source: gpu-advisor's probes, in docs/probes.md.
    """
    for problem in case.profile.problems:
        yield Problem("note", problem, "")
    for device in case.profile.devices:
        if doubts := {rate.doubt for rate in device.rates.values() if rate.doubt}:
            message = f"{device.gpu.name}'s rates may be too low: {'; '.join(sorted(doubts))}"
            yield Problem("note", message, "run `gpu-advisor probe` when the card is idle and cool")


@check
def kernels_emitted_only(case: Case[Any]) -> Iterator[Problem]:
    """--accelerate puts gpu-advisor's kernels inside the CUDA and ROCm builds of llama.cpp, and no other engine.

    For the rest they are written out as source, and the predicted speed is that of the engine's own.

    Source: docs/drop-in.md.
    """
    if case.launch.build.drop_in and not case.launch.preloads_drop_in:
        message = f"our kernels are emitted only: this launch runs on {case.launch.engine}'s own"
        yield Problem("note", message, "call them from C or PyTorch, or use a CUDA or ROCm build of llama.cpp")
