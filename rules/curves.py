"""How a recommendation's speed changes with depth, for each cache type."""

from dataclasses import replace
from typing import Any, NamedTuple

from gpu_advisor.rules.assess import at_depth
from gpu_advisor.rules.assessment import DropInSpeed, Speed
from gpu_advisor.rules.engine import Engine, Goal, Option
from gpu_advisor.rules.engines import engine_named
from gpu_advisor.rules.launch import Launch
from gpu_advisor.rules.search import assessed, best, longest_context
from gpu_advisor.rules.workload import Workload

_DEPTHS = (0, 1, 2, 4, 8, 12, 16, 24, 32)
"""In 32nds of the context. They are closer at the start, where speed falls fastest."""
_SHORTEST_CONTEXT = 256


class Curve(NamedTuple):
    kv_type: str
    context: int
    """The plan's, or else the longest of the depths at which this type passes, or 0."""
    speeds: dict[int, Speed]
    drop_in: dict[int, DropInSpeed]
    """Both by depth."""


def speed_curves(goal: Goal, kv_type: str, launch: Launch) -> list[Curve]:
    """The chosen type runs the plan's own launch, and each other one the best that the search finds for it."""
    engine, chosen = engine_named(launch.engine), assessed(goal, kv_type, launch)
    if not chosen.assessment.speed:
        return []
    depths = sorted({goal.load.depth, *(goal.load.context * share // 32 for share in _DEPTHS)})
    curves = (
        _curve(goal, chosen, depths)
        if kind == kv_type
        else _rival(engine, goal, kind, depths, offloads=not chosen.fits)
        for kind in dict.fromkeys((*engine.kv_types, kv_type))
    )
    return [curve for curve in curves if curve]


def _rival(engine: Engine[Any], goal: Goal, kv_type: str, depths: list[int], *, offloads: bool) -> Curve | None:
    """A type that is too large for the whole context is followed as far as it fits. None for one that is refused."""
    option = best(engine, goal, kv_type)
    if offloads and not (option and option.passes):
        option = best(engine, goal, kv_type, offloads=True)
    if not option or option.refusals:
        return None
    if not option.passes:
        lengths = [depth for depth in depths[:-1] if depth >= _SHORTEST_CONTEXT]
        if context := longest_context(engine, goal, kv_type, lengths, all_at_once=False):
            kept = goal.load.model_dump(include={"concurrency", "speculative", "acceptance"})
            goal = replace(goal, load=Workload(**kept).settle(context))
            option = best(engine, goal, kv_type)
    return _curve(goal, option, depths) if option and option.passes else Curve(kv_type, 0, {}, {})


def _curve(goal: Goal, option: Option, depths: list[int]) -> Curve:
    curve = Curve(option.kv_type, goal.load.context, {}, {})
    for depth in (depth for depth in depths if depth <= goal.load.context):
        assessment = at_depth(option.assessment, goal.model, goal.profile, option.launch, option.server, depth)
        if assessment.speed:
            curve.speeds[depth] = assessment.speed
        if assessment.drop_in:
            curve.drop_in[depth] = assessment.drop_in
    return curve
