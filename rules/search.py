"""Finds the best launch that `assess` passes."""

import bisect
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.probes.profile import Profile
from gpu_advisor.rules import builds
from gpu_advisor.rules.assess import assess_resolved
from gpu_advisor.rules.engine import Engine, Goal, Option
from gpu_advisor.rules.engines import engine_named
from gpu_advisor.rules.launch import Launch
from gpu_advisor.rules.verifying.corrections import with_observed_memory
from gpu_advisor.rules.workload import Workload

CLEARLY_FASTER = 1.10
"""What a lossier setting must gain to be chosen for speed alone."""
USABLE_TOKENS_PER_S = 5
"""About the speed of reading. A slower plan with weights on the host is mentioned, but not recommended."""
_NEAR_TIE = 1.02
_STEPS_IN_AN_OCTAVE = 16
USEFUL_CONTEXT = 4096
_OFFLOADED_CONTEXT = 32768


@dataclass(frozen=True)
class Outcome:
    goal: Goal
    chosen: Option
    """If none passes, the nearest."""
    options: tuple[Option, ...]
    """The best for each KV type, the least lossy first."""
    offloaded: Option | None = None
    """If none passes, the launch with weights on the host, which was too slow or too large for it."""

    def on(self, profile: Profile) -> "Outcome":
        """The same choice, once the profile has gained the tunings for it."""
        profile = with_observed_memory(profile, self.goal.model, self.chosen.launch.engine, self.goal.build)
        goal, chosen = replace(self.goal, profile=profile), self.chosen
        return Outcome(goal, assessed(goal, chosen.kv_type, chosen.launch, offloads=chosen.offloads), self.options)


def search(engine: Engine[Any], goal: Goal, workload: Workload, *, thrifty: bool = False) -> Outcome:
    """The goal's load is the workload at the model's whole context, which is shortened if none was asked for.

    A thrifty search gives up no accuracy for speed alone: it stops at the first cache type that serves every request.
    """
    if goal.build.backend and goal.build.backend not in (useful := builds.backends_for(goal.profile)):
        raise AdvisorError(
            f"a {goal.build.backend} build can use none of these cards: give --engine-backend {useful[0]}"
        )
    goal = replace(goal, profile=with_observed_memory(goal.profile, goal.model, engine.name, goal.build))
    if not workload.context:
        goal = replace(goal, context_asked=False)
        request = goal.load.prompt + goal.load.output  # so that a long prompt leaves room for an answer
        goal = replace(goal, load=workload.settle(max(request, _default_context(engine, goal))))
    options = tuple(_for_each_type(engine, goal, thrifty=thrifty))
    if passing := [option for option in options if option.passes]:
        # Speed at the full depth of a context that nobody asked for is no reason to lose accuracy.
        serves_all = passing[0].assessment.memory.holds(goal.load) == goal.load.concurrency
        settled = serves_all and not goal.context_asked and workload.depth is None
        return Outcome(goal, passing[0] if settled else _least_lossy(engine, passing), options)
    nearest = max(options, key=_room)
    lossless = None if nearest.refusals else best(engine, goal, engine.kv_types[0], offloads=True)
    offloaded = _offloaded(engine, goal, workload, lossless) if lossless else None
    return offloaded or Outcome(goal, nearest, options, lossless)


def _offloaded(engine: Engine[Any], goal: Goal, workload: Workload, lossless: Option) -> Outcome | None:
    """A lossy cache is weighed only where it is large enough to bring a real share of the weights back."""
    if goal.model.experts and not goal.context_asked and _is_usable(goal, lossless):
        # Once experts are on the host, a longer context costs only a few more of them.
        context = max(goal.load.context, min(_OFFLOADED_CONTEXT, goal.model.trained_context))
        longer = replace(goal, load=workload.settle(context))
        option = best(engine, longer, lossless.kv_type, offloads=True)
        held = option.assessment.memory.holds(longer.load) if option else 0
        if option and held == goal.load.concurrency and _is_usable(longer, option):
            return Outcome(longer, option, (option,))
    memory = lossless.assessment.memory
    matters = sum(device.kv_bytes for device in memory.devices) > (CLEARLY_FASTER - 1) * memory.host_bytes
    lossy = (best(engine, goal, kv_type, offloads=True) for kv_type in engine.kv_types[1:] if matters)
    options = (lossless, *filter(None, lossy))
    usable = [option for option in options if _is_usable(goal, option)]
    return Outcome(goal, _least_lossy(engine, usable), options) if usable else None


