"""An emitted kernel builds and proves itself with no Python."""

import json
import subprocess

import pytest

from gpu_advisor import api
from gpu_advisor.commands.kernels import FAMILIES
from gpu_advisor.probes import catalog
from gpu_advisor.probes.discovery import blank_device
from gpu_advisor.writers.kernel import standalone_files
from gpu_advisor.writers.saving import write_files
from support import cli, open_runtime, program

CASES = [
    ("1,8,2,128,4096,1", "q8_0"),
    ("2,6,2,64,4096,3+page=16+mask+window=200+sinks+soft-cap", "fp8/q4_0"),
    ("1,4,1,576,4096,2+latent=512+strided+non-causal", "bf16"),
]


PROMPTS = [("1,4,2,64,4096,70+mask+sinks", "q8_0"), ("1,64,64,32,512,512+page=16", "bf16"), ("H+causal+f32", "q4_0")]


def make_test(folder):
    return subprocess.run([program("make"), "-s", "-C", folder, "test"], capture_output=True, text=True)


def build_for_opencl(folder, family, shape, kind):
    gpu = open_runtime("opencl", cpu=True).gpu
    if subprocess.run(
        [program("c++"), "-E", "-include", "CL/cl.h", "-xc++", "/dev/null"], capture_output=True
    ).returncode:
        pytest.skip("OpenCL's headers are not installed")
    device = blank_device(gpu, None).model_copy(update={"rates": catalog.lookup("P40").rates()})
    write_files(folder, standalone_files(device, FAMILIES[family].parse(shape, [kind])[0]), force=False)
    done = make_test(folder)
    assert (done.returncode, done.stdout[:3]) == (0, "ok:"), done.stdout + done.stderr
    assert subprocess.run([program("cc"), "-std=c99", "-fsyntax-only", "-xc", folder / f"{family}.h"]).returncode == 0


def test_the_leapquant_folder_lives_a_life_and_its_self_test_can_fail(tmp_path):
    build_for_opencl(tmp_path, "leapquant", "1,2,1,3+window=16", "f16")
    launcher = tmp_path / "launch.cpp"  # a rejected draft's row would stay in the convolution
    launcher.write_text(launcher.read_text().replace("p->accepted, p->rows.data", "layer->slots, p->rows.data"))
    done = make_test(tmp_path)
    assert (done.returncode != 0, "WRONG: the error of the worst fused step" in done.stdout) == (True, True)


def test_the_topk_folder_builds_and_its_self_test_can_fail(tmp_path):
    build_for_opencl(tmp_path, "topk", "1,500,100", "f32")
    kernel = tmp_path / "topk.cl"  # minus zero would lose to zero
    kernel.write_text(kernel.read_text().replace("SIGN - size", "SIGN - size - 1"))
    assert [line.split()[-2] for line in make_test(tmp_path).stdout.splitlines() if "WRONG" in line] == ["zero"]


@pytest.mark.gpu
@pytest.mark.parametrize(("backend", "compiler"), [("cuda", "nvcc"), ("hip", "hipcc"), ("opencl", "c++")])
@pytest.mark.parametrize("shape", ["1,16k,2k", "256,3000,512", "256,100000,2k"])
def test_a_topk_folder_passes_on_its_card(tmp_path, backend, compiler, shape):
    open_runtime(backend), program(compiler)
    cli("kernels", "emit", "--family", "topk", "--backend", backend, "--shape", shape, "--out", tmp_path)
    done = make_test(tmp_path)
    assert (done.returncode, done.stdout[:3]) == (0, "ok:"), done.stdout + done.stderr


@pytest.mark.parametrize(("shape", "kind"), CASES)
def test_the_opencl_folder_builds_and_its_self_test_can_fail(tmp_path, shape, kind):
    build_for_opencl(tmp_path, "decode", shape, kind)
    if (shape, kind) == CASES[0]:
        kernel = tmp_path / "decode.cl"
        kernel.write_text(kernel.read_text().replace("#define LOG2_E 1.44", "#define LOG2_E 1.45"))
        assert make_test(tmp_path).stdout.startswith("WRONG")


