"""The fork's launches, in the form of its own recipes: a pool of a given size, and blocks that have been booted."""

from collections.abc import Iterator
from dataclasses import replace

from gpu_advisor.kernels.sizes import GIB, MIB, ceil_div
from gpu_advisor.rules.engine import Goal
from gpu_advisor.rules.launch import Launch
from gpu_advisor.rules.paged import buffers, layouts, shards
from gpu_advisor.rules.paged.precision import OVERFLOWS_F16
from gpu_advisor.rules.paged.problems import LOAD_MARGIN
from gpu_advisor.rules.vllm import blocks, budget
from gpu_advisor.rules.vllm.budget import VllmServer
from gpu_advisor.rules.vllm.candidates import Draft, scheduling, step_tokens, within_pool
from gpu_advisor.rules.vllm.setup import VllmSetup
from gpu_advisor.rules.vllm_rdna import checks, resolve
from gpu_advisor.rules.vllm_rdna.mixed_step import Mixing
from gpu_advisor.rules.vllm_rdna.resolve import SWITCH_FLAG, SWITCH_VARIABLE, WINDOW, windowed
from gpu_advisor.rules.vllm_rdna.weighing import weighed
from gpu_advisor.rules.workload import Load

_RECIPE_RESERVE = 5.5 * GIB
"""The least that the fork's qualified recipes leave of a card, beside the weights and the pool."""
_MOST_RESERVE_SHARE = 0.19
_RECIPE_SEQUENCES = 8
_POOL_STEP = 64 * MIB
_VARIABLES = {"VLLM_USE_V2_MODEL_RUNNER": "1", "VLLM_ROCM_USE_AITER": "0"}
_LEAPQUANT_VARIABLES = {"VLLM_GDN_HIP_PREFILL": "1"}
_GRAPHS = '{"cudagraph_mode":"FULL_AND_PIECEWISE"}'
"""The engine's default, which the fork's launcher always writes out."""


def _pool_bytes(setup: VllmSetup, needed: int) -> int:
    """Beside the recipes' reserve. Where that leaves too little for one request, beside the estimated buffers."""
    server = budget.sized(replace(setup, pool_bytes=1))
    usual, most = [], []
    for (device, _, _), each in zip(setup.ranks, server.budgets, strict=True):
        left = device.vram.free_bytes - each.weights - layouts.kept_free(device)
        most.append(left - each.compute - each.overhead - each.error - 2 * LOAD_MARGIN)
        usual.append(min(most[-1], int(left - min(_RECIPE_RESERVE, _MOST_RESERVE_SHARE * device.vram.total_bytes))))
    return max(1, min(min(most), max(min(usual), needed)) // _POOL_STEP) * _POOL_STEP


def arm(setup: VllmSetup, window: int | None, load: Load) -> VllmServer:
    """With this state, its pool, and the sequences that it can run. The pool depends a little on them."""
    asked = replace(setup, sequences=ceil_div(load.concurrency, setup.parallel.pools))
    pages = blocks.paging(windowed(setup, None))
    needed = (pages.request_blocks(setup.context) + 1) * max(pages.block_bytes) + _POOL_STEP
    usual = _pool_bytes(replace(asked, sequences=min(asked.sequences, _RECIPE_SEQUENCES), graphs=0), needed)
    limited = within_pool(windowed(replace(asked, pool_bytes=usual), window), load)
    return budget.sized(replace(limited, pool_bytes=_pool_bytes(limited, needed)))


def _pinned(draft: Draft) -> Draft | None:
    setup = resolve.set_up(draft.goal.model, draft.goal.profile, draft.launch())
    if draft.kv_type != "auto" and any(chosen.obstacle for chosen in setup.selections.values()):
        return None
    load = draft.goal.load
    server = arm(setup, None, load)
    has_room = server.spare_bytes[0] >= 0  # or else it fails, with any state and any budget
    eligible = has_room and draft.kv_type == "auto" and not checks.obstacle(setup)
    if eligible and weighed(server, lossy := arm(setup, WINDOW, load), load).pays:
        server, flagged = lossy, setup.settings.has(SWITCH_FLAG)
        draft = draft.exporting(_LEAPQUANT_VARIABLES | ({} if flagged else {SWITCH_VARIABLE: "1"}))
        draft = draft.pinning({SWITCH_FLAG: flagged and "leapquant"})
    setup, pinned = server.setup, scheduling(server.setup, server.pool.block_size)
    stepped = budget.sized(replace(setup, step_tokens=step_tokens(setup, server.pool.block_size)))
    # An older tree's controller can lock itself at its smallest chunk.
    if has_room and resolve.has_leapquant(draft.version) and (mixed := Mixing(stepped, load).chosen()):
        draft = draft.exporting(mixed.variables)
    # The utilisation sizes nothing here, but the card must have that share free.
    free = min(budget.free_at_start(card) / buffers.runtime_total(card) for card in setup.cards)
    utilisation = max(0.01, min(setup.utilisation, round(free - 0.02, 2)))
    flags = {
        "compilation-config": _GRAPHS,
        "kv-cache-memory-bytes": setup.pool_bytes,
        "gpu-memory-utilization": utilisation,
    }
    return draft.pinning(pinned | {"async-scheduling": True} | flags)


def candidates(goal: Goal, kv_type: str) -> Iterator[Launch]:
    if kv_type != "auto" and (goal.model.not_understood or _runs_with_leapquant(goal)):
        return
    version, shape = resolve.base_version(goal.build.version), goal.model.attention
    for layout in layouts.layouts(goal, least_sm=1000, most_nodes=goal.profile.nodes, whole_experts=True):
        # RDNA2 has no bfloat16 arithmetic.
        flags: dict[str, object] = {} if goal.model.model_type in OVERFLOWS_F16 else {"dtype": "float16"}
        draft = Draft(goal, version, kv_type, layout, flags, _VARIABLES, "vllm-rdna")
        rdna2 = layout.cards[0].gpu.arch.startswith("gfx103")
        if rdna2 and kv_type == "auto" and shape and shape.key_size in resolve.HEAD_SIZES and _is_plain(goal):
            draft = draft.exporting({"VLLM_USE_RDNA2_FA": "1"}).pinning({"attention-backend": "RDNA_ATTN"})
        if pinned := _pinned(draft):
            yield pinned.launch()


def _runs_with_leapquant(goal: Goal) -> bool:
    """Then a lossy cache is not needed to fit. It loses more, and no recipe of the fork has both."""
    launches = candidates(goal, "auto") if goal.model.is_recurrent else ()
    return any(resolve.asks_leapquant(resolve.settings_of(launch)) for launch in launches)


def _is_plain(goal: Goal) -> bool:
    shapes = shards.census(goal.model).shapes
    return len(shapes) == 1 and not (shapes[0].sinks or shapes[0].window or goal.model.checkpoint.kv_type)
