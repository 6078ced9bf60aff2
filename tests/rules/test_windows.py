"""The choice of LeapQuant's window, from measurements and without them."""

from dataclasses import replace

import pytest

from gpu_advisor import api
from gpu_advisor.kernels.leapquant.measurement import Drift, Measurement, WindowTrial
from gpu_advisor.kernels.leapquant.shape import DeltaShape
from gpu_advisor.kernels.sizes import GIB
from gpu_advisor.probes import store
from gpu_advisor.rules import leapquant
from gpu_advisor.rules.engine import Fit
from gpu_advisor.rules.engines import engine_named
from gpu_advisor.rules.leapquant import Window
from support.advice import recommend
from support.paged import model

DENSE = "qwen3.5-27b"
H100 = {
    (1, 0): (4.2, 3.6, 4.0, 5.0),
    (8, 0): (19.4, 9.2, 9.5, 11.4),
    (64, 0): (139, 47.7, 48.3, 58.1),
    (64, 2): (287, 75.6, 74.4, 75.5),
}
"""By batch and drafts, microseconds for 48 heads: f32, then windows of 16, 32 and 64."""


def measurement(shape, exact, *times, growth=1.0):
    drifts = {size: Drift(8192, 0.01, 0.02 / size**0.5, growth) for size in (16, 32, 64)}
    trials = (WindowTrial(size, us / 1e6, 0.01, d, d) for (size, d), us in zip(drifts.items(), times, strict=True))
    return Measurement(shape, exact / 1e6, tuple(trials))


@pytest.fixture
def probed(tmp_path):
    def machine(gpu, found, doubt=None):
        profile = api.Machine(gpu, ram_bytes=256 * GIB).named()
        update = {"measurements": (found,), "tuning_doubt": doubt}
        devices = tuple(device.model_copy(update=update) for device in profile.devices)
        store.save_profile(tmp_path / "profile.json", profile.model_copy(update={"devices": devices}))
        return api.Machine(profile=tmp_path / "profile.json")

    return machine


def advised(machine, engine="vllm", name=DENSE, **workload):
    return api.recommend(model(name, "awq"), api.Workload(**workload), machine, engine=engine)


@pytest.mark.parametrize(("batch", "window"), [(1, 16), (8, 32), (64, 32)])
def test_the_measured_best_is_emitted_and_the_speed_does_not_count_it(probed, batch, window):
    found = measurement(DeltaShape(16, 48, batch=batch), *H100[batch, 0])
    plan, unmeasured = (
        advised(each, context=1024, concurrency=batch) for each in (probed("H100", found), api.Machine("H100"))
    )
    choice = plan.choices.leapquant_window
    assert (choice.value, choice.basis, choice.applied_by) == (window, "measured", "emitted-only")
    assert "not a model's accuracy" in choice.why
    assert (plan.speed, plan.launch.argv) == (unmeasured.speed, unmeasured.launch.argv)
    assert unmeasured.choices.leapquant_window.basis == "computed"
    assert "has not been timed" in unmeasured.choices.leapquant_window.why


@pytest.mark.parametrize(("batch", "drafts"), H100)
def test_the_computed_times_are_near_an_h100s(batch, drafts):
    machine = api.Machine("H100")
    figures = leapquant.figures(machine.budgeted(machine.named()).devices[0], DeltaShape(16, 48, drafts, batch))
    times = [figures.exact_seconds, *(figures.windows[size].seconds for size in (16, 32, 64))]
    assert [1e6 * each for each in times] == pytest.approx(H100[batch, drafts], rel=0.2)


@pytest.mark.parametrize(
    ("times", "growth", "doubt", "outcome"),
    [
        ((19, 18, 19, 20), 1, None, (None, "measured")),
        (H100[8, 0], 3, None, (None, "measured")),
        ((19, 30, 30, 30), 1, "the card was 95% busy", (16, "computed")),
        ((0, 0, 0, 0), 1, None, (16, "computed")),
    ],
)
def test_a_measurement_that_is_slow_unbounded_or_not_believed(probed, times, growth, doubt, outcome):
    machine = probed("H100", measurement(DeltaShape(16, 48, batch=8), *times, growth=growth), doubt)
    choice = advised(machine, context=1024, concurrency=8).choices.leapquant_window
    assert (bool(choice.value), choice.basis) == (bool(outcome[0]), outcome[1])


def test_a_window_must_leave_room():
    windows = [Window(16, 75.6, 0.002, 0.005), Window(32, 74.4, 0.001, 0.003), Window(64, 75.5, 0.001, 0.002)]
    assert leapquant.best_window(windows, lambda _: Fit(8, "")).size == 64
    assert leapquant.best_window(windows, lambda size: Fit(8 if size < 64 else 5, "")).size == 32


@pytest.mark.parametrize(
    ("times", "growth", "window"),
    [((90, 50, 50, 60), 1, 32), ((90, 900, 900, 900), 1, None), ((90, 50, 50, 60), 3, None)],
)
def test_the_forks_choice_rests_on_the_measurement(probed, times, growth, window):
    machine = probed("4x V620", measurement(DeltaShape(4, 12, 2, 8), *times, growth=growth))
    plan = advised(machine, "vllm-rdna", "qwen3.8-flash-next", context=32768, concurrency=8, speculative=2)
    choice = plan.choices.leapquant_window
    assert (choice.value, choice.basis, "leapquant" in plan.launch.argv) == (window, "measured", bool(window))


@pytest.mark.parametrize(
    ("engine", "gpu", "weights", "io_type"),
    [("sglang", "H100", "awq", None), ("vllm-rdna", "W7900", "awq", "f16"), ("llama.cpp", "RTX 4090", "Q4_K_M", "f16")],
)
def test_where_the_launch_cannot_serve_it_the_window_is_only_emitted(engine, gpu, weights, io_type):
    plan = recommend(DENSE, gpu, (weights,), engine=engine, context=4096, concurrency=4)
    choice, rules = plan.choices.leapquant_window, engine_named(engine)
    assert (choice.applied_by, choice.basis) == ("emitted-only", "computed")
    assert "leapquant" not in " ".join(plan.launch.argv)
    server = rules.resolve(plan.model, plan.profile, plan.launch.launch())
    ((_, shape),) = leapquant.delta_targets(rules, plan.model, server, plan.workload, choice.value)
    assert shape == DeltaShape(16, 48, 0, 4, choice.value, io_type=io_type or shape.io_type)


def test_a_state_that_no_kernel_takes_says_why():
    hybrid = model(DENSE, "awq")
    narrow = leapquant.delta_net(hybrid).model_copy(update={"key_size": 64})
    layers = [
        one.model_copy(update={"mixer": narrow}) if one.mixer.kind == "delta-net" else one for one in hybrid.layers
    ]
    cases = {"heads of 128": hybrid.model_copy(update={"layers": tuple(layers)}), "no recurrent": model("qwen3-8b")}
    for words, each in cases.items():
        choice = recommend(each, "H100", engine="vllm", context=4096).choices.leapquant_window
        assert choice.value is None
        assert words in choice.why
    assert "7 drafts" in leapquant.no_kernel(hybrid, 8)


def test_heads_are_dealt_only_evenly():
    shape = DeltaShape(16, 48)
    assert [leapquant.share(shape, ranks) for ranks in (4, 3)] == [replace(shape, key_heads=4, heads=12), shape]
