"""A launch's flags and variables, as the values that the engine makes of them."""

import math
from collections.abc import Collection, Mapping
from typing import Any, TypeVar

from gpu_advisor.kernels.gpu import VISIBILITY_VARIABLES
from gpu_advisor.rules.launch import Word
from gpu_advisor.rules.paged import values
from gpu_advisor.rules.paged.arguments import Arguments

_LARGEST = 2**62

Kind = TypeVar("Kind")


class Settings(Arguments):
    """A value that is not known reads as unset, and is noted in `unknown_values` once something asks for it."""

    def _rests_on(self, name: str, word: Word) -> None:
        if (noted := Word(name, word.span)) not in self.unknown_values:
            self.unknown_values.append(noted)

    def texts(self, key: str) -> list[str]:
        if hidden := self.hidden.get(key):
            self._rests_on(hidden.spelling, next(word for word in hidden.words if not word.known))
        return [word.text for word in self.given[key].words] if key in self.given else []

    def text(self, key: str) -> str | None:
        return texts[0] if (texts := self.texts(key)) and texts[0] not in ("", "None") else None

    def refuse(self, key: str, expected: str, meant: str | None = None) -> None:
        self.refuse_setting(self.given.pop(key), expected, meant)

    def among(self, meanings: Mapping[str, str], harmless: Collection[str]) -> list[Word]:
        """What each of these flags that is set means, with its place."""
        found = (key for key in meanings if self.texts(key) and self.text(key) not in ("off", *harmless))
        return [Word(meanings[key], self.span(key)) for key in found]

    def variable(self, name: str) -> str | None:
        if (word := self.launch.env.get(name)) and not word.known:
            self._rests_on(name, word)
        return word.text if word and word.known else None

    def visibility(self) -> dict[str, str]:
        return {name: text for name in VISIBILITY_VARIABLES if (text := self.variable(name)) is not None}

    def enabled(self, name: str, default: bool = False) -> bool:
        return default if (text := self.variable(name)) is None else text.strip().lower() in self.syntax.true_words

    def switch(self, key: str, default: bool = False) -> bool:
        return self.text(key) == "on" if key in self.given else default

    def choice(self, key: str, allowed: Collection[str], default: str) -> str:
        if (text := self.text(key)) is not None and text not in allowed:
            self.refuse(key, f"one of {', '.join(allowed)}", values.nearest(text, allowed))
        return self.text(key) or default

    def integer(self, key: str, default: int, least: int = 1, most: int = _LARGEST) -> int:
        if (text := self.text(key)) is None:
            return default
        try:
            value = values.size(text, self.syntax.suffixes)
        except ValueError:
            self.refuse(key, "a whole number")
            return default
        if not least <= value <= most:
            self.refuse(key, f"at least {least}" if value < least else f"at most {most}")
            return default
        return value

    def number(self, key: str, default: float, least: float = 0, most: float = _LARGEST) -> float:
        if (text := self.text(key)) is None:
            return default
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not least <= value <= most:
            expected = f"a number from {least:g} to {most:g}" if most < _LARGEST else "a number in its range"
            self.refuse(key, expected, f"{value / 100:g}" if most == 1 and 10 <= value <= 100 else None)
            return default
        return value

    def table(self, key: str) -> dict[str, Any]:
        """A JSON object. Dotted keys replace the whole of one that is given too."""
        text = self.text(key)
        if key in self._dotted:
            return self._dotted[key]
        value = values.decoded(text, self.syntax.suffixes) if text and text != values.HIDDEN else {}
        if not isinstance(value, dict | int):  # a number is the old compilation level
            self.refuse(key, "a JSON object")
        return value if isinstance(value, dict) else {}


def entry(table: dict[str, Any], name: str, kind: type[Kind]) -> Kind | None:
    """A value of a JSON object, if it is of this kind and, for a number, positive."""
    value: Any = table.get(name)
    if kind in (int, float):
        return kind(value) if type(value) in (int, float) and 1 <= value < 2**31 else None  # type: ignore[call-arg]
    return value if isinstance(value, kind) else None
