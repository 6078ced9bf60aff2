"""What `probe --watch` reads."""

from typing import Literal

from pydantic import computed_field

from gpu_advisor.probes.profile import Holder, Party, Record


class CardSample(Record):
    name: str
    pci: str | None
    driver_free_bytes: int | None
    runtime_free_bytes: int | None
    trusted: Party | None
    checked: bool
    """Whether a probe's fill test chose the trusted figure."""
    holders: tuple[Holder, ...]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def free_bytes(self) -> int | None:
        """The trusted figure."""
        return self.driver_free_bytes if self.trusted == "driver" else self.runtime_free_bytes


class Sample(Record):
    """One moment of `probe --watch`. Every figure is measured."""

    format: Literal[1] = 1
    seconds: float
    """Since the first."""
    cards: tuple[CardSample, ...]
