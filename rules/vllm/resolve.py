"""From flags to what vLLM will do (engine/arg_utils.py, config/)."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from gpu_advisor.kernels.sizes import GIB, ceil_div
from gpu_advisor.probes.profile import Device, Profile
from gpu_advisor.rules import builds
from gpu_advisor.rules.launch import Launch, Word
from gpu_advisor.rules.model import Attention, Dtype, Model
from gpu_advisor.rules.paged import buffers, context, drafting, kv_types, shards, values
from gpu_advisor.rules.paged.kv_types import KvType
from gpu_advisor.rules.paged.parallel import MOST_RANKS, Parallel, partition
from gpu_advisor.rules.paged.precision import DTYPES, precision
from gpu_advisor.rules.paged.server import Code
from gpu_advisor.rules.paged.settings import Settings, entry
from gpu_advisor.rules.paged.shards import Census
from gpu_advisor.rules.vllm import backends
from gpu_advisor.rules.vllm.backends import BACKENDS, KV_TYPES, Backend, Selection, Selector
from gpu_advisor.rules.vllm.releases import AMD_TARGETS, MODEL_TYPES, NEEDS, RELEASES, Traits, traits
from gpu_advisor.rules.vllm.setup import VllmSetup
from gpu_advisor.rules.vllm.syntax import SYNTAX
from gpu_advisor.rules.workload import MOST_DRAFTED, MOST_TOKENS

DEFAULT_MODEL = "Qwen/Qwen3-0.6B"
RESERVE_FLAG = "scheduler-reserve-full-isl"
_LONGEST_UNCHUNKED = 32768
_FIRST_ENGINE_SWAP_GIB = 4
_IMAGE_TOKENS, _FRAME_TOKENS, _FRAMES = 280, 78, 32
"""Gemma 4's, in model_executor/models/gemma4_mm.py."""
_UNSCALED_ROPE = ("su", "longrope", "llama3", "proportional", "default")
_FLOAT_NAMES = ("auto", "float32", "float16", "bfloat16")
_STATE_DTYPES: dict[str | None, Dtype] = {"nemotron_h": "f32"}
_LOOKUP_METHODS = ("ngram", "ngram_gpu", "suffix")
_UNSIZED = {
    "enable-lora": "the room for adapters",
    "offload-group-size": "offloading by groups of layers",
    "prefill-context-parallel-size": "prefill context parallelism",
    "use-replayssm": "ReplaySSM's ring",
    "enable-eplb": "the load balancer's copies of experts",
    "quantization-config": "--quantization-config",
    "engram-config": "--engram-config",
    "all2all-backend": "the all-to-all back end's memory",
    "runner": "a runner other than generation",
    "task": "a task other than generation",
}
_HARMLESS = ("auto", "generate", "0", "1", "allgather_reducescatter", "naive")


def settings_of(launch: Launch) -> Settings:
    return Settings(launch, SYNTAX, RELEASES.find(launch.build.version))


def model_of(settings: Settings) -> str | None:
    if word := settings.model:
        return word.text if word.known else None
    return None if settings.is_open else DEFAULT_MODEL


class Speculation(NamedTuple):
    method: str
    model: str | None
    tokens: int


def speculation(settings: Settings) -> Speculation:
    table = settings.table("speculative-config")
    name = entry(table, "model", str) or settings.text("spec-model")
    method = entry(table, "method", str) or settings.text("spec-method") or (name if name in _LOOKUP_METHODS else "")
    tokens = entry(table, "num_speculative_tokens", int) or settings.integer("spec-tokens", 1 if method or name else 0)
    return Speculation(method, None if method in _LOOKUP_METHODS else name, min(tokens, MOST_DRAFTED))


def companions_of(settings: Settings) -> dict[str, str]:
    name = speculation(settings).model
    return {"draft": name} if name and name != model_of(settings) else {}


