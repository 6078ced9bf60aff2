"""The library that puts the attention kernels inside llama.cpp. `templates/drop_in/drop_in.h` says how it works."""

import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from gpu_advisor.kernels.attention import merge
from gpu_advisor.kernels.attention.launch import Launch
from gpu_advisor.kernels.attention.phases import Config, launches
from gpu_advisor.kernels.attention.prefill.config import SURVEY_WORDS, PrefillConfig
from gpu_advisor.kernels.attention.routes import TRIAL_BYTES, WORKSPACE_BYTES
from gpu_advisor.kernels.attention.shape import AttentionShape
from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.kernels.formats import FORMATS
from gpu_advisor.kernels.gpu import Gpu
from gpu_advisor.kernels.runtimes import compiler_for
from gpu_advisor.kernels.sizes import round_up
from gpu_advisor.kernels.sources import assemble
from gpu_advisor.kernels.storage import digest, writing_to
from gpu_advisor.probes.profile import Device
from gpu_advisor.rules.launch import DROP_IN
from gpu_advisor.rules.llama_cpp.drop_in import routes_on, targets
from gpu_advisor.rules.llama_cpp.server import Server
from gpu_advisor.writers.preload import FOLDER
from gpu_advisor.writers.templating import render

_EXTENT_THREADS = 1024
# Linked to nothing, it asks for no version of the C library, and so also loads in an older distribution's image.
_FLAGS = ("-std=gnu11", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-nostdlib", "-fno-stack-protector")


class _Kernel(NamedTuple):
    arch: str
    source: str
    name: str
    threads: int
    shared_bytes: int = 0
    shared_percent: int = 0


class _Card(NamedTuple):
    gpu: Gpu
    workspace_bytes: int
    most_batch: int
    extent: int
    routes: list[tuple[tuple[int, ...], tuple[int, ...]]]
    """The fields of each one's `Shape`, and then of its `Route`."""


def drop_in_files(server: Server) -> dict[str, bytes]:
    """By path within a plan's folder."""
    if sys.platform != "linux":
        raise AdvisorError("the drop-in is a Linux library, and is built there: run --accelerate --out on the server")
    return {f"{FOLDER}/{DROP_IN}": drop_in_library(targets(server))}


def drop_in_library(wanted: Sequence[tuple[Device, Sequence[AttentionShape]]]) -> bytes:
    """For each kind of card, kernels for those shapes at any length and batch up to theirs."""
    kernels: dict[_Kernel, int] = {}
    cards = [_card(device, shapes, kernels) for device, shapes in wanted]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        images = list(pool.map(lambda kernel: compiler_for(kernel.arch)(kernel.source), kernels))
    fixed = [path for path in files("gpu_advisor.templates.drop_in").iterdir() if path.name.endswith((".c", ".h"))]
    sources = {path.name: path.read_bytes() for path in fixed} | {f"{i}.bin": image for i, image in enumerate(images)}
    identity = digest(*sorted(sources.items()), [card.routes for card in cards])
    constants = {"digest": identity, "trial_bytes": TRIAL_BYTES, "survey_words": SURVEY_WORDS}
    table = render("drop_in/table.c.j2", kernels=kernels, cards=cards, **constants)
    return _linked(sources | {"table.c": table.encode()})


def _card(device: Device, shapes: Sequence[AttentionShape], kernels: dict[_Kernel, int]) -> _Card:
    gpu = device.gpu

    def number(at: Launch) -> int:
        sizes = at.threads, at.shared_bytes, gpu.shared_percent(at.unit_bytes)
        return kernels.setdefault(_Kernel(gpu.arch, at.source, at.name, *sizes), len(kernels))

    def row(shape: AttentionShape, config: Config) -> tuple[tuple[int, ...], tuple[int, ...]]:
        each = {at.name.rpartition("_")[2]: at for at in launches(shape, config).each}
        split, merging, survey = (number(each[name]) if name in each else -1 for name in ("split", "merge", "survey"))
        if isinstance(config, PrefillConfig):
            queries, groups, tile = 0, config.groups, (config.rows, config.keys)
        else:
            queries, groups, tile = shape.queries, each["split"].grid[0], (0, 0)
        sizes = shape.heads, shape.kv_heads, shape.head_size, shape.value_size
        types = FORMATS[shape.k_type].ggml_id, FORMATS[shape.v_type].ggml_id
        switches = map(int, (shape.value_size < shape.head_size, shape.soft_cap, shape.sinks, shape.strided))
        served = shape.batch, shape.queries, shape.length
        launch = split, groups, config.splits, merging, merge.lanes(config.splits), survey, *tile
        return (*sizes, *types, *switches, queries), (*served, *launch)

    taken, longest = list(routes_on(device, shapes)), max(shape.length for shape in shapes)
    # A call of several sequences may end each one's queries in a tile that is partly empty.
    needed = max(launches(*route, mask_stride=2 * longest).workspace_bytes for route in taken)
    extent = assemble("kernels/attention/decode/extent.cu", defines={"THREADS": _EXTENT_THREADS})
    return _Card(
        gpu=gpu,
        workspace_bytes=min(round_up(needed, 16), WORKSPACE_BYTES),
        most_batch=max(route.shape.batch for route in taken),
        extent=number(Launch("decode_extent", extent, {}, (1, 1, 1), _EXTENT_THREADS)),
        routes=[row(*route) for route in taken],
    )


def _linked(sources: Mapping[str, bytes]) -> bytes:
    compiler = os.environ.get("CC") or "cc"
    with writing_to("a temporary folder"), tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file, data in sources.items():
            (folder / file).write_bytes(data)
        command = [*shlex.split(compiler), *_FLAGS, *sorted(file for file in sources if file.endswith(".c"))]
        try:
            subprocess.run([*command, "-o", "library"], cwd=folder, capture_output=True, text=True, check=True)
        except OSError as error:
            raise AdvisorError(f"the drop-in needs a C compiler, and {compiler} did not start: install gcc") from error
        except subprocess.CalledProcessError as error:
            raise AdvisorError(f"{compiler} could not build the drop-in:\n{error.stderr}") from error
        return (folder / "library").read_bytes()
