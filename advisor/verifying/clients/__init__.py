"""How each engine is started on loopback, and asked."""

from gpu_advisor.verifying.clients.client import Client
from gpu_advisor.verifying.clients.llama_cpp import LlamaCpp
from gpu_advisor.verifying.clients.ollama import Ollama
from gpu_advisor.verifying.clients.paged import Sglang, Vllm

CLIENTS: dict[str, type[Client]] = {
    "llama.cpp": LlamaCpp,
    "ollama": Ollama,
    "vllm": Vllm,
    "vllm-rdna": Vllm,
    "sglang": Sglang,
}