def set_up(model: Model, profile: Profile, settings: Settings, known: Sequence[Backend] = BACKENDS) -> VllmSetup:
    version, census = settings.version, shards.census(model)
    release = traits(version)
    visible = _visible(profile, settings)
    card = (visible or profile.devices)[0]
    parallel = _parallel(census, profile, settings, len(visible))
    numbers = precision(model, card.gpu, settings, NEEDS, version)
    dtype = numbers.storage.dtype

    method, _, drafted = speculation(settings)
    own, named = bool(drafted) and method not in _LOOKUP_METHODS, bool(companions_of(settings))
    drafts = drafting.drafts(census, settings, parallel, numbers.storage, own=own, named=named)
    shapes, uncounted = [*census.shapes, *drafts.shapes], [*drafts.uncounted, *_uncounted(settings, known)]

    most, usual = _contexts(census, settings, release)
    fits_context = version.since("0.14") and (settings.text("max-model-len") or "").lower() in ("auto", "-1")
    length = most if fits_context else settings.integer("max-model-len", usual, most=MOST_TOKENS)

    # Versions before the tables had no other engine.
    declined = 0 < card.gpu.sm < 80 or version.outside or settings.variable("VLLM_USE_V1") == "0"
    first_engine = release.has_first_engine and bool(declined)
    chunked = settings.switch("enable-chunked-prefill", not first_engine or length > _LONGEST_UNCHUNKED)
    clip = _clip_tokens(model, settings, release, card)
    least_step = max(0 if chunked else length, clip * release.step_holds_clip)
    step_tokens, sequences = _batch(settings, release, card, length, least_step, first_engine=first_engine)
    graphs = _graphs(settings, release, card, min(step_tokens, 2 * sequences * (1 + drafted)))

    kv_type = _kv_type(model, settings, dtype)
    block = settings.integer("block-size", 0, most=MOST_TOKENS)
    selector = Selector(known, card.gpu, version, _backend(settings, known), block or None, dtype == "f32")
    selections = {shape: selector.select(shape, _type_for(shape, kv_type, settings, dtype)) for shape in shapes}
    block = block or max([release.block, *(selection.block for selection in selections.values())])

    pool_bytes = settings.integer("kv-cache-memory-bytes", 0, least=0) or None
    pool_blocks = settings.integer("num-gpu-blocks-override", 0) or None
    extensible = settings.switch("enable-extensible-kv-cache", release.extensible) and not (pool_bytes or pool_blocks)
    if not (utilisation := settings.number("gpu-memory-utilization", 1 if extensible else release.utilisation, most=1)):
        settings.refuse("gpu-memory-utilization", "a number above 0")
    convolution = DTYPES.get(settings.choice("mamba-cache-dtype", _FLOAT_NAMES, "auto"), dtype)
    state = settings.choice("mamba-ssm-cache-dtype", (*_FLOAT_NAMES, "int8", "fp8"), "auto")
    if state not in _FLOAT_NAMES:
        uncounted.append(Word(f"the saving of an {state} state", settings.span("mamba-ssm-cache-dtype")))
    swap = settings.number("swap-space", _FIRST_ENGINE_SWAP_GIB) * parallel.ranks_per_node * first_engine
    return VllmSetup(
        census=census,
        profile=profile,
        settings=settings,
        visible=visible,
        code=Code(release.least_sm, AMD_TARGETS, MODEL_TYPES),
        parallel=parallel,
        precision=numbers,
        kernels={shape: _kernel(shape, chosen, card, block, length) for shape, chosen in selections.items()},
        context=length,
        most_context=None if settings.enabled("VLLM_ALLOW_LONG_MAX_MODEL_LEN") else most,
        sequences=sequences,
        step_tokens=step_tokens,
        graphs=graphs.sizes,
        graph_requests=graphs.largest // (1 + drafted),
        compiled=graphs.compiled,
        drafted=drafted,
        drafter=drafts.stage,
        vision_bytes=model.vision.bytes if _sees(settings) and model.vision else 0,
        offloaded_bytes=int(settings.number("cpu-offload-gb", 0) * GIB),
        copies_offloaded=first_engine,
        host_cache_bytes=int((settings.number("kv-offloading-size", 0) + swap) * GIB),
        uncounted=uncounted,
        traits=release,
        selections=selections,
        plain_layers=_plain_layers(census, settings, kv_type),
        block=block,
        fits_context=fits_context,
        utilisation=utilisation,
        extensible=extensible,
        pool_bytes=pool_bytes,
        pool_blocks=pool_blocks,
        counts_graphs=settings.enabled("VLLM_MEMORY_PROFILER_ESTIMATE_CUDAGRAPHS", release.counts_graphs),
        full_graphs=graphs.full,
        chunked=chunked,
        clip_tokens=clip,
        reserves_prompt=not chunked or settings.switch(RESERVE_FLAG, settings.has(RESERVE_FLAG)),
        watermark=settings.number("watermark", 0, most=1),
        caches_prefixes=settings.switch(
            "enable-prefix-caching", release.hybrids_cache_prefixes or not model.is_recurrent
        ),
        batches_in_flight=parallel.pipeline + settings.switch("async-scheduling", release.asynchronous),
        groups_windows=not (first_engine or settings.switch("disable-sliding-window")),
        convolution_dtype=convolution,
        state_dtype=DTYPES.get(state)
        or model.checkpoint.state_dtype
        or _STATE_DTYPES.get(model.model_type, convolution),
    )


