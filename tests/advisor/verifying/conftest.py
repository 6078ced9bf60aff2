import json
import shlex
import sys
from pathlib import Path

import psutil
import pytest

from gpu_advisor.kernels.sizes import GIB
from gpu_advisor.probes import drivers
from gpu_advisor.probes.drivers.report import Report
from gpu_advisor.probes.profile import Holder, Vram

TINY = "llama --layers 2 --embd 256 --ff 512 --vocab 300 --heads 4 --kv-heads 2 --random"


class Mock:
    """What the mock servers have noted."""

    def __init__(self, folder):
        self.folder = folder

    def noted(self, name):
        path = self.folder / name
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def running(self):
        found = []
        for pid in (pid for boot in self.noted("boots") for pid in boot["pids"]):
            try:
                found += [pid] * (psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
            except psutil.NoSuchProcess:
                continue
        return found


class Card:
    """An H100's driver, on which a running mock holds `held` bytes."""

    def __init__(self, mock):
        self.mock, self.held, self.lists_processes, self.others, self.busy = mock, 0, True, lambda: 0, 0

    def reports(self):
        running = self.mock.running()
        holders = [Holder(pid=running[-1], name="worker", bytes=self.held)] if running and self.lists_processes else []
        free = 79 * GIB - self.held * bool(running) - self.others()
        vram = Vram(total_bytes=80 * GIB, reserved_bytes=GIB, free_bytes=free, basis="measured", holders=holders)
        identity = {"pci": "0000:01:00.0", "name": "NVIDIA H100 80GB HBM3", "arch": "sm_90", "driver": "580"}
        return [Report(backend="cuda", index=0, uuid="GPU-1", vram=vram, busy_percent=self.busy, **identity)]


@pytest.fixture
def tiny(gguf):
    return gguf(TINY)


@pytest.fixture
def mock(tmp_path, monkeypatch):
    """Puts the mock first on the PATH, under each engine's name."""
    (folder := tmp_path / "bin").mkdir()
    command = shlex.join([sys.executable, "-S", str(Path(__file__).with_name("mock_server.py"))])
    for name in ("vllm", "sglang", "llama-server"):
        (folder / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=":")
    monkeypatch.setenv("MOCK_STATE", str(tmp_path))
    monkeypatch.setenv("GPU_ADVISOR_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(drivers, "reports", list)
    yield (mock := Mock(tmp_path))
    assert not mock.running()


@pytest.fixture
def card(mock, monkeypatch):
    card = Card(mock)
    monkeypatch.setattr(drivers, "reports", card.reports)
    monkeypatch.setattr(drivers.nvml, "reports", card.reports)
    return card
