"""llama-swap's ${name}, replaced as internal/config/macros.go does."""

import re
from collections.abc import Iterator, Mapping

from gpu_advisor.readers.configs import faults, unshelled
from gpu_advisor.readers.configs.text import Text
from gpu_advisor.readers.configs.trees.node import MAX_LENGTH, Entry, Node, too_long
from gpu_advisor.rules.assessment import Finding
from gpu_advisor.rules.wording import nearest

_REFERENCE = re.compile(r"\$\{(env\.[A-Za-z_]\w*|[\w-]+)\}", re.ASCII)
_PASSED_OVER = re.compile(r"^[ \t]*+#.*|\\(?=[ \t\r]*+$)", re.MULTILINE)
_RESERVED = ("PORT", "PID", "MODEL_ID")
_MOST_NESTED = 50


def as_command(text: Text) -> Text:
    """Without the lines that are comments, or the backslashes that end lines."""
    return text.substituted(_PASSED_OVER, lambda _, place: unshelled.blanked(place))


def refusals(macros: Node) -> Iterator[Finding]:
    for name, (key, value) in macros.entries.items():
        if name in _RESERVED or not re.fullmatch(r"[\w-]{1,63}", name, re.ASCII):
            fix = f"use up to 63 letters, digits, _ and -, and none of {', '.join(_RESERVED)}"
            yield faults.config_refused("a macro cannot have this name", fix, key.span)
        elif value.kind != "scalar" or not value:
            yield faults.wrong_type("a macro is a string, a number or a boolean", "write it as one", key.span)
        elif f"${{{name}}}" in value.text:
            yield faults.undefined_macro(f"the macro {name} uses itself", "give one of them another name", value.span)


class Macros:
    """A model's. They are replaced from the last to the first, so each can use only those before it."""

    def __init__(self, shared: Mapping[str, tuple[int, Entry]], own: Node, builtin: Mapping[str, Text]) -> None:
        self._shared, self._builtin = shared, builtin
        self._own = {
            name: (shared[name][0] if name in shared else len(shared) + number, entry)
            for number, (name, entry) in enumerate(own.entries.items())
        }
        self.findings: list[Finding] = []
        self.used: set[str] = set()
        self.length = 0

    def expanded(self, text: Text, before: float = float("inf"), depth: int = 0) -> Text:
        def value(found: re.Match[str], place: Text) -> Text:
            name = found[1]
            self.used.add(name)
            if name in self._builtin:
                return place.reads(self._builtin[name].chars) if place.extent else self._builtin[name]
            number, entry = self._own.get(name) or self._shared.get(name) or (before, None)
            if not entry or number >= before:
                self.findings.append(self._missing(name, place, is_later=bool(entry)))
                return Text.unknown(found[0], place)
            self.length += len(entry.value.text) + 20
            if self.length > MAX_LENGTH or depth > _MOST_NESTED:
                raise too_long(place.span)
            return self.expanded(as_command(entry.value.traced), number, depth + 1)

        return text.substituted(_REFERENCE, value)

    def _missing(self, name: str, place: Text, *, is_later: bool) -> Finding:
        if name.startswith("env."):
            return faults.unset_variable(
                f"{name[4:]} is taken from llama-swap's environment", "set it there", place.span
            )
        if is_later:
            return faults.undefined_macro(
                f"{name} is not defined above the macro that uses it", "move it up", place.span
            )
        near = nearest(name, [*self._own, *list(self._shared)[:200], *self._builtin])
        message, span = f"there is no macro {name[:63]}", place.span
        if near and span:
            return faults.undefined_macro(message, f"did you mean ${{{near}}}?", span, (span, f"${{{near}}}"))
        return faults.undefined_macro(message, f"define it under macros, or write ${{env.{name[:63]}}}", span)
