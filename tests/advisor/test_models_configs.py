"""Models that are known by their config alone."""

import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpu_advisor.api import AdvisorError, read_model
from gpu_advisor.kernels.sizes import GIB, MIB
from gpu_advisor.readers.gguf import families as gguf_families
from gpu_advisor.readers.hf import families
from gpu_advisor.readers.hf.config import model_of
from gpu_advisor.readers.models import presets, served_as
from gpu_advisor.readers.weights import with_weights
from gpu_advisor.rules.model import Attention, Model, Recurrent
from support import field


def real(name, *weights, container="safetensors"):
    (folder,) = (field() / "models").glob(f"*--{name}")
    return read_model(folder, weights, container)


def changed(preset, **keys):
    return model_of(presets()[preset] | keys, preset, "config.json")


def loaded_bytes(model):
    return sum(tensor.bytes for tensor in model.tensors(drafts=False)) + (model.vision.bytes if model.vision else 0)


def cases():
    return [json.loads(line) for line in (field() / "cases.jsonl").read_text().splitlines()]


def test_every_real_config_is_sized_for_both_kinds_of_engine():
    models = [read_model(config.parent) for config in (field() / "models").glob("*/config.json")]
    assert [model.not_understood for model in models if model.not_understood] == [
        "gpu-advisor does not know the deepseek_v4 architecture"
    ]
    for model in (model for model in models if not model.not_understood):
        for container in ("gguf", "safetensors"):
            served = served_as(model, container)
            assert served.container == container and served.attention and loaded_bytes(served) > GIB / 2
            assert Model.model_validate_json(served.model_dump_json()) == served


@pytest.mark.parametrize(
    ("name", "billions", "active"),
    [  # as their publishers state them
        ("Llama-2-7b-hf", "6.74", None),
        ("Llama-3.2-1B-Instruct", "1.24", None),
        ("Llama-3.1-70B-Instruct", "70.6", None),
        ("Llama-4-Scout-17B-16E-Instruct-FP8-dynamic", "109", "17"),
        ("Mixtral-8x7B-v0.1", "46.7", "12.9"),
        ("Phi-3-mini-128k-instruct", "3.8", None),
        ("Qwen2.5-1.5B", "1.54", None),
        ("Qwen2.5-7B-Instruct", "7.62", None),
        ("Qwen3-32B", "32.8", None),
        ("Qwen3-30B-A3B", "30.5", "3.4"),
        ("Qwen3-235B-A22B", "235", "22"),
        ("Qwen3-Coder-480B-A35B-Instruct", "480", "35"),
        ("Qwen3-Next-80B-A3B-Instruct", "80", None),
        ("Qwen3.5-27B", "27", None),
        ("Qwen3.5-35B-A3B", "35", "3"),
        ("DeepSeek-V2-Lite", "15.7", None),
        ("DeepSeek-V3", "671", "37"),
        ("gemma-2-9b", "9.24", None),
        ("gemma-3-27b-it", "27.4", None),
        ("gemma-4-26B-A4B", "26", "4"),
        ("granite-4.0-h-tiny", "7", "1"),
        ("NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", "31.6", "3.6"),
        ("Nemotron-H-56B-Base-8K", "56", None),
        ("gpt-oss-120b", "116.83", None),
        ("gpt-oss-20b", "20.91", None),
        ("GLM-5-FP8", "744", None),
    ],
)
def test_a_config_gives_the_published_number_of_parameters(name, billions, active):
    model = real(name)
    total = sum(tensor.elements for tensor in model.tensors(drafts=False))
    experts = [(t, one.experts) for one in model.layers if not one.drafts for t in one.tensors if t.role == "expert"]
    idle = sum(tensor.elements * (1 - those.used / those.count) for tensor, those in experts)
    encoders = model.vision.bytes / 2 if model.vision else 0
    for ours, published in ((total + encoders, billions), (total - idle, active)):
        if published:
            last_digit = 10.0 ** -len(published.partition(".")[2])
            assert ours / 1e9 == pytest.approx(float(published), abs=0.6 * last_digit)


