# gpu-advisor: gpu=H100
model: Qwen/Qwen3-8B
max-model-len: 8192
gpu-memory-utilization: 0.9
port: 8000
api-key: SECRET
