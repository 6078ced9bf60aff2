"""The limits on the work that one script may cause."""

import contextlib
from collections.abc import Iterator

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.readers.configs.text import Text

MAX_CHARACTERS = 300_000
MAX_STEPS = 60_000
MAX_DEPTH = 48
_CHARACTERS_A_STEP = 32


class TooMuchWork(AdvisorError):
    """The budget is spent."""


class Budget:
    def __init__(self, name: str) -> None:
        self._name, self._left, self._depth = name, MAX_STEPS, 0

    def spend(self, steps: int = 1) -> None:
        self._left -= steps
        if self._left < 0:
            raise TooMuchWork(f"{self._name} takes over {MAX_STEPS:,} steps to read: give only the server's part")

    def admit(self, text: str) -> None:
        if len(text) > MAX_CHARACTERS:
            raise TooMuchWork(
                f"{self._name} has over {MAX_CHARACTERS:,} characters of script: give only the server's part"
            )
        self.scan(len(text))

    def scan(self, characters: int) -> None:
        self.spend(characters // _CHARACTERS_A_STEP)

    def holding(self, text: Text) -> Text:
        self.spend(len(text.runs) // 2 + len(text.chars) // _CHARACTERS_A_STEP)
        return text

    @contextlib.contextmanager
    def nested(self) -> Iterator[None]:
        self.spend()
        if self._depth >= MAX_DEPTH:
            raise TooMuchWork(f"{self._name} nests over {MAX_DEPTH} deep: give only the server's part")
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
