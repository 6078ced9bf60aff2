"""The candidate merge through the `kernels` commands, in a plan, and as a PyTorch op."""

import json
import re
import subprocess

import numpy as np
import pytest

from gpu_advisor import api
from gpu_advisor.commands import kernel_topk
from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.kernels.topk import reference
from gpu_advisor.kernels.topk.shape import TopKShape
from gpu_advisor.writers.plan_text import plan_text
from support import cli, open_runtime, program

ON_OPENCL = "--family", "topk", "--backend", "opencl", "--json"


def defined(header):
    return {name.lower(): int(value) for name, value in re.findall(r"#define TOPK_(\w+) (\d+)", header.read_text())}


@pytest.mark.parametrize(("card", "parts", "suffix"), [("H100", 8, "cu"), ("RTX 4090", 1, "cu"), ("V620", 1, "hip")])
def test_a_shape_reaches_the_emitted_header(tmp_path, card, parts, suffix):
    done = cli("kernels", "emit", "--gpu", card, "--family", "topk", "--shape", "4,12k,1k", "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    assert (
        defined(tmp_path / "topk.h").items() >= {"width": 12288, "k": 1024, "most_width": 16384, "parts": parts}.items()
    )
    assert "topk_select" in (tmp_path / f"topk.{suffix}").read_text()


@pytest.mark.parametrize(
    ("shape", "kind", "cause"),
    [
        ("C", "f32", "ROWS,WIDTH,K"),
        ("1,256k,2k", "f32", "from 1 to 131,072"),
        ("1,16k,2k+valid=17k", "f32", "at most the width"),
        ("1,16k,2k+tied+equal", "f32", "one kind of score"),
        ("1,16k,2k", "f16", "in f32"),
    ],
)
def test_a_bad_shape_is_refused(shape, kind, cause):
    with pytest.raises(AdvisorError, match=cause):
        kernel_topk.FAMILY.cases([shape], [kind])


def test_every_kind_of_score_that_a_shape_names_exists():
    assert {*re.findall(r"\+(\w+) ", kernel_topk.FAMILY.form)} < reference.SCORES.keys()


def test_check_counts_wrong_ids_and_bench_sets_one_launch_beside_five():
    open_runtime("opencl", cpu=True)
    (case,) = json.loads(cli("kernels", "check", *ON_OPENCL, "--shape", "7,501,64").stdout)["cases"]
    assert (case["passed"], list(case["wrong_ids"].values())) == (True, [0, 0])
    (case,) = json.loads(cli("kernels", "bench", *ON_OPENCL, "--shape", "2,512,64+valid=300+tied").stdout)["cases"]
    one, five = case["kernels"]
    assert (case["valid"], case["scores"], one["name"], five["speedup"]) == (300, "tied", "one launch", 1)
    assert one["speedup"] == pytest.approx(five["microseconds"] / one["microseconds"])


def planned(model, cards, engine, **workload):
    return api.recommend(api.read_model(model), api.Workload(**workload), api.Machine(cards), engine=engine)


def test_a_plan_for_sparse_attention_has_the_kernel_and_flares_environment(tmp_path):
    plan = planned("deepseek-v3.2", "8x H200", "vllm", context=32768, concurrency=4)
    api.write_plan(plan, tmp_path)
    choice, (header,) = plan.choices.topk_width, tmp_path.glob("kernels/*/topk/topk.h")
    assert (choice.value, choice.applied_by) == (8 * 2048, "emitted-only")
    assert defined(header).items() >= {"width": choice.value, "k": 2048}.items()
    assert "FLARE_CANDIDATE_MERGE_FUSED=1" in plan_text(plan)
    assert "FLARE" not in (tmp_path / "run.sh").read_text()  # vLLM reads none of it
    command = [program("bash"), "-c", "set -a; . ./flare.env; env"]
    variables = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert dict(re.findall(r"^(FLARE_\w+)=(.*)", variables, re.MULTILINE)) == plan.summary()["flare_env"]


def test_a_lone_rank_picks_from_its_own_compressed_keys():
    plan = planned("qwen3.8-flash-next", "8x H100", "llama.cpp", context=65536)
    assert plan.choices.topk_width.value == 65536 // 4
    assert "picks 512 keys" in plan.choices.topk_width.why


def test_a_plan_for_dense_attention_has_neither(tmp_path):
    plan = planned("llama-3.1-8b", "H100", "vllm", context=8192)
    assert (plan.choices.topk_width.value, plan.flare_env) == (None, {})
    assert not [path for path in api.write_plan(plan, tmp_path) if "topk" in path.name or "flare" in path.name]


def test_the_op_knows_its_result_and_refuses_what_it_would_misread():
    torch = pytest.importorskip("torch")
    from gpu_advisor import ops
    from gpu_advisor.kernels.pytorch.topk import describe

    pairs = torch.zeros(3, 100, 2)
    out = ops.topk_select(pairs.to("meta"), 16)
    assert (out.shape, out.dtype, describe(pairs, 16)) == ((3, 16), torch.int32, TopKShape(3, 100, 16))
    for misread in (pairs[:, :50], pairs.half(), pairs[0], pairs.view(3, 50, 4)):
        with pytest.raises(AdvisorError, match="contiguous float32"):
            describe(misread, 16)


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [TopKShape(3, 16384), TopKShape(300, 5001, 512)], ids=str)
def test_the_op_runs_eagerly_traced_and_in_a_graph(shape):
    torch = pytest.importorskip("torch")
    from gpu_advisor import ops

    if not torch.cuda.is_available():
        pytest.skip("PyTorch sees no GPU")
    random = np.random.default_rng(0)
    first, second = (reference.random_pairs(random, shape, valid, "rounded") for valid in (shape.width, 3000))
    pairs = torch.from_numpy(first).cuda().view(torch.float32)
    traced = torch.compile(lambda x: ops.topk_select(x, shape.k), backend="aot_eager", fullgraph=True)
    for out in (ops.topk_select(pairs, shape.k), traced(pairs)):
        assert np.array_equal(out.cpu(), reference.select(first, shape.k))
    assert ops.topk_select(pairs[:0], shape.k).shape == (0, shape.k)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = ops.topk_select(pairs, shape.k)
    pairs.view(torch.int32).copy_(torch.from_numpy(second))
    graph.replay()
    assert np.array_equal(out.cpu(), reference.select(second, shape.k))
