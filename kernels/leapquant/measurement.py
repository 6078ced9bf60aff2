"""The record of how LeapQuant did on a card."""

from dataclasses import dataclass

from gpu_advisor.kernels.leapquant.shape import DeltaShape


@dataclass(frozen=True)
class Drift:
    """Distances from f32, as shares of its size, over the last quarter of the steps."""

    steps: int
    state: float
    output: float
    growth: float
    """Of the output's, since the second quarter. Near 1 where the drift is bounded."""


@dataclass(frozen=True)
class WindowTrial:
    window: int
    seconds: float
    """For one layer's step, with its share of normalize and of the folds."""
    spread: float
    drift: Drift
    slow_drift: Drift
    """With gates that forget a hundred times more slowly."""


@dataclass(frozen=True)
class Measurement:
    shape: DeltaShape
    exact_seconds: float
    """For the f32 step, which writes a state for each draft."""
    windows: tuple[WindowTrial, ...]

    @property
    def fastest(self) -> WindowTrial:
        return min(self.windows, key=lambda trial: trial.seconds)
