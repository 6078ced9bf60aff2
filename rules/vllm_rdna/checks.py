"""The fork's own refusals, and the ways in which LeapQuant is asked for in vain."""

from collections.abc import Iterator

from gpu_advisor.rules.engine import Case, Checks, Problem
from gpu_advisor.rules.launch import Span, Word
from gpu_advisor.rules.model import DeltaNet
from gpu_advisor.rules.paged.problems import refusal, setting
from gpu_advisor.rules.proposals import Remedy, flag, remedy, variable
from gpu_advisor.rules.vllm.budget import VllmServer
from gpu_advisor.rules.vllm.setup import VllmSetup
from gpu_advisor.rules.vllm_rdna import mixed_step
from gpu_advisor.rules.vllm_rdna.mixed_step import BUDGET_FLAG, BUDGET_VARIABLE, OVERHEAD_VARIABLE, SHARE_VARIABLE
from gpu_advisor.rules.vllm_rdna.resolve import PACK_VARIABLE, SWITCH_FLAG, SWITCH_VARIABLE, has_leapquant, with_window
from gpu_advisor.rules.vllm_rdna.weighing import weighed
from gpu_advisor.rules.workload import Workload

check: Checks[VllmServer] = Checks()
advice: Checks[VllmServer] = Checks()

_HEAD_SIZE = 128
_SHORT = 8192
_EXCLUDED = ("use-replayssm", "enable-mamba-cache-stochastic-rounding", "kv-transfer-config", "kv-offloading-size")


def obstacle(setup: VllmSetup) -> str | None:
    """Why the fork would refuse LeapQuant for this model on these cards."""
    mixers = [layer.mixer for layer in setup.census.layers if isinstance(layer.mixer, DeltaNet)]
    if not has_leapquant(setup.settings.version):
        return "this tree is older than LeapQuant"
    if not mixers:
        return "the model has no Gated DeltaNet layer"
    if any({mixer.key_size, mixer.value_size} != {_HEAD_SIZE} for mixer in mixers):
        return f"its kernels are written for heads of {_HEAD_SIZE}"
    if other := next((card.gpu for card in setup.cards if not card.gpu.arch.startswith("gfx10")), None):
        return f"its kernels are for gfx10x, and the {other.name} is {other.arch}"
    return None


def _conflict(setup: VllmSetup) -> str | None:
    """The fork also refuses AITER's and FlashInfer's kernels for DeltaNet, but no setting gets them on a gfx10x."""
    settings = setup.settings
    excluded = [key for key in _EXCLUDED if settings.text(key) not in (None, "off")]
    if excluded and settings.has(SWITCH_FLAG):
        return f"it does not go with --{excluded[0]}"
    if setup.caches_prefixes and settings.variable("VLLM_USE_V2_MODEL_RUNNER") == "0":
        return "with prefix caching it needs the V2 model runner"
    if not settings.enabled("VLLM_RDNA_ALL_HIP", default=True):
        return "it needs the fork's HIP kernels, not Triton's"
    return None if setup.dtype == "f16" else "its kernels take float16 activations"


@check
def leapquant_unsupported(case: Case[VllmServer]) -> Iterator[Problem]:
    """The fork stops at start-up where it cannot serve LeapQuant. It does not fall back to an f32 state.

    It needs a gfx10x card, float16, and Gated DeltaNet heads of 128.

    Source: the fork's model_executor/layers/mamba/ops/leapquant_gdn.py.
    """
    setup = case.server.setup
    settings = setup.settings
    if setup.leapquant_window and (why := obstacle(setup) or _conflict(setup)):
        halved = [setting("--dtype", "float16")] * (setup.dtype != "f16")
        yield refusal(f"LeapQuant is refused: {why}", "turn it off", _switch_span(setup), *halved, _turned_off(setup))
    elif not setup.leapquant_window and settings.has(SWITCH_FLAG) and settings.enabled(PACK_VARIABLE):
        fix, span = f"unset it, or add --{SWITCH_FLAG} leapquant", case.launch.env[PACK_VARIABLE].span
        yield refusal(f"{PACK_VARIABLE} needs LeapQuant", fix, span, remedy(variable(PACK_VARIABLE, None)))


def _switch_span(setup: VllmSetup) -> Span | None:
    return setup.settings.span(SWITCH_FLAG) or setup.settings.launch.env.get(SWITCH_VARIABLE, Word("")).span


def _turned_off(setup: VllmSetup) -> Remedy:
    switch = flag(f"--{SWITCH_FLAG}", None) if setup.settings.has(SWITCH_FLAG) else variable(SWITCH_VARIABLE, None)
    return remedy(switch, variable(PACK_VARIABLE, None), gives_up="LeapQuant")


