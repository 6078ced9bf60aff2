"""What the advice knows of the drop-in."""

import pytest

from gpu_advisor import api
from gpu_advisor.kernels.attention.phases import launches
from gpu_advisor.kernels.attention.routes import WORKSPACE_BYTES
from gpu_advisor.rules.hardware import rates_of
from gpu_advisor.rules.launch import Build, Launch
from gpu_advisor.rules.llama_cpp import drop_in
from gpu_advisor.rules.llama_cpp.resolve import resolve
from gpu_advisor.rules.llama_cpp.speed import decode_call

PRELOAD = "LD_PRELOAD=/opt/drop-in/libgpu-advisor.so"
LONG = "llama-server -m model.gguf -c 131072 -np 1 -fa on -ctk q8_0 -ctv q8_0"


def recommend(name="llama-3.1-8b", gpu="H100", *, accelerate=True, engine="llama.cpp", backend=None, **workload):
    build = api.Build(drop_in=accelerate, backend=backend)
    workload = api.Workload(**{"context": 131072, "output": 2048} | workload)
    return api.recommend(api.read_model(name), workload, api.Machine(gpu=gpu), engine=engine, build=build)


def validate(command, gpu="H100", model="llama-3.1-8b", version=None):
    machine, build = api.Machine(gpu=gpu), api.Build(version=version)
    return api.validate([command], machine=machine, model=api.read_model(model), build=build)


def said(plan, code="drop-in-unused"):
    return next(finding for finding in plan.findings if finding.code == code)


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
    assert fast.speed.prefill_tokens_per_s > stock.speed.prefill_tokens_per_s
    assert fast.verdict == "ok"
    assert not any("f16" in finding.fix for finding in fast.findings)
    assert not validate(f"LD_PRELOAD=/lib/not-libgpu-advisor.so {LONG}").drop_in.in_use


@pytest.mark.parametrize(
    ("command", "reason", "options"),
    [
        (f"{PRELOAD} GGML_CUDA_GRAPH_OPT=1 {LONG}", "several streams", {}),
        (f"{PRELOAD} {LONG} -sm row", "several streams", {"gpu": "2x P40", "version": "b9222"}),
        (f"{PRELOAD} {LONG}", "December 2025", {"version": "b6999"}),
        (f"{PRELOAD} llama-server -m model.gguf -c 8192 -fa off", "flash attention", {}),
        (f"{PRELOAD} {LONG} -ctk q5_1 -ctv q5_1", "no kernel", {}),
        (f"{PRELOAD} {LONG} -ctk bf16 -ctv bf16", "no kernel", {}),
        (f"{PRELOAD} {LONG} -ctv f16", "no kernel", {}),
        (f"{PRELOAD} {LONG} -ngl 99", "no kernel", {"gpu": "8x H200", "model": "deepseek-v3", "version": "b7700"}),
        (f"LD_PRELOAD='/my plans/drop-in/libgpu-advisor.so' {LONG}", "space", {}),
    ],
)
def test_a_drop_in_that_would_do_nothing_is_a_finding(command, reason, options):
    plan = validate(command, **options)
    assert reason in said(plan).message
    assert plan.drop_in is None


def test_a_plan_says_why_it_leaves_the_drop_in_out():
    plan = recommend("deepseek-v3.2", "8x H200", context=8192)
    assert (plan.verdict, plan.launch.env.get("LD_PRELOAD")) == ("ok", None)
    assert "no kernel" in said(plan).message


def test_one_case_of_a_sweep_without_it_is_no_fault():
    plan = validate(f"{PRELOAD} llama-bench -m model.gguf -fa 0,1 -d 32768")
    assert said(plan).severity == "note"
    assert validate(f"{PRELOAD} llama-bench -m model.gguf -fa 1 -d 32768").drop_in.in_use


def test_a_config_with_many_slots_is_told_which_library_holds_them():
    many = f"{LONG} -np 16 --no-kv-unified"
    assert "--concurrency 16" in said(validate(many), "drop-in-would-help").fix
    assert "--concurrency 16" in said(validate(f"{PRELOAD} {many}")).message
    assert "drop-in-unused" not in codes(validate(f"{PRELOAD} {LONG} -np 4 --no-kv-unified"))


