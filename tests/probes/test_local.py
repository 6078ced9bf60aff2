"""The whole probe, through the worker process, on a simulated AMD machine and on real cards."""

import os
import re
import subprocess
import sys
from dataclasses import replace
from importlib.resources import files

import pytest

from gpu_advisor import api
from gpu_advisor.kernels import runtimes
from gpu_advisor.kernels.attention.reference import random_inputs
from gpu_advisor.kernels.attention.shape import AttentionShape
from gpu_advisor.kernels.sizes import GIB, MIB
from gpu_advisor.probes import trust
from gpu_advisor.probes.local import LocalMachine
from gpu_advisor.probes.runner import Runner
from gpu_advisor.probes.steps import Step
from gpu_advisor.writers.profile_text import profile_text
from support import compiler, open_runtime, program


def measured(steps=None):
    with Runner(([] if steps is None else steps).append) as runner:
        return LocalMachine(runner).measured()


def test_every_hip_call_is_in_the_real_library():
    compiler("gfx906")
    library = f"{os.environ.get('ROCM_PATH', '/opt/rocm')}/lib/libamdhip64.so"
    exported = subprocess.check_output([program("llvm-objdump"), "-T", library], text=True).split()
    calls = set(re.findall(r"call\(\s*hip\.(hip\w+)", (files("gpu_advisor.kernels.runtimes") / "hip.py").read_text()))
    pool = "".join((files("gpu_advisor.kernels.pool") / name).read_text() for name in ("driver.py", "hip.py"))
    calls |= {f"hip{name}" for name in re.findall(r'(?:_call\("|call\(hip\.hip)(\w+)', pool)}
    assert len(calls) > 35
    assert calls <= set(exported)


def test_two_cards_are_measured_and_the_runtimes_free_figure_is_caught_out(hip_box):
    hip_box.behave(returns=1, lag=3)
    profile = measured()
    assert profile.problems == ()
    assert [(d.gpu.pci, d.gpu.arch, d.gpu.compute_units) for d in profile.devices] == [
        ("0000:03:00.0", "gfx1201", 64),
        ("0000:04:00.0", "gfx1201", 64),
    ]
    device = profile.devices[0]
    assert len(device.rates) == 9
    assert device.rates["to_device"].value == pytest.approx(64 * MIB / 4e-3)
    assert device.context.value == 150 * MIB
    books = device.accounting
    assert (books.trusted, books.allocatable_bytes) == ("driver", 4 * GIB - 170 * MIB)
    assert books.runtime_free_bytes == books.driver_free_bytes - 1200 * MIB
    assert [(link.source, link.target, link.direct) for link in profile.links] == [(0, 1, True), (1, 0, True)]
    assert [found.release.returns for found in profile.devices] == ["after-rebind"] * 2
    text = " ".join(profile_text(profile).split())
    assert "The runtime's figure is 2,726 MiB (-1,200)" in text
    assert "of 64 MiB that a pool let go, 6 MiB came back. With its addresses freed too, 64 MiB came back in" in text


def test_the_profile_is_cached_but_free_memory_is_read_afresh(hip_box):
    first, steps = measured(), []
    hip_box.set(0, mem_info_vram_used=GIB)
    second = measured(steps)
    assert steps == []
    assert second.devices[0].rates == first.devices[0].rates
    assert second.devices[0].vram.free_bytes == 3 * GIB

    hip_box.write("module/amdgpu/version", "7.0.0")
    measured(steps)
    assert steps


def test_a_damaged_cache_is_measured_again(hip_box):
    measured()
    (path,) = (hip_box.folder / "cache/profiles").iterdir()
    path.write_text(path.read_text()[:100])
    assert measured().devices[0].rates["fp32"].basis == "measured"


def test_a_card_that_is_in_use_or_drives_a_display_is_not_filled(hip_box):
    hip_box.write(f"class/kfd/kfd/proc/{os.getpid()}/vram_1000", 50 * MIB)
    hip_box.set(1, **{"drm/card1/card1-DP-1/enabled": "enabled"})
    used, display = measured().devices
    assert (used.accounting.allocatable_bytes, display.accounting.allocatable_bytes) == (None, None)
    assert used.accounting.fill_skipped == f"{used.vram.holders[0].name} is using the card"
    assert display.accounting.fill_skipped == "the card drives a display"


def test_a_busy_or_hot_card_is_not_believed_and_is_measured_again_when_idle(hip_box):
    hip_box.set(0, gpu_busy_percent=95, mem_info_vram_used=GIB)
    hip_box.set(1, **{"hwmon/hwmon0/temp2_crit": 110000, "hwmon/hwmon0/temp2_input": 109000})
    profile, steps = measured(), []
    assert [device.rates["fp32"].doubt for device in profile.devices] == [
        "the card was 95% busy",
        "the card was throttled",
    ]
    assert {device.rates["fp32"].basis for device in trust.believed(profile).devices} == {"computed"}
    measured(steps)
    assert steps == []
    hip_box.set(0, gpu_busy_percent=0)
    assert measured().devices[0].rates["fp32"].doubt is None


