"""A service in its engine's image, with the cards, the files and the shared memory that it needs."""
# ruff: noqa: PTH100, PTH113  # os.path takes any name, and drops .. without following links

import os
import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.kernels.sizes import GIB, ceil_div
from gpu_advisor.plan import Plan
from gpu_advisor.probes.profile import Device
from gpu_advisor.readers.configs.images import Offer, image_named, offered
from gpu_advisor.rendering import paths
from gpu_advisor.rendering.addresses import listening
from gpu_advisor.rendering.origin import Origin
from gpu_advisor.rules import builds
from gpu_advisor.rules.containers import container_of
from gpu_advisor.rules.engines import ENGINES, program_of
from gpu_advisor.rules.launch import DROP_IN
from gpu_advisor.writers.manifests import with_secrets
from gpu_advisor.writers.service import Container, Mount, Service

_LIBRARY_INSIDE = f"/usr/lib/{DROP_IN}"
_SPARE_CACHE_GIB, _UNSIZED_CACHE_GIB = 10, 100
"""Assumed: for compiled kernels beside the weights, and for a model whose size is not known."""


def contained(service: Service, origin: Origin, *, in_pod: bool) -> Service:
    profile = origin.checked.profile
    backend = builds.backend_of(origin.checked.launch.build, profile)
    cards, shown = _cards(origin, service)
    offer = offered(engine=service.engine, backend=backend, arch=cards[0].gpu.arch)
    image = _image(origin, offer, backend)
    maker = builds.native_backend(cards[0])
    lost = [] if container_of(origin.checked.launch) else [name for name in paths.SEARCH_PATHS if name in service.env]
    service = replace(service, notes=(*service.notes, *(f"{name} is left to the image" for name in lost)))
    env = {name: value for name, value in service.env.items() if name not in lost}
    if in_pod or maker == "cuda":  # AMD's device files show every card, so there the variable still chooses
        env = {name: shown if name.endswith("_VISIBLE_DEVICES") else value for name, value in env.items()}
    port = int(origin.listener.port.text) if origin.listener and container_of(origin.checked.launch) else 0
    port = port or service.port
    service = listening(replace(service, env=env), "0.0.0.0", port)
    mounts = [*_mounts(service, origin, image_named(image).folder or "/", offer)]
    keys = {one.name: f"/run/secrets/{one.name}" for one in service.secrets if one.file and not in_pod}
    mounts += [Mount(keys[one.name], one.file, "key") for one in service.secrets if one.name in keys]
    program, lead = _program(service, origin, image), with_secrets(service, keys)
    is_own = not lead and program == tuple(image_named(image).entry_point)
    arguments = service.argv[len(program) :]
    shared = origin.engine.shared_memory(origin.resolved).usual_bytes
    container = Container(
        image=image,
        entry_point=() if is_own else (*lead, *program),
        arguments=arguments,
        maker="nvidia" if maker == "cuda" else "amd" if maker == "rocm" else "intel",
        backend=backend,
        gpus=_ids(origin, cards),
        port=port,
        mounts=tuple({mount.inside: mount for mount in mounts}.values()),
        shared_memory_gib=ceil_div(2 * shared, GIB) or int(ENGINES[service.engine].container == "safetensors"),
        downloads=service.engine != "ollama"
        and not paths.looks_like_one(service.model or "/")
        and not any(secret.name == "HF_TOKEN" for secret in service.secrets),
        has_key=bool(origin.listener and origin.listener.keyed) or any(one.file for one in service.secrets),
        cache_gib=_cache_gib(service),
        health_command=tuple(word.format(url=f"http://127.0.0.1:{port}{service.health_path}") for word in offer.health)
        * bool(service.health_path),
    )
    folder = origin.checked.server.folder if container_of(origin.checked.launch) else None
    folder = None if folder == image_named(image).folder else folder
    return replace(service, container=container, argv=(*program, *arguments), folder=folder)


