"""Runs the merge on a runtime, in one launch or in the baseline's five. `common.cu` says what the buffers hold."""

import numpy as np

from gpu_advisor.kernels.runtimes.base import Argument, Buffer, Grid, Runtime
from gpu_advisor.kernels.sizes import ceil_div
from gpu_advisor.kernels.topk.reference import Integers
from gpu_advisor.kernels.topk.shape import KERNEL, TopKConfig, TopKShape, baseline, baseline_source, source

POISON = -777
_TILE, _TILE_THREADS = 512, 128
_FIVE = ("count_valid", "compact_valid", "find_best", "count_against_cutoff", "write_chosen")


class Merge:
    """It owns its output, which has a spare row so that a stray write shows."""

    def __init__(self, runtime: Runtime, shape: TopKShape) -> None:
        self._runtime, self._shape = runtime, shape
        self.out = runtime.allocate(4 * (shape.rows + 1) * shape.k)
        self._scratch: list[Buffer] = []
        self._launches: list[tuple[object, Grid, int]] = []

    @classmethod
    def in_one_launch(cls, runtime: Runtime, shape: TopKShape, config: TopKConfig) -> "Merge":
        merge = cls(runtime, shape)
        merge._launches = [(runtime.kernel(source(config), KERNEL), config.grid(shape), config.threads)]
        return merge

    @classmethod
    def in_five_launches(cls, runtime: Runtime, shape: TopKShape) -> "Merge":
        merge, config, tiles = cls(runtime, shape), baseline(shape, runtime.gpu), ceil_div(shape.width, _TILE)
        merge._scratch = [
            runtime.allocate(4 * shape.rows * n) for n in (shape.width, shape.width, 1, tiles, shape.k, 1)
        ]
        for name in _FIVE:
            groups, threads = (1, config.threads) if name == "find_best" else (tiles, _TILE_THREADS)
            kernel = runtime.kernel(baseline_source(config), name)
            merge._launches.append((kernel, (shape.rows, groups, 1), threads))
        return merge

    def poison(self) -> None:
        for buffer in (self.out, *self._scratch):
            self._runtime.write(buffer, np.full(buffer.size // 4, POISON, np.int32))

    def __call__(self, pairs: Buffer, *, overlap: bool = True) -> None:
        arguments: list[Argument] = [pairs, self.out, *self._scratch, self._shape.width, self._shape.k]
        for kernel, grid, threads in self._launches:
            self._runtime.launch(kernel, grid, threads, arguments, overlap=overlap)

    def differences(self, expected: Integers) -> int:
        found = self._runtime.read(self.out).view(np.int32).reshape(-1, self._shape.k)
        return int(np.count_nonzero(found[:-1] != expected) + np.count_nonzero(found[-1] != POISON))
