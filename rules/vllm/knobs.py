"""The flags that `--fix` turns."""

from gpu_advisor.rules.knobs import Knob, Knobs, variables
from gpu_advisor.rules.paged.knobs import COPIES, GRAPHS, PROMPT_SPEED, SEQUENCES
from gpu_advisor.rules.vllm.budget import VllmServer

_KNOBS = (
    Knob("--cpu-offload-gb", "offload"),
    Knob("--kv-cache-dtype", "cache"),
    Knob("--max-model-len", "context"),
    Knob("--data-parallel-size", less_costs=COPIES),
    Knob("--pipeline-parallel-size"),
    Knob("--tensor-parallel-size"),
    Knob("--enable-expert-parallel"),
    Knob("--decode-context-parallel-size"),
    *variables("VLLM_PP_LAYER_PARTITION"),
    Knob("--dtype"),
    Knob("--max-num-seqs", less_costs=SEQUENCES, usual=256),
    Knob("--max-num-batched-tokens", less_costs=PROMPT_SPEED, usual=8192),
    Knob("--max-cudagraph-capture-size", less_costs=GRAPHS, usual=512),
    Knob("--enable-chunked-prefill"),
    Knob("--block-size"),
    Knob("--num-gpu-blocks-override"),
    Knob("--kv-cache-memory-bytes"),
    Knob("--gpu-memory-utilization", "share"),
)
SIZING: Knobs[VllmServer] = Knobs(sizing=_KNOBS, share=lambda server: server.setup.utilisation)
