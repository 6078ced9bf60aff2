"""Decode speed against depth, for each cache type."""

from typing import NamedTuple

from gpu_advisor.plan import Plan
from gpu_advisor.rules.curves import Curve, speed_curves
from gpu_advisor.rules.engine import Goal
from gpu_advisor.rules.engines import engine_named
from gpu_advisor.writers.page.chart import Chart, Line, from_zero, in_tokens

_STOCK, _DROP_IN = "stock", "drop-in"


class Series(NamedTuple):
    name: str
    rates: dict[int, float]
    """By depth."""
    style: int
    bold: bool = False
    dashed: bool = False


class Cache(NamedTuple):
    kv_type: str
    note: str
    series: dict[str, Series]
    """By whose attention kernels run. The first is as it would be launched."""


class Speeds(NamedTuple):
    chart: Chart
    caches: list[Cache]
    kernels: tuple[str, ...]
    depths: list[int]


def speeds(plan: Plan) -> Speeds | None:
    assert plan.choices
    assert plan.deployment
    goal = Goal(plan.model, plan.profile, plan.workload, plan.launch.build, plan.deployment)
    kv_type = str(plan.choices.kv_dtype.value)
    if not (plan.speed and (curves := speed_curves(goal, kv_type, plan.launch.launch()))):
        return None
    own = next(curve for curve in curves if curve.kv_type == kv_type)
    caches = [_cache(plan, curve, style, chosen=curve is own) for style, curve in enumerate(curves)]
    series = [one for cache in caches for one in cache.series.values()]
    edge = [(depth, speed.high) for depth, speed in own.speeds.items()]
    edge += [(depth, speed.low) for depth, speed in reversed(own.speeds.items())]
    most = max(rate for _, rate in (*edge, *(point for one in series for point in one.rates.items())))
    frame = Chart(in_tokens(plan.workload.context), from_zero(most))
    chart = frame._replace(
        lines=[_line(frame, one) for one in sorted(series, key=lambda one: (one.bold, not one.dashed))],
        band=[frame.point(depth, rate) for depth, rate in edge],
        chosen=frame.point(plan.workload.depth, plan.speed.decode_tokens_per_s),
    )
    return Speeds(chart, caches, (_STOCK, _DROP_IN) if plan.drop_in else (_STOCK,), list(own.speeds))


def _cache(plan: Plan, curve: Curve, style: int, *, chosen: bool) -> Cache:
    cost = engine_named(plan.launch.engine).kv_costs.get(curve.kv_type)
    note = f"lossy: {cost}" if cost else "lossless"
    if not curve.context:
        return Cache(curve.kv_type, "too large to fit", {})
    if curve.context < plan.workload.context:
        note += f"; too large for the whole context, so it is drawn for one of {curve.context:,}"
    in_use = any(both.in_use for both in curve.drop_in.values())
    own, other = (_DROP_IN, _STOCK) if in_use else (_STOCK, _DROP_IN)
    name = curve.kv_type + f", {own}" * bool(plan.drop_in)
    series = {own: Series(name, {at: one.decode_tokens_per_s for at, one in curve.speeds.items()}, style, bold=chosen)}
    if plan.drop_in and curve.drop_in:
        rates = {at: one.without_tokens_per_s if in_use else one.with_tokens_per_s for at, one in curve.drop_in.items()}
        series[other] = Series(f"{curve.kv_type}, {other}", rates, style, dashed=True)
    return Cache(curve.kv_type, note, series)


def _line(frame: Chart, one: Series) -> Line:
    points = [frame.point(at, rate, f"{one.name}: {rate:,.1f} tokens/s at {at:,}") for at, rate in one.rates.items()]
    return Line(one.style, points, one.bold, one.dashed)
