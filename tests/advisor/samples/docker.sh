# gpu-advisor: gpu=H100 model=qwen3-8b weights=bf16
docker run --rm --gpus all --ipc=host -p 127.0.0.1:8000:8000 -e HF_TOKEN=SECRET \
  -v ~/.cache/huggingface:/root/.cache/huggingface vllm/vllm-openai:v0.33.0 \
  Qwen/Qwen3-8B --max-model-len 8192 --port 8000 --api-key SECRET
