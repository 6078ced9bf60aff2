"""--log: real logs of llama-server, and the other engines' messages in the shapes that their sources give them."""

import io
import json
import os
import random
import re
import subprocess

import pytest

from gpu_advisor import api
from gpu_advisor.kernels.sizes import GIB, MIB
from gpu_advisor.readers.log import TAIL_BYTES
from gpu_advisor.rules.logs.sightings import messages
from gpu_advisor.validation.explanations import explanations
from gpu_advisor.verifying.process import free_port
from support import cli, program
from support.fixing import after, fixed, settings
from support.llama import INSTALLED, start_up_log

MODEL = "llama-3.1-8b"
LLAMA = "llama-server -m a.gguf -c 65536 -ngl 99"
VLLM = "vllm serve org/model --host ::1 --max-model-len 32768 --gpu-memory-utilization 0.9"
SGLANG = "sglang serve --model-path org/model --context-length 8192"
OLLAMA = "OLLAMA_CONTEXT_LENGTH=65536 ollama serve"
STRATA = "strata-poly --model a.gguf --serve"
DOCKER = "docker run --gpus all --shm-size 1g --memory 16g vllm/vllm-openai:v0.17.0 org/model --max-model-len 8192"

FREE = "llama_model_load_from_file_impl: using device CUDA0 (NVIDIA GeForce RTX 3090) (0000:01:00.0) - 11000 MiB free\n"
NO_CACHE = """\
ggml_backend_cuda_buffer_type_alloc_buffer: allocating 8192.00 MiB on device 0: cudaMalloc failed: out of memory
alloc_tensor_range: failed to allocate CUDA0 buffer of size 8589934592
llama_init_from_model: failed to initialize the context: failed to allocate buffer for kv cache
main: exiting due to model loading error
"""
READY = "srv          main: server is listening on http://127.0.0.1:8080\n"
TORCH = """\
(EngineCore_DP0 pid=7) ERROR 01-02 10:00:00 [core.py:9]   File "gpu_model_runner.py", line 1, in capture_model
(EngineCore_DP0 pid=7) ERROR 01-02 10:00:00 [core.py:9] torch.OutOfMemoryError: CUDA out of memory. Tried to allocate \
270.00 MiB. GPU 0 has a total capacity of 23.57 GiB of which 156.94 MiB is free. Including non-PyTorch memory, this \
process has 23.40 GiB memory in use.
(APIServer pid=1) RuntimeError: Engine core initialization failed. See root cause above.
"""
SMALL_POOL = (
    "ValueError: To serve at least one request with the model's max seq len (32768), (4.00 GiB KV cache is needed, "
    "which is larger than the available KV cache memory (2.20 GiB)."
)
BUSY = (
    "ValueError: Free memory on device cuda:0 (20.1/23.57 GiB) on startup is less than desired GPU memory utilization "
    "(0.9, 21.21 GiB)."
)
DESCRIBED = "    Last State:     Terminated\n      Reason:       OOMKilled\n      Exit Code:    137\n"
NCCL = "host:9:9 [1] NCCL WARN Error while creating shared memory segment /dev/shm/nccl-a (size 7340384)"


def checked(config, log, gpu="RTX 3090", model=MODEL, version=None):
    log = api.Log.of(log) if isinstance(log, str) else log
    machine, build = api.Machine(gpu, ram_bytes=64 * GIB), api.Build(version=version)
    return api.validate_config(api.Source("run.sh", config), machine=machine, model=model, build=build, log=log)


def logged(report):
    (finding,) = (finding for finding in report.findings if finding.logged)
    return finding


def said(report, code):
    return " ".join(finding.message for finding in report.findings if finding.code == code)


