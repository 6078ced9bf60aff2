"""The vllm-rdna fork: vLLM with kernels for RDNA2, and with LeapQuant."""

from dataclasses import replace

from gpu_advisor.rules.paged.engine import with_shared
from gpu_advisor.rules.paged.knobs import knobs_of
from gpu_advisor.rules.vllm import CHECKS, VLLM, budget
from gpu_advisor.rules.vllm.resolve import companions_of, model_of
from gpu_advisor.rules.vllm_rdna import candidates, checks, choices, mixed_step, resolve
from gpu_advisor.rules.vllm_rdna.knobs import SIZING

VLLM_RDNA = replace(
    VLLM,
    name="vllm-rdna",
    releases=resolve.RELEASES,
    model_of=lambda launch: model_of(resolve.settings_of(launch)),
    companions_of=lambda launch: companions_of(resolve.settings_of(launch)),
    resolve=lambda model, profile, launch: budget.sized(resolve.set_up(model, profile, launch)),
    speed=mixed_step.speed,
    admission=mixed_step.admission,
    checks=with_shared(*CHECKS, checks.check),
    advice=(*VLLM.advice, checks.advice),
    kv_types=("auto", "int8_per_token_head"),
    candidates=candidates.candidates,
    offloaded=lambda *_: (),
    is_lossy=lambda launch: resolve.asks_leapquant(resolve.settings_of(launch)),
    knobs=knobs_of(resolve.settings_of, SIZING),
    choices=choices.choices,
)
