"""From flags to what SGLang will do (server_args.py, arg_groups/)."""

from collections.abc import Iterator, Sequence

from gpu_advisor.kernels.gpu import Gpu
from gpu_advisor.kernels.sizes import GIB
from gpu_advisor.probes.profile import Device, Profile
from gpu_advisor.rules import builds
from gpu_advisor.rules.launch import Launch, Word
from gpu_advisor.rules.model import Dtype, Model
from gpu_advisor.rules.paged import context, drafting, kv_types, shards, values
from gpu_advisor.rules.paged.kv_types import KvType
from gpu_advisor.rules.paged.parallel import MOST_RANKS, Parallel, partition
from gpu_advisor.rules.paged.precision import DTYPES, precision
from gpu_advisor.rules.paged.settings import Settings
from gpu_advisor.rules.paged.shards import Census
from gpu_advisor.rules.sglang import backends
from gpu_advisor.rules.sglang.backends import KV_TYPES, LIMITS
from gpu_advisor.rules.sglang.releases import CODE, NEEDS, RELEASES, Traits, traits
from gpu_advisor.rules.sglang.setup import RADIX_SLOTS, STRATEGY_FLAG, SglangSetup
from gpu_advisor.rules.sglang.syntax import SYNTAX
from gpu_advisor.rules.workload import MOST_DRAFTED, MOST_TOKENS

_MOST_RUNNING, _MOST_RUNNING_WITH_DRAFTS = 2048, 48
_PREFILL_GRAPHS = ((4, 32, 4), (48, 256, 16), (288, 512, 32), (576, 1024, 64), (1280, 4096, 256), (4608, 2**31, 512))
"""Runs of sizes: the first, the last and the step."""
_UNSIZED = {
    "enable-lora": "the room for adapters",
    "lora-paths": "the room for adapters",
    "offload-group-size": "offloading by groups of layers",
    "kt-weight-path": "KTransformers' offload",
    "attn-cp-size": "attention context parallelism",
    "dcp-size": "decode context parallelism",
    "moe-a2a-backend": "the all-to-all back end's memory",
    "disaggregation-mode": "disaggregation",
    "enable-unified-memory": "the unified pool",
    "enable-hierarchical-cache": "the cache in host memory",
    "cuda-graph-config": "--cuda-graph-config",
    "torchao-config": "quantising with TorchAO",
}
_HARMLESS = ("1", "none", "null")


def settings_of(launch: Launch) -> Settings:
    return Settings(launch, SYNTAX, RELEASES.find(launch.build.version))


def model_of(settings: Settings) -> str | None:
    word = settings.model
    return word.text if word and word.known else None


def companions_of(settings: Settings) -> dict[str, str]:
    name = settings.text("speculative-algorithm") and settings.text("speculative-draft-model-path")
    return {"draft": name} if name and name != model_of(settings) else {}


