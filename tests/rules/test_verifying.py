import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpu_advisor import api
from gpu_advisor.rules.assess import assess
from gpu_advisor.rules.engine import Case
from gpu_advisor.rules.engines import engine_named
from gpu_advisor.rules.verifying import findings, gate, learning, timing
from gpu_advisor.rules.verifying.figures import Boot, CardMemory, Compared


def at(token, *probabilities):
    return gate.Position(token, {number: math.log(one) for number, one in enumerate(probabilities)})


def transcript(*shifts):
    """A passage for each, of one position."""
    return [[[at(0, 0.6 - shift, 0.3)]] for shift in shifts]


def test_the_divergence_has_a_cell_for_the_other_tokens():
    assert gate.divergence([0.6, 0.3], [0.5, 0.3]) == pytest.approx(0.04008, abs=1e-5)
    assert gate.divergence([0.5, 0.4], [0.5, 0.5]) == pytest.approx(0.4 * math.log(0.8) + 0.1 * math.log(1e11))


def test_the_first_divergent_token_counts_and_none_after_it():
    reference = [at(0, 0.6, 0.3), at(0, 0.6, 0.3), at(0, 0.6, 0.3)]
    other = [at(0, 0.6, 0.3), at(1, 0.5, 0.3), at(0, 0.01, 0.01)]
    assert gate.summed([reference, reference, other]) == (2, [0, pytest.approx(0.04008, abs=1e-5)])


def test_only_the_tokens_that_all_boots_report_are_cells():
    wider, unreported = at(0, 0.6, 0.3, 0.05), gate.Position(0, {})
    assert gate.summed([[unreported, wider], [wider, at(0, 0.5, 0.3)]]) == (1, [pytest.approx(0.04008, abs=1e-5)])


def test_the_larger_floor_is_used_and_the_candidates_are_averaged():
    floors = {"boots": transcript(0, 0), "kernels": transcript(0.1, 0.1)}
    found = gate.gate(transcript(0, 0), floors, [transcript(0.1, 0.1), transcript(0, 0)])
    assert (found.floor_used, found.ratio, found.interval) == ("kernels", pytest.approx(0.5), pytest.approx((0.5, 0.5)))
    assert (found.passed, list(findings.of_gate(found))) == (True, [])


def test_a_floor_that_rests_on_one_passage_gives_no_upper_bound():
    found = gate.gate(transcript(0, 0, 0, 0), {"boots": transcript(0.1, 0, 0, 0)}, [transcript(*[0.01] * 4)])
    assert (found.passed, found.interval[1]) == (True, None)
    assert [one.uncertain for one in findings.of_gate(found)] == [True]


def test_no_positions_pass_nothing():
    assert gate.gate([[[]]], {"boots": [[[]]]}, [[[[]]]]).passed is None


@given(st.integers(16, 2**20), st.integers(0, 2**20), st.integers(1, 256), st.integers(2, 4096))
def test_a_fill_stays_inside_the_context_and_reaches_the_depth(context, depth, requests, tokens):
    fill = timing.fill_of(context, depth, requests, tokens)
    assert min(fill) >= 1
    assert min(depth, context - 8) <= sum(fill) < context


@given(st.lists(st.integers(0, 40), min_size=1, max_size=6), st.integers(1, 4))
def test_the_rate_is_that_of_the_time_in_which_all_decode(starts, tokens_per_step):
    """Each request is slow until the last has read its prompt, and then makes 50 steps a second."""
    last = max(starts)
    times = [[*range(start, last), *(last + step / 50 for step in range(30))] for start in starts]
    window = timing.window_of([[(time, tokens_per_step * n) for n, time in enumerate(own, 1)] for own in times])
    assert (window.requests, window.tokens_per_s) == (len(starts), pytest.approx(50 * tokens_per_step * len(starts)))


def test_requests_that_queue_are_not_added_up():
    window = timing.window_of([[(start + step / 10, step) for step in range(5)] for start in (0, 1, 2)])
    assert (window.requests, window.tokens_per_s) == (1, pytest.approx(10))


@pytest.mark.parametrize("name", ["vllm", "sglang"])
def test_a_pool_that_came_out_smaller_is_predicted_next_time(name):
    model, workload, engine = api.read_model("qwen3-32b"), api.Workload(context=4096), engine_named(name)
    plan = api.recommend(model, workload, api.Machine("H200"), engine=name)
    launch, profile, held = plan.launch.launch(), plan.profile, plan.memory.devices[0]
    server = engine.resolve(plan.model, profile, launch)
    case = Case(plan.model, profile, plan.workload, server, plan.memory, launch)
    tokens, unjudged = plan.memory.kv_tokens - 2000, {"predicted": None, "low": None, "high": None}
    boot = Boot.model_construct(
        memory=[CardMemory(name=held.name, index=0, observed=held.total_bytes, **unjudged)],
        kv_tokens=Compared(observed=tokens, **unjudged),
        decode_tokens_per_s=Compared(observed=None, **unjudged),
        depth=4096,
        requests_at_once=1,
        on_planned_cards=True,
    )
    device = profile.devices[0].model_copy(update={"observations": tuple(learning.observations(case, boot))})
    after = assess(plan.model, profile.model_copy(update={"devices": (device,)}), launch, workload)
    assert after.memory.kv_tokens == pytest.approx(tokens, abs=100)