def _cards(origin: Origin, service: Service) -> tuple[list[Device], str]:
    """Those to hand in, in the machine's order, and the launch's own order of them by their numbers inside.

    A flag may count among all that the launch sees, so only those after the last that it uses are left out.
    """
    profile, launch = origin.checked.profile, origin.checked.launch
    seen = builds.reachable(profile, builds.backend_of(launch.build, profile), service.env)
    if not (used := origin.engine.devices(origin.resolved)) or not seen:
        raise AdvisorError(f"{service.title} uses no GPU, and only containers with one are rendered: use --to sh")
    if not origin.engine.runs_on_cpu:
        seen = seen[: 1 + max(place for place, device in enumerate(seen) if device in used)]
    cards = sorted(seen, key=profile.devices.index)
    return cards, ",".join(str(cards.index(device)) for device in seen)


def _ids(origin: Origin, cards: list[Device]) -> tuple[str, ...]:
    """A container that chose its cards has numbered them anew."""
    box = container_of(origin.checked.launch)
    given = box.gpus.value if box and box.gpus else None
    if isinstance(given, tuple) and len(given) == len(origin.checked.profile.devices):
        return tuple(sorted(given, key=lambda name: name.zfill(3))[card.index] for card in cards)
    return tuple(str(card.index) for card in cards)


def _image(origin: Origin, offer: Offer, backend: str) -> str:
    box, engine, asked = container_of(origin.checked.launch), origin.engine, origin.checked.launch.build.version
    if origin.placement.image or (box and box.image and box.image.known):
        return origin.placement.image or str(box and box.image and box.image.text)
    if not offer.image:
        raise AdvisorError(f"{engine.name} publishes no image: name your own with --image, or use --to sh")
    version = engine.releases.find(asked)
    is_named = bool(asked and re.fullmatch(r"[bv]?\d+(\.\w+)*", asked))
    name = (asked if asked and is_named else version.name).removeprefix("v")
    name = f"b{name}" if name.isdecimal() else f"{name}.0" if name.count(".") == 1 else name
    is_pinned = is_named and not origin.checked.launch.build.installed
    return (offer.image if is_pinned else offer.unpinned or offer.image).format(version=name, backend=backend)


def _program(service: Service, origin: Origin, image: str) -> tuple[str, ...]:
    """The image's own words for it, where its entry point starts the same program."""
    own = tuple(image_named(image).entry_point)
    if own and program_of([*own, *service.argv[len(own) :]]) == program_of(service.argv):
        return own
    first, *rest = service.program
    if container_of(origin.checked.launch):
        return first, *rest
    return re.sub(r"^python[\d.]*$", "python3", PurePosixPath(first).name), *rest


def _mounts(service: Service, origin: Origin, folder: str, offer: Offer) -> Iterator[Mount]:
    """Each file keeps its path, so that the command and its logs read the same inside."""
    mounts: list[Mount] = []

    def note(name: str, path: str) -> str:
        inside, outside = posixpath.normpath(posixpath.join(folder, path)), origin.folder / path
        is_asked = path == service.model and origin.placement.model_path
        if paths.looks_like_one(path) and (is_asked or not container_of(origin.checked.launch)):
            mounts.extend(paths.mounts_for(name, inside, Path(os.path.normpath(outside))))
        return path

    for old in origin.checked.server.mounts:
        if not old.inside.startswith("/dev/"):
            outside = os.path.abspath(old.outside) if old.outside else None
            is_written = not outside or paths.is_written(old.inside) or old.inside.startswith(offer.cache)
            mount = Mount(old.inside, outside, "file" if os.path.isfile(outside or "") else "folder", not is_written)
            mounts.append(mount if outside else mount._replace(kind="cache"))
    paths.mapped(service.argv, service.env, service.model, note)
    for companion in origin.engine.companions_of(service.plan.launch.launch()).values():  # one may be inside JSON
        note("", companion)
    if service.engine == "ollama" and service.model and service.model_is_file:
        note("", service.model)
    yield from mounts
    if service.drop_in:
        yield Mount(_LIBRARY_INSIDE, service.drop_in)
    keeps_files = service.engine != "llama.cpp" or not service.model_is_file
    if keeps_files and not any(mount.inside.startswith(offer.cache) for mount in mounts):
        yield Mount(offer.cache, None, "cache", read_only=False)


def _cache_gib(service: Service) -> int:
    if not isinstance(service.plan, Plan):
        return _UNSIZED_CACHE_GIB
    is_mounted = service.engine != "ollama" and paths.looks_like_one(service.model or "")  # Ollama copies it
    weights = 0 if is_mounted else service.plan.model.weights_bytes
    return ceil_div(weights, GIB) + _SPARE_CACHE_GIB
