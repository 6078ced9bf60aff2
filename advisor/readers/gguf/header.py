"""Walks a GGUF file's header. The `gguf` package takes seconds over a vocabulary, which this skips."""

import math
import mmap
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.kernels.formats import FORMATS
from gpu_advisor.kernels.sizes import round_up, show_bytes
from gpu_advisor.rules.model import MOST_LAYERS, Tensor

MOST_KEYS, MOST_TENSORS, MOST_STRINGS = 65_536, 65_536, 4_000_000
_LONGEST_TEXT = 1024
"""Longer strings are templates and licences, which are skipped."""

_SCALARS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY = 8, 9
_FORMAT_NAMES = {kind.ggml_id: name for name, kind in FORMATS.items()}
_LENGTH = struct.Struct("<Q")
_RUN = 64
_SHORT_STRINGS = re.compile(
    rb"(?s)(?:%b){%d}+" % (b"|".join(rb"\x%02x\0\0\0\0\0\0\0.{%d}" % (size, size) for size in range(48)), _RUN)
)
"""So many strings, each after its length. Matching them takes a third as long as a loop."""


class Skipped(NamedTuple):
    """A value too long to be a model's shape."""

    length: int


@dataclass(frozen=True)
class Header:
    metadata: dict[str, object]
    tensors: list[Tensor]


class _Damaged(Exception):
    pass


class _Cursor:
    """Raises struct.error on reading past the end."""

    def __init__(self, data: mmap.mmap | bytes) -> None:
        self.data, self.offset, self._strings = data, 4, 0

    def unpack(self, layout: str) -> tuple[Any, ...]:
        values = struct.unpack_from(f"<{layout}", self.data, self.offset)
        self.offset += struct.calcsize(f"<{layout}")
        return values

    def skip(self, count: int) -> None:
        self.offset += count
        if self.offset > len(self.data):
            raise struct.error

    def text(self) -> str | Skipped:
        (length,) = self.unpack("Q")
        self.skip(length)
        return (
            self.data[self.offset - length : self.offset].decode(errors="replace")
            if length <= _LONGEST_TEXT
            else Skipped(length)
        )

    def value(self, kind: int) -> object:
        if kind == _STRING:
            return self.text()
        if kind != _ARRAY:
            return self.unpack(_scalar(kind))[0]
        kind, count = self.unpack("IQ")
        if kind == _STRING:
            self._skip_strings(count)
        elif count <= MOST_LAYERS:
            return list(self.unpack(f"{count}{_scalar(kind)}"))
        else:
            self.skip(count * struct.calcsize(_scalar(kind)))
        return Skipped(count)

    def _skip_strings(self, count: int) -> None:
        self._strings += count
        _limit(self._strings, MOST_STRINGS, "strings")
        data, offset, length_at = self.data, self.offset, _LENGTH.unpack_from
        for left in range(count, 0, -_RUN):
            if left >= _RUN and offset < len(data) and (run := _SHORT_STRINGS.match(data, offset)):
                offset = run.end()
            else:
                for _ in range(min(left, _RUN)):
                    offset += 8 + length_at(data, offset)[0]
        self.skip(offset - self.offset)


def _scalar(kind: int) -> str:
    if kind not in _SCALARS:
        raise _Damaged(f"it has a value of the unknown type {kind}")
    return _SCALARS[kind]


def _limit(count: int, most: int, what: str) -> None:
    if count > most:
        raise _Damaged(f"it claims {count:,} {what}, and the limit is {most:,}")


def read_header(path: Path) -> Header:
    """Of the whole model, if the file is one of several."""
    return whole_header(path.name, lambda name: _read_file(path.with_name(name)))


def whole_header(name: str, read_part: Callable[[str], Header]) -> Header:
    header = read_part(name)
    parts = header.metadata.get("split.count")
    if not isinstance(parts, int) or parts < 2:
        return header
    if not (stem := re.fullmatch(r"(.*)-\d{5}-of-\d{5}\.gguf", name)):
        raise AdvisorError(f"{name} is one of {parts} parts, and must be named like NAME-00001-of-{parts:05}.gguf")
    names = (f"{stem[1]}-{part:05}-of-{parts:05}.gguf" for part in range(1, parts + 1))
    headers = [header if part == name else read_part(part) for part in names]
    return Header(headers[0].metadata, [tensor for part in headers for tensor in part.tensors])


def first_part(path: Path) -> Path:
    """llama.cpp must be given the first of a split model's files."""
    first = path.with_name(re.sub(r"-\d{5}(-of-\d{5}\.gguf)$", r"-00001\1", path.name))
    return first if first.exists() else path


def _read_file(path: Path) -> Header:
    try:
        with path.open("rb") as file:
            size = path.stat().st_size
            if not size:
                return parse_header(b"", size, path)
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                return parse_header(data, size, path)
    except OSError as error:
        raise AdvisorError(f"cannot read {path}: {error.strerror}") from error


class EndsEarly(AdvisorError):
    """The bytes at hand stop inside the header."""


def parse_header(start: mmap.mmap | bytes, size: int, path: object) -> Header:
    """From the start of a file of that size."""
    if start[:4] != b"GGUF":
        raise AdvisorError(_not_gguf(path, start[:64]))
    try:
        header, needed = _walk(_Cursor(start))
    except (struct.error, OverflowError):
        raise EndsEarly(f"{path} is truncated: it ends inside its header. Download it again") from None
    except _Damaged as error:
        raise AdvisorError(f"{path} is damaged, or newer than gpu-advisor: {error}") from None
    if size < needed:
        raise AdvisorError(
            f"{path} is truncated: its last {show_bytes(needed - size)} are missing. Finish the download"
        )
    return header


def _not_gguf(path: object, start: bytes) -> str:
    if start.startswith(b"version https://git-lfs"):
        return f"{path} is a Git LFS pointer, not the model: fetch it with `git lfs pull`"
    if b"GGUF".startswith(start):
        return f"{path} is truncated: it is all but empty. Download it again"
    return f"{path} is not a GGUF file: give a .gguf, a config.json or its folder, or a preset's name"


def _walk(cursor: _Cursor) -> tuple[Header, int]:
    """The header, and the size that the file must have."""
    version, tensor_count, key_count = cursor.unpack("IQQ")
    if version not in (2, 3):
        raise _Damaged(f"its GGUF version is {version}, not 2 or 3")
    _limit(key_count, MOST_KEYS, "keys")
    _limit(tensor_count, MOST_TENSORS, "tensors")
    metadata = {str(cursor.text()): cursor.value(*cursor.unpack("I")) for _ in range(key_count)}

    tensors, end = [], 0
    for _ in range(tensor_count):
        name, (rank,) = str(cursor.text()), cursor.unpack("I")
        _limit(rank, 4, "dimensions in a tensor")
        *dims, kind, offset = cursor.unpack(f"{rank}QIQ")
        if kind not in _FORMAT_NAMES:
            raise _Damaged(f"the tensor {name!r} has the unknown type {kind}")
        size = FORMATS[_FORMAT_NAMES[kind]].bytes_for(math.prod(dims))
        tensors.append(Tensor(name, _FORMAT_NAMES[kind], tuple(dims) or (1,), size))
        end = max(end, offset + size)
    alignment = metadata.get("general.alignment", 32)
    if not isinstance(alignment, int) or alignment < 1:
        raise _Damaged(f"its alignment is {alignment!r}")
    return Header(metadata, tensors), round_up(cursor.offset, alignment) + end if tensors else 0
