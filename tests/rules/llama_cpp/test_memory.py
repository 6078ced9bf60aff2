"""llama.cpp's memory, against measurements and against the engine itself."""

import random
import re

import pytest

from gpu_advisor import api
from gpu_advisor.kernels.sizes import MIB
from support import llama
from support.advice import HYBRID_27B, codes
from support.llama import validate

SMALL = "--embd 256 --vocab 512 --context 8192"
ATTENTION = "--ff 512 --heads 8 --kv-heads {heads} --head-size {size}"
EXPERTS = "--experts 8 --expert-ff 256"
SHAPES = [
    f"llama {ATTENTION}",
    f"gemma3 {ATTENTION} --window {{window}}",
    f"gemma2 {ATTENTION} --window {{window}}",
    "cohere2 --ff 512 --heads 4 --kv-heads 2 --head-size 64 --window {window}",
    f"gpt-oss {ATTENTION} {EXPERTS}",
    f"llama4 {ATTENTION} {EXPERTS}",
    f"qwen3moe {ATTENTION} {EXPERTS}",
    "lfm2 --ff 512 --heads 4 --kv-heads 2 --head-size 64",
    "gemma4 --ff 512 --shared-kv-layers 6 --per-layer-embd 0 --window {window}",
    f"deepseek2 --ff 512 --heads 4 {EXPERTS}",
    "qwen35 --ff 512 --heads 4 --kv-heads 2 --ssm-v-heads 16",
    f"qwen35moe --ff 256 --heads 4 --ssm-v-heads 16 {EXPERTS}",
    "mamba2",
    "granitehybrid --heads 4 --kv-heads 2 --experts 8",
    "nemotron_h --ff 512 --heads 4 --kv-heads 2",
    f"nemotron_h_moe --ff 256 --heads 4 {EXPERTS}",
]
HYBRID = f"qwen35 --layers 4 --ff 512 --heads 4 --kv-heads 2 --ssm-v-heads 16 {SMALL}"


@pytest.mark.parametrize(
    ("model", "flags", "process", "weights", "kv", "recurrent"),
    [  # in MiB, on an H100 with llama.cpp 0c1e57098
        ("llama", "-c 8192", 5765, 4026.83, 1024, 0),
        ("llama", "-c 131072 -np 1", 21245, 4026.83, 16384, 0),
        ("llama", "-c 131072 -np 1 -ctk q8_0 -ctv q8_0", 14001, 4026.83, 8704, 0),
        ("llama", "-c 32768 -np 1 -fa off", 10869, 4026.83, 4096, 0),
        (HYBRID_27B, "-c 131072", 23397, 13754.79, 8192, 598.5),
        (HYBRID_27B, "-c 131072 -np 1 -ctk q8_0 -ctv q8_0", 19575, 13754.79, 4352, 149.62),
        ("gemma3", "-c 131072", 5969, 2082.65, 3082, 0),
        ("deepseek2", "-c 65536 -np 1", 10889, 8204.06, 1944, 0),
    ],
)
def test_the_process_on_an_h100(gguf, model, flags, process, weights, kv, recurrent):
    (device,) = validate(f"{flags} -ngl all -fit off", gguf(model), version="0c1e57098").memory.devices
    exact = (device.weights_bytes, device.kv_bytes, device.recurrent_bytes)
    assert [size / MIB for size in exact] == pytest.approx([weights, kv, recurrent], abs=0.006)
    assert device.total_bytes / MIB == pytest.approx(process, abs=16)


def random_case(seed):
    pick = random.Random(seed).choice
    shape = SHAPES[seed % len(SHAPES)].format(heads=pick([1, 2, 8]), size=pick([64, 128]), window=pick([128, 700]))
    layers = 12 if shape.startswith("gemma4") else pick([7, 9, 12])
    devices = pick([1, 2, 3])
    shares = ",".join(str(pick([1, 1, 2, 3, 0.7])) for _ in range(devices))
    quantised = [f"-fa on -ctk {kind} -ctv {kind}" for kind in ("q8_0", "q4_0", "q5_1")]
    flags = [
        f"-c {pick([1000, 2048, 5000])} -ngl {pick([1, 3, layers, 99, 99])} -ts {shares}",
        pick(["", "-np 1", "-np 3", "-np 2 -kvu"]),
        pick(["", "", "-ub 128", "-b 300", "--swa-full"]),
        pick(["-fa on", "-fa off", "-fa on -ctk bf16 -ctv bf16", "-ctk q5_0 -fa off", *quantised]),
        pick(["", "", "-ncmoe 5", "-nkvo", "-ot blk.[23].ffn_=CPU", f"-sm none -mg {devices - 1}"]),
    ]
    return f"{shape} --layers {layers} {SMALL}", " ".join(flags), devices


