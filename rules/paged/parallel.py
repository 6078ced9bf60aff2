"""How a server is spread over cards, and which cards those are."""

from collections.abc import Sequence
from typing import NamedTuple

from gpu_advisor.kernels.sizes import ceil_div
from gpu_advisor.rules import proposals
from gpu_advisor.rules.model import Attention
from gpu_advisor.rules.paged.settings import Settings

MOST_RANKS = 1024


class Parallel(NamedTuple):
    tensor: int = 1
    pipeline: int = 1
    replicas: int = 1
    """Of the whole tensor and pipeline group."""
    attention_groups: int = 1
    """Parts of a tensor group that each attend for requests of their own."""
    expert_ranks: int = 1
    """That share the experts between them."""
    expert_groups: int = 1
    """Among which whole experts are dealt. Within a group each expert is cut."""
    context: int = 1
    """Ranks that share one request's cache by tokens."""
    nodes: int = 1
    partition: tuple[int, ...] = ()
    """Layers in each pipeline stage, where they are not dealt evenly."""

    @property
    def ranks(self) -> int:
        return self.tensor * self.pipeline * self.replicas

    @property
    def ranks_per_node(self) -> int:
        return ceil_div(self.ranks, self.nodes)

    @property
    def attention(self) -> int:
        """Ranks that share a layer's heads."""
        return max(1, self.tensor // self.attention_groups)

    @property
    def expert_cuts(self) -> int:
        """Parts that each expert is cut into."""
        return max(1, self.expert_ranks // self.expert_groups)

    @property
    def pools(self) -> int:
        return self.replicas * self.attention_groups

    def stage_of(self, rank: int) -> int:
        return rank // self.tensor % self.pipeline

    def kv_heads(self, shape: Attention) -> int:
        """On one rank. With more ranks than heads, the heads are copied."""
        return max(1, shape.kv_heads // self.attention)

    def stage_sizes(self, layers: int) -> Sequence[int]:
        """What is left over goes to the stages before the last, from the back."""
        each, over = divmod(layers, self.pipeline)
        return self.partition or [each + (0 < self.pipeline - 1 - stage <= over) for stage in range(self.pipeline)]


def partition(settings: Settings, variable: str, stages: int, layers: int) -> tuple[int, ...]:
    if not (text := settings.variable(variable)):
        return ()
    sizes = tuple(int(part) if part.strip().isdecimal() and len(part) < 9 else 0 for part in text.split(","))
    if len(sizes) == stages and sum(sizes) == layers and all(sizes):
        return sizes
    message = f"{variable} must deal {layers} layers to {stages} stages"
    unset = proposals.remedy(proposals.variable(variable, None), gives_up="the uneven stages")
    settings.fault(message, "correct it, or unset it", settings.launch.env[variable].span, unset)
    return ()
