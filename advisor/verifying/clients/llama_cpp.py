"""llama-server's own API (tools/server/README.md)."""

import itertools
from collections import deque
from collections.abc import Sequence
from typing import Any

from gpu_advisor.rules.deployment import LOOPBACK
from gpu_advisor.rules.engines import engine_named
from gpu_advisor.rules.proposals import Proposal, flag, variable
from gpu_advisor.rules.verifying.gate import TOP, Position
from gpu_advisor.verifying import texts
from gpu_advisor.verifying.clients.client import SEED, Client, Continued, Decoded, Json, Prompt, Variant

_LEFT_OUT = (
    *("--api-key", "--api-key-file", "--api-prefix", "--ssl-key-file", "--ssl-cert-file", "--reuse-port"),
    *("--log-disable", "--log-file", "--log-prompts-dir", "--sleep-idle-seconds", "--models-preset"),
)
_QUIET_SINCE = "2026-05-12"
"""From then on, the library's own lines need a verbosity of 4."""
_ASCII = r"root ::= [\x09\x0a\x20-\x7e]*"
"""The server refuses an answer that is not UTF-8, as a model with random weights gives. The probabilities that it
reports are from before the grammar."""
_MOSTLY = 0.9
_FILLER_CHARACTERS = 20_000


class LlamaCpp(Client):
    kv_tokens_logged = r": n_ctx += (\d+)"
    other_kernels = (
        Variant("flash attention off", (flag("--flash-attn", False),)),
        Variant("flash attention on", (flag("--flash-attn", True),)),
        Variant("micro-batches of 16 tokens", (flag("--ubatch-size", 16),)),
        Variant("micro-batches of 512 tokens", (flag("--ubatch-size", 512),)),
    )
    repeats_exactly = True
    _grammar = _ASCII

    def settings(self) -> Sequence[Proposal]:
        quiet = engine_named(self.launch.engine).releases.find(self.launch.build.version).since(_QUIET_SINCE)
        return [
            *(flag(name, None) for name in _LEFT_OUT),
            flag("--host", LOOPBACK),
            flag("--port", self.port),
            flag("--verbosity", 4 if quiet else None),
            variable("LLAMA_API_KEY", self.key),
        ]

    def context(self) -> int | None:
        context: int | None = self.ask("/props")["default_generation_settings"].get("n_ctx")
        return context

    def filler(self, tokens: int, seed: int) -> Prompt:
        pieces = (self._tokens(texts.filler(_FILLER_CHARACTERS, seed + part * 2**16)) for part in range(tokens))
        return list(itertools.islice(itertools.chain.from_iterable(pieces), tokens))

    def prompt(self, text: str, most_tokens: int) -> Prompt:
        if sum(map(str.isascii, text)) < _MOSTLY * len(text):
            self._grammar = ""
        return self._tokens(text, first=True)[:most_tokens]

    def decode(self, prompt: Prompt, tokens: int) -> Decoded:
        events = self.events("/completion", self._request(prompt, tokens) | {"grammar": _ASCII})
        arrivals = [(time, event["tokens_predicted"]) for time, event in events if not event["stop"]]
        return Decoded(len(prompt), arrivals)

    def continued(self, prompt: Prompt, tokens: int) -> Continued:
        options = {"n_probs": TOP, "return_tokens": True, "grammar": self._grammar}
        answer = self.ask("/completion", self._request(prompt, tokens) | options)
        reported = deque[Json](answer.get("completion_probabilities", ()))  # none for a part of a character
        positions = []
        for token in answer["tokens"]:
            top = reported.popleft()["top_logprobs"] if reported and reported[0]["id"] == token else ()
            positions.append(Position(token, {other["id"]: other["logprob"] for other in top}))
        return Continued(positions, answer["timings"].get("cache_n"))

    def _tokens(self, text: str, *, first: bool = False) -> list[int]:
        return list(self.ask("/tokenize", {"content": text, "add_special": first})["tokens"])

    def _request(self, prompt: Prompt, tokens: int) -> dict[str, Any]:
        greedy = {"temperature": 0, "seed": SEED, "ignore_eos": True}
        return {"prompt": prompt, "n_predict": tokens, "cache_prompt": True, **greedy}
