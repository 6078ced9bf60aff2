"""Where a service listens, and when it counts as healthy."""

import math
import re
from dataclasses import replace

from gpu_advisor.plan import Plan
from gpu_advisor.rendering import paths, words
from gpu_advisor.rendering.origin import Origin
from gpu_advisor.rules.containers import startup_seconds
from gpu_advisor.rules.network import with_port
from gpu_advisor.writers.service import Service

_LEAST_STARTUP_S, _UNSIZED_STARTUP_S = 120, 1800
_DOWNLOAD = 50e6
"""Assumed, in bytes a second."""
_MOVES_HEALTH = re.compile(r"--ssl-|--api-prefix|LLAMA_ARG_(SSL|API_PREFIX)")


def listening(service: Service, host: str, port: int | None) -> Service:
    """With its command told so. Without a port, the format adds one of its own."""
    if service.engine == "ollama":
        return replace(service, env={**service.env, "OLLAMA_HOST": with_port(host, port)})
    if service.engine == "strata":  # its script tells the server
        return service
    argv = words.with_value(service.argv, "--host", host)
    argv = words.without(argv, "--port") if port is None else words.with_value(argv, "--port", str(port))
    env = {name: value for name, value in service.env.items() if name not in ("LLAMA_ARG_HOST", "LLAMA_ARG_PORT")}
    return replace(service, argv=argv, env=env)


def watched(service: Service, origin: Origin) -> Service:
    """Twice the usual time to start, with a download if the engine fetches its model."""
    if not origin.listener or service.node:
        return replace(service, startup_s=_UNSIZED_STARTUP_S)
    seconds = float(_UNSIZED_STARTUP_S)
    if isinstance(plan := service.plan, Plan):
        case = origin.engine.case(
            plan.model, plan.profile, origin.checked.launch, origin.resolved, origin.checked.workload
        )
        _, usual = startup_seconds(case) or (0, 0)
        weights = plan.model.weights_bytes
        is_here = service.model_is_file or paths.looks_like_one(service.model or "")
        seconds = 2 * usual + (0 if is_here else weights / _DOWNLOAD)
    is_moved = any(_MOVES_HEALTH.match(word) for word in (*service.argv, *service.env))
    path = None if is_moved else "/" if service.engine == "ollama" else "/health"
    return replace(service, health_path=path, startup_s=max(_LEAST_STARTUP_S, 60 * math.ceil(seconds / 60)))
