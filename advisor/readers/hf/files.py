"""A model's files, wherever they are. Only their starts are ever read."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.probes.store import LARGEST_FILE, parsed_json

LONGEST_HEADER = 100_000_000
"""The safetensors format's own limit."""

Result = TypeVar("Result")


class Files(ABC):
    def __init__(self, place: str, sizes: dict[str, int]) -> None:
        self._place, self.sizes = place, sizes

    def __str__(self) -> str:
        return self._place

    @abstractmethod
    def start(self, name: str, count: int) -> bytes:
        """So many bytes, or the whole file if it is shorter."""

    def each(self, read: Callable[[str], Result], names: list[str]) -> Iterable[Result]:
        return map(read, names)

    def json(self, name: str) -> object:
        try:
            return parsed_json(self.start(name, LARGEST_FILE + 1))
        except ValueError as error:
            raise AdvisorError(f"{self}/{name} is not valid JSON: {error}") from None


class Folder(Files):
    def __init__(self, path: Path) -> None:
        try:
            super().__init__(str(path), {file.name: file.stat().st_size for file in path.iterdir() if file.is_file()})
        except OSError as error:
            raise AdvisorError(f"cannot read {path}: {error.strerror}") from error

    def start(self, name: str, count: int) -> bytes:
        path = Path(self._place, name)
        try:
            with path.open("rb") as file:
                return file.read(count)
        except OSError as error:
            raise AdvisorError(f"cannot read {path}: {error.strerror}") from error
