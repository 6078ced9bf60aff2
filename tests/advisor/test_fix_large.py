"""A file of many servers is fixed server by server: as it would be as a whole, and with work that grows as it does."""

import random

import pytest

from gpu_advisor import api
from gpu_advisor.fixing import isolating, patching
from gpu_advisor.readers.configs import compose, llama_swap
from support.fixing import after, fixed

HEAD = '# gpu-advisor: gpu="RTX 3060" model=llama-3.2-3b\n'
OWN = ("", "", "", "--cache-reus 256", "-ctv q8_0 -fa off", "-c 131072 -ub 4096", "-np 0", "--threads=4")
SHARED = ("-c 8192", "-c 131072", "--cache-reus 256", "-ctv q8_0 -fa off")


def swap_file(dice, count, shared="-c 8192", own=OWN):
    text = f"{HEAD}macros:\n  shared: {shared}\nmodels:\n"
    for number in range(count):
        text += dice.choice(("", "", "\n", "  # gpu-advisor: model=llama-3.2-1b\n"))
        words = ["llama-server --port ${PORT} -ngl 99", dice.choice(("${shared}", "-c 4096")), dice.choice(own)]
        text += f"  m{number}:\n    cmd: |\n" + "".join(f"      {line}\n" for line in words if line)
    return text + dice.choice(("", "groups:\n  pair: {swap: false, members: [m1, m5]}\n"))


def script(dice, count, shared):
    lines = (f"llama-server -ngl 99 {dice.choice(('$shared', '-c 4096'))} {dice.choice(OWN)}" for _ in range(count))
    numbered = (f"{line} --port {8000 + number}\n" for number, line in enumerate(lines))
    return f'#!/bin/bash\n{HEAD}shared="{shared}"\n{"".join(numbered)}'


def compose_file(dice, count, cards, own=OWN[:5]):
    text = f"# gpu-advisor: gpu='{cards}x RTX 3060' model=llama-3.2-3b\nservices:\n"
    for number in range(count):
        card = f"{{driver: nvidia, device_ids: ['{number % cards}'], capabilities: [gpu]}}"
        text += f"  m{number}:\n    image: ghcr.io/ggml-org/llama.cpp:server-cuda\n"
        text += f"    command: -m /m.gguf --host 0.0.0.0 -ngl 99 -c {4096 + 256 * number} {dice.choice(own)}\n"
        text += f"    deploy: {{resources: {{reservations: {{devices: [{card}]}}}}}}\n"
    return text


def outcome(fix):
    return fix.diff, fix.verdict, fix.unfixed, sorted(fix.steps, key=lambda step: step.server)


@pytest.mark.parametrize("seed", range(1, 4))
@pytest.mark.parametrize(("name", "write"), [("swap.yaml", swap_file), ("run.sh", script)])
def test_the_fix_is_that_of_the_whole_file(seed, name, write, monkeypatch):
    source = api.Source(name, write(random.Random(seed), 9, SHARED[seed % len(SHARED)]))
    by_server = api.fix(source)
    monkeypatch.setattr(isolating, "_LEAST_LEFT_OUT", 100)
    assert by_server.steps
    assert outcome(by_server) == outcome(api.fix(source))


def test_a_fault_in_a_shared_macro_is_fixed_there_once():
    text = swap_file(random.Random(0), 12, "--cache-reus 256", ("", "--threads=4"))
    fix = fixed(text, name="swap.yaml")
    assert "shared: --cache-reuse 256" in after(fix)
    assert after(fix).count("--cache-reus") == 1
    assert "--threads=4" not in after(fix)


def test_a_log_stays_with_its_own_server():
    text = swap_file(random.Random(1), 12, own=("--threads=4",))
    log = "m0  | allocating 9216.00 MiB on device 0: cudaMalloc failed: out of memory"
    fix = api.fix(api.Source("swap.yaml", text), log=api.Log.of(log))
    assert {step.server for step in fix.steps if step.code == "out-of-memory"} <= {"m0"}
    assert "--threads=4" not in after(fix)


@pytest.mark.parametrize("in_pairs", [False, True])
def test_the_servers_that_are_read_grow_as_the_file_does(in_pairs, monkeypatch):
    read, words = [], llama_swap._words
    monkeypatch.setattr(llama_swap, "_words", lambda *given, **named: read.append(1) or words(*given, **named))
    count = 30
    text = swap_file(random.Random(2), count, own=("--cache-reus 256",)).partition("groups:")[0]
    pairs = "".join(f"  g{at}: {{swap: false, members: [m{at}, m{at + 1}]}}\n" for at in range(0, count, 2))
    fix = api.fix(api.Source("swap.yaml", text + f"groups:\n{pairs}" * in_pairs))
    assert sum(step.code == "unknown-flag" for step in fix.steps) == count
    assert len(read) <= 15 * count  # as a whole, each change would read them all


@pytest.mark.parametrize("seed", range(3))
def test_servers_that_run_together_are_fixed_as_they_would_be_step_by_step(seed, monkeypatch):
    text = compose_file(random.Random(seed), 10, 5, (*OWN[2:5], "--cache-reus 256 -c 60000"))
    patched, taken = patching.Patcher.patched, []
    monkeypatch.setattr(patching.Patcher, "patched", lambda *given: taken.append(patched(*given)) or taken[-1])
    in_copies = api.fix(api.Source("compose.yaml", text))
    monkeypatch.setattr(isolating, "_LEAST_LEFT_OUT", 100)
    whole = api.fix(api.Source("compose.yaml", text))
    assert any(taken)
    assert (outcome(in_copies), in_copies.steps) == (outcome(whole), whole.steps)


def test_the_services_that_are_read_grow_as_the_file_does(monkeypatch):
    read, command, count = [], compose._command, 24
    monkeypatch.setattr(compose, "_command", lambda *given, **named: read.append(1) or command(*given, **named))
    fix = api.fix(api.Source("compose.yaml", compose_file(random.Random(0), count, 12, OWN[3:5])))
    assert len(fix.steps) == count
    assert len(read) <= 15 * count
