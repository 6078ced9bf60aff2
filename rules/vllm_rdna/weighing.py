"""Whether LeapQuant is worth its loss on the fork."""

from typing import NamedTuple

from gpu_advisor.kernels.sizes import ceil_div
from gpu_advisor.rules import leapquant
from gpu_advisor.rules.leapquant import Figures
from gpu_advisor.rules.model import DeltaNet
from gpu_advisor.rules.paged.admission import request_length
from gpu_advisor.rules.paged.speed import Steps
from gpu_advisor.rules.vllm.budget import VllmServer
from gpu_advisor.rules.vllm_rdna.resolve import WINDOW
from gpu_advisor.rules.workload import Load


class Weighing(NamedTuple):
    without: int
    with_it: int
    """The requests that run at once."""
    pace: float
    """Times as fast as with an f32 state, for a whole step of the same requests."""
    figures: Figures | None
    """Of our kernels, which keep the fork's blobs. None for a shape that they do not take."""

    @property
    def is_measured(self) -> bool:
        return bool(self.figures and self.figures.basis == "measured")

    @property
    def pays(self) -> bool:
        bounded = not self.figures or self.figures.windows[WINDOW].is_bounded
        return bounded and self.with_it > 0 and self.with_it * self.pace >= leapquant.WORTH_THE_LOSS * self.without


def weighed(exact: VllmServer, lossy: VllmServer, load: Load) -> Weighing:
    """Where the card has been timed, that sets the pace. Otherwise the speed model of the fork's own kernels does."""
    setup, length = exact.setup, request_length(load)
    without, with_it = (min(load.concurrency, server.at_once(length)) for server in (exact, lossy))
    batch = max(1, ceil_div(with_it, setup.parallel.pools))
    figures = _figures(load, lossy, exact)
    before, after = (Steps(server.setup).decode(batch, length) for server in (exact, lossy))
    if figures and figures.basis == "measured":
        layers = sum(isinstance(layer.mixer, DeltaNet) for layer in setup.model.layers)
        rest = max(0, before - layers * figures.exact_seconds)
        before, after = (rest + layers * each for each in (figures.exact_seconds, figures.windows[WINDOW].seconds))
    return Weighing(without, with_it, before / after, figures)


def _figures(load: Load, *servers: VllmServer) -> Figures | None:
    """The probe timed the batch of whichever arm was ahead before it."""
    found = []
    for server in servers:
        setup = server.setup
        batch = max(1, ceil_div(min(load.concurrency, server.at_once(setup.context)), setup.parallel.pools))
        if shape := leapquant.delta_shape(setup.model, setup.drafted, batch, ranks=setup.parallel.attention):
            found.append(leapquant.figures(setup.cards[0], shape))
    return min(found, key=lambda figures: figures.basis != "measured", default=None)
