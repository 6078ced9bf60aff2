"""How llama.cpp reads a number, and what it asks of a flag's value. The facts are in values.toml."""

import functools
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date

from gpu_advisor.rules.llama_cpp.flags import BENCH
from gpu_advisor.rules.llama_cpp.versions import seen, table

_MOST = 2**31 - 1


@functools.lru_cache
def leading_integer(text: str) -> int | None:
    """As std::stoi: it stops at the first other character, and refuses what an int cannot hold."""
    found = re.match(r"\s*([+-]?[0-9]{1,20})", text)
    return int(found[1]) if found and -_MOST - 1 <= int(found[1]) <= _MOST else None


def leading_number(text: str) -> float | None:
    """As std::stof, for a finite number."""
    found = re.match(r"\s*[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?", text)
    return float(found[0]) if found and abs(float(found[0])) < 1e37 else None


def meant_integer(text: str) -> int | None:
    """What a person means by 32k or 32,768."""
    found = re.fullmatch(r"\s*([0-9]{1,3}(?:[,_][0-9]{3}){1,2}|[0-9]{1,9})(?:\.0+)?\s*([kK]?)\s*", text)
    return int(re.sub("[,_]", "", found[1])) * (1024 if found[2] else 1) if found else None


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


_FORMS: dict[str, tuple[str, Callable[[str], object]]] = {
    "number": ("a number", lambda text: leading_number(text) is not None or re.match(r"(?i)[+-]?(inf|nan)", text)),
    "positive": ("a number above 0", lambda text: (leading_number(text) or 0) > 0),
    "json": ("JSON", _is_json),
}


@dataclass(frozen=True)
class Rule:
    keys: Sequence[str]
    choices: Sequence[str] = ()
    later: Mapping[str, date] = field(default_factory=dict)
    least: int = -_MOST - 1
    most: int = _MOST
    form: str = ""
    pattern: str = ""
    expects: str = ""
    each: bool = False
    since: date | None = None
    until: date | None = None

    def choices_on(self, day: date) -> list[str]:
        return [choice for choice in self.choices if seen(day, self.later.get(choice)) is not False]

    def wanted(self, text: str, day: date) -> str | None:
        """What it takes, in words, unless it takes this."""
        if self.choices:
            choices = self.choices_on(day)
            return None if text in choices else f"one of {', '.join(filter(None, choices))}"
        if self.form:
            expects, holds = _FORMS[self.form]
            return None if holds(text) else expects
        if self.pattern:
            return None if re.fullmatch(self.pattern, text, re.DOTALL) else self.expects
        value = leading_integer(text) or 0
        return f"at least {self.least}" if value < self.least else f"at most {self.most}" if value > self.most else None


@functools.cache
def rules_on(program: str, day: date) -> dict[str, list[Rule]]:
    """By the flag's key, those that this build surely has."""
    found: dict[str, list[Rule]] = {}
    for rule in (Rule(**row) for row in table("values")["bench" if program == BENCH else "common"]):
        for key in rule.keys if seen(day, rule.since, rule.until) else ():
            found.setdefault(key, []).append(rule)
    return found
