"""How fast strata-poly will run. The cards work through the cached experts while the CPU reads the others."""

from gpu_advisor.kernels.sizes import ceil_div
from gpu_advisor.rules import hardware
from gpu_advisor.rules.assessment import Speed
from gpu_advisor.rules.model import Attention
from gpu_advisor.rules.strata.resolve import Card, Server
from gpu_advisor.rules.workload import Load

_RANGE = 0.35
_READ_SHARE = 0.8
_KERNELS_IN_A_LAYER = 20
_MATRIX_SHARE = 0.3
_ATTENTION_OPS = 10.0
"""For each cached element of each query head."""
_SWAP_EXPONENT = 0.43
"""Experts are swapped in as an answer uses them: a cache of a fifth of them is reported to serve half the uses."""


def speed(server: Server, load: Load) -> Speed:
    active = min(load.concurrency, server.slots)
    drafted = server.drafted if active == 1 else min(server.drafted, "--batch-mtp" in server.settings)
    gained = load.tokens_per_step(drafted)
    step = sum(_step_seconds(server, card, active, 1 + drafted, load.depth) for card in server.cards)
    batches = ceil_div(load.prompt, server.prompt_batch)
    tokens = ceil_div(load.prompt, batches)
    first_token = batches * sum(_batch_seconds(server, card, tokens, load.prompt // 2) for card in server.cards)
    rate = active * gained / step
    seconds = load.concurrency * first_token + ceil_div(load.concurrency, active) * load.output * step / gained
    return Speed.around(rate, _RANGE, load, first_token_s=first_token, workload_s=seconds, basis="assumed")


def hit_share(server: Server, card: Card) -> float:
    """Of the uses of an expert, those that find it on the card."""
    cached = card.cached_bytes / card.expert_bytes if card.expert_bytes else 1
    return float(cached ** (_SWAP_EXPONENT if server.settings.number("--expert-swaps", 64) else 1))


def _experts_read(server: Server, tokens: int) -> float:
    experts = server.model.experts
    return 1 - (1 - experts.used / experts.count) ** tokens if experts else 0


def _attention(server: Server, card: Card, depth: int) -> tuple[int, float]:
    """For one request: the bytes that a pass reads, and the operations for each of its tokens."""
    moved, operations = 0, 0.0
    for shape in (layer.mixer for layer in card.layers if isinstance(layer.mixer, Attention)):
        cells = min(depth, shape.window or depth, shape.indexer.top_k if shape.indexer else depth)
        moved += cells * shape.token_bytes(*server.formats)
        operations += cells * shape.heads * shape.key_size * _ATTENTION_OPS
    return moved, operations


def _step_seconds(server: Server, card: Card, requests: int, tokens: int, depth: int) -> float:
    rates = hardware.rates_of(card.device)
    read, hits = rates.read * _READ_SHARE, hit_share(server, card)
    experts = card.expert_bytes * _experts_read(server, requests * tokens)
    moved, operations = _attention(server, card, depth)
    seconds = (card.dense_bytes + 2 * card.recurrent_bytes) / read + len(
        card.layers
    ) * _KERNELS_IN_A_LAYER * rates.launch
    seconds += requests * max(moved / read, tokens * operations / (rates.matrix or rates.floats))
    return seconds + max(experts * hits / read, experts * (1 - hits) / hardware.host_read(server.host))


def _batch_seconds(server: Server, card: Card, tokens: int, depth: int) -> float:
    """The experts outside the cache are copied to the card for each batch."""
    rates, share = hardware.rates_of(card.device), _experts_read(server, 1)
    weights = card.dense_weights + share * card.expert_weights
    operations = tokens * (2 * weights + _attention(server, card, depth)[1] * _MATRIX_SHARE)
    copied = (card.expert_bytes - card.cached_bytes) * _experts_read(server, tokens)
    arithmetic = operations / (_MATRIX_SHARE * (rates.matrix or max(rates.floats, rates.dot)))
    return copied / rates.to_device + max(arithmetic, card.dense_bytes / rates.read)
