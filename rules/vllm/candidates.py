"""The launches that `recommend` weighs. Each pins every setting that its memory depends on."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from gpu_advisor.kernels.sizes import GIB, round_up
from gpu_advisor.rules.engine import Goal
from gpu_advisor.rules.launch import Launch
from gpu_advisor.rules.paged import buffers, divisibility, layouts, shards, splitting
from gpu_advisor.rules.paged.admission import states_prompt
from gpu_advisor.rules.paged.layouts import Layout
from gpu_advisor.rules.paged.precision import DTYPE_NAMES, pinned_dtype
from gpu_advisor.rules.paged.problems import LOAD_MARGIN
from gpu_advisor.rules.versions import Version
from gpu_advisor.rules.vllm import blocks, budget
from gpu_advisor.rules.vllm.backends import KV_TYPES
from gpu_advisor.rules.vllm.releases import RELEASES, traits
from gpu_advisor.rules.vllm.resolve import graph_count, set_up, settings_of
from gpu_advisor.rules.vllm.setup import SPLITS_KEY, VllmSetup, drafting_flags
from gpu_advisor.rules.workload import Load

_MOST_UTILISATION = 0.95
_SMALL_STEP, _FEW_SEQUENCES = 2048, 4


@dataclass(frozen=True)
class Draft:
    goal: Goal
    version: Version
    kv_type: str
    layout: Layout
    flags: Mapping[str, object] = field(default_factory=dict)
    variables: Mapping[str, str] = field(default_factory=dict)
    engine: str = "vllm"

    def pinning(self, flags: Mapping[str, object]) -> "Draft":
        return replace(self, flags={**self.flags, **flags})

    def exporting(self, variables: Mapping[str, str]) -> "Draft":
        return replace(self, variables={**self.variables, **variables})

    def launch(self) -> Launch:
        goal, (parallel, cards) = self.goal, self.layout
        model, several = goal.model, parallel.nodes > 1
        flags: dict[str, object] = {
            "trust-remote-code": layouts.needs_remote_code(model),
            "dtype": pinned_dtype(model, cards[0].gpu),
            "max-model-len": goal.load.context,
            "max-num-seqs": layouts.sequences(goal, parallel),
            "kv-cache-dtype": self.kv_type,
            "tensor-parallel-size": parallel.tensor,
            "pipeline-parallel-size": parallel.pipeline > 1 and parallel.pipeline,
            "data-parallel-size": parallel.replicas > 1 and parallel.replicas,
            "enable-expert-parallel": parallel.expert_groups > 1,
            "decode-context-parallel-size": parallel.context > 1 and parallel.context,
        }
        if goal.load.speculative:
            flags |= drafting_flags(self.version, goal.load.speculative)
        flags |= self.flags
        if several:
            flags |= {"nnodes": parallel.nodes, "node-rank": 0, "master-addr": goal.deployment.head_address}
        flags |= {"host": goal.deployment.host, "port": goal.deployment.port}
        variables = layouts.variables(goal, self.layout, "VLLM_PP_LAYER_PARTITION") | dict(self.variables)
        argv = ["vllm", "serve", layouts.model_name(goal), *layouts.words(flags)]
        return Launch.of(self.engine, argv, variables, goal.build)

    def setup(self) -> VllmSetup:
        return set_up(self.goal.model, self.goal.profile, settings_of(self.launch()))


def within_pool(setup: VllmSetup, load: Load) -> VllmSetup:
    """With no more sequences than the pool can ever run. Each costs memory, and on a hybrid a block.

    Of a stated prompt, one more would be let in only to be preempted.
    """
    least = 1 if states_prompt(load) else _FEW_SEQUENCES
    if setup.sequences <= least or setup.model.not_understood:
        return setup
    room = budget.sized(replace(setup, sequences=_FEW_SEQUENCES)).low.room(load.prompt + load.output)
    sequences = max(least, min(setup.sequences, int(room)))
    requests = min(setup.graph_requests, 2 * sequences)
    graphs = graph_count(requests * (1 + setup.drafted), setup.traits)
    return replace(setup, sequences=sequences, graph_requests=requests, graphs=graphs)


def step_tokens(setup: VllmSetup, block: int) -> int:
    # Shared experts take the tokens of every replica at once, and their workspace grows with that.
    share = setup.step_tokens * setup.parallel.tensor // setup.parallel.expert_ranks
    tokens = max(min(setup.step_tokens, _SMALL_STEP), share)
    return max(tokens, setup.clip_tokens, setup.sequences * (1 + setup.drafted), round_up(block, 1024))


def scheduling(setup: VllmSetup, block: int) -> dict[str, object]:
    """The engine's own defaults, written out."""
    settings = setup.settings
    return {
        "max-num-seqs": setup.sequences,
        "block-size": min(block, setup.block) if setup.traits.largest_block else block,
        "max-num-batched-tokens": step_tokens(setup, block),
        "max-cudagraph-capture-size": settings.has("max-cudagraph-capture-size") and _largest_graph(setup),
        "enable-chunked-prefill": True,
        "enable-prefix-caching" if setup.caches_prefixes else "no-enable-prefix-caching": True,
    }


