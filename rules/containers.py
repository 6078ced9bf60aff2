"""What a container or a service unit withholds from a server, whichever engine it is."""

import math
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

from gpu_advisor.kernels.sizes import GIB, MIB, round_up, show_bytes
from gpu_advisor.rules import builds
from gpu_advisor.rules.engine import Case, Checks, Problem
from gpu_advisor.rules.engines import engine_named, program_of
from gpu_advisor.rules.launch import Enclosure, Launch, Word
from gpu_advisor.rules.proposals import container, dropped, remedy

check: Checks[Any] = Checks()

_DEFAULT_SHARED_BYTES = 64 * MIB
_PROCESS_DOUBT = GIB
"""Assumed: how much less than its estimate a process may hold."""
_FASTEST_DISK, _USUAL_DISK = 5e9, 0.5e9
"""Assumed, in bytes a second: the page cache or a fast NVMe drive, and a network volume or a SATA drive."""
_GIVE_GPUS = {
    "docker": "add --gpus all; for AMD, --device /dev/kfd --device /dev/dri",
    "compose": "add `gpus: all`; for AMD, the devices /dev/kfd and /dev/dri",
    "kubernetes": "add nvidia.com/gpu or amd.com/gpu to resources.limits",
}
_GIVE_SHARED = {
    "docker": "--shm-size {size}g, or --ipc=host",
    "compose": "`shm_size: {size}g`, or `ipc: host`",
    "kubernetes": "mount an emptyDir with `medium: Memory` and `sizeLimit: {size}Gi` on /dev/shm",
}
_GIVE_TIME = {
    "docker": "--health-start-period {seconds}s",
    "compose": "`start_period: {seconds}s` in the healthcheck",
    "kubernetes": "a startupProbe whose failureThreshold x periodSeconds is {seconds} or more",
    "systemd": "TimeoutStartSec={seconds}",
    "llama-swap": "healthCheckTimeout: {seconds}",
}
_ONLY_REPORT = ("docker", "compose")


def container_of(launch: Launch) -> Enclosure | None:
    return launch.enclosure if launch.enclosure and launch.enclosure.is_container else None


def gpus_given(launch: Launch) -> int | None:
    """None outside a container, and where it has all of the machine's or an unknown number."""
    given = box.gpus.value if (box := container_of(launch)) and box.gpus else None
    return len(given) if isinstance(given, tuple) else given if isinstance(given, int) else None


@check
def container_no_gpu(case: Case[Any]) -> Iterator[Problem]:
    """A container sees no GPU unless it is given one. vLLM and SGLang then stop; llama.cpp and Ollama use the CPU.

    The exception is a host whose default runtime is NVIDIA's. Asking for the GPU is harmless there too.

    Source: the NVIDIA Container Toolkit's and Kubernetes' documentation of device requests.
    """
    if not (box := container_of(case.launch)) or (box.gpus and gpus_given(case.launch) != 0):
        return
    installed, used = case.launch.build.installed, len(_own_cards(case))
    if (installed and installed.backends == ()) or (box.image and "cpu" in box.image.text.rpartition("/")[2]):
        return  # an image for the CPU has no use for one
    if not box.gpus and (named := case.launch.env.get("NVIDIA_VISIBLE_DEVICES")) and named.span:
        message = "this variable gives GPUs only where NVIDIA's runtime is the default"
        yield Problem("warning", message, _GIVE_GPUS[box.kind], named.span, uncertain=True)
        return
    starts = engine_named(case.launch.engine).runs_on_cpu
    message = "the container is given no GPU, so the server " + ("runs on the CPU" if starts else "finds no device")
    span, remedies = box.gpus.span if box.gpus else box.span, (remedy(container("gpus", max(1, used))),)
    yield Problem("warning" if starts else "error", message, _GIVE_GPUS[box.kind], span, remedies=remedies)


def _own_cards(case: Case[Any]) -> list[str]:
    return [device.name for device in case.memory.devices if not device.node]


