"""The shell's integer arithmetic. None is a number that only running the script would tell."""

import functools
import operator
import re
from collections.abc import Callable

from gpu_advisor.readers.configs.shell.budget import Budget
from gpu_advisor.readers.configs.shell.state import State
from gpu_advisor.readers.configs.shell.words import NAME
from gpu_advisor.readers.configs.text import Text

_TOKEN = re.compile(r"\0?[\w#][\w#\0]*|\+\+|--|\*\*|(?:<<|>>|[-+*/%&|^])=|<<|>>|[<>=!]=|&&|\|\||\S")
_NUMBER = re.compile(r"0[xX]([0-9a-fA-F]{1,16})|([0-9]{1,2})#(\w{1,64})|(0[0-7]{0,22})|([1-9][0-9]{0,18})")


def _quotient(left: int, right: int) -> int:
    return abs(left) // abs(right) * (-1 if (left < 0) != (right < 0) else 1)


_LEVELS: tuple[dict[str, Callable[[int, int], int]], ...] = (
    {"||": lambda left, right: bool(left or right)},
    {"&&": lambda left, right: bool(left and right)},
    {"|": operator.or_},
    {"^": operator.xor},
    {"&": operator.and_},
    {"==": operator.eq, "!=": operator.ne},
    {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    {"<<": lambda left, right: left << (right & 63), ">>": lambda left, right: left >> (right & 63)},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": _quotient, "%": lambda left, right: left - right * _quotient(left, right)},
    {"**": lambda left, right: pow(left, right, 2**64)},
)
_BINARY = {symbol: (level, apply) for level, row in enumerate(_LEVELS) for symbol, apply in row.items()}
_UNARY: dict[str, Callable[[int], int]] = {"-": operator.neg, "+": int, "!": operator.not_, "~": operator.invert}


def _applied(symbol: str, left: int | None, right: int | None) -> int | None:
    if left is None or right is None or (symbol in "/%" and not right) or (symbol == "**" and right < 0):
        return None
    return (_BINARY[symbol][1](left, right) + 2**63) % 2**64 - 2**63


class Calculator:
    def __init__(self, state: State, budget: Budget) -> None:
        self.state, self.budget = state, budget
        self.tokens: list[str] = []
        self.reached: bool | None = True
        """Whether the part in hand is evaluated, so that its assignments count."""

    def value(self, expression: str) -> int | None:
        outer, self.tokens = self.tokens, _TOKEN.findall(expression)[::-1]
        self.budget.spend(len(self.tokens))
        try:
            result = self._sequence() if self.tokens else 0
            return None if self.tokens else result
        except (IndexError, ValueError):
            return None
        finally:
            self.tokens = outer

    def _takes(self, symbol: str) -> bool:
        return self.tokens[-1:] == [symbol] and bool(self.tokens.pop())

    def _sequence(self) -> int | None:
        result = self._assignment()
        while self._takes(","):
            result = self._assignment()
        return result

    def _assignment(self) -> int | None:
        with self.budget.nested():
            if len(self.tokens) > 2 and self.tokens[-2].endswith("=") and self.tokens[-2] not in _BINARY:
                name, symbol = self.tokens.pop(), self.tokens.pop()[:-1]
                right = self._assignment()
                return self._store(name, _applied(symbol, self._load(name), right) if symbol else right)
            condition = self._binary(0)
            if not self._takes("?"):
                return condition
            holds = None if condition is None else bool(condition)
            first = self._only_if(holds, self._sequence)
            self.tokens.pop()
            second = self._only_if(None if holds is None else not holds, self._assignment)
            return None if holds is None else first if holds else second

    def _only_if(self, holds: bool | None, part: Callable[[], int | None]) -> int | None:
        outer = self.reached
        self.reached = False if False in (outer, holds) else outer and holds
        try:
            return part()
        finally:
            self.reached = outer

    def _binary(self, least: int) -> int | None:
        left = self._unary()
        while self.tokens and self.tokens[-1] in ("++", "--"):  # 1--1
            self.tokens += self.tokens.pop()
        while self.tokens and (level := _BINARY.get(self.tokens[-1], (-1,))[0]) >= least:
            symbol = self.tokens.pop()
            needed = True if level > 1 else None if left is None else bool(left) == (symbol == "&&")
            with self.budget.nested():
                right = self._only_if(needed, functools.partial(self._binary, level + (symbol != "**")))
            left = int(bool(left)) if needed is False else _applied(symbol, left, right)
        return left

    def _unary(self) -> int | None:
        token = self.tokens.pop()
        if token in ("++", "--"):
            name = self.tokens.pop()
            return self._store(name, _applied(token[0], self._load(name), 1))
        if token in _UNARY:
            with self.budget.nested():
                operand = self._unary()
            return None if operand is None else int(_UNARY[token](operand))
        if token == "(":
            result = self._sequence()
            self.tokens.pop()
            return result
        if number := _NUMBER.fullmatch(token):
            base = 16 if number[1] else int(number[2]) if number[2] else 8 if number[4] else 10
            return int(number[number.lastindex or 0], base)
        result = self._load(token)
        if re.fullmatch(NAME, token) and self.tokens[-1:] in (["++"], ["--"]):
            self._store(token, _applied(self.tokens.pop()[0], result, 1))
        return result

    def _load(self, name: str) -> int | None:
        text = self.state.value(name)
        with self.budget.nested():
            return self.value(text.chars) if text and text.known else None

    def _store(self, name: str, value: int | None) -> int | None:
        if self.reached is not False and re.fullmatch(NAME, name):
            sure = value is not None and self.reached
            self.state.set(name, Text.plain(str(value)) if sure else Text.unknown(f"${name}"))
        return value
