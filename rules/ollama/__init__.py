"""Ollama. It starts a llama-server for each model, so its memory and speed are llama.cpp's."""

from gpu_advisor.rules.engine import Engine
from gpu_advisor.rules.launch import Launch
from gpu_advisor.rules.llama_cpp import LLAMA_CPP
from gpu_advisor.rules.ollama import candidates, checks, child, knobs, resolve, settings, usage, versions


def _model_of(launch: Launch) -> str | None:
    names = settings.run_words(launch)[1] if launch.program == "ollama run" else []
    return names[0].text if names and names[0].known else None


OLLAMA: Engine[resolve.Server] = Engine(
    name="ollama",
    variables=("OLLAMA_", "LLAMA_ARG_", "HSA_OVERRIDE_GFX_VERSION"),
    releases=versions.RELEASES,
    model_of=_model_of,
    resolve=resolve.resolve,
    devices=lambda server: LLAMA_CPP.devices(server.child),
    load=lambda server, workload: LLAMA_CPP.load(server.child, workload),
    memory=lambda server: LLAMA_CPP.memory(server.child),
    speed=lambda server, load: LLAMA_CPP.speed(server.child, load),
    attention=lambda server, load: LLAMA_CPP.attention(server.child, load),
    cache_formats=lambda server: (server.child.k_type, server.child.v_type),
    prompt_chunk=lambda server: server.child.micro_batch,
    checks=(usage.check, checks.check, child.check),
    advice=(child.advice,),
    kv_types=resolve.OWN_KV_TYPES,
    kv_costs=LLAMA_CPP.kv_costs,
    candidates=candidates.candidates,
    offloaded=candidates.offloaded,
    knobs=knobs.KNOBS,
    port=11434,
    listener=lambda server: server.listener,
    runs_on_cpu=True,
    script="run-ollama.sh.j2",
    usage="The model takes these parameters, in its Modelfile or in a request. The script under --out adds them.",
)
