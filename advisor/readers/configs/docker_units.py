"""Sizes, durations and ports as Docker and Compose write them. Each gives None for what they would refuse."""

import re

_NUMBER = r"[0-9]{1,19}(?:\.[0-9]{0,19})?"
_SIZE = re.compile(rf"({_NUMBER}) ?(?:([kmgtp])i?)?b?", re.IGNORECASE)
_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_STEP = re.compile(rf"({_NUMBER})({'|'.join(_SECONDS)})")
_PORT = re.compile(r"(?:(?:(\[[^\]]*\]|[^:]*):)?([^:]*):)?([^:/]+)(?:/\w+)?")


def size_bytes(text: str) -> int | None:
    """Every unit is a power of two: 1g, 1gb and 1GiB are the same."""
    if not (found := _SIZE.fullmatch(text)):
        return None
    return int(float(found[1]) * 1024 ** " kmgtp".index((found[2] or " ").lower()))


def size_text(size: int) -> str:
    """Rounded up to a whole unit."""
    return f"{-(-size // 2**30)}g" if size >= 2**30 else f"{-(-size // 2**20)}m"


def seconds(text: str) -> float | None:
    """Such as 1m30s. Only 0 may lack a unit."""
    if text != "0" and (not text or _STEP.sub("", text)):
        return None
    return sum(float(number) * _SECONDS[unit] for number, unit in _STEP.findall(text))


def published(text: str) -> str | None:
    """As HOST_ADDRESS:HOST_PORT:PORT, of which the first two may be empty."""
    return ":".join(found.groups("")) if (found := _PORT.fullmatch(text)) else None
