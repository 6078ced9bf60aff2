"""The answer on a terminal."""

import re
import shlex
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpu_advisor import api
from gpu_advisor.probes.profile import Holder
from gpu_advisor.rules.assessment import DeviceMemory
from gpu_advisor.writers.memory_text import alike, memory_bars
from gpu_advisor.writers.plan_text import plan_text
from support import cli
from support.advice import recommend

USUAL = [
    ("llama-3.1-8b", "RTX 4090", "llama.cpp"),
    ("qwen3.5-27b", "2x P100", "llama.cpp"),
    ("qwen3-235b-a22b", "8x RTX 3090", "llama.cpp"),
    ("gemma-3-27b", "RTX 3090", "ollama"),
    ("qwen3-32b", "2x H100", "vllm"),
    ("llama-3.1-70b", "4x H100", "sglang"),
    ("qwen3.5-35b-a3b", "RTX 4090", "strata"),
]
PLAN = recommend("llama-3.1-8b", "H100")


@pytest.fixture(autouse=True)
def _eighty_columns(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


@pytest.mark.parametrize(("model", "gpu", "engine"), USUAL)
def test_a_usual_plan_fits_one_screen_and_starts_with_a_command_to_paste(model, gpu, engine):
    plan = recommend(model, gpu, engine=engine)
    text = plan_text(plan)
    assert len(text.splitlines()) <= 24
    assert max(map(len, f"{text}\n{plan_text(plan, verbose=True)}".splitlines())) <= 80
    title, command, *_ = text.split("\n\n")
    variables = [f"{name}={value}" for name, value in plan.launch.env.items()]
    assert title.startswith(plan.verdict)
    assert shlex.split(command.replace("\\\n", ""), comments=True) == [*variables, *plan.launch.argv]


def test_what_a_lossy_cache_costs_and_who_holds_the_card_are_never_left_out():
    plan = recommend("qwen3-32b", "RTX 3090", context=32768)
    card = plan.profile.devices[0]
    vram = card.vram.model_copy(update={"holders": (Holder(pid=1, name="Xorg", bytes=300 << 20),)})
    profile = plan.profile.model_copy(update={"devices": (card.model_copy(update={"vram": vram}),)})
    text = " ".join(plan_text(plan.model_copy(update={"profile": profile})).split())
    assert "lossy: each cached" in text
    assert "Xorg (300 MiB)" in text


def test_both_speeds_of_the_drop_in_are_shown():
    plan = api.recommend(PLAN.model, machine=api.Machine("H100"), build=api.Build(drop_in=True))
    both = plan.drop_in
    assert f"{both.with_tokens_per_s:.1f} tokens/s with it, {both.without_tokens_per_s:.1f} without" in plan_text(plan)
    assert "LD_LIBRARY_PATH" in plan_text(plan)


def device(weights, kv, available, **place):
    sizes = {"weights_bytes": weights, "kv_bytes": kv, "available_bytes": available}
    rest = {f"{part}_bytes": 0 for part in ("recurrent", "compute", "overhead", "error")}
    return DeviceMemory(name="card", available_basis="published", overhead_basis="assumed", **sizes, **rest, **place)


@given(*[st.integers(0, 200 << 30)] * 3)
def test_the_bar_is_to_scale_and_marks_any_shortfall(weights, kv, available):
    memory = PLAN.memory.model_copy(update={"devices": (device(weights, kv, available),)})
    _, line, _ = memory_bars(PLAN.model_copy(update={"memory": memory}))
    bar = re.search(r"\[(#*=*(?:\.*|!+))\]", line)[1]
    assert ("!" in bar) == (weights + kv > available)
    assert abs(bar.count("#") - len(bar) * min(weights, available) / max(available, weights + kv, 1)) <= 1


def test_cards_that_hold_the_same_share_a_row():
    cards = [device(9 if (n, i) == (2, 1) else 1, 1, 20, node=n, index=i) for n in range(3) for i in range(4)]
    assert [(group.label, group.cards) for group in alike(cards)] == [
        ("node 0-1 GPU 0-3", 8),
        ("node 2 GPU 0,2-3", 3),
        ("node 2 GPU 1", 1),
    ]


def test_colour_adds_nothing_but_colour_and_only_on_a_terminal(monkeypatch):
    piped = plan_text(PLAN)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert piped == re.sub(r"\x1b\[[0-9;]*m", "", coloured := plan_text(PLAN)) != coloured
    monkeypatch.setenv("NO_COLOR", "1")
    assert plan_text(PLAN) == piped
    assert piped.isascii()


@pytest.mark.parametrize("command", ["recommend llama-3.1-8b", "validate --model llama-3.1-8b -- llama-server"])
def test_verbose_adds_the_table(command):
    name, *rest = command.split()
    assert "overhead" in cli(name, "--verbose", "--gpu", "H100", *rest).stdout
