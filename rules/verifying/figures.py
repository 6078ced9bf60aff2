"""What one boot of a server showed, each figure beside its prediction."""

from typing import Literal

from gpu_advisor.probes.profile import Record

MemoryMethod = Literal["process", "card"]
"""The driver's figure for the server's processes, or what the card's used memory rose by."""


class Compared(Record):
    predicted: int | float | None
    low: int | float | None
    high: int | float | None
    """The range that the prediction allows."""
    observed: int | float | None

    @property
    def difference(self) -> float | None:
        """As a share of the prediction."""
        return self.observed / self.predicted - 1 if self.predicted and self.observed is not None else None

    @property
    def disagrees(self) -> bool:
        if self.observed is None or self.low is None or self.high is None:
            return False
        return not self.low <= self.observed <= self.high


class CardMemory(Compared):
    """Bytes. `observed` is with a full context."""

    name: str
    index: int
    loaded: int | None = None
    """Before the context was filled."""
    method: MemoryMethod | None = None


class DropInUse(Record):
    took_over: bool
    log: tuple[str, ...]
    """What it said."""


class Boot(Record):
    memory: tuple[CardMemory, ...]
    kv_tokens: Compared
    decode_tokens_per_s: Compared
    """Summed over the requests, while all of them were decoding."""
    prefill_tokens_per_s: float
    """Observed, over the whole fill."""
    requests: int
    requests_at_once: int
    depth: int
    """Of each request, in the middle of the time over which decoding was timed."""
    filled_tokens: int
    """By the end, over all requests."""
    start_s: float
    drop_in: DropInUse | None = None
    on_planned_cards: bool
    """False where the prediction is for other cards than this machine's."""
    speculative: bool = False
    doubt: str | None = None
    """Why the figures may not be the server's own."""
