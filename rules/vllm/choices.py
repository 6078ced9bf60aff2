"""Why a recommendation for vLLM has its block size."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from gpu_advisor.kernels.sizes import KIB, power_of_two_above
from gpu_advisor.rules.assessment import Choice, RunnerUp
from gpu_advisor.rules.engine import Decision, Fit
from gpu_advisor.rules.paged import choices as shared
from gpu_advisor.rules.vllm import budget
from gpu_advisor.rules.vllm.blocks import LEAST_BLOCK
from gpu_advisor.rules.vllm.budget import VllmServer
from gpu_advisor.rules.workload import Load


def choices(decision: Decision[VllmServer]) -> dict[str, Choice]:
    server = decision.server
    setup, served = server.setup, server.pool.block_size
    if setup.model.is_recurrent:
        why = "the least whose attention page holds a state page"
        rivals = [power_of_two_above(served + 1)]
    else:
        least = max((chosen.block for chosen in setup.selections.values()), default=1)
        backends = " and ".join(sorted({kernel.backend for kernel in setup.kernels.values()}))
        why = "this version's default" if served == setup.traits.block else "the least"
        why += f" for {backends}, in multiples of {least}"
        rivals = [size for size in (16, 64, 128) if size != served and size % least == 0]
    return shared.choices(decision) | {"block_size": block_size(decision, why, rivals)}


def block_size(
    decision: Decision[VllmServer], why: str, rivals: Iterable[int], remark: Callable[[int], str] = lambda _: ""
) -> Choice:
    server, length = decision.server, decision.goal.load.context
    others = (budget.sized(replace(server.setup, block=size)) for size in rivals)
    runners_up = tuple(
        RunnerUp(value=size, why=f"{_waste(other, length)}; {room(other, length)}{remark(size)}")
        for other in others
        if (size := other.pool.block_size) != server.pool.block_size
    )
    why = f"{why}: {_waste(server, length)}; {room(server, length)}"
    return Choice(value=server.pool.block_size, why=why, applied_by="flag", runners_up=runners_up)


def room(server: VllmServer, length: int) -> str:
    count = int(server.pool.room(length)) * server.setup.parallel.pools
    return f"room for {count} request{'s' * (count != 1)} of {length:,} tokens"


def state_fit(server: VllmServer, load: Load, window: int) -> Fit:
    """In the least block that holds the blobs."""
    other = budget.sized(replace(server.setup, leapquant_window=window, block=LEAST_BLOCK))
    requests = min(load.concurrency, int(other.pool.room(load.context)) * server.setup.parallel.pools)
    page = kib(other.pool.paging.state_page_bytes)
    return Fit(requests, f"{page} a layer would allow blocks of {other.pool.block_size}, and {requests} at once")


def _waste(server: VllmServer, length: int) -> str:
    paging = server.pool.paging
    if paging.state_page_bytes and paging.page_bytes:
        spare = paging.page_bytes - paging.state_page_bytes
        waste = f"{kib(spare)} of each {kib(paging.page_bytes)} state page is padding"
    else:
        waste = shared.tail_waste(paging.block, length)
    layers = paging.padding_layers
    return waste + (f", and the groups are filled up with {layers} empty layer{'s' * (layers > 1)}" if layers else "")


def kib(size: int) -> str:
    return f"{size / KIB:,.3f}".rstrip("0").rstrip(".") + " KiB"
