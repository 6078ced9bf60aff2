"""What the knobs of vLLM and SGLang have in common."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from gpu_advisor.rules.knobs import ANY_NUMBER, Knobs, Spelt
from gpu_advisor.rules.launch import Build, Launch
from gpu_advisor.rules.paged.flags import flags, meant_by
from gpu_advisor.rules.paged.server import AnyServer
from gpu_advisor.rules.paged.settings import Settings

PROMPT_SPEED = "some speed on long prompts"
SEQUENCES = "running more than {value} requests together"
GRAPHS = "CUDA graphs for batches of more than {value}"
COPIES = "the model's separate copies"


def knobs_of(settings_of: Callable[[Launch], Settings], sizing: Knobs[Any]) -> Knobs[AnyServer]:
    def spelt(launch: Launch, name: str) -> Spelt | None:
        return spelt_in(launch.engine, launch.program, launch.build.version, name)

    @functools.lru_cache(maxsize=1024)
    def spelt_in(engine: str, program: str, version: str | None, name: str) -> Spelt | None:
        bare = settings_of(Launch.of(engine, program.split(), {}, Build(version=version)))
        name = name.partition(".")[0].replace("_", "-") if bare.syntax.flexible else name
        old = flags(bare.syntax).get(name) if name not in bare.known else None
        meant = [] if old else meant_by(name, bare.known)
        flag, negates = bare.known[meant[0]] if len(meant) == 1 else (old, False)
        if not flag:
            return None
        on, off = (
            full if full in bare.known and bare.has(flag.key) else None
            for full in (f"--{flag.key}", f"--no-{flag.key}")
        )
        return Spelt(flag.key, ANY_NUMBER if flag.takes in ("list", "any") else int(bool(flag.takes)), on, off, negates)

    return replace(sizing, spelt=spelt, cache_rank=_cache_rank, cards=lambda server: server.setup.visible)


def _cache_rank(server: AnyServer) -> int:
    return int(any(not kernel.kv_type.is_plain for kernel in server.setup.kernels.values()))
