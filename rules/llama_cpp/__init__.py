"""llama.cpp's llama-server, llama-cli, llama-completion and llama-bench, on its CUDA, ROCm and Vulkan builds."""

from gpu_advisor.rules.engine import Engine
from gpu_advisor.rules.llama_cpp import (
    acceleration,
    advice,
    bench,
    candidates,
    degradations,
    ignored,
    installation,
    knobs,
    memory,
    refusals,
    resolve,
    speculation,
    speed,
    usage,
)
from gpu_advisor.rules.llama_cpp.drop_in import KV_TYPES
from gpu_advisor.rules.llama_cpp.server import Server
from gpu_advisor.rules.llama_cpp.versions import RELEASES

LLAMA_CPP: Engine[Server] = Engine(
    name="llama.cpp",
    variables=("LLAMA_ARG_", "LLAMA_API_KEY", "GGML_CUDA_", "LD_PRELOAD"),
    releases=RELEASES,
    kv_types=KV_TYPES,
    kv_costs={
        "q8_0": "each cached number is rounded to 8 bits, an error of about 0.5%",
        "q8_0/q4_0": "each cached value is rounded to 4 bits, an error of about 9%, and each key to 8",
        "q4_0": "each cached number is rounded to 4 bits, an error of about 9%, so check the model's answers",
    },
    model_of=resolve.model_named,
    companions_of=resolve.companions,
    resolve=bench.resolve_worst,
    devices=lambda server: [server.devices[index] for index in server.used],
    load=bench.load,
    memory=memory.memory,
    speed=speed.speed,
    attention=speed.describe_attention,
    cache_formats=lambda server: (server.k_type, server.v_type),
    prompt_chunk=lambda server: server.micro_batch,
    checks=tuple(
        part.check for part in (usage, refusals, installation, degradations, speculation, ignored, bench, acceleration)
    ),
    advice=(advice.check, acceleration.advice),
    candidates=candidates.candidates,
    offloaded=candidates.offloaded,
    choices=acceleration.choices,
    drop_in=acceleration.speeds,
    knobs=knobs.knobs(KV_TYPES),
    listener=resolve.listener,
    runs_on_cpu=True,
)
