"""How vLLM cuts its pool into blocks, and the size that it logs (v1/core/kv_cache_planning.py)."""

import bisect
import itertools
import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpu_advisor.kernels.sizes import ceil_div, round_up
from gpu_advisor.rules.model import Attention, DeltaNet, Recurrent
from gpu_advisor.rules.paged import kv_types
from gpu_advisor.rules.vllm.backends import SPARES_OUTER_LAYERS
from gpu_advisor.rules.vllm.setup import VllmSetup

LEAST_BLOCK, _LATENT_ALIGNMENT = 16, 128


class _Cache(NamedTuple):
    """Layers with an equal one share a block table. A state has no tokens, and a page of its own size."""

    window: int = 0
    chunked: bool = False
    token_bytes: int = 0
    index_bytes: int = 0
    state_bytes: int = 0
    spared: bool = False
    """It stays in a wider type than the full-attention layers, and takes a shorter block to share their page."""


class Groups(NamedTuple):
    """Those of one kind of attention."""

    tables: int
    block: int
    window: int
    chunked: bool


@dataclass(frozen=True)
class Paging:
    """All that does not depend on the pool's size."""

    setup: VllmSetup
    block: int
    block_bytes: Sequence[int]
    """What one block takes on each stage, whatever it holds."""
    attention: Sequence[Groups]
    state_groups: int
    state_blocks: int
    """That one request holds, at any length."""
    passing_blocks: int
    """Those of them that it needs only to pass a block's edge."""
    page_bytes: int
    """Of one full-attention layer's keys and values."""
    state_page_bytes: int
    """Before it is padded."""
    padding_layers: int

    def request_blocks(self, length: int, *, prefilling: bool = True) -> int:
        """While a prompt is computed, a window also holds the tokens of the steps in flight."""
        setup, total = self.setup, self.state_blocks
        batches = setup.batches_in_flight if setup.traits.windows_in_flight else 1
        in_flight = setup.step_tokens * batches if prefilling else 1
        for count, block, window, chunked in self.attention:
            if not window:
                total += count * ceil_div(ceil_div(length, setup.parallel.context), block)
            elif chunked:
                total += count * ceil_div(min(window + in_flight, length), block)
            else:
                total += count * (ceil_div(min(window - 1 + in_flight, length), block) + 1)
        return max(1, total)

    def promised(self, length: int) -> int:
        """Bounded admission also keeps room for the verifications in flight at a request's end."""
        setup = self.setup
        tail = setup.batches_in_flight * (1 + setup.drafted) * setup.reserves_growth
        return max(length, min(length + tail, setup.context))

    def blocks_in(self, size: int, stage: int) -> int:
        return max(0, size) // max(1, self.block_bytes[stage])


