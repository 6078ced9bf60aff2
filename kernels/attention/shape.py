"""The problem that an attention kernel is specialised for."""

from dataclasses import dataclass

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.kernels.formats import FORMATS

BLOCK_BYTES = {
    kind: 32 if kind == "fp8" else FORMATS[kind].bytes_for(32) for kind in ("f16", "bf16", "fp8", "q8_0", "q4_0")
}
"""Of 32 elements, for each type that the kernels read. fp8 is e4m3."""
CACHE_TYPES = tuple(BLOCK_BYTES)
IO_BYTES = {"f32": 4, "f16": 2, "bf16": 2}
SCALED_TYPES = ("q8_0", "q4_0")
LARGEST_HEAD, LARGEST_BATCH, MOST_QUERIES, MOST_TOKENS = 1024, 65535, 64, 2**30
LARGEST_PREFILL_HEAD, MOST_PREFILL_ELEMENTS = 256, 2**31 - 1


@dataclass(frozen=True)
class AttentionShape:
    heads: int
    kv_heads: int
    head_size: int
    length: int
    """Tokens in each sequence, to tune for. The kernel takes any lengths."""
    k_type: str = "f16"
    v_type: str = "f16"
    queries: int = 1
    """New tokens in each sequence: one, plus any that were drafted."""
    batch: int = 1
    latent: int = 0
    """For MLA: V is the first so many elements of K."""
    causal: bool = True
    window: int = 0
    mask: bool = False
    soft_cap: bool = False
    sinks: bool = False
    page: int = 0
    """Tokens in each page, or 0 for a contiguous cache."""
    strided: bool = False
    """The distances between tokens and between heads are given at launch."""
    io_type: str = "f32"
    """Of Q and the output."""
    prefill: bool = False
    """The queries are a piece of a prompt. Its kernels take any number of them, and this one is to tune for."""

    def __post_init__(self) -> None:
        if min(self.heads, self.kv_heads, self.head_size, self.queries, self.batch) < 1 or self.heads % self.kv_heads:
            raise AdvisorError(f"{self} is no attention shape: counts are positive, and KV heads divide the heads")
        if self.prefill and self.latent:
            raise AdvisorError("the prefill kernels take no latent V: engines expand MLA's heads for a prompt")
        limits = {
            "head size": (self.head_size, LARGEST_PREFILL_HEAD if self.prefill else LARGEST_HEAD),
            "batch": (self.batch, LARGEST_BATCH),
            "number of queries": (self.queries, MOST_TOKENS if self.prefill else MOST_QUERIES),
            "count of Q's elements": (self.rows * self.head_size * self.prefill, MOST_PREFILL_ELEMENTS),
            "length": (self.length, MOST_TOKENS),
            "window": (self.window, MOST_TOKENS),
            "page": (self.page, MOST_TOKENS),
            "latent V": (self.latent, self.head_size),
        }
        for name, (value, most) in limits.items():
            if not 0 <= value <= most:
                raise AdvisorError(f"the {self.phase} kernels take a {name} from 0 to {most:,}, not {value}")
        for kind in (self.k_type, self.v_type):
            if kind not in CACHE_TYPES:
                raise AdvisorError(f"the {self.phase} kernels read {', '.join(CACHE_TYPES)}, not {kind}")
            if self.head_size % (multiple := 32 if kind in SCALED_TYPES else 8):
                cache = f"a {kind}" if kind in SCALED_TYPES else "any"
                raise AdvisorError(f"{cache} cache needs a head size that is a multiple of {multiple}")
        if self.io_type not in IO_BYTES:
            raise AdvisorError(f"the {self.phase} kernels take Q in {', '.join(IO_BYTES)}, not {self.io_type}")
        if self.latent and (self.latent % 32 or self.k_type != self.v_type):
            raise AdvisorError("a latent V is part of K: it has K's type, and is a multiple of 32")

    def __str__(self) -> str:
        size = f"{self.head_size}/{self.latent}" if self.latent else self.head_size
        parts = [
            f"{self.heads}/{self.kv_heads} heads of {size}",
            self.k_type if self.k_type == self.v_type else f"{self.k_type}/{self.v_type}",
            f"{self.batch} x {self.length:,} tokens",
            self.queries > 1 and f"{self.queries:,} queries",
            self.prefill and "prefill",
            self.io_type != "f32" and f"Q in {self.io_type}",
            not self.causal and "not causal",
            self.window and f"window {self.window}",
            self.soft_cap and "soft cap",
            self.page and f"pages of {self.page}",
            *(name for name in ("mask", "sinks", "strided") if getattr(self, name)),
        ]
        return ", ".join(part for part in parts if isinstance(part, str))

    @property
    def phase(self) -> str:
        return "prefill" if self.prefill else "decode"

    @property
    def value_size(self) -> int:
        return self.latent or self.head_size

    @property
    def columns(self) -> int:
        """The queries that read one KV head."""
        return self.heads // self.kv_heads * self.queries

    @property
    def rows(self) -> int:
        """The queries of all heads and sequences."""
        return self.batch * self.queries * self.heads

    @property
    def head_bytes(self) -> tuple[int, ...]:
        """Of one token's K, and of its V unless that is latent."""
        kinds = (self.k_type,) if self.latent else (self.k_type, self.v_type)
        return tuple(self.head_size * BLOCK_BYTES[kind] // 32 for kind in kinds)

    @property
    def seen(self) -> int:
        """The tokens that any query can see."""
        return min(self.length, self.window + self.queries - 1) if self.window else self.length

    @property
    def cache_bytes(self) -> int:
        """What has to be read."""
        return self.batch * self.seen * self.kv_heads * sum(self.head_bytes)

    @property
    def out_bytes(self) -> int:
        return self.rows * self.value_size * IO_BYTES[self.io_type]

    @property
    def operations(self) -> int:
        """In both products, over the pairs of a query and a token that it sees."""

        def pairs_up_to(tokens: int) -> int:
            """If every token were a causal query."""
            nearest = min(max(tokens, 0), self.window or MOST_TOKENS)
            return nearest * (2 * tokens - nearest + 1) // 2

        before = self.length - self.queries
        pairs = pairs_up_to(self.length) - pairs_up_to(before) if self.causal else self.queries * self.seen
        return 2 * self.batch * self.heads * max(pairs, 1) * (self.head_size + self.value_size)
