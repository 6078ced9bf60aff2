"""From a launch to the server that it starts: defaults, precedence and --fit."""

from collections.abc import Sequence
from dataclasses import replace

from gpu_advisor.probes.profile import Device, Profile
from gpu_advisor.rules import builds
from gpu_advisor.rules.engine import Listener
from gpu_advisor.rules.launch import Launch, Word
from gpu_advisor.rules.llama_cpp import attention, drop_in, fit, placement
from gpu_advisor.rules.llama_cpp.blocks import is_quantised
from gpu_advisor.rules.llama_cpp.flags import BENCH, COMPLETION, SERVER
from gpu_advisor.rules.llama_cpp.grouping import Place
from gpu_advisor.rules.llama_cpp.server import Server
from gpu_advisor.rules.llama_cpp.settings import AUTO, OFF, ON, Settings
from gpu_advisor.rules.llama_cpp.values import leading_integer, leading_number
from gpu_advisor.rules.llama_cpp.versions import Traits, architecture, traits_on
from gpu_advisor.rules.model import Model
from gpu_advisor.rules.network import is_loopback
from gpu_advisor.rules.workload import MOST_DRAFTED, MOST_TOKENS, Load, Workload

_KV_TYPES = ("f32", "f16", "bf16", "q8_0", "q4_0", "q4_1", "iq4_nl", "q5_0", "q5_1")
BATCH = 2048
SIMPLE_DRAFT = "draft-simple"
_AUTOMATIC_SLOTS = 4
_AUTOMATIC_LAYERS = -1
_FIXED_CONTEXT = 4096
_NGRAM_DRAFTS = {"ngram-simple": 48, "ngram-map-k": 48, "ngram-map-k4v": 48, "ngram-mod": 64, "ngram-cache": 8}


def resolve(model: Model, profile: Profile, launch: Launch, settings: Settings | None = None) -> Server:
    """`settings` are given where they are not simply the launch's: see `bench`."""
    settings = settings or Settings(launch)
    traits = traits_on(settings.version.day)
    backend = builds.backend_of(launch.build, profile)
    reachable = builds.reachable(profile, backend, launch.environment)
    devices = placement.chosen_devices(reachable, backend, settings)
    buffers: dict[str, Place] = {"CPU": None}
    named = enumerate(reachable) if settings.last("override-tensor") else ()
    buffers |= {f"{placement.DEVICE_PREFIX[backend]}{n}": devices.index(d) for n, d in named if d in devices}

    slots, unified = _slots(settings, traits)
    per_slot = settings.integer("kv-unified-per-slot", 0)
    splits_tensors = settings.text("split-mode") == "tensor"
    fits = settings.switch("fit", traits.fits) and not splits_tensors
    context = settings.integer("ctx-size", -1 if traits.fits else _FIXED_CONTEXT, least=0)
    if context < 0 < per_slot:
        context = slots * per_slot
    trained = _trained_context(model, settings)
    automatic = trained * (slots if fits and traits.fits_each_stream and not unified else 1)

    layers, offloaded = len(model.layers), _offloaded(settings, traits, "gpu-layers")
    ratios = placement.shares(devices, settings)
    batch, micro_batch = batches(settings)
    k_type, v_type = _cache_types(settings, traits, "cache-type")
    server = Server(
        model=model,
        profile=profile,
        settings=settings,
        traits=traits,
        backend=backend,
        targets=launch.build.targets,
        devices=devices,
        places=_places(model, traits, offloaded, ratios),
        tensor_shares=tuple(ratios) if splits_tensors and len(devices) > 1 else (),
        may_pipeline=settings.text("split-mode") != "row",
        overrides=placement.overrides(settings, buffers),
        host_experts=range(layers if settings.switch("cpu-moe", False) else settings.integer("n-cpu-moe", 0, least=0)),
        host_feed_forward=range(settings.integer("n-cpu-ffn", 0, least=0)),
        context=context if context > 0 else automatic,
        slots=slots,
        unified=unified,
        slot_cap=min(_slot_cap(trained, settings, traits), per_slot if per_slot > 0 else MOST_TOKENS),
        micro_batch_limit=min(batch, micro_batch),
        k_type=k_type,
        v_type=v_type,
        kv_offload=settings.switch("kv-offload", True),
        full_windows=settings.switch("swa-full", not traits.windows),
    )
    server = _with_projector(_with_speculation(_with_flash(server), launch, reachable), launch, reachable)
    if fits and devices and not model.not_understood:
        server = fit.context(server) if context < 0 else server
        by_user = offloaded != _AUTOMATIC_LAYERS or server.moves_tensors
        server = server if by_user or (len(devices) > 1 and settings.last("tensor-split")) else fit.layers(server)
    return server.with_drop_in(True) if launch.preloads_drop_in and not drop_in.obstacle(server, launch) else server