@check
def container_gpus_missing(case: Case[Any]) -> Iterator[Problem]:
    """The container asks for more GPUs than the machine has. Docker refuses it, and a pod stays Pending.

    Source: the NVIDIA Container Toolkit's and Kubernetes' documentation of device requests.
    """
    box, has = container_of(case.launch), len(case.profile.devices)
    if box and box.gpus and isinstance(asked := box.gpus.value, int) and asked > has:
        message = f"the container asks for {asked} GPUs, and the machine has {has}"
        fix = f"ask for {has}, or name the machine's cards with --gpu"
        yield Problem("error", message, fix, box.gpus.span, remedies=(remedy(container("gpus", has)),))


@check
def container_gpus_idle(case: Case[Any]) -> Iterator[Problem]:
    """The container is given more GPUs than the server uses. In Kubernetes no other pod can have them.

    vLLM and SGLang use tensor x pipeline x data cards, which is one unless a flag says more.

    Source: vLLM's config/parallel.py and SGLang's server_args.py.
    """
    box, given, used = container_of(case.launch), gpus_given(case.launch), len(_own_cards(case))
    chooses = engine_named(case.launch.engine).runs_on_cpu  # those engines take as many as each model needs
    if box and box.gpus and given and not chooses and 0 < used < given <= len(case.profile.devices):
        message = f"the container is given {given} GPUs, and the server uses {used}"
        fix, remedies = f"give it {used}, or raise its parallel sizes", (remedy(container("gpus", used)),)
        yield Problem("warning", message, fix, box.gpus.span, remedies=remedies)


def image_reaches_no_card(case: Case[Any]) -> bool:
    box, backend = container_of(case.launch), case.launch.build.backend
    return bool(box and box.image and backend and backend not in builds.backends_for(case.profile))


@check
def image_for_other_gpu(case: Case[Any]) -> Iterator[Problem]:
    """An image holds one GPU maker's libraries and kernels, and finds no device among another's cards.

    Source: each engine's Dockerfiles, which advisor/readers/configs/images.toml lists.
    """
    if (box := container_of(case.launch)) and box.image and image_reaches_no_card(case):
        device, starts = case.profile.devices[0], engine_named(case.launch.engine).runs_on_cpu
        message = f"this image is built for {case.launch.build.backend}, which does not reach the {device.gpu.name}"
        fix = f"use the engine's {builds.native_backend(device)} image"
        yield Problem("warning" if starts else "error", message, fix, box.image.span)


def repeated_words(entry_point: tuple[Word, ...], command: tuple[Word, ...]) -> tuple[Word, ...]:
    """Those at the start of a command that name the server again, after an entry point that already does."""
    entry, words = [word.text for word in entry_point], [word.text for word in command]
    if not entry or not words:
        return ()
    if program_of(entry):
        again = program_of(words)
        return command[: len(again.split())] if again else command[:1] if entry[1:] == words[:1] else ()
    named_again = len(entry) == 1 and program_of([*entry, *words[1:]]) and program_of(words)
    return command[:1] if named_again and PurePosixPath(entry[0]).name == PurePosixPath(words[0]).name else ()


@check
def entry_point_repeated(case: Case[Any]) -> Iterator[Problem]:
    """A container's command is added to its image's entry point, which in most engines' images is the server itself.

    The server then takes its own name for a model or an unknown argument, and stops.

    Source: each engine's Dockerfiles, which advisor/readers/configs/images.toml lists.
    """
    if (box := container_of(case.launch)) and (again := repeated_words(box.entry_point, box.command)):
        entry, words = (" ".join(word.text for word in each) for each in (box.entry_point, again))
        message = f"the entry point is already `{entry}`, so the container runs `{entry} {words} ...`"
        remedies = (remedy(*map(dropped, again)),)
        yield Problem("error", message, f"remove `{words}`, and keep the arguments", again[0].span, remedies=remedies)


