"""Other projects' attention kernels, timed beside ours where they are installed."""

from collections.abc import Callable
from typing import NamedTuple

from gpu_advisor.kernels.attention.reference import Floats
from gpu_advisor.kernels.attention.shape import AttentionShape
from gpu_advisor.kernels.sizes import ceil_div
from gpu_advisor.kernels.timer import Arm

_AMPLE_OPERATIONS = 10**12


class Contender(NamedTuple):
    arm: Arm
    result: Callable[[], Floats]


class UnsupportedError(Exception):
    """The peer has no kernel for this shape or card."""


def enough_calls(shape: AttentionShape, usual: int) -> int:
    """To hide the cost of starting them. A long prefill call does so alone."""
    return min(usual, ceil_div(_AMPLE_OPERATIONS, shape.operations))