def load(server: Server, workload: Workload) -> Load:
    """By default, as much as the launch allows."""
    at_once = server.requests_at_once(workload.context or server.slot_context)
    return workload.settle(max(1, server.slot_context), at_once, server.drafted)


def model_named(launch: Launch) -> str | None:
    settings = Settings(launch)
    named = settings.text("model") or settings.text("hf-repo")
    return named.partition(",")[0] if named and settings.program == BENCH else named


def listener(server: Server) -> Listener | None:
    settings = server.settings
    if settings.program != SERVER:
        return None
    host = settings.word("host") or Word("127.0.0.1")
    if host.known:  # of several addresses, the one that is open to most
        addresses = [text for part in host.text.split(",") if not (text := part.strip()).endswith(".sock")]
        if not addresses:
            return None
        host = host._replace(text=min(addresses, key=is_loopback))
    return Listener(host, settings.word("port") or Word("8080"), settings.keyed, "--api-key-file")


def companions(launch: Launch) -> dict[str, str]:
    settings = Settings(launch)
    named = {"draft": settings.text("spec-draft-model"), "projector": settings.text("mmproj")}
    return {part: name for part, name in named.items() if name}


def batches(settings: Settings) -> tuple[int, int]:
    """-b and -ub, which the library reads as unsigned."""
    batch, micro_batch = (
        settings.integer(key, usual) % 2**32 for key, usual in (("batch-size", BATCH), ("ubatch-size", 512))
    )
    if not batch:
        settings.refuse(settings.given["batch-size"][-1], "at least 1")
    return batch or BATCH, micro_batch or batch or BATCH


def kv_types(traits: Traits) -> tuple[str, ...]:
    return (*_KV_TYPES, "f8_e4m3") if traits.fp8_cache else _KV_TYPES


def _cache_types(settings: Settings, traits: Traits, key: str) -> tuple[str, str]:
    k_type, v_type = (text if (text := settings.text(f"{key}-{half}")) in kv_types(traits) else None for half in "kv")
    return k_type or "f16", v_type or "f16"


def _slots(settings: Settings, traits: Traits) -> tuple[int, bool]:
    """How many, and whether they share one cache."""
    unified = settings.switch("kv-unified", not traits.streams)
    if settings.program != SERVER:
        return max(1, settings.integer("parallel", 1, least=0)), unified
    slots = settings.integer("parallel", -1 if traits.automatic_slots else 1)
    if slots == 0:
        settings.refuse(settings.given["parallel"][-1], "a number of slots")
    if slots <= 0 or (traits.one_slot_means_four and slots == 1 and not (unified or settings.last("spec-draft-model"))):
        return _AUTOMATIC_SLOTS, True
    return slots, unified


def _offloaded(settings: Settings, traits: Traits, key: str) -> int:
    """Any negative number stands for all."""
    if not (setting := settings.last(key)):
        return _AUTOMATIC_LAYERS if traits.automatic else 0
    if setting.value.text in ("auto", "all") and (traits.output_first or "output_first" in traits.unsure):
        return -2 if setting.value.text == "all" else _AUTOMATIC_LAYERS
    return _AUTOMATIC_LAYERS if (count := settings.as_integer(setting)) is None else count


def _places(model: Model, traits: Traits, offloaded: int, ratios: Sequence[float]) -> tuple[Place, ...]:
    units = len(model.layers) + 1
    return placement.places(
        units, placement.offloaded_units(units, units if offloaded < 0 else offloaded, traits), ratios
    )


