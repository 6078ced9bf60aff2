"""Inputs for timing one shape, in enough copies that none is still in the card's cache when its turn comes again."""

import functools
from dataclasses import replace

import numpy as np

from gpu_advisor.kernels.attention import operands
from gpu_advisor.kernels.attention.launcher import Attention
from gpu_advisor.kernels.attention.phases import Config
from gpu_advisor.kernels.attention.reference import Bytes, Inputs, random_inputs
from gpu_advisor.kernels.attention.shape import AttentionShape
from gpu_advisor.kernels.errors import OutOfMemoryError
from gpu_advisor.kernels.gpu import Gpu
from gpu_advisor.kernels.runtimes.base import Runtime
from gpu_advisor.kernels.sizes import ceil_div, round_up, show_bytes
from gpu_advisor.kernels.timer import Arm

_PATTERN_TOKENS = 251
"""The cache repeats this many random tokens: a prime, so that the repeats line up with no tile."""
_CACHE_MULTIPLE = 20
_MOST_COPIES = 200
_PROMPT_OUTPUTS = 4
"""Room for so many, with Q as one of them, is kept beside the copies of the cache."""


def ample_operations(gpu: Gpu) -> int:
    """Some milliseconds of arithmetic, which is enough to time."""
    return gpu.compute_units * (8 * 10**9 if gpu.backend == "cuda" and gpu.sm >= 75 else 3 * 10**8)


class Workbench:
    """A windowed shape is timed with just the tokens that it sees."""

    def __init__(self, runtime: Runtime, shape: AttentionShape) -> None:
        self.runtime, self.shape = runtime, shape
        spare, mask = runtime.spare_bytes(), 2 * shape.batch * shape.queries * shape.seen * shape.mask
        others = shape.prefill * (mask + _PROMPT_OUTPUTS * shape.out_bytes)
        if (affordable := (spare - others) // shape.cache_bytes) < 1:
            needed = show_bytes(shape.cache_bytes + others)
            raise OutOfMemoryError(f"timing {shape} needs {needed}, which the card cannot spare")
        wanted = ceil_div(_CACHE_MULTIPLE * runtime.gpu.cache_bytes, shape.cache_bytes)
        if shape.prefill:
            wanted = min(wanted, ceil_div(ample_operations(runtime.gpu), shape.operations))
        self.copies = min(wanted, affordable, _MOST_COPIES)
        self.room = spare - self.copies * shape.cache_bytes - mask - shape.out_bytes
        """What is left for outputs and workspaces."""

        few = replace(shape, batch=1, length=_PATTERN_TOKENS, queries=min(shape.queries, _PATTERN_TOKENS))
        tokens = random_inputs(few, hostile=False)
        self._pattern = tokens._replace(
            q=np.resize(tokens.q, (shape.batch, shape.queries, shape.heads, shape.head_size)),
            lengths=np.full(shape.batch, shape.seen, np.int32),
            mask=np.zeros((shape.batch, shape.queries, round_up(shape.seen, 16) if shape.mask else 16), np.float16),
        )
        pages = operands.shuffled_pages(shape, shape.seen)

        def cache(rows: Bytes, head_bytes: int) -> operands.Cache:
            steps = operands.strides(shape, head_bytes, shape.page or round_up(shape.seen, 16))
            return operands.Cache(runtime.repeat(rows, pages.size * steps[0]), *steps)

        copies = [list(map(cache, (tokens.k, tokens.v), shape.head_bytes)) for _ in range(self.copies)]
        first = operands.assemble(runtime, shape, self._pattern, pages, copies[0])
        self.operands = [first._replace(k=caches[0], v=caches[-1]) for caches in copies]

    def attention(self, config: Config) -> Attention:
        return Attention(self.runtime, self.shape, config, self.operands[0].mask_stride)

    def arm(self, config: Config) -> Arm:
        attention = self.attention(config)
        return self.runtime.arm([functools.partial(attention, each) for each in self.operands])

    def inputs(self) -> Inputs:
        """What each copy holds if it is contiguous and by token, for a peer to load."""
        shape, pattern = self.shape, self._pattern
        k, v = (
            np.resize(rows, (shape.batch, round_up(shape.seen, 16), rows.shape[-1]))[:, : shape.seen]
            for rows in (pattern.k, pattern.v)
        )
        return pattern._replace(k=k, v=v)
