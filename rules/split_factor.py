"""Whether a plan's split factor still pays, on the card and at the context that it is checked for."""

from collections.abc import Iterator
from typing import Any

from gpu_advisor.kernels.attention.decode.space import untuned
from gpu_advisor.kernels.sizes import ceil_div
from gpu_advisor.rules.engine import Case, Checks, Problem
from gpu_advisor.rules.engines import engine_named

check: Checks[Any] = Checks()

_NOTICEABLY_SLOWER = 1.05
_FAR_PAST = 2
"""Assumed, where nothing was timed."""


@check
def split_factor_too_large(case: Case[Any]) -> Iterator[Problem]:
    """Attention over the cache is split into parts so that every compute unit has work. The parts are then merged.

    Once the card is full, more parts only add to the merge: on an MI300X, 8 parts took 30% longer than 4. A plan's
    split factor can be past that point if it was edited, or made for a larger card or a longer context.

    Source: pull request 11482 of github.com/ROCm/rocm-libraries, and the probe's own timings where it has them.
    """
    given, engine = case.launch.split_factor, engine_named(case.launch.engine)
    if not (given and (splits := given.value) and engine.cache_formats):
        return
    from gpu_advisor.rules.choices import server_targets  # which imports assess, and so this

    for device, shape in server_targets(engine, case.model, case.server, case.load, "")[:1]:
        if (tuning := device.tuning(shape)) and not device.tuning_doubt:
            best = tuning.best.config.splits
            nearest = max(
                (one for one in tuning.splits if one.config.splits <= splits), key=lambda one: one.config.splits
            )
            pays = splits <= best or nearest.seconds < _NOTICEABLY_SLOWER * tuning.best.seconds
            why = f"a layer took {nearest.seconds * 1e6:.1f} us in {nearest.config.splits} parts, "
            why += f"and {tuning.best.seconds * 1e6:.1f} us in {best} (measured)"
        else:
            best = untuned(shape, device.gpu, device.rate_values).splits
            pays = splits < _FAR_PAST * best
            why = f"{best} fill its {device.gpu.compute_units} compute units (computed), "
            why += f"and each of {splits} parts has only {ceil_div(shape.seen, splits):,} tokens"
        if not pays:
            message = f"a split factor of {splits} is past where it pays on the {device.gpu.name}: {why}"
            yield Problem("warning", message, f"use {best}: `gpu-advisor recommend` makes a plan with it", given.span)
