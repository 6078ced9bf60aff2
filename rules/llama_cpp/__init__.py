"""llama.cpp's llama-server, on its CUDA, ROCm and Vulkan builds."""

from gpu_advisor.rules.engine import Engine
from gpu_advisor.rules.llama_cpp import candidates, degradations, knobs, memory, refusals, resolve, speed
from gpu_advisor.rules.llama_cpp.server import Server
from gpu_advisor.rules.llama_cpp.versions import RELEASES

_KV_TYPES = ("f16", "q8_0", "q8_0/q4_0", "q4_0")

LLAMA_CPP: Engine[Server] = Engine(
    name="llama.cpp",
    variables=("LLAMA_ARG_",),
    releases=RELEASES,
    kv_types=_KV_TYPES,
    kv_costs={
        "q8_0": "each cached number is rounded to 8 bits, an error of about 0.5%",
        "q8_0/q4_0": "each cached value is rounded to 4 bits, an error of about 9%, and each key to 8",
        "q4_0": "each cached number is rounded to 4 bits, an error of about 9%, so check the model's answers",
    },
    model_of=resolve.model_named,
    companions_of=resolve.companions,
    resolve=resolve.resolve,
    devices=lambda server: [server.devices[index] for index in server.used],
    load=resolve.load,
    memory=memory.memory,
    speed=speed.speed,
    attention=speed.describe_attention,
    checks=(refusals.check, degradations.check),
    candidates=candidates.candidates,
    offloaded=candidates.offloaded,
    knobs=knobs.knobs(_KV_TYPES),
)
