"""Users' files of any length. No two servers in one have the same settings, so each needs its own assessment."""

import random
from collections.abc import Iterator, Sequence
from pathlib import Path

import yaml

_IMAGE = "ghcr.io/ggml-org/llama.cpp:server-cuda"
_FAULTS = (" --cache-reus 256", " -ctv q8_0 -fa off", " -c 1000000")
"""A misspelt flag, a refused pair of flags, and too much context."""


def _settings(dice: random.Random, models: Sequence[Path], count: int, *, faulty: bool) -> Iterator[str]:
    for number, context in enumerate(dice.sample(range(4096, 4096 + 32 * 1000, 32), count)):
        cache = dice.choice(("f16", "f16", "q8_0", "q4_0"))
        flags = f"-m {dice.choice(models)} -c {context} -np {dice.choice((1, 2, 4))} -ctk {cache} -ctv {cache} -fa on"
        yield flags + _FAULTS[number % len(_FAULTS)] * faulty


def llama_swap(dice: random.Random, models: Sequence[Path], count: int, *, faulty: bool = False) -> str:
    """They run one at a time."""
    entries = {
        f"model-{number}": {"cmd": "${server} " + flags, "ttl": 300}
        for number, flags in enumerate(_settings(dice, models, count, faulty=faulty))
    }
    return _yaml({"macros": {"server": "llama-server --port ${PORT} -ngl 99 --jinja"}, "models": entries})


def compose(dice: random.Random, models: Sequence[Path], count: int, *, faulty: bool = False) -> str:
    """They run at once, on eight cards."""

    def service(number: int, flags: str) -> object:
        card = {"driver": "nvidia", "device_ids": [str(number % 8)], "capabilities": ["gpu"]}
        return {
            "image": _IMAGE,
            "command": f"{flags} -ngl 99 --host 0.0.0.0",
            "volumes": [f"{models[0].parent}:{models[0].parent}:ro"],
            "ports": [f"127.0.0.1:{8000 + number}:8080"],
            "deploy": {"resources": {"reservations": {"devices": [card]}}},
        }

    settings = enumerate(_settings(dice, models, count, faulty=faulty))
    return _yaml({"services": {f"model-{number}": service(number, flags) for number, flags in settings}})


def script(command: str) -> str:
    return f'#!/usr/bin/env bash\nset -euo pipefail\nPORT="${{PORT:-8080}}"\nexec {command} \\\n  --port "$PORT"\n'


def log(dice: random.Random, size: int) -> str:
    """Of a llama-server that ran out of memory after so many bytes."""
    lines = list[str]()
    end = "ggml_backend_cuda_buffer_type_alloc_buffer: allocating 9216.00 MiB on device 0: cudaMalloc failed"
    while size > 0:
        lines.append(f"slot update_slots: id  0 | task {len(lines)} | prompt done, n_past = {dice.randrange(9999)}\n")
        size -= len(lines[-1])
    return f"{''.join(lines)}{end}: out of memory\n"


def _yaml(document: object) -> str:
    return yaml.safe_dump(document, sort_keys=False, width=1000)
