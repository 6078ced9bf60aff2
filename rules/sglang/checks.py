"""What stops SGLang from starting or from serving, beside the checks that it shares with vLLM."""

from collections.abc import Iterator

from gpu_advisor.kernels.sizes import round_up, show_bytes
from gpu_advisor.rules.engine import Case, Checks, Problem
from gpu_advisor.rules.paged import kv_types, values
from gpu_advisor.rules.paged.problems import half_only, overflow, refusal, setting, shortage, thin
from gpu_advisor.rules.paged.splits import Fault, Keys, split_problems
from gpu_advisor.rules.proposals import flag, remedy, variable
from gpu_advisor.rules.sglang import fraction
from gpu_advisor.rules.sglang.backends import KV_TYPES, LIMITS
from gpu_advisor.rules.sglang.budget import SglangServer, free_before_loading
from gpu_advisor.rules.sglang.pool import Pool

check: Checks[SglangServer] = Checks()

_LOWER = "lower --mem-fraction-static or --chunked-prefill-size"
_BALANCE, _BALANCE_VARIABLE = 0.9, "SGLANG_ENABLE_TP_MEMORY_INBALANCE_CHECK"


@check
def out_of_memory(case: Case[SglangServer]) -> Iterator[Problem]:
    """SGLang stops with `leave no GPU memory for the KV cache`, or later, in graph capture or under load.

    --mem-fraction-static is the share of the free memory for the weights and the pool. Nothing checks that the rest is
    enough for the graphs and a step.

    Source: SGLang's mem_cache/kv_cache_configurator.py.
    """
    server, setup = case.server, case.server.setup
    span, poorest = setup.settings.span("mem-fraction-static"), server.poorest
    if poorest.pool > 0:
        yield from overflow(server, _LOWER, span)
        return
    share, needed = fraction.static_fraction(setup), poorest.weights / free_before_loading(setup, setup.cards[0])
    message = f"{show_bytes(poorest.weights)} of weights need a static fraction of {needed:.2f}, and it is {share:.3g}"
    fix = ("raise --mem-fraction-static, or use " if needed < 0.95 else "") + "smaller weights or more cards"
    yield shortage(setup, message, fix, span, certain=poorest.pool + poorest.pool_error <= 0)


@check
def thin_margin(case: Case[SglangServer]) -> Iterator[Problem]:
    """The graphs and a full chunk of a prompt may not fit in what --mem-fraction-static leaves.

    Source: SGLang's arg_groups/memory_hook.py.
    """
    yield from thin(case.server, _LOWER, case.server.setup.settings.span("mem-fraction-static"))


@check
def kv_pool_too_small(case: Case[SglangServer]) -> Iterator[Problem]:
    """SGLang starts with a pool that is shorter than the context, and then rejects the prompts that exceed it.

    It does refuse to start without state slots for one request of a hybrid model, or room for one window. By default
    47% of a hybrid's pool goes to state, and a request takes five slots.

    Source: SGLang's model_executor/pool_configurator.py.
    """
    server, setup = case.server, case.server.setup
    if case.model.not_understood or server.poorest.pool <= 0:
        return
    span = setup.settings.span("max-total-tokens", "max-mamba-cache-size", "mem-fraction-static", "context-length")
    more = "raise --mem-fraction-static, or use --kv-cache-dtype fp8_e4m3 or more cards"
    if lack := _lack(server.low):
        yield shortage(setup, f"the pool has no room for {lack}", more, span, certain=bool(_lack(server.high)))
    elif setup.census.shapes and server.low.tokens < case.load.context:
        message = (
            f"the pool holds about {server.pool.tokens:,} tokens, so a request of {case.load.context:,} is rejected"
        )
        fix = f"--context-length {server.low.tokens}; or {more}"
        yield Problem("warning", message, fix, span, uncertain=server.high.tokens >= case.load.context)


def _lack(pool: Pool) -> str | None:
    setup = pool.setup
    if setup.model.is_recurrent and pool.slots < setup.slots_per_request:
        return f"the {setup.slots_per_request} state slots of one request"
    if pool.window and not setup.census.shapes[0].chunked and pool.window_tokens <= pool.window + setup.page:
        return f"one window of {pool.window:,} tokens"
    return "a single token" if setup.census.shapes and not pool.tokens else None


@check
def unequal_cards(case: Case[SglangServer]) -> Iterator[Problem]:
    """SGLang stops with `memory capacity is unbalanced` if a rank has under 90% of another's free memory.

    Source: SGLang's distributed/bootstrap.py.
    """
    setup = case.server.setup
    sizes = [free_before_loading(setup, card) for card in setup.cards]
    checked = setup.settings.enabled(_BALANCE_VARIABLE, default=True)
    checked = checked and not setup.settings.enabled("SGL_DISABLE_TP_MEMORY_INBALANCE_CHECK")
    if checked and setup.parallel.tensor > 1 and min(sizes) < _BALANCE * max(sizes):
        message = f"one card has {show_bytes(min(sizes))} free, and another {show_bytes(max(sizes))}"
        fix = f"use equal cards or a pipeline, or set {_BALANCE_VARIABLE}=0"
        ranks = setup.parallel.tensor * setup.parallel.pipeline
        staged = remedy(flag("--tp-size", 1), flag("--pp-size", ranks), gives_up="some speed for a lone request")
        unchecked = remedy(variable(_BALANCE_VARIABLE, 0), gives_up="the larger card's extra memory")
        yield refusal(message, fix, setup.settings.span("tp-size"), unchecked, staged)


