"""What a GGUF file's layers are read as, and the GGUF that a config implies."""

import random
import re
import subprocess

import gguf as gguf_package
import numpy as np
import pytest

from gpu_advisor.api import AdvisorError, read_model
from gpu_advisor.kernels.sizes import MIB, round_up
from gpu_advisor.readers.gguf.header import Skipped, read_header
from gpu_advisor.readers.gguf.mixes import MIXES
from gpu_advisor.readers.models import served_as, with_projector
from gpu_advisor.readers.weights import with_weights
from gpu_advisor.rules.model import Attention, Recurrent
from support import make_gguf, program
from support.advice import HYBRID_27B, validate

SMALL = "--layers 12 --vocab 512"
CONTEXT, MICRO_BATCH, SLOTS = 16384, 512, 16


def write(path, architecture, metadata, tensors):
    writer = gguf_package.GGUFWriter(path, architecture)
    for key, value in metadata.items():
        (writer.add_array if isinstance(value, list) else writer.add_uint32)(f"{architecture}.{key}", value)
    for name, shape in tensors.items():
        writer.add_tensor(name, np.zeros(shape, np.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def blocks(count, *stems):
    names = [f"blk.{index}.{stem}.weight" for index in range(count) for stem in stems]
    return dict.fromkeys(["token_embd.weight", *names], (64, 64))


@pytest.mark.parametrize("count", [1, 63, 64, 65, 128, 5000])
def test_what_follows_a_vocabulary_is_read_whatever_its_words_are(count, tmp_path):
    dice = random.Random(count)
    sizes = [dice.choice((47, 48, 256, 259)) if dice.random() < 0.01 else dice.randrange(12) for _ in range(count)]
    words = ["".join(dice.choices("a\n\0\1", k=size)) for size in sizes]
    header = read_header(write(tmp_path / "m.gguf", "llama", {"words": words, "block_count": 7}, blocks(1)))
    assert (header.metadata["llama.words"], header.metadata["llama.block_count"]) == (Skipped(count), 7)


@pytest.mark.parametrize("architecture", make_gguf.ARCHITECTURES)
def test_the_layers_need_the_caches_that_llama_cpp_makes(gguf, architecture):
    path = gguf(f"{architecture} {SMALL}" + (" --shared-kv-layers 6" if architecture == "gemma4" else ""))
    flags = f"-c {SLOTS * CONTEXT} -np {SLOTS} -fa on -fitp on".split()
    table = subprocess.run([program("llama-fit-params"), "-m", path, *flags], capture_output=True, check=True).stdout
    ours = 0
    for mixer in (layer.mixer for layer in read_model(path).layers):
        if isinstance(mixer, Recurrent):
            ours += 4 * mixer.state_elements
        elif isinstance(mixer, Attention) and not mixer.shares_cache:
            cells = round_up(mixer.window + MICRO_BATCH, 256) if mixer.window else CONTEXT
            ours += cells * mixer.token_bytes("f16", "f16")
    assert SLOTS * ours // MIB == int(re.search(rb"Host \d+ (\d+)", table)[1])


SHAPE = {"block_count": 4, "embedding_length": 64, "context_length": 4096, "attention.head_count": 2}


@pytest.mark.parametrize(
    ("architecture", "metadata", "windows"),
    [
        ("llama", {"attention.sliding_window": 128}, [None] * 4),
        ("olmo2", {}, [None] * 4),
        ("olmo2", {"attention.sliding_window": 128}, [128, 128, 128, None]),
        ("gemma3", {"attention.sliding_window": 128, "attention.sliding_window_pattern": 2}, [128, None] * 2),
        ("gemma2", {}, [4096, None] * 2),
        ("smallthinker", {"attention.sliding_window": 128}, [None, 4096, 4096, 4096]),
        ("exaone4", {"attention.sliding_window": 128}, [None] * 4),
        ("llama4", {"attention.sliding_window": 0}, [None] * 4),
        (
            "mimo2",
            {"attention.sliding_window": 8, "attention.sliding_window_pattern": [0, 1, 1, 0]},
            [None, 8, 8, None],
        ),
    ],
)
def test_windows_follow_the_file_and_then_the_architecture(tmp_path, architecture, metadata, windows):
    model = read_model(write(tmp_path / "m.gguf", architecture, SHAPE | metadata, blocks(4, "attn_output")))
    assert [layer.mixer.window for layer in model.layers] == windows


def test_only_some_layers_of_sparse_attention_may_have_an_indexer(tmp_path):
    sizes = {"head_count_kv": 1, "key_length": 576, "value_length": 512, "key_length_mla": 192, "value_length_mla": 128}
    sizes |= {"indexer.head_count": 32, "indexer.key_length": 128, "indexer.top_k": 2048, "indexer.types": [1, 0, 0, 1]}
    metadata = SHAPE | {f"attention.{key}": value for key, value in sizes.items()}
    model = read_model(write(tmp_path / "m.gguf", "glm-dsa", metadata, blocks(4, "attn_output", "indexer.k_norm")))
    assert [bool(layer.mixer.indexer) for layer in model.layers] == [True, False, False, True]
    assert model.attention.token_bytes("f16", "f16") == 1152


@pytest.mark.parametrize("metadata", [{}, SHAPE, {"block_count": [1, 2], "embedding_length": 0}])
def test_an_unknown_architecture_is_uncertain(tmp_path, metadata):
    model = read_model(write(tmp_path / "m.gguf", "novel", metadata, {"blk.0.twist.weight": (64, 64)}))
    assert "novel" in model.not_understood and not any(layer.mixer for layer in model.layers)
    assert sum(tensor.bytes for tensor in model.tensors()) == 2 * 64 * 64
    assert validate("-c 512", model).verdict == "uncertain"


def test_a_projector_is_read_beside_a_model_and_not_as_one(gguf, tmp_path):
    shape = {"vision.block_count": 2, "vision.image_size": 896, "vision.patch_size": 14}
    projector = write(tmp_path / "mmproj.gguf", "clip", shape, {"v.blk.0.attn_q.weight": (64, 64)})
    model = read_model(gguf(f"llama {SMALL}"))
    vision = with_projector(model, projector).vision
    assert (vision.layers, vision.patches, vision.bytes, vision.path) == (2, 4096, 8192, str(projector))
    with pytest.raises(AdvisorError, match="is a projector"):
        read_model(projector)
    with pytest.raises(AdvisorError, match="not a projector"):
        with_projector(model, model.path)


def test_a_file_keeps_its_weights_whatever_the_engine(gguf):
    model = read_model(gguf(f"llama {SMALL}"))
    assert served_as(model, "safetensors") == model
    with pytest.raises(AdvisorError, match="its own weights"):
        read_model(model.path, ["Q8_0"])


@pytest.mark.parametrize(
    ("preset", "options"),
    [
        ("llama-3.1-8b", "llama"),
        ("qwen3.5-27b", f"{HYBRID_27B} --mtp-layers 1"),
        ("qwen3.5-35b-a3b", "qwen35moe --mtp-layers 1"),
        ("qwen3-30b-a3b", "qwen3moe"),
        ("llama-4-scout", "llama4"),
    ],
)
def test_a_config_gives_the_layers_and_tensors_of_the_gguf(gguf, preset, options):
    derived, read = read_model(preset, ["Q8_0"]), read_model(gguf(f"{options} --type q8_0"))
    assert derived.architecture == read.architecture
    for ours, theirs in zip(derived.layers, read.layers, strict=True):
        apart = {"tensors": True, "experts": {"used"}}
        assert ours.model_dump(exclude=apart) == theirs.model_dump(exclude=apart)
        assert sorted(ours.tensors) == sorted(theirs.tensors)
    assert (derived.embeddings, derived.head) == (read.embeddings, read.head)


QUANTISED = sorted(MIXES.keys() - {"f32", "bf16", "f16"})


@pytest.mark.parametrize(
    ("options", "mix"),
    [
        *(("llama", mix) for mix in QUANTISED if mix != "mxfp4"),
        *(
            (options, mix)
            for mix in ("q4_k_m", "q3_k_m", "q2_k", "iq4_xs", "iq3_xs", "iq2_m", "q6_k")
            for options in (
                "llama --layers 80",
                "llama --kv-heads 32",
                "gemma3 --embd 1152",
                "qwen3moe --experts 8",
                "qwen35moe",
                "deepseek2",
                "nemotron_h_moe",
            )
        ),
        ("qwen35moe", "mxfp4"),
    ],
)
def test_derived_weights_are_the_size_that_llama_quantize_makes(gguf, options, mix):
    path = gguf(f"{options} --vocab 4096 --type f16")
    command = [program("llama-quantize"), "--dry-run", path, mix.replace("mxfp4", "mxfp4_moe")]
    log = subprocess.run(command, capture_output=True, check=True).stderr.decode(errors="replace")
    expected = float(re.search(r"quant size += +([\d.]+) MiB", log)[1])
    tensors = with_weights(read_model(path), [mix]).tensors()
    assert sum(tensor.bytes for tensor in tensors) / MIB == pytest.approx(expected, abs=0.011)
