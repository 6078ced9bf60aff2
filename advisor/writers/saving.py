"""Writes the files under --out, and never over one that a person wrote or edited."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.kernels.storage import digest, made, turn_at, write_together, writing_to
from gpu_advisor.probes.store import read_json

_MANIFEST = ".gpu-advisor.json"
"""The digest of each file as it was written."""
_RENDERED = ".gpu-advisor.rendered"
"""The same for `render`, whose files a new plan leaves alone. `kubectl apply` would read a name that ends in .json."""


def write_files(folder: Path, files: Mapping[str, bytes], *, force: bool) -> list[Path]:
    """Files that an earlier run wrote and this one does not are removed, unless they were edited."""
    with _writing_to(folder):
        stale = _untouched(folder, _MANIFEST).keys() - files.keys()
        written = _write(folder, files, _MANIFEST, {}, force=force)
        for name in stale:
            (folder / name).unlink()
            with contextlib.suppress(OSError):
                for emptied in Path(name).parents[:-1]:
                    (folder / emptied).rmdir()
    return written


def add_files(folder: Path, files: Mapping[str, bytes], *, force: bool) -> list[Path]:
    """Beside whatever is there."""
    with _writing_to(folder):
        return _write(folder, files, _RENDERED, _untouched(folder, _RENDERED), force=force)


@contextlib.contextmanager
def _writing_to(folder: Path) -> Iterator[None]:
    with writing_to(folder), made(folder), turn_at(folder):
        yield


def _write(folder: Path, files: Mapping[str, bytes], manifest: str, kept: dict[str, str], *, force: bool) -> list[Path]:
    ours = _untouched(folder, _MANIFEST) | _untouched(folder, _RENDERED)
    for name, data in files.items():
        if (path := folder / name).exists() and not path.is_file():
            raise AdvisorError(f"{path} is not a plain file: choose another --out")
        if not force and name not in ours and path.exists() and path.read_bytes() != data:
            raise AdvisorError(
                f"{path} has been edited, or is not gpu-advisor's: move it, choose another --out, "
                "or pass --force to overwrite it"
            )
    digests = kept | {name: digest(data) for name, data in files.items()}
    write_together({folder / name: data for name, data in {**files, manifest: json.dumps(digests).encode()}.items()})
    return [folder / name for name in files]


def _untouched(folder: Path, manifest: str) -> dict[str, str]:
    try:
        digests = read_json(folder / manifest)
    except (FileNotFoundError, ValueError):
        return {}
    if not isinstance(digests, dict):
        return {}
    paths = {name: path for name in digests if (path := (folder / name).resolve()).is_relative_to(folder.resolve())}
    found = {name: digest(path.read_bytes()) for name, path in paths.items() if path.is_file()}
    return {name: own for name, own in found.items() if own == digests[name]}
