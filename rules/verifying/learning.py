"""From a boot to what is kept with each card, for `corrections` to apply."""

from typing import Any

from gpu_advisor.kernels.sizes import MIB
from gpu_advisor.probes.profile import Device, Observation
from gpu_advisor.rules.assessment import DeviceMemory, Memory
from gpu_advisor.rules.engine import Case
from gpu_advisor.rules.engines import engine_named
from gpu_advisor.rules.verifying import corrections
from gpu_advisor.rules.verifying.figures import Boot

_STEP = 128 * MIB
_MOST_CONTEXT_SHARE = 0.15
"""Of a card. A server that is further off than this did something else than was planned."""
_MOST_SPEED_RATIO = 3


def device_of(case: Case[Any], held: DeviceMemory) -> Device:
    return next(one for one in case.profile.devices if (one.gpu.name, one.index) == (held.name, held.index))


def observations(case: Case[Any], boot: Boot) -> list[Observation]:
    """One for each of the boot's cards, or none. The case's load is the one that was timed."""
    if boot.doubt or not boot.on_planned_cards or not _ran_as_planned(case, boot):
        return []
    engine, ratio = engine_named(case.launch.engine), _speed_ratio(case, boot)
    found = [
        Observation(
            subject=corrections.subject_of(case.model, case.profile, engine.name, case.launch.build),
            setting=corrections.setting_of(engine, case),
            weights_bytes=held.weights_bytes,
            depth=boot.depth,
            concurrency=boot.requests_at_once,
            context_bytes=context,
            speed_ratio=ratio,
            read_rate=device_of(case, held).rates["read"].value,
        )
        for held, context in zip(case.memory.devices, _contexts(case, boot), strict=True)
    ]
    return found if any(one.context_bytes or one.speed_ratio for one in found) else []


def _ran_as_planned(case: Case[Any], boot: Boot) -> bool:
    """With its weights on the cards, the planned cache, and the planned kernels."""
    pairs = zip(boot.memory, case.memory.devices, strict=True)
    loaded = all(seen.observed and seen.observed >= held.weights_bytes for seen, held in pairs)
    cached = bool(case.memory.kv_tokens_range) or not boot.kv_tokens.disagrees
    return loaded and cached and (not boot.drop_in or boot.drop_in.took_over)


def _speed_ratio(case: Case[Any], boot: Boot) -> float | None:
    """How many drafts are accepted depends on the text, and the fill is no text of the user's."""
    rate = boot.decode_tokens_per_s
    if not (rate.observed and rate.predicted) or boot.speculative or boot.requests_at_once < boot.requests:
        return None
    ratio = rate.observed / engine_named(case.launch.engine).speed(case.server, case.load).decode_tokens_per_s
    return ratio if 1 / _MOST_SPEED_RATIO <= ratio <= _MOST_SPEED_RATIO else None


def _contexts(case: Case[Any], boot: Boot) -> list[int | None]:
    """More overhead adds to a server's total, or shrinks a cache that takes what is left. Both are linear in it."""
    now, more = case.memory, _with_more_overhead(case)
    found: list[int | None] = []
    for held, moved, seen in zip(now.devices, more.devices, boot.memory, strict=True):
        if now.kv_tokens_range:
            observed, predicted, slope = boot.kv_tokens.observed, now.kv_tokens, more.kv_tokens - now.kv_tokens
        else:
            follows = moved.total_bytes - held.total_bytes == _STEP  # not where the engine fits itself to the card
            observed, predicted, slope = seen.observed, held.total_bytes, _STEP * follows
        device = device_of(case, held)
        size = _context(device) + round(_STEP * (observed - predicted) / slope) if observed and slope else 0
        found.append(size if 0 < size <= _MOST_CONTEXT_SHARE * device.vram.total_bytes else None)
    return found


def _with_more_overhead(case: Case[Any]) -> Memory:
    engine = engine_named(case.launch.engine)
    devices = tuple(corrections.with_context(device, _context(device) + _STEP) for device in case.profile.devices)
    profile = case.profile.model_copy(update={"devices": devices})
    return engine.memory(engine.resolve(case.model, profile, case.launch))


def _context(device: Device) -> int:
    return round(device.context.value) if device.context else 0
