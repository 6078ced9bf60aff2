"""How fast llama-server will run: the cost of every kernel in a step, layer after layer."""

from collections import defaultdict
from typing import NamedTuple

from gpu_advisor.kernels.sizes import ceil_div
from gpu_advisor.rules import hardware
from gpu_advisor.rules.assessment import Speed
from gpu_advisor.rules.llama_cpp import attention, costs, drop_in
from gpu_advisor.rules.llama_cpp.attention import Call, Kernel
from gpu_advisor.rules.llama_cpp.blocks import Block, is_quantised
from gpu_advisor.rules.llama_cpp.flags import BENCH
from gpu_advisor.rules.llama_cpp.grouping import Group, Place
from gpu_advisor.rules.llama_cpp.server import CELL_MULTIPLE, Server
from gpu_advisor.rules.memo import remembered
from gpu_advisor.rules.model import Attention
from gpu_advisor.rules.workload import Load

_RANGE = 0.25

_KERNELS = {"attention": 10, "delta-net": 24, "mamba": 16}
_DENSE_KERNELS, _EXPERT_KERNELS, _LATENT_KERNELS = 4, 12, 8
"""In a layer, counted by their cost at depth 0."""
_ROTATION_KERNELS = 3
"""A quantised cache is rotated on its way in, and the output on its way back."""
_KERNEL_LATENCY = 1.1e-6
"""What a small kernel that reads its input takes beyond an empty one."""
_UNREPLAYED_LATENCY = 1.5e-6
"""And what it takes more where the engine replays no graph of kernels."""
_VULKAN_STEP_SECONDS = 0.8e-3
"""To record a step's commands, submit them and wait for the fence."""
_DRAFT_SECONDS = 2e-3
"""For each pass of a step that drafts: the host samples between them, and no graph is replayed."""
_MASK_CELL_SECONDS, _LOGIT_SECONDS = 4e-9, 4.5e-9
"""The card waits while the host writes a step's mask, and while it picks each token from the whole vocabulary."""
_SLOW_HOST = 2.5
"""How many times as long that may take. Hosts of one kind of card have differed by so much."""
_HOP_SECONDS = 40e-6
"""To wait for one device, and hand the activations to the next or to the host."""
_HOST_ATTENTION_SECONDS = 400e-6
"""To copy each input of one layer's attention to the host, wake its threads and copy the result back."""
_SLOW_ALL_REDUCE = 2
"""Only two NVIDIA cards with tensor cores have an all-reduce of their own. Others copy, wait and add."""

_HOST_READ_SHARE, _HOST_OPS_PER_BYTE = 0.8, 10
_LEAST_STAGED_TOKENS = 32
"""From this batch size on, weights on the host are copied to a GPU to be used."""


def speed(server: Server, load: Load) -> Speed:
    trunk, drafter = _passes(server)
    chunks = ceil_div(load.prompt, server.micro_batch)
    chunk = ceil_div(load.prompt, chunks)
    depth = (load.prompt + chunk) // 2
    stages = trunk.stages(1, chunk, depth, outputs=1)
    first_token = sum(stages) + (chunks - 1) * (max(stages) if server.pipelined else sum(stages))
    first_token += chunks * sum(drafter.stages(1, chunk, depth, outputs=1)) if drafter and server.drafted else 0

    rounds, rest = divmod(load.concurrency, active := _active(server, load))
    steps = rounds * _step_seconds(server, load, active) + (_step_seconds(server, load, rest) if rest else 0)
    workload = load.concurrency * first_token + steps * load.output / load.tokens_per_step(server.drafted)
    found = Speed.around(decode_rate(server, load), _RANGE, load, first_token_s=first_token, workload_s=workload)
    waiting = active * _host_seconds(server, load) / _step_seconds(server, load, active)
    slowest = (1 - waiting) / (1 - _RANGE) + waiting * _SLOW_HOST
    return found.model_copy(update={"low": found.decode_tokens_per_s / slowest})


@remembered
def decode_rate(server: Server, load: Load) -> float:
    """Tokens a second, over all requests."""
    active = _active(server, load)
    return active * load.tokens_per_step(server.drafted) / _step_seconds(server, load, active)


def _active(server: Server, load: Load) -> int:
    return min(load.concurrency, server.requests_at_once(load.depth))


@remembered
def _passes(server: Server) -> tuple["_Pass", "_Pass | None"]:
    """The trunk's, and the drafter's."""
    drafter = _Pass(server, drafts=True) if server.mtp else _Pass(server.drafter) if server.drafter else None
    return _Pass(server), drafter


@remembered
def _step_seconds(server: Server, load: Load, requests: int) -> float:
    trunk, drafter = _passes(server)
    seconds = sum(trunk.stages(requests, 1 + server.drafted, load.depth)) + requests * _host_seconds(server, load)
    if drafter and server.drafted:
        seconds += server.drafted * (sum(drafter.stages(requests, 1, load.depth)) + _DRAFT_SECONDS) + _DRAFT_SECONDS
    return seconds + (_VULKAN_STEP_SECONDS if server.backend == "vulkan" else 0)


