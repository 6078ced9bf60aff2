"""Decode attention in the `kernels` commands."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from gpu_advisor.commands.kernel_family import Checked, Family, Timed, read_shape
from gpu_advisor.kernels.attention.shape import CACHE_TYPES, SCALED_TYPES, AttentionShape
from gpu_advisor.writers.terminal import table

if TYPE_CHECKING:
    from gpu_advisor.kernels.runtimes.base import Runtime

_NAMED_SHAPES = {
    "A": "1,32,8,128,4096,1",
    "B": "1,32,8,128,32768,1",
    "C": "1,32,8,128,131072,1",
    "D": "1,24,4,256,75008,1",
    "E": "1,24,4,256,75008,3",
    "F": "32,32,8,128,4096,1",
}
_SWITCHES = {"mask": True, "sinks": True, "soft_cap": True, "strided": True, "non_causal": False}
_FORM = (
    "a letter from A to F, or BATCH,HEADS,KV_HEADS,HEAD_SIZE,TOKENS,QUERIES; then any of "
    "+page=N +window=N +latent=N +mask +sinks +soft-cap +strided +non-causal"
)


def _parse(text: str, types: Sequence[str] | None) -> list[AttentionShape]:
    first, plus, rest = text.partition("+")
    spelt = _NAMED_SHAPES.get(first.strip().upper(), first) + plus + rest
    sizes, features = read_shape(spelt, _FORM, 6, ("page", "window", "latent"), _SWITCHES)
    batch, heads, kv_heads, head_size, length, queries = sizes
    changes: dict[str, Any] = {key.removeprefix("non_"): _SWITCHES.get(key, n) for key, n in features.items()}
    shape = AttentionShape(heads, kv_heads, head_size, length, queries=queries, batch=batch, **changes)
    possible = [kind for kind in CACHE_TYPES if head_size % 32 == 0 or kind not in SCALED_TYPES]
    pairs = (kinds.partition("/") for kinds in types or possible)
    return [replace(shape, k_type=k_type, v_type=v_type or k_type) for k_type, _, v_type in pairs]


def _check(runtime: "Runtime", shape: AttentionShape) -> Checked:
    from gpu_advisor.kernels.attention.check import worst_errors, wrong
    from gpu_advisor.kernels.attention.decode.space import candidates

    configs = candidates(shape, runtime.gpu)
    errors = worst_errors(runtime, shape, configs)
    return Checked(max(errors), not wrong(shape, configs, errors))


def _bench(runtime: "Runtime", cases: Sequence[tuple[str, AttentionShape]], peers: bool) -> Iterator[Timed]:
    from gpu_advisor.kernels.attention.bench import compare, installed_peers

    rivals = installed_peers(runtime.gpu) if peers else {}
    for name, shape in cases:
        result = compare(runtime, shape, rivals)
        rows = [
            [e.name, f"{e.microseconds:,.1f} us", f"spread {e.spread:.1%}", f"{e.share_of_ceiling:.1%} of a pure read"]
            for e in (*result.kernels, *result.peers)
        ]
        title = f"{name}: {shape}; a pure read reaches {result.ceiling_bytes_per_s / 1e9:,.0f} GB/s"
        yield Timed({"name": name, **asdict(result)}, [title, *table(rows, "<><>")])


FAMILY = Family(_FORM, CACHE_TYPES, _parse, _check, _NAMED_SHAPES, _bench, _NAMED_SHAPES)
