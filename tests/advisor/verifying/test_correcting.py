"""What is observed on a card, here a stand-in for its driver, corrects later advice."""

import pytest

from gpu_advisor import api
from gpu_advisor.kernels.sizes import GIB, MIB
from gpu_advisor.probes import discovery, store
from gpu_advisor.rules.verifying.timing import Window
from gpu_advisor.verifying import cards, loads

WORKLOAD = api.Workload(context=4096)


@pytest.fixture
def run(card, tiny, monkeypatch):
    """Verifies a fresh recommendation for this machine, on a server that is 150 MiB larger and 20% slower."""
    monkeypatch.setattr(discovery, "list_gpus", lambda *_: ([], []))
    monkeypatch.setenv("MOCK_KV_TOKENS", "4096")
    first = recommended(tiny)
    card.held = first.memory.devices[0].total_bytes + 150 * MIB
    monkeypatch.setattr(loads, "window_of", lambda _: Window(1, 0.8 * first.speed.decode_tokens_per_s, 8))
    return lambda **trial: api.verify(recommended(tiny), trial=api.Trial(tokens=8, **trial))


def recommended(path, workload=WORKLOAD, **options):
    return api.recommend(api.read_model(path), workload, **options)


def figures(plan):
    return plan.memory.devices[0].total_bytes, plan.speed.decode_tokens_per_s


@pytest.mark.parametrize("method", ["process", "card"])
def test_advice_is_corrected_once_however_often_it_is_verified(run, card, tiny, method):
    card.lists_processes = method == "process"
    before = recommended(tiny)
    for verdict in ("degraded", "ok"):
        answer, after = run(), recommended(tiny)
        assert (answer.verdict, answer.stored, answer.boot.memory[0].method) == (verdict, True, method)
        assert figures(after) == (card.held, pytest.approx(0.8 * figures(before)[1], rel=0.005))
    assert (after.speed.basis, after.memory.devices[0].overhead_basis) == ("measured", "measured")
    assert figures(api.validate_plan(after)) == figures(api.validate(after.launch.argv)) == figures(after)
    assert len(store.observations(card.reports()[0])) == 1


def test_the_speed_without_the_drop_in_is_corrected_as_the_plans_own_is(run, tiny):
    assert run().stored
    plan = recommended(tiny)
    assert plan.drop_in.without_tokens_per_s == pytest.approx(plan.speed.decode_tokens_per_s)
    assert plan.drop_in == api.validate_plan(plan).drop_in


def test_only_a_like_model_engine_and_build_is_corrected(run, tiny, gguf):
    other = gguf("llama --layers 3 --embd 256 --ff 512 --vocab 300 --heads 4 --kv-heads 2")
    asks = [(other, {}), (tiny, {"engine": "ollama"}), (tiny, {"build": api.Build(version="b9222")})]
    before = [figures(recommended(path, **options)) for path, options in asks]
    assert run().stored
    assert [figures(recommended(path, **options)) for path, options in asks] == before


def test_other_settings_borrow_the_ratio_and_it_fades_with_depth(run, tiny):
    commands = [f"llama-server -m {tiny} -np 1 -c {flags}" for flags in ("4096 -ctk q8_0 -ctv q8_0", "131072")]
    before = [api.validate([command]).speed for command in commands]
    run()
    quantised, deep = after = [api.validate([command]).speed for command in commands]
    ratios = [new.decode_tokens_per_s / old.decode_tokens_per_s for new, old in zip(after, before, strict=True)]
    assert ratios == [pytest.approx(0.8, rel=0.005), pytest.approx(0.8 ** (1 / 16), rel=0.005)]
    assert quantised.basis == deep.basis == "computed"


@pytest.mark.parametrize("why", ["busy", "drift", "on the host", "asked not to"])
def test_nothing_is_kept_from_a_run_that_cannot_be_believed(run, card, mock, why):
    if why == "busy":
        card.busy, card.others = 90, lambda: GIB
    if why == "drift":
        card.lists_processes, card.others = False, lambda: GIB * len(mock.noted("boots"))
    if why == "on the host":
        card.held = 0
    answer = run(store=why != "asked not to")
    assert (answer.stored, store.observations(card.reports()[0])) == (False, ())
    assert ("card-disturbed" in [one.code for one in answer.findings]) == (why in ("busy", "drift"))


def test_a_cool_down_ends_as_soon_as_the_card_is_cool(card, monkeypatch):
    (report,), waits = card.reports(), []
    readings = (report.model_copy(update={"celsius": celsius}) for celsius in (40, 70, 55, 42, 41))
    monkeypatch.setattr(cards.time, "sleep", waits.append)
    monkeypatch.setattr(cards.drivers, "reread", lambda _: next(readings))
    cards.cool_down([next(readings)], 600)
    assert waits == [1, 1]


def test_with_no_cache_to_write_it_still_verifies_and_says_that_nothing_is_stored(run, tiny, tmp_path, monkeypatch):
    (file := tmp_path / "file").touch()
    monkeypatch.setenv("GPU_ADVISOR_CACHE", str(file / "cache"))
    said = []
    answer = api.verify(recommended(tiny), trial=api.Trial(tokens=8), progress=said.append)
    assert (answer.passed, answer.stored) == (True, False)
    assert "set GPU_ADVISOR_CACHE" in said[-1]
