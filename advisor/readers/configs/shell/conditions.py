"""`test`, `[ ]` and `[[ ]]`. None is an answer that only running the script would give."""

import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gpu_advisor.readers.configs.shell.expansion import Expander, is_empty
from gpu_advisor.readers.configs.shell.words import Parts
from gpu_advisor.readers.configs.text import Text

_NUMERIC = {f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_BINARY = ("=", "==", "!=", "<", ">", "-nt", "-ot", "-ef", *_NUMERIC)


class Operand(NamedTuple):
    text: Text
    pattern: Parts | None = None
    """In [[ ]], where the right of a comparison is a pattern."""
    may_operate: bool = True


def negated(truth: bool | None) -> bool | None:
    return None if truth is None else not truth


def any_of(truths: Sequence[bool | None]) -> bool | None:
    return True if True in truths else None if None in truths else False


class Condition:
    def __init__(self, operands: Sequence[Operand], expand: Expander, is_here: Callable[[Text], bool]) -> None:
        self.left, self.expand, self.is_here = list(reversed(operands)), expand, is_here

    def holds(self) -> bool | None:
        try:
            truth = self._either() if self.left else False
        except IndexError:
            return None
        return None if self.left else truth

    def _sees(self, *symbols: str, ahead: int = 1) -> bool:
        return len(self.left) >= ahead and self.left[-ahead].may_operate and self.left[-ahead].text.chars in symbols

    def _takes(self, *symbols: str) -> bool:
        return self._sees(*symbols) and bool(self.left.pop())

    def _either(self) -> bool | None:
        truths = [self._both()]
        while self._takes("||", "-o"):
            truths.append(self._both())
        return any_of(truths)

    def _both(self) -> bool | None:
        truths = [self._primary()]
        while self._takes("&&", "-a"):
            truths.append(self._primary())
        return negated(any_of([*map(negated, truths)]))

    def _primary(self) -> bool | None:
        if len(self.left) >= 3 and self._sees(*_BINARY, ahead=2):
            return self._compared(self.left.pop().text, self.left.pop().text.chars, self.left.pop())
        with self.expand.budget.nested():
            if len(self.left) > 1 and self._takes("!"):
                return negated(self._primary())
            if len(self.left) > 1 and self._takes("("):
                truth = self._either()
                return truth if self._takes(")") else None
        first = self.left.pop()
        flag = first.text.chars
        if not (self.left and first.may_operate and len(flag) == 2 and flag[0] == "-"):
            return negated(self._empty(first.text))
        operand = self.left.pop().text
        if flag in ("-z", "-n"):
            return self._empty(operand) if flag == "-z" else negated(self._empty(operand))
        return True if flag in ("-e", "-f", "-r") and self.is_here(operand) else None

    def _empty(self, text: Text) -> bool | None:
        lacking = [self.expand.outside.lacks(run.expression) for run in text.runs if run.optional]
        empty = is_empty(text)
        return None if empty and not all(lacking) else empty

    def _compared(self, left: Text, symbol: str, right: Operand) -> bool | None:
        if symbol in _NUMERIC:
            numbers = [self.expand.number(text.chars) if text.chars else None for text in (left, right.text)]
            return None if None in numbers else bool(_NUMERIC[symbol](*numbers))
        if "=" not in symbol:
            return None
        if not right.text.chars:
            same = self._empty(left)
        elif not (left.known and right.text.known):
            return None
        elif right.pattern is None:
            same = left.chars == right.text.chars
        else:
            same = matches(left, right.pattern, self.expand)
        return negated(same) if symbol == "!=" else same


def matches(subject: Text, pattern: Parts, expand: Expander) -> bool | None:
    if [(part.text.chars, part.quoted) for part in pattern] == [("*", False)]:
        return True
    compiled = expand.pattern(pattern) if subject.known else None
    return bool(compiled.match(subject.chars)) if compiled else None
