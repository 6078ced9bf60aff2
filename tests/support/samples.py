"""A config of each structured format."""

MANIFEST = """
---
# Source: chart/templates/all.yaml
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data:
  LENGTH: "8192"
  config.yaml: |
    # the engine's own
    dtype: half
    enforce-eager: true
    enable-prefix-caching: false
    max-num-seqs: 4
  run.sh: |
    #!/bin/bash
    exec vllm serve "$MODEL" --seed $(date +%s) "$@"
---
apiVersion: v1
kind: Secret
metadata: {name: keys}
stringData: {OPAQUE: hunter2hunter2}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: llm
spec:
  template:
    spec:
      containers:
      - name: server
        image: vllm/vllm-openai:v0.33.0
        args:
        - $(MODEL)
        - --max-model-len=$(MAX_LENGTH)
        - --config
        - /etc/llm/config.yaml
        envFrom:
        - {prefix: MAX_, configMapRef: {name: settings}}
        - secretRef: {name: keys}
        env:
        - name: MODEL
          value: Qwen/Qwen3-8B
        resources:
          limits:
            nvidia.com/gpu: 2
            memory: 16G
        livenessProbe:
          httpGet: {path: /health, port: 8000}
          initialDelaySeconds: 20
        volumeMounts:
        - {name: settings, mountPath: /etc/llm}
      volumes:
      - name: settings
        configMap: {name: settings}
"""

LLAMA_SWAP = """
startPort: 9000
macros:
  context: 4096
  server: >
    /opt/llama-server --port ${PORT}
    -c ${context}
models:
  small:
    cmd: |
      ${server} \\
      # ${not-a-macro}
      -m "/models/a b.gguf"
      --jinja
      --alias ${MODEL_ID}
    env:
      - CUDA_VISIBLE_DEVICES=0
  large:
    macros: {context: 8192}
    cmd: ${server} --api-key ${env.KEY}
  speech:
    cmd: whisper-server --port ${PORT}
  boxed:
    cmd: docker run --gpus all -p ${PORT}:8000 vllm/vllm-openai:v0.33.0 a/b
"""

VLLM_YAML = """
model: a/b  # why
tensor_parallel_size: 2
gpu-memory-utilization: 0.90
enforce-eager: yes
trust-remote-code: false
served-model-name: [x, 010]
speculative-config:
  method: mtp
  num_speculative_tokens: 2  # deep
"""

PRESETS = """
version = 1
[*]
c = 8192 ; for all
ngl = 99

[first]
model = /a.gguf
ctx-size = 4096
no-warmup = true
jinja = false
port = 1
LLAMA_ARG_N_PARALLEL = 2
load-on-startup = true

[org/second:Q8_0]
"""

RECIPE = """
SERVE_ENTRY=api
TP=2
MTP=2
MAXLEN=${LENGTH:-8192}  # why
KV=4000000000
FEATURES="expert-parallel mamba-align"
EXTRA_ARGS=--monokernel
VLLM_RDNA_GDN_LEAPQUANT=1
"""

COMPOSE = """
x-gpu: &gpu
  shm_size: 1g
  deploy: {resources: {reservations: {devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]}}}
services:
  llm:
    <<: *gpu
    image: vllm/vllm-openai:v0.33.0
    environment: [VLLM_USE_V1=1]
    command: >
      Qwen/Qwen3-8B
      --max-model-len ${LENGTH:-4096}
    ports: ["127.0.0.1:80:8000"]
    volumes: ["./models:/models"]
    healthcheck: {test: "true", start_period: 10m}
"""
ALL = {
    "compose.yaml": COMPOSE,
    "manifest.yaml": MANIFEST,
    "swap.yaml": LLAMA_SWAP,
    "vllm.yaml": VLLM_YAML,
    "presets.ini": PRESETS,
    "recipe.env": RECIPE,
    "Modelfile": 'FROM a\nSYSTEM """b\nc"""\nPARAMETER num_ctx 8\n',
    "strata.json": '{"exe": "strata-poly", "args": ["--model", "a.gguf", "--kv-whole"], "env": {"A": "1"}}',
}
