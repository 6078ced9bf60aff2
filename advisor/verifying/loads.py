"""What a server is asked: to fill its context, and to continue passages."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from gpu_advisor.rules.verifying.gate import Transcript
from gpu_advisor.rules.verifying.timing import Window, fill_of, window_of
from gpu_advisor.verifying.boot import Server, together
from gpu_advisor.verifying.clients.client import Continued, Prompt, RequestError

_PREAMBLE = "What follows is a passage from a longer document. It is to be continued in the same voice.\n\n"
_SHARED = 0.75


class Demand(NamedTuple):
    context: int
    depth: int
    requests: int


class Filled(NamedTuple):
    window: Window
    depth: int
    tokens: int
    prefill_tokens_per_s: float


class Script(NamedTuple):
    """The gate's requests, which are the same for every boot."""

    passages: Sequence[str]
    prompt_tokens: int
    """At most."""
    tokens: int
    at_once: int


class Recital(NamedTuple):
    transcript: Transcript
    reused_tokens: int | None


def fill(server: Server, demand: Demand, tokens: int) -> Filled:
    """All requests at once, each of which ends at the demand's depth."""
    client, requests = server.client, demand.requests
    sizes = fill_of(min(demand.context, client.context() or demand.context), demand.depth, requests, tokens)
    server.begin(f"filling {requests} x {sizes.prompt + sizes.output:,} tokens")
    prompts, start = [client.filler(sizes.prompt, seed) for seed in range(1, requests + 1)], time.perf_counter()
    answers = together(lambda prompt: client.decode(prompt, sizes.output), prompts, requests)
    if not all(answer.arrivals for answer in answers):
        raise RequestError("it answered a request with no token")
    window, read = window_of([answer.arrivals for answer in answers]), sum(one.prompt_tokens for one in answers)
    return Filled(
        window=window,
        depth=round(read / requests + window.decoded),
        tokens=read + round(sum(answer.arrivals[-1][1] for answer in answers)),
        prefill_tokens_per_s=read / (max(answer.arrivals[0][0] for answer in answers) - start),
    )


def recite(server: Server, script: Script) -> Recital:
    """Every prompt starts alike. A passage is sent whole and then cut short, which reuses the cache."""
    client = server.client
    server.begin(f"continuing {len(script.passages)} passages, {script.at_once} at once")

    def twice(prompt: Prompt) -> list[Continued]:
        return [client.continued(part, script.tokens) for part in (prompt, prompt[: round(_SHARED * len(prompt))])]

    prompts = [client.prompt(_PREAMBLE + passage, script.prompt_tokens) for passage in script.passages]
    pairs = together(twice, prompts, script.at_once)
    reused = [one.reused_tokens for pair in pairs for one in pair if one.reused_tokens is not None]
    return Recital([[one.positions for one in pair] for pair in pairs], sum(reused) if reused else None)
