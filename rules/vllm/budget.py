"""What is left for the pool once vLLM has profiled itself (v1/worker/gpu_worker.py, extensible_kv_cache.py)."""

from dataclasses import replace
from typing import NamedTuple

from gpu_advisor.kernels.formats import FORMATS
from gpu_advisor.kernels.sizes import GIB, MIB
from gpu_advisor.probes.profile import Device
from gpu_advisor.rules.paged import buffers
from gpu_advisor.rules.paged.server import Budget, Server
from gpu_advisor.rules.vllm.blocks import Pool, paging
from gpu_advisor.rules.vllm.setup import VllmSetup

VllmServer = Server[VllmSetup, Pool]

_SAMPLER_BYTES, _FLASHINFER_BYTES, _INDEXER_LOGITS_BYTES = 80 * MIB, 394 * MIB, 512 * MIB
_ROCM_LIBRARY_BYTES = 512 * MIB
_GRAPH_OVERESTIMATE = 1.7
"""The engine's own estimate of its graphs, against what they then take."""
_LATENT_CHUNK = 64 * 1024
_PEAK_MARGIN = 0.75
_CONTEXT_ERROR = 64 * MIB


class Profiled(NamedTuple):
    peak: int
    retained: int
    graphs: int

    @property
    def unbudgeted_error(self) -> int:
        """Where graphs are captured after the pool is sized. They may borrow the room of the peak, or not."""
        return _CONTEXT_ERROR + (self.graphs + self.peak) // 2


def profiled(setup: VllmSetup, stage: int) -> Profiled:
    traits, tokens, floats = setup.traits, setup.step_tokens, FORMATS[setup.dtype]
    fixed, scaled = traits.retained_mib
    retained = int((fixed + scaled * min(1, tokens / 8192)) * MIB) + (0 if setup.gpu.sm else _ROCM_LIBRARY_BYTES)
    retained += buffers.collectives(setup, multicast=traits.always_multicasts or setup.parallel.tensor > 2)
    forward, workspace = buffers.activations(setup, tokens), buffers.expert_workspace(setup, tokens)
    if (shape := setup.model.attention) and shape.latent and shape.indexer:
        retained += (5 if setup.context <= 256 * 1024 else 2) * setup.context * floats.bytes_for(shape.key_size)
        forward += _INDEXER_LOGITS_BYTES
    elif shape and shape.latent:  # a chunk of the cached context is expanded to heads
        heads = shape.heads // setup.parallel.attention * (shape.latent.key_size + shape.latent.value_size)
        forward += floats.bytes_for(min(8 * setup.context, _LATENT_CHUNK) * heads)
    sampler = 0
    if stage == setup.parallel.pipeline - 1:
        logits = int(traits.logit_bytes * min(setup.sequences, tokens) * setup.model.vocabulary)
        sampler = logits + floats.bytes_for(tokens * setup.model.width) + _SAMPLER_BYTES
    encoder = 0 if setup.settings.switch("skip-mm-profiling") else buffers.encoder_peak(setup)
    if traits.keeps_expert_workspace:
        peak = max(forward, sampler, encoder) + workspace
    else:
        peak = max(forward + workspace, sampler, encoder)
    flashinfer = any(kernel.backend.startswith("FLASHINFER") for kernel in setup.kernels.values())
    return Profiled(peak, retained, buffers.graphs(setup) + _FLASHINFER_BYTES * flashinfer)


def free_at_start(device: Device) -> int:
    return device.vram.free_bytes - buffers.context_bytes(device)


def _budget(setup: VllmSetup, device: Device, weights: int, profile: Profiled) -> Budget:
    peak, retained, graphs = profile
    total, free = buffers.runtime_total(device), free_at_start(device)
    allowed, estimated, error = int(setup.utilisation * total), peak + retained, _CONTEXT_ERROR
    if setup.extensible:
        margin = max(GIB if device.gpu.sm else 2 * GIB, int(_PEAK_MARGIN * peak))
        allowed, estimated = min(allowed, free - margin), estimated + graphs
    elif setup.counts_graphs:
        estimated += int(_GRAPH_OVERESTIMATE * graphs)
    else:
        allowed -= total - free if setup.traits.counts_whole_card else 0
        error = profile.unbudgeted_error
    pool, pool_error = allowed - weights - estimated, buffers.error(peak, estimated - peak, weights)
    if setup.pool_bytes or setup.pool_blocks:
        pool, pool_error, error = setup.pool_bytes or pool, 0, pool_error + peak // 2
    return Budget(weights, peak, buffers.context_bytes(device) + retained + graphs, pool, pool_error, error)


def sized(setup: VllmSetup) -> VllmServer:
    stages = [(setup.weights_bytes(stage), profiled(setup, stage)) for stage in range(setup.parallel.pipeline)]
    budgets = [_budget(setup, device, *stages[stage]) for device, _, stage in setup.ranks]
    pages = paging(setup)
    kinds = {(rank.stage, budget.pool, budget.pool_error) for rank, budget in zip(setup.ranks, budgets, strict=True)}
    low, pool, high = (
        Pool.of(pages, [(stage, size + sign * error) for stage, size, error in kinds]) for sign in (-1, 0, 1)
    )
    if setup.fits_context and (longest := pool.longest(setup.context)):
        pages = replace(pages, setup=replace(setup, context=longest))
        low, pool, high = (replace(each, paging=pages) for each in (low, pool, high))
    return Server(pages.setup, budgets, low, pool, high)