@pytest.mark.parametrize(("shape", "kind"), PROMPTS[:1])
def test_the_prefill_folder_builds_and_refuses_too_small_a_workspace(tmp_path, shape, kind):
    build_for_opencl(tmp_path, "prefill", shape, kind)
    test = tmp_path / "self_test.cpp"
    test.write_text(
        test.read_text().replace("  if (room) call.workspace =", "  call.workspace_bytes--, call.workspace =")
    )
    assert make_test(tmp_path).stdout.startswith("prefill_launch failed")


def test_a_catalog_card_gets_the_rules_choice(tmp_path):
    done = cli("kernels", "emit", "--gpu", "P40", "--shape", "C+page=16", "--type", "Q8_0", "--out", tmp_path)
    assert done.returncode == 0
    again = cli(
        "kernels", "emit", "--gpu", "P40", "--shape", "C+page=16", "--type", "q8_0", "--out", tmp_path, "--json"
    )
    assert json.loads(again.stdout)["files"] == done.stdout.splitlines()
    record = json.loads((tmp_path / "tuning.json").read_text())
    assert (record["config"]["variant"], record["shape"]["page"], record["checked_on_card"]) == ("dp4a", 16, False)
    assert "-arch=sm_61" in (tmp_path / "Makefile").read_text()


@pytest.mark.parametrize(
    ("shape", "cause"), [("C+paged", "+page=N"), ("1,8,2,128", "BATCH"), ("A+latent=999", "latent")]
)
def test_a_bad_shape_is_refused(tmp_path, shape, cause):
    done = cli("kernels", "emit", "--gpu", "P40", "--shape", shape, "--out", tmp_path)
    assert (done.returncode, cause in done.stderr) == (2, True)


@pytest.mark.gpu
@pytest.mark.parametrize(("backend", "compiler"), [("cuda", "nvcc"), ("hip", "hipcc")])
@pytest.mark.parametrize(("shape", "kind"), CASES + PROMPTS)
def test_a_tuned_folder_passes_on_its_card(tmp_path, backend, compiler, shape, kind):
    open_runtime(backend), program(compiler)
    family = "prefill" if (shape, kind) in PROMPTS else "decode"
    cli(
        "kernels", "emit", "--family", family, "--backend", backend, "--shape", shape, "--type", kind, "--out", tmp_path
    )
    assert json.loads((tmp_path / "tuning.json").read_text())["checked_on_card"]
    done = make_test(tmp_path)
    assert (done.returncode, done.stdout[:3]) == (0, "ok:"), done.stderr


@pytest.mark.gpu
@pytest.mark.parametrize(("backend", "compiler"), [("cuda", "nvcc"), ("hip", "hipcc"), ("opencl", "c++")])
@pytest.mark.parametrize(
    ("shape", "kind"), [("1,12,4,3", "f16"), ("1,48,16,1+window=8", "bf16"), ("1,3,3,8+window=64+rank=8", "f16")]
)
def test_a_leapquant_folder_passes_on_its_card(tmp_path, backend, compiler, shape, kind):
    device, _ = blank_device(open_runtime(backend).gpu, None), program(compiler)
    write_files(tmp_path, standalone_files(device, FAMILIES["leapquant"].parse(shape, [kind])[0]), force=False)
    done = make_test(tmp_path)
    assert (done.returncode, done.stdout[:3]) == (0, "ok:"), done.stdout + done.stderr


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
@pytest.mark.parametrize(("card", "context", "kind"), [("H100", 8192, "bf16"), ("RTX 4090", 65536, "fp8")])
def test_a_paged_engines_kernel_reads_the_plans_cache(tmp_path, engine, card, context, kind):
    plan = api.recommend(
        api.read_model("llama-3.1-8b"), api.Workload(context=context), api.Machine(card), engine=engine
    )
    api.write_plan(plan, tmp_path)
    (record,) = tmp_path.glob("kernels/*/tuning.json")
    shape = json.loads(record.read_text())["shape"]
    assert (shape["k_type"], shape["v_type"], shape["page"]) == (kind, kind, plan.memory.block_size)
    assert plan.choices.split_factor.value >= 1
    (record,) = tmp_path.glob("kernels/*/prefill/tuning.json")
    prompt = json.loads(record.read_text())
    assert prompt["shape"] == shape | {
        "prefill": True,
        "batch": 1,
        "io_type": "bf16",
        "queries": prompt["shape"]["queries"],
    }
    assert prompt["config"]["splits"] == plan.choices.prefill_split_factor.value
