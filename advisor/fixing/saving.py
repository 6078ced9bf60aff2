"""Puts edited texts in the place of their files."""

import contextlib
import itertools
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from gpu_advisor.fix import Edited, Fix
from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.readers.configs.source import Source


def write_fix(fix: Fix) -> list[Path]:
    """Returns the originals' copies. Every new file is complete before the first takes an old one's place."""
    with contextlib.ExitStack() as leftovers:
        try:
            files = {_unchanged(file): file for file in fix.files}
            if clash := next((file for file in fix.files if files[_unchanged(file)].after != file.after), None):
                raise AdvisorError(f"two of these configs would each change {clash.name}: fix them one at a time")
            staged = {path: _staged(path, file.after, leftovers) for path, file in files.items()}
            copies = [_kept(path, _staged(path, path.read_bytes(), leftovers)) for path in staged]
            for path, new in staged.items():
                new.replace(path)
        except OSError as error:
            names = ", ".join(file.name for file in fix.files)
            raise AdvisorError(f"cannot write {names}: {error.strerror or error}; apply the diff instead") from error
    return copies


def fixed_at(source: Source) -> float | None:
    """When `write_fix` last wrote it."""
    with contextlib.suppress(OSError):
        copies = itertools.takewhile(Path.exists, _copies(source.path.resolve())) if source.path else ()
        return max((copy.stat().st_mtime for copy in copies), default=None)
    return None


def _unchanged(file: Edited) -> Path:
    """A link stays a link, so it is the file behind it that is replaced."""
    if not file.path or not (path := file.path.resolve()).is_file():
        raise AdvisorError(f"{file.name} is not a file that can be written: leave out --write, and apply the diff")
    if path.read_bytes() != file.before:
        raise AdvisorError(f"{file.name} has changed since it was read, so nothing is written: run --fix again")
    return path


def _staged(path: Path, data: bytes, leftovers: contextlib.ExitStack) -> Path:
    """Beside `path`, with its mode and, where that is allowed, its owner. It may hold keys, so it starts private."""
    descriptor, name = tempfile.mkstemp(prefix=f".{path.name[:100]}.", dir=path.parent)
    new, old = Path(name), path.stat()
    leftovers.callback(new.unlink, missing_ok=True)
    with os.fdopen(descriptor, "wb") as stream:
        stream.write(data)
        stream.flush()
        os.fsync(descriptor)
    with contextlib.suppress(PermissionError, AttributeError):  # Windows has no owners to set
        os.chown(new, old.st_uid, old.st_gid)
    shutil.copystat(path, new)
    os.utime(new)
    return new


def _copies(path: Path) -> Iterator[Path]:
    return (path.with_name(f"{path.name}.orig{f'.{number}' if number else ''}") for number in itertools.count())


def _kept(path: Path, staged: Path) -> Path:
    """Under the first name that is free."""
    for copy in _copies(path):
        with contextlib.suppress(FileExistsError):
            copy.touch(exist_ok=False)
            break
    return staged.replace(copy)
