"""Who can reach a server, whichever engine it is."""

import functools
import ipaddress
from collections.abc import Iterator
from typing import Any

from gpu_advisor.rules.containers import container_of
from gpu_advisor.rules.deployment import LOOPBACK
from gpu_advisor.rules.engine import Case, Checks, Listener, Problem
from gpu_advisor.rules.engines import engine_named
from gpu_advisor.rules.launch import Enclosure, Span, Word
from gpu_advisor.rules.memo import remembered
from gpu_advisor.rules.proposals import flag, remedy, variable

check: Checks[Any] = Checks()

_EVERYWHERE = "0.0.0.0"


@functools.lru_cache
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def with_port(host: str, port: int | None) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


@remembered
def _listener(case: Case[Any]) -> Listener | None:
    return engine_named(case.launch.engine).listener(case.server)


def _own_network(case: Case[Any]) -> Enclosure | None:
    box = container_of(case.launch)
    return box if box and not (box.host_network and box.host_network.value is not False) else None


def _place(case: Case[Any], word: Word) -> Span | None:
    """A default has none, so the program or the image stands for it."""
    box = case.launch.enclosure
    return word.span or case.launch.argv[0].span or (box.span if box else None)


@check
def open_to_network(case: Case[Any]) -> Iterator[Problem]:
    """The server listens beyond this machine, and asks for no key.

    Whoever can reach the port can use the GPU, and every route that the server has. vLLM listens on all addresses by
    default. In a container that is usual, and what is published decides, so it is only a note.

    Source: each engine's default for its host, and vLLM's docs/usage/security.md.
    """
    listener = _listener(case)
    if not listener or listener.keyed or not listener.host.known or is_loopback(listener.host.text):
        return
    box = _own_network(case)
    if box and box.published and all(is_loopback(word.text.rsplit(":", 2)[0]) for word in box.published):
        return
    where = "every address" if listener.host.text.strip("[]") in ("", _EVERYWHERE, "::") else listener.host.text
    message = f"the server listens on {where}{'' if listener.host.span else ' by default'}, with no API key"
    guard = f"give it a key with {listener.key_setting}" if listener.key_setting else "put a proxy in front of it"
    close = f"publish its port on {LOOPBACK} only" if box else f"set {listener.host_setting} to {LOOPBACK}"
    contained = bool(container_of(case.launch))
    # An address that the user wrote is meant to be reached, so only a key would do.
    by_default = not (contained or listener.host.span) and listener.host_setting.startswith("-")
    closed = remedy(flag(listener.host_setting, LOOPBACK), gives_up="other machines can no longer reach the server")
    yield Problem(
        "note" if contained else "warning",
        message,
        f"{guard}, or {close}",
        _place(case, listener.host),
        remedies=(closed,) * by_default,
    )


@check
def bound_to_loopback(case: Case[Any]) -> Iterator[Problem]:
    """A container has a loopback address of its own, which neither a published port nor a probe reaches.

    The server starts, and every connection to it is reset. SGLang and llama-server listen there by default.

    Source: Docker's and Kubernetes' documentation of networking.
    """
    listener, box = _listener(case), _own_network(case)
    if listener and box and listener.host.known and is_loopback(listener.host.text):
        name, meant = listener.host_setting, bool(box.published)
        message = f"the server listens on the container's own {listener.host.text}, which nothing outside it reaches"
        setting = flag(name, _EVERYWHERE) if name[0] == "-" else variable(name, f"{_EVERYWHERE}:{listener.port.text}")
        yield Problem(
            "warning" if meant else "note",
            message,
            f"set {name} to {_EVERYWHERE}",
            _place(case, listener.host),
            remedies=(remedy(setting),) * meant,
        )


def _covers(ports: str, port: int) -> bool:
    """For 8000, 8000/tcp or 8000-8010. One that cannot be read may."""
    first, _, last = ports.partition("/")[0].partition("-")
    numbers = [int(text) for text in (first, last or first) if text.isdecimal() and len(text) < 6]
    return len(numbers) < 2 or numbers[0] <= port <= numbers[1]


@check
def port_not_published(case: Case[Any]) -> Iterator[Problem]:
    """The container publishes or probes one port, and the server listens on another.

    Source: each engine's default port: 8000 for vLLM, 30000 for SGLang, 8080 for llama-server and 11434 for Ollama.
    """
    listener, box = _listener(case), _own_network(case)
    if not (listener and box and box.published and all(word.known for word in (listener.port, *box.published))):
        return
    port, inner = listener.port.text, [word.text.rpartition(":")[2] for word in box.published]
    if port.isdecimal() and len(port) < 6 and not any(_covers(each, int(port)) for each in inner):
        first = inner[0].partition("/")[0]
        by_flag = len(inner) == 1 and first.isdecimal() and listener.host_setting == "--host"
        yield Problem(
            "warning",
            f"the server listens on port {port}, and the container publishes {', '.join(inner)}",
            f"publish {port}" + f", or start it with --port {first}" * by_flag,
            listener.port.span or box.published[0].span,
            remedies=(remedy(flag("--port", first)),) * by_flag,
        )
