"""Other projects' decode kernels, timed beside ours where they are installed."""

from collections.abc import Callable
from typing import NamedTuple

from gpu_advisor.kernels.attention.reference import Floats
from gpu_advisor.kernels.timer import Arm


class Contender(NamedTuple):
    arm: Arm
    result: Callable[[], Floats]


class UnsupportedError(Exception):
    """The peer has no kernel for this shape or card."""
