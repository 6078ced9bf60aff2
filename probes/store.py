"""Profiles on disk: files that users name, and the cache."""

import contextlib
import json
import re
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from pydantic import BaseModel, ValidationError

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.kernels.sizes import MIB, show_bytes
from gpu_advisor.kernels.storage import cache_path, digest, turn_at, write_cache, write_together, writing_to
from gpu_advisor.probes.lookalikes import stray_at
from gpu_advisor.probes.profile import Observation, Profile, Record

if TYPE_CHECKING:
    from gpu_advisor.probes.drivers.report import Report

Stored = TypeVar("Stored", bound=BaseModel)
LARGEST_FILE = 10 * MIB
_MOST_OBSERVATIONS = 200


class _Observed(Record):
    observations: tuple[Observation, ...]


def read_json(path: Path) -> object:
    """Raises OSError, or ValueError for a file that is too large or is not JSON."""
    with path.open("rb") as file:
        return parsed_json(file.read(LARGEST_FILE + 1))


def parsed_json(data: bytes | str) -> object:
    """Raises ValueError, which names the cause."""
    if len(data) > LARGEST_FILE:
        raise ValueError(f"it is larger than {show_bytes(LARGEST_FILE)}")
    try:
        return json.loads(data)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except json.JSONDecodeError as error:
        if not error.doc.strip():
            raise ValueError("it is empty") from None
        raise ValueError(f"line {error.lineno} has {cause}" if (cause := _not_json(error)) else str(error)) from None


def _not_json(error: json.JSONDecodeError) -> str | None:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if re.match(r"\s*[]}]", after) if before.endswith(",") else re.match(r",\s*[]}]", after):
        return "a bracket that follows a comma"
    own = {"//": "a comment", "/*": "a comment", "#": "a comment", "'": "single quotes", "\t": "a tab inside a string"}
    return next((name for mark, name in own.items() if after.startswith(mark)), None) or stray_at(error.doc, error.pos)


def load(kind: type[Stored], path: Path, remedy: str, text: str | None = None) -> Stored:
    """`text` is the file's, where it has been read already or was piped."""
    name = kind.__name__.lower()
    try:
        return kind.model_validate(read_json(path) if text is None else parsed_json(text))
    except OSError as error:
        raise AdvisorError(f"cannot read the {name} {path}: {error.strerror}") from error
    except ValidationError as error:
        first = error.errors()[0]
        if first["loc"][-1:] in (("format",), ("schema",)) and isinstance(first["input"], int):
            raise AdvisorError(f"{path} was written by a newer gpu-advisor: upgrade, or {remedy}") from error
        fault = f"{'.'.join(map(str, first['loc'])) or 'top level'}: {first['msg']}"
        raise AdvisorError(f"{path} is damaged or is not a {name} ({fault}): {remedy}") from error
    except ValueError as error:
        raise AdvisorError(f"{path} is damaged or is not a {name} ({error}): {remedy}") from error


def load_profile(path: Path) -> Profile:
    return load(Profile, path, "make it again with `gpu-advisor probe --out FILE`")


def cache_file(identity: Sequence[object]) -> Path:
    """Named for the cards and drivers, and for the code that measures them."""
    folders = [Path(str(files(f"gpu_advisor.{name}"))) for name in ("kernels", "probes")]
    code = sorted(path for folder in folders for path in folder.rglob("*") if path.suffix in (".cu", ".h", ".py"))
    return cache_path("profiles", digest(identity, [path.read_bytes() for path in code]) + ".json")


def cached(path: Path) -> Profile | None:
    """A damaged cache is measured again."""
    with contextlib.suppress(AdvisorError):
        return load_profile(path)
    return None


def remember(path: Path, profile: Profile) -> str | None:
    """Returns why it could not."""
    return write_cache(path, profile.model_dump_json().encode())


def observations(card: "Report") -> tuple[Observation, ...]:
    """They have a file of their own, so that they outlast a new probe."""
    with contextlib.suppress(AdvisorError):
        return load(_Observed, _observed_file(card), "").observations
    return ()


def observe(card: "Report", new: Observation) -> str | None:
    """Returns why it could not be kept."""
    with turn_at((path := _observed_file(card)).parent):
        kept = [old for old in observations(card) if not new.repeats(old)]
        observed = _Observed(observations=(*kept, new)[-_MOST_OBSERVATIONS:])
        return write_cache(path, observed.model_dump_json().encode())


def _observed_file(card: "Report") -> Path:
    return cache_file([card.pci, card.name, card.uuid, card.driver]).with_suffix(".observed.json")


def save_profile(path: Path, profile: Profile) -> None:
    with writing_to(path):
        write_together({path: profile.model_dump_json(indent=2).encode() + b"\n"})
