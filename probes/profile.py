"""What is known about a machine. Every figure says where it came from."""

from dataclasses import replace
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveFloat, PositiveInt

from gpu_advisor.kernels.attention.shape import AttentionShape
from gpu_advisor.kernels.attention.tuning import Tuning
from gpu_advisor.kernels.gpu import Gpu
from gpu_advisor.kernels.leapquant.measurement import Measurement
from gpu_advisor.kernels.leapquant.shape import DeltaShape

CARDS_IN_A_MACHINE = 8
"""At most, in the servers that are sold."""

Basis = Literal["measured", "computed", "published", "assumed"]

Rate = Literal["fp32", "fp16", "dp4a", "dp4a_emulated", "matrix", "read", "to_device", "to_host", "launch"]
"""Operations a second (a multiply-add is two), then bytes a second, then the seconds that a launch takes."""

Party = Literal["driver", "runtime"]
"""Each has its own figure for free memory."""


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, allow_inf_nan=False)

    def over(self, defaults: Self) -> Self:
        """With the other's values for those that were not given."""
        given = {name: value for name, value in self if name in self.model_fields_set and value is not None}
        return defaults.model_copy(update=given)


class Figure(Record):
    value: PositiveFloat
    basis: Basis
    spread: float | None = None
    """The range of the middle half of the samples, as a share of the value."""
    source: str | None = None
    doubt: str | None = None
    """Why a measurement is not believed."""


class Holder(Record):
    """A process that has memory on a card."""

    pid: int
    name: str
    bytes: int | None


class Accounting(Record):
    """What each party called free while a probe's context was open, beside what could really be allocated."""

    driver_free_bytes: int | None
    runtime_free_bytes: int | None
    allocatable_bytes: int | None
    fill_skipped: str | None = None
    trusted: Party | None

    def error_bytes(self, party: Party | None) -> int:
        """Its figure, less what could be allocated or else the trusted figure. 0 where either is unknown."""
        figures = {"driver": self.driver_free_bytes, "runtime": self.runtime_free_bytes, None: None}
        truth = figures[self.trusted] if self.allocatable_bytes is None else self.allocatable_bytes
        return 0 if (figure := figures[party]) is None or truth is None else figure - truth

    @property
    def overstated_bytes(self) -> int:
        """How much of the trusted figure could not be allocated."""
        return max(0, self.error_bytes(self.trusted))


class Release(Record):
    """What came back to the card when an elastic pool shrank. Each figure is measured, and the median of its trials."""

    returns: Literal["on-release", "after-rebind", "never", "unsupported"]
    """A rebind frees the pool's addresses and reserves them again. Unsupported: there are no virtual-memory calls."""
    released_bytes: NonNegativeInt = 0
    returned_bytes: NonNegativeInt = 0
    unaided_bytes: NonNegativeInt = 0
    """What came back with no rebind."""
    seconds: PositiveFloat | None = None
    """From the start of the shrink until the free figure showed it."""
    granularity_bytes: PositiveInt | None = None
    """The least that can be given back."""
    doubt: str | None = None


class Vram(Record):
    total_bytes: PositiveInt
    reserved_bytes: NonNegativeInt = 0
    """Kept by the driver for itself."""
    free_bytes: NonNegativeInt
    """What a new process can take, its own context included."""
    basis: Basis
    holders: tuple[Holder, ...] = ()
    display: bool = False
    withheld_bytes: NonNegativeInt = 0
    """Free too, but not among `free_bytes`, since the user wants it left alone."""


class Observation(Record):
    """What `verify` saw of a server on a card. The keys mean something only to the rules."""

    subject: str
    """The model, the engine and its build."""
    setting: str
    """What decides its attention kernel."""
    weights_bytes: NonNegativeInt
    depth: NonNegativeInt
    concurrency: PositiveInt
    context_bytes: PositiveInt | None = None
    """The `Device.context` with which its memory would have been predicted exactly."""
    speed_ratio: PositiveFloat | None = None
    """Its decode rate over the one that is predicted with no correction."""
    read_rate: PositiveFloat
    """The card's, in that prediction."""

    def repeats(self, other: "Observation") -> bool:
        """Whether both are of one server at much the same depth."""
        same = all(getattr(self, name) == getattr(other, name) for name in ("subject", "setting", "concurrency"))
        return same and self.weights_bytes == other.weights_bytes and abs(self.depth - other.depth) <= self.depth / 8


class Device(Record):
    gpu: Gpu
    index: int = 0
    """Its number among its maker's cards in the machine, whichever of them a variable hides."""
    uuid: str = ""
    local: bool = True
    """False for a card that was only named."""
    vram: Vram
    context: Figure | None = None
    """The bytes that a process takes by opening the card."""
    rates: dict[Rate, Figure] = Field(default_factory=dict)
    fabric: Figure | None = None
    """Bytes a second, one way, to other such cards over NVLink or xGMI, where every machine that holds them has it."""
    accounting: Accounting | None = None
    release: Release | None = None
    tunings: tuple[Tuning, ...] = ()
    measurements: tuple[Measurement, ...] = ()
    """Of LeapQuant."""
    tuning_doubt: str | None = None
    """Why the tunings and the measurements are not believed."""
    observations: tuple[Observation, ...] = ()

    def __eq__(self, other: object) -> bool:
        """Lists of cards are searched often, and pydantic's comparison is slow to say no."""
        return isinstance(other, Device) and self.index == other.index and super().__eq__(other)

    @property
    def rate_values(self) -> dict[str, float]:
        return {rate: figure.value for rate, figure in self.rates.items()}

    def with_free(self, free_bytes: int) -> "Device":
        return self.model_copy(update={"vram": self.vram.model_copy(update={"free_bytes": max(0, free_bytes)})})

    def tuning(self, shape: AttentionShape) -> Tuning | None:
        return next((tuning for tuning in self.tunings if tuning.shape == shape), None)

    def measurement(self, shape: DeltaShape) -> Measurement | None:
        """It covers every window, and both types of activation, which are of one size."""
        usable = (one for one in self.measurements if one.windows and min(one.exact_seconds, one.fastest.seconds) > 0)
        return next((m for m in usable if replace(m.shape, window=shape.window, io_type=shape.io_type) == shape), None)


class Host(Record):
    total_bytes: PositiveInt
    free_bytes: NonNegativeInt
    basis: Basis
    read: Figure | None = None
    confined: bool = False
    """A control group allows less than the machine has."""
    guessed: bool = False
    """Only the cards were named."""


class Link(Record):
    """Copies from one card to another, by their positions in the profile."""

    source: int
    target: int
    direct: bool
    bandwidth: Figure


class Profile(Record):
    """A machine's cards and host, with their rates."""

    format: Literal[1] = 1
    devices: tuple[Device, ...] = Field(min_length=1)
    host: Host
    links: tuple[Link, ...] = ()
    nodes: PositiveInt = 1
    """How many such machines there are."""
    network: Figure | None = None
    """Bytes a second between two of them."""
    problems: tuple[str, ...] = ()
    """What could not be measured, and why."""
