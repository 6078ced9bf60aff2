"""The `mock` fixture fails a test that leaves a process. One of the mock's children ignores SIGTERM."""

import signal
import subprocess
import sys
import time

import pytest

from gpu_advisor import api


def verified(tiny, **trial):
    source = api.Source.pasted(["HF_TOKEN=hf_abcdefghijklmnop", "llama-server", "-m", str(tiny), "-c", "512"])
    return api.verify(source, machine=api.Machine("H100"), trial=api.Trial(**trial))


def until(holds):
    for _ in range(1200):
        if holds():
            return
        time.sleep(0.05)
    pytest.fail("it never happened")


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -signal.SIGKILL)]
)
def test_a_signal_leaves_nothing_running(mock, tiny, tmp_path, monkeypatch, number, status):
    monkeypatch.setenv("MOCK_MODE", "hangs")
    monkeypatch.setenv("MOCK_STRAY", "" if number == signal.SIGKILL else "1")
    (script := tmp_path / "run.sh").write_text(f"llama-server -m {tiny} -c 512\n")
    command = [sys.executable, "-P", "-m", "gpu_advisor", "verify", script, "--gpu", "H100"]

    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        until(lambda: mock.noted("loaded") or process.poll() is not None)
        assert len(mock.running()) > 1
        process.send_signal(number)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == status
    if number == signal.SIGKILL:
        until(lambda: not mock.running())


@pytest.mark.parametrize("mode", ["never-healthy", "hangs"])
def test_a_time_out_leaves_nothing_running(mock, tiny, monkeypatch, mode):
    monkeypatch.setenv("MOCK_MODE", mode)
    answer = verified(tiny, timeout=1)
    assert ([one.code for one in answer.findings], answer.boot, answer.passed) == (["timed-out"], None, False)


@pytest.mark.parametrize(("mode", "said"), [("refuses", "status 400"), ("babbles", "not understood")])
def test_a_bad_answer_is_a_finding(mock, tiny, monkeypatch, mode, said):
    monkeypatch.setenv("MOCK_MODE", mode)
    (finding,) = verified(tiny).findings
    assert finding.code == "server-failed"
    assert said in finding.message


def test_a_death_under_load_is_explained(mock, tiny, monkeypatch):
    monkeypatch.setenv("MOCK_MODE", "dies")
    monkeypatch.setenv("MOCK_LAST_WORDS", "CUDA error: out of memory")
    failed, cause = verified(tiny).findings
    assert "while filling 1 x 504 tokens: it ended with status 3" in failed.message
    assert (cause.code, cause.logged.text) == ("out-of-memory", "CUDA error: out of memory")


def test_an_unknown_death_quotes_the_log_without_secrets(mock, tiny, monkeypatch):
    monkeypatch.setenv("MOCK_MODE", "dies")
    monkeypatch.setenv("MOCK_LAST_WORDS", "something new about hf_abcdefghijklmnop")
    answer = verified(tiny)
    assert "something new about [secret]" in answer.findings[0].message
    assert "hf_abcdefghijklmnop" not in answer.summary_json()
    assert mock.noted("boots")[0]["env"]["HF_TOKEN"] == "hf_abcdefghijklmnop"
