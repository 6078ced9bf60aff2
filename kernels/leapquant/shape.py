"""The problem that the LeapQuant kernels are specialised for, and their sources."""

from dataclasses import dataclass
from typing import NamedTuple

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.kernels.leapquant.layout import BlobLayout
from gpu_advisor.kernels.sizes import ceil_div, round_up
from gpu_advisor.kernels.sources import assemble

SIZE, TAPS = 128, 4
FOLD_THREADS = 256
WINDOWS, RANKS = (8, 16, 32, 64), (4, 8)
MOST_DRAFTS, MOST_REQUESTS = 7, 65535
STATE_BYTES = 4 * SIZE * SIZE


@dataclass(frozen=True)
class DeltaShape:
    """One card's share of a Gated DeltaNet layer, whose heads are of 128."""

    key_heads: int
    heads: int
    drafts: int = 0
    """The most tokens in a request's step, less one."""
    batch: int = 1
    """Requests, to time it for. The kernels take any number."""
    window: int = 32
    rank: int = 4
    io_type: str = "f16"

    def __post_init__(self) -> None:
        if min(self.key_heads, self.heads) < 1 or self.heads % self.key_heads or self.heads > 1024:
            raise AdvisorError(f"{self.key_heads} key heads do not divide {self.heads} value heads, up to 1,024")
        limits = {
            "a window": (self.window, WINDOWS[0], WINDOWS[-1]),
            "drafts": (self.drafts, 0, MOST_DRAFTS),
            "a batch": (self.batch, 1, MOST_REQUESTS),
        }
        for name, (value, least, most) in limits.items():
            if not least <= value <= most:
                raise AdvisorError(f"the LeapQuant kernels take {name} from {least} to {most:,}, not {value}")
        if self.rank not in RANKS or self.io_type not in ("f16", "bf16"):
            raise AdvisorError("the LeapQuant kernels take a rank of 4 or 8, and activations in f16 or bf16")

    def __str__(self) -> str:
        tokens = f"{self.batch} x {self.tokens} token{'s' * (self.tokens > 1)}"
        return f"{self.heads}/{self.key_heads} heads, {tokens}, window {self.window}, rank {self.rank}, {self.io_type}"

    @property
    def tokens(self) -> int:
        return 1 + self.drafts

    @property
    def layout(self) -> BlobLayout:
        return BlobLayout(self.window, self.drafts, self.rank)

    @property
    def channels(self) -> int:
        return (2 * self.key_heads + self.heads) * SIZE

    @property
    def history_bytes(self) -> int:
        """Of the convolution's state, which starts a page."""
        return 2 * (TAPS - 1 + self.drafts) * self.channels

    @property
    def page_bytes(self) -> int:
        """Before any padding."""
        return self.history_bytes + self.heads * self.layout.bytes


class Signature(NamedTuple):
    files: tuple[str, ...]
    threads: int
    layout: str
    """A letter for each argument after the pool's three, as `struct` spells them."""
    groups: int = 1
    """Work-groups for each head."""


_TOKENS, _LAYER = "QQQQQiiiii", "QQQQ"
_STEP = ("delta.cu", "share.cu", "portable.cu", "tensor_core.cu", "step.cu")
KERNELS = {
    "delta_step": Signature(("delta.cu", "exact.cu"), SIZE, f"QQQ{_TOKENS}{_LAYER}", groups=4),
    "leapquant_step": Signature(_STEP, SIZE, f"QQ{_TOKENS}{_LAYER}"),
    "leapquant_fused": Signature((*_STEP, "fused.cu"), SIZE, f"QQQQQiiQQfiQ{_LAYER}"),
    "leapquant_normalize": Signature(("fold.cu",), FOLD_THREADS, "QQQii"),
    "leapquant_materialize": Signature(("fold.cu",), FOLD_THREADS, "QQQ"),
    "leapquant_store": Signature(("fold.cu",), FOLD_THREADS, "QQQ"),
    "leapquant_copy": Signature(("copy.cu",), SIZE, "QQQQi"),
}


def source(shape: DeltaShape, *kernels: str) -> str:
    """Of those kernels, or else of all."""
    layout = shape.layout
    numbers = {name: getattr(shape, name) for name in ("key_heads", "heads", "tokens", "window", "rank")}
    numbers |= {
        "io_type": shape.io_type.upper(),
        "records": layout.records,
        "blob_bytes": layout.bytes,
        **layout.offsets,
    }
    files = dict.fromkeys(f"kernels/leapquant/{file}" for name in kernels or KERNELS for file in KERNELS[name].files)
    defines = {name.upper(): value for name, value in numbers.items()}
    return assemble("kernels/halves.h", "kernels/leapquant/common.cu", *files, defines=defines)


def grid_of(kernel: str, heads: int, requests: int, layers: int, compute_units: int) -> tuple[int, int, int]:
    """Two of normalize's work-groups fit on a compute unit, and a partly empty wave takes as long as a full one."""
    if kernel != "leapquant_normalize":
        return KERNELS[kernel].groups * heads, requests, layers
    blobs = heads * requests * layers
    return min(blobs, round_up(ceil_div(blobs, FOLD_THREADS), 2 * compute_units)), 1, 1
