"""The attention kernel's time against its split factor, on each kind of card."""

from typing import NamedTuple

from gpu_advisor.kernels.attention.shape import AttentionShape
from gpu_advisor.kernels.attention.tuning import Tuning
from gpu_advisor.plan import Plan
from gpu_advisor.probes.profile import Device
from gpu_advisor.rules.choices import server_targets
from gpu_advisor.rules.engines import engine_named
from gpu_advisor.writers.page.chart import Chart, Line, logarithmic


class Splits(NamedTuple):
    device: Device
    shape: AttentionShape
    tuning: Tuning | None
    chart: Chart | None


def splits(plan: Plan) -> list[Splits]:
    assert plan.choices
    engine = engine_named(plan.launch.engine)
    server = engine.resolve(plan.model, plan.profile, plan.launch.launch())
    targets = server_targets(engine, plan.model, server, plan.workload, str(plan.choices.kv_dtype.value))
    tunings = ((device, shape, device.tuning(shape)) for device, shape in targets)
    return [Splits(device, shape, tuning, _chart(tuning) if tuning else None) for device, shape, tuning in tunings]


def _chart(tuning: Tuning) -> Chart:
    times = {trial.config.splits: trial.seconds * 1e6 for trial in tuning.splits}
    chart = Chart(logarithmic(1, max(times), 2), logarithmic(min(times.values()), max(times.values()), 10))
    points = {count: chart.point(count, time, f"{count}: {time:,.1f} µs") for count, time in sorted(times.items())}
    return chart._replace(lines=[Line(0, list(points.values()), bold=True)], chosen=points[tuning.best.config.splits])