@pytest.mark.parametrize("unified", [False, True])
@pytest.mark.parametrize("slots", [1, 3, 8, 9, 16])
def test_a_call_is_priced_as_ours_only_if_a_plans_library_has_a_route_for_it(slots, unified):
    ((device, shapes),) = shapes_of(recommend(concurrency=slots, context=4096))
    config = validate(f"{PRELOAD} {LONG} -np {slots} --{'' if unified else 'no-'}kv-unified")
    server = resolve(config.model, config.profile, config.launch.launch())
    call = decode_call(server, api.Workload(context=4096, concurrency=slots).settle(4096))
    own = drop_in.routes_on(
        device, [x for x in shapes if x.queries == call.queries or (x.prefill and call.queries > 8)]
    )
    assert drop_in.seconds(server, device.gpu, rates_of(device), call)
    assert any(shape.batch >= call.streams and shape.queries >= call.queries for shape, _ in own)


@pytest.mark.parametrize(
    ("model", "card"), [("llama-3.1-8b", "H100"), ("gpt-oss-20b", "P40"), ("deepseek-v3", "8x H200")]
)
def test_the_workspace_that_a_plan_counts_is_enough_for_every_route(model, card):
    plan = recommend(model, card, concurrency=64, context=4096, speculative=3)
    ((device, shapes),) = shapes_of(plan)
    taken = list(drop_in.routes_on(device, shapes))
    assert max(launches(*route, mask_stride=2**17).workspace_bytes for route in taken) <= WORKSPACE_BYTES
    assert any(route.shape.prefill for route in taken) == (model != "deepseek-v3")
    assert (plan.choices.prefill_split_factor.applied_by == "drop-in") == (model != "deepseek-v3")


def test_a_plan_counts_the_workspace():
    stock, fast = (validate(command).memory.devices[0] for command in (LONG, f"{PRELOAD} {LONG}"))
    assert fast.total_bytes - stock.total_bytes == WORKSPACE_BYTES


def test_the_library_holds_each_kind_of_layer_and_card():
    ((_, shapes),) = shapes_of(recommend("gpt-oss-20b", concurrency=6, context=8192))
    assert len({(x.k_type, x.v_type, x.queries) for x in shapes}) == len(shapes) == 4 * (8 + 1)
    assert all(x.sinks and x.length >= 131072 and x.batch == (6 if x.queries == 1 else 1) for x in shapes)
    mixed = shapes_of(recommend("qwen3-32b", "RTX 3090 + P40", context=40960, concurrency=3))
    assert sorted(device.gpu.arch for device, _ in mixed) == ["sm_61", "sm_86"]


def test_a_tensor_split_gets_each_cards_share_of_the_heads():
    plan = validate(f"{PRELOAD} llama-server -m model.gguf -c 8192 -fa on -sm tensor", "3x H100")
    ((_, shapes),) = shapes_of(plan)
    assert {(x.heads, x.kv_heads) for x in shapes} == {(8, 2), (12, 3)}


@pytest.mark.parametrize(
    ("libraries", "preloads"),
    [
        ("libgpu-advisor.so", True),
        ("a.so:/opt/lib/libgpu-advisor.so b.so", True),
        ("old-libgpu-advisor.so", False),
        ("/libgpu-advisor.so.d/a.so libgpu-advisor.so.orig", False),
    ],
)
def test_only_the_drop_ins_own_name_is_taken_for_it(libraries, preloads):
    assert Launch.of("llama.cpp", ["llama-server"], {"LD_PRELOAD": libraries}, Build()).preloads_drop_in is preloads


@pytest.mark.parametrize(("tokens", "is_taken"), [(2048, True), (4096, False)])
def test_a_prompt_is_priced_as_ours_only_in_micro_batches_that_the_library_takes(tokens, is_taken):
    command = ["llama-server", *f"-ngl 99 -fa on -c 65536 -np 1 -b {tokens} -ub {tokens}".split()]
    known = {"model": "llama-3.1-8b", "workload": api.Workload(prompt=32768), "machine": api.Machine("H100")}
    stock, fast = (api.validate([*variables, *command], **known).speed for variables in ([], [PRELOAD]))
    assert (fast.first_token_s < stock.first_token_s) == is_taken