@pytest.mark.parametrize(
    ("flags", "code", "word"),
    [
        ("--ctx-szie 512", "unknown-flag", "--ctx-szie"),
        ("--draft-max 3", "unknown-flag", "--draft-max"),
        ("-np 0", "invalid-value", "-np"),
        ("-c 512 -np 300", "invalid-value", "300"),
        ("-ctk fp8", "kv-type-unsupported", "fp8"),
        ("-c 512 -ctv q8_0 -fa off", "kv-type-needs-flash-attention", "q8_0"),
        ("-c 512 --spec-type draft-mtp", "no-draft-block", "draft-mtp"),
        ("-c 512 -sm tensor", "parallel-split", "tensor"),
    ],
)
def test_the_real_servers_refusals(gguf, flags, code, word):
    model = gguf("llama --layers 2 --embd 256 --ff 512 --heads 4 --kv-heads 2 --vocab 512")
    command = f"llama-server -m {model} --host 127.0.0.1 --port {free_port()} --no-warmup {flags}"
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "timeout": 60}
    words = [program("llama-server"), *command.split()[1:], "--log-colors", "on"]
    runs = (subprocess.run(words, **options) for _ in range(20))
    # At times it ends before its log's thread has written the last lines.
    log = next(
        done.stdout for done in runs if re.search("error:|error while|failed to (create|init|load)", done.stdout)
    )
    report = checked(command, log, model=None, version=INSTALLED)
    finding = logged(report)
    assert (report.verdict, finding.code, report.quotes[finding.span].marked) == ("fails", code, word)
    assert finding.logged.text[-20:] in log.split("\n")[finding.logged.line - 1]
    fix = fixed(command, "RTX 3090", version=INSTALLED, log=log)
    assert fix.verdict != "fails"
    assert start_up_log(model, after(fix).partition("--no-warmup")[2])


