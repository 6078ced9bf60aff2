"""The inside of a shell word: its quotes and its expansions."""

import re
import shlex
from collections.abc import Callable
from typing import NamedTuple, NoReturn

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.readers.configs.escapes import C_ESCAPE, unescaped
from gpu_advisor.readers.configs.shell.budget import Budget
from gpu_advisor.readers.configs.text import Text


class Literal(NamedTuple):
    text: Text
    quoted: bool


class Parameter(NamedTuple):
    text: Text
    quoted: bool
    name: str
    """Empty for a form that is not understood."""
    prefix: str = ""
    subscript: "Parts | None" = None
    operator: str = ""
    operands: tuple["Parts", ...] = ()


class Arithmetic(NamedTuple):
    text: Text
    quoted: bool
    parts: "Parts"


class Substitution(NamedTuple):
    text: Text
    quoted: bool
    script: Text


Part = Literal | Parameter | Arithmetic | Substitution
Parts = tuple[Part, ...]

WORD_ENDS = " \t\n;&|()<>"
NAME = r"[A-Za-z_][A-Za-z0-9_]*"
GLUED_FLAG = re.compile(r"(?<![\s=])\\\n(?=(--[a-z][\w-]+|-[a-z]{1,5})[\s=])")
_SPECIAL = r"[@*#?$!-]"
_PLAIN_PARAMETER = re.compile(rf"\$({NAME}|[0-9]|{_SPECIAL})")
_BRACED_PARAMETER = re.compile(rf"\$\{{([#!](?=[\w@]))?({NAME}|[0-9]+|{_SPECIAL}|)")
_OPERATOR = re.compile(r":?[-=?+]|##?|%%?|/[/#%]?|\^\^?|,,?|:|")
_ANSI = re.compile(r"\$'((?:[^'\\]|\\.)*+)'", re.DOTALL)
_BACKTICKS = re.compile(r"`((?:[^`\\]|\\.)*+)`", re.DOTALL)


def in_double_quotes(chars: str) -> str:
    return re.sub(r'([\\$"`])', r"\\\1", chars)


def in_single_quotes(chars: str) -> str:
    return chars.replace("'", "'\\''")


class Unparsable(AdvisorError):
    """The shell would refuse the script."""


def refuse(place: Text, cause: str) -> NoReturn:
    span = place.span
    where = f"{span.file}, line {span.line}" if span else "the command"
    raise Unparsable(f"{where}: {cause}, so the shell would refuse it: correct that first")


