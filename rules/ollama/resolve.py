"""From Ollama's settings to the llama-server that it starts for a model (server/sched.go, llm/llama_server.go)."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpu_advisor.kernels.sizes import GIB, MIB
from gpu_advisor.probes.profile import Device, Profile
from gpu_advisor.rules import builds
from gpu_advisor.rules.engine import Listener
from gpu_advisor.rules.launch import Build, EngineBackend, Launch, Word
from gpu_advisor.rules.llama_cpp import LLAMA_CPP, placement
from gpu_advisor.rules.llama_cpp.server import Server as Child
from gpu_advisor.rules.model import Model
from gpu_advisor.rules.ollama.settings import Settings
from gpu_advisor.rules.ollama.versions import RELEASES, Behaviour, behaviour_of

OWN_KV_TYPES = ("f16", "q8_0", "q4_0")
_CONTEXT_BY_MEMORY = ((47 * GIB, 262144), (23 * GIB, 32768), (0, 4096))
_LARGER_BATCHES = ((2048, 32768, 0.60, 2 * GIB), (1024, 4096, 0.75, 768 * MIB))
"""The batch, the cells above which it is tried, the share of free memory that the estimate may take, and its cost."""
_ROOMY_SHARE = 0.8


@dataclass(frozen=True)
class Server:
    settings: Settings
    listener: Listener | None
    behaviour: Behaviour
    context_asked: int | None
    slots_asked: int | None
    left_out: Sequence[Device]
    """Integrated GPUs that it has not been told to use."""
    launch: Launch
    """The child's."""
    child: Child


def backend_of(profile: Profile, launch: Launch, behaviour: Behaviour) -> EngineBackend:
    """An AMD card that the ROCm runner has no code for is left to Vulkan."""
    if (backend := builds.backend_of(launch.build, profile)) != "rocm" or launch.build.backend:
        return backend
    targets = launch.build.targets or behaviour.rocm.split()
    listed = any(device.gpu.arch in targets for device in profile.devices if not device.gpu.sm)
    return "rocm" if listed or "HSA_OVERRIDE_GFX_VERSION" in launch.env else "vulkan"


def resolve(model: Model, profile: Profile, launch: Launch) -> Server:
    settings, behaviour = Settings(launch), behaviour_of(RELEASES.find(launch.build.version))
    backend = backend_of(profile, launch, behaviour)
    visible = builds.reachable(profile, backend, launch.environment)
    vulkan = settings.switch("OLLAMA_VULKAN")
    if backend == "vulkan" and (behaviour.vulkan is None or not (behaviour.vulkan if vulkan is None else vulkan)):
        visible = []
    left_out = [device for device in visible if not _is_admitted(device, backend, settings, behaviour)]
    usable = placement.discrete([device for device in visible if device not in left_out])

    asked = settings.number("num_ctx") or settings.number("OLLAMA_CONTEXT_LENGTH") or None
    context = min(asked or behaviour.context or _context_for(usable, settings), model.trained_context)
    slots_asked = settings.number("OLLAMA_NUM_PARALLEL") or None
    all_fit = _estimate(model, context * behaviour.most_slots) <= _ROOMY_SHARE * _free(usable)
    slots = slots_asked or (behaviour.most_slots if all_fit else 1)
    slots = 1 if model.architecture in behaviour.one_slot.split() else slots

    estimate = _estimate(model, context * slots)
    devices = _chosen(usable, estimate, settings)
    flash = _flash(model, devices, settings, behaviour)
    batch = settings.number("num_batch") or (
        512 if behaviour.own_runner else _batch(context * slots, estimate, devices, flash)
    )
    names = ",".join(f"{placement.DEVICE_PREFIX[backend]}{visible.index(device)}" for device in devices)
    kv_type = _kv_type(settings, behaviour, flash)
    flags: list[tuple[str, object, tuple[str, ...]]] = [
        ("--model", model.path or model.name, ()),
        ("--ctx-size", min(context * slots, 2**31 - 1), ("num_ctx", "OLLAMA_CONTEXT_LENGTH")),
        ("--parallel", min(slots, 2**31 - 1), ("OLLAMA_NUM_PARALLEL",)),
        ("--cache-type-k", kv_type, ("OLLAMA_KV_CACHE_TYPE",)),
        ("--cache-type-v", kv_type, ("OLLAMA_KV_CACHE_TYPE",)),
        ("--flash-attn", flash, ("OLLAMA_FLASH_ATTENTION",)),
        ("--batch-size", batch, ("num_batch",)),
        ("--ubatch-size", batch, ("num_batch",)),
        ("--gpu-layers", settings.number("num_gpu"), ("num_gpu",)),
        ("--device", names or "none", ("main_gpu",)),
        ("--mmproj", model.vision and model.vision.path, ()),
    ]
    if (drafted := settings.number("draft_num_predict")) and model.can_draft and not behaviour.own_runner:
        flags += [("--spec-type", "draft-mtp", ()), ("--spec-draft-n-max", drafted, ("draft_num_predict",))]
    words = [
        Word(str(text), settings.span(*sources))
        for flag, value, sources in flags
        if value is not None
        for text in (flag, value)
    ]
    env = {name: word for name, word in launch.env.items() if not (behaviour.own_runner and "LLAMA_ARG_" in name)}
    child = Launch(
        "llama.cpp",
        (Word("llama-server"), *words),
        env,
        Build(version=behaviour.build, backend=backend),
        enclosure=launch.enclosure,
    )
    child = replace(child, companions={"projector": model}) if model.vision and model.vision.path else child
    return Server(
        settings,
        _listener(launch),
        behaviour,
        asked,
        slots_asked,
        left_out,
        child,
        LLAMA_CPP.resolve(model, profile, child),
    )


