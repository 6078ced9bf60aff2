"""One boot of a server: started, healthy, loaded, and stopped whatever happens."""

import contextlib
import re
import signal
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from gpu_advisor.fixing.logged import beside_log
from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.kernels.storage import cache_path, writing_to
from gpu_advisor.readers.log import Log
from gpu_advisor.rules.assessment import Finding
from gpu_advisor.rules.verifying.figures import DropInUse
from gpu_advisor.rules.verifying.findings import finding
from gpu_advisor.verifying.clients import CLIENTS
from gpu_advisor.verifying.clients.client import Client, RequestError
from gpu_advisor.verifying.options import Trial
from gpu_advisor.verifying.process import Process, free_port, running
from gpu_advisor.verifying.subject import Subject

_POLL_S = 0.1
_DYING_S = 1
"""A server that drops its requests may take this long to end."""
_LAST_LINES, _QUOTED = 3, 200

Item = TypeVar("Item")
Result = TypeVar("Result")


class BootError(Exception):
    def __init__(self, findings: Sequence[Finding]) -> None:
        self.findings = findings


@dataclass
class Server:
    subject: Subject
    client: Client
    process: Process
    log: Path
    say: Callable[[str], None]
    stage: str = "loading the model"
    start_s: float = 0

    def begin(self, stage: str) -> None:
        self.stage = stage
        self.process.family()  # so that its children are known, should it die
        self.say(stage)

    def pids(self) -> set[int]:
        return {member.pid for member in self.process.family()}

    def logged(self) -> str:
        return self.log.read_text("utf-8", "replace")

    def drop_in(self) -> DropInUse | None:
        if not self.subject.launch.preloads_drop_in:
            return None
        lines = tuple(re.findall(r"gpu-advisor: (.*)", self.logged()))
        return DropInUse(took_over=any(line.startswith("took over") for line in lines), log=lines)


@contextlib.contextmanager
def booted(subject: Subject, trial: Trial, label: str, say: Callable[[str], None]) -> Iterator[Server]:
    """Gives a server that has answered once. Raises BootError if it does not last through the block."""
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(_scratch()))
        log = (_made(trial.logs) if trial.logs else scratch) / f"{label}.log"
        client = CLIENTS[subject.launch.engine](subject.launch, subject.model, free_port(), scratch)
        stack.enter_context(client.http)
        started, since = subject.changed(client.settings()), time.monotonic()
        process = stack.enter_context(
            running(started.argv(), started.environment(), subject.folder, log, trial.timeout)
        )
        server = Server(subject, client, process, log, say)
        try:
            server.begin(server.stage)
            while not client.is_healthy():
                if process.status(_POLL_S) is not None:
                    raise RequestError
            client.prepare()
            client.decode(client.filler(8, seed=0), 4)
            server.start_s = time.monotonic() - since
            yield server
        except RequestError as error:
            raise BootError(list(_explained(server, str(error), trial))) from error
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise BootError(list(_explained(server, f"its answer was not understood ({error!r})", trial))) from error


def together(work: Callable[[Item], Result], items: Sequence[Item], at_once: int) -> list[Result]:
    """On a failure or an interrupt, the other requests are not waited for: they end when the server is stopped."""
    pool = ThreadPoolExecutor(at_once)
    try:
        futures = [pool.submit(work, item) for item in items]
        for future in wait(futures, return_when=FIRST_EXCEPTION).done:
            future.result()
        return [future.result() for future in futures]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _scratch() -> tempfile.TemporaryDirectory[str]:
    """In the cache if that can be written, since Ollama copies the model into it, and /tmp may be memory."""
    with contextlib.suppress(AdvisorError, OSError):
        return tempfile.TemporaryDirectory(dir=_made(cache_path("verify")))
    with writing_to("a temporary folder"):
        return tempfile.TemporaryDirectory()


def _made(folder: Path) -> Path:
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
    return folder.absolute()


def _explained(server: Server, refusal: str, trial: Trial) -> Iterator[Finding]:
    process, validation = server.process, server.subject.validation
    if process.timed_out:
        message = f"the server was stopped after {trial.timeout:g} s, while {server.stage}"
        yield finding("timed-out", "error", message, "give a longer --timeout, or fill less with --depth")
        return
    status = process.status(_DYING_S)
    log = Log.of(server.logged().replace(server.client.key, "[secret]"), str(server.log) if trial.logs else "its log")
    report = beside_log(log, validation, lambda _: validation)[0].report()
    causes = [one for one in report.findings if one.logged]
    message = f"the server failed while {server.stage}: {refusal if status is None else _ending(status)}"
    if not causes and status is not None:
        lines = [line.strip()[:_QUOTED] for stream in log.streams for line in stream.text.split("\n") if line.strip()]
        message += f". Its log ends: {' | '.join(lines[-_LAST_LINES:])}" if lines else ", and logged nothing"
    fix = f"its whole log is {server.log}" if trial.logs else "keep its whole log with --logs DIR"
    yield finding("server-failed", "error", validation.secrets.masked(validation.secrets.scrubbed(message)), fix)
    yield from causes


def _ending(status: int) -> str:
    if status == -signal.SIGKILL:
        return "it was killed, as the kernel does when the host's memory runs out"
    return f"it ended with status {status}" if status >= 0 else f"it ended on a signal ({signal.strsignal(-status)})"
