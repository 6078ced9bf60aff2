"""Values as the engines' parsers convert them, and what a refused one may have meant."""

import contextlib
import json
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from gpu_advisor.rules import wording
from gpu_advisor.rules.paged.flags import Kind

HIDDEN = "[secret]"
"""Stands for a value that was taken out."""
NOT_JSON = object()
_SIZE = re.compile(r"([0-9]{1,18}(?:\.[0-9]{1,18})?)([A-Za-z]{1,2})")
_LOOSE_SIZE = re.compile(r"([0-9]{1,18}(?:\.[0-9]{1,18})?) ?(?:([kmgt])i?b?)?", re.IGNORECASE)
_QUOTED_OR_SIZE = re.compile(r'"(?:[^"\\]|\\.)*+"?|\b([0-9]{1,18}(?:\.[0-9]{1,18})?[kKmMgGtT])\b')
_SYNONYMS = {"bf16": "bfloat16", "fp16": "float16", "f16": "float16", "fp32": "float32", "f32": "float32"}


def size(text: str, suffixes: Mapping[str, int]) -> int:
    """Raises ValueError."""
    if not (found := _SIZE.fullmatch(text.strip())) or not (unit := suffixes.get(found[2])):
        return int(text)
    return int(float(found[1]) * unit) if unit % 1000 == 0 else int(found[1]) * unit


def decoded(text: str, suffixes: Mapping[str, int]) -> Any:
    """JSON, in which a number may have a suffix. NOT_JSON for anything else."""
    try:
        return json.loads(_QUOTED_OR_SIZE.sub(lambda m: str(size(m[1], suffixes)) if m[1] else m[0], text))
    except (ValueError, RecursionError):
        return NOT_JSON


def expectation(kind: Kind | None, text: str, suffixes: Mapping[str, int]) -> str | None:
    """What a flag of this kind takes, if the text is not that."""
    if kind == "json":
        return "JSON" if decoded(text, suffixes) is NOT_JSON else None
    if kind not in ("integer", "number", "size"):
        return None
    with contextlib.suppress(ValueError):
        float(text) if kind == "number" else size(text, suffixes if kind == "size" else {})
        return None
    alone = f", alone or with {', '.join(suffixes)}" if kind == "size" else ""
    return "a number" if kind == "number" else f"a whole number{alone}"


def meant_number(kind: Kind | None, text: str) -> str | None:
    """From 32K, 8GiB or 4,096 where a whole number is due, and from 90% or 0,9 where a share is."""
    if kind == "number":
        if found := re.fullmatch(r"([0-9]{1,3}(?:\.[0-9]{1,6})?)%", text):
            return f"{float(found[1]) / 100:g}"
        return text.replace(",", ".") if re.fullmatch(r"0,[0-9]{1,6}", text) else None
    if kind not in ("integer", "size") or not (found := _LOOSE_SIZE.fullmatch(text.replace(",", ""))):
        return None
    value = float(found[1]) * 1024 ** (" kmgt".index((found[2] or " ").lower()))
    return str(int(value)) if value.is_integer() else None


def whole_numbers(words: Iterable[object]) -> set[int]:
    """Those of a list's words that are."""
    return {int(text) for text in map(str, words) if text.isdecimal() and len(text) < 9}


def nearest(text: str, among: Collection[str], cutoff: float = 0.8) -> str | None:
    return wording.nearest(_SYNONYMS.get(text.lower(), text), among, cutoff)


def listed(words: Collection[str], most: int = 12) -> str:
    return ", ".join(sorted(words)[:most]) + ", ..." * (len(words) > most)
