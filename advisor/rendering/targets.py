"""The formats that `render` writes: what each can express, and what a service needs to run in it."""

import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.rendering import paths
from gpu_advisor.rendering.addresses import listening
from gpu_advisor.rendering.containers import contained
from gpu_advisor.rendering.origin import Origin
from gpu_advisor.rules.deployment import LOOPBACK
from gpu_advisor.writers import manifests, preload
from gpu_advisor.writers.service import Service

_SECRETS = "/etc/gpu-advisor"
_IN_NO_CONTAINER = {"strata": "Strata's server is a script in its own folder, and it has no image"}


class Target(NamedTuple):
    title: str
    write: Callable[[Sequence[Service]], dict[str, str]]
    fit: Callable[[Service, Origin], Service]
    refuses: dict[str, str] = {}  # noqa: RUF012
    """By engine, why it cannot run there."""
    is_container: bool = False
    holds_nodes: bool = False
    needs_port: bool = True


def _script(service: Service, _: Origin) -> Service:
    _need_identifiers(service)
    wanted = [secret.supplied_as for secret in service.secrets if not secret.file]
    return _noted(service, [f"set {', '.join(wanted)} before it starts"] * bool(wanted))


def _unit(service: Service, origin: Origin) -> Service:
    _need_identifiers(service)
    files = {secret.name: f"{_SECRETS}/{service.name}/{secret.name}" for secret in service.secrets if not secret.file}
    secrets = tuple(secret._replace(file=secret.file or files[secret.name]) for secret in service.secrets)
    notes = [f"put the secret {name} in {path}, readable by root alone" for name, path in files.items()]
    program, folder = service.argv[0], service.folder
    if "/" not in program and not (program := shutil.which(program) or program).startswith("/"):
        notes.append(f"{program} is not installed here, and a unit seeks it only under /usr: give its whole path")
    if service.model and service.model_is_file and not service.model.startswith("/"):
        folder = folder or str(origin.folder)
    service = replace(service, argv=(program, *service.argv[1:]), secrets=secrets, folder=folder)
    return _noted(_preloading(service), notes)


def _swapped(service: Service, _: Origin) -> Service:
    if "${" in (manifests.served_as(service) or ""):
        raise AdvisorError(f"llama-swap would take a part of {service.model!r} for a macro: add --served-model-name")
    wanted = [*service.proxy_variables, *(secret.supplied_as for secret in service.secrets if not secret.file)]
    notes = [f"set {', '.join(wanted)} in llama-swap's environment"] * bool(wanted)
    return _noted(_preloading(listening(service, LOOPBACK, None)), notes)


def _composed(service: Service, origin: Origin) -> Service:
    wanted = [secret.supplied_as for secret in service.secrets if not secret.file]
    host = LOOPBACK if service.host == "localhost" else service.host
    if not re.fullmatch(r"[\d.]+|[\da-f]*:[\da-f:.]*", host, re.IGNORECASE):
        raise AdvisorError(f"Docker publishes a port on an IP address, which {host!r} is not: give one with --host")
    notes = [f"set {', '.join(wanted)} in the environment, or in .env beside this file"] * bool(wanted)
    return _noted(contained(replace(service, host=host), origin, in_pod=False), notes)


def _pod(service: Service, origin: Origin) -> Service:
    service = contained(service, origin, in_pod=True)
    assert service.container
    parts = [
        f'--from-literal={one.name}="' + (f'$(head -n 1 {shlex.quote(one.file)})"' if one.file else f'${one.name}"')
        for one in service.secrets
    ]
    mounts = enumerate(service.container.mounts, 1)
    parts += [f"--from-file=file-{number}={shlex.quote(one.inside)}" for number, one in mounts if one.kind == "key"]
    return _noted(
        service, [f"first run `kubectl create secret generic {service.name} {' '.join(parts)}`"] * bool(parts)
    )


def _need_identifiers(service: Service) -> None:
    for name in (*service.env, *(secret.name for secret in service.secrets)):
        if not (name.isascii() and name.isidentifier()):
            raise AdvisorError(f"only a container can have a variable called {name!r}: rename it")


def _preloading(service: Service) -> Service:
    if not service.drop_in:
        return service
    return replace(service, env=preload.process_environment(service.env, Path(service.drop_in).parents[1], {}))


def _noted(service: Service, notes: Sequence[str]) -> Service:
    return replace(service, notes=(*service.notes, *notes))


def _modelfile(service: Service, origin: Origin) -> Service:
    if not service.model:
        raise AdvisorError(f"{origin.validation.source.name} names no model to make it from: give --model-path")
    _need_identifiers(service)
    return _noted(service, [f"also give the server the secret {secret.name}" for secret in service.secrets])


def missing_files(service: Service, origin: Origin) -> Iterator[str]:
    """A script takes MODEL when it starts, and says so itself."""
    if service.model_is_missing:
        raise AdvisorError(f"{service.title} was planned from its description: name its weights with --model-path")
    is_path = service.model and (service.model_is_file or paths.looks_like_one(service.model))
    if is_path and not os.path.exists(path := origin.folder / str(service.model)):  # noqa: PTH110
        yield f"there is no model at {path}: put it there, or name it with --model-path"


_ONLY_OLLAMA = "a Modelfile describes a model to Ollama, which has none of this engine's settings"
TARGETS = {
    "sh": Target("a script", manifests.scripts, _script, holds_nodes=True, needs_port=False),
    "systemd": Target("a unit", manifests.units, _unit, holds_nodes=True),
    "compose": Target("a Compose file", manifests.compose, _composed, _IN_NO_CONTAINER, is_container=True),
    "k8s": Target("Kubernetes manifests", manifests.kubernetes, _pod, _IN_NO_CONTAINER, is_container=True),
    "llama-swap": Target(
        "a llama-swap entry",
        manifests.llama_swap,
        _swapped,
        {
            "ollama": "Ollama loads and unloads its models itself, and takes its port from no flag",
            "strata": "Strata's server starts from a run config, which its script writes",
        },
    ),
    "modelfile": Target(
        "a Modelfile",
        manifests.modelfiles,
        _modelfile,
        dict.fromkeys(("llama.cpp", "vllm", "sglang", "vllm-rdna", "strata"), _ONLY_OLLAMA),
    ),
}