def _visible(profile: Profile, settings: Settings) -> list[Device]:
    cards = builds.native_cards(profile, settings.launch.build, settings.visibility())
    if not (text := settings.text("device-ids")):
        return cards
    named = {name: card for place, card in enumerate(cards) for name in (str(place), card.uuid)}
    return [named[name] for name in map(str.strip, text.split(",")) if name and name in named]


def uses_ray(settings: Settings, profile: Profile) -> bool:
    """Before --nnodes it was the only way past one machine, and needed no flag."""
    named = "ray" in (settings.text("distributed-executor-backend"), settings.text("data-parallel-backend"))
    return named or (profile.nodes > 1 and not settings.has("nnodes"))


def _parallel(census: Census, profile: Profile, settings: Settings, cards: int) -> Parallel:
    keys = ("tensor-parallel-size", "pipeline-parallel-size", "data-parallel-size", "decode-context-parallel-size")
    tensor, pipeline, replicas, shared = (settings.integer(key, 1, most=MOST_RANKS) for key in keys)
    nodes = settings.integer("nnodes", 1, most=MOST_RANKS)
    if uses_ray(settings, profile):
        nodes = max(nodes, ceil_div(tensor * pipeline * replicas, max(1, cards)))
    by_rank = settings.switch("data-parallel-external-lb") or "data-parallel-rank" in settings.given
    local = settings.integer("data-parallel-size-local", 1 if by_rank else replicas, least=0) or 1
    expert_ranks = tensor * replicas if census.model.experts else tensor
    return Parallel(
        tensor,
        pipeline,
        replicas,
        expert_ranks=expert_ranks,
        expert_groups=expert_ranks if settings.switch("enable-expert-parallel") else 1,
        context=shared,
        nodes=max(nodes, ceil_div(replicas, local)),
        partition=partition(settings, "VLLM_PP_LAYER_PARTITION", pipeline, census.depth),
    )


def _contexts(census: Census, settings: Settings, release: Traits) -> tuple[int, int]:
    """The longest that the config allows, and the default."""
    model = census.model
    most, scaling = context.positions(model, settings)
    if settings.switch("disable-sliding-window"):
        most = min([most, *(shape.window for shape in census.shapes if shape.window and not shape.chunked)])
    if not scaling or (model.model_type or "").startswith("gemma3"):
        return most, most
    if "yarn" in scaling.kind:
        most = int((scaling.original_context or most) * scaling.factor) if release.yarn_multiplies else most
    elif scaling.kind not in _UNSCALED_ROPE:
        most = int(most * scaling.factor)
    short = scaling.kind == "longrope" and settings.version.since("0.11.1") and scaling.original_context
    return max(1, most), max(1, short or most)


def _batch(
    settings: Settings, release: Traits, card: Device, length: int, least_step: int, *, first_engine: bool
) -> tuple[int, int]:
    """The most tokens and sequences in one step."""
    size, exempt = buffers.runtime_total(card), card.gpu.sm == 121 or "A100" in card.gpu.name.upper()
    tokens, sequences = 2048, 256
    if size >= 70 * GIB and not exempt and not first_engine:
        tokens, sequences = release.step_tokens_from_160_gib if size >= 160 * GIB else 8192, 1024
    scale = 2 if settings.text("performance-mode") == "throughput" else 1
    asked = settings.integer("max-num-seqs", 0, most=MOST_TOKENS)
    tokens = min(max(tokens * scale, least_step), (asked or sequences * scale) * length)
    tokens = settings.integer("max-num-batched-tokens", tokens, most=MOST_TOKENS)
    return tokens, asked or min(sequences * scale, tokens)


class _Graphs(NamedTuple):
    sizes: int
    largest: int
    full: bool
    compiled: bool


def graph_count(largest: int, release: Traits) -> int:
    return min(3, largest.bit_length()) + min(largest, 256) // 8 + max(0, largest - 256) // release.graph_step


