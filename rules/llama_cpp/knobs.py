"""The flags that `--fix` turns."""

from collections.abc import Sequence

from gpu_advisor.kernels.formats import FORMATS
from gpu_advisor.rules.engine import halves
from gpu_advisor.rules.knobs import Knob, Knobs, Spelt
from gpu_advisor.rules.launch import Launch
from gpu_advisor.rules.llama_cpp.flags import flags, program_named, spelling
from gpu_advisor.rules.llama_cpp.server import Server
from gpu_advisor.rules.llama_cpp.versions import RELEASES

_PROMPT_SPEED = "some speed on long prompts"


def _spelt(launch: Launch, name: str) -> Spelt | None:
    name = name.replace("_", "-") if name.startswith("--") else name
    program = program_named(launch.program)
    if not (flag := flags(program).get(name)):
        return None
    version = RELEASES.find(launch.build.version)
    on, off = (spelling(flag.key, version, on=state, program=program) for state in (True, False))
    variables = [variable for variable in flag.variables if flag.exists(variable, version) is not False]
    return Spelt(flag.key, flag.values(version), on, off, name in flag.negations, variables)


def cache_rank(server: Server, kv_types: Sequence[str]) -> int:
    def size(*kinds: str) -> float:
        return sum(FORMATS[kind].block_bytes / FORMATS[kind].block for kind in kinds)

    return max(0, sum(size(*halves(kind)) >= size(server.k_type, server.v_type) for kind in kv_types) - 1)


def knobs(kv_types: Sequence[str]) -> Knobs[Server]:
    return Knobs(
        spelt=_spelt,
        sizing=(
            *(Knob(name, "offload") for name in ("-ot", "--cpu-moe", "--n-cpu-moe", "--n-cpu-ffn", "-ngl")),
            Knob("--cache-type-v", "cache"),
            Knob("--cache-type-k", "cache"),
            Knob("--parallel"),
            Knob("--ctx-size", "context"),
            Knob("--swa-full", costs="the reuse of prompts that are longer than the window"),
            Knob("--split-mode"),
            Knob("--tensor-split"),
            Knob("--ubatch-size", less_costs=_PROMPT_SPEED, usual=512),
            Knob("--cache-ram", less_costs="some of the prompt cache"),
            Knob("--kv-unified"),
            Knob("--batch-size"),
            Knob("--flash-attn"),
        ),
        cache_rank=lambda server: cache_rank(server, kv_types),
        contexts=lambda server: 1 if server.shares_pool else server.slots,
        cards=lambda server: server.devices,
    )
