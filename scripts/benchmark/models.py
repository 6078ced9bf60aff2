"""Models of shapes that no preset has, as files with real headers. Their weights are holes, and take no disk."""

import json
import math
import os
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np

Config = dict[str, Any]

_FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
_GGUF_NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "lm_head": "output",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    "mlp.gate": "ffn_gate_inp",
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in "qkv"},
    **{f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")},
    **{f"mlp.experts.0.{part}_proj": f"ffn_{part}_exps" for part in ("gate", "up", "down")},
}


def dense(dice: random.Random) -> Config:
    """From 3 to 7 billion weights."""
    heads = dice.choice((24, 32))
    return {
        "model_type": "llama",
        "torch_dtype": "bfloat16",
        "num_hidden_layers": dice.randrange(26, 36),
        "hidden_size": 128 * heads,
        "intermediate_size": 256 * dice.randrange(32, 48),
        "num_attention_heads": heads,
        "num_key_value_heads": dice.choice((4, 8)),
        "head_dim": 128,
        "vocab_size": 256 * dice.randrange(500, 620),
        "max_position_embeddings": 2**20,
    }


def sparse(dice: random.Random, layers: int) -> Config:
    """At 60 layers, about 600 billion weights in 46,000 matrices."""
    return dense(dice) | {
        "model_type": "qwen3_moe",
        "num_hidden_layers": layers,
        "hidden_size": 6144,
        "num_attention_heads": 64,
        "num_key_value_heads": 8,
        "num_experts": 256,
        "num_experts_per_tok": dice.choice((6, 8)),
        "moe_intermediate_size": 2048,
        "quantization_config": _FP8,
    }


def hybrid(dice: random.Random) -> Config:
    """About 30 billion weights, with Gated DeltaNet layers, experts and a draft block."""
    return dense(dice) | {
        "model_type": "qwen3_5_moe",
        "num_hidden_layers": 4 * dice.randrange(8, 12),
        "mtp_num_hidden_layers": 1,
        "hidden_size": 2048,
        "num_attention_heads": 16,
        "num_key_value_heads": 2,
        "head_dim": 256,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 32,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "linear_conv_kernel_dim": 4,
        "num_experts": 32 * dice.randrange(6, 9),
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 512,
        "shared_expert_intermediate_size": 512,
    }


def _modules(config: Config, experts: int) -> Iterator[tuple[int | None, str, tuple[int, ...]]]:
    """Each with its layer, and with so many of that layer's experts."""
    width, vocabulary = config["hidden_size"], config["vocab_size"]
    queries, keys = (config["head_dim"] * config[f"num_{kind}_heads"] for kind in ("attention", "key_value"))
    inner = config["moe_intermediate_size" if experts else "intermediate_size"]
    block: dict[str, tuple[int, ...]] = {"input_layernorm": (width,), "post_attention_layernorm": (width,)}
    block |= {"self_attn.q_proj": (queries, width), "self_attn.o_proj": (width, queries)}
    block |= {"self_attn.k_proj": (keys, width), "self_attn.v_proj": (keys, width)}
    block |= {"mlp.gate": (config["num_experts"], width)} if experts else {}
    for network in [f"mlp.experts.{number}" for number in range(experts)] or ["mlp"]:
        block |= {f"{network}.{part}_proj": (inner, width) for part in ("gate", "up")}
        block[f"{network}.down_proj"] = (width, inner)
    yield None, "model.embed_tokens", (vocabulary, width)
    for layer in range(config["num_hidden_layers"]):
        yield from ((layer, name, shape) for name, shape in block.items())
    yield None, "model.norm", (width,)
    yield None, "lm_head", (vocabulary, width)


def write_config(folder: Path, config: Config) -> Path:
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def write_safetensors(folder: Path, config: Config, shards: int) -> Path:
    tensors = []
    for layer, module, shape in _modules(config, config.get("num_experts", 0)):
        name = module if layer is None else f"model.layers.{layer}.{module}"
        quantised = "quantization_config" in config and module.endswith("_proj")
        tensors.append((f"{name}.weight", "F8_E4M3" if quantised else "BF16", shape))
        tensors += [(f"{name}.weight_scale_inv", "F32", tuple(size // 128 for size in shape))] * quantised
    write_config(folder, config)
    index, each = {}, math.ceil(len(tensors) / shards)
    for shard in range(shards):
        path, header, end = folder / f"model-{shard + 1:05}-of-{shards:05}.safetensors", {}, 0
        for name, dtype, shape in tensors[shard * each : (shard + 1) * each]:
            start, end = end, end + math.prod(shape) * {"F8_E4M3": 1, "BF16": 2, "F32": 4}[dtype]
            header[name], index[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}, path.name
        text = json.dumps(header, separators=(",", ":")).encode()
        os.truncate(path, path.write_bytes(len(text).to_bytes(8, "little") + text) + end)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": index}, indent=2))
    return folder


def write_gguf(path: Path, config: Config, shards: int = 1) -> Path:
    """In Q4_K, with a vocabulary and its merges. Gives the first shard."""
    experts = config.get("num_experts", 0)
    modules = list(_modules(config, min(experts, 1)))
    each = math.ceil(len(modules) / shards) if shards > 1 else 0
    writer = gguf.GGUFWriter(path, "qwen3moe" if experts else "llama", split_max_tensors=each)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(config["head_dim"])
    writer.add_value_length(config["head_dim"])
    if experts:
        writer.add_expert_count(experts)
        writer.add_expert_used_count(config["num_experts_per_tok"])
        writer.add_expert_feed_forward_length(config["moe_intermediate_size"])
    writer.add_token_list([f"w{number}" for number in range(config["vocab_size"])])
    writer.add_token_merges([f"w {number}" for number in range(config["vocab_size"])])
    for layer, module, shape in modules:
        name = f"{_GGUF_NAMES[module]}.weight" if layer is None else f"blk.{layer}.{_GGUF_NAMES[module]}.weight"
        shape = (experts, *shape) if "experts" in module else shape
        kind = gguf.GGMLQuantizationType["F32" if len(shape) == 1 or module == "mlp.gate" else "Q4_K"]
        block, block_bytes = gguf.GGML_QUANT_SIZES[kind]
        writer.add_tensor_info(name, shape, np.dtype(np.float32), math.prod(shape) // block * block_bytes, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    parts = writer.format_shard_names(path)
    for part, tensors in zip(parts, writer.tensors, strict=True):
        sizes = (part.stat().st_size, *(tensor.nbytes for tensor in tensors.values()))
        os.truncate(part, sum(writer.ggml_pad(size, writer.data_alignment) for size in sizes))
    return Path(parts[0])
