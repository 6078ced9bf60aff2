"""A model, layer by layer: all that its memory and speed depend on."""

import functools
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt

from gpu_advisor.kernels.formats import FORMATS
from gpu_advisor.kernels.sizes import show_bytes
from gpu_advisor.probes.profile import Basis, Record
from gpu_advisor.rules.memo import remembered

MOST_LAYERS = 1024
PACKED_TYPES = frozenset({"fp8", *(f"int{bits}" for bits in range(1, 9))})
"""The tensor types that safetensors checkpoints have beside ggml's."""

Container = Literal["gguf", "safetensors"]
Dtype = Literal["f32", "f16", "bf16"]

Role = Literal["embedding", "lookup", "output", "mixer", "feed-forward", "expert", "shared-expert", "router", "other"]
"""A lookup is a table of per-layer or n-gram embeddings, of which a token reads a few rows."""
Split = Literal["even", "kv-heads", "copied"]
"""What tensor parallelism does with a tensor: divides it, divides it no further than its KV heads, or repeats it."""

_KINDS: dict[str, tuple[Role, Split]] = {
    r"token_embd|nextn\.embed_tokens": ("embedding", "even"),
    r"per_layer_token_embd": ("lookup", "even"),
    r"output|nextn\.shared_head_head": ("output", "even"),
    r".*norm.*": ("other", "copied"),
    r"ffn_gate_inp.*|exp_probs_b": ("router", "copied"),
    r"ffn_\w+_(ch)?exps": ("expert", "even"),
    r"ffn_\w+_shexp": ("shared-expert", "even"),
    r"ffn_(gate|up|down)": ("feed-forward", "even"),
    r"attn_[kv]": ("mixer", "kv-heads"),
    r"attn_q_a|attn_kv_a_mqa|indexer\..*": ("mixer", "copied"),
    r"(attn_|ssm_|shortconv\.).*": ("mixer", "even"),
    r".*": ("other", "copied"),
}


@functools.cache
def _stem(name: str) -> str:
    return re.sub(r"^blk\.[0-9]+\.|\.(weight|bias|scale|input_scale)$", "", name)


@functools.cache
def _kind(stem: str) -> tuple[Role, Split]:
    return next(kind for pattern, kind in _KINDS.items() if re.fullmatch(pattern, stem, re.DOTALL))


def _known_type(name: str) -> str:
    if name not in FORMATS and name not in PACKED_TYPES:
        raise ValueError(f"{name} is not a tensor type")
    return name


class Tensor(NamedTuple):
    name: str
    """As in a GGUF file, whatever the source. A layer's experts are one tensor, stacked in the last dimension."""
    type: Annotated[str, AfterValidator(_known_type)]
    dims: Annotated[tuple[int, ...], Field(min_length=1)]
    """In ggml's order: the length of a row comes first."""
    bytes: NonNegativeInt
    """With its scales and zero points."""

    @property
    def elements(self) -> int:
        return math.prod(self.dims)

    @property
    def stem(self) -> str:
        """Of blk.3.attn_q.weight, attn_q."""
        return _stem(self.name)

    @property
    def role(self) -> Role:
        return _kind(_stem(self.name))[0]

    @property
    def split(self) -> Split:
        return _kind(_stem(self.name))[1]

    @property
    def is_matrix(self) -> bool:
        """One that quantisation applies to, which routers and convolution kernels are not."""
        weighs = len(self.dims) > 1 and self.name.endswith(".weight")
        return (
            weighs and self.role != "router" and "conv" not in self.stem.rpartition(".")[2] and "norm" not in self.name
        )


def commonest_type(tensors: Iterable[Tensor]) -> str:
    """The type that most of the bytes have."""
    types = Counter[str]()
    for tensor in tensors:
        types[tensor.type] += tensor.bytes
    return types.most_common(1)[0][0]


class Latent(Record):
    """Multi-head latent attention caches one compressed vector a token, and expands it to heads of these sizes."""

    key_size: PositiveInt
    value_size: PositiveInt


class Indexer(Record):
    """Sparse attention scores a second cache of small keys, and attends to the best tokens only."""

    heads: PositiveInt
    key_size: PositiveInt
    top_k: PositiveInt
    compression: PositiveInt = 1
    """Tokens for each key."""


