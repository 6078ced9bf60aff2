# gpu-advisor: gpu=H100
services:
  # gpu-advisor: model=qwen3-8b weights=bf16
  chat:
    image: vllm/vllm-openai:v0.33.0
    command: [Qwen/Qwen3-8B, --max-model-len, "8192", --gpu-memory-utilization, "0.5", --port, "8000", --api-key, "SECRET"]
    environment:
      HF_TOKEN: SECRET
    ipc: host
    ports: ["127.0.0.1:8000:8000"]
    deploy: &gpu
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
  # gpu-advisor: model=qwen3-4b weights=Q8_0
  small:
    image: ghcr.io/ggml-org/llama.cpp:server-cuda
    command: >
      -m /models/small.gguf -c 8192 -ngl 99
      --host 0.0.0.0 --api-key SECRET
    ports: ["127.0.0.1:8081:8080"]
    deploy: *gpu
  database:
    image: postgres
    environment:
      - POSTGRES_PASSWORD=SECRET
