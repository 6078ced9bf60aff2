"""Commands are read as the engines' own parsers read them."""

import pytest

from support.paged import check, errors, server

LLAMA = "llama-3.1-8b"


def setup(command, version=None, gpu="2x H100"):
    return server(command, LLAMA, gpu, version).setup


@pytest.mark.parametrize(
    ("command", "context"),
    [
        ("vllm serve m --max-model-len 32k", 32_000),
        ("vllm serve m --max_model_len=32K", 32_768),
        ("vllm serve m --max-model 1.5k", 1500),
        ("vllm serve --max-model-len 64 --max-model-len 128 m", 128),
        ("python3 -m vllm.entrypoints.openai.api_server --model m", 131_072),
        ("sglang serve m --context-length 32k", 32_000),
        ("python -m sglang.launch_server --model m --context-len=32Ki", 32_768),
    ],
)
def test_lengths(command, context):
    found = setup(command)
    assert (found.context, found.settings.faults, found.settings.unknown_flags) == (context, [], [])


@pytest.mark.parametrize(
    ("command", "version", "code", "words"),
    [
        ("vllm serve m --max-model-len 1.5K", None, "invalid-value", "whole number"),
        ("vllm serve m --enforce-eager=true", None, "invalid-value", "takes no value"),
        ("vllm serve m --enforce-eager true", None, "unknown-flag", "takes no value"),
        ("vllm serve m --model n", None, "invalid-value", "twice"),
        ("vllm serve m --gpu-memory-utilization 90", None, "invalid-value", "from 0 to 1"),
        ("vllm serve m --limit-mm-per-prompt image=2", None, "invalid-value", "JSON"),
        ("vllm serve m --tp 2", None, "unknown-flag", "no flag --tp"),
        ("vllm serve m --max-num 2", None, "unknown-flag", "ambiguous"),
        ("vllm serve m --swap-space 4", "0.18", "unknown-flag", "removed in vLLM 0.18"),
        ("vllm serve m --disable-log-requests", "0.20", "unknown-flag", "removed"),
        ("vllm serve m --language-model-only", "0.11.0", "unknown-flag", "came with vLLM 0.17"),
        ("sglang serve m --context-length 32K", None, "invalid-value", "Ki"),
        ("sglang serve m --context_length 64", None, "unknown-flag", "no flag"),
        ("sglang serve m --pp 2", None, "unknown-flag", "ambiguous"),
        ("sglang serve m --cuda-graph-max-bs 8", "0.5.23", "unknown-flag", "removed in SGLang 0.5.20"),
        ("sglang serve m --disable-cuda-graph", "1.0.1", "unknown-flag", "removed"),
        ("sglang serve --port 1", None, "invalid-value", "no model"),
    ],
)
def test_refusals(command, version, code, words):
    plan = check(command, LLAMA, "2x H100", version)
    assert errors(plan) == {code}
    assert words in plan.findings[0].message


@pytest.mark.parametrize(
    ("command", "version"),
    [
        ("vllm serve m -tp 2 -O3 --gpu-memory-util 0.8 --served-model-name a b --seed -1", None),
        ("vllm serve m --disable-prefix-caching --disable-log-requests --no-enable-chunked-prefill", "0.33"),
        ("vllm serve m --swap-space 4 --disable-log-requests -O3 --limit-mm-per-prompt image=2", "0.8.5"),
        ("sglang serve m --tp 2 --mem-fraction 0.8 --disable-decode-cuda-graph", None),
        ("python -m sglang.launch_server --model m --tp 2 --disable-cuda-graph --cuda-graph-max-bs 8", "0.4.10"),
    ],
)
def test_valid_commands(command, version):
    assert not errors(check(command, LLAMA, "2x H100", version))


def test_dotted_keys_replace_the_json_value():
    whole = """-cc '{"cudagraph_mode":"NONE"}'"""
    assert not setup(f"vllm serve m {whole}").graphs
    assert setup(f"vllm serve m -cc.max_cudagraph_capture_size=16 {whole}").graph_requests == 16


def test_what_cannot_be_seen_leaves_a_shortage_uncertain():
    assert errors(check("vllm serve m", LLAMA, "RTX 3090")) == {"kv-pool-too-small"}
    assert check("vllm serve m --config c.yaml", LLAMA, "RTX 3090").verdict == "uncertain"


def test_a_config_joined_by_an_equals_sign_is_ignored():
    plan = check("vllm serve m --config=c.yaml", LLAMA, "H100")
    assert (plan.verdict, plan.findings[0].code) == ("degraded", "config-ignored")


def test_a_stray_word_is_not_printed():
    plan = check("vllm serve m hunter2 --api-kye=hunter2", LLAMA, "H100")
    assert errors(plan) == {"unknown-flag"}
    assert "hunter2" not in str(plan.findings)
