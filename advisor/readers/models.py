"""Finds out what a MODEL argument names, and reads it."""

import difflib
import functools
import os
import re
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import tomli

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.probes.store import read_json
from gpu_advisor.readers import ollama_store
from gpu_advisor.readers.gguf import model as gguf
from gpu_advisor.readers.gguf.header import first_part, read_header
from gpu_advisor.readers.hf.config import model_of
from gpu_advisor.readers.hf.files import Folder
from gpu_advisor.readers.hf.model import read_files
from gpu_advisor.readers.weights import with_weights
from gpu_advisor.rules.model import Container, Model
from gpu_advisor.units import as_typed, is_size

_HUB_ID = re.compile(
    r"(?:(?:https://)?(?:hf\.co|huggingface\.co)/)?(\w[\w.-]{0,95}/\w[\w.-]{0,95})/?(?::([\w.-]+))?", re.ASCII
)


@functools.cache
def presets() -> dict[str, dict[str, Any]]:
    return tomli.loads((files("gpu_advisor.readers") / "presets.toml").read_text("utf-8"))


def read_model(name: str | Path, weights: Sequence[str] = (), container: Container | None = None) -> Model:
    """From a GGUF file, a config.json, a folder that holds either, a preset, an Ollama name or a hub id.

    `weights` is as for --weights. `container` is what the engine loads, where the engine is known.
    """
    weights = [weights] if isinstance(weights, str) else weights
    path = Path(os.path.expanduser(name))  # noqa: PTH111  # which, unlike Path's, takes an unknown ~user
    weights = [*map(as_typed, weights)]
    model = _from_disk(path) if os.path.exists(path) else _by_name(as_typed(str(name)), weights)  # noqa: PTH110
    if not _is_gguf_file(model):
        return with_weights(model, weights, container)
    if weights and model.origin != "hub":
        raise AdvisorError(f"--weights is for a config or a preset: {name} says what its own weights are")
    return model


def served_as(model: Model, container: Container) -> Model:
    """With the weights that an engine of that container would load, unless the user chose others."""
    if model.container == container or _is_gguf_file(model):
        return model
    return with_weights(model, model.weights_asked, container)


def with_projector(model: Model, path: str | Path) -> Model:
    return model.model_copy(update={"vision": gguf.projector_of(read_header(Path(path)), str(path))})


def _is_gguf_file(model: Model) -> bool:
    return model.container == "gguf" and model.weights_basis == "measured"


def _from_disk(path: Path) -> Model:
    if path.is_dir():
        return _from_folder(path)
    if path.suffix.lower() == ".safetensors":
        return _from_folder(path.parent)
    if path.suffix.lower() != ".json":
        return _from_gguf(path)
    try:
        config = read_json(path)
    except OSError as error:
        raise AdvisorError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise AdvisorError(f"{path} is not valid JSON: {error}") from error
    if path.name.lower() != "config.json":
        return model_of(config, path.stem, path)
    return _kept_at(model_of(config, path.absolute().parent.name, path), "config", path.absolute().parent)


def _from_gguf(path: Path) -> Model:
    return gguf.model_of(read_header(path), str(first_part(path).absolute()), path.stem)


def _from_folder(path: Path) -> Model:
    folder = Folder(path)
    has_safetensors = any(name.endswith(".safetensors") for name in folder.sizes)
    ggufs = sorted({first_part(file) for file in path.glob("*.gguf") if "mmproj" not in file.name.lower()})
    if "config.json" in folder.sizes and (has_safetensors or not ggufs):
        model = read_files(folder, path.resolve().name)
        return _kept_at(model, "folder" if has_safetensors else "config", path.absolute())
    if len(ggufs) > 1:
        raise AdvisorError(f"{path} holds several models: name one of {', '.join(file.name for file in ggufs)}")
    if not ggufs:
        raise AdvisorError(f"{path} holds no .gguf file and no config.json")
    return _from_gguf(ggufs[0])


def _kept_at(model: Model, origin: str, repository: object) -> Model:
    return model.model_copy(update={"origin": origin, "path": str(repository), "repository": str(repository)})


def _by_name(name: str, weights: Sequence[str]) -> Model:
    key = name.lower()
    if key in presets():
        return _kept_at(model_of(presets()[key], key, key), "preset", presets()[key]["hub"][0])
    if (blobs := ollama_store.blobs_of(name)) is not None:
        return _from_ollama(name, blobs)
    hub_id = _HUB_ID.fullmatch(name)
    if hub_id and not key.endswith((".gguf", ".json")) and not Path(name.partition("/")[0]).is_dir():
        return _from_hub(hub_id[1], hub_id[2], weights)
    known = [*presets(), *ollama_store.names()]
    near = difflib.get_close_matches(Path(key).stem if key.endswith(".gguf") else key, known)
    if not near and (Path(name).name != name or key.endswith((".gguf", ".json"))):
        raise AdvisorError(f"there is no file {name}. Check the path, or try a preset such as qwen3-32b")
    raise AdvisorError(
        f"there is no file {name}, and no preset or Ollama model of that name. "
        f"Check the path, or try {', '.join(near or known)}"
    )


def _from_ollama(name: str, blobs: dict[str, Path]) -> Model:
    if "model" not in blobs:
        raise AdvisorError(f"Ollama's {name} has no GGUF file on this machine: give its hub id or its config.json")
    model = _from_gguf(blobs["model"]).model_copy(update={"name": name, "origin": "ollama"})
    return with_projector(model, blobs["projector"]) if "projector" in blobs else model


def _from_hub(repository: str, tag: str | None, weights: Sequence[str]) -> Model:
    for key, preset in presets().items():
        if not tag and repository.lower() in map(str.lower, preset["hub"]):
            return _kept_at(model_of(preset, repository, key), "hub", repository)

    from gpu_advisor.readers.hf import hub

    if not tag and (folder := hub.downloaded(repository)):
        return _kept_at(read_files(Folder(folder), repository), "hub", repository)
    remote = hub.Repository(repository)
    suffixes = {Path(name).suffix for name in remote.sizes}
    if not tag and "config.json" in remote.sizes and (".safetensors" in suffixes or ".gguf" not in suffixes):
        return _kept_at(read_files(remote, repository), "hub", repository)
    tag = tag or next((option.strip() for option in weights if not is_size(option)), None)
    path = f"{repository}:{tag}" if tag else repository
    model = gguf.model_of(remote.gguf_header(remote.gguf_named(tag)), path, repository)
    vision = gguf.projector_of(remote.gguf_header(file), file) if (file := remote.projector()) else model.vision
    return model.model_copy(update={"origin": "hub", "vision": vision})
