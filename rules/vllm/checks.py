"""What stops vLLM from starting, beside the checks that it shares with SGLang."""

from collections.abc import Iterator

from gpu_advisor.kernels.sizes import MIB, show_bytes
from gpu_advisor.rules.engine import Case, Checks, Problem
from gpu_advisor.rules.paged import buffers, kv_types, values
from gpu_advisor.rules.paged.precision import DTYPE_NAMES, OVERFLOWS_F16, has_bf16
from gpu_advisor.rules.paged.problems import half_only, overflow, refusal, setting, shortage, thin
from gpu_advisor.rules.paged.splits import Fault, Keys, split_problems
from gpu_advisor.rules.proposals import remedy, variable
from gpu_advisor.rules.vllm.backends import KV_TYPES, Obstacle
from gpu_advisor.rules.vllm.budget import VllmServer, free_at_start
from gpu_advisor.rules.vllm.resolve import uses_ray
from gpu_advisor.rules.vllm.setup import VllmSetup

check: Checks[VllmServer] = Checks()

_FREE_ERROR = 128 * MIB
_USUAL_UTILISATION = 0.92
_MERGED_WITH_MARLIN: dict[str | None, str] = {"gptq": "0.22", "awq": "0.24"}
_BUDGET_KEYS = ("kv-cache-memory-bytes", "num-gpu-blocks-override", "gpu-memory-utilization")
_CHUNKING, _AUTO_DTYPE = setting("--enable-chunked-prefill", True), setting("--dtype", "auto")
_ANY_BLOCK = setting("--block-size", None)
_SIZES = Keys("tensor-parallel-size", "pipeline-parallel-size", "data-parallel-size")
_SHARING_KEY, _EXPERTS_KEY = "decode-context-parallel-size", "enable-expert-parallel"
_SMALLER_CACHE = "the smaller cache"
_LESS = "lower --gpu-memory-utilization, or the pool's size if that is given"


@check
def out_of_memory(case: Case[VllmServer]) -> Iterator[Problem]:
    """vLLM stops with `No available memory for the cache blocks`, or as it allocates.

    Its budget is --gpu-memory-utilization times the card's whole memory. The weights and a profiled step come out of
    that. From 0.9.1 to 0.33, and whenever the pool's size is given, it also refuses a card with less free than the
    budget.

    Source: vLLM's v1/worker/gpu_worker.py.
    """
    server, setup = case.server, case.server.setup
    span, poorest = setup.settings.span(*_BUDGET_KEYS), server.poorest
    card = min(setup.cards, key=lambda device: free_at_start(device) / buffers.runtime_total(device))
    free, total = free_at_start(card), buffers.runtime_total(card)
    over = setup.utilisation * total - free
    if not (setup.extensible or setup.traits.counts_whole_card) and over > 0:
        message = f"the budget is {show_bytes(free + over)}, and {show_bytes(free)} of the {card.gpu.name} are free"
        fix = f"--gpu-memory-utilization {max(1, 100 * free // total) / 100}, or free the card"
        yield shortage(setup, message, fix, span, certain=over > _FREE_ERROR)
    if poorest.pool <= 0 and not setup.pool_blocks:
        taken = f"{show_bytes(poorest.weights)} of weights and about {show_bytes(poorest.compute)} for a step"
        certain = poorest.pool + poorest.pool_error <= 0
        doubt = ", so nothing is" if certain else f", give or take {show_bytes(poorest.pool_error)}, so nothing may be"
        message = f"{taken} overrun the budget by {show_bytes(-poorest.pool)}{doubt} left for the cache"
        fix = "smaller weights, more cards, --cpu-offload-gb, or a lower --max-num-seqs"
        if not setup.pool_bytes and poorest.pool + (_USUAL_UTILISATION - setup.utilisation) * total > 0:
            fix = f"a higher --gpu-memory-utilization, {fix}"
        yield shortage(setup, message, fix, span, certain=certain)
    elif setup.pool_bytes or setup.pool_blocks or server.pool.takes(setup.context):
        yield from overflow(server, _LESS, span)


@check
def thin_margin(case: Case[VllmServer]) -> Iterator[Problem]:
    """So little of the card is left that graph capture or a full load may run out of memory.

    The CUDA context lies outside vLLM's budget, and before 0.20 so do its graphs.

    Source: vLLM's v1/worker/gpu_worker.py.
    """
    server, setup = case.server, case.server.setup
    if server.pool.takes(setup.context) and not setup.extensible:
        yield from thin(server, _LESS, setup.settings.span(*_BUDGET_KEYS))


