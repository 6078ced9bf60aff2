"""A paged server's memory, card by card."""

from gpu_advisor.kernels.sizes import GIB
from gpu_advisor.rules.assessment import DeviceMemory, Memory
from gpu_advisor.rules.paged.server import AnyServer, Setup
from gpu_advisor.rules.verifying.corrections import SOURCE
from gpu_advisor.rules.workload import Load, Workload

_FRONT_END_BYTES, _WORKER_BYTES = 2 * GIB, 2 * GIB
"""Assumed: each process imports PyTorch and the GPU's libraries."""

_OUR_NAMES = {"bfloat16": "bf16", "float16": "f16", "e4m3": "fp8"}


def memory(server: AnyServer) -> Memory:
    setup: Setup = server.setup
    devices = tuple(
        DeviceMemory(
            name=device.gpu.name,
            node=node,
            index=device.index,
            weights_bytes=budget.weights,
            kv_bytes=server.held[stage][0],
            recurrent_bytes=server.held[stage][1],
            compute_bytes=budget.compute,
            overhead_bytes=budget.overhead,
            error_bytes=budget.error,
            available_bytes=device.vram.free_bytes,
            available_basis=device.vram.basis,
            overhead_basis="measured" if device.context and device.context.source == SOURCE else "assumed",
        )
        for (device, node, stage), budget in zip(setup.ranks, server.budgets, strict=True)
    )
    workers = sum(_WORKER_BYTES + setup.offloaded(rank.stage) for rank in setup.ranks if rank.node == 0)
    return Memory(
        kv_tokens=server.pool.tokens,
        kv_tokens_range=(server.low.tokens, server.high.tokens) if server.low.tokens < server.high.tokens else None,
        requests_at_once=server.at_once(setup.context, server.low),
        block_size=server.pool.block_size,
        host_bytes=_FRONT_END_BYTES + workers + setup.host_cache_bytes + setup.census.host_table_bytes,
        devices=devices,
    )


def load(server: AnyServer, workload: Workload) -> Load:
    return workload.settle(max(2, server.setup.context), speculative=server.setup.drafted)


def cache_formats(server: AnyServer) -> tuple[str, str]:
    """As our kernels name them. One that they cannot read, such as a packed latent vector, goes by its family."""
    setup: Setup = server.setup
    kernel = setup.kernels.get(shape) if (shape := setup.model.attention) else None
    name: str = setup.dtype
    if kernel:
        kind = kernel.kv_type.name if kernel.kv_type.is_plain else kernel.kv_type.family
        name = _OUR_NAMES.get(kind, kind)
    return name, name
