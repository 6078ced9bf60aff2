"""Advice for this machine, with a catalog card standing in for the probes."""

import subprocess
import sys

import pytest

from gpu_advisor import api
from gpu_advisor.kernels.sizes import GIB
from gpu_advisor.probes import catalog, local
from gpu_advisor.probes.profile import Holder, Profile
from gpu_advisor.writers.plan_text import plan_text
from support import program
from support.advice import codes


class Probed:
    def __init__(self, profile):
        self.known = self.measured = lambda: profile
        self.tuned = lambda _: profile


@pytest.fixture
def here(monkeypatch):
    probed = Probed(catalog.machine_named("RTX 4090"))
    monkeypatch.setattr(local, "LocalMachine", lambda *_: probed)


@pytest.mark.usefixtures("here")
def test_the_installed_build_is_the_default_for_this_machine_only():
    program("llama-server")
    model = api.read_model("llama-3.1-8b")
    plan = api.recommend(model)
    assert (plan.launch.build.version, codes(plan), plan.verdict) == ("b9222", {"engine-backend"}, "ok")
    assert "llama.cpp b9222 vulkan" in plan_text(plan)
    check = api.validate(["llama-server"], model=model, build=api.Build(backend="cuda"))
    assert (check.launch.build.version, check.launch.build.backend) == ("b9222", "cuda")
    assert "engine-backend" not in codes(check)
    assert api.recommend(model, machine=api.Machine("RTX 4090")).launch.build == api.Build()


@pytest.mark.usefixtures("here")
@pytest.mark.parametrize(
    ("libraries", "verdict", "found", "priced_as"),
    [
        ("llama.so.0.0.9222 ggml-cpu.so ggml-cuda.so ggml-vulkan.so", "ok", set(), "cuda"),
        ("llama.so.0.0.9222 ggml-cpu.so ggml-hip.so ggml-vulkan.so", "ok", {"engine-backend"}, "vulkan"),
        ("llama.so.0.0.9222 ggml-base.so ggml-cpu-haswell.so", "degraded", {"no-gpu-backend"}, "cuda"),
        ("llama.so.0.0.9222 ggml-cpu.so ggml-hip.so", "degraded", {"no-gpu-backend"}, "cuda"),
        ("", "ok", {"engine-backend", "engine-version-assumed"}, "cuda"),
    ],
)
def test_an_installed_build_that_is_not_the_makers_is_explained(
    tmp_path, monkeypatch, libraries, verdict, found, priced_as
):
    for name in ("llama-server", *(f"lib{library}" for library in libraries.split())):
        (tmp_path / name).touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    model, workload = api.read_model("llama-3.1-8b"), api.Workload(context=8192)
    plan, named = api.recommend(model, workload), api.recommend(model, workload, build=api.Build(backend=priced_as))
    assert (plan.verdict, codes(plan), named.verdict) == (verdict, found, "ok")
    assert (plan.launch.argv, plan.speed) == (named.launch.argv, named.speed)
    assert codes(api.validate(plan.launch.argv, model=model)) == codes(api.validate_plan(plan)) == found


def test_a_server_of_the_same_model_does_not_count_against_the_card(tmp_path):
    """vLLM holds the card in a child process, whose own command names no model."""
    script = tmp_path / "vllm"
    script.write_text(
        "import subprocess, sys\n"
        "with subprocess.Popen([sys.executable, '-c', 'import sys; sys.stdin.read()']) as child:\n"
        "    print(child.pid, flush=True)\n"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, script, "serve", "org/model"], **pipes) as server:
        idle = catalog.machine_named("RTX 4090")
        holder = Holder(pid=int(server.stdout.readline()), name="worker", bytes=20 * GIB)
        vram = idle.devices[0].vram
        used = vram.model_copy(update={"free_bytes": vram.free_bytes - 20 * GIB, "holders": (holder,)})
        busy = Profile(devices=(idle.devices[0].model_copy(update={"vram": used}),), host=idle.host)
        free = [api.Machine().budgeted(busy, name).devices[0].vram.free_bytes for name in ("org/model", "org/other")]
    assert free == [vram.free_bytes, used.free_bytes]
