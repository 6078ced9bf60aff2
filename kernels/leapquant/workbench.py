"""Steps for timing, over so many layers that none is still in the card's cache when its turn comes again."""

import functools
from dataclasses import replace

import numpy as np

from gpu_advisor.kernels.attention.reference import Bytes, Floats
from gpu_advisor.kernels.errors import OutOfMemoryError
from gpu_advisor.kernels.leapquant import reference
from gpu_advisor.kernels.leapquant.launcher import LeapQuant, Pool, integers, upload
from gpu_advisor.kernels.leapquant.shape import SIZE, STATE_BYTES, DeltaShape
from gpu_advisor.kernels.runtimes.base import Runtime
from gpu_advisor.kernels.sizes import ceil_div, show_bytes
from gpu_advisor.kernels.timer import Arm

GROUP_LAYERS = 12
"""That normalize together, as in the hybrid models that vLLM serves: three groups of 12, or of 16."""
_CACHE_MULTIPLE, _MOST_LAYERS = 4, 192


class Workbench:
    """Each arm's samples are seconds for one layer's step. Every draft is accepted, which folds most often."""

    def __init__(self, runtime: Runtime, shape: DeltaShape, arms: int) -> None:
        self._runtime, self._shape, self._share = runtime, shape, runtime.spare_bytes() // arms
        self.tokens, self.gates = (
            reference.random_tokens(shape, shape.batch * shape.tokens),
            reference.random_gates(shape),
        )
        self.state: Floats = np.random.default_rng(0).standard_normal((SIZE, SIZE), np.float32) / 10
        self._given = upload(runtime, shape, self.tokens, shape.tokens * np.arange(shape.batch + 1), self.gates)

    def layers(self, each_bytes: int, least: int = 1) -> int:
        if not (affordable := self._share // each_bytes):
            raise OutOfMemoryError(f"timing {self._shape} needs {show_bytes(each_bytes)}, which the card cannot spare")
        return min(
            max(least, ceil_div(_CACHE_MULTIPLE * self._runtime.gpu.cache_bytes, each_bytes)), affordable, _MOST_LAYERS
        )

    def exact(self) -> tuple[Arm, Floats]:
        """As an engine runs it, with a state kept for each draft. Also gives the first step's output."""
        runtime, shape = self._runtime, self._shape
        page_bytes, pages = shape.heads * STATE_BYTES, 1 + shape.batch * shape.tokens
        layers = self.layers(pages * page_bytes)
        kernels = LeapQuant(
            runtime, shape, Pool(runtime.repeat(self.state, layers * pages * page_bytes), page_bytes, pages)
        )
        targets = np.arange(1, pages).reshape(shape.batch, -1)
        slots = integers(runtime, targets[:, -1].copy()), integers(runtime, targets)
        steps = [
            functools.partial(kernels.exact_step, i * pages * page_bytes, *slots, self._given) for i in range(layers)
        ]
        steps[0]()
        first = kernels.result(self._given)
        return runtime.arm(steps), first

    def windowed(self, window: int) -> Arm:
        """Over a whole window, in which each request folds once, at a step of its own."""
        runtime, shape = self._runtime, replace(self._shape, window=window)
        period, pages = ceil_div(window, shape.tokens), 1 + shape.batch
        layers = self.layers(pages * shape.page_bytes, GROUP_LAYERS)
        layers -= layers % GROUP_LAYERS if layers > GROUP_LAYERS else 0
        pool = runtime.repeat(self._pages(shape, period), layers * pages * shape.page_bytes)
        kernels = LeapQuant(runtime, shape, Pool(pool, shape.page_bytes, pages))
        slots, accepted = integers(runtime, range(1, pages)), integers(runtime, [shape.tokens] * shape.batch)
        offsets = [layer * pages * shape.page_bytes + shape.history_bytes for layer in range(layers)]
        groups = [offsets[first : first + GROUP_LAYERS] for first in range(0, layers, GROUP_LAYERS)]
        tables = [runtime.upload(np.array(group, np.int64)) for group in groups]

        def cycle() -> None:
            for group, table in [*zip(groups, tables, strict=True)] * period:
                kernels.normalize(table, slots, accepted)
                for offset in group:
                    kernels.step(offset, slots, self._given)

        # The layers of a group must be in step, as a request's are.
        for first in offsets[1:]:
            runtime.copy(pool, pool, pages * shape.page_bytes, first - shape.history_bytes)
        kernels.load("leapquant_normalize", "leapquant_step")
        replay = runtime.record(cycle)
        return lambda: runtime.time(replay) / (period * layers)

    def _pages(self, shape: DeltaShape, period: int) -> Bytes:
        """One at each point of the window."""
        pages = np.zeros((period, shape.page_bytes), np.uint8)
        first, *_ = reference.blobs_of(shape, pages[0])
        first.fold(self.state)
        first.keys[:], first.updates[:] = (np.resize(self.state, first.keys.shape),) * 2
        first.decays[:] = -0.02
        blobs = pages[:, shape.history_bytes :].reshape(period, shape.heads, -1)
        blobs[:] = blobs[0, 0]
        for phase, page in enumerate(pages):
            for blob in reference.blobs_of(shape, page):
                blob.header[0] = phase * shape.tokens
        return pages
