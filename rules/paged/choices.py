"""The reasons that vLLM and SGLang give alike."""

from gpu_advisor.rules.assessment import Choice, RunnerUp
from gpu_advisor.rules.engine import Decision
from gpu_advisor.rules.paged import splitting
from gpu_advisor.rules.paged.kv_types import FP8_COST
from gpu_advisor.rules.paged.server import AnyServer, Setup


def choices(decision: Decision[AnyServer]) -> dict[str, Choice]:
    setup: Setup = decision.server.setup
    found: dict[str, Choice] = {}
    stored = next((kernel.kv_type for kernel in setup.kernels.values() if not kernel.kv_type.is_plain), None)
    if stored and decision.chosen.kv_type == "auto" and decision.chosen.passes:
        why = f"the engine's default, which for this checkpoint on this card is {stored.name}; it is lossy: {FP8_COST}"
        found["kv_dtype"] = Choice(value="auto", why=why, applied_by="flag")
    elif (written := setup.settings.text("kv-cache-dtype")) != decision.chosen.kv_type and decision.chosen.passes:
        why = "lossless; auto would mean the checkpoint's fp8, which no back end reads for this model on this card"
        found["kv_dtype"] = Choice(value=written, why=why, applied_by="flag")
    if decision.chosen.passes and (split := _split_factor(decision)):
        found["split_factor"] = split
    return found


def _split_factor(decision: Decision[AnyServer]) -> Choice | None:
    """None where the general answer holds: the factor goes into the emitted kernel."""
    setup: Setup = decision.server.setup
    if not (shape := setup.model.attention):
        return None
    load, knob = decision.goal.load, setup.split_knob
    if not knob or not (ceiling := splitting.ceiling(setup, load)):
        return None
    splits = splitting.filling(setup, load)
    if ceiling > knob.default:
        rival = RunnerUp(value=knob.default, why="the default, which leaves units idle")
    else:
        rival = RunnerUp(value=splits, why="too few once some requests have ended")
    why = (
        f"with every request running, {splits} would fill the {setup.gpu.compute_units} compute units "
        "(not timed on this card); "
        f"{setup.kernels[shape].backend} chooses at run time, up to {knob.name}"
    )
    return Choice(value=ceiling, why=why, applied_by="flag", runners_up=(rival,) * (rival.value != ceiling))


def tail_waste(block: int, length: int) -> str:
    return f"a request leaves half a block empty, {min(1, block / 2 / length):.2%} of its context"
