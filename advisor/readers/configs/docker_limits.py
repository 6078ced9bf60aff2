"""What `docker run` and Compose both make of a container's GPUs and its health check."""

import re
from collections.abc import Sequence
from typing import Literal

from gpu_advisor.readers.configs.text import Text
from gpu_advisor.rules.launch import Given, Span

Gpus = int | tuple[str, ...] | Literal["all"]

DEVICE_NODE = re.compile(r"/dev/(kfd|dri|dxg|nvidia)")
NAMED_DEVICE = re.compile(r"[\w.-]+/gpu=")
"""By the Container Device Interface, as in nvidia.com/gpu=0."""
_INTERVAL_S, _RETRIES = 30.0, 3


def gpus_named(lists: Sequence[Text], otherwise_at: Span | None = None) -> Given[Gpus]:
    """From named devices, device_ids or NVIDIA_VISIBLE_DEVICES."""
    span = lists[0].span or otherwise_at
    if not all(text.known for text in lists):
        return Given(None, span)
    ids = tuple(name.strip().rpartition("=")[2] for text in lists for name in text.chars.split(","))
    return Given("all" if "all" in ids else 0 if ids in (("none",), ("void",), ("",)) else ids, span)


def seconds_to_start(start_period: float | None, interval: float | None, retries: float | None) -> float | None:
    """After the start period, so many failures in a row make it unhealthy. 0 is the default, and None unknown."""
    if start_period is None or interval is None or retries is None:
        return None
    return start_period + (interval or _INTERVAL_S) * (retries or _RETRIES)
