"""Reads variables, a model's parameters and `ollama run`'s words as Ollama does, by release."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from gpu_advisor.rules.launch import Launch, Span, Word
from gpu_advisor.rules.memo import remembered
from gpu_advisor.rules.versions import Version


class Known(NamedTuple):
    """What a name takes, and the releases that have it."""

    takes: str = "text"
    since: str | None = None
    before: str | None = None


def _all(names: str, known: Known, prefix: str = "") -> dict[str, Known]:
    return {prefix + name: known for name in names.split()}


_VARIABLES = {
    **_all("DEBUG EXPERIMENT HOST KV_CACHE_TYPE LLM_LIBRARY MODELS ORIGINS", Known()),
    **_all("CONTEXT_LENGTH GPU_OVERHEAD MAX_LOADED_MODELS MAX_QUEUE NUM_PARALLEL", Known("digits")),
    **_all("FLASH_ATTENTION NOHISTORY NOPRUNE SCHED_SPREAD", Known("switch")),
    **_all("KEEP_ALIVE LOAD_TIMEOUT", Known("duration")),
    **_all("MULTIUSER_CACHE NEW_ENGINE", Known("switch", before="0.30")),
    **_all("GO_TEMPLATE IGPU_ENABLE", Known("switch", "0.30")),
    "MAX_VRAM": Known("digits", before="0.7"),
    "INTEL_GPU": Known("switch", before="0.12.11"),
    "REGISTRY_MAXSTREAMS": Known(before="0.31.2"),
    "LIBRARY_PATH": Known(since="0.6.7"),
    "AUTH": Known("switch", "0.8"),
    "NEW_ESTIMATES": Known("switch", "0.11.5", "0.11.11"),
    "REMOTES": Known(since="0.12"),
    "VULKAN": Known("switch", "0.12.11"),
    "EDITOR": Known(since="0.16"),
    "NO_CLOUD": Known("switch", "0.16.2"),
    "DEBUG_LOG_REQUESTS": Known("switch", "0.18.3"),
    "MAX_TRANSFER_STREAMS": Known("digits", "0.23.3"),
    "API_KEY": Known(),
}
VARIABLES = {f"OLLAMA_{name}": known for name, known in _VARIABLES.items()}
"""envconfig/config.go. Only clients read OLLAMA_API_KEY."""

DROPPED_PARAMETERS = {
    **_all("f16_kv logits_all low_vram use_mlock vocab_only", Known("boolean", before="0.7")),
    **_all("mirostat_eta mirostat_tau", Known("float", before="0.7")),
    "mirostat": Known("integer", before="0.7"),
    "penalize_newline": Known("boolean", before="0.6"),
}
"""Later releases take these in a Modelfile, and drop them (parser/parser.go)."""
PARAMETERS = {
    **_all("num_ctx num_batch num_gpu main_gpu num_thread num_keep seed num_predict top_k", Known("integer")),
    **_all("top_p min_p typical_p temperature repeat_penalty presence_penalty frequency_penalty", Known("float")),
    "repeat_last_n": Known("integer"),
    "use_mmap": Known("boolean"),
    "stop": Known(),
    "draft_num_predict": Known("integer", "0.30"),
    **DROPPED_PARAMETERS,
}
"""api/types.go."""

RUN_FLAGS = {
    **_all("help insecure nowordwrap verbose", Known("switch"), "--"),
    **_all("format keepalive", Known(), "--"),
    **_all("think hidethinking", Known("switch", "0.9"), "--"),
    **_all("experimental experimental-websearch experimental-yolo", Known("switch", "0.14", "0.31.2"), "--"),
    **_all("width height steps seed negative", Known("text", "0.14", "0.32.6"), "--"),
    "--imagegen": Known("switch", "0.16.2", "0.32.6"),
    "--truncate": Known("switch", "0.12.10"),
    "--dimensions": Known("text", "0.12.10"),
    "-h": Known("switch"),
}
"""cmd/cmd.go."""

_FALSE = ("0", "f", "F", "false", "False", "FALSE")
FORMS = {
    "digits": r"[0-9]{1,19}",
    "integer": r"[+-]?[0-9]{1,18}",
    "float": r"[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?|(?i:inf|infinity|nan))",
    "boolean": "|".join((*_FALSE, "1", "t", "T", "true", "True", "TRUE")),
    "duration": r"[+-]?([0-9]+|(([0-9]+\.?[0-9]*|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)",
}
"""What Go's parsers take."""


@remembered
def names_in(table: Mapping[str, Known], version: Version) -> set[str]:
    return {name for name, known in table.items() if version.within(known.since, known.before)}


def run_words(launch: Launch) -> tuple[list[Word], list[Word]]:
    """The flags of `ollama run`, and its other words: the model, and then the prompt."""
    flags, others, words = list[Word](), list[Word](), iter(launch.arguments)
    for word in words:
        if word.text == "--":
            others += words
        elif not (word.known and re.match(r"--?[A-Za-z]", word.text)):
            others.append(word)
        else:
            flags.append(word)
            if "=" not in word.text and RUN_FLAGS.get(word.text, Known("text" if others else "switch")).takes == "text":
                next(words, None)
    return flags, others


class Settings:
    def __init__(self, launch: Launch) -> None:
        self._words = {**launch.env, **launch.options}

    def span(self, *names: str) -> Span | None:
        return next((word.span for name in names if (word := self._words.get(name)) and word.span), None)

    def text(self, name: str) -> str:
        word = self._words.get(name)
        return word.text.strip().strip("\"'") if word and word.known else ""

    def number(self, name: str) -> int | None:
        """Anything but plain digits leaves the default."""
        return int(text) if re.fullmatch(FORMS["digits"], text := self.text(name)) else None

    def switch(self, name: str) -> bool | None:
        """Anything that Go does not read as false is true, `off` and `no` included."""
        return text not in _FALSE if (text := self.text(name)) else None
