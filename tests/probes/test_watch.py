"""probe --watch, on the simulated AMD machine."""

import json
import os
import signal
import subprocess
import sys

import pytest

from gpu_advisor import api
from gpu_advisor.kernels import runtimes
from gpu_advisor.kernels.sizes import GIB, MIB
from gpu_advisor.probes import drivers
from gpu_advisor.probes.runner import Runner
from gpu_advisor.probes.watch import Watch
from gpu_advisor.writers import watch_text
from support import cli, conforming


def test_the_figures_stand_side_by_side_and_follow_another_process(hip_box):
    with Runner(lambda _: None) as runner:
        samples = Watch(runner, "hip", pytest.fail).samples(0.01)
        first = next(samples)
        hip_box.take(800 * MIB, card=1)
        hip_box.write(f"class/kfd/kfd/proc/{os.getpid()}/vram_1001", 800 * MIB)
        second = next(samples)
    assert [row.split()[1:] for row in watch_text.rows(second, first)] == [
        ["0", "3,926", "2,726", "-1,200", "3,926"],
        ["1", "3,126", "1,926", "-1,200", "3,126", "-800", second.cards[1].holders[0].name, "800"],
    ]
    assert "no fill test has checked" in " ".join(" ".join(watch_text.opening(first)).split())


def test_it_prints_json_lines_until_it_is_interrupted(hip_box, monkeypatch):
    monkeypatch.setenv("GPU_ADVISOR_SYSFS", str(hip_box.folder / "sys"))
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "0")
    api.probe(backend="hip")
    command = [sys.executable, "-P", "-m", "gpu_advisor", "probe", "--watch", "--backend", "hip", "--interval", "0.05"]
    with subprocess.Popen([*command, "--json"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        samples = [json.loads(line := child.stdout.readline()) for _ in range(2)]
        child.send_signal(signal.SIGINT)
        assert (child.communicate(timeout=60)[1], child.returncode) == (b"", 0)
    conforming("probe-watch", line)
    (card,) = samples[1]["cards"]
    assert (card["trusted"], card["checked"], card["free_bytes"]) == ("driver", True, card["driver_free_bytes"])
    assert samples[0]["seconds"] < samples[1]["seconds"]


def test_a_nearly_full_card_is_not_opened(hip_box):
    hip_box.take(3500 * MIB)
    notes = []
    with Runner(lambda _: None) as runner:
        full, idle = next(Watch(runner, "hip", notes.append).samples(1)).cards
    assert (full.runtime_free_bytes, full.free_bytes, idle.runtime_free_bytes) == (None, 576 * MIB, 2726 * MIB)
    assert "too full" in notes[0]


def test_with_no_extra_it_shows_the_drivers_figure_and_says_how_to_get_the_other(amd_box, monkeypatch):
    monkeypatch.setattr(runtimes, "installed", lambda _: False)
    notes = []
    with Runner(pytest.fail) as runner:
        sample = next(Watch(runner, None, notes.append).samples(1))
    assert [(card.free_bytes, card.runtime_free_bytes) for card in sample.cards] == [(4 * GIB - 20 * MIB, None)] * 2
    assert "hip" in notes[0]


def test_cards_that_have_no_figure_are_not_watched(amd_box, monkeypatch):
    monkeypatch.setattr(runtimes, "installed", lambda _: False)
    monkeypatch.setattr(drivers, "reread", lambda report: report.model_copy(update={"vram": None}))
    with Runner(pytest.fail) as runner, pytest.raises(api.AdvisorError, match="says what is free"):
        next(Watch(runner, None, lambda _: None).samples(1))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--watch --interval nan", "--interval"),
        ("--watch --count 0", "--count"),
        ("--watch llama-3.1-8b", "no model"),
        ("--count 3", "with --watch"),
    ],
)
def test_bad_options_are_refused(words, cause):
    done = cli("probe", *words.split())
    assert (done.returncode, cause in done.stderr) == (2, True)
