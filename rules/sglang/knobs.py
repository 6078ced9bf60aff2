"""The flags that `--fix` turns."""

from gpu_advisor.rules.knobs import Knob, variables
from gpu_advisor.rules.paged.knobs import COPIES, GRAPHS, PROMPT_SPEED, SEQUENCES

SIZING = (
    Knob("--cpu-offload-gb", "offload"),
    Knob("--kv-cache-dtype", "cache"),
    Knob("--context-length", "context"),
    Knob("--dp-size", less_costs=COPIES),
    *map(Knob, ("--pp-size", "--tp-size", "--ep-size", "--attn-dp-size", "--enable-dp-attention")),
    *variables("SGLANG_PP_LAYER_PARTITION"),
    Knob("--dtype"),
    Knob("--max-running-requests", less_costs=SEQUENCES, usual=256),
    Knob("--max-mamba-cache-size"),
    Knob("--chunked-prefill-size", less_costs=PROMPT_SPEED, usual=8192),
    Knob("--cuda-graph-max-bs-decode", less_costs=GRAPHS, usual=256),
    Knob("--cuda-graph-max-bs", less_costs=GRAPHS, usual=256),
    Knob("--max-total-tokens"),
    Knob("--mem-fraction-static"),
)