def _largest_graph(setup: VllmSetup) -> int:
    return max(1, setup.graph_requests) * (1 + setup.drafted)


def _utilisation(setup: VllmSetup) -> float:
    """As much as leaves room for what the budget does not count. The extensible cache keeps its own margin."""
    kept = max(map(layouts.kept_free, setup.cards))
    if not setup.extensible:
        profile = budget.profiled(setup, setup.parallel.pipeline - 1)
        kept += 2 * LOAD_MARGIN + (0 if setup.counts_graphs else profile.graphs + profile.unbudgeted_error)
    share = min((budget.free_at_start(card) - kept) / buffers.runtime_total(card) for card in setup.cards)
    return max(0.01, min(math.floor(100 * share) / 100, 1 if setup.extensible else _MOST_UTILISATION))


def _pinned(draft: Draft) -> Draft | None:
    """None where no back end reads the cache type."""
    setup = draft.pinning({"enable-chunked-prefill": True}).setup()  # which the first engine's default is not
    if draft.kv_type != "auto" and any(chosen.obstacle for chosen in setup.selections.values()):
        return None
    if any(chosen.obstacle == "kv-type" for chosen in setup.selections.values()):  # auto is the checkpoint's fp8
        return _pinned(replace(draft, kv_type=DTYPE_NAMES[setup.dtype])) or draft
    if setup.model.is_recurrent or not setup.gpu.sm:  # it pads a state least, and ROCm's own kernel needs it
        setup = replace(setup, block=max([blocks.LEAST_BLOCK, *(chosen.block for chosen in setup.selections.values())]))
    setup = within_pool(replace(setup, utilisation=_utilisation(setup)), draft.goal.load)
    flags = scheduling(setup, blocks.paging(setup).block) | {"gpu-memory-utilization": _utilisation(setup)}
    if ceiling := splitting.ceiling(setup, draft.goal.load):
        flags["attention-config"] = json.dumps({SPLITS_KEY: ceiling}, separators=(",", ":"))
    return draft.pinning(flags | {"enable-extensible-kv-cache": setup.extensible})


def _layouts(goal: Goal, version: Version) -> Iterator[Layout]:
    nodes = goal.profile.nodes if version.since("0.11.1") else 1
    found = layouts.layouts(goal, least_sm=traits(version).least_sm, most_nodes=nodes)
    yield from found
    # A latent cache is whole on every rank of a tensor group. With a group of one on each card, the copies differ.
    parallel, cards = found[-1]
    census, ranks = shards.census(goal.model), parallel.tensor
    if census.is_latent and goal.model.experts and 1 < ranks == parallel.ranks <= goal.load.concurrency:
        apart = parallel._replace(tensor=1, replicas=ranks, expert_groups=ranks)
        if not divisibility.faults(census, apart):
            yield Layout(apart, cards)


def _drafts(goal: Goal, kv_type: str) -> Iterator[Draft]:
    version = RELEASES.find(goal.build.version)
    if kv_type != "auto" and (goal.model.not_understood or not version.within(KV_TYPES[kv_type].since)):
        return
    for layout in _layouts(goal, version):
        draft = Draft(goal, version, kv_type, layout)
        if kv_type == "int8_per_token_head" and _pinned(replace(draft, kv_type="fp8")):
            return  # it is read by Triton alone, so it is for where fp8 is not to be had
        if pinned := _pinned(draft):
            yield pinned


def candidates(goal: Goal, kv_type: str) -> Iterator[Launch]:
    return (draft.launch() for draft in _drafts(goal, kv_type))


def offloaded(goal: Goal, kv_type: str) -> Iterator[Launch]:
    for draft in list(_drafts(goal, kv_type))[-1:]:
        server = budget.sized(draft.setup())
        paging = server.pool.paging
        needed = (paging.request_blocks(goal.load.context) + 2) * max(paging.block_bytes)
        short = max(needed + each.pool_error - each.pool for each in server.budgets)
        if short > 0 and not goal.model.not_understood:
            yield draft.pinning({"cpu-offload-gb": math.ceil(short / GIB)}).launch()
