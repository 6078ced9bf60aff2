"""Why LeapQuant is on or off, and the page that it gives."""

from gpu_advisor.rules import leapquant
from gpu_advisor.rules.assessment import Choice, RunnerUp
from gpu_advisor.rules.engine import Decision
from gpu_advisor.rules.engines import engine_named
from gpu_advisor.rules.model import DeltaNet
from gpu_advisor.rules.vllm import choices as vllm
from gpu_advisor.rules.vllm.budget import VllmServer
from gpu_advisor.rules.vllm.choices import kib
from gpu_advisor.rules.vllm_rdna.checks import obstacle
from gpu_advisor.rules.vllm_rdna.resolve import WINDOW, with_window

_OTHER_WINDOW = 16
_TRADE = (
    "It is lossy. On Flash-Next its authors measured +20% at 32k with 8 requests, where f32 was preempted, without "
    "separating that from the change in block size and admission; -6.6% at 1k with one; and 2.44% more capacity, not 2x"
)


def choices(decision: Decision[VllmServer]) -> dict[str, Choice]:
    found = vllm.choices(decision) | {"leapquant_window": _leapquant(decision)}
    if decision.server.setup.model.is_recurrent:
        why = "the least power of two whose attention page holds a state page, as in the fork's recipes"
        served = decision.server.pool.block_size
        found["block_size"] = vllm.block_size(decision, why, (16, 2 * served), _unbooted)
    return found


def _unbooted(block: int) -> str:
    return "" if block.bit_count() == 1 else "; the fork has not been booted with it"


def _leapquant(decision: Decision[VllmServer]) -> Choice:
    setup, load = decision.server.setup, decision.goal.load
    if why := obstacle(setup):
        unserved = f"the fork cannot serve it, as {why}"
        return leapquant.emitted_choice(engine_named("vllm-rdna"), setup.model, decision.server, load, unserved)
    exact, lossy, other = (with_window(setup, window) for window in (None, WINDOW, _OTHER_WINDOW))
    without, with_it = exact.at_once(load.context), lossy.at_once(load.context)
    counts = f"{with_it} of {load.concurrency} requests run at once with it, and {without} with an f32 state"
    counts += f" ({lossy.pool.tokens:,} and {exact.pool.tokens:,} tokens as logged)"
    shorter = RunnerUp(
        value=_OTHER_WINDOW,
        why=f"{other.at_once(load.context)} at once; {_page(other)}; "
        f"the fork serves only {WINDOW}, so another window goes into the emitted kernels",
    )
    if not setup.leapquant_window:
        rival = RunnerUp(value=WINDOW, why=f"{with_it} at once; {_page(lossy)}")
        return Choice(value=None, why=f"{counts}. {_TRADE}", runners_up=(rival, shorter))
    off = RunnerUp(value="off", why=f"lossless, but {without} at once, in blocks of {exact.pool.block_size}")
    why = f"{counts}. Layout: {_page(lossy)}. {_TRADE}"
    return Choice(value=WINDOW, why=why, applied_by="flag", runners_up=(off, shorter))


def _page(server: VllmServer) -> str:
    setup, paging = server.setup, server.pool.paging
    mixer = next(layer.mixer for layer in setup.census.layers if isinstance(layer.mixer, DeltaNet))
    blob, heads = setup.blob(mixer), mixer.value_heads // setup.parallel.attention
    assert blob
    convolution, spare = paging.state_page_bytes - heads * blob.bytes, paging.page_bytes - paging.state_page_bytes
    return (
        f"{heads} blobs of {blob.bytes:,} bytes and {kib(convolution)} of convolution state "
        f"in a {kib(paging.page_bytes)} page, with {kib(spare)} spare"
    )