def _host_seconds(server: Server, load: Load) -> float:
    """In each step, for each request."""
    cells = load.depth if server.model.attention else 0
    logits = 0 if server.settings.program == BENCH else server.model.vocabulary
    return cells * _MASK_CELL_SECONDS + load.tokens_per_step(server.drafted) * logits * _LOGIT_SECONDS


def decode_call(server: Server, load: Load) -> Call | None:
    shape = server.model.attention
    if not (shape and server.used and server.flash and server.kv_offload) or attention.lacks_kernel(server):
        return None
    return _call(server, shape, (server.k_type, server.v_type), _active(server, load), 1 + server.drafted, load.depth)


def decode_kernel(server: Server, load: Load) -> Kernel | None:
    """On the first card. None where attention has no flash kernel of the engine's there."""
    call = decode_call(server, load)
    return _kernel(server, server.used[0], call) if call and not _runs_ours(server, call) else None


def _stock_cost(server: Server, call: Call) -> costs.AttentionCost:
    device = server.devices[server.used[0]]
    return costs.flash_attention(device.gpu, hardware.rates_of(device), _kernel(server, server.used[0], call), call)


def _runs_ours(server: Server, call: Call) -> bool:
    device = server.devices[server.used[0]]
    ours = drop_in.seconds(server, device.gpu, hardware.rates_of(device), call)
    return ours is not None and ours < _stock_cost(server, call).seconds


def describe_attention(server: Server, load: Load) -> str:
    if not (call := decode_call(server, load)):
        return "attention without a flash kernel on the GPU"
    if _runs_ours(server, call):
        return "the drop-in's kernel"
    rates, cost = hardware.rates_of(server.devices[server.used[0]]), _stock_cost(server, call)
    name = "llama.cpp's Vulkan shader" if cost.kernel.kind == "shader" else f"llama.cpp's {cost.kernel.kind} kernel"
    if cost.kernel.converts:
        return f"{name}, which converts the whole cache to f16 at every step"
    if cost.reading >= cost.arithmetic:
        return f"{name}, which is bound by memory"
    if not is_quantised(server.k_type) or cost.kernel.kind != "vector":
        return f"{name}, which is bound by arithmetic"
    if not rates.native_dot:
        slow, fast = rates.dot / 1e12, rates.floats / 1e12
        return f"{name}, which needs dp4a: this card emulates it, at {slow:.1f} TOP/s against {fast:.1f} for floats"
    return f"{name}, which unpacks the cache again for each query head"


def _call(server: Server, shape: Attention, types: tuple[str, str], requests: int, tokens: int, depth: int) -> Call:
    """In a unified cache every query is run against every request's cells."""
    together, streams = (requests, 1) if server.unified else (1, requests)
    cells = max(together * depth, CELL_MULTIPLE)
    return Call(
        shape, *types, together * tokens, min(cells, server.cells_of(shape)) if shape.window else cells, streams
    )


def _kernel(server: Server, place: int, call: Call) -> Kernel:
    if server.backend == "vulkan":
        return Kernel("shader", False)
    gpu = server.devices[place].gpu
    return attention.pick(attention.compiled(gpu, server.backend, server.targets) or gpu, server.traits, call)


class _Machine(NamedTuple):
    """What the time of the weights depends on, beside their places."""

    rates: tuple[hardware.Rates, ...]
    host_read: float
    stages: bool

    def on_host(self, moved: float, operations: float) -> float:
        return max(moved, operations / _HOST_OPS_PER_BYTE) / self.host_read

    def weights(self, group: Group, tokens: int) -> tuple[list[float], float]:
        """The seconds of each holder, and then those of what was moved elsewhere."""
        seconds = defaultdict[Place, float](float)
        for place, bundle, share in group.weights:
            if bundle.part == "table":
                continue
            work = costs.work_of(bundle, share, tokens, group.block.layer.experts)
            if place is not None:
                seconds[place] += costs.matrices(self.rates[place], work)
            elif self.stages and tokens >= _LEAST_STAGED_TOKENS:
                seconds[place] += work.bytes / self.rates[0].to_device + costs.matrices(self.rates[0], work)
            else:
                seconds[place] += self.on_host(work.bytes, 2 * work.tokens * (work.quantised + work.plain))
        own = [seconds.pop(holder.place, 0) for holder in group.holders]
        return own, sum(seconds.values()) + 2 * _HOP_SECONDS * len(seconds)


@remembered
def _weighed(
    groups: tuple[Group, ...], machine: _Machine, drafts: bool, tokens: int, outputs: int
) -> list[tuple[Group, list[float], float]]:
    """The groups that a pass runs, with the time of their weights, which no setting of the cache changes."""
    return [
        (group, *machine.weights(group, outputs if group.block.is_output else tokens))
        for group in groups
        if group.block.is_output or group.block.layer.drafts == drafts
    ]