@check
def kv_pool_too_small(case: Case[VllmServer]) -> Iterator[Problem]:
    """vLLM refuses to start unless its pool holds one request of --max-model-len tokens.

    That defaults to the model's whole context. The pool is what remains after a profiled step, so near the limit only
    a start will tell. A layer with a window also needs room for a step's tokens, and from 0.26 for those of two steps.
    From 0.14 to 0.16 each stage of a pipeline is checked as if it had all the layers.

    Source: vLLM's v1/core/kv_cache_utils.py and v1/kv_cache_interface.py.
    """
    server, setup = case.server, case.server.setup
    length = 1 if setup.fits_context else setup.context
    if case.model.not_understood or server.low.takes(length):
        return
    if server.poorest.pool <= 0 and not setup.pool_blocks:  # which has its own finding, if perhaps an uncertain one
        needed, error = sum(server.pool.held(0)), server.poorest.pool_error
        if server.poorest.pool + error <= 0 or needed <= error:
            return
    low, high = (pool.longest(2 * setup.context) for pool in (server.low, server.high))
    holds = f"{low:,}" if low == high else f"{low:,} to {high:,}"
    message = f"the pool holds a request of {holds} tokens, and --max-model-len is {setup.context:,}"
    fix = f"--max-model-len {low}, " if low else "smaller weights, "
    if any(kind.window for kind in server.pool.paging.attention) and setup.step_tokens > max(2048, setup.clip_tokens):
        fix += "a lower --max-num-batched-tokens, "
    fix += "an 8-bit --kv-cache-dtype, or more cards"
    span = setup.settings.span("max-model-len", *_BUDGET_KEYS)
    yield shortage(setup, message, fix, span, certain=not server.high.takes(length))


@check
def too_many_sequences(case: Case[VllmServer]) -> Iterator[Problem]:
    """From 0.20, a hybrid model with full graphs needs a block of the pool for each of --max-num-seqs.

    vLLM stops with `exceeds available Mamba cache blocks`. On a large card the default of 1,024 often does that.

    Source: vLLM's config/compilation.py.
    """
    server, setup = case.server, case.server.setup
    applies = setup.traits.state_block_per_sequence and setup.full_graphs and case.model.is_recurrent
    if applies and server.pool.takes(setup.context) and setup.sequences > server.low.blocks:
        message = f"{setup.sequences:,} sequences need a block each, and the pool has about {server.pool.blocks:,}"
        fix, span = f"--max-num-seqs {max(1, server.low.blocks)} or fewer", setup.settings.span("max-num-seqs")
        most = max(1, server.low.blocks)
        fewer = setting("--max-num-seqs", most, f"running more than {most} requests together")
        yield shortage(setup, message, fix, span, fewer, certain=setup.sequences > server.high.blocks)


@check
def step_too_small(case: Case[VllmServer]) -> Iterator[Problem]:
    """--max-num-batched-tokens must cover a token of every sequence and, without chunked prefill, a whole context.

    A hybrid model that caches prefixes cannot do without chunked prefill. From 0.20 a step must also hold a whole video
    of Gemma 4's larger models, 2,496 tokens, or vLLM stops with `Chunked MM input disabled`.

    Source: vLLM's config/scheduler.py and v1/core/encoder_cache_manager.py.
    """
    setup = case.server.setup
    span = setup.settings.span("max-num-batched-tokens", "enable-chunked-prefill", "max-num-seqs")
    if setup.step_tokens < (needed := max(setup.sequences, 0 if setup.chunked else setup.context)):
        what = "--max-num-seqs" if needed == setup.sequences else "the context, which is not chunked"
        message = f"a step of {setup.step_tokens:,} tokens is less than {what}"
        chunking = [_CHUNKING] * (needed != setup.sequences)
        longer = setting("--max-num-batched-tokens", needed)
        yield refusal(message, f"--max-num-batched-tokens {needed}", span, *chunking, longer)
    elif setup.step_tokens < (clip := setup.clip_tokens):
        message = f"a step of {setup.step_tokens:,} tokens is less than one video or image, which takes {clip:,}"
        fix = f"--max-num-batched-tokens {clip}, or --language-model-only"
        yield shortage(setup, message, fix, span, setting("--max-num-batched-tokens", clip), certain=True)
    if _aligns(setup) and not setup.chunked:
        yield refusal("this model's prefix caching needs chunked prefill", "leave chunked prefill on", span, _CHUNKING)