@check
def leapquant_ignored(case: Case[VllmServer]) -> Iterator[Problem]:
    """LeapQuant is asked for in a way that this tree does not read, so it serves an f32 state and says little.

    The tree of 14 November 2026 reads VLLM_RDNA_GDN_LEAPQUANT=1, and exactly 1. Later ones read only
    --replayssm-state-dtype leapquant. None takes its window from --replayssm-buffer-len.

    Source: opengfx1030/vllm-rdna, pull requests 168 and 170.
    """
    setup = case.server.setup
    settings, word = setup.settings, case.launch.env.get(SWITCH_VARIABLE)
    if word and word.known and word.text not in ("", "0") and not setup.leapquant_window:
        unset, flagged = variable(SWITCH_VARIABLE, None), settings.has(SWITCH_FLAG)
        fix = f"use --{SWITCH_FLAG} leapquant" if flagged else f"use {SWITCH_VARIABLE}=1"
        on = remedy(unset, flag(f"--{SWITCH_FLAG}", "leapquant")) if flagged else remedy(variable(SWITCH_VARIABLE, 1))
        remedies = (on,) * (not obstacle(setup)) + (remedy(unset, gives_up="LeapQuant"),)
        message = f"{SWITCH_VARIABLE}={word.text[:40]} does nothing in this tree, which serves an f32 state"
        fix = fix if has_leapquant(settings.version) else "update the fork"
        yield Problem("warning", message, fix, word.span, remedies=remedies)
    early = next((each for each in settings.unknown_flags if each.text == f"--{SWITCH_FLAG}"), None)
    if early and has_leapquant(settings.version) and not setup.leapquant_window:
        yield Problem("note", "this tree turns LeapQuant on by a variable", f"use {SWITCH_VARIABLE}=1", early.span)
    if (window := setup.leapquant_window) and settings.integer("replayssm-buffer-len", window) != window:
        message = f"the window is {window}, whatever --replayssm-buffer-len says"
        yield Problem("note", message, "remove the flag", settings.span("replayssm-buffer-len"))


@check
def mixed_step_budget(case: Case[VllmServer]) -> Iterator[Problem]:
    """Decoders wait for the whole of a step that also computes a part of a prompt. The budget limits that part.

    The fork fits a line to its steps' times, and takes the most tokens that stay within the budget, in whole blocks or
    equal parts of one. It takes more where a step's fixed cost would pass VLLM_DECODE_STALL_MAX_OVERHEAD of its work.
    A recommendation takes the shortest chunk whose fixed cost is at most a quarter of its work.

    Source: the fork's v1/core/sched/mixed_step.py.
    """
    server, load, settings = case.server, case.load, case.server.setup.settings
    for name in (BUDGET_VARIABLE, SHARE_VARIABLE, OVERHEAD_VARIABLE):
        if (text := settings.variable(name)) and mixed_step.number(text) is None:
            message, span = f"{name} takes a number from 0, not {text[:40]!r}", case.launch.env[name].span
            yield Problem("warning", message, "correct it, or unset it", span, uncertain=True)
    if case.model.not_understood or not (budget := mixed_step.budget_of(settings)):
        return
    mixing = mixed_step.Mixing(server, load)
    if (step := mixing.under(budget)).prefill_tokens >= mixing.longest:
        return
    cost = mixing.prompt_cost(step.prefill_tokens)
    message = (
        f"a budget of {step.budget_ms:g} ms gives a prompt {step.prefill_tokens:,} tokens a step beside decoders, "
    )
    message += f"which then wait {1000 * step.step_s:,.0f} ms, not {1000 * step.unbounded_step_s:,.0f}; "
    message += f"such a prompt takes {cost:.0%} longer (computed)"
    span = settings.span(BUDGET_FLAG) or case.launch.env.get(BUDGET_VARIABLE, Word("")).span
    name = f"--{BUDGET_FLAG}" if BUDGET_FLAG in settings.given else BUDGET_VARIABLE
    yield Problem("note", message, f"raise {name} for faster prompts, or set it to 0 for no limit", span)


@advice
def leapquant_loses(case: Case[VllmServer]) -> Iterator[Problem]:
    """LeapQuant is lossy, and pays only where more requests run at once than with an f32 state, or a step is faster.

    Its authors measured +20% at 32k with 8 requests, where f32 was preempted. At 1k with one request they measured
    -6.6%, and 23% more time to the first token. In blocks as large as f32's it holds less than f32, not more.

    Source: opengfx1030/vllm-rdna, pull request 168, and its docs/rdna2/leapquant-capacity-analysis-2026-11-15.md.
    """
    lossy, setup, load = case.server, case.server.setup, case.load
    if not setup.leapquant_window:
        return
    exact, best = (with_window(setup, window) for window in (None, setup.leapquant_window))
    block, least = lossy.pool.block_size, best.pool.block_size
    if block >= exact.pool.block_size > least:
        message = f"in blocks of {block:,} LeapQuant holds {lossy.pool.tokens:,} tokens, and f32 {exact.pool.tokens:,}"
        span, remedies = setup.settings.span("block-size") or _switch_span(setup), (setting("--block-size", least),)
        yield Problem("warning", message, f"--block-size {least} holds {best.pool.tokens:,}", span, remedies=remedies)
        return
    usual = Workload(context=load.context).settle(load.context)
    lengths_told = (load.prompt, load.output) != (usual.prompt, usual.output)
    told = lengths_told or load.context != setup.context or load.concurrency > 1 or setup.sequences == 1
    length = load.prompt + load.output if lengths_told else load.context
    running = min(load.concurrency, lossy.at_once(length))
    if exact.at_once(length) >= running > 0 and not weighed(exact, lossy, load).pays:
        message = f"an f32 state also runs {running} at once at {length:,} tokens, so LeapQuant only costs accuracy"
        message += "; at 1k with one request its authors measured 6.6% less speed" * (length < _SHORT)
        fix = "turn it off" if told else "turn it off, or describe the load with --concurrency and --context"
        off = remedy(*_turned_off(setup).proposals, flag("--block-size", exact.pool.block_size))
        yield Problem("warning" if told else "note", message, fix, _switch_span(setup), remedies=(off,))
