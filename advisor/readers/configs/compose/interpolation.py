"""Compose's ${NAME:-default}, and the .env files that give the names their values."""

import re
from collections.abc import Iterator, Mapping

from gpu_advisor.readers.configs import faults
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.readers.configs.text import Text
from gpu_advisor.readers.configs.trees.node import MAX_LENGTH, too_long
from gpu_advisor.rules.assessment import Finding

_REFERENCE = re.compile(r"\$(?:(?P<dollar>\$)|(?P<bare>[A-Za-z_]\w*)|\{(?P<name>[A-Za-z_]\w*)?(?P<how>:?[-+?])?)", re.A)
_ASSIGNMENT = re.compile(
    r"""^[ \t]*+(?:export[ \t]+)?(?P<name>[\w.-]++)[ \t]*+[=:][ \t]*+"""
    r"""(?:'(?P<single>[^']*+)'|"(?P<double>(?:[^"\\]++|\\.)*+)"|(?P<bare>\#?(?:(?<![ \t])\#|[ \t]*+[^\s#])*+))""",
    re.MULTILINE | re.DOTALL,
)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", '"': '"', "\\": "\\", "$": "$$"}
_MOST_NESTED = 20


def interpolated(text: Text, values: Mapping[str, Text], findings: list[Finding], depth: int = 0) -> Text:
    """A name with no value and no default is unknown: whoever runs Compose may set it."""
    parts, done, length = list[Text](), 0, 0
    while found := _REFERENCE.search(text.chars, done):
        end = found.end() if found["dollar"] or found["bare"] else _closing(text.chars, found.end())
        if not (found["dollar"] or found["bare"]) and not (
            end and found["name"] and (found["how"] or end == found.end() + 1)
        ):
            message = "Compose knows only ${NAME}, with :- :+ or :? after the name"
            findings.append(
                faults.config_refused(message, "for a shell's own, write $$", text[found.start() : found.end()].span)
            )
            return Text.joined([*parts, text[done : found.start()], Text.unknown("$", text[found.start() :])])
        reference = text[found.start() : end]
        name, how = found["bare"] or found["name"], found["how"] or ""
        value = values.get(name)
        is_set = bool(value and (value.chars or ":" not in how))
        if found["dollar"]:
            value = reference.reads("$")
        elif how.endswith("-" if not is_set else "+") and depth < _MOST_NESTED:
            value = interpolated(text[found.end() : end - 1], values, findings, depth + 1)
        elif how.endswith("+"):
            value = reference.reads("")
        elif not value:
            value = Text.unknown(f"${{{name}}}", reference)
            fix = f"give it a default, as in ${{{name}:-value}}, or set it in .env"
            findings.append(faults.unset_variable(f"{name} is set neither here nor in .env", fix, reference.span))
        elif not is_set and how:
            findings.append(faults.config_refused(f"{name} is required, and empty", "set it", reference.span))
        parts += [text[done : found.start()], value]
        done, length = end, length + len(value.chars) + len(value.runs)
        if length > MAX_LENGTH:
            raise too_long(reference.span)
    return Text.joined([*parts, text[done:]]) if parts else text


def _closing(chars: str, position: int) -> int:
    """Just past the brace that closes a reference, or 0."""
    depth = 1
    for brace in re.compile(r"[{}]").finditer(chars, position):
        if not (depth := depth + (1 if brace[0] == "{" else -1)):
            return brace.end()
    return 0


def assignments(file: Source, outer: Mapping[str, Text]) -> Iterator[tuple[str, Text, Text]]:
    """Each name of a .env file, with its value and its whole line. A value may use those above it."""
    if len(file.text) > MAX_LENGTH:
        raise too_long(file.span(0, 0))
    values = dict(outer)
    for found in _ASSIGNMENT.finditer(file.text):
        value = Text.at(file, *found.span(found.lastgroup or 0))
        if found.lastgroup == "double":
            value = value.substituted(r"\\(.)", lambda escape, place: place.reads(_ESCAPES.get(escape[1], escape[0])))
        if found.lastgroup != "single":
            value = interpolated(value, values, [])
        values[found["name"]] = outer.get(found["name"], value)
        yield found["name"], value, Text.at(file, *found.span())
