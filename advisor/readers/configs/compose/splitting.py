"""How Compose cuts a command that is one string (go-shellwords)."""

import re

from gpu_advisor.readers.configs import faults, unshelled
from gpu_advisor.readers.configs.text import Text
from gpu_advisor.rules.assessment import Finding

_WHOLE = r"`[^`]*+`|\$\([^()]*+\)"
_NOTABLE = re.compile(
    rf"""{unshelled.QUOTED}|{_WHOLE}|(?P<continuation>\\\s)|\\.|(?P<comment>(?<!\S)\#)"""
    r"""|(?P<operator>(?<!\S)[0-9]>|[;&|<>])|(?P<broken>['"\\()`])""",
    re.DOTALL,
)


def _as_meant(line: Text, findings: list[Finding]) -> Text:
    """A shell's continuations and comments are reported, and the rest is read as if they worked."""
    parts, done, position = list[Text](), 0, 0
    while found := _NOTABLE.search(line.chars, position):
        start, position = found.span()
        follows_blank = line.chars[start - 1 : start].isspace()
        if found["operator"] or found["broken"]:
            findings.append(_ending(line[start:position], is_operator=bool(found["operator"])))
            return Text.joined([*parts, line[done:start]])
        if found["comment"]:
            message = "inside a command this is no comment: its words become arguments"
            findings.append(faults.no_shell(message, "move it above the command", line[start:position].span))
            ends = (index for index in range(position, len(line.chars)) if _breaks_line(line, index))
            position = next(ends, len(line.chars))
        elif found["continuation"] and (follows_blank or _breaks_line(line, start + 1)):
            findings.append(_continuation(line[start - (line.chars[start - 1] == " ") : start + 1]))
        else:
            continue
        parts += [line[done:start], unshelled.blanked(line[start:position])]
        done = position
    return Text.joined([*parts, line[done:]])


def _breaks_line(line: Text, index: int) -> bool:
    """YAML may have folded it into a space."""
    run = line[index : index + 1].extent if line.chars[index] == " " else None
    return "\n" in (run.source.text[run.start : run.end] if run and run.source else line.chars[index])


def _continuation(backslash: Text) -> Finding:
    message = "no shell runs this command, so the backslash puts a blank into an argument"
    rewrites = [(backslash.span, "")] if backslash.extent and backslash.span else []
    return faults.no_shell(message, "remove it: the lines are joined without one", backslash[-1:].span, *rewrites)


def _ending(part: Text, *, is_operator: bool) -> Finding:
    if not is_operator:
        message = f"Compose cannot cut the command into words at this {part.chars}"
        return faults.config_refused(message, "close the quotes, or put the word in single quotes", part.span)
    message = f"no shell runs this command, and Compose drops all from this {part.chars} on"
    return faults.no_shell.as_warning(
        message, "put the word in single quotes, or run the command with sh -c", part.span
    )


RULES = unshelled.Rules(escape_in_quotes=r"\\(.)", letters={"t": "\t", "n": "\n"}, whole=_WHOLE, prepare=_as_meant)
