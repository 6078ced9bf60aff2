import pytest

from gpu_advisor import api
from gpu_advisor.rules.curves import speed_curves
from gpu_advisor.rules.engine import Goal
from support.advice import recommend


def curves_of(plan):
    goal = Goal(plan.model, plan.profile, plan.workload, plan.launch.build, plan.deployment)
    return {one.kv_type: one for one in speed_curves(goal, plan.choices.kv_dtype.value, plan.launch.launch())}


@pytest.mark.parametrize(
    ("model", "gpu", "options"),
    [
        ("llama-3.1-8b", "P100", {"context": 65536, "depth": 5000}),
        ("gpt-oss-120b", "RTX 3090", {"ram": 128 << 30}),
        ("gemma-3-27b", "2x RTX 3090", {"engine": "ollama", "context": 32768}),
        ("qwen3-32b", "2x H100", {"engine": "vllm", "context": 32768, "concurrency": 16}),
        ("deepseek-v3", "16x H100", {"engine": "sglang"}),
        ("qwen3.5-35b-a3b", "4x V620", {"engine": "vllm-rdna", "context": 32768}),
        ("qwen3.5-35b-a3b", "RTX 4090", {"engine": "strata"}),
    ],
)
def test_the_curves_agree_with_the_plan_its_runners_up_and_validate(model, gpu, options):
    plan = recommend(model, gpu, **options)
    curves, choice, depth = curves_of(plan), plan.choices.kv_dtype, plan.workload.depth
    own = curves[choice.value].speeds
    assert (own[depth], min(own), max(own)) == (plan.speed, 0, plan.workload.context)
    for other in (other for other in choice.runners_up if other.decode_tokens_per_s):
        assert curves[other.value].speeds[depth].decode_tokens_per_s == pytest.approx(other.decode_tokens_per_s)
    middle = plan.workload.context // 2
    assert api.validate_plan(plan, api.Workload(depth=middle)).speed == own[middle]


def test_a_type_that_is_too_large_is_followed_as_far_as_it_fits():
    plan = recommend("qwen3-32b", "RTX 3090", context=32768)
    curve = curves_of(plan)["f16"]
    assert 0 < curve.context == max(curve.speeds) < 32768
    assert recommend("qwen3-32b", "RTX 3090", context=curve.context).choices.kv_dtype.value == "f16"
