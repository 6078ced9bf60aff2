"""A server's processes, which never outlive the block that started them."""

import contextlib
import os
import signal
import socket
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import FrameType

import psutil

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.rules.deployment import LOOPBACK

_GRACE_S = 10
_GUARD = 'read -r _; kill -s KILL -- "-$1"'
"""Its input closes when this process ends, even by SIGKILL."""


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind((LOOPBACK, 0))
        port: int = listener.getsockname()[1]
        return port


class Process:
    def __init__(self, leader: "subprocess.Popen[bytes]") -> None:
        self._leader = leader
        self._family = {psutil.Process(leader.pid)}
        self.timed_out = False

    def status(self, wait_s: float = 0) -> int | None:
        """None while it runs. Negative for a signal."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self._leader.wait(wait_s)
        return None

    def family(self) -> set[psutil.Process]:
        """With the descendants that have left its group, and those seen earlier that have lost their parent."""
        for member in tuple(self._family):
            with contextlib.suppress(psutil.Error):
                self._family = self._family | set(member.children(recursive=True))
        return self._family

    def expire(self) -> None:
        """Whatever waits for the server then fails at once."""
        self.timed_out = True
        self._send(signal.SIGKILL)

    def stop(self) -> None:
        try:
            self._send(signal.SIGTERM)
            self.status(_GRACE_S)
        finally:  # a second Ctrl-C only cuts the grace short
            self._send(signal.SIGKILL)
            self._leader.wait()
            self._await_family()

    def _send(self, number: int) -> None:
        for member in self.family():
            with contextlib.suppress(psutil.Error, ProcessLookupError):
                if os.getpgid(member.pid) != self._leader.pid:
                    member.send_signal(number)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._leader.pid, number)

    def _await_family(self) -> None:
        """A card's memory is free only once they have ended. In a container, nobody may ever reap them."""
        for _ in range(10 * _GRACE_S):
            if not psutil.wait_procs(list(filter(_runs, self._family)), timeout=0.1)[1]:
                return


def _runs(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@contextlib.contextmanager
def running(argv: Sequence[str], env: Mapping[str, str], folder: Path, log: Path, limit_s: float) -> Iterator[Process]:
    """In a session of its own, so that its whole group can be stopped, and a Ctrl-C reaches only us."""
    with contextlib.ExitStack() as stack:
        try:
            output = stack.enter_context(log.open("wb"))
            leader = subprocess.Popen(
                argv,
                env=env,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            name = getattr(error, "filename", None) or argv[0]
            raise AdvisorError(f"cannot start the server: {name}: {getattr(error, 'strerror', error)}") from error
        process = Process(leader)
        stack.callback(process.stop)
        guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD, "guard", str(leader.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            (timer := threading.Timer(limit_s, process.expire)).start()
            stack.callback(timer.cancel)
            yield process
        finally:
            with guard, contextlib.ExitStack() as last:
                last.callback(guard.kill)
                stack.close()


@contextlib.contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """SIGTERM and SIGHUP end a program without running its clean-up, unless they are turned into an exception."""

    def leave(number: int, _: FrameType | None) -> None:
        raise SystemExit(128 + number)

    if os.name != "posix":
        raise AdvisorError("verify needs process groups, which Windows lacks: run it under WSL")
    with contextlib.ExitStack() as stack:
        for number in (signal.SIGTERM, signal.SIGHUP) if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) == signal.SIG_DFL:
                stack.callback(signal.signal, number, signal.signal(number, leave))
        yield
