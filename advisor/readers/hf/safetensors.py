"""The real size of each tensor, from the headers of a checkpoint's safetensors files."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from pydantic_core import from_json

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.kernels.formats import FORMATS
from gpu_advisor.kernels.sizes import show_bytes
from gpu_advisor.readers.hf.files import LONGEST_HEADER, Files
from gpu_advisor.readers.hf.modules import MODULES, module_of
from gpu_advisor.rules.model import Model, Tensor

_INDEX = "model.safetensors.index.json"
_RUN_OF_SHARD = re.compile(rb':\s*+"([^"]*+)"(?:,[^:]*+:\s*+"\1")*+')
"""A value of the index, with those after it that are the same. Parsing it as JSON takes four times as long."""
_TYPES = {"F32": "f32", "F16": "f16", "BF16": "bf16", "F8_E4M3": "fp8", "F8_E5M2": "fp8"}
_SHARED_WITH_THE_TARGET = ("embed_tokens", "shared_head.head", "lm_head")
"""A drafting block may store its own copies, which engines do not keep."""

Stored = Counter[tuple[str, str]]
"""Bytes by name and dtype. A layer's experts have one name."""


def read_headers(files: Files) -> Stored:
    """Empty where there are no safetensors."""
    if _INDEX in files.sizes:
        listed = {name.decode(errors="replace") for name in _RUN_OF_SHARD.findall(files.start(_INDEX, LONGEST_HEADER))}
        names = sorted(name for name in listed if name.endswith(".safetensors"))
    else:
        names = [name for name in files.sizes if name.endswith(".safetensors") and "/" not in name]
        names = [name for name in names if name.startswith("model")] or names
    missing = [name for name in names if name not in files.sizes]
    if missing and len(missing) < len(names):
        raise AdvisorError(f"{files} lacks {missing[0]!r:.80}: finish the download, or give its config.json alone")
    stored = Stored()
    for part in files.each(lambda name: _read_header(files, name), [] if missing else names):
        stored.update(part)
    return stored


def _read_header(files: Files, name: str) -> dict[tuple[str, str], int]:
    start, end = files.start(name, 8), 0
    stored: dict[tuple[str, str], int] = defaultdict(int)
    if start == b"version ":
        raise AdvisorError(f"{files}/{name} is a Git LFS pointer: run `git lfs pull`, or give the config.json alone")
    length = int.from_bytes(start, "little")
    try:
        header: Any = from_json(files.start(name, 8 + length)[8:] if length <= LONGEST_HEADER else b"")
        header.pop("__metadata__", None)
        for tensor, entry in header.items():
            first, last = entry["data_offsets"]
            layer, experts, rest = tensor.partition(".experts.")
            stored[layer + experts + rest.lstrip("0123456789."), entry["dtype"]] += last - first
            if last > end:
                end = last
        if not all(isinstance(size, int) and size >= 0 for size in (end, *stored.values())):
            raise ValueError
    except (ValueError, TypeError, KeyError, AttributeError):
        raise AdvisorError(f"{files}/{name} is damaged or truncated: it has no safetensors header") from None
    if (short := 8 + length + end - files.sizes[name]) > 0:
        raise AdvisorError(
            f"{files}/{name} is truncated: its last {show_bytes(short)} are missing. Finish the download"
        )
    return stored


def measured(model: Model, stored: Stored) -> Model:
    """The model with the stored sizes. A drafting block that was left out of the files is dropped."""
    trunk = sum(not layer.drafts for layer in model.layers)
    places: dict[int | None, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    for (name, dtype), size in stored.items():
        layer, module = module_of(name, trunk)
        if layer is None or (layer < len(model.layers) and not (layer >= trunk and module in _SHARED_WITH_THE_TARGET)):
            places[layer][module][dtype] += size
    encoder = places[None].pop("encoder", Counter()).total()
    if model.is_tied:
        places[None].pop("lm_head", None)
    elif model.embeddings and not places[None].keys() & MODULES["output"]:
        head = (model.embeddings[0] if tensor.role == "output" else tensor for tensor in model.head)
        model = model.model_copy(update={"head": tuple(head)})
    if not all(places[index] for index in range(trunk)):  # the names are of another scheme
        return model

    ends = [tensor for tensor in model.tensors() if not tensor.name.startswith("blk.")]
    sized = {tensor.name: tensor for tensor in _sized(ends, places[None], model)}
    for index, described in enumerate(model.layers):
        own = [tensor for tensor in described.tensors if tensor.name.startswith("blk.")]
        sized |= {tensor.name: tensor for tensor in _sized(own, places[index], model)}
    resized = model.with_tensors(lambda tensor: sized[tensor.name])
    return resized.model_copy(
        update={
            "layers": tuple(layer for index, layer in enumerate(resized.layers) if places[index]),
            "vision": model.vision.model_copy(update={"bytes": encoder}) if model.vision and encoder else None,
            "weights_basis": "measured",
        }
    )


def _sized(tensors: list[Tensor], modules: dict[str, Counter[str]], model: Model) -> Iterator[Tensor]:
    """A module that holds several tensors is divided among them, and so is all that has no known name."""
    owners: dict[str | None, list[Tensor]] = defaultdict(list)
    for tensor in tensors:
        names = MODULES.get(tensor.stem, ()) if tensor.is_matrix else ()
        owners[next((name for name in names if name in modules), None)].append(tensor)
    rest = sum(dtypes.total() for name, dtypes in modules.items() if name not in owners)
    for name, group in owners.items():
        total, derived = modules[name].total() if name else rest, sum(tensor.bytes for tensor in group)
        for tensor in group:
            kind = _type(modules[name].most_common(1)[0][0], tensor, model) if name else tensor.type
            yield tensor._replace(type=kind, bytes=round(total * tensor.bytes / max(1, derived)))


def _type(dtype: str, derived: Tensor, model: Model) -> str:
    """Integers hold packed weights, of a kind that only the config tells."""
    is_plain = derived.type in FORMATS and not FORMATS[derived.type].quantised
    return _TYPES.get(dtype) or (model.checkpoint.type or "int8" if is_plain else derived.type)
