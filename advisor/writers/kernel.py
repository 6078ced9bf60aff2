"""A kernel family for one card and shape, as a folder that builds and tests itself without Python."""

import re
from importlib.resources import files

from pydantic_core import to_json

from gpu_advisor.kernels.attention import merge, phases
from gpu_advisor.kernels.attention.prefill.config import SURVEY_THREADS, SURVEY_WORDS, PrefillConfig
from gpu_advisor.kernels.attention.shape import CACHE_TYPES, AttentionShape
from gpu_advisor.kernels.gpu import Gpu
from gpu_advisor.kernels.leapquant import shape as leapquant
from gpu_advisor.kernels.leapquant.shape import DeltaShape
from gpu_advisor.kernels.topk import shape as topk
from gpu_advisor.kernels.topk.shape import TopKShape
from gpu_advisor.probes.profile import Device
from gpu_advisor.writers.templating import render

Shape = AttentionShape | DeltaShape | TopKShape
_SUFFIXES = {"cuda": "cu", "hip": "hip", "opencl": "cl"}
_FAMILIES = {DeltaShape: "leapquant", TopKShape: "topk"}
_STREAMS = {"cuda": "a cudaStream_t", "hip": "a hipStream_t", "opencl": "an in-order cl_command_queue"}


def kernel_files(device: Device, shape: Shape) -> dict[str, bytes]:
    """By path within a plan's folder."""
    card = re.sub("[^a-z0-9]+", "-", device.gpu.name.lower()).strip("-") or "gpu"
    family = shape.phase if isinstance(shape, AttentionShape) else _FAMILIES[type(shape)]
    folder = card if family == "decode" else f"{card}/{family}"
    return {f"kernels/{folder}/{name}": data for name, data in standalone_files(device, shape).items()}


def standalone_files(device: Device, shape: Shape) -> dict[str, bytes]:
    if isinstance(shape, TopKShape):
        return _topk(device.gpu, shape)
    return _attention(device, shape) if isinstance(shape, AttentionShape) else _leapquant(device, shape)


def _attention(device: Device, shape: AttentionShape) -> dict[str, bytes]:
    gpu, tuning = device.gpu, device.tuning(shape)
    timed = tuning.best if tuning and not device.tuning_doubt else None
    config = timed.config if timed else phases.untuned(shape, gpu, device.rate_values)
    checked = next((t for t in (*tuning.splits, *tuning.variants) if t.config == config), None) if tuning else None
    values = {
        "shape": shape,
        "config": config,
        "source": phases.source(shape, config),
        "timed": timed,
        "checked": checked,
        "launch": _attention_launch(gpu, shape, config),
        "types": CACHE_TYPES,
        "tolerance": phases.tolerance(shape, config),
    }
    record = {
        "card": gpu.name,
        "arch": gpu.arch,
        "backend": gpu.backend,
        "shape": shape,
        "config": config,
        "checked_on_card": checked is not None,
        "basis": "measured" if timed else "computed",
        "tuning": tuning,
    }
    made = _folder(shape.phase, gpu, "attention", **values)
    for name in f"{shape.phase}.h", "launch.cpp", "self_test.cpp":
        text = made[name].decode().replace("phase_.h", f"{shape.phase}.h").replace("phase_", f"{shape.phase}_")
        made[name] = text.replace("PHASE_", f"{shape.phase.upper()}_").encode()
    return made | {"tuning.json": to_json(record, indent=2) + b"\n"}


def _attention_launch(gpu: Gpu, shape: AttentionShape, config: phases.Config) -> dict[str, int]:
    split = phases.launches(shape, config).split
    numbers = {
        "groups": split.grid[0],
        "splits": config.splits,
        "threads": split.threads,
        "shared_bytes": split.shared_bytes,
        "shared_percent": gpu.shared_percent(split.unit_bytes),
        "merge_threads": merge.THREADS,
        "merge_lanes": merge.lanes(config.splits),
    }
    if isinstance(config, PrefillConfig):
        survey = {"survey_threads": SURVEY_THREADS, "survey_words": SURVEY_WORDS}
        numbers |= {"groups": config.groups, "rows": config.rows, "keys": config.keys, **survey}
    return numbers


def _topk(gpu: Gpu, shape: TopKShape) -> dict[str, bytes]:
    config = topk.chosen(shape, gpu)
    return _folder("topk", gpu, shape=shape, config=config, most=config.largest(), source=topk.source(config))


def _leapquant(device: Device, shape: DeltaShape) -> dict[str, bytes]:
    found = None if device.tuning_doubt else device.measurement(shape)
    trial = next((one for one in found.windows if one.window == shape.window), None) if found else None
    constants = {"size": leapquant.SIZE, "taps": leapquant.TAPS, "kernels": leapquant.KERNELS}
    return _folder("leapquant", device.gpu, shape=shape, trial=trial, source=leapquant.source(shape), **constants)


def _folder(family: str, gpu: Gpu, templates: str = "", /, **values: object) -> dict[str, bytes]:
    """From the family's own templates, and those that all share."""
    kernel, api = f"{family}.{_SUFFIXES[gpu.backend]}", "opencl" if gpu.backend == "opencl" else "native"
    overlap = int(gpu.backend == "cuda" and gpu.sm >= 90)
    values |= {"family": family, "gpu": gpu, "kernel": kernel, "stream": _STREAMS[gpu.backend], "overlap": overlap}
    own = templates or family
    rendered = {
        kernel: f"{own}/kernel.j2",
        f"{family}.h": f"{own}/{own}.h.j2",
        "Makefile": "standalone/Makefile.j2",
    }
    copied = {
        "launch.cpp": f"{own}/launch.cpp",
        "launch.h": f"standalone/launch_{api}.h",
        "self_test.cpp": f"{own}/self_test.cpp",
        "self_test.h": "standalone/self_test.h",
    }
    return {name: render(path, **values).encode() for name, path in rendered.items()} | {
        name: files("gpu_advisor.templates").joinpath(path).read_bytes() for name, path in copied.items()
    }
