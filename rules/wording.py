"""What every engine's checks say of a word that is misspelt, stray or unknown, and of a gain in speed."""

import difflib
import functools
from collections.abc import Iterable

from gpu_advisor.rules.engine import Problem
from gpu_advisor.rules.launch import Word
from gpu_advisor.rules.proposals import Remedy, dropped, remedy

STRAY = "this word follows no flag that takes a value", "remove it, or quote a value that has spaces"
"""The message and the fix. The word is not shown, as it may be a secret."""


def folded(text: str) -> str:
    return text.lower().replace("-", "_")


def nearest(text: str, among: Iterable[str], cutoff: float = 0.8) -> str | None:
    """Letter case does not count, nor a dash for an underscore."""
    by_folded = {folded(word): word for word in sorted(among)}
    close = _closest(folded(text[:80]), tuple(by_folded), cutoff)
    return by_folded[close[0]] if close else None


@functools.lru_cache
def _closest(text: str, among: tuple[str, ...], cutoff: float) -> list[str]:
    """It takes longer than a whole assessment, and a fix asks at each step."""
    return difflib.get_close_matches(text, among, n=1, cutoff=cutoff)


def without(word: Word, name: str) -> Remedy:
    """For a flag that is not known."""
    return remedy(dropped(word), gives_up=f"whatever {name} was meant to do")


def not_known(word: Word) -> Problem:
    message = f"the value of {word.text} is not known here"
    return Problem("warning", message, "write the value itself, or give it a default", word.span, uncertain=True)


def pace(ratio: float) -> str:
    return f"{ratio - 1:.0%} faster" if ratio < 2 else f"{ratio:.1f}x as fast"
