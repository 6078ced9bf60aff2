"""SGLang's server."""

from gpu_advisor.rules.engine import Engine
from gpu_advisor.rules.paged import checks as shared
from gpu_advisor.rules.paged import kv_types, layouts
from gpu_advisor.rules.paged.engine import SHARED
from gpu_advisor.rules.paged.knobs import knobs_of
from gpu_advisor.rules.sglang import budget, candidates, checks, choices, resolve
from gpu_advisor.rules.sglang.knobs import SIZING
from gpu_advisor.rules.sglang.releases import RELEASES

SGLANG: Engine[budget.SglangServer] = Engine(
    name="sglang",
    variables=("SGLANG_", "SGL_"),
    releases=RELEASES,
    model_of=lambda launch: resolve.model_of(resolve.settings_of(launch)),
    companions_of=lambda launch: resolve.companions_of(resolve.settings_of(launch)),
    resolve=lambda model, profile, launch: budget.sized(resolve.set_up(model, profile, resolve.settings_of(launch))),
    **SHARED,
    checks=(shared.check, checks.check),
    kv_types=("auto", "fp8_e4m3"),
    kv_costs={"fp8_e4m3": kv_types.FP8_COST},
    candidates=candidates.candidates,
    offloaded=candidates.offloaded,
    choices=choices.choices,
    knobs=knobs_of(resolve.settings_of, SIZING),
    port=30000,
    other_nodes=layouts.other_nodes,
    key_flag="--api-key",
)
