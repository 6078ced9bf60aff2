"""Why LeapQuant is on or off, and the page that it gives."""

from gpu_advisor.rules import leapquant
from gpu_advisor.rules.assessment import Choice, RunnerUp
from gpu_advisor.rules.engine import Decision
from gpu_advisor.rules.engines import engine_named
from gpu_advisor.rules.paged.admission import admission
from gpu_advisor.rules.vllm import choices as vllm
from gpu_advisor.rules.vllm.budget import VllmServer
from gpu_advisor.rules.vllm.choices import kib
from gpu_advisor.rules.vllm_rdna.candidates import arm
from gpu_advisor.rules.vllm_rdna.checks import obstacle
from gpu_advisor.rules.vllm_rdna.resolve import WINDOW, with_window
from gpu_advisor.rules.vllm_rdna.weighing import Weighing, weighed
from gpu_advisor.rules.workload import Load

_OTHER_WINDOWS = (16, 64)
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
    exact, lossy = (arm(setup, window, load) for window in (None, WINDOW))
    weighing = weighed(exact, lossy, load)
    why = f"{weighing.with_it} of {load.concurrency} requests run at once with it, and {weighing.without} with an f32 "
    why += f"state ({lossy.pool.tokens:,} and {exact.pool.tokens:,} tokens as logged). {_step(weighing)}"
    if setup.settings.text("kv-cache-dtype") not in (None, "auto"):
        why += ". No recipe of the fork has it beside a quantised KV cache"
    others = tuple(_unserved(arm(setup, window, load), load, weighing) for window in _OTHER_WINDOWS)
    choice = Choice(value=None, why=f"{why}. {_TRADE}", basis="measured" if weighing.is_measured else "computed")
    if not setup.leapquant_window:
        rival = RunnerUp(value=WINDOW, why=f"{weighing.with_it} at once; {_page(lossy)}")
        return choice.model_copy(update={"runners_up": (rival, *others)})
    loses = f"lossless, but {weighing.without} at once, in blocks of {exact.pool.block_size}"
    if preempted := admission(with_window(setup, None), load).preempted:
        loses += f", and {preempted} more would be let in and preempted"
    runners_up = (RunnerUp(value="off", why=loses), *others)
    why += f". Layout: {_page(lossy)}. {_TRADE}"
    return choice.model_copy(update={"value": WINDOW, "why": why, "applied_by": "flag", "runners_up": runners_up})


def _step(weighing: Weighing) -> str:
    text = f"A whole step is {weighing.pace:.2f}x as fast"
    if not (figures := weighing.figures):
        return f"{text} (computed)"
    window = figures.windows[WINDOW]
    if weighing.is_measured:
        text += f": our kernels for its blobs take {window}, and {figures.exact_seconds * 1e6:,.1f} us in f32"
    else:
        text += f", with {window.loss}"
    return f"{text}, {figures.origin}; {leapquant.NOT_ACCURACY}"


def _unserved(server: VllmServer, load: Load, weighing: Weighing) -> RunnerUp:
    size = server.setup.leapquant_window
    assert size
    why = f"the fork serves only {WINDOW}; {admission(server, load).running} at once; {_page(server)}"
    if weighing.figures and (window := weighing.figures.windows.get(size)):
        why += f"; {window if weighing.is_measured else window.loss}"
    return RunnerUp(value=size, why=why)


def _page(server: VllmServer) -> str:
    setup, paging = server.setup, server.pool.paging
    mixer = leapquant.delta_net(setup.model)
    assert mixer
    blob, heads = setup.blob(mixer), mixer.value_heads // setup.parallel.attention
    assert blob
    convolution, spare = paging.state_page_bytes - heads * blob.bytes, paging.page_bytes - paging.state_page_bytes
    return (
        f"{heads} blobs of {blob.bytes:,} bytes and {kib(convolution)} of convolution state "
        f"in a {kib(paging.page_bytes)} page, with {kib(spare)} spare"
    )
