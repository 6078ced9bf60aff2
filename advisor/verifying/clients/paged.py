"""vLLM's OpenAI-compatible API, and SGLang's own."""

import random
from collections.abc import Sequence
from typing import Any

from gpu_advisor.rules.deployment import LOOPBACK
from gpu_advisor.rules.proposals import Proposal, flag, variable
from gpu_advisor.rules.verifying.gate import TOP, Position
from gpu_advisor.verifying.clients.client import SEED, Client, Continued, Decoded, Prompt, Variant

_LEFT_OUT = ("--config", "--api-key", "--ssl-keyfile", "--ssl-certfile", "--ssl-ca-certs")


class _Paged(Client):
    def settings(self) -> Sequence[Proposal]:
        return [*(flag(name, None) for name in _LEFT_OUT), flag("--host", LOOPBACK), flag("--port", self.port)]

    def filler(self, tokens: int, seed: int) -> Prompt:
        """Special tokens, such as an image's, are at either end of a vocabulary."""
        size = max(self.model.vocabulary, 256)
        return random.Random(seed).choices(range(size // 8, size // 2), k=tokens)


class Vllm(_Paged):
    kv_tokens_logged = r"GPU KV cache size: ([\d,]+) tokens"
    other_kernels = (
        Variant("no compiled kernels or graphs", (flag("--enforce-eager", True),)),
        Variant("compiled kernels and graphs", (flag("--enforce-eager", None),)),
    )
    _served: dict[str, Any]

    def settings(self) -> Sequence[Proposal]:
        logging = (variable("VLLM_LOGGING_LEVEL", "INFO"), variable("VLLM_LOGGING_CONFIG_PATH", None))
        reach = (flag("--uds", None), variable("VLLM_HOST_IP", LOOPBACK), variable("VLLM_API_KEY", self.key))
        return [*super().settings(), *reach, *logging]

    def prepare(self) -> None:
        self._served = self.ask("/v1/models")["data"][0]

    def context(self) -> int | None:
        return self._served.get("max_model_len")

    def decode(self, prompt: Prompt, tokens: int) -> Decoded:
        counted = {"stream_options": {"include_usage": True, "continuous_usage_stats": True}}
        events = self.events("/v1/completions", self._request(prompt, tokens) | counted)
        arrivals = [(time, event["usage"]["completion_tokens"]) for time, event in events if event["choices"]]
        return Decoded(len(prompt), arrivals)

    def continued(self, prompt: Prompt, tokens: int) -> Continued:
        options = {"logprobs": TOP, "return_tokens_as_token_ids": True}
        answer = self.ask("/v1/completions", self._request(prompt, tokens) | options)
        found, details = answer["choices"][0]["logprobs"], answer["usage"].get("prompt_tokens_details") or {}
        positions = [Position(*pair) for pair in zip(found["tokens"], found["top_logprobs"], strict=True)]
        return Continued(positions, details.get("cached_tokens"))

    def _request(self, prompt: Prompt, tokens: int) -> dict[str, Any]:
        greedy = {"temperature": 0, "seed": SEED, "ignore_eos": True}
        return {"model": self._served["id"], "prompt": prompt, "max_tokens": tokens, **greedy}


class Sglang(_Paged):
    kv_tokens_logged = r"max_total_num_tokens=(\d+)"
    other_kernels = (
        Variant("Triton's attention", (flag("--attention-backend", "triton"),)),
        Variant("prompts in chunks of 256 tokens", (flag("--chunked-prefill-size", 256),)),
    )

    def settings(self) -> Sequence[Proposal]:
        return [*super().settings(), flag("--api-key", self.key), flag("--log-level", None)]

    def decode(self, prompt: Prompt, tokens: int) -> Decoded:
        events = self.events("/generate", self._request(prompt, tokens))
        return Decoded(len(prompt), [(time, event["meta_info"]["completion_tokens"]) for time, event in events])

    def continued(self, prompt: Prompt, tokens: int) -> Continued:
        options = {"return_logprob": True, "top_logprobs_num": TOP}
        found = self.ask("/generate", self._request(prompt, tokens) | options)["meta_info"]
        positions = [
            Position(token, {other: logprob for logprob, other, *_ in top})
            for (_, token, *_), top in zip(found["output_token_logprobs"], found["output_top_logprobs"], strict=True)
        ]
        return Continued(positions, found.get("cached_tokens"))

    def _request(self, prompt: Prompt, tokens: int) -> dict[str, Any]:
        sampling = {"temperature": 0, "max_new_tokens": tokens, "ignore_eos": True}
        return {"text" if isinstance(prompt, str) else "input_ids": prompt, "sampling_params": sampling}