@dataclass(frozen=True)
class Pool:
    paging: Paging
    blocks: int
    checked_blocks: int
    """Those that the check at start-up takes it to have."""

    @staticmethod
    def of(paging: Paging, sizes: Collection[tuple[int, int]]) -> "Pool":
        """From each rank's stage, and its bytes for the pool."""
        setup = paging.setup
        blocks = setup.pool_blocks or min(paging.blocks_in(size, stage) for stage, size in sizes)
        if setup.traits.checks_stages_apart or setup.parallel.pipeline == 1:
            return Pool(paging, blocks, blocks)
        return Pool(paging, blocks, min(blocks, min(size for _, size in sizes) // max(1, sum(paging.block_bytes))))

    @property
    def block_size(self) -> int:
        return self.paging.block

    @property
    def concurrency(self) -> float:
        """As logged."""
        return self.blocks / self.paging.request_blocks(self.paging.setup.context)

    @property
    def tokens(self) -> int:
        paging, setup = self.paging, self.paging.setup
        if setup.model.not_understood:
            return 0
        if setup.traits.logs_by_request:
            return int(self.concurrency * setup.context)
        groups = max(1, paging.state_groups + sum(kind.tables for kind in paging.attention))
        block = min((kind.block for kind in paging.attention), default=paging.block)
        return self.blocks // groups * block * setup.parallel.context

    def takes(self, length: int) -> bool:
        """Whether the server starts with this context."""
        return self.paging.request_blocks(length) <= self.checked_blocks - self.paging.setup.traits.null_block

    def longest(self, limit: int) -> int:
        return bisect.bisect_left(range(1, limit + 1), True, key=lambda length: not self.takes(length))

    def room(self, length: int) -> float:
        """One request prefills while the others decode. One block is never handed out."""
        length = self.paging.promised(length)
        spare = self.blocks - self.paging.setup.traits.null_block - self.paging.request_blocks(length)
        return 0 if spare < 0 else 1 + spare / self.paging.request_blocks(length, prefilling=False)

    def admits(self, prompt: int) -> int:
        """Those that have entered hold their prompts, and the next needs its own, or only its first chunk."""
        paging, setup = self.paging, self.paging.setup
        needed = paging.request_blocks(prompt if setup.reserves_prompt else min(prompt, setup.step_tokens))
        spare = self.blocks - setup.traits.null_block - int(setup.watermark * self.blocks) - needed
        each = paging.request_blocks(prompt, prefilling=False) - paging.passing_blocks
        return max(0, 1 + (spare + paging.passing_blocks) // each)

    def held(self, stage: int) -> tuple[int, int]:
        """Any block can hold either, so state has what a full load gives it. A pool holds at least one request."""
        paging, setup = self.paging, self.paging.setup
        blocks = max(self.blocks, paging.request_blocks(setup.context))
        state = paging.state_blocks * max(1, min(setup.sequences, int(self.room(setup.context))))
        return (blocks - state) * paging.block_bytes[stage], state * paging.block_bytes[stage]


def paging(setup: VllmSetup) -> Paging:
    stages = _caches(setup)
    layers = sum(stages, Counter[_Cache]())
    state_page = max((cache.state_bytes for cache in layers), default=0)
    token_bytes = max((cache.token_bytes for cache in layers if not cache.spared), default=0)
    block = _block(setup, token_bytes, state_page, spares=bool(setup.plain_layers) or any(c.spared for c in layers))
    kinds = {(cache.window, cache.chunked, bool(cache.state_bytes)) for cache in layers}

    def page(cache: _Cache) -> int:
        return cache.state_bytes or block * (cache.token_bytes + cache.index_bytes)

    if len(kinds) < 2:  # one block table, whose block is the sum of all layers' pages
        counts = dict.fromkeys(itertools.islice(layers, 1), 1)
        blocks, padding = dict.fromkeys(counts, block), 0
        block_bytes = [sum(count * page(cache) for cache, count in stage.items()) for stage in stages]
    else:
        common = max([page(cache) for cache in layers if not cache.spared] or map(page, layers))
        blocks = {cache: _block_for_page(cache, block, common) for cache in layers}
        least, most = min(layers.values()), max(layers.values())
        size = most if most < least * setup.traits.group_ratio else least
        counts = {cache: ceil_div(count, size) for cache, count in layers.items()}
        padding = sum(counts.values()) * size - layers.total()
        block_bytes = [common * max((ceil_div(n, counts[c]) for c, n in stage.items()), default=0) for stage in stages]
        if setup.packs_states:
            counts |= {c: ceil_div(n, size * common // c.state_bytes) for c, n in layers.items() if c.state_bytes}

    # An n-gram layer's convolution is a state group of its own, and a compressed indexer keeps a ring in one block.
    state_groups = sum(count for cache, count in counts.items() if cache.state_bytes)
    state_groups += any(layer.lookup_state for layer in setup.census.layers)
    rings = any(shape.indexer and shape.indexer.compression > 1 for shape in setup.census.shapes)
    return Paging(
        setup=setup,
        block=block,
        block_bytes=block_bytes,
        attention=[Groups(n, blocks[c], c.window, c.chunked) for c, n in counts.items() if not c.state_bytes],
        state_groups=state_groups + rings,
        state_blocks=state_groups * _state_slots(setup) + rings,
        passing_blocks=state_groups * (_state_slots(setup) - 1 - setup.drafted),
        page_bytes=block * token_bytes,
        state_page_bytes=state_page,
        padding_layers=padding,
    )


def _caches(setup: VllmSetup) -> list[Counter[_Cache]]:
    """How many layers of each stage have each."""
    parallel, plain = setup.parallel, kv_types.plain(setup.dtype)
    stages = [Counter[_Cache]() for _ in range(parallel.pipeline)]
    for stage, caches in enumerate(stages):
        for layer, count in setup.layers(stage):
            if isinstance(mixer := layer.mixer, Recurrent):
                caches[_Cache(state_bytes=setup.state_bytes(mixer))] += count
            elif mixer and not mixer.shares_cache:
                caches[_attention_cache(setup, mixer, setup.kernels[mixer].kv_type)] += count
    ends = list(itertools.accumulate(parallel.stage_sizes(setup.census.depth)))
    for index in setup.plain_layers:
        mixer = setup.model.layers[index].mixer if 0 <= index < ends[-1] else None
        if isinstance(mixer, Attention) and not mixer.shares_cache:
            caches = stages[bisect.bisect_right(ends, index)]
            caches[_attention_cache(setup, mixer, setup.kernels[mixer].kv_type)] -= 1
            caches[_attention_cache(setup, mixer, plain)._replace(spared=True)] += 1
    return [+caches for caches in stages]


def _attention_cache(setup: VllmSetup, shape: Attention, kv_type: kv_types.KvType) -> _Cache:
    traits, settings = setup.traits, setup.settings
    mixed = setup.model.is_recurrent or any(other.window != shape.window for other in setup.census.shapes)
    grouped = traits.groups_chunks if shape.chunked else traits.groups_windows
    grouped = grouped and not settings.switch("disable-hybrid-kv-cache-manager")
    window = (shape.window or 0) if setup.groups_windows and (grouped or not mixed) else 0
    widths = (kernel.kv_type.element_bytes for other, kernel in setup.kernels.items() if not other.window)
    return _Cache(
        window=window,
        chunked=bool(window and shape.chunked),
        token_bytes=kv_types.token_bytes(shape, kv_type, setup.parallel),
        index_bytes=kv_types.index_bytes(shape),
        spared=bool(shape.window) and any(width < kv_type.element_bytes for width in widths),
    )


def _block(setup: VllmSetup, token_bytes: int, state_page: int, *, spares: bool) -> int:
    """Raised until an attention page holds a state page, and the least block of a layer that stays in 16 bits."""
    block = setup.block
    if state_page and token_bytes:
        alignment = max(block, _LATENT_ALIGNMENT if setup.census.is_latent else 1)
        if setup.caches_prefixes and setup.checkpoints_delta_net and _has_delta_net(setup):
            alignment = math.lcm(alignment, setup.traits.checkpoint_grid)
        return round_up(ceil_div(state_page, token_bytes), alignment)
    if spares and (shape := setup.model.attention):
        kv_type = setup.kernels[shape].kv_type
        width = 1 if kv_type.family in SPARES_OUTER_LAYERS else kv_type.element_bytes or 1
        return round_up(math.ceil(LEAST_BLOCK * kv_types.plain(setup.dtype).element_bytes / width), block)
    return block


def _block_for_page(cache: _Cache, block: int, page: int) -> int:
    """A smaller page gets a longer block if that fills the common page exactly, and else is padded."""
    each = cache.token_bytes + cache.index_bytes
    if cache.spared:
        return max(LEAST_BLOCK, page // each // LEAST_BLOCK * LEAST_BLOCK)
    return page // each if each and page % (each * block) == 0 else block


def _has_delta_net(setup: VllmSetup) -> bool:
    return any(isinstance(layer.mixer, DeltaNet) for layer in setup.census.layers)


def _state_slots(setup: VllmSetup) -> int:
    """Of one request in one group: its own, one for each draft, and those that prefix caching copies into."""
    slots = 1 + setup.drafted
    if not (setup.caches_prefixes and setup.traits.aligns_states):
        return slots
    checkpoint = setup.checkpoints_delta_net if _has_delta_net(setup) else setup.traits.checkpoints_state
    return slots + (setup.batches_in_flight if setup.reserves_growth else 1) + checkpoint
