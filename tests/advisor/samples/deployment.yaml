apiVersion: v1
kind: Secret
metadata: {name: hub}
stringData:
  read-only: SECRET
---
# gpu-advisor: gpu=H100 model=qwen3-32b weights=bf16
apiVersion: apps/v1
kind: Deployment
metadata:
  name: chat
spec:
  template:
    spec:
      containers:
        - name: server
          image: vllm/vllm-openai:v0.33.0
          args:
            - Qwen/Qwen3-32B
            - --tensor-parallel-size=2
            - --max-model-len=8192
            - --port=8000
            - --api-key
            - SECRET
          env:
            - name: HF_TOKEN
              value: SECRET
          resources:
            limits: {nvidia.com/gpu: 2}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: shm
          emptyDir: {medium: Memory}
