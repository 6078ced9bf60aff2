"""A shape as the constants that attention's kernels are compiled with."""

from collections.abc import Mapping

from gpu_advisor.kernels.attention.shape import CACHE_TYPES, AttentionShape
from gpu_advisor.kernels.sources import assemble

_NUMBERS = ("heads", "kv_heads", "head_size", "value_size", "window", "page")
_SWITCHES = ("causal", "mask", "soft_cap", "sinks", "strided")


def specialised(shape: AttentionShape, numbers: Mapping[str, object], *files: str) -> str:
    """The files are those of kernels/, after the ones that all need."""
    constants = {
        **{name: int(getattr(shape, name)) for name in (*_NUMBERS, *_SWITCHES)},
        "k_type": CACHE_TYPES.index(shape.k_type),
        "v_type": CACHE_TYPES.index(shape.v_type),
        "io_type": shape.io_type.upper(),
        "latent": int(shape.latent > 0),
        **numbers,
    }
    paths = (f"kernels/{name}" for name in ("halves.h", "attention/common.cu", *files))
    return assemble(*paths, defines={name.upper(): value for name, value in constants.items()})
