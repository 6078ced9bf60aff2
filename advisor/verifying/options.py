"""How much a run of `verify` does."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from gpu_advisor.probes.profile import Record


class Trial(Record):
    """The options of `verify`."""

    tokens: int = Field(default=128, ge=2, le=65_536)
    """Decoded by each request: when it is timed, and in the gate."""
    timeout: float = Field(default=1800, gt=0, le=7 * 86_400)
    """Seconds for each boot, from its start to its last token."""
    program: str | None = None
    """In place of the one that the file names."""
    logs: Path | None = None
    """A folder in which to keep the servers' logs."""
    force: bool = False
    """Start a server that is predicted to fail."""
    store: bool = True

    # For a comparison.
    cool_down: float = Field(default=60, ge=0, le=3600)
    """At most, in seconds, before each timed boot but the first."""
    kl: bool | None = None
    """Whether to run the gate. None runs it where something lossy sets the two apart."""
    floor: Literal["boots", "kernels"] | None = None
    """None also boots other kernels, unless two boots of the engine differ by themselves."""
    text: Path | None = None
    passages: int = Field(default=64, ge=2, le=4096)
    passage_length: int = Field(default=6000, ge=16, le=10_000_000)
    """Characters."""