def _graphs(settings: Settings, release: Traits, card: Device, most_tokens: int) -> _Graphs:
    table: dict[str, Any] = settings.table("compilation-config")
    mode, level = str(table.get("cudagraph_mode", "")).upper(), settings.text("optimization-level")
    if settings.switch("enforce-eager") or (level == "0" and not mode):
        return _Graphs(0, 0, full=False, compiled=False)
    if mode in ("NONE", "0"):
        return _Graphs(0, 0, full=False, compiled=True)
    largest = entry(table, "max_cudagraph_capture_size", int) or min(
        most_tokens, 1024 if 100 <= card.gpu.sm < 120 else 512
    )
    largest = settings.integer("max-cudagraph-capture-size", largest, most=MOST_TOKENS)
    count = graph_count(largest, release)
    listed = settings.texts("cudagraph-capture-sizes") or entry(table, "cudagraph_capture_sizes", list) or ()
    if sizes := values.whole_numbers(listed):
        count, largest = len(sizes), max(sizes)
    return _Graphs(count, largest, full=mode not in ("PIECEWISE", "1") and level != "1", compiled=True)


def _kv_type(model: Model, settings: Settings, dtype: Dtype) -> KvType:
    """With auto, a checkpoint may name its own."""
    if (name := settings.text("kv-cache-dtype") or "auto") == "auto" and settings.version.since("0.13"):
        name = model.checkpoint.kv_type or name
    return KV_TYPES.get(name) or kv_types.plain(dtype)


def _type_for(shape: Attention, kv_type: KvType, settings: Settings, dtype: Dtype) -> KvType:
    if shape.window and "sliding_window" in settings.texts("kv-cache-dtype-skip-layers"):
        return kv_types.plain(dtype)
    return KV_TYPES["fp8"] if shape.window and kv_type.name.endswith("_swa_fp8") else kv_type


def _plain_layers(census: Census, settings: Settings, kv_type: KvType) -> frozenset[int]:
    layers = values.whole_numbers(settings.texts("kv-cache-dtype-skip-layers"))
    if kv_type.family in backends.SPARES_OUTER_LAYERS and not census.model.is_recurrent:
        layers |= {0, 1, census.depth - 2, census.depth - 1}
    return frozenset() if kv_type.is_plain else frozenset(layers)


def _named_backend(settings: Settings) -> str | None:
    name = settings.text("attention-backend") or entry(settings.table("attention-config"), "backend", str)
    name = name or (None if settings.version.since("0.15") else settings.variable("VLLM_ATTENTION_BACKEND"))
    return name.upper().removesuffix("_VLLM_V1") if name and name.lower() != "auto" else None


def _backend(settings: Settings, known: Sequence[Backend]) -> str | None:
    name = _named_backend(settings)
    return name if name and any(backend.name == name for backend in known) else None


def _kernel(shape: Attention, chosen: Selection, card: Device, block: int, length: int) -> kv_types.Kernel:
    kernel = chosen.kernel
    if kernel.backend == "ROCM_ATTN" and not backends.has_rocm_decode(card.gpu, shape, kernel.kv_type, block, length):
        return kernel._replace(backend="ROCM_ATTN's Triton fallback", kind="triton")
    return kernel


def _sees(settings: Settings) -> bool:
    limits = settings.table("limit-mm-per-prompt") if settings.version.since("0.11") else {}
    return not (settings.switch("language-model-only") or (limits.get("image") == 0 and not any(limits.values())))


def _clip_tokens(model: Model, settings: Settings, release: Traits, card: Device) -> int:
    whole = release.whole_clips if card.gpu.sm else release.whole_clips_on_rocm
    if not (whole and model.vision and model.vision.both_ways and _sees(settings)):
        return 0
    video = settings.table("limit-mm-per-prompt").get("video")
    options = video if isinstance(video, dict) else {"count": video}
    frames = 0 if options.get("count") == 0 else min(entry(options, "num_frames", int) or _FRAMES, _FRAMES)
    return max(_IMAGE_TOKENS, frames * _FRAME_TOKENS)


def _uncounted(settings: Settings, known: Sequence[Backend]) -> Iterator[Word]:
    yield from settings.among(_UNSIZED, _HARMLESS)
    yield from context.uncounted(settings)
    if (
        (name := _named_backend(settings))
        and not _backend(settings, known)
        and settings.knows_name("attention-backend")
    ):
        yield Word(f"what the back end {name} accepts", settings.span("attention-backend", "attention-config"))