def _trained_context(model: Model, settings: Settings) -> int:
    for _, word, _ in reversed(settings.items("override-kv")):
        key, _, value = word.text.partition("=int:")
        if key == f"{model.architecture}.context_length" and (length := leading_integer(value) or 0) > 0:
            return length
    return model.trained_context


def _slot_cap(trained: int, settings: Settings, traits: Traits) -> int:
    """YaRN lifts it to the original length times the scale."""
    if traits.slot_cap == "none" or settings.program in (COMPLETION, BENCH):
        return MOST_TOKENS
    scale = leading_number(settings.text("rope-scale") or "")
    if inverse := leading_number(settings.text("rope-freq-scale") or ""):
        scale = scale or 1 / inverse
    if traits.slot_cap != "yarn" or settings.text("rope-scaling") != "yarn" or not scale or not 1 < scale < 2**20:
        return trained
    return max(trained, int(scale * (settings.integer("yarn-orig-ctx", 0) or trained)))


def _with_flash(server: Server) -> Server:
    mode = server.settings.choice("flash-attn", (*ON, *OFF, *AUTO), "auto" if server.traits.automatic else "off")
    forced = bool(server.tensor_shares) or (server.traits.forces_flash and is_quantised(server.v_type))
    flash = mode in ON or (mode in AUTO and (forced or not attention.lacks_kernel(server)))
    flash &= architecture(server.model.architecture).flash
    return server if flash == server.flash else replace(server, flash=flash)


def draft_type(draft: Model) -> str:
    """What --spec-type has to say of it."""
    return "draft-dflash" if draft.architecture == "dflash" else "draft-mtp" if draft.can_draft else SIMPLE_DRAFT


def _with_speculation(server: Server, launch: Launch, reachable: Sequence[Device]) -> Server:
    settings, traits, model = server.settings, server.traits, launch.companions.get("draft")
    kinds = {item.value.text for item in settings.items("spec-type")} - {"none"}
    if not kinds and not model:
        return server
    drafted = min(settings.integer("spec-draft-n-max", traits.drafted, least=0), MOST_DRAFTED)
    types = _cache_types(settings, traits, "spec-draft-type")
    server = replace(server, checked=max((_NGRAM_DRAFTS.get(kind, 0) for kind in kinds), default=0))
    if "draft-mtp" in kinds and traits.mtp and server.model.can_draft:
        own = types if traits.mtp_own_types else (server.k_type, server.v_type)
        return replace(server, mtp=True, drafted=drafted, checked=max(server.checked, drafted), draft_types=own)
    if not model:
        return server

    named = placement.named_devices(reachable, server.backend, settings, "spec-draft-device")
    ratios = placement.shares(server.devices, settings)
    ratios = [ratio * (named is None or device in named) for device, ratio in zip(server.devices, ratios, strict=True)]
    drafter = replace(
        server,
        model=model,
        places=_places(model, traits, _offloaded(settings, traits, "spec-draft-ngl"), ratios),
        overrides=(),
        host_experts=range(0),
        host_feed_forward=range(0),
        context=settings.integer("spec-draft-ctx-size", 0, least=0) or server.context,
        k_type=types[0],
        v_type=types[1],
        checked=0,
    )
    inferred = traits.infers_draft_type and not kinds and draft_type(model) != SIMPLE_DRAFT
    if traits.draft_needs_type and not inferred and not any(kind.startswith("draft-") for kind in kinds):
        drafted = 0
    return replace(server, drafter=_with_flash(drafter), drafted=drafted, checked=max(server.checked, drafted))


def _with_projector(server: Server, launch: Launch, reachable: Sequence[Device]) -> Server:
    """-hf brings the repository's projector along."""
    settings = server.settings
    named = settings.last("mmproj") or settings.last("mmproj-url")
    if not (named or settings.last("hf-repo")) or not settings.switch("mmproj-auto", True):
        return server
    chosen = placement.named_devices(reachable, server.backend, settings, "mmproj-device")
    offloaded = server.devices and settings.switch("mmproj-offload", True) and chosen != []
    place = next((n for n, device in enumerate(server.devices) if device in (chosen or ())), 0) if offloaded else None
    return replace(server, vision=launch.companions.get("projector", server.model).vision, vision_place=place)
