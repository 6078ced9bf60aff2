"""The top-k kernel for a model with sparse attention: its shape in a plan, and why."""

from typing import Any

from gpu_advisor.kernels.sizes import ceil_div
from gpu_advisor.kernels.topk.shape import MOST_K, MOST_ROWS, MOST_WIDTH, TopKShape
from gpu_advisor.probes.profile import Device
from gpu_advisor.rules import hardware
from gpu_advisor.rules.assessment import Choice
from gpu_advisor.rules.engine import Engine
from gpu_advisor.rules.model import Attention, Indexer, Model
from gpu_advisor.rules.search import Outcome
from gpu_advisor.rules.workload import Load


def _indexers(model: Model) -> list[Indexer]:
    return [mixer.indexer for layer in model.layers if isinstance(mixer := layer.mixer, Attention) and mixer.indexer]


def topk_targets(engine: Engine[Any], model: Model, server: object, load: Load) -> list[tuple[Device, TopKShape]]:
    """One card of each kind that a resolved launch uses. Each rank offers its best k, and a lone one all its keys."""
    indexer = max(_indexers(model), key=lambda one: one.top_k, default=None)
    if not indexer or (k := ceil_div(indexer.top_k, indexer.compression)) > MOST_K:
        return []
    ranks, requests = engine.head_ranks(server), ceil_div(engine.memory(server).holds(load), engine.pools(server))
    width = k * ranks if ranks > 1 else max(k, ceil_div(load.context, indexer.compression))
    shape = TopKShape(min(max(1, requests) * (1 + load.speculative), MOST_ROWS), min(width, MOST_WIDTH), k)
    return [(device, shape) for device in hardware.kinds(engine.devices(server))]


def emitted_choice(engine: Engine[Any], outcome: Outcome) -> Choice:
    model, server, load = outcome.goal.model, outcome.chosen.server, outcome.goal.load
    if not _indexers(model):
        return Choice(value=None, why="the model has no sparse attention")
    if not outcome.chosen.passes:
        return Choice(value=None, why="no launch passes")
    if not (targets := topk_targets(engine, model, server, load)):
        return Choice(value=None, why=f"the top-k kernel keeps at most {MOST_K:,} keys")
    shape, ranks = targets[0][1], engine.head_ranks(server)
    among = f"{ranks} ranks' best" if ranks > 1 else f"up to {shape.width:,}"
    why = (
        f"one launch picks {shape.k:,} keys from {among}, in each sparse layer; "
        f"{engine.name} has no flag for it, so it goes into the emitted kernel"
    )
    return Choice(value=shape.width, why=why, applied_by="emitted-only")
