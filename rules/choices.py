"""The choices of a recommendation, each with its reason."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from gpu_advisor.kernels.attention.phases import launches, untuned
from gpu_advisor.kernels.attention.shape import AttentionShape
from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.kernels.gpu import Gpu
from gpu_advisor.kernels.leapquant.shape import DeltaShape
from gpu_advisor.kernels.sizes import ceil_div, show_bytes
from gpu_advisor.kernels.topk.shape import TopKShape
from gpu_advisor.probes.profile import Basis, Device, Rate, Record
from gpu_advisor.rules import hardware, leapquant, topk
from gpu_advisor.rules.assessment import Choice, RunnerUp
from gpu_advisor.rules.engine import Decision, Engine, Option, halves
from gpu_advisor.rules.model import Model
from gpu_advisor.rules.search import CLEARLY_FASTER, Outcome, assessed, may_win_on_speed, weighed
from gpu_advisor.rules.workload import Load, Workload

CHOICE_NAMES = {
    "kv_dtype": "KV dtype",
    "block_size": "block size",
    "leapquant_window": "LeapQuant",
    "topk_width": "top-k width",
    "split_factor": "split factor",
    "prefill_split_factor": "prefill split",
}
_USUAL_CONTEXT, _USUAL_CHUNK = 32768, 512
_USUAL_TYPES = ("f16", "q8_0", "q4_0")


class Choices(Record):
    kv_dtype: Choice
    block_size: Choice
    leapquant_window: Choice
    topk_width: Choice = Choice(value=None, why="this plan holds no top-k kernel")
    split_factor: Choice
    prefill_split_factor: Choice = Choice(value=None, why="this plan holds no prefill kernel")


def decode_shape(
    model: Model, load: Load, kv_type: str, batch: int, *, ranks: int = 1, page: int | None = None
) -> AttentionShape | None:
    """One rank's, or None where no kernel of ours takes it. An engine without pages marks its cells with a mask."""
    shape = model.attention
    if not shape or shape.chunked or shape.indexer or (shape.key_size != shape.value_size and not shape.latent):
        return None
    k_type, v_type = halves(kv_type)
    try:
        return AttentionShape(
            heads=max(1, shape.heads // ranks),
            kv_heads=max(1, shape.kv_heads // ranks),
            head_size=shape.key_size,
            length=load.context,
            k_type=k_type,
            v_type=k_type if shape.latent else v_type,
            queries=1 + load.speculative,
            batch=batch,
            latent=shape.value_size if shape.latent else 0,
            window=shape.window or 0,
            mask=not page,
            soft_cap=shape.soft_cap,
            sinks=shape.sinks,
            page=page or 0,
        )
    except AdvisorError:
        return None


def prefill_shape(decoded: AttentionShape | None, chunk: int, io_type: str = "f32") -> AttentionShape | None:
    """The last piece of one request's prompt, if that fills the context."""
    try:
        return decoded and replace(decoded, queries=min(chunk, decoded.length), batch=1, io_type=io_type, prefill=True)
    except AdvisorError:
        return None


def server_targets(
    engine: Engine[Any], model: Model, server: object, load: Load, kv_type: str
) -> list[tuple[Device, AttentionShape]]:
    """One card of each kind that a resolved launch uses, with the shape that it will decode; then with a prompt's."""
    memory = engine.memory(server)
    batch = max(1, ceil_div(memory.holds(load), engine.pools(server)))
    if engine.cache_formats:
        kv_type = "/".join(engine.cache_formats(server))
    shape = decode_shape(model, load, kv_type, batch, ranks=engine.head_ranks(server), page=memory.block_size)
    shapes = shape, prefill_shape(shape, engine.prompt_chunk(server), engine.activations(server))
    return [(device, each) for each in filter(None, shapes) for device in hardware.kinds(engine.devices(server))]


def probe_shapes(model: Model, workload: Workload) -> list[AttentionShape | DeltaShape]:
    """What `probe` times of a model, with no launch to go by."""
    load = workload.settle(min(_USUAL_CONTEXT, model.trained_context))
    shapes: list[AttentionShape | DeltaShape | None] = [
        *(decode_shape(model, load, kind, load.concurrency) for kind in _USUAL_TYPES),
        prefill_shape(decode_shape(model, load, "f16", 1), _USUAL_CHUNK),
        leapquant.delta_shape(model, load.speculative, load.concurrency),
    ]
    if not any(shapes):
        raise AdvisorError(f"no kernel here takes the layers of {model.name}: run `probe` without a model")
    return list(filter(None, shapes))


def _is_timed(device: Device, shape: AttentionShape | DeltaShape) -> bool:
    """A CPU would take minutes over a prompt."""
    return not (device.gpu.is_cpu and isinstance(shape, AttentionShape) and shape.prefill)


def probe_targets(
    devices: Sequence[Device], shapes: Sequence[AttentionShape | DeltaShape]
) -> Iterator[tuple[Device, AttentionShape | DeltaShape]]:
    """LeapQuant takes longer, so one card of a kind times it: with all the heads, and with its share of them."""
    for shape in shapes:
        if isinstance(shape, AttentionShape):
            yield from ((device, shape) for device in devices if _is_timed(device, shape))
            continue
        for device in hardware.kinds(devices):
            alike = sum(other.gpu.name == device.gpu.name for other in devices)
            yield from ((device, part) for part in dict.fromkeys([shape, leapquant.share(shape, alike)]))


def kernel_targets(engine: Engine[Any], outcome: Outcome) -> list[tuple[Device, AttentionShape]]:
    goal, option = outcome.goal, outcome.chosen
    return server_targets(engine, goal.model, option.server, goal.load, option.kv_type) if option.passes else []


def window_targets(engine: Engine[Any], outcome: Outcome) -> list[tuple[Device, DeltaShape]]:
    """Those worth waiting for. An engine without pages takes no such kernel, and makes do with what is known."""
    goal, option = outcome.goal, outcome.chosen
    paged = option.passes and option.assessment.memory.block_size
    return leapquant.delta_targets(engine, goal.model, option.server, goal.load) if paged else []


def timing_targets(engine: Engine[Any], outcome: Outcome) -> list[tuple[Gpu, AttentionShape | DeltaShape]]:
    """All that a recommendation times on this machine."""
    targets = kernel_targets(engine, outcome), window_targets(engine, outcome)
    return [(device.gpu, shape) for kind in targets for device, shape in kind if _is_timed(device, shape)]


def emitted_targets(
    engine: Engine[Any], model: Model, server: object, load: Load, made: Choices
) -> Iterator[tuple[Device, AttentionShape | DeltaShape | TopKShape]]:
    """The kernels that a plan's folder gets."""
    yield from server_targets(engine, model, server, load, str(made.kv_dtype.value))
    if window := made.leapquant_window.value:
        yield from leapquant.delta_targets(engine, model, server, load, int(window))
    yield from topk.topk_targets(engine, model, server, load)


def choices(engine: Engine[Any], outcome: Outcome) -> Choices:
    model = outcome.goal.model
    if model.not_understood:
        unknown = Choice(value=None, why=model.not_understood)
        return Choices(**dict.fromkeys(CHOICE_NAMES, unknown))
    targets = kernel_targets(engine, outcome)
    general = Choices(
        kv_dtype=_kv_dtype(engine, outcome),
        block_size=Choice(value=None, why=f"{engine.name}'s cache is contiguous, and has no blocks"),
        topk_width=topk.emitted_choice(engine, outcome),
        leapquant_window=_leapquant_window(engine, outcome),
        split_factor=_split_factor(engine, [one for one in targets if not one[1].prefill], "attention"),
        prefill_split_factor=_split_factor(engine, [one for one in targets if one[1].prefill], "prompts"),
    )
    if not engine.choices:
        return general
    goal, chosen = outcome.goal, outcome.chosen
    weigh = functools.partial(assessed, goal, chosen.kv_type, offloads=chosen.offloads)
    options = weighed(engine, goal, chosen.kv_type, offloads=chosen.offloads)
    rivals = tuple(option for option in options if option.launch != chosen.launch)
    decision = Decision(goal, chosen, chosen.server, rivals, weigh)
    return general.model_copy(update=engine.choices(decision))


def _leapquant_window(engine: Engine[Any], outcome: Outcome) -> Choice:
    goal, option = outcome.goal, outcome.chosen
    if not option.passes:
        return Choice(value=None, why=leapquant.no_kernel(goal.model, goal.load.speculative) or "no launch passes")
    return leapquant.emitted_choice(engine, goal.model, option.server, goal.load, f"{engine.name} has no flag for it")


def _kv_dtype(engine: Engine[Any], outcome: Outcome) -> Choice:
    chosen = outcome.chosen
    others = [option for option in outcome.options if option.kv_type != chosen.kv_type]
    runners_up = tuple(_runner_up(engine, outcome, option) for option in others)
    if not chosen.passes:
        return Choice(value=None, why="no cache type gives a launch that passes", runners_up=runners_up)

    lossless, rival = outcome.options[0], next((option for option in others if option.passes), None)
    if chosen.kv_type == lossless.kv_type:
        why = "lossless" if chosen.offloads else "lossless, and it fits"
        why += f"; {rival.kv_type} {_comparison(engine, outcome, rival)}" if rival else ""
    elif lossless.passes:
        why = f"the workload finishes {lossless.seconds / chosen.seconds:.2f}x as fast as with {lossless.kv_type}"
    else:
        why = "the least lossy type that fits"
    if cost := engine.kv_costs.get(chosen.kv_type):
        why += f"; it is lossy: {cost}"

    devices = engine.devices(chosen.server)
    names: tuple[Rate, ...] = ("read", "fp32", "dp4a_emulated")
    measured = all(device.local and device.rates[name].basis == "measured" for device in devices for name in names)
    basis: Basis = "measured" if measured and lossless.passes else "computed"
    return Choice(value=chosen.kv_type, why=why, basis=basis, applied_by="flag", runners_up=runners_up)


def _comparison(engine: Engine[Any], outcome: Outcome, option: Option) -> str:
    ours, theirs = outcome.chosen.assessment.speed, option.assessment.speed
    assert ours
    assert theirs
    change = theirs.decode_tokens_per_s / ours.decode_tokens_per_s - 1
    pace = f"{abs(change):.0%} {'faster' if change > 0 else 'slower'}" if abs(change) >= 0.005 else "as fast"
    load = outcome.goal.load
    if (held := option.assessment.memory.holds(load)) < outcome.chosen.assessment.memory.holds(load):
        return f"would hold only {held} of the {load.concurrency} requests at once, and decode {pace}"
    why = f"would decode {pace}, on {engine.attention(option.server, load)}"
    if change >= 0.005 and engine.kv_types.index(option.kv_type) > engine.kv_types.index(outcome.chosen.kv_type):
        if not may_win_on_speed(engine, option, outcome.chosen):
            why += ", but speed alone is not worth so lossy a cache"
        elif option.seconds * CLEARLY_FASTER < outcome.chosen.seconds:
            why += ", but it is chosen for speed only at a --context or --depth that was asked for"
        else:
            why += f", but the whole workload gains less than the {CLEARLY_FASTER - 1:.0%} that a lossier cache must"
    return why


def _runner_up(engine: Engine[Any], outcome: Outcome, option: Option) -> RunnerUp:
    if option.passes and (speed := option.assessment.speed):
        why = _comparison(engine, outcome, option)
        return RunnerUp(value=option.kv_type, why=why, decode_tokens_per_s=speed.decode_tokens_per_s)
    cause, free = next(filter(None, (*option.refusals, option.shortage))), option.least_free_bytes
    why = f"needs {show_bytes(-free)} more" if cause.code == "out-of-memory" and free < 0 else cause.message
    return RunnerUp(value=option.kv_type, why=why)


def _split_factor(engine: Engine[Any], targets: list[tuple[Device, AttentionShape]], work: str) -> Choice:
    if not targets:
        return Choice(value=None, why=f"no kernel of ours takes this plan's {work}, so none is emitted")
    device, shape = targets[0]
    where = f"{engine.name} has no flag for it, so it goes into the emitted kernel"
    tuning = device.tuning(shape)
    if not tuning or device.tuning_doubt:
        untimed = f"its timing is not believed, as {device.tuning_doubt}" if tuning else "not timed on this card"
        why = f"fills the {device.gpu.compute_units} compute units ({untimed}); {where}"
        config = untuned(shape, device.gpu, device.rate_values)
        groups = math.prod(launches(shape, replace(config, splits=1)).split.grid)
        if config.splits > 1:
            rival = RunnerUp(value=1, why=f"gives them only {groups} work-group{'s' * (groups > 1)} to share")
        else:
            rival = RunnerUp(value=2, why="adds a pass to merge the parts, and gains too little")
        return Choice(value=config.splits, why=why, applied_by="emitted-only", runners_up=(rival,))
    best, *rest = sorted(tuning.splits, key=lambda trial: trial.seconds)
    depth = f" at {tuning.timed_length:,} tokens" * (tuning.timed_length < shape.length)
    gain = f"{tuning.gain:.1f}x as fast as no split" if best.config.splits > 1 else "and no split is faster"
    return Choice(
        value=best.config.splits,
        why=f"{best.seconds * 1e6:.1f} us a layer{depth}, {gain}; {where}",
        basis="measured",
        applied_by="emitted-only",
        runners_up=tuple(RunnerUp(value=t.config.splits, why=f"{t.seconds * 1e6:.1f} us a layer") for t in rest[:2]),
    )
