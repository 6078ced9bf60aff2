"""The models that Ollama has pulled or created on this machine."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.probes.store import read_json
from gpu_advisor.readers.fields import Fields
from gpu_advisor.rules.launch import Word

_PART = r"\w[\w.-]*"
_NAME = re.compile(rf"(?:(?:({_PART}(?::[0-9]+)?)/)?({_PART})/)?({_PART})(?::({_PART}))?")
_DEFAULTS = ("*", "library", "", "latest")
"""Of the host, the namespace, the model and the tag."""
_SERVICE_STORE = "/usr/share/ollama/.ollama/models"


def _roots() -> Iterator[Path]:
    chosen = os.environ.get("OLLAMA_MODELS")
    yield from [Path(chosen)] if chosen else [Path.home() / ".ollama/models", Path(_SERVICE_STORE)]


def blobs_of(name: str) -> dict[str, Path] | None:
    """By kind: model, projector, draft, params and so on. None if the store has no such name."""
    if not (parts := _NAME.fullmatch(name)):
        return None
    wanted = [(part or default).lower() for part, default in zip(parts.groups(), _DEFAULTS, strict=True)]
    for root in _roots():
        for manifest in sorted(root.glob("manifests/*/*/*/*")):
            host, *rest = (part.lower() for part in manifest.parts[-4:])
            if rest == wanted[1:] and wanted[0] in ("*", host):
                return _blobs(root, manifest)
    return None


def names() -> list[str]:
    found = (manifest.parts[-3:] for root in _roots() for manifest in root.glob("manifests/*/*/*/*"))
    return sorted(f"{namespace}/{model}:{tag}".removeprefix("library/") for namespace, model, tag in found)


def _blobs(root: Path, manifest: Path) -> dict[str, Path]:
    try:
        entries = Fields({"manifest": read_json(manifest)}, manifest).section("manifest").items("layers")
    except (OSError, ValueError) as error:
        raise AdvisorError(f"cannot read Ollama's manifest {manifest}: {error}") from error
    blobs = {}
    for entry in (Fields(entry, manifest) for entry in entries if isinstance(entry, dict)):
        if digest := re.fullmatch(r"sha256:([0-9a-f]{64})", entry.text("digest")):
            blobs[entry.text("mediaType").rpartition(".")[2]] = root / "blobs" / f"sha256-{digest[1]}"
    return blobs


def stored_options(name: str) -> dict[str, Word]:
    """The whole-number parameters that Ollama keeps with a model. They beat its variables."""
    if not (path := (blobs_of(name) or {}).get("params")):
        return {}
    try:
        stored = dict(read_json(path))  # type: ignore[call-overload]
    except (OSError, TypeError, ValueError) as error:
        raise AdvisorError(f"cannot read the parameters of Ollama's {name} in {path}: {error}") from error
    return {key: Word(str(value)) for key, value in stored.items() if type(value) is int}
