"""How a paged server is reached, and what its processes need of a container."""

from gpu_advisor.kernels.sizes import MIB
from gpu_advisor.rules.engine import Listener, SharedMemory
from gpu_advisor.rules.launch import Word
from gpu_advisor.rules.paged.server import Setup

_LEAST_WARM_UP_S, _EAGER_WARM_UP_S, _USUAL_WARM_UP_S = 20, 60, 150
"""Assumed: imports and a profiled step; the usual adds compiling and capturing graphs with cold caches."""
_PEER_BYTES = 64 * MIB
"""Assumed: NCCL's buffers for each rank, where it goes through the host."""


def listener(setup: Setup, host: str, port: int, key_variable: str | None = None) -> Listener | None:
    """The arguments are the engine's defaults. Only the first node serves."""
    settings = setup.settings
    rank, key = settings.word("node-rank"), settings.word("api-key") or settings.launch.env.get(key_variable or "")
    if settings.switch("headless") or settings.word("uds") or (rank and rank.known and rank.text != "0"):
        return None
    unseen = settings.hides_config or any(not word.known for word in settings.unknown_values)
    return Listener(
        host=settings.word("host") or Word(host, known=not unseen),
        port=settings.word("port") or Word(str(port), known=not unseen),
        keyed=bool(key and key.text) or unseen,
        key_setting=key_variable or "--api-key",
        warm_up_s=(_LEAST_WARM_UP_S, _USUAL_WARM_UP_S if setup.graphs else _EAGER_WARM_UP_S),
    )


def shared_memory(setup: Setup, least_bytes: int = 0, own_bytes: int = 0) -> SharedMemory:
    """A single rank runs in the server's own process. The arguments are for the engine's own queues."""
    ranks = setup.parallel.ranks_per_node
    if max(setup.parallel.tensor * setup.parallel.pipeline, setup.parallel.expert_ranks) < 2:
        return SharedMemory()
    return SharedMemory(least_bytes, own_bytes + ranks * _PEER_BYTES)
