"""The launches that `recommend` weighs. Each pins every setting that its memory depends on."""

import bisect
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from gpu_advisor.kernels.sizes import GIB
from gpu_advisor.rules.engine import Goal
from gpu_advisor.rules.launch import Launch
from gpu_advisor.rules.paged import layouts, shards, splitting
from gpu_advisor.rules.paged.admission import request_length, states_prompt
from gpu_advisor.rules.paged.layouts import Layout
from gpu_advisor.rules.paged.precision import DTYPE_NAMES, pinned_dtype
from gpu_advisor.rules.paged.problems import LOAD_MARGIN
from gpu_advisor.rules.sglang import budget, fraction
from gpu_advisor.rules.sglang.budget import SglangServer
from gpu_advisor.rules.sglang.pool import pool
from gpu_advisor.rules.sglang.releases import CODE, RELEASES, traits
from gpu_advisor.rules.sglang.resolve import set_up, settings_of
from gpu_advisor.rules.sglang.setup import SPLITS_FLAG, drafting_flags

_MOST_FRACTION = 0.93
_MOST_GRAPH_REQUESTS = 256
_RENDEZVOUS_PORT = 20000
_EVICTION_STEPS = 128


@dataclass(frozen=True)
class _Draft:
    goal: Goal
    kv_type: str
    layout: Layout
    flags: Mapping[str, object] = field(default_factory=dict)

    def pinning(self, flags: Mapping[str, object]) -> "_Draft":
        return replace(self, flags={**self.flags, **flags})

    def launch(self) -> Launch:
        goal, (parallel, cards) = self.goal, self.layout
        version, groups, drafted = RELEASES.find(goal.build.version), parallel.attention_groups, goal.load.speculative
        sequences = layouts.sequences(goal, parallel)
        graphs = "cuda-graph-max-bs-decode" if version.since("0.5.14") else "cuda-graph-max-bs"
        flags: dict[str, object] = {
            "model-path": layouts.model_name(goal),
            "trust-remote-code": layouts.needs_remote_code(goal.model),
            "dtype": pinned_dtype(goal.model, cards[0].gpu),
            "context-length": goal.load.context,
            "max-running-requests": sequences * groups,
            graphs: min(sequences, _MOST_GRAPH_REQUESTS),
            "kv-cache-dtype": self.kv_type,
            "tp-size": parallel.tensor,
            "pp-size": parallel.pipeline > 1 and parallel.pipeline,
            "dp-size": parallel.replicas > 1 and parallel.replicas,
            "ep-size": parallel.expert_groups > 1 and parallel.expert_groups,
            "enable-ep-moe": parallel.expert_groups > 1 and not version.since("0.4.10"),
        }
        if groups > 1:
            flags |= (
                {"attn-dp-size": groups}
                if version.since("0.5.22")
                else {"dp-size": groups, "enable-dp-attention": True}
            )
        if drafted:
            flags |= drafting_flags(goal.model, cards[0].gpu, traits(version), drafted)
        flags |= self.flags
        if parallel.nodes > 1:
            head = f"{goal.deployment.head_address}:{_RENDEZVOUS_PORT}"
            flags |= {"nnodes": parallel.nodes, "node-rank": 0, "dist-init-addr": head}
        flags |= {"host": goal.deployment.host, "port": goal.deployment.port}
        program = ["sglang", "serve"] if version.since("0.5.10") else ["python3", "-m", "sglang.launch_server"]
        variables = layouts.variables(goal, self.layout, "SGLANG_PP_LAYER_PARTITION")
        return Launch.of("sglang", [*program, *layouts.words(flags)], variables, goal.build)

    def server(self) -> SglangServer:
        return budget.sized(set_up(self.goal.model, self.goal.profile, settings_of(self.launch())))


def _most_fraction(server: SglangServer) -> float:
    """What leaves room for the graphs and a step."""
    setup, shares = server.setup, []
    for (device, _, _), each in zip(setup.ranks, server.budgets, strict=True):
        kept = each.overhead + each.compute + each.error + 2 * LOAD_MARGIN + layouts.kept_free(device)
        shares.append((device.vram.free_bytes - kept) / budget.free_before_loading(setup, device))
    return min(*shares, _MOST_FRACTION)


def _holding(server: SglangServer, share: float, length: int | None = None) -> int:
    """How many requests surely have this length, or the context, at this fraction, each with state slots of its own."""
    setup, length = server.setup, length or server.setup.context
    more = share * fraction.backend_share(setup) - fraction.static_fraction(setup)
    sizes = {
        (stage, each.pool - each.pool_error + int(more * budget.free_before_loading(setup, device)))
        for (device, _, stage), each in zip(setup.ranks, server.budgets, strict=True)
    }

    def is_short(requests: int) -> bool:
        slots = requests * setup.slots_per_request
        return pool(replace(setup, state_slots=slots), server.pool.cells, sizes).room(length) < requests

    if not setup.model.is_recurrent:
        return int(pool(setup, server.pool.cells, sizes).room(length))
    return bisect.bisect_left(range(1, setup.sequences + 1), True, key=is_short)


