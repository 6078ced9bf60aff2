"""The part of an Engine that is the same for every paged one."""

from typing import Any

from gpu_advisor.rules.engine import Checks
from gpu_advisor.rules.paged import admission, checks, memory, speed, spelling, variables

SHARED: dict[str, Any] = {
    "devices": lambda server: server.setup.cards,
    "head_ranks": lambda server: server.setup.parallel.attention,
    "prompt_chunk": lambda server: server.setup.step_tokens,
    "pools": lambda server: server.setup.parallel.pools,
    "activations": lambda server: server.setup.dtype,
    "load": memory.load,
    "memory": memory.memory,
    "cache_formats": memory.cache_formats,
    "speed": speed.speed,
    "admission": admission.admission,
    "attention": speed.describe_attention,
}


def with_shared(*own: Checks[Any]) -> tuple[Checks[Any], ...]:
    return spelling.first, checks.check, *own, variables.check, spelling.check
