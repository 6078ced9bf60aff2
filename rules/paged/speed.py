"""How fast a paged server will run: every kernel of a step, stage after stage, and then the queue."""

from gpu_advisor.kernels.formats import FORMATS
from gpu_advisor.kernels.sizes import ceil_div
from gpu_advisor.probes.profile import Device
from gpu_advisor.rules import hardware
from gpu_advisor.rules.assessment import Speed
from gpu_advisor.rules.memo import remembered
from gpu_advisor.rules.model import Attention
from gpu_advisor.rules.paged import costs
from gpu_advisor.rules.paged.admission import admission
from gpu_advisor.rules.paged.server import AnyServer, Setup
from gpu_advisor.rules.paged.shards import Stage
from gpu_advisor.rules.workload import Load

RANGE = 0.25
_STEP_SECONDS, _REQUEST_SECONDS = 100e-6, 15e-6
"""Scheduling and sampling that do not overlap the forward pass."""
_EAGER_LAYER_SECONDS, _UNGRAPHED_LAYER_SECONDS = 0.8e-3, 0.35e-3
"""Python's time to launch a layer's kernels, without and with compilation."""
_HOST_OVERLAP = 0.85
"""Of the shorter of the host's time and the card's, what hides behind the longer."""


@remembered
def speed(server: AnyServer, load: Load, mixed_tokens: int | None = None) -> Speed:
    """`mixed_tokens` limits the chunks of a prompt that is computed beside decoders."""
    setup: Setup = server.setup
    steps, pools = Steps(setup), min(setup.parallel.pools, load.concurrency)
    active = max(1, min(load.concurrency, server.at_once(load.depth)))
    tokens_per_step = load.tokens_per_step(setup.drafted)
    rate = active * tokens_per_step / steps.decode(ceil_div(active, pools), load.depth)
    first_token = steps.prefill(load.prompt)
    later = steps.prefill(load.prompt, mixed_tokens) if mixed_tokens and active > pools else first_token
    entry = admission(server, load)
    again = entry.preempted / max(1, entry.running + entry.preempted)
    prompts = (first_token + (ceil_div(load.concurrency, pools) - 1) * later) * (1 + again)
    decoding = load.concurrency * load.output / rate  # a request that ends makes room for the next
    return Speed.around(rate, RANGE, load, first_token_s=first_token, workload_s=prompts + decoding)


def describe_attention(server: AnyServer, load: Load) -> str:
    setup: Setup = server.setup
    if not (shape := setup.model.attention) or not (kernel := setup.kernels.get(shape)):
        return "no attention kernel"
    rates = costs.rates_of(setup.cards[0])
    cost = costs.attention(rates, shape, kernel, setup.parallel, 1 + setup.drafted, load.depth, prefill=False)
    return f"{kernel.backend}, which is bound by {'memory' if cost.reading >= cost.arithmetic else 'arithmetic'}"


class Steps:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._devices = [setup.cards[0]] * setup.parallel.pipeline
        for device, _, stage in sorted(setup.ranks, key=lambda rank: -rank.device.rates["read"].value):
            self._devices[stage] = device  # the slowest of a stage sets its pace
        self._between = hardware.wire(setup.profile, setup.cards, setup.parallel.nodes)
        self._row_bytes = FORMATS[setup.dtype].bytes_for(setup.model.width)

    def decode(self, requests: int, depth: int) -> float:
        """Until each request of a pool has had one step. The stages of a pipeline take a batch each."""
        setup = self._setup
        batches = min(requests, setup.parallel.pipeline)
        batch = ceil_div(requests, batches)
        times = self._stages(batch, 1 + setup.drafted, depth, graphed=batch <= setup.graph_requests)
        if setup.drafter:
            times[-1] += setup.drafted * self._pass(setup.drafter, self._devices[-1], batch, 1, depth)
        return max(sum(times), batches * max(times)) + _STEP_SECONDS + batch * _REQUEST_SECONDS

    def prefill(self, prompt: int, most: int | None = None) -> float:
        chunks = ceil_div(prompt, most or self._setup.step_tokens)
        times = self.chunk(ceil_div(prompt, chunks), ceil_div(prompt, 2))
        return sum(times) + (chunks - 1) * max(times) + _STEP_SECONDS

    def chunk(self, tokens: int, depth: int) -> list[float]:
        """Of a prompt, on each stage."""
        return self._stages(1, tokens, depth, graphed=False, prefill=True)

    def _stages(self, requests: int, tokens: int, depth: int, *, graphed: bool, prefill: bool = False) -> list[float]:
        setup, times = self._setup, []
        dispatch = 0 if graphed else _UNGRAPHED_LAYER_SECONDS if setup.compiled else _EAGER_LAYER_SECONDS
        for index, (stage, device) in enumerate(zip(setup.stages, self._devices, strict=True)):
            card = self._pass(stage, device, requests, tokens, depth, setup.offloaded(index), prefill=prefill)
            host = dispatch * sum(count for _, count in stage.layers)
            handed = self._between.send_seconds(2 * requests * tokens * self._row_bytes) if index else 0
            times.append(card + host - _HOST_OVERLAP * min(card, host) + handed)
        return times

    def _pass(
        self,
        stage: Stage,
        device: Device,
        requests: int,
        tokens: int,
        depth: int,
        offloaded: int = 0,
        *,
        prefill: bool = False,
    ) -> float:
        setup, rates, batch = self._setup, costs.rates_of(device), requests * tokens
        parallel, gain = setup.parallel, setup.precision.gain(device.gpu)
        total = costs.matrices(rates, stage.dense, costs.DENSE, gain, 1, batch)
        total += costs.matrices(rates, stage.head, costs.DENSE, gain, 1, requests if prefill else batch)
        # Experts that are shared beyond one attention group see the tokens of all groups.
        gathered, touched = batch * max(1, parallel.expert_ranks // parallel.attention), 0.0
        if experts := next((layer.experts for layer, _ in stage.layers if layer.experts), None):
            used = experts.used / experts.count
            touched = 1 - (1 - used) ** gathered
            total += costs.matrices(rates, stage.experts, costs.EXPERTS, gain, touched, gathered * used)
        if offloaded:
            needed = (stage.dense.bytes + touched * stage.experts.bytes) / (stage.dense.bytes + stage.experts.bytes)
            total += offloaded * (1 if setup.copies_offloaded else needed) / rates.to_device

        reduce_heads = setup.wire.all_reduce_seconds(batch * self._row_bytes, parallel.attention)
        for layer, count in stage.layers:
            mixer = layer.mixer
            kernel = setup.kernels[mixer] if isinstance(mixer, Attention) else None
            each = costs.launches(rates, layer, kernel, quantised=bool(setup.precision.type))
            each += reduce_heads * bool(mixer)
            if layer.experts:
                each += setup.wire.all_reduce_seconds(gathered * self._row_bytes, parallel.expert_ranks)
            elif layer.feed_forward:
                each += setup.wire.all_reduce_seconds(batch * self._row_bytes, parallel.tensor)
            if isinstance(mixer, Attention):
                cost = costs.attention(rates, mixer, setup.kernels[mixer], parallel, tokens, depth, prefill=prefill)
                each += requests * max(cost)
            elif mixer:
                step = setup.state_step(mixer, 1 if prefill else tokens)
                each += costs.recurrence(rates, step, mixer.matrix_elements // parallel.attention, requests, tokens)
            total += count * each
        return total
