"""The budget for a step in which decoders wait for a part of a prompt (v1/core/sched/mixed_step.py)."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from gpu_advisor.kernels.sizes import ceil_div, round_up
from gpu_advisor.rules.assessment import Admission, MixedStep, Speed
from gpu_advisor.rules.paged import admission as paged_admission
from gpu_advisor.rules.paged import speed as paged_speed
from gpu_advisor.rules.paged.settings import Settings
from gpu_advisor.rules.vllm.budget import VllmServer
from gpu_advisor.rules.workload import Load

BUDGET_FLAG, BUDGET_VARIABLE = "decode-stall-budget-ms", "VLLM_RDNA_DECODE_STALL_MS"
SHARE_VARIABLE, OVERHEAD_VARIABLE = "VLLM_RDNA_DECODE_SHARE", "VLLM_DECODE_STALL_MAX_OVERHEAD"
USUAL_OVERHEAD = 0.25
_GRAIN, _FIRST_CAP, _BUDGET_GRAIN_MS = 64, 512, 50
_MOST = 1e9

Samples = Mapping[int, float]
"""Seconds, by a step's prompt tokens: one sample, or two."""


class Budget(NamedTuple):
    milliseconds: float
    overhead: float
    """The most that a step's fixed cost may be of its work on tokens. It beats the budget. 0 sets no limit."""

    @property
    def variables(self) -> dict[str, str]:
        """With no share of the time for decoders alone, which would idle the prompts."""
        return {BUDGET_VARIABLE: f"{self.milliseconds:g}", SHARE_VARIABLE: "0", OVERHEAD_VARIABLE: str(self.overhead)}


def budget_of(settings: Settings) -> Budget | None:
    """The variable is the flag's default."""
    milliseconds = settings.number(BUDGET_FLAG, number(settings.variable(BUDGET_VARIABLE)) or 0)
    overhead = number(settings.variable(OVERHEAD_VARIABLE))
    return Budget(milliseconds, USUAL_OVERHEAD if overhead is None else overhead) if milliseconds else None


def number(text: str | None) -> float | None:
    try:
        value = float(text or "")
    except ValueError:
        return None
    return value if 0 <= value <= _MOST else None


def prefill_cap(samples: Samples, budget: Budget, block: int, most: int) -> int:
    """The prompt tokens that the fork allows a step with decoders, once it has seen these."""
    fixed, each = _line(samples)
    cap = _tiled(int((budget.milliseconds / 1000 - fixed) / each), block, most, up=False)
    floor = int(min(_MOST, fixed / each / budget.overhead)) if budget.overhead else 0
    return min(most, _tiled(floor, block, most, up=True) if floor > cap else cap)


def _line(samples: Samples) -> tuple[float, float]:
    """A step's fixed seconds, and a token's. Neither is negative."""
    (short, quick), (long, slow) = min(samples.items()), max(samples.items())
    if long == short or slow <= quick:
        return 0, quick / short
    each = (slow - quick) / (long - short)
    if quick < each * short:
        return 0, (short * quick + long * slow) / (short**2 + long**2)
    return quick - each * short, each


def _tiled(tokens: int, block: int, most: int, *, up: bool) -> int:
    """Whole blocks, or a block in nearly equal parts, since a chunk ends at a block's edge."""
    size = max(_GRAIN, min(most, round_up(tokens, _GRAIN) if up else tokens // _GRAIN * _GRAIN))
    if block <= _GRAIN:
        return size
    if size >= block:
        return size // block * block
    tile = round_up(ceil_div(block, block // size if up else ceil_div(block, size)), _GRAIN)
    return max(_GRAIN, tile - _GRAIN if tile > size and not up else tile)


class Mixing:
    """The predicted steps of one server, half way through a prompt, while the other requests decode."""

    def __init__(self, server: VllmServer, load: Load) -> None:
        setup = server.setup
        self._steps, self._depth = paged_speed.Steps(setup), ceil_div(load.prompt, 2)
        self._block = server.pool.block_size if setup.model.is_recurrent else 1
        self._most = setup.step_tokens
        others = max(0, ceil_div(paged_admission.admission(server, load).running, setup.parallel.pools) - 1)
        self._decoding_s = self._steps.decode(max(1, others), load.prompt)
        self._samples = {size: self._seconds(size) for size in (min(_FIRST_CAP, self._most), self._most)}
        self.longest = min(self._most, others * load.prompt)
        """The most prompt tokens that can meet a decoder in one step."""

    def _seconds(self, tokens: int) -> float:
        return self._decoding_s + sum(self._steps.chunk(tokens, self._depth))

    def under(self, budget: Budget) -> MixedStep:
        cap = prefill_cap(self._samples, budget, self._block, self._most)
        step_s, unbounded_s = self._seconds(cap), self._seconds(self._most)
        return MixedStep(budget_ms=budget.milliseconds, prefill_tokens=cap, step_s=step_s, unbounded_step_s=unbounded_s)

    def prompt_cost(self, tokens: int) -> float:
        """The share by which a prompt takes longer in such chunks."""
        prompt = 2 * self._depth
        return self._steps.prefill(prompt, tokens) / self._steps.prefill(prompt) - 1

    def chosen(self) -> Budget | None:
        """For the shortest chunk that is efficient by the fork's default limit. None where no step would be cut.

        It leaves room for a card at the slow end of its range. The limit is eased so as not to overrule it.
        """
        fixed, each = _line(self._samples)
        efficient = (size for size in self._chunks() if fixed <= USUAL_OVERHEAD * each * size)
        if not (size := next(efficient, None)):
            return None
        milliseconds = math.ceil(1000 * (fixed + each * size) * (1 + paged_speed.RANGE))
        budget = Budget(round_up(milliseconds, _BUDGET_GRAIN_MS), 1.0)
        return budget if self.under(budget).prefill_tokens < self.longest else None

    def _chunks(self) -> Iterator[int]:
        return (_tiled(size, self._block, self._most, up=False) for size in range(_GRAIN, self.longest, _GRAIN))


def mixed_step(server: VllmServer, load: Load) -> MixedStep | None:
    budget = budget_of(server.setup.settings)
    return Mixing(server, load).under(budget) if budget else None


def admission(server: VllmServer, load: Load) -> Admission:
    return paged_admission.admission(server, load).model_copy(update={"mixed_step": mixed_step(server, load)})


def speed(server: VllmServer, load: Load) -> Speed:
    mixed = mixed_step(server, load)
    return paged_speed.speed(server, load, mixed.prefill_tokens) if mixed else paged_speed.speed(server, load)