def _window_ratio(server: SglangServer, share: float) -> float | None:
    """A lower one than the default, if more requests then have the whole context.

    The window pool keeps the engine's own worst case (compute_swa_request_cap): each request's window with what is not
    yet evicted behind it, and two chunks in flight.
    """
    setup, window = server.setup, server.pool.window
    if not (window and setup.window_ratio and setup.traits.evicts_windows) or setup.model.is_recurrent:
        return None
    if any(shape.chunked for shape in setup.census.shapes) or (held := _holding(server, share)) >= setup.sequences:
        return None
    each = window + max(window, _EVICTION_STEPS) * (1 + setup.drafted) + 2 * setup.page

    def ratio(requests: int) -> float:
        return math.ceil(100 * (each + 2 * setup.step_tokens / requests) / setup.context) / 100

    def is_short(requests: int) -> bool:
        return _holding(budget.sized(replace(setup, window_ratio=ratio(requests))), share) < requests

    more = range(held + 1, setup.sequences + 1)
    lower = ratio(held + max(1, bisect.bisect_left(more, True, key=is_short)))
    return lower if lower < setup.window_ratio else None


def _pinned(draft: _Draft) -> _Draft | None:
    """The engine's own fraction where that holds the load, and else the most that is safe."""
    server = draft.server()
    setup = server.setup
    if setup.lacks_fp8_kernel:  # with auto, the type is the checkpoint's
        plain = draft.kv_type == "auto" and setup.dtype == "bf16" and setup.settings.version.since("0.5.4")
        return _pinned(replace(draft, kv_type="bf16")) if plain else draft if draft.kv_type == "auto" else None
    most = _most_fraction(server)
    if ratio := _window_ratio(server, most):
        server = budget.sized(setup := replace(setup, window_ratio=ratio))
    usual = min(fraction.default_fraction(setup), most)
    share = usual if _holding(server, usual) >= setup.sequences else most
    flags: dict[str, object] = {
        "mem-fraction-static": max(0.01, math.floor(1000 * share) / 1000),
        "chunked-prefill-size": setup.step_tokens * setup.parallel.attention_groups,
        "page-size": setup.page,
        SPLITS_FLAG: splitting.ceiling(setup, draft.goal.load),
        "swa-full-tokens-ratio": setup.settings.has("swa-full-tokens-ratio") and setup.window_ratio,
    }
    load = draft.goal.load
    if states_prompt(load) and 0 < (held := _holding(server, share - 0.001, request_length(load))) < setup.sequences:
        flags["max-running-requests"] = held * setup.parallel.attention_groups  # one more would be preempted
    if setup.model.is_recurrent and setup.settings.has("max-mamba-cache-size"):
        requests = max(1, _holding(server, share - 0.001)) * setup.parallel.attention_groups
        flags["max-mamba-cache-size"] = requests * setup.slots_per_request
        flags["mamba-ssm-dtype"] = DTYPE_NAMES[setup.state_dtype]
    return draft.pinning(flags)


def _layouts(goal: Goal) -> Iterator[Layout]:
    found = layouts.layouts(goal, least_sm=CODE.least_sm, most_nodes=goal.profile.nodes)
    if not RELEASES.find(goal.build.version).since("0.4.6"):  # it has no pipelines
        found = [Layout(each._replace(pipeline=1, partition=()), cards) for each, cards in found]
    yield from found
    parallel, cards = found[-1]  # a latent cache is whole on every rank, unless each attends for requests of its own
    if shards.census(goal.model).is_latent and 1 < parallel.tensor == parallel.ranks <= goal.load.concurrency:
        yield Layout(parallel._replace(attention_groups=parallel.tensor), cards)


def _drafts(goal: Goal, kv_type: str) -> list[_Draft]:
    if kv_type != "auto" and goal.model.not_understood:
        return []
    return [draft for layout in _layouts(goal) if (draft := _pinned(_Draft(goal, kv_type, layout)))]


def candidates(goal: Goal, kv_type: str) -> Iterator[Launch]:
    return (draft.launch() for draft in _drafts(goal, kv_type))


def offloaded(goal: Goal, kv_type: str) -> Iterator[Launch]:
    for draft in _drafts(goal, kv_type)[-1:]:
        server = draft.server()
        token_bytes, slot_bytes = map(max, zip(*server.pool.cells, strict=True))
        needed = (goal.load.context + server.setup.page) * token_bytes + (server.pool.slots + 1) * slot_bytes
        short = max(needed + 2 * each.pool_error - each.pool for each in server.budgets)
        if short > 0 and not goal.model.not_understood:
            yield draft.pinning({"cpu-offload-gb": math.ceil(short / GIB)}).launch()
