"""What each change of a resized launch gives up, read from the assessments before and after."""

import re
from collections.abc import Iterator
from typing import Any

from gpu_advisor.kernels.sizes import show_bytes
from gpu_advisor.rules.engine import OFFLOAD_CODES, Engine, Option
from gpu_advisor.rules.fixing.amend import Settings
from gpu_advisor.rules.fixing.graft import Values
from gpu_advisor.rules.knobs import Knob
from gpu_advisor.rules.proposals import Remedy, remedy, setting
from gpu_advisor.rules.workload import Workload

_NOTICED = 0.98


def with_costs(engine: Engine[Any], settings: Settings, values: Values, before: Option, after: Option) -> list[Remedy]:
    """One remedy for each role. A cost that no setting of its role brought about goes with the last."""
    old, new = (engine.load(option.server, Workload()) for option in (before, after))
    shortened, fewer = new.context < old.context, new.concurrency < old.concurrency
    apart = ("offload", "cache", "context") if shortened else ("offload", "cache")
    roles = {knob: knob.role if knob.role in apart else "other" for knob in values}
    costs = [("offload", cost) for cost in _speed(after)]
    if "cache" in roles.values() and (cost := engine.kv_costs.get(after.kv_type)):
        costs.append(("cache", f"some accuracy: {cost}"))
    if shortened:
        costs.append(("context", f"context: a request gets {new.context:,} tokens, not {old.context:,}"))
    if fewer:
        costs.append(("other", f"concurrency: {new.concurrency} at once, not {old.concurrency}"))
    if (more := _cards(after) - _cards(before)) > 0:
        costs.append(("other", f"{more} more of the cards, which the server now takes"))
    was, pool = (option.assessment.memory.kv_tokens for option in (before, after))
    if pool < _NOTICED * was and not (shortened or fewer):
        costs.append(("other", f"part of the cache: it holds {pool:,} tokens, not {was:,}"))
    costs += [(roles[knob], cost) for knob, value in values.items() if (cost := _own_cost(settings, knob, value))]
    present = list(dict.fromkeys(roles.values()))
    return [
        remedy(
            *(setting(knob.target, knob.name, value) for knob, value in values.items() if roles[knob] == role),
            gives_up="; ".join(cost for of, cost in costs if (of if of in present else present[-1]) == role),
        )
        for role in present
    ]


def hosts_weights(option: Option) -> bool:
    return any(finding.code in OFFLOAD_CODES for finding in option.assessment.findings)


def _cards(option: Option) -> int:
    return sum(bool(device.weights_bytes) for device in option.assessment.memory.devices)


def _speed(after: Option) -> Iterator[str]:
    if (speed := after.assessment.speed) and hosts_weights(after):
        rate, held = speed.decode_tokens_per_s, show_bytes(after.assessment.memory.host_bytes)
        yield f"speed: with {held} on the host it decodes about {rate:.{int(rate < 10)}f} tokens/s"


def _own_cost(settings: Settings, knob: Knob, value: str | bool | None) -> str:
    old, new = settings.value(knob.target, knob.name), str(value or knob.usual or 1)
    if settings.launch.program.endswith("bench") and re.search(r",|[0-9]-", str(old)):
        return f"the benchmark's other cases of {old}"
    lower = old is None or not (str(old).isdecimal() and new.isdecimal()) or int(new) < int(old)
    return knob.costs or (knob.less_costs.format(value=new) if lower else "")
