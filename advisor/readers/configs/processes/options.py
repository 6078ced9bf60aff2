"""A wrapper's own options, as getopt and Docker both read them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from gpu_advisor.readers.configs.text import Text


class Option(NamedTuple):
    name: str
    value: Text | None
    word: Text


def options_of(words: Sequence[Text], takes_value: Callable[[str], bool]) -> tuple[list[Option], tuple[Text, ...]]:
    """Those before the first operand, and the words from there on."""
    options, left = [], list(reversed(words))
    while left and left[-1].chars.startswith("-"):
        word = left.pop()
        if (chars := word.chars) == "--":
            break
        if chars.startswith("--") or chars == "-":
            name, equals, _ = chars.partition("=")
            following = left.pop() if not equals and takes_value(name) and left else None
            options.append(Option(name, word[len(name) + 1 :] if equals else following, word))
            continue
        for end, letter in enumerate(chars[1:64], 2):
            if not takes_value(name := f"-{letter}") and chars[end : end + 1] != "=":
                options.append(Option(name, None, word))
                continue
            attached = word[end + (chars[end : end + 1] == "=") :]
            options.append(Option(name, attached if end < len(chars) else left.pop() if left else None, word))
            break
    return options, tuple(reversed(left))
