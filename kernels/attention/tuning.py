"""The record of how a configuration was chosen."""

from dataclasses import dataclass

from gpu_advisor.kernels.attention.phases import Config
from gpu_advisor.kernels.attention.shape import AttentionShape


@dataclass(frozen=True)
class Trial:
    config: Config
    seconds: float
    spread: float
    error: float
    """Against the float64 reference."""


@dataclass(frozen=True)
class Tuning:
    shape: AttentionShape
    timed_length: int
    """Less than the shape's length where that was too much to time whole."""
    variants: tuple[Trial, ...]
    """Each candidate, with the splits that fill the card."""
    splits: tuple[Trial, ...]
    """The fastest candidate across split factors, from 1 up."""

    @property
    def best(self) -> Trial:
        return min(self.splits, key=lambda trial: trial.seconds)

    @property
    def gain(self) -> float:
        """Over not splitting."""
        return self.splits[0].seconds / self.best.seconds