def test_derived_weights_are_the_size_that_people_report():
    """vLLM's figures also hold the rotary tables and scratch space, and it pads MXFP4 experts."""
    sized = [case for case in cases() if case["weights_gib"] and not case["weights"].startswith("UD-")]
    assert len(sized) >= 10
    for case in sized:
        container = "gguf" if case["engine"] == "llama.cpp" else "safetensors"
        model = read_model(field() / "models" / case["model_config"], [case["weights"]], container)
        ours = loaded_bytes(model if container == "safetensors" else model.model_copy(update={"vision": None})) / GIB
        error = 0.002 if container == "gguf" else 0.07 if case["weights"] == "mxfp4" else 0.01
        assert ours == pytest.approx(case["weights_gib"], rel=error), case["id"]


def test_a_size_gives_the_weights_that_llama_cpp_logged_on_its_cards():
    logged = [case for case in cases() if "model_mib" in case.get("observed", {}) and "on-cpu" not in case["id"]]
    assert len(logged) >= 4
    for case in logged:
        model = read_model(field() / "models" / case["model_config"], [case["weights"], f"{case['weights_gib']}GiB"])
        on_cards = sum(tensor.bytes for tensor in model.tensors(drafts=False) if tensor.role != "embedding")
        assert on_cards / MIB == pytest.approx(case["observed"]["model_mib"], rel=0.006), case["id"]


def kinds(model):
    def kind(mixer):
        if isinstance(mixer, Attention):
            return (mixer.window, mixer.token_bytes("f16", "f16"))
        return mixer and mixer.state_elements

    return Counter(kind(layer.mixer) for layer in model.layers if not layer.drafts)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Mistral-7B-v0.1", {(4096, 4096): 32}),
        ("Qwen2.5-14B", {(None, 4096): 48}),
        ("gemma-2-9b", {(4096, 8192): 21, (None, 8192): 21}),
        ("gemma-3-27b-it", {(1024, 8192): 52, (None, 8192): 10}),
        ("gemma-4-26B-A4B", {(1024, 8192): 25, (None, 4096): 5}),
        ("gpt-oss-20b", {(128, 2048): 12, (None, 2048): 12}),
        ("Llama-4-Scout-17B-16E-Instruct-FP8-dynamic", {(8192, 4096): 36, (None, 4096): 12}),
        ("DeepSeek-V3.2", {(None, 1152): 61}),
        ("Qwen3.5-27B", {(None, 4096): 16, 817_152: 48}),
        ("granite-4.0-h-tiny", {(None, 2048): 4, 403_200: 36}),
        ("NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", {(None, 1024): 6, 542_720: 23, None: 23}),
    ],
)
def test_each_family_has_its_own_kinds_of_layer(name, expected):
    assert kinds(real(name)) == expected


def test_a_window_that_llama_cpp_ignores_is_there_for_the_other_engines():
    model = real("Mistral-7B-v0.1", container="gguf")
    assert (model.attention.window, served_as(model, "safetensors").attention.window) == (None, 4096)