@check
def shared_memory(case: Case[Any]) -> Iterator[Problem]:
    """A container has 64 MiB of /dev/shm by default, and a server's processes talk through it.

    With several cards vLLM makes rings of 160 and 240 MiB there. From 0.27 it stops with `Insufficient space in
    /dev/shm`. Before that, and in SGLang, the pages run out later: NCCL fails, or a worker dies of a bus error.

    Source: vLLM's distributed/device_communicators/shm_broadcast.py, and its pull request 48879.
    """
    box = container_of(case.launch)
    if not box or (box.host_ipc and box.host_ipc.value is not False):
        return
    given = box.shared_memory_bytes
    size = given.value if given else _DEFAULT_SHARED_BYTES
    least, usual = engine_named(case.launch.engine).shared_memory(case.server)
    if size is not None and size < usual:
        refused, enough = size < least, round_up(usual, GIB)
        needs = f"needs {show_bytes(least)} to start" if refused else f"may fill {show_bytes(usual)}"
        yield Problem(
            "error" if refused else "warning",
            f"/dev/shm holds {show_bytes(size)}{'' if given else ' by default'}, and the server {needs}",
            _GIVE_SHARED[box.kind].format(size=enough // GIB),
            given.span if given else box.span,
            remedies=(remedy(container("shared_memory_bytes", enough)),),
        )


@check
def memory_limit(case: Case[Any]) -> Iterator[Problem]:
    """The container's or the unit's memory limit is below what the server keeps on the host.

    The kernel kills it with no line in its log: exit status 137, or OOMKilled. Weights that are mapped from a file
    count too, but they are dropped and read again, so they only make it slow.

    Source: the kernel's documentation of memory.max in control groups.
    """
    limit = case.launch.enclosure.memory_limit_bytes if case.launch.enclosure else None
    if not limit or not limit.value or limit.value >= case.memory.host_bytes:
        return
    whole, size = case.memory.host_bytes, limit.value
    allocated = whole - case.memory.host_mapped_bytes
    doubt = min(allocated // 2, _PROCESS_DOUBT * (1 + len(_own_cards(case))))
    need = f"allocates about {show_bytes(allocated)}" if allocated > size else f"maps and holds {show_bytes(whole)}"
    enough = round_up(whole + doubt, GIB)
    yield Problem(
        "error" if allocated - doubt >= size else "warning",
        f"the limit is {show_bytes(size)}, and the server {need} on the host",
        f"raise it to {enough // GIB} GiB, or keep less on the host",
        limit.span,
        uncertain=allocated - doubt < size < allocated,
        remedies=(remedy(container("memory_limit_bytes", enough)),),
    )


def startup_seconds(case: Case[Any]) -> tuple[float, float] | None:
    """The least and the usual time until the server is healthy, with its weights already on the disk."""
    if not (listener := engine_named(case.launch.engine).listener(case.server)) or not listener.warm_up_s:
        return None
    weights = sum(device.weights_bytes for device in case.memory.devices if not device.node)
    least, usual = listener.warm_up_s
    return least + weights / _FASTEST_DISK, usual + weights / _USUAL_DISK


@check
def startup_too_short(case: Case[Any]) -> Iterator[Problem]:
    """The health check gives up before the model has loaded.

    Kubernetes, systemd and llama-swap then kill the server, and the next try ends alike. Docker only calls it
    unhealthy, which stops what depends on it. The time is assumed: the weights at 0.5 to 5 GB/s, and the engine's own
    warm-up. A download comes on top.

    Source: Kubernetes' documentation of probes, Docker's of HEALTHCHECK, llama-swap's, and systemd.service(5).
    """
    box = case.launch.enclosure
    if not box or not box.startup_s or box.startup_s.value is None or not (times := startup_seconds(case)):
        return
    allowed, (least, usual), kills = box.startup_s.value, times, box.kind not in _ONLY_REPORT
    if allowed < usual:
        enough = 60 * math.ceil(2 * usual / 60)
        yield Problem(
            "error" if kills and allowed < least else "warning",
            f"the server is {'killed' if kills else 'called unhealthy'} after {allowed:.0f} s, "
            f"and {case.model.name} takes {least:.0f} to {usual:.0f} s to start (assumed)",
            _GIVE_TIME[box.kind].format(seconds=enough),
            box.startup_s.span,
            uncertain=kills and allowed >= least,
            remedies=(remedy(container("startup_s", enough)),),
        )
