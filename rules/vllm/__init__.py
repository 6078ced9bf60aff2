"""vLLM's API server."""

from gpu_advisor.rules.engine import Engine
from gpu_advisor.rules.paged import advice, kv_types, layouts
from gpu_advisor.rules.paged.engine import SHARED, with_shared
from gpu_advisor.rules.paged.knobs import knobs_of
from gpu_advisor.rules.vllm import budget, candidates, checks, choices, combinations, fallbacks, resolve, serving
from gpu_advisor.rules.vllm.knobs import SIZING
from gpu_advisor.rules.vllm.releases import RELEASES

CHECKS = (checks.check, combinations.check, fallbacks.check)

VLLM: Engine[budget.VllmServer] = Engine(
    name="vllm",
    variables=("VLLM_",),
    releases=RELEASES,
    model_of=lambda launch: resolve.model_of(resolve.settings_of(launch)),
    companions_of=lambda launch: resolve.companions_of(resolve.settings_of(launch)),
    resolve=lambda model, profile, launch: budget.sized(resolve.set_up(model, profile, resolve.settings_of(launch))),
    **SHARED,
    state_fit=choices.state_fit,
    checks=with_shared(*CHECKS),
    advice=(advice.check, fallbacks.advice),
    kv_types=("auto", "fp8", "int8_per_token_head"),
    kv_costs={
        "fp8": kv_types.FP8_COST,
        "int8_per_token_head": "each cached number is rounded to 8 bits, an error of about 0.7%",
    },
    candidates=candidates.candidates,
    offloaded=candidates.offloaded,
    choices=choices.choices,
    knobs=knobs_of(resolve.settings_of, SIZING),
    port=serving.PORT,
    listener=serving.listener,
    shared_memory=serving.shared_memory,
    other_nodes=lambda launch: layouts.other_nodes(launch, "--headless"),
    key_variable=serving.KEY_VARIABLE,
)
