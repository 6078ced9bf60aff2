"""The command itself, as a process."""

import json
import subprocess
import sys

import pytest

from support import cli, open_runtime

NO_CARDS = {"CUDA_VISIBLE_DEVICES": "", "ROCR_VISIBLE_DEVICES": "", "OCL_ICD_VENDORS": "/nonexistent"}


def test_recommend_prints_the_contract_and_writes_a_plan_that_validates(gguf, tmp_path):
    done = cli(
        "recommend", gguf("llama"), "--gpu", "2x P100", "--context", "128k", "--out", "plan", "--json", cwd=tmp_path
    )
    plan = json.loads(done.stdout)
    assert (done.returncode, plan["schema"], plan["verdict"], plan["memory"]["kv_tokens"]) == (0, 1, "ok", 131072)
    assert plan["launch"]["argv"][0] == "llama-server"
    assert {name: (choice["value"], choice["applied_by"]) for name, choice in plan["choices"].items()} == {
        "kv_dtype": ("f16", "flag"),
        "block_size": (None, None),
        "leapquant_window": (None, None),
        "topk_width": (None, None),
        "split_factor": (28, "emitted-only"),
        "prefill_split_factor": (4, "emitted-only"),
    }
    parts = ("weights", "kv", "recurrent", "compute", "overhead")
    assert all(d["total_bytes"] == sum(d[f"{part}_bytes"] for part in parts) for d in plan["memory"]["devices"])
    assert plan["speed"]["low"] < plan["speed"]["decode_tokens_per_s"] < plan["speed"]["high"]
    assert [path.name for path in tmp_path.iterdir()] == ["plan"]

    again = json.loads(cli("validate", tmp_path / "plan/plan.json", "--json").stdout)
    assert "choices" not in again
    assert [again[key] for key in ("launch", "memory", "speed")] == [plan[key] for key in ("launch", "memory", "speed")]
    assert cli("validate", tmp_path / "plan/plan.json", "--gpu", "P100").returncode == 1


@pytest.mark.parametrize(
    ("flags", "status", "strict_status"), [("-c 8192", 0, 0), ("-c 32k", 0, 1), ("-ctk fp8", 1, 1)]
)
def test_exit_status(gguf, flags, status, strict_status):
    command = ["--gpu", "H100", "--", "llama-server", "-m", gguf("llama"), *flags.split()]
    assert [cli("validate", *extra, *command).returncode for extra in ([], ["--strict"])] == [status, strict_status]


def test_a_plan_that_fails_is_not_written(tmp_path):
    done = cli("recommend", "llama-3.1-70b", "--gpu", "P100", "--out", tmp_path / "plan")
    assert (done.returncode, list(tmp_path.iterdir())) == (1, [])
    assert "these would fit" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("recommend llama-3.1-8b", "--gpu"),
        ("probe", "--gpu"),
        ("probe --backend cuda", "cuda|CUDA"),
        ("probe --backend hip", "hip|HIP"),
        ("kernels bench", "GPU|CUDA|HIP"),
        ("kernels bench --shape 1,2", "BATCH"),
        ("recommend lama-3.1-8b --gpu H100", "llama-3.1-8b"),
        ("recommend llama-3.1-8b --gpu H100 --context lots", "32k"),
        ("recommend llama-3.1-8b --gpu H100 --concurrency 0", "--concurrency"),
        ("recommend llama-3.1-8b --gpu H100 --engine other", "llama.cpp"),
        ("recommend llama-3.1-8b --gpu H100 --engine-version soon", "b9222"),
        ("recommend llama-3.1-8b --gpu H100 --engine-targets pascal", "sm_75"),
        ("recommend llama-3.1-8b --gpu H100 --engine Llama-CPP --nodes 2", "one machine"),
        ("recommend llama-3.1-8b --gpu H100 --nodes 0", "--nodes"),
        ("recommend llama-3.1-8b --gpu H100 --engine ollama --api-key-file keys", "no API key"),
        ("validate --gpu H100 --engine sglang -- vllm serve m", "not sglang"),
        ("recommend llama-3.1-8b --profile missing.json", "missing.json"),
        ("validate --gpu H100 -- python serve.py", "llama-server"),
        ("validate --gpu H100 -- llama-server -c 512", "--model"),
        ("explain out-of-memry", "out-of-memory"),
    ],
)
def test_a_fault_is_one_short_message(arguments, cause):
    done = cli(*arguments.split(), env=NO_CARDS)
    (message,) = [line for line in done.stderr.splitlines() if not line.startswith("measuring")]
    assert (done.returncode, done.stdout) == (2, "")
    assert any(word in message for word in cause.split("|"))
    assert len(message) < 300


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "damaged"), ('{"format": 1, "dev', "damaged"), ("[]", "not a profile"), ('{"format": 2}', "newer")],
)
def test_a_damaged_profile_is_named_with_the_way_out(tmp_path, text, cause):
    (path := tmp_path / "box.json").write_text(text)
    done = cli("recommend", "llama-3.1-8b", "--profile", path)
    assert done.returncode == 2
    assert all(word in done.stderr for word in ("box.json", cause, "gpu-advisor probe"))


