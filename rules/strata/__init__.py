"""Strata's strata-poly, which keeps the most used experts on the card and computes the others on the CPU."""

from gpu_advisor.rules.engine import Engine
from gpu_advisor.rules.strata import candidates, checks, expert_cache, knobs, resolve, settings, speed, usage

STRATA: Engine[resolve.Server] = Engine(
    name="strata",
    variables=("STRATA_",),
    releases=settings.RELEASES,
    model_of=lambda launch: settings.Settings(launch).text("--model") or None,
    resolve=resolve.resolve,
    devices=lambda server: [card.device for card in server.cards],
    load=resolve.load,
    memory=resolve.memory,
    speed=speed.speed,
    attention=lambda *_: "Strata's own kernels, with a smaller cache leaving room for more experts",
    cache_formats=lambda server: server.formats,
    checks=(usage.check, checks.check, expert_cache.check),
    kv_types=("fp16", "int8k", "q8_0", "int8"),
    kv_costs={
        "int8k": "each cached key is rounded to 8 bits",
        **dict.fromkeys(("q8_0", "int8"), "each cached number is rounded to 8 bits"),
    },
    candidates=candidates.candidates,
    longest_default_context=32768,
    knobs=knobs.KNOBS,
    port=8095,
    listener=lambda server: server.listener,
    caches_experts=True,
    script="run-strata.sh.j2",
    key_variable="STRATA_API_KEY",
    usage="Strata's server starts this from a run config. The script under --out writes that, and starts the server.",
)
