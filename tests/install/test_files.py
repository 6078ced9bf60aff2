"""A read-only home, a full disk, an interrupt and a second run, as files are written."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from gpu_advisor.kernels import storage
from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.writers.saving import write_files
from support import COMMAND, cli, full_disk, open_runtime, read_only_home

RECOMMEND = ("recommend", "llama-3.2-1b", "--gpu", "P100")


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_full_disk_leaves_the_old_plan_whole_and_no_part_of_a_new_one(tmp_path):
    cli(*RECOMMEND, "--out", tmp_path / "old")
    before = contents(tmp_path)
    for name in ("old", "new/plan"):  # run.sh fits, and plan.json, which follows it, does not
        done = cli(*RECOMMEND, "--context", "4k", "--out", tmp_path / name, under=full_disk(8000))
        assert (done.returncode, done.stderr) == (2, f"error: cannot write to {tmp_path / name}: File too large\n")
    assert contents(tmp_path) == before


def test_a_full_disk_leaves_a_file_that_was_to_be_fixed_as_it_was(tmp_path):
    (script := tmp_path / "run.sh").write_text("# gpu-advisor: gpu=P100 model=llama-3.2-1b\nllama-server -m m -c 32k\n")
    before, done = contents(tmp_path), cli("validate", script, "--fix", "--write", under=full_disk(10))
    assert (done.returncode, done.stderr.count("\n"), contents(tmp_path)) == (2, 1, before)
    assert "cannot write" in done.stderr


def test_an_answer_that_cannot_be_printed_is_one_line():
    with Path("/dev/full").open("w") as full:
        done = subprocess.run([*COMMAND, *RECOMMEND], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (2, "error: cannot finish the answer: No space left on device\n")


def test_under_a_read_only_home_opencl_runs_and_nothing_is_left(tmp_path):
    open_runtime("opencl", cpu=True)
    (temporary := tmp_path / "tmp").mkdir()
    under = read_only_home(tmp_path / "home")
    check = ("kernels", "check", "--backend", "opencl", "--shape", "1,1,1,32,8,1", "--type", "f16")
    assert cli(*check, under=under, env={"TMPDIR": str(temporary)}).returncode == 0
    done = cli(*RECOMMEND, "--out", tmp_path / "home/plan", under=under)
    assert (done.returncode, done.stderr) == (2, f"error: cannot write to {tmp_path}/home/plan: Permission denied\n")
    assert contents(tmp_path) == {"home": False, "tmp": False}


@pytest.mark.parametrize(("call", "kept"), [("fsync", b"old"), ("replace", b"new")])
@pytest.mark.parametrize("count", range(3))
def test_an_interrupt_at_any_step_leaves_one_runs_files(tmp_path, monkeypatch, call, kept, count):
    def write(data):
        write_files(tmp_path, {"a": data, "deep/b": data}, force=False)

    def interrupted(*arguments):
        if next(calls) == count:
            raise KeyboardInterrupt
        return real(*arguments)

    write(b"old")
    calls, real = iter(range(99)), getattr(os, call)
    monkeypatch.setattr(os, call, interrupted)
    with pytest.raises(KeyboardInterrupt):
        write(b"new")
    left = contents(tmp_path)
    assert left == {"a": kept, "deep": False, "deep/b": kept, ".gpu-advisor.json": left[".gpu-advisor.json"]}
    write(b"next")  # which would stop at a file that it took for edited


def test_an_interrupt_while_it_is_still_loading_is_one_line(tmp_path):
    (tmp_path / "typer.py").write_text("raise KeyboardInterrupt")
    done = cli("--help", env={"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])})
    assert (done.returncode, done.stderr) == (130, "interrupted; no file is left half written\n")


def test_runs_that_write_one_folder_at_once_take_turns(tmp_path):
    def write(run):
        for _ in range(5):
            write_files(tmp_path, dict.fromkeys(("a", "b", f"only-{run}"), b"%d" % run), force=False)
        done.append(run)

    done, threads = [], [threading.Thread(target=write, args=(run,)) for run in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    last = (tmp_path / "a").read_bytes()
    assert len(done) == 4
    assert {path.name: path.read_bytes() for path in tmp_path.glob("[!.]*")} == dict.fromkeys(
        ("a", "b", f"only-{last.decode()}"), last
    )


def test_a_pipe_or_a_device_is_never_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(AdvisorError, match="not a plain file"), storage.writing_to(pipe):
        storage.write_together({pipe: b"text"})
    assert pipe.is_fifo()
