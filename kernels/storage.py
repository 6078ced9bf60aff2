"""Where cached files go, and how files are written so that no crash, full disk or second run leaves them half done."""

import contextlib
import errno
import hashlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import platformdirs

from gpu_advisor.kernels.errors import AdvisorError

_CACHE_VARIABLE = "GPU_ADVISOR_CACHE"


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def cache_path(*names: str) -> Path:
    return Path(os.environ.get(_CACHE_VARIABLE) or platformdirs.user_cache_dir("gpu-advisor"), *names)


def cache_fault(error: OSError) -> str:
    return f"the cache {cache_path()} cannot be written ({error.strerror}): set {_CACHE_VARIABLE} to another folder"


def write_cache(path: Path, data: bytes) -> str | None:
    """Returns why it could not, which costs time on the next run and nothing else."""
    try:
        write_together({path: data})
    except OSError as error:
        return cache_fault(error)
    return None


@contextlib.contextmanager
def writing_to(place: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise AdvisorError(f"cannot write to {place}: {error.strerror}") from error


def write_together(files: Mapping[Path, bytes]) -> None:
    """Every file is whole on the disk before the first takes an old one's place. A script becomes executable."""
    drafts = {path: path.with_name(f".{os.urandom(16).hex()}.tmp") for path in files}
    with contextlib.ExitStack() as leftovers:
        for path, draft in drafts.items():
            if path.exists() and not path.is_file():  # root could replace /dev/null
                raise OSError(errno.EEXIST, f"{path} is not a plain file")
            leftovers.enter_context(made(path.parent))
            draft.touch(0o777 if files[path].startswith(b"#!") else 0o666)
            leftovers.callback(draft.unlink, missing_ok=True)
            with draft.open("wb") as file:
                file.write(files[path])
                file.flush()
                os.fsync(file.fileno())
        try:
            _move(drafts)
        except KeyboardInterrupt:  # too late to keep the old files
            _move(drafts)
            raise


def _move(drafts: Mapping[Path, Path]) -> None:
    for path, draft in drafts.items():
        if draft.exists():
            draft.replace(path)


@contextlib.contextmanager
def made(folder: Path) -> Iterator[None]:
    """If the block fails, the folders that were made for it go again."""
    new = [one for one in (folder, *folder.parents) if not one.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except BaseException:
        for one in new:
            with contextlib.suppress(OSError):
                one.rmdir()
        raise


@contextlib.contextmanager
def turn_at(folder: Path, on_waiting: Callable[[], object] = object) -> Iterator[None]:
    """One run at a time, wherever the folder can be locked. That leaves no lock file, and ends with the process."""
    with contextlib.ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            with contextlib.suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
                stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    on_waiting()
                    fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
