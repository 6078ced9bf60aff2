#!/usr/bin/env bash
# gpu-advisor: gpu="RTX 4090"
set -euo pipefail
export HF_TOKEN=SECRET
ctx=${CTX:-8192}
word="SECRET"
args=(
  -ngl 99 # all of them
  --api-key "$word"
)
# gpu-advisor: model=llama-3.1-8b weights=Q4_K_M
exec llama-server -m /models/chat.gguf -c "$ctx" \
  --port 8080 "${args[@]}"
