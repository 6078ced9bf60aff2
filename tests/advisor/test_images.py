import pytest

from gpu_advisor.readers.configs.images import start
from gpu_advisor.rules.launch import Word

LLAMA = "ghcr.io/ggml-org/llama.cpp"


def started(image, entry_point=None, command=None):
    entry_point, command = (None if text is None else [*map(Word, text.split())] for text in (entry_point, command))
    return start(Word(image), entry_point, command)


@pytest.mark.parametrize(
    ("image", "entry_point", "command", "argv"),
    [
        (f"{LLAMA}:server-cuda", None, "-m a", "/app/llama-server -m a"),
        (f"{LLAMA}:light", None, "-m a", "/app/llama-cli -m a"),
        (f"{LLAMA}:full-rocm-b9222", None, "--server -m a", "./llama-server -m a"),
        ("vllm/vllm-openai", None, "a/b", "vllm serve a/b"),
        ("vllm/vllm-openai:v0.11.0", None, "--model a", "python3 -m vllm.entrypoints.openai.api_server --model a"),
        ("mirror.example:5000/vllm/vllm-openai:v0.11.1@sha256:00", None, "vllm serve a", "vllm serve a"),
        ("vllm/vllm-openai", None, "serve a", "vllm serve a"),
        ("ollama/ollama", None, "ollama serve", "ollama serve"),
        ("vllm/vllm-openai:v0.11.1", "", "vllm serve a", "vllm serve a"),
        ("lmsysorg/sglang:v0.5.9", None, "sglang serve a", "sglang serve a"),
        ("ollama/ollama", None, None, "/bin/ollama serve"),
        ("ollama/ollama", "sh", None, "sh"),
        ("example/my-vllm", None, "--model a", "vllm serve --model a"),
        ("example/my-vllm", None, "scripts/start.sh --model a", "scripts/start.sh --model a"),
        ("redis", None, "--port 1", "--port 1"),
    ],
)
def test_what_an_image_runs(image, entry_point, command, argv):
    assert [word.text for word in started(image, entry_point, command).argv] == argv.split()


@pytest.mark.parametrize(
    ("image", "version", "backend"),
    [
        (f"{LLAMA}:server-cuda13-b9222", "b9222", "cuda"),
        (f"{LLAMA}:server-vulkan", None, "vulkan"),
        ("vllm/vllm-openai:v0.33.0-cu129", "0.33.0", "cuda"),
        ("vllm/vllm-openai-rocm:nightly", None, "rocm"),
        ("rocm/vllm:rocm6.4.1_vllm_0.10.1_20250909", "0.10.1", "rocm"),
        ("lmsysorg/sglang:v0.5.9-rocm700-mi30x", "0.5.9", "rocm"),
        ("ollama/ollama:0.24.0-rocm", "0.24.0", "rocm"),
        ("example/my-vllm:v1.2.3", "unlisted", None),
    ],
)
def test_the_tag_gives_the_build(image, version, backend):
    build = started(image).build
    assert (build.version, build.backend) == (version, backend)


def test_the_plain_llama_image_is_for_the_cpu():
    assert started(f"{LLAMA}:server").build.installed.backends == ()
