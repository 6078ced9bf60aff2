"""The launches that `recommend` weighs."""

import bisect
from collections.abc import Iterator, Sequence

from gpu_advisor.probes.profile import Device
from gpu_advisor.rules import hardware
from gpu_advisor.rules.engine import Goal
from gpu_advisor.rules.launch import Launch
from gpu_advisor.rules.llama_cpp.candidates import usable
from gpu_advisor.rules.strata.resolve import MOST_SLOTS, Server, memory, resolve, safe_reserve_mib
from gpu_advisor.rules.strata.settings import ARCHITECTURES


def candidates(goal: Goal, kv_type: str) -> Iterator[Launch]:
    """The fastest card alone, and then all of them: more cards cache more experts."""
    if kv_type not in ARCHITECTURES.get(goal.model.architecture, ("fp16",)):
        return
    devices = usable(goal)
    for count in sorted({min(1, len(devices)), len(devices)}):
        yield _with_most_slots(goal, kv_type, devices[:count])


def _with_most_slots(goal: Goal, kv_type: str, devices: Sequence[Device]) -> Launch:
    margins = _margins(resolve(goal.model, goal.profile, _launch(goal, kv_type, devices, 1)))

    def overflows(slots: int) -> bool:
        server = resolve(goal.model, goal.profile, _launch(goal, kv_type, devices, slots, margins))
        return any(
            card.room_bytes < held.error_bytes for card, held in zip(server.cards, memory(server).devices, strict=True)
        )

    most = min(goal.load.concurrency, MOST_SLOTS)
    return _launch(goal, kv_type, devices, 1 + bisect.bisect_left(range(2, most + 1), True, key=overflows), margins)


def _margins(server: Server) -> list[str]:
    """A KV cache grows at the experts' expense, which needs their memory to come back. On AMD it fails even so."""
    whole = any(card.elasticity.keeps_memory or not card.device.gpu.sm for card in server.cards)
    reserve = safe_reserve_mib(server)
    return ["--kv-whole"] * whole + (["--vram-reserve-mib", str(reserve)] if reserve else [])


def _launch(goal: Goal, kv_type: str, devices: Sequence[Device], slots: int, margins: Sequence[str] = ()) -> Launch:
    model, load = goal.model, goal.load
    words = ["strata-poly", "--model", model.path or f"{model.name}.gguf", "--serve"]
    words += ["--max-context", str(max(16, load.context)), "--prompt-batch", "1024"]
    words += ["--kv", kv_type] if kv_type != "fp16" else []
    words += ["--batch", str(slots)] if slots > 1 else []
    words += ["--layer-split", "auto"] if len(devices) > 1 else []
    words += margins
    if model.can_draft:
        words += ["--window", str(min(1 + load.speculative, 8))] if load.speculative else ["--no-draft"]
    return Launch.of("strata", words, hardware.showing(goal.profile, devices), goal.build)
