"""What a paged server will really do with a launch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from gpu_advisor.kernels.gpu import Gpu
from gpu_advisor.kernels.sizes import ceil_div
from gpu_advisor.probes.profile import Device, Profile
from gpu_advisor.rules import hardware
from gpu_advisor.rules.launch import Span, Word
from gpu_advisor.rules.model import Attention, Dtype, Layer, Model, Recurrent
from gpu_advisor.rules.paged import shards
from gpu_advisor.rules.paged.kv_types import Kernel
from gpu_advisor.rules.paged.parallel import MOST_RANKS, Parallel
from gpu_advisor.rules.paged.precision import Precision
from gpu_advisor.rules.paged.settings import Settings
from gpu_advisor.rules.paged.shards import Census, Stage
from gpu_advisor.rules.versions import Version


class Rank(NamedTuple):
    device: Device
    node: int
    stage: int


class Code(NamedTuple):
    """The cards and the models that an engine's own release has code for."""

    least_sm: int
    amd_targets: tuple[str, ...]
    model_types: Mapping[str, Version] = {}
    """The first release for each, where that is not the oldest."""


class StateStep(NamedTuple):
    """What a step costs in one recurrent layer."""

    request_bytes: int
    more_kernels: int = 0


class SplitKnob(NamedTuple):
    """A ceiling on the parts that a back end cuts one request's cache into."""

    name: str
    default: int
    given: int | None = None
    span: Span | None = None


@dataclass(frozen=True, kw_only=True)
class Setup:
    """The settings, with every default filled in."""

    census: Census
    profile: Profile
    settings: Settings
    visible: Sequence[Device]
    code: Code
    parallel: Parallel
    precision: Precision
    kernels: Mapping[Attention, Kernel]
    context: int
    most_context: int | None
    """None where a variable lifts the limit."""
    sequences: int
    """That one pool runs at most."""
    step_tokens: int
    graphs: int
    """How many are captured."""
    graph_requests: int
    """The largest decode batch that is replayed from one."""
    compiled: bool
    drafted: int
    drafter: Stage | None
    vision_bytes: int
    offloaded_bytes: int
    """Of each rank's weights."""
    copies_offloaded: bool
    """A step copies them all to the card. Otherwise its kernels read what they need over the bus."""
    host_cache_bytes: int
    uncounted: Sequence[Word]
    """What the figures leave out, in words, with its place."""
    reserves_growth: bool = False
    """A request is admitted only if its whole output will fit, so none is preempted."""

    @property
    def model(self) -> Model:
        return self.census.model

    @property
    def dtype(self) -> Dtype:
        return self.precision.storage.dtype

    @cached_property
    def cards(self) -> Sequence[Device]:
        """Those of one node. Where there is none, one stands in, so that the rest can still be checked."""
        return self.visible[: self.parallel.ranks_per_node] or self.profile.devices[:1]

    @property
    def gpu(self) -> Gpu:
        return self.cards[0].gpu

    @cached_property
    def ranks(self) -> list[Rank]:
        """Those that find a card."""
        parallel = self.parallel
        places = (divmod(rank, parallel.ranks_per_node) for rank in range(min(parallel.ranks, MOST_RANKS)))
        return [
            Rank(self.cards[place], node, parallel.stage_of(rank))
            for rank, (node, place) in enumerate(places)
            if place < len(self.cards)
        ]

    @cached_property
    def stages(self) -> tuple[Stage, ...]:
        return shards.stages(self.census, self.parallel, self.precision.storage)

    @cached_property
    def wire(self) -> hardware.Wire:
        """Between the ranks of a tensor group."""
        spanned = ceil_div(self.parallel.tensor, self.parallel.ranks_per_node)
        return hardware.wire(self.profile, self.cards, spanned)

    def drafting_flags(self, tokens: int) -> dict[str, object]:
        """Those that draft with the model's own MTP block."""
        raise NotImplementedError

    def layers(self, stage: int) -> Sequence[tuple[Layer, int]]:
        """The drafter runs on the last stage."""
        drafts = self.drafter.layers if self.drafter and stage == self.parallel.pipeline - 1 else ()
        return self.stages[stage].layers + drafts

    def offloaded(self, stage: int) -> int:
        """Only the layers' weights can be."""
        return min(self.offloaded_bytes, self.stages[stage].dense.bytes + self.stages[stage].experts.bytes)

    def weights_bytes(self, stage: int) -> int:
        drafter = self.drafter.bytes if self.drafter and stage == self.parallel.pipeline - 1 else 0
        return self.stages[stage].bytes + drafter + self.vision_bytes // self.parallel.attention - self.offloaded(stage)

    def state_bytes(self, mixer: Recurrent) -> int:
        """Of one layer's state for one request, on one rank."""
        raise NotImplementedError

    @property
    def split_knob(self) -> SplitKnob | None:
        raise NotImplementedError

    def state_step(self, mixer: Recurrent, tokens: int) -> StateStep:
        """It reads the state, and writes one for each token, in case the next is rejected."""
        return StateStep((1 + tokens) * self.state_bytes(mixer))


class Budget(NamedTuple):
    """Where one rank's memory goes."""

    weights: int
    compute: int
    overhead: int
    pool: int
    """What the cache may take. Negative where nothing is left."""
    pool_error: int
    error: int
    """Of the total, once the pool has absorbed what it can."""


class Pool(Protocol):
    @property
    def tokens(self) -> int:
        """As the engine logs it."""

    @property
    def block_size(self) -> int: ...

    def room(self, length: int) -> float:
        """How many requests of this length it holds."""

    def admits(self, prompt: int) -> int:
        """How many requests enter, if nothing is kept for their outputs."""

    def held(self, stage: int) -> tuple[int, int]:
        """On a rank of this stage, the bytes of keys and values, and those of recurrent state."""


SetupT = TypeVar("SetupT", bound=Setup, covariant=True)
PoolT = TypeVar("PoolT", bound=Pool, covariant=True)


@dataclass(frozen=True)
class Server(Generic[SetupT, PoolT]):
    setup: SetupT
    budgets: Sequence[Budget]
    """Of each of the setup's ranks."""
    low: PoolT
    pool: PoolT
    high: PoolT

    def at_once(self, length: int, pool: Pool | None = None) -> int:
        """Over all pools."""
        return min(self.setup.sequences, int((pool or self.pool).room(length))) * self.setup.parallel.pools

    @property
    def poorest(self) -> Budget:
        return min(self.budgets, key=lambda budget: budget.pool)

    @cached_property
    def held(self) -> list[tuple[int, int]]:
        """`Pool.held` of each stage."""
        return [self.pool.held(stage) for stage in range(self.setup.parallel.pipeline)]

    @cached_property
    def spare_bytes(self) -> tuple[int, int]:
        """What the fullest card has left, and how far off that may be."""
        return min(
            (rank.device.vram.free_bytes - b.weights - b.compute - b.overhead - sum(self.held[rank.stage]), b.error)
            for rank, b in zip(self.setup.ranks, self.budgets, strict=True)
        )


AnyServer = Server[Any, Any]