@check
def unsupported_dtype(case: Case[SglangServer]) -> Iterator[Problem]:
    """--quantization awq or gptq turns Marlin off, and the kernels that remain compute in float16 only.

    Source: SGLang's layers/quantization/.
    """
    if case.server.setup.gpu.sm >= 80:  # older cards run in float16 anyway
        yield from half_only(case.server.setup)


@check
def kv_type_unsupported(case: Case[SglangServer]) -> Iterator[Problem]:
    """SGLang has no type named fp8, as vLLM does: its fp8_e4m3 is the same.

    Triton cannot compile that type before Ada, and sparse attention does not read fp8_e5m2.

    Source: SGLang's arg_groups/overrides.py.
    """
    setup = case.server.setup
    settings = setup.settings
    name, span = settings.text("kv-cache-dtype") or "auto", settings.span("kv-cache-dtype")
    families = {kernel.kv_type.family for kernel in setup.kernels.values()}
    e4m3, plain = setting("--kv-cache-dtype", "fp8_e4m3"), setting("--kv-cache-dtype", "auto", "the smaller cache")
    if name not in (names := kv_types.names(KV_TYPES, settings.version)):
        near = "fp8_e4m3" if name == "fp8" else values.nearest(name, names)
        message = f"SGLang {settings.version.name} has no cache type {name[:80]!r}"
        remedies = [setting("--kv-cache-dtype", near)] * bool(near)
        yield refusal(message, f"write {near}" if near else f"one of {', '.join(names)}", span, *remedies, plain)
    elif setup.lacks_fp8_kernel:
        remedies = [setting("--kv-cache-dtype", "fp8_e5m2", "one bit of each cached number"), plain]
        yield refusal(f"Triton cannot read fp8_e4m3 on the {setup.gpu.name}", "use fp8_e5m2 or bf16", span, *remedies)
    elif "e5m2" in families and setup.backend in ("dsa", "nsa"):
        yield refusal("sparse attention does not read fp8_e5m2", "use fp8_e4m3", span, e4m3)


@check
def no_attention_kernel(case: Case[SglangServer]) -> Iterator[Problem]:
    """The attention back end does not run on this card. Sparse latent attention needs Hopper, Blackwell or an MI300.

    Source: SGLang's arg_groups/overrides.py.
    """
    setup = case.server.setup
    sparse = setup.backend in ("dsa", "nsa") and 0 < setup.gpu.sm < 90
    named = "attention-backend" in setup.settings.given and setup.backend in LIMITS
    if sparse or (named and setup.gpu.sm not in LIMITS[setup.backend].sms):
        fix = "use a later card, or llama.cpp" if sparse else "remove --attention-backend"
        message = f"the back end {setup.backend} does not run on the {setup.gpu.name}"
        yield refusal(message, fix, setup.settings.span("attention-backend"), setting("--attention-backend", None))


@check
def block_size(case: Case[SglangServer]) -> Iterator[Problem]:
    """SGLang's page must divide --chunked-prefill-size.

    Source: SGLang's arg_groups/validation_hook.py.
    """
    setup = case.server.setup
    if setup.step_tokens % setup.page and setup.settings.text("chunked-prefill-size") != "-1":
        message = f"a page of {setup.page} tokens does not divide a chunk of {setup.step_tokens:,}"
        chunk = round_up(setup.step_tokens, setup.page) * setup.parallel.attention_groups
        span = setup.settings.span("page-size", "chunked-prefill-size")
        yield refusal(message, f"--chunked-prefill-size {chunk}", span, setting("--chunked-prefill-size", chunk))


@check
def block_size_raised(case: Case[SglangServer]) -> Iterator[Problem]:
    """Some of SGLang's back ends replace --page-size with one that they take.

    Source: SGLang's arg_groups/overrides.py.
    """
    setup = case.server.setup
    if (asked := setup.settings.integer("page-size", setup.page)) != setup.page:
        message = f"{setup.backend} turns --page-size {asked} into {setup.page}"
        yield Problem("note", message, f"write {setup.page}, or remove the flag", setup.settings.span("page-size"))


@check
def parallel_split(case: Case[SglangServer]) -> Iterator[Problem]:
    """Tensor parallelism must divide the heads, the feed-forward widths, and the vocabulary once padded to 64.

    A quantised shard must also be a whole number of groups. Attention and expert parallelism divide the tensor group,
    and add no card. Whole copies, by --dp-size, go neither with attention parallelism nor across nodes.

    Source: SGLang's arg_groups/validation_hook.py.
    """
    setup = case.server.setup
    parallel, experts = setup.parallel, case.model.experts
    attention_key = "attn-dp-size" if "attn-dp-size" in setup.settings.given else "dp-size"
    parts = (("attention", parallel.attention_groups, attention_key), ("expert", parallel.expert_groups, "ep-size"))
    faults = [
        Fault(f"{size} {what} groups do not divide a tensor group of {parallel.tensor}", key, f"{what} parallelism")
        for what, size, key in parts
        if parallel.tensor % size
    ]
    if experts and experts.count % parallel.expert_groups:
        message = f"{experts.count} experts cannot be dealt to {parallel.expert_groups} groups"
        faults.append(Fault(message, "ep-size", "expert parallelism"))
    if parallel.replicas > 1 and max(parallel.nodes, parallel.attention_groups) > 1:
        message = "--dp-size goes neither with several nodes nor with --attn-dp-size"
        faults.append(Fault(message, "dp-size", "the model's separate copies"))
    keys = Keys("tp-size", "pp-size", "dp-size")
    yield from split_problems(setup, keys, faults, setting("--ep-size", parallel.tensor))
