"""Inputs for timing one shape, in enough copies that none is still in the card's cache when its turn comes again."""

import functools
from dataclasses import replace

import numpy as np

from gpu_advisor.kernels.attention import operands
from gpu_advisor.kernels.attention.decode.config import DecodeConfig
from gpu_advisor.kernels.attention.launcher import Decode
from gpu_advisor.kernels.attention.reference import Bytes, Inputs, random_inputs
from gpu_advisor.kernels.attention.shape import AttentionShape
from gpu_advisor.kernels.errors import OutOfMemoryError
from gpu_advisor.kernels.runtimes.base import Runtime
from gpu_advisor.kernels.sizes import ceil_div, round_up, show_bytes
from gpu_advisor.kernels.timer import Arm

_PATTERN_TOKENS = 251
"""The cache repeats this many random tokens: a prime, so that the repeats line up with no tile."""
_CACHE_MULTIPLE = 20
_MOST_COPIES = 200


class Workbench:
    """A windowed shape is timed with just the tokens that it sees."""

    def __init__(self, runtime: Runtime, shape: AttentionShape) -> None:
        self.runtime, self.shape = runtime, shape
        affordable = runtime.spare_bytes() // shape.cache_bytes
        if not affordable:
            raise OutOfMemoryError(f"timing {shape} needs {show_bytes(shape.cache_bytes)}, which the card cannot spare")
        wanted = ceil_div(_CACHE_MULTIPLE * runtime.gpu.cache_bytes, shape.cache_bytes)
        self.copies = min(wanted, affordable, _MOST_COPIES)

        tokens = random_inputs(replace(shape, batch=1, length=_PATTERN_TOKENS), hostile=False)
        self._pattern = random_inputs(replace(shape, length=0), hostile=False)._replace(
            k=tokens.k,
            v=tokens.v,
            lengths=np.full(shape.batch, shape.seen, np.int32),
            mask=np.zeros((shape.batch, shape.queries, round_up(shape.seen, 16)), np.float16),
        )
        pages = operands.shuffled_pages(shape, shape.seen)

        def cache(rows: Bytes, head_bytes: int) -> operands.Cache:
            steps = operands.strides(shape, head_bytes, shape.page or round_up(shape.seen, 16))
            return operands.Cache(runtime.repeat(rows, pages.size * steps[0]), *steps)

        copies = [list(map(cache, (tokens.k, tokens.v), shape.head_bytes)) for _ in range(self.copies)]
        first = operands.assemble(runtime, shape, self._pattern, pages, copies[0])
        self.operands = [first._replace(k=caches[0], v=caches[-1]) for caches in copies]

    def arm(self, config: DecodeConfig) -> Arm:
        decode = Decode(self.runtime, self.shape, config)
        return self.runtime.arm([functools.partial(decode, each) for each in self.operands])

    def inputs(self) -> Inputs:
        """What each copy holds if it is contiguous and by token, for a peer to load."""
        shape, pattern = self.shape, self._pattern
        k, v = (
            np.resize(rows, (shape.batch, round_up(shape.seen, 16), rows.shape[-1]))[:, : shape.seen]
            for rows in (pattern.k, pattern.v)
        )
        return pattern._replace(k=k, v=v)
