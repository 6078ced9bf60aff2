"""Decode and prefill attention in the `kernels` commands."""

import functools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from gpu_advisor.commands.kernel_family import Checked, Family, Timed, read_shape
from gpu_advisor.kernels.attention.shape import CACHE_TYPES, MOST_QUERIES, SCALED_TYPES, AttentionShape
from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.writers.terminal import table

if TYPE_CHECKING:
    from gpu_advisor.kernels.runtimes.base import Runtime

_DECODE_SHAPES = {
    "A": "1,32,8,128,4096,1",
    "B": "1,32,8,128,32768,1",
    "C": "1,32,8,128,131072,1",
    "D": "1,24,4,256,75008,1",
    "E": "1,24,4,256,75008,3",
    "F": "32,32,8,128,4096,1",
}
_PREFILL_SHAPES = {
    "G": "1,8,8,128,2048,2048+non-causal",
    "H": "1,8,2,128,32768,128+non-causal",
    "I": "1,4,4,128,8192,512+non-causal",
    "J": "1,32,8,128,16384,512",
}
_SWITCHES: dict[str, dict[str, Any]] = {
    **{name: {name: True} for name in ("mask", "sinks", "soft_cap", "strided", "causal")},
    "non_causal": {"causal": False},
    "f32": {"io_type": "f32"},
}
_FORM = (
    "a letter from A to J, or BATCH,HEADS,KV_HEADS,HEAD_SIZE,TOKENS,QUERIES; then any of "
    "+page=N +window=N +latent=N +mask +sinks +soft-cap +strided +causal +non-causal +f32"
)


def _parse(text: str, types: Sequence[str] | None, *, prefill: bool) -> list[AttentionShape]:
    first, plus, rest = text.partition("+")
    spelt = (_DECODE_SHAPES | _PREFILL_SHAPES).get(first.strip().upper(), first) + plus + rest
    sizes, features = read_shape(spelt, _FORM, 6, ("page", "window", "latent"), _SWITCHES)
    batch, heads, kv_heads, head_size, length, queries = sizes
    changes: dict[str, Any] = {}
    for key, number in features.items():
        changes |= _SWITCHES.get(key, {key: number})
    if queries > MOST_QUERIES and not prefill:
        raise AdvisorError(f"the decode kernels take up to {MOST_QUERIES} queries: for more, use --family prefill")
    shape = AttentionShape(heads, kv_heads, head_size, length, queries=queries, batch=batch, prefill=prefill, **changes)
    possible = [kind for kind in CACHE_TYPES if head_size % 32 == 0 or kind not in SCALED_TYPES]

    def typed(kinds: str) -> AttentionShape:
        k_type, _, v_type = kinds.partition("/")
        usual = "f32" if not prefill else "bf16" if k_type == "bf16" else "f16"
        return replace(shape, k_type=k_type, v_type=v_type or k_type, io_type=changes.get("io_type", usual))

    return [*map(typed, types or possible)]


def _check(runtime: "Runtime", shape: AttentionShape) -> Checked:
    from gpu_advisor.kernels.attention.check import worst_errors, wrong
    from gpu_advisor.kernels.attention.phases import candidates

    configs = candidates(shape, runtime.gpu)
    errors = worst_errors(runtime, shape, configs)
    return Checked(max(errors), not wrong(shape, configs, errors))


def _bench(runtime: "Runtime", cases: Sequence[tuple[str, AttentionShape]], peers: bool) -> Iterator[Timed]:
    from gpu_advisor.kernels.attention.bench import compare, installed_peers

    rivals = installed_peers(runtime.gpu) if peers else {}
    for name, shape in cases:
        result = compare(runtime, shape, rivals)
        rows = []
        for entry in *result.kernels, *result.peers:
            pace = f"{entry.share_of_ceiling:.1%} of a pure read"
            pace = f"{entry.operations_per_s / 1e12:,.1f} TFLOP/s" if shape.prefill else pace
            rows.append([entry.name, f"{entry.microseconds:,.1f} us", f"spread {entry.spread:.1%}", pace])
        title = f"{name}: {shape}; a pure read reaches {result.ceiling_bytes_per_s / 1e9:,.0f} GB/s"
        yield Timed({"name": name, **asdict(result)}, [title, *table(rows, "<><>")])


def _family(named: Collection[str], *, prefill: bool) -> Family[AttentionShape]:
    return Family(_FORM, CACHE_TYPES, functools.partial(_parse, prefill=prefill), _check, named, _bench, named)


DECODE, PREFILL = _family(_DECODE_SHAPES, prefill=False), _family(_PREFILL_SHAPES, prefill=True)