def set_up(model: Model, profile: Profile, settings: Settings) -> SglangSetup:
    version, census = settings.version, shards.census(model)
    release = traits(version)
    first, step = settings.integer("base-gpu-id", 0, least=0), settings.integer("gpu-id-step", 1)
    visible = builds.native_cards(profile, settings.launch.build, settings.visibility())[first::step]
    gpu = (visible or profile.devices)[0].gpu
    parallel = _parallel(census, settings)
    numbers = precision(model, gpu, settings, NEEDS, version)

    algorithm = (settings.text("speculative-algorithm") or "").upper()
    drafted = settings.integer("speculative-num-steps", 3, most=MOST_DRAFTED) if algorithm else 0
    drafts = drafting.drafts(
        census,
        settings,
        parallel,
        numbers.storage,
        own=algorithm not in ("", "NGRAM"),
        named=bool(companions_of(settings)),
    )
    shapes = [*census.shapes, *drafts.shapes]

    kv_type = _kv_type(census, settings, release, gpu, numbers.storage.dtype)
    backend = settings.text("decode-attention-backend") or settings.text("attention-backend")
    backend = backend or backends.default(gpu, shapes, parallel.attention)
    backend = "triton" if backend == "fa3" and kv_type.family == "e5m2" else backend
    pages, page = LIMITS[backend].pages if backend in LIMITS else (), settings.integer("page-size", 1, most=MOST_TOKENS)

    most = _most_context(model, settings)
    running = settings.integer("max-running-requests", 0, most=MOST_TOKENS)
    running = running or (_MOST_RUNNING_WITH_DRAFTS if algorithm else 0)
    sequences = max(1, running // parallel.attention_groups) if running else _MOST_RUNNING
    chunk, graph_requests = _batch(settings, release, visible or profile.devices, parallel, sequences if running else 0)
    off = settings.switch("disable-cuda-graph") or backend in ("torch_native", "flex_attention")
    graph_requests = 0 if off or _phase_is_off(settings, "decode") else graph_requests
    prefills = release.prefill_graphs and not (off or _phase_is_off(settings, "prefill"))
    largest_prefill = settings.integer("cuda-graph-max-bs-prefill", chunk * parallel.attention_groups)
    prefill_graphs = prefills * sum(len(range(a, min(b, largest_prefill) + 1, step)) for a, b, step in _PREFILL_GRAPHS)

    slots = settings.integer("max-mamba-cache-size", 0) // parallel.attention_groups
    radix = not settings.switch("disable-radix-cache")
    text_only = settings.switch("language-only") or settings.switch("language-model-only")
    state = settings.choice("mamba-ssm-dtype", ("float32", "bfloat16", "float16"), "")
    return SglangSetup(
        census=census,
        profile=profile,
        settings=settings,
        visible=visible,
        code=CODE,
        parallel=parallel,
        precision=numbers,
        kernels={shape: backends.kernel(backend, gpu, shape, kv_type) for shape in shapes},
        context=settings.integer("context-length", most, most=MOST_TOKENS),
        most_context=None if settings.enabled("SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN") else most,
        sequences=sequences,
        step_tokens=chunk,
        graphs=prefill_graphs + min(graph_requests, 4) + graph_requests // 8,
        graph_requests=graph_requests,
        compiled=True,  # its eager layers are a few fused calls
        drafted=drafted,
        drafter=drafts.stage,
        vision_bytes=model.vision.bytes if model.vision and not text_only else 0,
        offloaded_bytes=settings.integer("cpu-offload-gb", 0, least=0) * GIB,
        copies_offloaded=True,
        host_cache_bytes=0,
        uncounted=[*drafts.uncounted, *_uncounted(settings, backend)],
        traits=release,
        backend=backend,
        page=page if not pages or page in pages else pages[0],
        prefill_graphs=prefill_graphs,
        most_tokens=settings.integer("max-total-tokens", 0) or None,
        window_ratio=_window_ratio(census, settings, release, backend),
        state_dtype=DTYPES.get(state) or model.checkpoint.state_dtype or "f32",
        state_ratio=settings.number("mamba-full-memory-ratio", 0.9),
        state_slots=slots or (sequences if running and not radix else None),
        slots_per_request=RADIX_SLOTS + _tracking_slots(settings, release, parallel) if radix else 1,
    )


def _parallel(census: Census, settings: Settings) -> Parallel:
    """Attention and expert parallelism divide the tensor group, and add no card."""
    keys = ("tp-size", "pp-size", "dp-size", "attn-dp-size", "ep-size", "nnodes")
    tensor, pipeline, replicas, groups, dealt, nodes = (settings.integer(key, 1, most=MOST_RANKS) for key in keys)
    if settings.switch("enable-dp-attention"):
        replicas, groups = 1, max(replicas, groups)
    all_to_all = (settings.text("moe-a2a-backend") or "none") != "none"
    if all_to_all or settings.switch("enable-ep-moe") or settings.switch("enable-deepep-moe"):
        dealt = tensor
    layers = partition(settings, "SGLANG_PP_LAYER_PARTITION", pipeline, census.depth)
    return Parallel(tensor, pipeline, replicas, groups, tensor, dealt, nodes=nodes, partition=layers)


def _kv_type(census: Census, settings: Settings, release: Traits, gpu: Gpu, dtype: Dtype) -> KvType:
    if kv_type := KV_TYPES.get(settings.text("kv-cache-dtype") or "auto"):
        return kv_type
    sparse = release.fp8_sparse_cache and gpu.sm >= 100 and any(s.latent and s.indexer for s in census.shapes)
    return KV_TYPES["fp8_e4m3"] if sparse or census.model.checkpoint.kv_type == "fp8" else kv_types.plain(dtype)


def _most_context(model: Model, settings: Settings) -> int:
    most, scaling = context.positions(model, settings)
    scaled = scaling and not scaling.original_context and scaling.kind != "llama3"
    return max(1, int(most * scaling.factor)) if scaling and scaled else most


def _batch(
    settings: Settings, release: Traits, cards: Sequence[Device], parallel: Parallel, running: int
) -> tuple[int, int]:
    """The tokens in a chunk, and the requests in the largest graph."""
    size = min(card.vram.total_bytes for card in cards) / GIB
    tier = next(tier for tier in release.tiers if size < tier.below_gib)
    chunk = settings.integer("chunked-prefill-size", tier.chunk, least=-1, most=MOST_TOKENS)
    if chunk < 1:
        chunk = settings.integer("max-prefill-tokens", 16384, most=MOST_TOKENS)
    graph = tier.graph_requests if parallel.tensor < 4 else tier.wide_graph_requests
    if running:
        graph = running if release.graphs_follow_requests else min(graph, running)
    for key in ("cuda-graph-max-bs", "cuda-graph-max-bs-decode"):
        graph = settings.integer(key, graph, least=0, most=MOST_TOKENS)
    listed = settings.texts("cuda-graph-bs") or settings.texts("cuda-graph-bs-decode")
    return max(1, chunk // parallel.attention_groups), max(values.whole_numbers(listed), default=graph)


def _phase_is_off(settings: Settings, phase: str) -> bool:
    piecewise = phase == "prefill" and settings.switch("disable-piecewise-cuda-graph")
    named = settings.text(f"cuda-graph-backend-{phase}") == "disabled"
    return piecewise or named or settings.switch(f"disable-{phase}-cuda-graph")


def _window_ratio(census: Census, settings: Settings, release: Traits, backend: str) -> float | None:
    family = census.model.model_type or ""
    splits = release.splits_windows and len({bool(shape.window) for shape in census.shapes}) == 2
    if family.startswith(("gemma2", "gemma3")):
        refused = family.startswith("gemma3n") or (family != "gemma2" and backend == "fa3")
        splits = splits and release.gemma_splits_windows and not refused
    ratio = settings.number("swa-full-tokens-ratio", 0.8, most=1)
    return ratio if splits and not settings.switch("disable-hybrid-swa-memory") else None


def _tracking_slots(settings: Settings, release: Traits, parallel: Parallel) -> int:
    strategy = settings.text("mamba-radix-cache-strategy") or settings.text(STRATEGY_FLAG) or "auto"
    if strategy == "no_buffer" or (strategy == "auto" and not release.tracking_slots):
        return 0
    single = strategy.endswith("lazy") or settings.switch("disable-overlap-schedule") or parallel.pipeline > 1
    return 1 if single else 2


def _uncounted(settings: Settings, backend: str) -> Iterator[Word]:
    yield from settings.among(_UNSIZED, _HARMLESS)
    yield from context.uncounted(settings)
    if backend not in LIMITS:
        yield Word(f"what the back end {backend} accepts", settings.span("attention-backend"))
    if settings.enabled("SGLANG_ENABLE_POST_CAPTURE_KV_SIZING"):
        yield Word("sizing the pool after graph capture")
