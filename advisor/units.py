"""Counts and sizes as people type them."""

import re

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.probes.lookalikes import plain

_NUMBER = r"\s*((?:[0-9]{1,3}(?:[,_ ][0-9]{3})+|[0-9]{1,15})(?:\.[0-9]+)?)\s*"


def as_typed(text: str) -> str:
    """A name or a number, without the look-alikes and the quotes that it was pasted with."""
    return plain(text).strip().strip("\"'")


def _number(text: str) -> float:
    return float(re.sub("[,_ ]", "", text))


def parse_tokens(text: str) -> int:
    """32k is 32,768."""
    found = re.fullmatch(_NUMBER + r"([km]?)\s*", as_typed(text).lower())
    if not found or ("." in found[1] and not found[2]):
        raise AdvisorError(f"{text!r} is not a number of tokens, such as 32768 or 32k")
    return round(_number(found[1]) * {"": 1, "k": 2**10, "m": 2**20}[found[2]])


def whole_number(text: str, digits: int = 9) -> int | None:
    """As a config's own tool would take it: plain digits, and few enough to be a count."""
    return int(text) if re.fullmatch(f"[0-9]{{1,{digits}}}", text) else None


def is_size(text: str) -> bool:
    return bool(re.match(r"\s*[0-9]", text))


def parse_size(text: str, *, decimal_b: bool = False) -> int:
    """Memory is sold in powers of two, so 24GB is 24 GiB. Files are listed in powers of ten: pass `decimal_b`."""
    found = re.fullmatch(_NUMBER + r"(?:([kmgt])(ib?|b)?|b)\s*", as_typed(text).lower())
    if not found and text.strip() == "0":
        return 0
    if not found:
        raise AdvisorError(f"{text!r} is not a size with a unit, such as 22GiB or 512MiB")
    base: int = 1000 if decimal_b and found[3] == "b" else 1024
    return round(_number(found[1]) * float(base ** " kmgt".index(found[2] or " ")))
