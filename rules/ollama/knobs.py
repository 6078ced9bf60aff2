"""The variables and parameters that `--fix` turns."""

from gpu_advisor.rules.knobs import Knob, Knobs, variables
from gpu_advisor.rules.llama_cpp.knobs import cache_rank
from gpu_advisor.rules.ollama.resolve import OWN_KV_TYPES, Server

KNOBS: Knobs[Server] = Knobs(
    sizing=(
        Knob("num_gpu", "offload", "parameter"),
        Knob("OLLAMA_KV_CACHE_TYPE", "cache", "variable"),
        Knob("OLLAMA_NUM_PARALLEL", target="variable"),
        Knob("num_ctx", "context", "parameter"),
        Knob("OLLAMA_CONTEXT_LENGTH", "context", "variable"),
        Knob("num_batch", target="parameter", costs="some speed on long prompts"),
        *variables("OLLAMA_SCHED_SPREAD", "OLLAMA_FLASH_ATTENTION"),
    ),
    cache_rank=lambda server: cache_rank(server.child, OWN_KV_TYPES),
)
