"""Settings that SGLang takes one by one, but refuses or changes together."""

from collections.abc import Iterator

from gpu_advisor.rules.engine import Case, Checks, Problem
from gpu_advisor.rules.paged import drafting
from gpu_advisor.rules.paged.conflicts import Pair, conflicts, node_problems
from gpu_advisor.rules.paged.problems import refusal, setting
from gpu_advisor.rules.sglang.budget import SglangServer
from gpu_advisor.rules.sglang.setup import RADIX_SLOTS, STRATEGY_FLAG, drafts_need_tracking

check: Checks[SglangServer] = Checks()

_PAIRS = (
    Pair("enable-torch-compile", "disable-cuda-graph-padding", since="0.5.12"),
    Pair("watermark-config", "enable-watermark", needed=True),
    Pair("checkpoint-prepare-on-startup", "enable-memory-saver", needed=True),
)


@check
def flag_conflict(case: Case[SglangServer]) -> Iterator[Problem]:
    """SGLang refuses some flags together, such as a pipeline and speculation, and others without their partner.

    From 0.5.10 to 0.5.13 a Qwen hybrid speculates beside the radix cache only with the extra_buffer strategy.
    A colon in --served-model-name is refused too, as requests name an adapter after one.

    Source: SGLang's arg_groups/validation_hook.py.
    """
    setup = case.server.setup
    settings = setup.settings
    yield from conflicts(settings, _PAIRS)
    span, strategy = settings.span("speculative-algorithm"), f"--{STRATEGY_FLAG}"
    prefills = settings.text("disaggregation-mode") == "prefill" and settings.version.since("0.5.20")
    relays = settings.enabled("SGLANG_ENABLE_PP_SPEC") and settings.version.since("0.5.21")
    if setup.parallel.pipeline > 1 and setup.drafted and not (prefills or relays):
        yield refusal("a pipeline does not go with speculation", "keep one", span, drafting.turned_off(settings))
    untracked = setup.slots_per_request == RADIX_SLOTS and not settings.is_open
    if setup.drafted and untracked and drafts_need_tracking(case.model, setup.gpu, setup.traits):
        message = f"in SGLang {settings.version.name} this model's speculation does not go with the no_buffer strategy"
        uncached = setting("--disable-radix-cache", True, "prefix caching")
        yield refusal(message, f"add {strategy} extra_buffer", span, setting(strategy, "extra_buffer"), uncached)
    name = settings.word("served-model-name")
    if name and name.known and ":" in name.text and settings.version.since("0.5.6"):
        dashed = setting("--served-model-name", name.text.replace(":", "-"), "the model's name")
        yield refusal("the served name may hold no colon", "write a dash", name.span, dashed)


@check
def multi_node(case: Case[SglangServer]) -> Iterator[Problem]:
    """Across machines, each node runs the same command with its --node-rank and the first one's --dist-init-addr.

    Source: SGLang's server_args.py.
    """
    settings = case.server.setup.settings
    if not settings.switch("use-ray"):
        yield from node_problems(settings, "dist-init-addr")


@check
def limit_lowered(case: Case[SglangServer]) -> Iterator[Problem]:
    """--max-total-tokens and --max-running-requests are only ceilings. SGLang lowers them to what its pools hold.

    On a hybrid model each running request takes up to five state slots.

    Source: SGLang's mem_cache/kv_cache_configurator.py.
    """
    server, setup = case.server, case.server.setup
    if server.poorest.pool <= 0 or case.model.not_understood:
        return
    if setup.most_tokens and server.high.tokens < setup.most_tokens - setup.page:
        message = f"the pool holds about {server.pool.tokens:,} tokens, not {setup.most_tokens:,}"
        yield Problem("warning", message, "raise --mem-fraction-static", setup.settings.span("max-total-tokens"))
    most = server.high.slots // setup.slots_per_request
    unnoticed = case.load.concurrency <= most < setup.sequences  # else requests queue, which has its own finding
    if case.model.is_recurrent and setup.settings.text("max-running-requests") and unnoticed:
        message = f"{server.pool.slots:,} state slots let about {most} requests run, not {setup.sequences}"
        fix = "raise --mamba-full-memory-ratio, or use --mamba-ssm-dtype bfloat16"
        yield Problem("note", message, fix, setup.settings.span("max-running-requests"))


@check
def backend_replaced(case: Case[SglangServer]) -> Iterator[Problem]:
    """FlashAttention 3 cannot read fp8_e5m2, so SGLang drops to its slower Triton kernels.

    Source: SGLang's arg_groups/overrides.py.
    """
    setup = case.server.setup
    asked = setup.settings.text("decode-attention-backend") or setup.settings.text("attention-backend")
    e5m2 = any(kernel.kv_type.family == "e5m2" for kernel in setup.kernels.values())
    if e5m2 and setup.backend == "triton" and (asked == "fa3" or (not asked and setup.gpu.sm == 90)):
        span, remedies = setup.settings.span("kv-cache-dtype"), (setting("--kv-cache-dtype", "fp8_e4m3"),)
        message = "with an fp8_e5m2 cache, triton runs in place of fa3"
        yield Problem("warning", message, "use fp8_e4m3", span, remedies=remedies)