def test_a_missing_extra_is_named_with_its_install_command():
    hide = "import sys; sys.modules['pyopencl'] = None; from gpu_advisor.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-P", "-c", hide, "probe", "--backend", "opencl"], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "[opencl] extra with `pip install 'pyopencl>=" in done.stderr


@pytest.mark.parametrize(
    "words",
    [
        "llama-server --api-key hunter2",
        "llama-server --api-key=hunter2",
        "llama-server --api_key hunter2",
        "llama-server --apikey hunter2",
        "llama-server -hft hunter2",
        "vllm serve m --api-key first hunter2 --port 80",
        "vllm serve m --hf-token --api-key hunter2",
        "python3 -m sglang.launch_server --admin-api-key hunter2",
        "OLLAMA_API_KEY=hunter2 ollama serve",
        "HF_TOKEN=hunter2 llama-server",
        "LLAMA_API_KEY=hunter2 llama-server",
        "llama-server -mu https://me:hunter2@example.org/m.gguf",
        "llama-server -mu https://example.org/m.gguf?token=hunter2",
    ],
)
def test_secrets_are_never_printed(words):
    done = cli("validate", "--gpu", "H100", "--model", "llama-3.1-8b", "--json", "--", *words.split())
    assert "[secret]" in done.stdout
    assert "hunter2" not in done.stdout + done.stderr


def test_advice_for_a_catalog_card_loads_no_heavy_library():
    script = (
        "import sys; from gpu_advisor import api;"
        "api.recommend(api.read_model('qwen3-32b'), machine=api.Machine('H100'));"
        "heavy = {'numpy', 'jinja2', 'cuda.bindings', 'hip', 'pyopencl', 'psutil', 'gpu_advisor.rules.vllm'};"
        "print(*heavy & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-P", "-c", script], text=True) == "\n"


def test_the_recommend_command_loads_nothing_that_validates_or_verifies():
    script = (
        "import atexit, sys; from gpu_advisor.cli import main;"
        "unneeded = {f'gpu_advisor.{name}' for name in ('fix', 'validation.validator', 'verification')};"
        "atexit.register(lambda: print(*unneeded & sys.modules.keys(), file=sys.stderr)); main()"
    )
    command = [sys.executable, "-P", "-c", script, "recommend", "qwen3-32b", "--gpu", "H100"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stderr == "\n"


def test_kernels_check_runs_on_the_cpu():
    open_runtime("opencl", cpu=True)
    done = cli("kernels", "check", "--backend", "opencl", "--shape", "1,4,2,64,300,2", "--type", "q8_0/q4_0", "--json")
    (case,) = json.loads(done.stdout)["cases"]
    assert (done.returncode, case["passed"], case["shape"]["v_type"]) == (0, True, "q4_0")


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["cuda", "hip", "opencl"])
def test_the_main_job_on_a_real_card(gguf, tmp_path, backend):
    open_runtime(backend)
    command = ["recommend", gguf("llama"), "--context", "16k", "--backend", backend, "--out", tmp_path, "--json"]
    first, second = cli(*command), cli(*command)
    assert json.loads(first.stdout)["choices"]["split_factor"]["basis"] == "measured"
    assert "measuring" not in second.stderr
    (record,) = tmp_path.glob("kernels/*/tuning.json")
    assert json.loads(record.read_text())["checked_on_card"]

    (case,) = json.loads(
        cli("kernels", "bench", "--shape", "A", "--type", "f16", "--backend", backend, "--json").stdout
    )["cases"]
    assert all(entry["difference"] < 0.02 for entry in case["kernels"] + case["peers"])
