"""The command's probes beside another run, under Ctrl-C and on a full disk, on the simulated AMD machine."""

import contextlib
import json
import os
import signal
import subprocess

import psutil
import pytest

from gpu_advisor import api
from gpu_advisor.probes.runner import Runner
from gpu_advisor.probes.steps import Reading
from support import COMMAND, cli, read_only_home


@pytest.fixture
def start(hip_box):
    """Starts the command as a terminal would, in a group of its own."""

    def start(*arguments, **env):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
        command = [*COMMAND, *map(str, arguments), "--backend", "hip"]
        process = stack.enter_context(subprocess.Popen(command, env=os.environ | env, **pipes))
        stack.callback(process.kill)
        return process

    with contextlib.ExitStack() as stack:
        yield start


def await_line(process, word):
    assert any(word in line for line in process.stderr)


def test_a_second_run_waits_and_ctrl_c_leaves_nothing_behind(hip_box, start):
    saved = hip_box.folder / "box.json"
    first = start("probe", "--out", saved, FAKE_HIP_FAULT="hang in hipHostMalloc")
    await_line(first, "bandwidth")
    (worker,) = psutil.Process(first.pid).children()
    second = start("probe", "--json")
    await_line(second, "waiting for another gpu-advisor")
    assert not list(hip_box.folder.glob("cache/profiles/*"))

    os.killpg(first.pid, signal.SIGINT)
    assert (first.wait(60), first.stdout.read()) == (130, "")
    assert first.stderr.read() == "interrupted; no file is left half written\n"
    assert not (worker.is_running() or saved.exists())
    profile = json.loads(second.stdout.read())
    assert (profile["problems"], len(profile["devices"])) == ([], 2)
    (cached,) = hip_box.folder.glob("cache/profiles/*")
    assert len(api.Profile.model_validate_json(cached.read_bytes()).devices) == 2


def test_two_first_runs_at_once_measure_once(start):
    runs = [start("validate", "--model", "llama-3.2-1b", "llama-server -c 512") for _ in range(2)]
    answers = [run.communicate(timeout=120) for run in runs]
    assert [run.returncode for run in runs] == [0, 0]
    assert sorted("arithmetic" in progress for _, progress in answers) == [False, True]


def test_under_a_read_only_home_the_cards_are_measured_and_the_cache_is_named(hip_box):
    (cache := hip_box.folder / "cache").chmod(0o555)  # it holds the compiled probes, which saves seconds
    under = [*read_only_home(hip_box.folder / "home"), f"GPU_ADVISOR_CACHE={cache}"]
    done = cli("probe", "--backend", "hip", "--json", under=under)
    assert json.loads(done.stdout)["devices"][0]["rates"]["read"]["basis"] == "measured"
    assert all(word in done.stderr for word in (str(cache), "Permission denied", "GPU_ADVISOR_CACHE"))


def test_on_a_full_disk_the_cached_profile_stays_and_that_is_said(hip_box, monkeypatch):
    def full(_):
        raise OSError(28, os.strerror(28))

    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "0")
    api.probe()
    before = {path: path.read_bytes() for path in hip_box.folder.glob("cache/profiles/*")}
    said, run = [], Runner.run
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        assert api.probe(progress=said.append).problems == ()
    assert "No space left on device" in " ".join(said)

    # Only the compiler's temporary folder is full.
    failed = Reading(error="LLVM ERROR: IO failure on output stream: No space left on device")
    monkeypatch.setattr(Runner, "run", lambda self, step: failed if step.probe == "arithmetic" else run(self, step))
    assert api.probe().problems
    assert {path: path.read_bytes() for path in hip_box.folder.glob("cache/profiles/*")} == before
