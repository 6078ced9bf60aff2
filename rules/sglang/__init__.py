"""SGLang's server."""

from gpu_advisor.rules.engine import Engine
from gpu_advisor.rules.paged import advice, kv_types, layouts, serving
from gpu_advisor.rules.paged.engine import SHARED, with_shared
from gpu_advisor.rules.paged.knobs import knobs_of
from gpu_advisor.rules.sglang import budget, candidates, checks, choices, combinations, resolve
from gpu_advisor.rules.sglang.knobs import SIZING
from gpu_advisor.rules.sglang.releases import RELEASES

_PORT = 30000

SGLANG: Engine[budget.SglangServer] = Engine(
    name="sglang",
    variables=("SGLANG_", "SGL_"),
    releases=RELEASES,
    model_of=lambda launch: resolve.model_of(resolve.settings_of(launch)),
    companions_of=lambda launch: resolve.companions_of(resolve.settings_of(launch)),
    resolve=lambda model, profile, launch: budget.sized(resolve.set_up(model, profile, resolve.settings_of(launch))),
    **SHARED,
    checks=with_shared(checks.check, combinations.check),
    advice=(advice.check,),
    kv_types=("auto", "fp8_e4m3"),
    kv_costs={"fp8_e4m3": kv_types.FP8_COST},
    candidates=candidates.candidates,
    offloaded=candidates.offloaded,
    choices=choices.choices,
    knobs=knobs_of(resolve.settings_of, SIZING),
    port=_PORT,
    listener=lambda server: serving.listener(server.setup, "127.0.0.1", _PORT),
    shared_memory=lambda server: serving.shared_memory(server.setup),
    other_nodes=layouts.other_nodes,
    key_flag="--api-key",
)