def test_flash_next_has_the_shape_that_its_servers_log():
    model = read_model("qwen3.8-flash-next", container="safetensors")
    attention = [layer.mixer for layer in model.layers if isinstance(layer.mixer, Attention)]
    per_rank = [2 * (2 * one.key_size + one.indexer.key_size // one.indexer.compression) for one in attention]
    assert (len(attention), sum(per_rank)) == (13, 14_144)
    assert sum(isinstance(layer.mixer, Recurrent) for layer in model.layers) == 36
    assert [index for index, layer in enumerate(model.layers) if layer.lookup_state] == [1]
    assert sum(tensor.bytes for tensor in model.tensors() if tensor.role == "lookup") / GIB == pytest.approx(95, abs=1)


def test_flash_next_in_awq_is_near_the_20_gib_a_rank_that_its_servers_log():
    tensors = [tensor for tensor in read_model("qwen3.8-flash-next", ["awq"]).tensors() if tensor.role != "lookup"]
    rank = sum(tensor.bytes / (1 if tensor.split == "copied" else 4) for tensor in tensors)
    assert rank / GIB == pytest.approx(20.3, rel=0.06)


def test_shared_caches_and_layers_of_their_own_shape():
    own = {"05": {"head_dim": 128, "num_key_value_heads": 1}}
    model = changed("gemma-4-31b", num_hidden_layers=12, num_kv_shared_layers=6, per_layer_config=own)
    assert [layer.mixer.shares_cache for layer in model.layers] == [False] * 6 + [True] * 6
    assert (model.layers[5].mixer.key_size, model.layers[5].mixer.kv_heads) == (128, 1)
    assert not any(tensor.stem == "attn_k" for tensor in model.layers[6].tensors)


def test_layers_that_reuse_a_selection_have_no_indexer():
    model = changed("deepseek-v3.2", num_hidden_layers=8, index_topk_freq=4, index_skip_topk_offset=3)
    assert [index for index, layer in enumerate(model.layers) if layer.mixer.indexer] == [0, 1, 2, 6, 8]


def test_an_eagle_draft_has_a_small_head_and_no_embedding():
    model = changed("llama-3.1-8b", num_hidden_layers=1, draft_vocab_size=32000)
    assert sum(tensor.elements for tensor in model.tensors()) / 1e6 == pytest.approx(425, abs=1)


@pytest.mark.parametrize(
    ("name", "scheme", "types"),
    [
        ("Qwen3-32B-AWQ", ("awq", "int4", 128, None), {"mixer": "int4", "output": "f16"}),
        ("Genz-70b-GPTQ", ("gptq", "int3", None, None), {"feed-forward": "int3", "embedding": "bf16"}),
        ("Qwen3-30B-A3B-FP8", ("fp8", "fp8", 128, None), {"expert": "fp8", "router": "bf16"}),
        ("gpt-oss-20b", ("mxfp4", "mxfp4", 32, None), {"expert": "mxfp4", "mixer": "bf16"}),
        ("Kimi-K2.5", ("compressed-tensors", "int4", 32, None), {"expert": "int4", "shared-expert": "bf16"}),
        ("Gemma-4-31B-IT-NVFP4", ("modelopt", "nvfp4", 16, "fp8"), {"feed-forward": "nvfp4", "mixer": "bf16"}),
        ("Qwen3.6-27B-NVFP4", ("modelopt", "nvfp4", 16, "fp8"), {"output": "nvfp4", "mixer": "fp8"}),
    ],
)
def test_a_checkpoint_quantises_the_matrices_that_its_config_says(name, scheme, types):
    model = real(name, container=None)
    checkpoint = model.checkpoint
    assert (checkpoint.method, checkpoint.type, checkpoint.group_size, checkpoint.kv_type) == scheme
    for role, kind in types.items():
        large = [one for one in model.tensors(drafts=False) if one.role == role and one.name.endswith(".weight")]
        assert {tensor.type for tensor in large if tensor.elements > 250_000} == {kind}


@pytest.mark.parametrize(
    "exception", ["down_proj", "mlp.down_proj", "model.layers.*.mlp.down_proj", r"re:.*mlp\.down", "re:(x+)+y|.*down"]
)
def test_an_exception_is_a_name_a_glob_or_a_pattern(exception):
    model = changed("qwen3-4b", quantization_config={"quant_method": "fp8", "ignore": [exception, "mlp.gate"]})
    assert {one.stem for one in model.layers[3].tensors if one.is_matrix and one.type == "bf16"} == {"ffn_down"}


def test_a_hybrid_in_gptq_is_what_its_makers_publish():
    spared = {f"-:.*{name}.*": {} for name in ("attn", "shared_expert", "mtp", "visual")}
    published = changed(
        "qwen3.5-35b-a3b", quantization_config={"quant_method": "gptq", "group_size": 128, "dynamic": spared}
    )
    assert published.layers == read_model("qwen3.5-35b-a3b", ["gptq"]).layers


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"model_type": "novel"}, "novel architecture"),
        ({"model_type": "novel", "hidden_size": "wide", "max_position_embeddings": None}, "novel architecture"),
        ({"model_type": "wrapper", "text_config": {"model_type": "llama"}}, "wrapper architecture"),
        ({"layer_types": ["folded_attention"] * 32}, "folded_attention layers"),
        ({"per_layer_config": {"3": {"skip": ["attention"]}}}, "differ in skip"),
        ({"quantization_config": {"quant_method": "exl9"}}, "size of exl9"),
    ],
)
def test_what_is_not_understood_is_not_guessed(keys, reason):
    model = changed("llama-3.1-8b", **keys)
    assert reason in model.not_understood and not model.attention and not any(model.tensors())
    assert loaded_bytes(with_weights(model, ["16GiB"])) == 16 * GIB


