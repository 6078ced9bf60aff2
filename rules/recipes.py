"""The keys of a recipe for vllm-rdna's launcher, tools/rdna/serve_rdna.sh, and what it makes of them."""

import re

FLAGS = {
    "SERVED_NAME": "--served-model-name",
    "HOST": "--host",
    "PORT": "--port",
    "TP": "--tensor-parallel-size",
    "PP": "--pipeline-parallel-size",
    "BLOCK_SIZE": "--block-size",
    "REPLAYSSM_STATE_DTYPE": "--replayssm-state-dtype",
    "MAXLEN": "--max-model-len",
    "SEQS": "--max-num-seqs",
    "MAXBAT": "--max-num-batched-tokens",
    "LPTH": "--long-prefill-token-threshold",
    "PREFILL_INTERVAL": "--prefill-schedule-interval",
    "DIST_TIMEOUT": "--distributed-timeout-seconds",
    "GMEM": "--gpu-memory-utilization",
    "KV": "--kv-cache-memory-bytes",
}
ATTENTION = {"fa": "RDNA_ATTN", "triton": "TRITON_ATTN", "none": "", "off": ""}
FEATURES = {
    **{name: f"--enable-{name}" for name in ("prefix-caching", "prompt-tokens-details", "expert-parallel")},
    **{name: f"--{name}" for name in ("trust-remote-code", "language-model-only", "skip-mm-profiling")},
    "auto-tool": "--enable-auto-tool-choice --tool-call-parser qwen3_coder",
    "reasoning": "--reasoning-parser qwen3",
    "mamba-align": "--mamba-cache-mode align",
    "vision-cap": "--limit-mm-per-prompt LIMIT_MM_PER_PROMPT --mm-processor-kwargs MM_PROCESSOR_KWARGS",
}
EXPORTED = re.compile(
    r"(VLLM|[NR]CCL|HSA|(PY)?TORCH|OMP|TOKENIZERS|FLASH|HIP|ROCM|RDNA|GPU|TRITON|HF|TRANSFORMERS)_|PYTHON"
)
