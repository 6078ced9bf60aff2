"""Completion, in the real shells."""

import os
import pty
import select
import subprocess
import sys
from pathlib import Path

import pytest

from gpu_advisor.commands import completion
from gpu_advisor.probes import catalog
from support import program

SET_UP = {
    "bash": (["--norc", "-i"], 'eval "$(gpu-advisor --show-completion)"'),
    "zsh": (["-f", "-i"], 'autoload -U compinit; compinit -u -D; eval "$(gpu-advisor --show-completion)"'),
    "fish": (["--no-config", "-i"], "gpu-advisor --show-completion | source"),
}
TYPED = {
    "rec": "recommend",
    "recommend --context 32k gpt-oss-2": "gpt-oss-20b",
    "recommend qwen3-m": "qwen3-mine.gguf",
    "validate --context lots --gpu rtx-3080-T": "rtx-3080-Ti",
}


@pytest.fixture
def env(tmp_path):
    (tmp_path / "qwen3-mine.gguf").touch()
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    return os.environ | {"PATH": path, "HOME": str(tmp_path), "TERM": "vt100", "COLUMNS": "200"}


@pytest.mark.parametrize("shell", SET_UP)
def test_tab_completes_commands_presets_files_and_cards(shell, env, tmp_path):
    (options, set_up), (keyboard, terminal) = SET_UP[shell], pty.openpty()
    # Each completed line is then run with `echo` before it, which Ctrl-A puts there.
    keys = [f"{set_up}\n", *(f"gpu-advisor {typed}\t\x01echo >>lines \n" for typed in TYPED), "exit\n"]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    command = [program("setsid"), "--ctty", "--wait", program(shell), *options]
    with subprocess.Popen(command, env=env | {"SHELL": shell}, cwd=tmp_path, **streams) as process:
        os.write(keyboard, (("bindkey -e\n" if shell == "zsh" else "") + "".join(keys)).encode())
        shown = b""
        try:
            for _ in range(6000):
                if process.poll() is not None:
                    break
                shown += os.read(keyboard, 4096) if select.select([keyboard], [], [], 0.02)[0] else b""
        finally:
            process.kill()
            os.close(keyboard), os.close(terminal)
    assert b"error" not in shown
    assert [line.split()[-1].lower() for line in (tmp_path / "lines").read_text().splitlines()] == [
        word.lower() for word in TYPED.values()
    ]


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        ("recommend m --engine vl", ["vllm", "vllm-rdna"]),
        ("render f --to s", ["sh", "systemd"]),
        ("kernels bench --family le", ["leapquant"]),
        ("explain kv-pool-too", ["kv-pool-too-small"]),
    ],
)
def test_values_are_offered(env, words, offered):
    asked = {"COMP_WORDS": f"gpu-advisor {words}", "COMP_CWORD": str(len(words.split()))}
    env |= asked | {"_GPU_ADVISOR_COMPLETE": "complete_bash"}
    assert subprocess.check_output(["gpu-advisor"], env=env, text=True).split() == offered


def test_every_card_that_is_offered_is_that_card():
    assert [catalog.lookup(name).name for name in completion.cards("")] == [card.name for card in catalog.cards()]