def _aligns(setup: VllmSetup) -> bool:
    return setup.model.is_recurrent and setup.caches_prefixes and setup.traits.aligns_states


@check
def unsupported_dtype(case: Case[VllmServer]) -> Iterator[Problem]:
    """vLLM refuses bfloat16 before Ampere, and float16 for models whose activations overflow it.

    From 0.9, --dtype auto steps down by itself: to float16, or for those models to float32, which doubles their size.

    Source: vLLM's platforms/cuda.py and config/model.py.
    """
    setup = case.server.setup
    span, name = setup.settings.span("dtype"), DTYPE_NAMES[setup.dtype]
    if setup.dtype == "bf16" and (gpu := next((d.gpu for d in setup.cards if not has_bf16(d.gpu)), None)):
        yield refusal(
            f"the {gpu.name} has no bfloat16", "--dtype float16", span, setting("--dtype", "float16"), _AUTO_DTYPE
        )
    elif setup.dtype == "f16" and case.model.model_type in OVERFLOWS_F16 and setup.settings.version.since("0.9.1"):
        yield refusal(f"{case.model.model_type} is not stable in float16", "--dtype auto", span, _AUTO_DTYPE)
    elif setup.precision.type and (setup.dtype == "f32" or (setup.precision.type == "mxfp4" and setup.dtype != "bf16")):
        fix = "--dtype auto, or other weights"
        yield refusal(f"no kernel multiplies {setup.precision.type} weights in {name}", fix, span, _AUTO_DTYPE)
    elif not setup.settings.version.since(_MERGED_WITH_MARLIN.get(case.model.checkpoint.method, "0")):
        yield from half_only(setup)


def _obstacles(setup: VllmSetup, obstacle: Obstacle) -> list[str]:
    """The back ends that have it."""
    return sorted({chosen.kernel.backend for chosen in setup.selections.values() if chosen.obstacle == obstacle})


@check
def kv_type_unsupported(case: Case[VllmServer]) -> Iterator[Problem]:
    """No attention back end reads this cache type for this model on this card.

    An fp8 cache needs FlashInfer, from Ampere, or else Ada: Triton cannot compile it for older cards, and Triton is all
    that Turing has, and Ampere for attention sinks and latent attention.

    Source: vLLM's v1/attention/backends/.
    """
    setup = case.server.setup
    settings, checkpoint = setup.settings, case.model.checkpoint
    name, span = settings.text("kv-cache-dtype") or "auto", settings.span("kv-cache-dtype")
    plain = DTYPE_NAMES[setup.dtype] if checkpoint.kv_type else "auto"
    unquantised = setting("--kv-cache-dtype", plain, _SMALLER_CACHE)
    if name not in (names := kv_types.names(KV_TYPES, settings.version)):
        near = values.nearest(name, names) or ("fp8" if "8" in name else None)
        message = f"vLLM {settings.version.name} has no cache type {name[:80]!r}"
        remedies = [setting("--kv-cache-dtype", near)] * bool(near)
        yield refusal(message, f"one of {', '.join(names)}", span, *remedies, unquantised)
    elif name in DTYPE_NAMES.values() and name != DTYPE_NAMES[setup.dtype]:
        message = f"a {name} cache does not go with a {DTYPE_NAMES[setup.dtype]} model"
        yield refusal(message, f"use {plain}", span, setting("--kv-cache-dtype", plain))
    elif name == "fp8_e5m2" and (checkpoint.method == "fp8" or checkpoint.kv_type):
        message = "fp8_e5m2 is refused with an fp8 checkpoint, or one with KV scales"
        yield refusal(message, "use fp8", span, setting("--kv-cache-dtype", "fp8"), unquantised)
    elif refusing := _obstacles(setup, "kv-type"):
        name = checkpoint.kv_type or name if name == "auto" else name
        message = f"on the {setup.gpu.name} this model gets {refusing[0]}, which cannot read a {name} cache"
        remedies = [setting("--attention-backend", None)] * ("attention-backend" in settings.given)
        yield refusal(message, f"--kv-cache-dtype {plain}", span or settings.model_span, *remedies, unquantised)