def test_the_real_servers_start_is_no_failure(gguf):
    model = gguf("llama --layers 2 --embd 256 --ff 512 --heads 4 --kv-heads 2 --vocab 512")
    log = start_up_log(model, "-c 512")
    assert "and the server loading its model" in said(checked(LLAMA, log), "log-no-failure")
    assert "out-of-memory is predicted" in said(checked(LLAMA, log, "RTX 3060 12GB"), "log-disagrees")
    assert checked(LLAMA, log[: len(log) // 2]).verdict == "uncertain"


@pytest.mark.parametrize(
    ("config", "log", "code", "memory"),
    [
        (LLAMA, NO_CACHE, "out-of-memory", "gpu"),
        (LLAMA, "ggml_vulkan: Device memory allocation of size 1073741824 failed.", "out-of-memory", "gpu"),
        (
            LLAMA,
            "ggml_gallocr_reserve_n: failed to allocate Vulkan_Host buffer of size 25",
            "host-out-of-memory",
            "host",
        ),
        (LLAMA, "[8.1] Out of memory: Killed process 22 (llama-server) total-vm:41kB", "host-out-of-memory", "host"),
        (LLAMA, "[8.1] Memory cgroup out of memory: Killed process 22 (llama-server)", "memory-limit", "cgroup"),
        (LLAMA, "./run.sh: line 3:  4242 Killed                  llama-server -m a", "host-out-of-memory", "host"),
        (LLAMA, "a systemd[1]: llm.service: Failed with result 'oom-kill'.", "host-out-of-memory", "host"),
        (LLAMA, "start: couldn't bind HTTP server socket, hostname: ::, port: 8080", "port-taken", None),
        (LLAMA, "ggml.c:9: GGML_ASSERT(n > 0) failed", "log-failure", None),
        (OLLAMA, 'error="llama runner process has terminated: CUDA error: out of memory"', "out-of-memory", "gpu"),
        (
            OLLAMA,
            "Error: model requires more system memory (9.1 GiB) than is available (5.0 GiB)",
            "host-out-of-memory",
            "host",
        ),
        (VLLM, TORCH, "out-of-memory", "gpu"),
        (VLLM, SMALL_POOL, "kv-pool-too-small", "gpu"),
        (VLLM, "ValueError: No available memory for the cache blocks. Try", "out-of-memory", "gpu"),
        (VLLM, "ValueError: Bfloat16 is only supported on GPUs with compute capability", "unsupported-dtype", None),
        (
            VLLM,
            "ValueError: max_num_seqs (1024) exceeds available Mamba cache blocks (393).",
            "too-many-sequences",
            None,
        ),
        (VLLM, "Traceback (most recent call last):\n  File 'x'\nImportError: libcudart.so.12", "log-failure", None),
        (DOCKER, NCCL + "\nRuntimeError: NCCL error: unhandled system error", "shared-memory", "shared"),
        (DOCKER, DESCRIBED, "memory-limit", "cgroup"),
        (DOCKER, "Exit Code: 137\nContainer llm failed startup probe, will be restarted", "startup-too-short", None),
        (SGLANG, "ValueError: Loaded weights leave no GPU memory for the KV cache under", "out-of-memory", "gpu"),
        (
            SGLANG,
            "RuntimeError: Rank 0 scheduler died during initialization (exit code: -9).",
            "host-out-of-memory",
            "host",
        ),
        (STRATA, "strata-poly: no VRAM for the attention caches (64 MiB more)", "out-of-memory", "gpu"),
        (STRATA, "strata-poly: unknown option --kv-whole", "unknown-flag", None),
    ],
)
def test_each_kind_of_death(config, log, code, memory):
    report = checked(config, log, model="qwen3.5-35b-a3b" if config is STRATA else MODEL)
    finding = logged(report)
    assert (report.verdict, finding.code, finding.logged.memory) == ("fails", code, memory)


@pytest.mark.parametrize(
    "wrapped",
    [
        "Jan 02 10:00:00 box llama-server[812]: {}".format,
        "llm-1  | \x1b[31m{}\x1b[0m\r".format,
        "[pod/llm-5d9/llm] 2027-01-02T10:00:00.123456789Z {}".format,
        lambda line: json.dumps({"log": f"{line}\n", "stream": "stderr"}),
    ],
)
def test_the_allocation_is_named_behind_any_prefix(wrapped):
    report = checked(LLAMA, "\n".join(map(wrapped, ("loading\n" + NO_CACHE).splitlines())))
    finding = logged(report)
    assert (finding.logged.line, finding.logged.bytes, report.quotes[finding.span].marked) == (2, 8192 * MIB, "65536")
    assert "8,192 MiB on GPU 0 for the cache" in finding.message
    assert finding.logged.text.endswith("cudaMalloc failed: out of memory")


@pytest.mark.parametrize(
    "log",
    [
        "",
        "[8.1] Out of memory: Killed process 22 (chrome) total-vm:41kB",
        '"OOMKilled": false,\nExit Code:    0',
        "ggml_vulkan: Failed to allocate pinned memory (ErrorOutOfDeviceMemory)\n" + READY,
        "Application startup complete.\nTraceback (most recent call last):\nValueError: bad request",
    ],
)
def test_what_is_no_failure(log):
    report = checked(LLAMA, log)
    assert (report.verdict, bool(said(report, "log-no-failure"))) == ("ok", True)


def test_a_failure_that_the_server_came_back_from_is_still_not_ok():
    assert checked(LLAMA, NO_CACHE + READY).verdict == "degraded"
    assert checked(LLAMA, READY + "request (70000 tokens) exceeds the available context size").verdict == "degraded"
    retried = NO_CACHE.splitlines()[0] + "\ncompute buffer allocation failed, retrying without pipeline parallelism\n"
    assert logged(checked(LLAMA, retried + READY)).severity == "note"


def test_the_last_run_that_failed_counts():
    start = "build: 9222 (abc) with cc\n"
    assert logged(checked(LLAMA, f"{start}error: invalid argument: -x\n{start}{NO_CACHE}{start}")).logged.line == 4


def test_the_log_goes_to_the_server_that_wrote_it():
    service = "{image: 'ghcr.io/ggml-org/llama.cpp:server-cuda', gpus: all, command: -m a -c 65536}"
    compose = f"services:\n  chat: {service}\n  code: {service}\n"
    lines = [*(f"code-1  | {line}" for line in NO_CACHE.splitlines()), f"chat-1  | {READY}", "web-1  | panic: no"]
    chat, code = checked(compose, "\n".join(lines), "H100").servers
    assert (chat.plan.verdict, code.plan.verdict) == ("ok", "fails")
    first, second = checked(f"{VLLM} &\n{LLAMA}\n", NO_CACHE, "H200").servers
    assert [any(one.logged for one in answer.plan.findings) for answer in (first, second)] == [False, True]


def test_memory_that_another_process_held_is_named_and_sized_for():
    fix = fixed(LLAMA, "RTX 3090", MODEL, log=FREE + NO_CACHE)
    assert re.search(r"another process held 12\.\d GiB", said(fix.before, "log-disagrees"))
    (card,) = fix.after.servers[0].plan.memory.devices
    assert (fix.verdict, card.total_bytes < 11000 * MIB) == ("ok", True)
    assert not fixed(after(fix), "RTX 3090", MODEL, log=FREE + NO_CACHE).steps


@pytest.mark.parametrize(
    ("config", "log", "version", "changed"),
    [
        (LLAMA, NO_CACHE, None, "--cache-type-k"),
        (OLLAMA, FREE + NO_CACHE, None, "OLLAMA_KV_CACHE_TYPE"),
        (f"{LLAMA} --props", "error: invalid argument: --props", None, "--props"),
        (VLLM, SMALL_POOL, None, "--kv-cache-dtype"),
        (VLLM.replace("32768", "8192"), BUSY, "0.17.0", "--gpu-memory-utilization"),
        (VLLM.replace("32768", "8192"), BUSY, None, "--gpu-memory-utilization"),
        ("vllm serve org/model --host ::1 --max-model-len 8192", TORCH, None, "--gpu-memory-utilization"),
        (f"{SGLANG} --mem-fraction-static 0.85", TORCH, None, "--mem-fraction-static"),
        (DOCKER, NCCL, None, "shared memory"),
        (DOCKER, DESCRIBED, None, "the memory limit"),
    ],
)
def test_fix_uses_what_was_not_predicted(config, log, version, changed):
    assert not fixed(config, "RTX 3090", MODEL, version=version).steps
    fix = fixed(config, "RTX 3090", MODEL, version=version, log=log)
    assert (fix.before.verdict, fix.verdict, changed in settings(fix)) == ("fails", "ok", True)


def test_an_edit_that_does_not_bear_on_the_failure_does_not_clear_it():
    fix = fixed(f"{LLAMA} --tempp 1", "RTX 3090", MODEL, log="CUDA error: no kernel image is available for execution")
    assert (len(fix.steps), [left.code for left in fix.unfixed]) == (1, ["no-code-for-card"])


def test_a_log_from_before_the_last_fix_asks_for_no_more(tmp_path):
    script, log = tmp_path / "run.sh", tmp_path / "server.log"
    script.write_text(DOCKER)
    log.write_text(DESCRIBED)
    os.utime(log, (1, 1))
    arguments = ("validate", script, "--gpu", "H100", "--model", MODEL, "--log", log, "--fix", "--write")
    assert cli(*arguments).returncode == 0
    assert "written before the last --fix" in " ".join(cli(*arguments).stdout.split())
    assert script.read_text() == DOCKER.replace("16g", "32g")


def test_another_version_is_pointed_out():
    assert "--engine-version 0.17.1" in said(checked(VLLM, f"vLLM API server version 0.17.1\n{BUSY}"), "log-disagrees")


@pytest.mark.parametrize(
    "log",
    [
        "error: invalid argument: swordfish",
        "vllm: error: unrecognized arguments: --api-keys swordfish",
        "run.sh: line 1: 7 Killed      HF_TOKEN=swordfish llama-server --api-key swordfish",
        "error loading model: cannot fetch https://me:swordfish@example.com/a.gguf?token=swordfish",
        "CUDA error: out of memory, for the client with the key opensesame",
    ],
)
def test_secrets_in_a_log_are_not_printed(log):
    report = checked(f"{LLAMA} --api-key opensesame", log)
    assert logged(report)
    assert not re.search("swordfish|opensesame", report.summary_json())


@pytest.mark.parametrize("seekable", [True, False])
def test_a_large_log_is_read_by_its_tail(seekable):
    filler = b"slot update_slots: all slots are idle\n" * (2 * TAIL_BYTES // 38)
    stream = io.BytesIO(b"error: invalid argument: -x\n" + filler + NO_CACHE.encode())
    stream.seekable = lambda: seekable
    finding = logged(checked(LLAMA, api.Log.read(stream, "big.log")))
    assert (finding.code, finding.logged.line) == ("out-of-memory", -4)


def test_a_log_that_powershell_saved():
    assert logged(checked(LLAMA, api.Log.read(io.BytesIO(NO_CACHE.encode("utf-16")), "a.log"))).logged.line == 1


def test_mutated_logs_raise_nothing():
    for seed in range(60):
        rng = random.Random(seed)
        log = rng.choice([FREE + NO_CACHE, TORCH, SMALL_POOL, BUSY, DESCRIBED])
        log = re.sub(r"[\d.]+", lambda found, rng=rng: rng.choice([found[0]] * 3 + ["0", ".", "9" * 15, "1.2.3"]), log)
        report = checked(rng.choice([LLAMA, VLLM, SGLANG, OLLAMA]), log)
        assert said(report, "log-no-failure") or report.verdict == "fails"


def test_every_row_of_the_table_is_well_formed():
    known = explanations()
    for row in messages():
        assert row.code in known
        for pattern in row.patterns:
            groups = dict.fromkeys(re.compile(pattern).groupindex, "1")
            texts = (row.says, row.fix, row.gives_up, *row.blames, *(text for one in row.sets for text in one.values()))
            assert all(text.format_map(groups) is not None for text in texts)


def test_of_an_unknown_failure_the_exception_is_quoted():
    log = "Scheduler hit an exception: Traceback (most recent call last):\n  x\nKeyError: 'a'\nReceived sigquit"
    assert logged(checked(SGLANG, log)).logged.text == "KeyError: 'a'"