class _Pass:
    """One run through the trunk, or through the draft block, and then through the output."""

    def __init__(self, server: Server, *, drafts: bool = False) -> None:
        self._server, self._drafts = server, drafts
        self._rates = tuple(map(hardware.rates_of, server.devices))
        self._machine = _Machine(self._rates, hardware.host_read(server.profile.host) * _HOST_READ_SHARE, server.stages)
        kinds = [(device.gpu.name, rates) for device, rates in zip(server.devices, self._rates, strict=True)]
        self._kinds: dict[Place, int] = dict(enumerate(map(kinds.index, kinds)))

    def stages(self, requests: int, tokens: int, depth: int, outputs: int | None = None) -> list[float]:
        """The seconds that each place takes in its turn."""
        server, batch = self._server, requests * tokens
        stages: dict[Place, float] = {}
        known: dict[tuple[Block, int | None, float], float] = {}  # equal cards are priced once
        for group, weights, moved in _weighed(server.groups, self._machine, self._drafts, batch, outputs or batch):
            block, layers, holders, _ = group
            own = 0.0  # the cards of a tensor split work at once, and what was moved elsewhere is waited for
            for (place, share, _), seconds in zip(holders, weights, strict=True):
                if (key := (block, self._kinds.get(place), share)) not in known:
                    mixing = self._mixer(block, place, share, requests, tokens, depth) if share else 0
                    known[key] = self._launches(block, place) + mixing
                own = max(own, seconds + known[key])
            own += self._all_reduce(len(holders), batch) if len(holders) > 1 else 0
            stages[holders[0].place] = stages.get(holders[0].place, _HOP_SECONDS) + layers * (own + moved)
        return [sum(stages.values())] if server.tensor_shares else list(stages.values())

    def _launches(self, block: Block, place: Place) -> float:
        if place is None:
            return 0
        server, layer = self._server, block.layer
        kernels = _KERNELS[layer.mixer.kind] if layer.mixer else 1
        kernels += _DENSE_KERNELS * bool(layer.feed_forward or (layer.experts and layer.experts.shared_width))
        kernels += _EXPERT_KERNELS * bool(layer.experts)
        if isinstance(layer.mixer, Attention):
            kernels += _LATENT_KERNELS * (bool(layer.mixer.latent) + bool(layer.mixer.indexer))
            kernels += _ROTATION_KERNELS * (server.traits.rotates and any(map(is_quantised, server.cache_types(block))))
        replays = server.backend != "vulkan" and not 0 < server.devices[place].gpu.sm < server.traits.graphs_from_sm
        return kernels * (self._rates[place].launch + _KERNEL_LATENCY + (0 if replays else _UNREPLAYED_LATENCY))

    def _all_reduce(self, ranks: int, tokens: int) -> float:
        """After the mixer, and after the feed-forward network."""
        server = self._server
        fast = ranks == 2 and all(device.gpu.sm >= 70 for device in server.devices)
        each = server.wire.all_reduce_seconds(4 * tokens * server.model.width, ranks)
        return 2 * each * (1 if fast else _SLOW_ALL_REDUCE)

    def _mixer(self, block: Block, place: Place, share: float, requests: int, tokens: int, depth: int) -> float:
        server, shape = self._server, block.layer.mixer
        if place is None and server.stages and requests * tokens >= _LEAST_STAGED_TOKENS:
            place = 0
        if isinstance(shape, Attention):
            return self._attention(
                place, share, _call(server, shape, server.cache_types(block), requests, tokens, depth)
            )
        if not shape:
            return 0
        if place is None:
            return self._machine.on_host(
                8 * requests * shape.state_elements, 8 * requests * tokens * shape.state_elements
            )
        return share * costs.state_update(self._rates[place], shape, requests, tokens)

    def _attention(self, place: Place, share: float, whole: Call) -> float:
        server, call = self._server, whole._replace(streams=whole.streams * share)
        if place is None:
            return self._machine.on_host(costs.cache_bytes(call), costs.attention_operations(call))
        rates = self._rates[place]
        has_kernel = not server.flash or attention.is_supported(*call[:3], server.backend, server.traits)
        if not (server.kv_offload and has_kernel):
            fetched = costs.cache_bytes(call) / rates.to_device if server.kv_offload else 0
            return _HOST_ATTENTION_SECONDS + fetched + self._attention(None, 1, whole)
        scoring = costs.indexer(rates, whole)
        if not server.flash:
            return scoring + costs.plain_attention(rates, call)
        kernel = _kernel(server, place, whole)
        if call.shape.indexer and server.traits.sparse_kernel and kernel.kind == "mma":
            call = call._replace(cells=min(call.cells, call.shape.indexer.top_k * call.queries))
        gpu = server.devices[place].gpu
        stock = costs.flash_attention(gpu, rates, kernel, call).seconds
        return scoring + min(stock, drop_in.seconds(server, gpu, rates, call) or stock)
