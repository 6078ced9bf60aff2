"""Ollama's own API (docs/api.md). It takes no token ids, so a prompt's length is found by trial."""

import contextlib
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gpu_advisor.rules.deployment import LOOPBACK
from gpu_advisor.rules.proposals import Proposal, parameter, variable
from gpu_advisor.rules.verifying.gate import TOP, Position
from gpu_advisor.verifying import texts
from gpu_advisor.verifying.clients.client import SEED, Client, Continued, Decoded, Prompt, Variant

_BLOCK = 60
"""Characters. The filler repeats them, so that its length in tokens follows from theirs."""
_MARGIN = 16
"""Tokens, for the number that starts a filler."""


class Ollama(Client):
    health = "/api/version"
    kv_tokens_logged = r"(?:KvSize:|: n_ctx += )(\d+)"
    other_kernels = (
        Variant("flash attention off", (variable("OLLAMA_FLASH_ATTENTION", 0),)),
        Variant("flash attention on", (variable("OLLAMA_FLASH_ATTENTION", 1),)),
        Variant("batches of 16 tokens", (parameter("num_batch", 16),)),
    )
    repeats_exactly = True
    _block_tokens = 1

    @property
    def _is_stored(self) -> bool:
        return self.model.origin == "ollama"

    @property
    def _name(self) -> str:
        return self.model.name if self._is_stored else "gpu-advisor"

    def settings(self) -> Sequence[Proposal]:
        """A model of the user's store is read where it is. A file goes into a store that is thrown away."""
        store = Path(self.model.path or "").parent.parent if self._is_stored else self.scratch / "models"
        return [
            variable("OLLAMA_HOST", f"{LOOPBACK}:{self.port}"),
            variable("OLLAMA_MODELS", store),
            variable("OLLAMA_NOPRUNE", 1),
            variable("OLLAMA_NO_CLOUD", 1),
            variable("OLLAMA_KEEP_ALIVE", -1),
        ]

    def prepare(self) -> None:
        if not self._is_stored:
            with Path(self.model.path or "").open("rb") as file:
                digest = f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"
                file.seek(0)
                with self.reply("POST", f"/api/blobs/{digest}", content=file):
                    pass
            self.ask("/api/create", {"model": self._name, "files": {"model.gguf": digest}, "stream": False})
        once, twice = (self.decode(self._blocks(count), 1).prompt_tokens for count in (1, 2))
        self._block_tokens = max(1, twice - once)

    def context(self) -> int | None:
        return next((model.get("context_length") for model in self.ask("/api/ps")["models"]), None)

    def filler(self, tokens: int, seed: int) -> Prompt:
        return f"{seed}. {self._blocks((tokens - _MARGIN) // self._block_tokens)}"

    def decode(self, prompt: Prompt, tokens: int) -> Decoded:
        """Its events are not numbered, and one may hold several tokens. It cannot be told to ignore an end of text."""
        *events, (_, last) = self.events("/api/generate", self._request(prompt, tokens))
        each = last.get("eval_count", len(events)) / max(1, len(events))
        arrivals = [(time, number * each) for number, (time, _) in enumerate(events, 1)]
        return Decoded(last.get("prompt_eval_count", len(prompt) * self._block_tokens // _BLOCK), arrivals)

    def continued(self, prompt: Prompt, tokens: int) -> Continued:
        """It names tokens by their text, which is the same for all parts of characters."""
        options = {"stream": False, "logprobs": True, "top_logprobs": TOP}
        positions = []
        for one in self.ask("/api/generate", self._request(prompt, tokens) | options).get("logprobs", ()):
            top = (other for other in one.get("top_logprobs", ()) if other["token"].strip("\ufffd"))
            positions.append(Position(one["token"], {other["token"]: other["logprob"] for other in top}))
        return Continued(positions)

    def _blocks(self, count: int) -> str:
        return f" {texts.default_text()[: _BLOCK - 2].strip()}." * count

    def _request(self, prompt: Prompt, tokens: int) -> dict[str, Any]:
        options = {}
        for name, word in self.launch.options.items():
            with contextlib.suppress(ValueError):  # the others are stop words
                options[name] = json.loads(word.text)
        options |= {"num_predict": tokens, "temperature": 0, "seed": SEED, "repeat_penalty": 1, "stop": []}
        return {"model": self._name, "prompt": prompt, "raw": True, "options": options}
