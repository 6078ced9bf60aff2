"""What a cached token takes."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from gpu_advisor.kernels.formats import FORMATS
from gpu_advisor.rules.model import Attention, Dtype, Recurrent
from gpu_advisor.rules.paged.parallel import Parallel
from gpu_advisor.rules.versions import Version

FP8_COST = (
    "each cached number keeps 3 bits of mantissa, an error of about 2.6%, with scale 1 unless the checkpoint has one"
)
_INDEX_SCALE_GROUP = 128


class KvType(NamedTuple):
    name: str
    family: str
    """Types of one family are read by the same kernels."""
    element_bytes: float
    head_bytes: int = 0
    """Scales and the like, or the whole of a packed latent vector."""
    since: str | None = None

    @property
    def is_plain(self) -> bool:
        return self.family == "plain"


class Kernel(NamedTuple):
    """How one attention shape is served."""

    backend: str
    kind: Literal["tuned", "triton"]
    kv_type: KvType


def plain(dtype: Dtype) -> KvType:
    return KvType(dtype, "plain", FORMATS[dtype].block_bytes)


def token_bytes(shape: Attention, kv_type: KvType, parallel: Parallel) -> int:
    """In one layer, on one rank. A latent cache is whole on every rank."""
    elements = shape.key_size + (0 if shape.latent else shape.value_size)
    return parallel.kv_heads(shape) * (int(elements * kv_type.element_bytes) + kv_type.head_bytes)


def index_bytes(shape: Attention) -> int:
    """The indexer's keys for one token: fp8 with scales beside a latent cache, else in 16 bits."""
    if not (indexer := shape.indexer):
        return 0
    size = indexer.key_size
    return (size + 4 * max(1, size // _INDEX_SCALE_GROUP) if shape.latent else 2 * size) // indexer.compression


def convolution_bytes(mixer: Recurrent, dtype: Dtype, parallel: Parallel, drafted: int = 0) -> int:
    shared = mixer.channels - mixer.inner if mixer.kind == "mamba" and mixer.groups == 1 else 0  # on every rank
    channels = (mixer.channels - shared) // parallel.attention + shared
    return FORMATS[dtype].bytes_for(channels * (mixer.conv_kernel - 1 + drafted))


def matrix_bytes(mixer: Recurrent, dtype: Dtype, parallel: Parallel) -> int:
    return FORMATS[dtype].bytes_for(mixer.matrix_elements // parallel.attention)


def names(types: Mapping[str, KvType], version: Version) -> list[str]:
    """Those that this version's flag takes."""
    return ["auto", *(name for name, kv_type in types.items() if version.within(kv_type.since))]
