"""Which LeapQuant window suits a card: by a step's time, the drift, and the requests that there is then room for."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from gpu_advisor.kernels.leapquant.shape import MOST_DRAFTS, SIZE, STATE_BYTES, WINDOWS, DeltaShape
from gpu_advisor.kernels.sizes import ceil_div
from gpu_advisor.probes.profile import Basis, Device
from gpu_advisor.rules import hardware
from gpu_advisor.rules.assessment import Choice, RunnerUp
from gpu_advisor.rules.engine import Engine, Fit
from gpu_advisor.rules.model import DeltaNet, Model
from gpu_advisor.rules.workload import Load

WORTH_THE_LOSS = 1.1
"""Times the speed, or the requests at once."""
NOT_ACCURACY = "drift on synthetic inputs is not a model's accuracy"
_NEAR_TIE = 1.05
_ROOMY = 0.8
"""Of the requests that the smallest blobs hold, what a window must."""
_MOST_DRIFT, _MOST_GROWTH = 0.03, 2
_MOST_HEADS = 1024

# Fitted to these kernels on an H100 (docs/choices.md).
_EXACT_LATENCY, _LATENCY, _RECORD_LATENCY = 1.4e-6, 1.7e-6, 28e-9
_EXACT_READ, _READ = 0.92, 0.68
"""Shares of the card's read rate."""
_FOLD_OPERATIONS, _DRAFT_OPERATIONS = 245, 8
"""For each element of the state, at the card's fp32 rate."""
_DRIFT, _SLOW_DRIFT = 6.8e-3, 19e-3
"""Each fold rounds once, and the errors add as squares: these go over the window's square root."""


class Window(NamedTuple):
    size: int
    seconds: float
    drift: float
    """Of the output, as a share of its size."""
    slow_drift: float
    growth: float = 1

    @property
    def is_bounded(self) -> bool:
        return max(self.drift, self.slow_drift) <= _MOST_DRIFT and self.growth <= _MOST_GROWTH

    @property
    def loss(self) -> str:
        text = f"drift {self.drift:.2%} ({self.slow_drift:.2%} with slow gates)"
        return text + ("" if self.is_bounded else ", which is not bounded")

    def __str__(self) -> str:
        return f"{self.seconds * 1e6:,.1f} us a layer, {self.loss}"


class Figures(NamedTuple):
    """Of our kernels, for one shape on one card."""

    exact_seconds: float
    windows: dict[int, Window]
    basis: Basis
    origin: str


def delta_net(model: Model) -> DeltaNet | None:
    return next((layer.mixer for layer in model.layers if isinstance(layer.mixer, DeltaNet)), None)


def no_kernel(model: Model, drafts: int) -> str | None:
    """Why our kernels do not take this model's state."""
    if not (mixer := delta_net(model)):
        return f"the model has no {'Gated DeltaNet layer' if model.is_recurrent else 'recurrent state'}"
    if {mixer.key_size, mixer.value_size} != {SIZE}:
        return f"the LeapQuant kernels are written for heads of {SIZE}"
    if mixer.value_heads % mixer.key_heads or mixer.value_heads > _MOST_HEADS:
        return f"the LeapQuant kernels take up to {_MOST_HEADS:,} value heads, in a multiple of the key heads"
    return f"the LeapQuant kernels take up to {MOST_DRAFTS} drafts" if drafts > MOST_DRAFTS else None


def delta_shape(model: Model, drafts: int, batch: int, *, ranks: int = 1, io_type: str = "f16") -> DeltaShape | None:
    """One rank's, at the default window. None where no kernel of ours takes it."""
    if no_kernel(model, drafts) or not (mixer := delta_net(model)):
        return None
    return share(DeltaShape(mixer.key_heads, mixer.value_heads, drafts, batch, io_type=io_type), ranks)


