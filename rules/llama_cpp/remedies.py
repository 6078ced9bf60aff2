"""Changes that several checks propose."""

from gpu_advisor.rules.llama_cpp.blocks import is_quantised
from gpu_advisor.rules.llama_cpp.flags import BENCH
from gpu_advisor.rules.llama_cpp.server import Server
from gpu_advisor.rules.proposals import Proposal, Remedy, flag, remedy


def flash_on(server: Server) -> Proposal:
    return flag("--flash-attn", 1 if server.settings.program == BENCH else "on" if server.traits.automatic else True)


def cache_of(kind: str) -> tuple[Proposal, Proposal]:
    return flag("--cache-type-k", kind), flag("--cache-type-v", kind)


UNQUANTISED = remedy(*cache_of("f16"), gives_up="the smaller cache")


def alike_caches(server: Server) -> tuple[Remedy, ...]:
    """K and V of one type that every build has a kernel for: first the smallest that loses no accuracy."""
    if is_quantised(server.k_type) and is_quantised(server.v_type):
        return remedy(*cache_of("q8_0"), gives_up=UNQUANTISED.gives_up), UNQUANTISED
    return UNQUANTISED, remedy(*cache_of("q8_0"), gives_up="a little accuracy, as K and V are both rounded to 8 bits")
