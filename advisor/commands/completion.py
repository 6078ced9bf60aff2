"""What the shell offers for an option's value. With nothing offered, it completes a file's name."""

import glob
import re
from collections.abc import Callable, Iterable

Offer = Callable[[str], list[str]]


def among(names: Iterable[str]) -> Offer:
    return lambda incomplete: _starting(incomplete, names)


def models(incomplete: str) -> list[str]:
    """A file that starts so comes before the presets."""
    if not incomplete or glob.glob(f"{glob.escape(incomplete)}*"):  # noqa: PTH207
        return []
    from gpu_advisor.readers.models import presets

    return _starting(incomplete, presets())


def cards(incomplete: str) -> list[str]:
    """With hyphens, which need no quotes."""
    from gpu_advisor.probes import catalog

    names = (re.sub(r"^(GeForce|Tesla|Radeon|Instinct) |[()]", "", card.name) for card in catalog.cards())
    return _starting(incomplete, (name.replace(" ", "-") for name in names))


def engines(incomplete: str) -> list[str]:
    from gpu_advisor.rules.engines import ENGINES

    return _starting(incomplete, ENGINES)


def codes(incomplete: str) -> list[str]:
    from gpu_advisor.validation.explanations import explanations

    return _starting(incomplete, explanations())


def answers(incomplete: str) -> list[str]:
    from gpu_advisor.schema import ANSWERS

    return _starting(incomplete, ANSWERS)


def _starting(typed: str, names: Iterable[str]) -> list[str]:
    """In any letter case. Shells keep only what starts exactly as typed."""
    return [typed + name[len(typed) :] for name in names if name.lower().startswith(typed.lower())]