def share(shape: DeltaShape, ranks: int) -> DeltaShape:
    """Heads that cannot be dealt evenly stay together."""
    ranks = 1 if shape.key_heads % ranks else ranks
    return replace(shape, key_heads=shape.key_heads // ranks, heads=shape.heads // ranks)


def delta_targets(
    engine: Engine[Any], model: Model, server: object, load: Load, window: int = DeltaShape.window
) -> list[tuple[Device, DeltaShape]]:
    """One card of each kind that a resolved launch uses, with its share of a Gated DeltaNet layer."""
    if no_kernel(model, load.speculative):
        return []
    batch = max(1, ceil_div(engine.memory(server).holds(load), engine.pools(server)))
    io_type = "bf16" if engine.activations(server) == "bf16" else "f16"
    shape = delta_shape(model, load.speculative, batch, ranks=engine.head_ranks(server), io_type=io_type)
    assert shape
    return [(device, replace(shape, window=window)) for device in hardware.kinds(engine.devices(server))]


def figures(device: Device, shape: DeltaShape) -> Figures:
    found, doubt = device.measurement(shape), device.tuning_doubt
    if found and not doubt and shape.window in (one.window for one in found.windows):
        windows = {
            one.window: Window(one.window, one.seconds, one.drift.output, one.slow_drift.output, one.slow_drift.growth)
            for one in found.windows
        }
        return Figures(
            found.exact_seconds, windows, "measured", f"measured over {found.windows[0].drift.steps:,} steps"
        )
    rates, states = hardware.rates_of(device), shape.batch * shape.heads
    exact = rates.launch + _EXACT_LATENCY + states * (1 + shape.tokens) * STATE_BYTES / (_EXACT_READ * rates.read)
    windows = {size: _computed(rates, replace(shape, window=size)) for size in WINDOWS}
    why = f"{doubt} when it was timed" if found and doubt else "this card has not been timed"
    return Figures(exact, windows, "computed", f"computed, as {why}")


def _computed(rates: hardware.Rates, shape: DeltaShape) -> Window:
    """A step reads the blob with half its records, on average, and takes its share of a fold."""
    size, sections = shape.window, shape.layout.sections
    moved = shape.layout.bytes - (sections["record_keys"] + sections["record_updates"]) / 2
    operations = SIZE * SIZE * (_FOLD_OPERATIONS / ceil_div(size, shape.tokens) + _DRAFT_OPERATIONS * shape.drafts)
    each = moved / (_READ * rates.read) + operations / rates.fp32
    seconds = rates.launch + _LATENCY + size * _RECORD_LATENCY + shape.batch * shape.heads * each
    return Window(size, seconds, _DRIFT / size**0.5, _SLOW_DRIFT / size**0.5)


def best_window(windows: Sequence[Window], fit: Callable[[int], Fit]) -> Window | None:
    """Of the bounded ones that hold about the most requests, and are about the fastest, the one that drifts least."""
    if not (bounded := [one for one in windows if one.is_bounded]):
        return None
    most = max(fit(one.size).requests for one in bounded)
    roomy = [one for one in bounded if fit(one.size).requests >= _ROOMY * most]
    fastest = min(one.seconds for one in roomy)
    return min((one for one in roomy if one.seconds <= _NEAR_TIE * fastest), key=lambda one: one.slow_drift)


def emitted_choice(engine: Engine[Any], model: Model, server: object, load: Load, unserved: str) -> Choice:
    """For a launch that keeps its own state. `unserved` says why."""
    if not (targets := delta_targets(engine, model, server, load)):
        return Choice(value=None, why=no_kernel(model, load.speculative) or unserved)
    device, shape = targets[0]
    exact_seconds, windows, basis, origin = figures(device, shape)
    fits = {size: engine.state_fit(server, load, size) or _blobs(shape, size) for size in windows}
    best = best_window(list(windows.values()), fits.__getitem__)
    rivals = {size: RunnerUp(value=size, why=f"{windows[size]}; {fits[size].text}") for size in windows}
    exact = f"{exact_seconds * 1e6:,.1f} us a layer"
    where = f"at a batch of {shape.batch} ({origin}); {NOT_ACCURACY}"
    if not best or best.seconds * WORTH_THE_LOSS > exact_seconds:
        why = f"{unserved}, and none is emitted: f32 takes {exact}, and no window is bounded and clearly faster {where}"
        return Choice(value=None, why=why, basis=basis, runners_up=tuple(rivals.values()))
    why = (
        f"{unserved}, so it goes into the emitted kernels, and the predicted speed does not count it. "
        f"{exact_seconds / best.seconds:.1f}x as fast as f32, and lossy: {best}, {where}. {fits[best.size].text}"
    )
    others = (rival for size, rival in rivals.items() if size != best.size)
    runners_up = (RunnerUp(value="off", why=f"lossless, but {exact}"), *others)
    return Choice(value=best.size, why=why, basis=basis, applied_by="emitted-only", runners_up=runners_up)


def _blobs(shape: DeltaShape, window: int) -> Fit:
    size = replace(shape, window=window).layout.bytes
    return Fit(shape.batch, f"{size:,} bytes a head, for f32's {STATE_BYTES:,}")