@given(
    preset=st.sampled_from(sorted(presets())),
    value=st.sampled_from([None, 0, -1, 1, 3, 2**31 - 1, 2**70, 1.5, True, "", "x", [], [0], [[]], {}, {"": []}]),
    data=st.data(),
)
def test_a_spoilt_config_gives_a_model_or_a_message(preset, value, data):
    extra = ["layer_types", "quantization_config", "text_config", "rope_scaling", "per_layer_config", "vision_config"]
    key = data.draw(st.sampled_from([*presets()[preset], *extra]))
    try:
        model = with_weights(changed(preset, **{key: value}), [])
    except AdvisorError as error:
        assert "config.json" in str(error)
    else:
        assert Model.model_validate_json(model.model_dump_json()) == model


def test_a_preset_is_its_real_config():
    folders = {path.name.replace("--", "/"): path for path in (field() / "models").iterdir()}
    pairs = [(name, folders[hub]) for name, preset in presets().items() for hub in preset["hub"] if hub in folders]
    assert len(pairs) >= 22 and len(presets()) >= 25
    whence = {"name", "model_type", "origin", "path", "repository"}
    for name, folder in pairs:
        assert read_model(name).model_dump(exclude=whence) == read_model(folder).model_dump(exclude=whence), name


def test_every_family_is_one_that_llama_cpp_has():
    names = {family.architecture for family in families.FAMILIES.values()} | set(families.WITH_EXPERTS.values())
    assert names <= gguf_families.FAMILIES.keys()


@pytest.mark.parametrize(
    ("name", "weights", "engine", "expected"),
    [
        ("qwen3-8b", [], "gguf", ("gguf", "Q4_K_M", "assumed", None)),
        ("qwen3-8b", [], "safetensors", ("safetensors", "BF16", "computed", "Qwen/Qwen3-8B")),
        ("Qwen3-8B", ["BF16"], "safetensors", ("safetensors", "BF16", "computed", "Qwen/Qwen3-8B")),
        ("qwen3-8b", ["fp16"], "gguf", ("gguf", "F16", "computed", None)),
        ("qwen3-8b", ["Q8_0"], "safetensors", ("gguf", "Q8_0", "computed", None)),
        ("qwen3-8b", ["awq"], "gguf", ("safetensors", "AWQ", "computed", None)),
        ("qwen3-8b", ["nvfp4"], "safetensors", ("safetensors", "NVFP4", "computed", None)),
        ("gpt-oss-20b", [], "gguf", ("gguf", "MXFP4", "computed", None)),
        ("deepseek-ai/DeepSeek-R1", [], "safetensors", ("safetensors", "FP8", "computed", "deepseek-ai/DeepSeek-R1")),
    ],
)
def test_an_engine_gets_its_own_kind_of_weights_unless_others_were_named(name, weights, engine, expected):
    model = served_as(read_model(name, weights), engine)
    assert (model.container, model.weights, model.weights_basis, model.path) == expected
    assert model == read_model(name, weights, engine)


@pytest.mark.parametrize("container", ["gguf", "safetensors"])
def test_a_size_scales_the_weights(container):
    model = served_as(read_model("qwen3-32b", ["17.5GiB"]), container)
    assert loaded_bytes(model) == pytest.approx(17.5 * GIB, rel=1e-6)


@pytest.mark.parametrize(
    ("weights", "cause"),
    [(["UD-Q4_K_XL"], "add the file's size"), (["16MiB"], "cannot be the weights"), (["fp8", "awq"], "one type")],
)
def test_weights_that_cannot_be_sized_are_refused(weights, cause):
    with pytest.raises(AdvisorError, match=cause):
        read_model("qwen3.5-27b", weights)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_reads_the_same_however_it_was_saved(tmp_path, encoding):
    text = json.dumps(presets()["qwen3-32b"], indent="\t").replace("\n", " \r\n")
    for name in ("qwen3-32b.JSON", "config.json"):
        (tmp_path / name).write_bytes(text.encode(encoding))
    layers = read_model("qwen3-32b").layers
    assert read_model(tmp_path / "qwen3-32b.JSON").layers == read_model(tmp_path).layers == layers


@pytest.mark.parametrize("name", ["qwen3-33b", "qwen3-32b.gguf", "~nobody-of-that-name/x/y", "x" * 5000, "a\0b"])
def test_a_name_of_nothing_lists_the_near_ones(name):
    with pytest.raises(AdvisorError, match=r"there is no file .* try .*qwen3-32b"):
        read_model(name)