@check
def no_attention_kernel(case: Case[VllmServer]) -> Iterator[Problem]:
    """vLLM stops with `No valid attention backend`, or `Selected backend is not valid`.

    Sparse latent attention needs Hopper, Blackwell or an MI300. A back end that is named gets no fallback.

    Source: vLLM's platforms/cuda.py and platforms/rocm.py.
    """
    setup = case.server.setup
    if setup.visible and (refusing := _obstacles(setup, "shape")):
        span = setup.settings.span("attention-backend", "attention-config")
        verb = "serves" if refusing[0] == "no back end" else "cannot serve"
        message = f"{refusing[0]} {verb} this model's attention on the {setup.gpu.name}"
        remedies = setting("--attention-backend", None), remedy(variable("VLLM_ATTENTION_BACKEND", None))
        yield refusal(message, "name no back end; failing that, use a later card or llama.cpp", span, *remedies)


@check
def block_size(case: Case[VllmServer]) -> Iterator[Problem]:
    """A block must be a multiple of the attention kernel's own: 16 for most, and 64 for sparse attention.

    For a hybrid model vLLM raises it until an attention page holds a state page. From 0.17 to 0.26, with prefix
    caching, that block must also fit in one step.

    Source: vLLM's platforms/interface.py.
    """
    setup, served = case.server.setup, case.server.pool.block_size
    span, largest = setup.settings.span("block-size"), setup.traits.largest_block
    if refusing := _obstacles(setup, "block-size"):
        multiple = max(chosen.block for chosen in setup.selections.values())
        message = f"{refusing[0]} takes blocks that are a multiple of {multiple}, not {setup.block}"
        yield refusal(message, "remove --block-size", span, _ANY_BLOCK)
    elif largest and (setup.block > largest or setup.block.bit_count() > 1):
        message = f"vLLM {setup.settings.version.name} takes a power of two up to {largest} as its block size"
        yield refusal(message, "remove --block-size", span, _ANY_BLOCK)
    elif setup.traits.block_within_step and _aligns(setup) and served > setup.step_tokens:
        message = f"the block becomes {served:,} tokens, and a step holds {setup.step_tokens:,}"
        span = setup.settings.span("max-num-batched-tokens", "enable-prefix-caching")
        longer = setting("--max-num-batched-tokens", served)
        yield refusal(message, f"--max-num-batched-tokens {served} or more", span, longer)


@check
def parallel_split(case: Case[VllmServer]) -> Iterator[Problem]:
    """Tensor parallelism must divide the heads, the feed-forward widths, and the vocabulary once padded to 64.

    A quantised shard must also be a whole number of groups. vLLM needs tensor x pipeline x data cards. Decode context
    parallelism adds none: it shares a cache among the ranks that would otherwise hold copies.

    Source: vLLM's config/model.py and config/parallel.py.
    """
    setup = case.server.setup
    parallel, faults = setup.parallel, [Fault(why, _SHARING_KEY, "the shared cache") for why in _unshareable(setup)]
    if setup.settings.switch("enable-expert-parallel") and not (case.model.experts or case.model.not_understood):
        faults.append(Fault(f"expert parallelism needs experts, and {case.model.name} has none", _EXPERTS_KEY, ""))
    yield from split_problems(setup, _SIZES, faults, setting(f"--{_EXPERTS_KEY}", True))
    if uses_ray(setup.settings, case.profile) and parallel.nodes > case.profile.nodes:
        message = f"Ray waits for {parallel.ranks} cards, and then times out unless {parallel.nodes} nodes have joined"
        span = setup.settings.span(*_SIZES)
        yield Problem("warning", message, f"if they have, say --nodes {parallel.nodes}", span, uncertain=True)


def _unshareable(setup: VllmSetup) -> Iterator[str]:
    ranks, tensor, shapes = setup.parallel.context, setup.parallel.tensor, setup.census.shapes
    if ranks == 1 or setup.model.not_understood:
        return
    copies = min((tensor if shape.latent else tensor // shape.kv_heads for shape in shapes), default=0)
    if not copies or copies % ranks:
        yield f"{ranks} ranks cannot share a cache of which there are {copies or 1} copies"
    elif group := next((shape.group for shape in shapes if not shape.latent and shape.group % ranks), None):
        yield f"{ranks} ranks do not divide the {group} query heads of a KV head"
    if any(shape.window for shape in shapes):
        yield "decode context parallelism does not take sliding windows"