@pytest.mark.parametrize("seed", range(160))
def test_each_devices_buffers_are_the_real_engines(gguf, seed):
    model, flags, count = random_case(seed)
    log = llama.allocation_log(gguf(model), flags, count)
    memory = validate(f"{flags} -fit off", gguf(model), f"{count}x H100", version=llama.INSTALLED).memory
    names = [f"Vulkan{count - 1}"] if "-sm none" in flags else [f"Vulkan{number}" for number in range(count)]
    assert memory.kv_tokens == int(re.search(r"n_ctx += (\d+)", log)[1])
    for name, device in zip(names, memory.devices, strict=True):  # each of two lines is rounded to 0.01
        assert device.kv_bytes / MIB == pytest.approx(llama.buffers(log, "KV")[name], abs=0.011)
        assert device.recurrent_bytes / MIB == pytest.approx(llama.buffers(log, "RS")[name], abs=0.006)
        assert device.weights_bytes / MIB == pytest.approx(llama.buffers(log, "model")[name], abs=0.05)  # CUDA pads


@pytest.mark.parametrize(("shares", "heads"), [("1,1", 4), ("1,1", 3), ("3,1", 3), ("1,1,1", 4), ("2,3,4", 6)])
def test_a_tensor_split_deals_whole_heads(gguf, shares, heads):
    model = gguf(f"llama --layers 5 --ff 4096 --heads 12 --kv-heads {heads} {SMALL}")
    flags, count = f"-c 4096 -np 1 -sm tensor -ts {shares}", shares.count(",") + 1
    log = llama.allocation_log(model, flags, count)
    devices = validate(flags, model, f"{count}x H100", version=llama.INSTALLED).memory.devices
    # The log gives the largest device's figure.
    assert max(device.kv_bytes for device in devices) / MIB == llama.buffers(log, "KV")["Meta()"]
    largest = max(device.weights_bytes for device in devices) / MIB
    assert largest == pytest.approx(llama.buffers(log, "model")["Meta()"], rel=0.03)


@pytest.mark.parametrize(
    "flags",
    [
        "-np 2",
        "-np 2 --spec-type draft-mtp --spec-draft-n-max 2",
        "--spec-type draft-mtp -ctk q8_0 -ctv q8_0 -fa on",
        "-np 3 -md DRAFT",
        "-md DRAFT -ctkd q8_0 -ctvd q8_0 -fa on -ngld 2",
    ],
)
def test_a_draft_block_or_a_draft_model_has_a_cache_of_its_own(gguf, flags):
    model = gguf(f"{HYBRID} --mtp-layers 1")
    draft = gguf(f"llama --layers 3 --ff 512 --heads 4 --kv-heads 2 {SMALL}")
    flags = "-c 4096 -ngl all " + flags.replace("DRAFT", str(draft))
    log = llama.start_up_log(model, flags, llama.software_devices(1))
    plan = validate(flags, model, version=llama.INSTALLED)
    (device,) = plan.memory.devices
    assert plan.verdict == "ok"
    assert device.kv_bytes / MIB == pytest.approx(llama.buffers(log, "KV")["Vulkan0"], abs=0.011)
    assert device.recurrent_bytes / MIB == pytest.approx(llama.buffers(log, "RS")["Vulkan0"], abs=0.006)


def test_a_projector_is_counted_where_it_is_put():
    model = api.read_model("gemma-3-27b")
    plain, seeing, hosted = (
        validate(f"-c 8192 {flags}", model).memory for flags in ("", "-hf a/b", "-hf a/b --no-mmproj-offload")
    )
    added = seeing.devices[0].total_bytes - plain.devices[0].total_bytes
    assert added == model.vision.bytes + 121.25 * MIB
    assert (hosted.devices, hosted.host_bytes - plain.host_bytes) == (plain.devices, added)


def test_only_mapped_weights_may_be_paged():
    mapped, loaded = (validate(f"-c 8192 -cmoe {flags}", "gpt-oss-20b").memory for flags in ("", "-lm none"))
    assert mapped.host_bytes == loaded.host_bytes > mapped.host_mapped_bytes > 9000 * MIB
    assert loaded.host_mapped_bytes == 0


def test_fit_cuts_an_unset_context_to_leave_its_target(gguf):
    plan = validate("", gguf(HYBRID_27B), "RTX 3090")
    assert 4096 < plan.memory.kv_tokens < 262144
    assert plan.memory.devices[0].free_bytes / MIB == pytest.approx(1024 - 72, abs=40)


def test_fit_spills_layers_when_the_context_is_pinned(gguf):
    plan = validate("-c 262144", gguf(HYBRID_27B), "RTX 3090")
    assert (plan.verdict, plan.findings[0].code) == ("degraded", "layers-on-host")
    assert 1024 - 72 <= plan.memory.devices[0].free_bytes / MIB < 2500


@pytest.mark.parametrize("gpu", ["RTX 3090", "RTX 3090 + RTX 3060 12GB"])
def test_fit_spills_experts_before_layers(gpu):
    plan = validate("-c 32768", "gpt-oss-120b", gpu, ram=128 << 30)
    assert codes(plan) == {"experts-on-host", "small-micro-batch"}
    layer = 1700  # one layer's experts
    assert all(1024 - 72 <= device.free_bytes / MIB < 1024 + layer for device in plan.memory.devices)
