"""The text that fills a context, and the passages that the gate continues."""

import functools
import random
from pathlib import Path

from gpu_advisor.kernels.errors import AdvisorError

_LARGEST_FILE = 50_000_000
_SHORTEST_PASSAGE = 64


@functools.cache
def default_text() -> str:
    """Python's language reference: some 350,000 characters of English that come with the interpreter."""
    from pydoc_data.topics import topics

    paragraphs = dict.fromkeys(" ".join(part.split()) for topic in topics.values() for part in topic.split("\n\n"))
    return "\n\n".join(paragraphs).encode("ascii", "ignore").decode()


def filler(characters: int, seed: int) -> str:
    """Paragraphs in an order of their own, so that no two requests share a prefix that a cache could spare."""
    paragraphs, draw = default_text().split("\n\n"), random.Random(seed).choice
    parts, length = [f"{seed}."], 0
    while length < characters:
        parts.append(draw(paragraphs))
        length += len(parts[-1])
    return "\n\n".join(parts)[:characters]


def read_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            return file.read(_LARGEST_FILE)
    except (OSError, ValueError) as error:
        raise AdvisorError(f"cannot read {path} as UTF-8 text: {getattr(error, 'strerror', None) or error}") from error


def passages(text: str, count: int, characters: int) -> list[str]:
    """Evenly spaced. They are shortened so as not to overlap, since the bootstrap takes them to be independent."""
    step = len(text) // count
    if step < _SHORTEST_PASSAGE:
        raise AdvisorError(
            f"a text of {len(text):,} characters is too short for {count:,} passages: "
            "give a longer --text, or fewer --passages"
        )
    return [text[number * step :][: min(step, characters)] for number in range(count)]
