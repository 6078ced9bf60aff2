# gpu-advisor: gpu=RTX 4090 model=llama-3.1-8b weights=Q4_K_M
apiKeys:
  - SECRET
macros:
  word: SECRET
  server: llama-server --port ${PORT} -ngl 99 --api-key ${word}
models:
  chat:
    cmd: |
      ${server}
      -m /models/chat.gguf -c 8192
  long:
    cmd: ${server} -m /models/chat.gguf -c 32768
    env:
      - HF_TOKEN=SECRET
groups:
  both: {swap: false, members: [chat, long]}
