"""What `--fix` must know of an engine: how its flags are spelt, and which settings size a server."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, Literal, NamedTuple, TypeVar

from gpu_advisor.probes.profile import Device
from gpu_advisor.rules.launch import Launch
from gpu_advisor.rules.proposals import Target

Resolved = TypeVar("Resolved")
ANY_NUMBER = 2**31


class Spelt(NamedTuple):
    """What one of a flag's names stands for, in a launch's build."""

    key: str
    most_values: int
    on: str | None
    """The name to write, which is None if the build lacks the flag."""
    off: str | None = None
    """A switch's negation."""
    negates: bool = False
    variables: Sequence[str] = ()
    """Those that stand in for it."""


class Knob(NamedTuple):
    name: str
    role: Literal["offload", "cache", "context", "share", "other"] = "other"
    target: Target = "flag"
    less_costs: str = ""
    """What a lower number gives up, where the assessment does not show it."""
    costs: str = ""
    """What any change gives up, likewise."""
    usual: int = 0
    """For a number of which more is better, the most that the engine picks by itself."""


@dataclass(frozen=True, kw_only=True)
class Knobs(Generic[Resolved]):
    spelt: Callable[[Launch, str], Spelt | None] = lambda *_: None
    sizing: tuple[Knob, ...] = ()
    """Those that `candidates` set or rely on being unset. The ones that a user would miss most are first."""
    cache_rank: Callable[[Resolved], int] = lambda _: 0
    """The last of `Engine.kv_types` that is no smaller than the launch's own cache."""
    contexts: Callable[[Resolved], int] = lambda _: 1
    """How many requests' contexts the context setting is the sum of."""
    cards: Callable[[Resolved], Sequence[Device]] = lambda _: ()
    """Those that the launch lets the server see. Empty for all that its variables leave."""
    share: Callable[[Resolved], float] = lambda _: 1
    """Of the card, for a pool to fill: the value that the knob with that role has, or defaults to."""
    shares_free_memory: bool = False
    """That is a share of what is free at the start, and not of the whole card."""


def variables(*names: str) -> tuple[Knob, ...]:
    return tuple(Knob(name, target="variable") for name in names)


VISIBILITY = variables("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "ROCR_VISIBLE_DEVICES", "GGML_VK_VISIBLE_DEVICES")
