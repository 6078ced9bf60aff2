"""Writes the files under --out, and never over one that a person wrote or edited."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.kernels.storage import digest, made, turn_at, write_together, writing_to
from gpu_advisor.plan import Plan
from gpu_advisor.probes.store import read_json
from gpu_advisor.rules.choices import server_targets
from gpu_advisor.rules.engines import engine_named
from gpu_advisor.rules.leapquant import delta_targets
from gpu_advisor.writers.kernel import kernel_files
from gpu_advisor.writers.recipe import recipe_files
from gpu_advisor.writers.script import shell_scripts

_MANIFEST = ".gpu-advisor.json"
"""The digest of each file as it was written."""
_RENDERED = ".gpu-advisor.rendered"
"""The same for `render`, whose files a new plan leaves alone. `kubectl apply` would read a name that ends in .json."""


def write_plan(plan: Plan, folder: Path, *, force: bool = False) -> list[Path]:
    """The launch scripts, plan.json, the page and a kernel for each kind of card, for a plan from `recommend`."""
    from gpu_advisor.writers.page import page  # only --out needs it

    if plan.verdict == "fails" or not plan.choices:
        raise AdvisorError("only a recommendation that passes can be written")
    files = shell_scripts(plan) | {"plan.json": plan.model_dump_json(indent=1).encode() + b"\n"}
    engine, kv_type = engine_named(plan.launch.engine), str(plan.choices.kv_dtype.value)
    server = engine.resolve(plan.model, plan.profile, plan.launch.launch())
    for device, shape in server_targets(engine, plan.model, server, plan.workload, kv_type):
        files |= kernel_files(device, shape)
    if window := plan.choices.leapquant_window.value:
        for device, layer in delta_targets(engine, plan.model, server, plan.workload, int(window)):
            files |= kernel_files(device, layer)
    files["report.html"] = page(plan).encode()
    files |= recipe_files(plan)
    if plan.drop_in and plan.drop_in.in_use:
        from gpu_advisor.writers.drop_in import drop_in_files  # which imports llama.cpp's rules

        files |= drop_in_files(server)
    return write_files(folder, files, force=force)


def write_files(folder: Path, files: Mapping[str, bytes], *, force: bool) -> list[Path]:
    """Files that an earlier run wrote and this one does not are removed, unless they were edited."""
    with _writing_to(folder):
        stale = _untouched(folder, _MANIFEST).keys() - files.keys()
        written = _write(folder, files, _MANIFEST, {}, force=force)
        for name in stale:
            (folder / name).unlink()
            with contextlib.suppress(OSError):
                (folder / name).parent.rmdir()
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