@pytest.mark.parametrize(("fault", "message"), [("crash", "crashed"), ("hang", "no answer in 8 s")])
def test_the_other_results_survive_a_driver_fault(hip_box, monkeypatch, fault, message):
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "0")
    measured()  # so that compiling takes none of the time
    monkeypatch.setenv("FAKE_HIP_FAULT", f"{fault} in hipHostMalloc")
    monkeypatch.setenv("GPU_ADVISOR_PROBE_SECONDS", "8")
    profile = api.probe()
    (device,), (problem, *later) = profile.devices, profile.problems
    assert ["memory release: skipped" in one for one in later] == [True] * (fault == "hang")
    assert "bandwidth" in problem
    assert message in problem
    assert "read" not in device.rates
    assert device.rates["dp4a"].basis == profile.host.read.basis == "measured"


def worker():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-P", "-m", "gpu_advisor.probes.worker"], **pipes, text=True)


def test_a_worker_that_hangs_on_a_card_ends_with_its_parent(hip_box, monkeypatch):
    gpu = measured().devices[0].gpu
    monkeypatch.setenv("FAKE_HIP_FAULT", "hang in hipHostMalloc")
    with worker() as child:
        print(Step(probe="bandwidth", gpu=gpu).model_dump_json(), file=child.stdin, flush=True)
        with pytest.raises(subprocess.TimeoutExpired):
            child.wait(3)
        child.stdin.close()
        try:
            assert child.wait(60) == 0
        finally:
            child.kill()


def test_a_workers_own_fault_is_its_last_word():
    with worker() as child:
        print("no step", file=child.stdin, flush=True)
        assert child.wait(60) == 1
        assert "Fatal" not in child.stderr.read()


def test_a_kernel_that_gives_wrong_results_is_never_tuned(hip_box, monkeypatch):
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "0")
    shape = AttentionShape(8, 2, 64, 500, batch=2)
    profile = api.probe([shape])
    assert profile.devices[0].tunings == ()
    assert "is wrong on this card" in profile.problems[0]
    *grid_and_block, length, token_stride, scale, first_of_q = (hip_box.folder / "launches").read_text().split()[:11]
    assert [grid_and_block[0], *grid_and_block[2:]] == ["2", "2", "128", "1", "1", "0"]
    assert (int(length) % 2, int(token_stride), float(scale)) == (1, 256, 0.125)
    assert float(first_of_q) == pytest.approx(random_inputs(replace(shape, length=int(length))).q.flat[0], rel=1e-5)


def test_with_no_extra_the_card_is_named_and_the_catalog_is_used(amd_box, monkeypatch):
    monkeypatch.setattr(runtimes, "installed", lambda _: False)
    steps = []
    profile = measured(steps)
    device = profile.devices[0]
    assert steps == []
    assert (device.gpu.name, device.rates["fp32"].basis) == ("Radeon RX 9070 XT", "computed")
    assert (device.vram.free_bytes, device.vram.basis) == (4 * GIB - 20 * MIB, "measured")
    assert "pip install 'hip-python>=" in profile.problems[0]

    for card in (0, 1):
        amd_box.set(card, device="0xffff")
    with pytest.raises(api.AdvisorError, match=r"not in the catalog.*\[hip\].*--gpu"):
        measured()


def test_opencl_on_a_cpu_is_measured_only_when_asked_for(amd_box, monkeypatch):
    if not open_runtime("opencl", cpu=True).gpu.is_cpu:
        pytest.skip("OpenCL has a GPU here")
    monkeypatch.setattr("gpu_advisor.probes.drivers.reports", list)
    with pytest.raises(api.AdvisorError, match=r"no GPU was found.*--gpu"):
        api.probe()
    (device,) = api.probe(backend="opencl").devices
    assert device.rates.keys() == {"fp32", "read", "to_device", "to_host", "launch"}


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["cuda", "hip", "opencl"])
def test_a_real_card_is_measured_and_tuned(backend):
    open_runtime(backend)
    shape = AttentionShape(32, 8, 128, 32768, "q8_0", "q8_0")
    profile = api.probe([shape], backend=backend)
    assert profile.problems == ()
    assert {"fp32", "read", "launch"} <= profile.devices[0].rates.keys()
    assert backend == "opencl" or profile.devices[0].release.returns in ("on-release", "after-rebind")
    assert profile.devices[0].tuning(shape).best.config.splits > 1