def assessed(goal: Goal, kv_type: str, launch: Launch, *, offloads: bool = False) -> Option:
    server = engine_named(launch.engine).resolve(goal.model, goal.profile, launch)
    assessment = assess_resolved(goal.model, goal.profile, launch, server, Workload(**goal.load.model_dump()))
    return Option(kv_type, launch, server, assessment, offloads)


def weighed(engine: Engine[Any], goal: Goal, kv_type: str, *, offloads: bool = False) -> list[Option]:
    if offloads and all(device.gpu.integrated for device in goal.profile.devices):
        return []  # their memory is the host's already
    launches = source(goal, kv_type) if (source := engine.offloaded if offloads else engine.candidates) else ()
    return [assessed(goal, kv_type, launch, offloads=offloads) for launch in launches]


def best(engine: Engine[Any], goal: Goal, kv_type: str, *, offloads: bool = False) -> Option | None:
    options = weighed(engine, goal, kv_type, offloads=offloads)
    if not (passing := [option for option in options if option.passes]):
        return max(options, key=_room, default=None)
    costs = [option.seconds * (CLEARLY_FASTER if engine.is_lossy(option.launch) else 1) for option in passing]
    return next(option for option, cost in zip(passing, costs, strict=True) if cost <= min(costs) * _NEAR_TIE)


def longest_context(engine: Engine[Any], goal: Goal, kv_type: str, lengths: Sequence[int], *, all_at_once: bool) -> int:
    """The last of these that passes with all weights on the cards, or else 0. The two ends are the usual answers."""

    def fails(length: int) -> bool:
        shorter = _with_context(goal, length)
        wanted = shorter.load.concurrency if all_at_once else 0
        options = (assessed(shorter, kv_type, launch) for launch in engine.candidates(shorter, kv_type))
        return not any(option.passes and option.assessment.memory.holds(shorter.load) >= wanted for option in options)

    room = goal.profile.nodes * sum(device.vram.free_bytes for device in goal.profile.devices)
    if not lengths or (engine.offloaded and goal.model.layers_bytes > room) or fails(lengths[0]):
        return 0
    if len(lengths) == 1 or not fails(lengths[-1]):
        return lengths[-1]
    return lengths[bisect.bisect_left(lengths, True, 1, len(lengths) - 1, key=fails) - 1]


def round_lengths(least: int, below: int, steps: int) -> list[int]:
    """So many from each power of two to the next. People choose such lengths, and they are few enough to search."""
    lengths = (2**power * (steps + step) // steps for power in range(8, below.bit_length()) for step in range(steps))
    return [length for length in lengths if least <= length < below]


def _with_context(goal: Goal, context: int) -> Goal:
    return replace(goal, load=Workload(**goal.load.model_dump(include={"concurrency", "speculative"})).settle(context))


def _default_context(engine: Engine[Any], goal: Goal) -> int:
    """The longest that every request can have at once, with the least lossy cache that leaves a useful one."""
    most = min(goal.load.context, goal.model.trained_context, engine.longest_default_context)
    useful = min(USEFUL_CONTEXT, most)
    if goal.model.not_understood:
        return useful
    lengths = [*round_lengths(useful, most, _STEPS_IN_AN_OCTAVE), most]
    longest = (longest_context(engine, goal, kv_type, lengths, all_at_once=True) for kv_type in engine.kv_types)
    return next(filter(None, longest), useful)


def _for_each_type(engine: Engine[Any], goal: Goal, *, thrifty: bool) -> Iterator[Option]:
    for option in filter(None, (best(engine, goal, kv_type) for kv_type in engine.kv_types)):
        yield option
        if thrifty and option.passes and option.assessment.memory.holds(goal.load) == goal.load.concurrency:
            return


def _least_lossy(engine: Engine[Any], passing: Iterable[Option]) -> Option:
    chosen, *lossier = passing
    for option in lossier:
        if option.seconds * CLEARLY_FASTER < chosen.seconds and may_win_on_speed(engine, option, chosen):
            chosen = option
    return chosen


def may_win_on_speed(engine: Engine[Any], option: Option, other: Option) -> bool:
    """A faster kernel is worth the least lossy type. A lossier one must also hold more requests, or more weights."""
    ours, theirs = (one.assessment.memory.holds(one.assessment.workload) for one in (option, other))
    return option.kv_type in engine.kv_types[:2] or option.offloads or ours > theirs


def _is_usable(goal: Goal, option: Option) -> bool:
    if not (option.passes and (speed := option.assessment.speed)):
        return False
    return speed.decode_tokens_per_s >= USABLE_TOKENS_PER_S if goal.offload is None else goal.offload


def _room(option: Option) -> tuple[bool, int, int]:
    """Options that only lack memory come before those that the engine refuses."""
    return not option.refusals, min(0, option.least_free_bytes), option.assessment.memory.kv_tokens