class Attention(Record):
    """The sizes are those of the cache: latent attention has one KV head, whose value is the start of its key."""

    kind: Literal["attention"] = "attention"
    heads: PositiveInt
    kv_heads: PositiveInt
    key_size: PositiveInt
    value_size: PositiveInt
    gated: bool = False
    """The query projection also makes a gate for the output."""
    window: PositiveInt | None = None
    chunked: bool = False
    """The window does not slide: a token sees back to the start of its chunk."""
    ignored_window: PositiveInt | None = None
    """A window that the model has, and that llama.cpp does not apply."""
    shares_cache: bool = False
    """It reads an earlier layer's cache, and has none of its own."""
    latent: Latent | None = None
    indexer: Indexer | None = None
    soft_cap: bool = False
    sinks: bool = False

    @property
    def group(self) -> int:
        """Query heads for each KV head."""
        return max(1, self.heads // self.kv_heads)

    def token_bytes(self, k_type: str, v_type: str) -> int:
        """Of a token in the cache that this layer reads, without the indexer's keys."""
        values = 0 if self.latent else FORMATS[v_type].bytes_for(self.kv_heads * self.value_size)
        return FORMATS[k_type].bytes_for(self.kv_heads * self.key_size) + values


class DeltaNet(Record):
    """A Gated DeltaNet layer keeps a state of fixed size in place of a cache."""

    kind: Literal["delta-net"] = "delta-net"
    key_heads: PositiveInt
    value_heads: PositiveInt
    key_size: PositiveInt
    value_size: PositiveInt
    conv_kernel: PositiveInt

    @property
    def channels(self) -> int:
        """Of Q, K and V together, which the convolution runs over."""
        return 2 * self.key_heads * self.key_size + self.value_heads * self.value_size

    @property
    def matrix_elements(self) -> int:
        return self.value_heads * self.value_size * self.key_size

    @property
    def state_elements(self) -> int:
        return (self.conv_kernel - 1) * self.channels + self.matrix_elements


class Mamba(Record):
    """Mamba-2. Mamba-1 has no heads and no groups, and a short convolution has no state size either."""

    kind: Literal["mamba"] = "mamba"
    inner: PositiveInt
    heads: NonNegativeInt
    groups: NonNegativeInt
    state_size: NonNegativeInt
    conv_kernel: PositiveInt

    @property
    def channels(self) -> int:
        return self.inner + 2 * self.groups * self.state_size

    @property
    def matrix_elements(self) -> int:
        return self.inner * self.state_size

    @property
    def state_elements(self) -> int:
        return (self.conv_kernel - 1) * self.channels + self.matrix_elements


Recurrent = DeltaNet | Mamba
Mixer = Attention | DeltaNet | Mamba


class Experts(Record):
    count: PositiveInt
    used: PositiveInt
    """By each token."""
    width: PositiveInt
    shared_width: NonNegativeInt = 0
    """Of the experts that every token uses, together."""


class Layer(Record):
    mixer: Annotated[Mixer, Field(discriminator="kind")] | None
    """None in a layer that is a feed-forward network alone, and in an architecture that is not understood."""
    feed_forward: NonNegativeInt
    """The dense network's width: 0 where there is none."""
    tensors: tuple[Tensor, ...]
    drafts: bool = False
    """A multi-token-prediction block, which runs only when drafting."""
    experts: Experts | None = None
    lookup_state: NonNegativeInt = 0
    """Elements of history that the convolution over n-gram embeddings keeps for each sequence."""


class Vision(Record):
    """The encoders for images and sound, with their projection into the language model."""

    layers: NonNegativeInt
    width: NonNegativeInt
    heads: NonNegativeInt
    feed_forward: NonNegativeInt
    patches: NonNegativeInt
    """Of one image at the encoder's own resolution; 0 where that follows the image."""
    bytes: NonNegativeInt
    path: str | None = None
    """The projector file, where there is one."""
    projection_sizes: tuple[int, ...] = ()
    """Of that file's tensors outside its encoders' layers. One is the width of the model that it was made for."""
    both_ways: bool = False
    """In the language model, the tokens of an image attend to its later ones too."""


class Checkpoint(Record):
    """How the safetensors of a model are stored, as its config says."""

    dtype: Dtype = "bf16"
    """Of what is not quantised."""
    method: str | None = None
    """The config's quant_method: awq, gptq, fp8, mxfp4, compressed-tensors, modelopt and so on."""
    type: str | None = None
    """Of most quantised matrices: fp8, int4, int8, mxfp4, nvfp4 and so on."""
    bits: PositiveInt | None = None
    group_size: PositiveInt | None = None
    """Weights of a row that share a scale; None for the whole row."""
    block: bool = False
    """A scale covers as many rows as columns."""
    zero_points: bool = False
    activation_bits: PositiveInt | None = None
    algorithm: str | None = None
    """ModelOpt's quant_algo: FP8, NVFP4, MIXED_PRECISION and so on."""
    kv_type: str | None = None
    """The KV type that it names, and has scales for: fp8 or nvfp4."""
    state_dtype: Dtype | None = None
    """Of the recurrent state's matrices, where the config names one."""


class RopeScaling(Record):
    kind: str
    factor: PositiveFloat = 1.0
    original_context: PositiveInt | None = None


class Model(Record):
    """A model's shape, and the sizes of its weights."""

    name: str
    architecture: str
    """llama.cpp's name for it."""
    model_type: str | None = None
    """Hugging Face's name for the language model, where a config was read."""
    origin: Literal["gguf", "folder", "config", "preset", "hub", "ollama"] = "config"
    path: str | None = None
    """What an engine is given to load these very weights: a GGUF file, a folder or a hub id."""
    repository: str | None = None
    """The folder or hub id of the model's own safetensors, whatever weights it is described with."""
    width: PositiveInt
    vocabulary: NonNegativeInt
    trained_context: PositiveInt
    rope_scaling: RopeScaling | None = None
    layers: tuple[Layer, ...] = Field(min_length=1, max_length=MOST_LAYERS)
    embeddings: tuple[Tensor, ...]
    head: tuple[Tensor, ...]
    """The final norm and the output matrix, which may be a second copy of the token embedding."""
    vision: Vision | None = None
    container: Container = "gguf"
    """Whose types and sizes the tensors have."""
    checkpoint: Checkpoint = Field(default_factory=Checkpoint)
    weights: str
    """The weights' type, in words."""
    weights_basis: Basis
    weights_asked: tuple[str, ...] = ()
    """What was given as --weights."""
    not_understood: str | None = None

    @property
    @remembered
    def attention(self) -> Attention | None:
        """The attention shape whose cache is largest at a long context."""
        shapes = {id(layer.mixer): layer.mixer for layer in self.layers if isinstance(layer.mixer, Attention)}
        return max(shapes.values(), key=lambda one: (not one.window, one.token_bytes("f16", "f16")), default=None)

    @property
    @remembered
    def experts(self) -> Experts | None:
        return next((layer.experts for layer in self.layers if layer.experts), None)

    @property
    @remembered
    def is_recurrent(self) -> bool:
        return any(isinstance(layer.mixer, Recurrent) for layer in self.layers)

    @property
    @remembered
    def can_draft(self) -> bool:
        return any(layer.drafts for layer in self.layers)

    @property
    @remembered
    def weights_bytes(self) -> int:
        """Of the language model, as it is stored."""
        return sum(tensor.bytes for tensor in self.tensors())

    @property
    @remembered
    def layers_bytes(self) -> int:
        """At least this much is on the cards, unless weights are offloaded."""
        return sum(tensor.bytes for layer in self.layers if not layer.drafts for tensor in layer.tensors)

    @property
    def is_tied(self) -> bool:
        return any(tensor in self.embeddings for tensor in self.head)

    def tensors(self, *, drafts: bool = True) -> Iterator[Tensor]:
        """Each stored tensor of the language model, once."""
        yield from self.embeddings
        yield from (tensor for layer in self.layers if drafts or not layer.drafts for tensor in layer.tensors)
        yield from (tensor for tensor in self.head if tensor not in self.embeddings)

    def with_tensors(self, change: Callable[[Tensor], Tensor]) -> Self:
        layers = tuple(layer.model_copy(update={"tensors": tuple(map(change, layer.tensors))}) for layer in self.layers)
        ends = {"embeddings": tuple(map(change, self.embeddings)), "head": tuple(map(change, self.head))}
        return self.model_copy(update={"layers": layers, **ends})

    def with_opaque_weights(self, size: int) -> Self:
        """For a model that is not understood: so many bytes, evenly over its layers."""
        share = size // len(self.layers)
        layers = tuple(
            layer.model_copy(update={"tensors": (Tensor(f"blk.{index}.unknown", "i8", (share,), share),)})
            for index, layer in enumerate(self.layers)
        )
        return self.model_copy(update={"layers": layers, "weights": show_bytes(size)})
