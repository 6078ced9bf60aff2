# gpu-advisor: gpu=H100
model-path: Qwen/Qwen3-8B
context-length: 8192
mem-fraction-static: 0.8
port: 8000
api-key: "SECRET"
