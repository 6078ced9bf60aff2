"""What a container withholds from a server, and who can reach it."""

import pytest

from gpu_advisor import api
from gpu_advisor.kernels.sizes import GIB
from support.fixing import after
from support.paged import codes, model

VLLM, SGLANG = "vllm/vllm-openai:v0.33.0", "lmsysorg/sglang:v0.5.23"
LLAMA = "ghcr.io/ggml-org/llama.cpp:server-cuda"
RUN = "docker run --gpus all"
POD = """\
apiVersion: v1
kind: Pod
metadata:
  name: chat
spec:
  containers:
    - name: server
      image: vllm/vllm-openai:v0.33.0
      args: [m, --tensor-parallel-size, "{tensor}"]
      resources:
        limits:
          nvidia.com/gpu: {gpus}
          memory: {memory}
      livenessProbe:
        httpGet: {{path: /health, port: 8000}}
        initialDelaySeconds: {delay}
        periodSeconds: 5
"""


def run(function, text, gpu="2x H100", name="run.sh"):
    weights = model("llama-3.1-8b", *["q4_k_m"] * ("llama.cpp" in text or "ollama" in text or "llama-server" in text))
    return function(api.Source(name, text + "\n"), None, api.Machine(gpu, ram_bytes=256 * GIB), model=weights)


def plan_of(text, **options):
    return run(api.validate_config, text, **options).servers[0].plan


def underlined(text, plan, code):
    span = next(found.span for found in plan.findings if found.code == code)
    return text.splitlines()[span.line - 1][span.column - 1 :][: span.length]


@pytest.mark.parametrize(
    ("text", "verdict", "code", "word"),
    [
        (f"docker run {VLLM} m", "fails", "container-no-gpu", ""),
        (f"docker run {LLAMA} -m m.gguf -c 4096", "degraded", "container-no-gpu", ""),
        (f"docker run --gpus 1 --ipc host {VLLM} m -tp 2", "fails", "parallel-split", "2"),
        (f"docker run --gpus 2 {VLLM} m", "degraded", "container-gpus-idle", "2"),
        (f"docker run --gpus 4 --ipc host {VLLM} m -tp 2", "fails", "container-gpus-missing", "4"),
        (f"{RUN} {VLLM} m -tp 2", "fails", "shared-memory", ""),
        (f"{RUN} --shm-size 128m vllm/vllm-openai:v0.20.0 m -tp 2", "degraded", "shared-memory", "128m"),
        (f"{RUN} {SGLANG} sglang serve m --tp 2", "degraded", "shared-memory", ""),
        (f"{RUN} --memory 1g {VLLM} m", "fails", "memory-limit", "1g"),
        (f"{RUN} --memory 3g {VLLM} m", "uncertain", "memory-limit", "3g"),
        (f"{RUN} {VLLM} vllm serve m", "fails", "entry-point-repeated", "vllm"),
        (f"{RUN} {VLLM} serve m", "fails", "entry-point-repeated", "serve"),
        (f"{RUN} {LLAMA} llama-server -m m.gguf -c 4096", "fails", "entry-point-repeated", "llama-server"),
        (f"{RUN} -p 30000:30000 {SGLANG} sglang serve m", "degraded", "bound-to-loopback", ""),
        (f"{RUN} -p 80:8000 {VLLM} m --host localhost", "degraded", "bound-to-loopback", "localhost"),
        (f"{RUN} -p 80:8080 {VLLM} m", "degraded", "port-not-published", "80:8080"),
        (f"{RUN} -p 80:8080 {LLAMA} -m m.gguf -c 4096 --port 80", "degraded", "port-not-published", "80"),
        (f"{RUN} --health-cmd 'curl -f localhost:8000/health' {VLLM} m", "degraded", "startup-too-short", ""),
    ],
)
def test_each_fault_is_found_and_fixed(text, verdict, code, word):
    plan = plan_of(text)
    assert (plan.verdict, codes(plan)) == (verdict, {code})
    assert word in underlined(text, plan, code)
    assert verdict == "uncertain" or plan_of(after(run(api.fix, text), text)).verdict == "ok"


@pytest.mark.parametrize(
    "text",
    [
        f"{RUN} -p 8000:8000 {VLLM} m",
        f"{RUN} --ipc host -p 8000-8010:8000-8010 {VLLM} m -tp 2 --port 8005",
        f"{RUN} --shm-size 1g --memory 16g --entrypoint '' {VLLM} vllm serve m -tp 2",
        f"{RUN} --network host {SGLANG} sglang serve m",
        f'docker run --gpus "$G" --shm-size "$S" --memory "$M" -p "$P:$P" {VLLM} m -tp 2',
    ],
)
def test_sound_containers_pass(text):
    assert plan_of(text).verdict == "ok"


def test_an_image_for_another_makers_cards_is_the_only_error():
    text = f"docker run --device /dev/kfd --device /dev/dri {VLLM} m"
    plan = plan_of(text, gpu="MI300X")
    assert (codes(plan), underlined(text, plan, "image-for-other-gpu")) == ({"image-for-other-gpu"}, VLLM)


@pytest.mark.parametrize(
    ("settings", "verdict", "found"),
    [
        ({}, "ok", set()),
        ({"delay": 5}, "fails", {"startup-too-short"}),
        ({"delay": 60}, "uncertain", {"startup-too-short"}),
        ({"memory": "1Gi"}, "fails", {"memory-limit"}),
        ({"tensor": 2}, "fails", {"parallel-split", "shared-memory"}),
    ],
)
def test_a_pod(settings, verdict, found):
    text = POD.format(**{"tensor": 1, "gpus": 1, "memory": "16Gi", "delay": 600} | settings)
    plan = plan_of(text, name="pod.yaml")
    assert (plan.verdict, codes(plan)) == (verdict, found)


@pytest.mark.parametrize(
    ("text", "severity"),
    [
        ("vllm serve m --host 0.0.0.0", "warning"),
        ("sglang serve m --host 192.168.1.5", "warning"),
        ("llama-server -m m.gguf --host 0.0.0.0", "warning"),
        ("vllm serve m --host :: --api-key ''", "warning"),
        (f"{RUN} -p 8000:8000 {VLLM} m --host 0.0.0.0", "note"),
        ("vllm serve m", "warning"),
        (f"{RUN} -p 127.0.0.1:8000:8000 {VLLM} m", None),
        ("VLLM_API_KEY=hunter2 vllm serve m --host 0.0.0.0", None),
        ("vllm serve m --host ::1", None),
        ("sglang serve m", None),
    ],
)
def test_open_to_the_network(text, severity):
    found = [each.severity for each in plan_of(text).findings if each.code == "open-to-network"]
    assert found == [severity] * bool(severity)


@pytest.mark.parametrize(
    ("text", "severity"),
    [
        ("{on} python -m flare.export m\n{serve}", "warning"),
        ("python export_kernels.py\n{on} {serve}", "warning"),
        ("export {on}\n./build.sh\nunset FLARE_CANDIDATE_MERGE_FUSED\n{serve}", "warning"),
        ("export {on}\nflare export m\n{serve}", None),
        ("FLARE_CANDIDATE_MERGE_FUSED=0 flare export m\n{serve}", None),
        ("{on} {serve}", "note"),
    ],
)
def test_the_fused_merge_must_be_exported_as_it_is_served(text, severity):
    plan = plan_of(text.format(on="FLARE_CANDIDATE_MERGE_FUSED=1", serve="vllm serve m"))
    assert [each.severity for each in plan.findings if each.code == "export-mismatch"] == [severity] * bool(severity)