def _listener(launch: Launch) -> Listener | None:
    """It answers before any model is loaded."""
    if launch.program == "ollama run":
        return None
    host = port = launch.env.get("OLLAMA_HOST", Word(""))
    if host.known:
        scheme, _, rest = Settings(launch).text("OLLAMA_HOST").rpartition("://")
        address = rest.partition("/")[0]
        both = re.fullmatch(r"(\[.*\]|[^:]*):([^:]*)", address)
        name, number = both.groups() if both else (address or "127.0.0.1", "")
        number = number if re.fullmatch("[0-9]{1,5}", number) else {"http": "80", "https": "443"}.get(scheme, "11434")
        host, port = host._replace(text=name), port._replace(text=number)
    return Listener(host, port, keyed=False, key_setting=None, host_setting="OLLAMA_HOST", warm_up_s=None)


def _is_admitted(device: Device, backend: EngineBackend, settings: Settings, behaviour: Behaviour) -> bool:
    if not device.gpu.integrated or behaviour.integrated is None:
        return True
    unasked = backend == "cuda" or (backend == "rocm" and device.gpu.arch in behaviour.integrated.split())
    return unasked if (asked := settings.switch("OLLAMA_IGPU_ENABLE")) is None else asked


def _free(devices: Sequence[Device]) -> int:
    return sum(device.vram.free_bytes for device in devices)


def _context_for(devices: Sequence[Device], settings: Settings) -> int:
    overhead = settings.number("OLLAMA_GPU_OVERHEAD") or 0
    total = sum(max(0, device.vram.total_bytes - device.vram.reserved_bytes - overhead) for device in devices)
    return next(context for least, context in _CONTEXT_BY_MEMORY if total >= least)


def _estimate(model: Model, cells: int) -> int:
    """Ollama's own: the file, and an f16 cache in every layer, blind to windows, recurrent layers and head sizes."""
    shape = model.attention
    row = shape.kv_heads * (model.width // shape.heads) if shape else 0
    return model.weights_bytes + 4 * len(model.layers) * row * cells


def _chosen(devices: list[Device], estimate: int, settings: Settings) -> list[Device]:
    if (main := settings.number("main_gpu")) is not None and main < len(devices):
        return [devices[main]]
    roomiest = sorted(devices, key=lambda device: -device.vram.free_bytes)[:1]
    alone = estimate <= _ROOMY_SHARE * _free(roomiest) and not settings.switch("OLLAMA_SCHED_SPREAD")
    return roomiest if alone else devices


def _flash(model: Model, devices: Sequence[Device], settings: Settings, behaviour: Behaviour) -> str:
    asked = settings.switch("OLLAMA_FLASH_ATTENTION")
    if asked is not None:
        return "on" if asked else "off"
    if behaviour.flash is not None:
        return "on" if model.architecture in behaviour.flash.split() else "off"
    return "off" if any(0 < device.gpu.sm < 60 or device.gpu.sm == 72 for device in devices) else "auto"


def _kv_type(settings: Settings, behaviour: Behaviour, flash: str) -> str | None:
    """Its own runners fall back to f16 where llama-server refuses."""
    asked = settings.text("OLLAMA_KV_CACHE_TYPE").lower()
    return None if behaviour.own_runner and (flash == "off" or asked not in OWN_KV_TYPES) else asked or None


def _batch(cells: int, estimate: int, devices: Sequence[Device], flash: str) -> int:
    if flash == "off" and any(device.gpu.sm for device in devices):
        return 256 if cells > 4096 and any(device.vram.free_bytes <= 8 * GIB for device in devices) else 512
    free = _free(devices)
    for batch, above, share, cost in _LARGER_BATCHES:
        if cells > above and (not free or estimate <= min(share * free, _ROOMY_SHARE * free - cost)):
            return batch
    return 512
