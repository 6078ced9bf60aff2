"""Applies what `verify` observed on these cards to the advice for a like model, engine and build.

Nothing compounds: memory is corrected by replacing a figure, and speed by a ratio to the uncorrected prediction.
"""

from collections.abc import Sequence
from typing import Any

from gpu_advisor.probes.profile import Device, Figure, Observation, Profile
from gpu_advisor.rules import builds
from gpu_advisor.rules.assessment import DropInSpeed, Speed
from gpu_advisor.rules.engine import Case, Engine
from gpu_advisor.rules.launch import Build
from gpu_advisor.rules.model import Model

SOURCE = "verify"
_SHALLOW = 2048
"""Up to this depth, attention hardly shows in a step's time."""
_SAME_WEIGHTS, _SAME_RATE = 0.05, 0.05
_MEASURED_RANGE = 0.05
"""Assumed: how far a rate moves between boots, and over a factor of two in depth."""


def subject_of(model: Model, profile: Profile, engine: str, build: Build) -> str:
    """A fine-tune is like its base model. A build that does not tell its version is known by its path."""
    shape = f"{model.architecture} {len(model.layers)}x{model.width} {model.vocabulary} {model.weights}"
    release = build.version or (build.installed and build.installed.path)
    return f"{shape}; {engine} {release} {builds.backend_of(build, profile)}"


def setting_of(engine: Engine[Any], case: Case[Any], *, drop_in: bool | None = None) -> str:
    """`drop_in` is the launch's own, unless it is given."""
    formats = engine.cache_formats(case.server) if engine.cache_formats else ()
    if drop_in is None:
        drop_in = bool((speeds := engine.drop_in(case.server, case.launch, case.load)) and speeds.in_use)
    return " ".join([*formats, *["lossy"] * engine.is_lossy(case.launch), *["drop-in"] * drop_in])


def with_observed_memory(profile: Profile, model: Model, engine: str, build: Build) -> Profile:
    """Of several settings that were run, the one that took most beyond its buffers counts."""
    if not any(device.observations for device in profile.devices):
        return profile
    subject = subject_of(model, profile, engine, build)

    def corrected(device: Device) -> Device:
        sizes = [one.context_bytes for one in device.observations if one.subject == subject and one.context_bytes]
        return with_context(device, max(sizes)) if sizes else device

    return profile.model_copy(update={"devices": tuple(map(corrected, profile.devices))})


def with_context(device: Device, size: float) -> Device:
    return device.model_copy(update={"context": Figure(value=size, basis="measured", source=SOURCE)})


def with_observed_speed(speed: Speed, engine: Engine[Any], case: Case[Any]) -> Speed:
    if not (seen := _like(engine, case)):
        return speed
    load, (ratio, measured) = case.load, _ratio(seen, setting_of(engine, case), case)
    rate, decoding = speed.decode_tokens_per_s * ratio, load.concurrency * load.output / speed.decode_tokens_per_s
    update: dict[str, object] = {
        "decode_tokens_per_s": rate,
        "low": speed.low * ratio,
        "high": speed.high * ratio,
        "workload_s": speed.workload_s + min(decoding, speed.workload_s) * (1 / ratio - 1),
    }
    if measured:
        update |= {"low": rate * (1 - _MEASURED_RANGE), "high": rate * (1 + _MEASURED_RANGE), "basis": "measured"}
    return speed.model_copy(update=update)


def with_observed_speeds(speeds: DropInSpeed | None, engine: Engine[Any], case: Case[Any]) -> DropInSpeed | None:
    if not (speeds and (seen := _like(engine, case))):
        return speeds
    (on, _), (off, _) = (_ratio(seen, setting_of(engine, case, drop_in=used), case) for used in (True, False))
    rates = {"with_tokens_per_s": speeds.with_tokens_per_s * on}
    return speeds.model_copy(update=rates | {"without_tokens_per_s": speeds.without_tokens_per_s * off})


def _ratio(seen: Sequence[Observation], setting: str, case: Case[Any]) -> tuple[float, bool]:
    """With whether this very setting and load were run.

    A setting that was not run borrows the ratio of one that was, or having been measured would count against that one.
    """
    depth, at_once = case.load.depth, max(1, case.memory.holds(case.load))

    def weight(one: Observation) -> float:
        """1 within a factor of two of what was run, and fading beyond."""
        depths = max(one.depth, _SHALLOW), max(depth, _SHALLOW)
        return min(1, 2 * _likeness(*depths) * _likeness(one.concurrency, at_once))

    nearest = max(seen, key=lambda one: (weight(one), one.setting == setting, -abs(one.depth - depth)))
    assert nearest.speed_ratio
    same = (weight(nearest), nearest.setting, nearest.concurrency) == (1, setting, at_once)
    return nearest.speed_ratio ** weight(nearest), same


def _like(engine: Engine[Any], case: Case[Any]) -> Sequence[Observation]:
    """Those with as much of the model on the first card, and whose prediction rested on much the same rates."""
    observed = any(device.observations for device in case.profile.devices)
    if not observed or case.load.speculative or not (devices := engine.devices(case.server)):
        return ()
    first, subject = devices[0], subject_of(case.model, case.profile, engine.name, case.launch.build)
    card = (first.gpu.name, first.index)
    weights = next((held.weights_bytes for held in case.memory.devices if (held.name, held.index) == card), 0)
    return [
        one
        for one in first.observations
        if one.subject == subject
        and one.speed_ratio
        and _likeness(one.weights_bytes, weights) > 1 - _SAME_WEIGHTS
        and _likeness(one.read_rate, first.rates["read"].value) > 1 - _SAME_RATE
    ]


def _likeness(one: float, other: float) -> float:
    return min(one, other) / max(one, other, 1)
