"""The flags that `--fix` turns."""

from gpu_advisor.rules.knobs import Knob, Knobs, variables
from gpu_advisor.rules.paged.knobs import COPIES, GRAPHS, PROMPT_SPEED, SEQUENCES
from gpu_advisor.rules.sglang.budget import SglangServer
from gpu_advisor.rules.sglang.fraction import static_fraction

_KNOBS = (
    Knob("--cpu-offload-gb", "offload"),
    Knob("--kv-cache-dtype", "cache"),
    Knob("--context-length", "context"),
    Knob("--dp-size", less_costs=COPIES),
    *map(Knob, ("--pp-size", "--tp-size", "--ep-size", "--attn-dp-size", "--enable-dp-attention")),
    *variables("SGLANG_PP_LAYER_PARTITION"),
    Knob("--dtype"),
    Knob("--max-running-requests", less_costs=SEQUENCES, usual=256),
    Knob(
        "--max-mamba-cache-size", less_costs="all but {value} state slots, of which a request takes several", usual=256
    ),
    Knob("--chunked-prefill-size", less_costs=PROMPT_SPEED, usual=8192),
    Knob("--cuda-graph-max-bs-decode", less_costs=GRAPHS, usual=256),
    Knob("--cuda-graph-max-bs", less_costs=GRAPHS, usual=256),
    Knob("--page-size"),
    Knob("--swa-full-tokens-ratio"),
    Knob("--max-total-tokens"),
    Knob("--mem-fraction-static", "share"),
)
SIZING: Knobs[SglangServer] = Knobs(
    sizing=_KNOBS, share=lambda server: static_fraction(server.setup), shares_free_memory=True
)
