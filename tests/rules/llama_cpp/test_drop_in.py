"""What the advice knows of the drop-in."""

import pytest

from gpu_advisor import api
from gpu_advisor.rules.llama_cpp import drop_in
from gpu_advisor.rules.llama_cpp.resolve import resolve

PRELOAD = "LD_PRELOAD=/opt/drop-in/libgpu-advisor.so"
LONG = "llama-server -m model.gguf -c 131072 -np 1 -fa on -ctk q8_0 -ctv q8_0"


def recommend(name="llama-3.1-8b", gpu="H100", *, accelerate=True, engine="llama.cpp", backend=None, **workload):
    build = api.Build(drop_in=accelerate, backend=backend)
    workload = api.Workload(**{"context": 131072, "output": 2048} | workload)
    return api.recommend(api.read_model(name), workload, api.Machine(gpu=gpu), engine=engine, build=build)


def validate(command, gpu="H100"):
    return api.validate([command], machine=api.Machine(gpu=gpu), model=api.read_model("llama-3.1-8b"))


def codes(plan):
    return {finding.code for finding in plan.findings}


def shapes_of(plan):
    return drop_in.targets(resolve(plan.model, plan.profile, plan.launch.launch()))


def test_the_cache_type_is_chosen_for_the_kernel_in_use():
    stock, fast = recommend(accelerate=False), recommend()
    assert (stock.choices.kv_dtype.value, stock.choices.split_factor.applied_by) == ("f16", "emitted-only")
    assert "LD_PRELOAD" not in stock.launch.env
    assert stock.drop_in.without_tokens_per_s == stock.speed.decode_tokens_per_s < stock.drop_in.with_tokens_per_s
    assert fast.choices.kv_dtype.value == "q8_0"
    assert "not worth so lossy" in fast.choices.kv_dtype.runners_up[-1].why
    assert fast.launch.env["LD_PRELOAD"] == "libgpu-advisor.so"
    assert fast.choices.split_factor.applied_by == "drop-in"
    assert fast.drop_in.with_tokens_per_s == fast.speed.decode_tokens_per_s > 2 * fast.drop_in.without_tokens_per_s
    assert (fast.verdict, stock.drop_in.in_use, fast.drop_in.in_use) == ("ok", False, True)


@pytest.mark.parametrize("concurrency", [1, 4])
def test_a_saved_plan_validates_to_the_same_figures(concurrency):
    plan = recommend(concurrency=concurrency, context=65536)
    again = api.validate_plan(api.Plan.model_validate_json(plan.model_dump_json()))
    assert (again.verdict, again.speed, again.drop_in) == ("ok", plan.speed, plan.drop_in)


@pytest.mark.parametrize("options", [{"engine": "vllm"}, {"backend": "vulkan"}, {"engine": "ollama"}])
def test_elsewhere_the_kernels_are_emitted_only(options):
    plan = recommend(context=8192, **options)
    assert "kernels-emitted-only" in codes(plan)
    assert plan.drop_in is None
    assert "LD_PRELOAD" not in plan.launch.env
    assert plan.choices.split_factor.applied_by != "drop-in"


def test_validate_reads_it_in_a_config():
    stock, fast = validate(LONG), validate(f"{PRELOAD} {LONG}")
    assert "drop-in-would-help" in codes(stock) - codes(fast)
    assert fast.speed.decode_tokens_per_s == stock.drop_in.with_tokens_per_s > 2 * stock.speed.decode_tokens_per_s
    assert fast.speed.prefill_tokens_per_s == stock.speed.prefill_tokens_per_s
    assert fast.verdict == "ok"
    assert not any("f16" in finding.fix for finding in fast.findings)
    assert not validate(f"LD_PRELOAD=/lib/not-libgpu-advisor.so {LONG}").drop_in.in_use


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        (f"{PRELOAD} GGML_CUDA_GRAPH_OPT=1 {LONG}", "several streams"),
        (f"{PRELOAD} llama-server -m model.gguf -c 8192 -fa off", "flash attention"),
        (f"{PRELOAD} {LONG} -ctk q5_1 -ctv q5_1", "no kernel"),
        (f"LD_PRELOAD='/my plans/drop-in/libgpu-advisor.so' {LONG}", "space"),
    ],
)
def test_a_drop_in_that_would_do_nothing_is_a_finding(command, reason):
    plan = validate(command)
    assert reason in next(finding.message for finding in plan.findings if finding.code == "drop-in-unused")
    assert plan.drop_in is None


def test_the_library_holds_each_kind_of_layer_and_card():
    ((_, shapes),) = shapes_of(recommend("gpt-oss-20b", concurrency=6, context=8192))
    assert len({(x.k_type, x.v_type, x.queries) for x in shapes}) == len(shapes) == 4 * 8
    assert all(x.sinks and x.length >= 131072 and x.batch == (6 if x.queries == 1 else 1) for x in shapes)
    mixed = shapes_of(recommend("qwen3-32b", "RTX 3090 + P40", context=40960, concurrency=3))
    assert sorted(device.gpu.arch for device, _ in mixed) == ["sm_61", "sm_86"]


def test_a_tensor_split_gets_each_cards_share_of_the_heads():
    plan = validate(f"{PRELOAD} llama-server -m model.gguf -c 8192 -fa on -sm tensor", "3x H100")
    ((_, shapes),) = shapes_of(plan)
    assert {(x.heads, x.kv_heads) for x in shapes} == {(8, 2), (12, 3)}
