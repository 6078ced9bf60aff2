"""What every engine's client does."""

import contextlib
import json
import re
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import httpx2

from gpu_advisor.rules.deployment import LOOPBACK
from gpu_advisor.rules.launch import Launch
from gpu_advisor.rules.model import Model
from gpu_advisor.rules.proposals import Proposal
from gpu_advisor.rules.verifying.gate import Continuation
from gpu_advisor.rules.verifying.timing import Arrivals

SEED = 12345
_POLL_TIMEOUT_S = 30
_QUOTED = 300

Prompt = str | list[int]
Json = Mapping[str, Any]


class RequestError(Exception):
    """The server gave no answer, or refused."""


class Decoded(NamedTuple):
    prompt_tokens: int
    arrivals: Arrivals


class Continued(NamedTuple):
    positions: Continuation
    reused_tokens: int | None = None


class Variant(NamedTuple):
    """A change that sends the same model and cache through other kernels."""

    words: str
    proposals: tuple[Proposal, ...]


class Client(ABC):
    health: ClassVar[str] = "/health"
    kv_tokens_logged: ClassVar[str]
    """A pattern for the figure in the log."""
    other_kernels: ClassVar[Sequence[Variant]]
    """The first that changes a launch, and that it would survive, is used."""
    repeats_exactly: ClassVar[bool] = False
    """Whether equal batches give equal bits, so that two boots differ only by the luck of their batching."""

    def __init__(self, launch: Launch, model: Model, port: int, scratch: Path) -> None:
        self.launch, self.model, self.port, self.scratch = launch, model, port, scratch
        self.key = secrets.token_hex(16)
        """Keeps the machine's other users out."""
        self.http = httpx2.Client(
            base_url=f"http://{LOOPBACK}:{port}",
            headers={"Authorization": f"Bearer {self.key}"},
            timeout=None,  # a boot that takes too long is killed, which ends its requests
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=0),
            trust_env=False,  # no proxy
            verify=False,  # no TLS, so no certificates to load
        )

    @abstractmethod
    def settings(self) -> Sequence[Proposal]:
        """Those that have it serve plain HTTP on our port, under our key, and log to its output."""

    def is_healthy(self) -> bool:
        with contextlib.suppress(httpx2.TransportError):
            return self.http.get(self.health, timeout=_POLL_TIMEOUT_S).is_success
        return False

    def prepare(self) -> None:  # noqa: B027
        """What is left to do once it is healthy."""

    def context(self) -> int | None:
        """Of one request, where the server may have chosen less than was planned."""
        return None

    def kv_tokens(self, log: str) -> int | None:
        """The first figure: a later one is a draft model's."""
        found = re.search(self.kv_tokens_logged, log)
        return int(found[1].replace(",", "")) if found else None

    @abstractmethod
    def filler(self, tokens: int, seed: int) -> Prompt:
        """A prompt of that length, which shares no prefix with another seed's."""

    def prompt(self, text: str, most_tokens: int) -> Prompt:
        """No token is shorter than a byte."""
        return text.encode()[:most_tokens].decode(errors="ignore")

    @abstractmethod
    def decode(self, prompt: Prompt, tokens: int) -> Decoded:
        """Greedily, past any end of text, noting when the tokens arrive."""

    @abstractmethod
    def continued(self, prompt: Prompt, tokens: int) -> Continued:
        """The same, with the likeliest tokens at each position."""

    def ask(self, path: str, body: Json | None = None) -> Json:
        with self.reply("GET" if body is None else "POST", path, json=body) as reply:
            return _checked(json.loads(reply.read()))

    def events(self, path: str, body: Json) -> Iterator[tuple[float, Json]]:
        """Server-sent events, or lines of JSON, each with its time of arrival."""
        with self.reply("POST", path, json={**body, "stream": True}) as reply:
            rest = b""
            for chunk in reply.iter_bytes():  # iter_lines also splits at characters that a token may hold
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    if (data := line.removeprefix(b"data:").strip()).startswith(b"{"):
                        yield time.perf_counter(), _checked(json.loads(data.decode(errors="replace")))

    @contextlib.contextmanager
    def reply(self, method: str, path: str, **content: Any) -> Iterator[httpx2.Response]:
        try:
            with self.http.stream(method, path, **content) as reply:
                if not reply.is_success:
                    text = reply.read().decode(errors="replace")[:_QUOTED]
                    raise RequestError(f"it answered {path} with status {reply.status_code}: {text}")
                yield reply
        except (httpx2.HTTPError, ValueError) as error:
            raise RequestError(f"its answer to {path} broke off: {error}") from error


def _checked(answer: Json) -> Json:
    if error := answer.get("error"):
        text = error.get("message", error) if isinstance(error, dict) else error
        raise RequestError(f"it answered with an error: {str(text)[:_QUOTED]}")
    return answer