class Scanner:
    def __init__(self, script: Text, budget: Budget, commands_end: Callable[[int], int]) -> None:
        """`commands_end` finds the `)` that closes the commands which start at a position."""
        self.script, self.chars, self.position = script, script.chars, 0
        self.budget, self._commands_end = budget, commands_end

    def take(self, pattern: str | re.Pattern[str]) -> re.Match[str] | None:
        if match := self.sees(pattern):
            self.position = match.end()
        return match

    def sees(self, pattern: str | re.Pattern[str]) -> re.Match[str] | None:
        return (re.compile(pattern) if isinstance(pattern, str) else pattern).match(self.chars, self.position)

    def since(self, start: int) -> Text:
        return self.script[start : self.position]

    def parts(self, ends: str = WORD_ENDS, *, quoted: bool = False) -> Parts:
        """Up to one of `ends` that is not quoted."""
        plain = re.compile(rf"""[^{re.escape(ends)}\\$`"']+|[$']""")
        parts: list[Part] = []
        while self.position < len(self.chars) and (char := self.chars[start := self.position]) not in ends:
            self.budget.spend()
            if char == "\\":
                if parts and ends == WORD_ENDS and self.sees(GLUED_FLAG):
                    break
                parts += self._escape(quoted, ends)
            elif char == '"' or (not quoted and char == "$" and self.sees(r'\$"')):
                parts += self._double_quotes()
            elif char == "'" and not quoted:
                self.take(r"'[^']*'") or refuse(self.script[start : start + 1], "a ' is never closed")
                parts.append(Literal(self.script[start + 1 : self.position - 1].requoted(in_single_quotes), True))
            elif char in "$`" and (part := self._expansion(quoted)):
                parts.append(part)
            else:
                self.take(plain)
                parts.append(_literal(self.since(start), quoted))
        return tuple(parts)

    def balanced(self, brackets: str = "()") -> Parts:
        """What stands before the bracket that closes one already taken, as arithmetic reads it."""
        parts: list[Part] = []
        start, depth = self.position, 1
        while depth:
            self.budget.spend()
            parts += self.parts(brackets, quoted=True)
            self.take(".") or refuse(self.script[start - 1 : start], f"a {brackets[0]} is never closed")
            depth += 1 if self.chars[self.position - 1] == brackets[0] else -1
            parts.append(Literal(self.since(self.position - 1), True))
        return tuple(parts[:-1])

    def arithmetic(self) -> Parts | None:
        """At `((`, which may also open two subshells."""
        start = self.position
        if self.take(r"\(\("):
            parts = self.balanced()
            if self.take(r"\)"):
                return parts
        self.position = start
        return None

    def _escape(self, quoted: bool, ends: str) -> Parts:
        start = self.position
        following = self.chars[start + 1 : start + 2]
        self.position += 1 + len(following)
        if following == "\n":
            return ()
        kept = not following or (quoted and following not in '\\$"`' + ends)
        return (Literal(_literal(self.since(start).reads("\\" * kept + following), quoted).text, True),)

    def _double_quotes(self) -> Parts:
        opening = self.position
        self.take(r'\$?"')
        with self.budget.nested():
            parts = self.parts('"', quoted=True) or (_literal(self.since(self.position), True),)
        self.take('"') or refuse(self.script[opening : opening + 1], 'a " is never closed')
        return parts

    def _expansion(self, quoted: bool) -> Part | None:
        start = self.position
        if match := self.take(_PLAIN_PARAMETER):
            return Parameter(self.since(start), quoted, match[1])
        if not quoted and (match := self.take(_ANSI)):
            inside = self.script[match.start(1) : match.end(1)].requoted(lambda text: re.sub(r"(['\\])", r"\\\1", text))
            self.budget.spend(inside.chars.count("\\"))
            return Literal(inside.substituted(C_ESCAPE, lambda found, text: text.reads(unescaped(found[0]))), True)
        if self.chars[start] == "`":
            match = self.take(_BACKTICKS) or refuse(self.script[start : start + 1], "a ` is never closed")
            inside = self.script[match.start(1) : match.end(1)]
            self.budget.spend(inside.chars.count("\\"))
            return Substitution(self.since(start), quoted, inside.substituted(r"\\[\\`$]", lambda _, text: text[1:]))
        with self.budget.nested():
            if match := self.take(_BRACED_PARAMETER):
                return self._braced(match, quoted)
            if not self.take(r"\$(?=\()"):
                return None
            if (parts := self.arithmetic()) is not None:
                return Arithmetic(self.since(start), quoted, parts)
            return self.substitution(start, quoted)

    def substitution(self, start: int, quoted: bool) -> Substitution:
        """At its `(`."""
        first = self.position + 1
        self.position = self._commands_end(first) + 1
        return Substitution(self.since(start), quoted, self.script[first : self.position - 1])

    def _braced(self, opening: re.Match[str], quoted: bool) -> Parameter:
        subscript = self.balanced("[]") if self.take(r"\[") else None
        operator = (self.take(_OPERATOR) or [""])[0]
        separator = operator[0] if operator == ":" or operator.startswith("/") else ""
        # The quotes around an expansion hold for a default, and not for a pattern.
        inherited = quoted and operator.endswith(("-", "=", "?", "+"))
        operands = [self.parts("}" + separator, quoted=inherited)]
        if separator and self.take(separator):
            operands.append(self.parts("}"))
        self.take("}") or refuse(self.script[opening.start() : opening.end()], "a ${ is never closed")
        name = opening[2] if operator or not operands[0] else ""
        text = self.since(opening.start())
        return Parameter(text, quoted, name, opening[1] or "", subscript, operator, tuple(operands))


def _literal(text: Text, quoted: bool) -> Literal:
    return Literal(text.requoted(in_double_quotes if quoted else shlex.quote), quoted)
