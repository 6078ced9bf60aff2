"""How SGLang divides its pool among tokens, windows and state slots (model_executor/pool_configurator.py)."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpu_advisor.rules.model import Recurrent
from gpu_advisor.rules.paged import kv_types
from gpu_advisor.rules.sglang.setup import SglangSetup


class Cell(NamedTuple):
    """What one stage's layers take."""

    token_bytes: float
    slot_bytes: int


def cell(setup: SglangSetup, stage: int) -> Cell:
    token_bytes, slot_bytes = 0.0, 0
    for layer, count in setup.layers(stage):
        if isinstance(mixer := layer.mixer, Recurrent):
            slot_bytes += count * setup.state_bytes(mixer)
        elif mixer and not mixer.shares_cache:
            each = kv_types.token_bytes(mixer, setup.kernels[mixer].kv_type, setup.parallel) + kv_types.index_bytes(
                mixer
            )
            token_bytes += count * each * (setup.window_ratio if mixer.window and setup.window_ratio else 1)
    return Cell(token_bytes, slot_bytes)


@dataclass(frozen=True)
class Pool:
    setup: SglangSetup
    cells: Sequence[Cell]
    tokens: int
    slots: int

    @property
    def block_size(self) -> int:
        return self.setup.page

    @property
    def window_tokens(self) -> int:
        return int(self.tokens * (self.setup.window_ratio or 1)) // self.setup.page * self.setup.page

    @property
    def window(self) -> int:
        """The widest that has a pool of its own."""
        return max(shape.window or 0 for shape in self.setup.census.shapes) if self.setup.window_ratio else 0

    def room(self, length: int) -> float:
        setup = self.setup
        rooms = [self.tokens / max(1, length) if setup.census.shapes else math.inf]
        if self.window:
            rooms.append(self.window_tokens / max(1, min(length, self.window + setup.page)))
        if setup.model.is_recurrent:
            rooms.append(self.slots // setup.slots_per_request)
        return min(rooms) if min(rooms) < math.inf else 0

    def admits(self, prompt: int) -> int:
        """The share of the outputs that it keeps room for falls to a tenth under load, and is left out."""
        return int(self.room(prompt))

    def held(self, stage: int) -> tuple[int, int]:
        token_bytes, slot_bytes = self.cells[stage]
        return int(self.tokens * token_bytes), slot_bytes * _states(self.setup, self.slots)


def _states(setup: SglangSetup, slots: int) -> int:
    """The slots and a spare, and with speculation one state for each verified token of each request."""
    requests = min(setup.sequences, slots // setup.slots_per_request)
    return slots + 1 + (requests + 1) * _verified(setup)


def _verified(setup: SglangSetup) -> int:
    return setup.drafted and setup.settings.integer("speculative-num-draft-tokens", setup.drafted + 1)


def pool(setup: SglangSetup, cells: Sequence[Cell], sizes: Iterable[tuple[int, int]]) -> Pool:
    """From the bytes that ranks of each stage have left. The poorest sets every rank's size."""
    ranks = [(cells[stage], max(0, size)) for stage, size in sizes]
    share, verified = setup.state_ratio / (1 + setup.state_ratio), _verified(setup)
    fitting = (
        int((size * share - each * (1 + verified)) // (each * (1 + verified / setup.slots_per_request)))
        for (_, each), size in ranks
        if each
    )
    slots = max(0, setup.state_slots or min(fitting, default=0))
    counts = (int((size - slot * _states(setup, slots)) // token) for (token, slot), size in ranks if token)
    tokens = max(0, min(min(counts, default=0), setup.most_tokens or 2**62))
    return Pool(setup, cells, tokens // setup.page * setup.page, slots)
