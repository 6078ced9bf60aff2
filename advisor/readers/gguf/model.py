"""A Model from a GGUF header, as llama.cpp would load it."""

import re
from collections import defaultdict
from collections.abc import Iterable

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.readers.fields import LARGEST, Fields, printable
from gpu_advisor.readers.gguf.families import FAMILIES, Family
from gpu_advisor.readers.gguf.header import Header
from gpu_advisor.rules.model import (
    MOST_LAYERS,
    Attention,
    DeltaNet,
    Experts,
    Indexer,
    Latent,
    Layer,
    Mamba,
    Mixer,
    Model,
    Recurrent,
    RopeScaling,
    Tensor,
    Vision,
    commonest_type,
)

_ENCODER = re.compile(r"(v|a|mm)\.")
_WITH_THE_FIRST_LAYER = ("rope_", "per_layer_model_proj", "per_layer_proj_norm")


def model_of(header: Header, path: str, name: str) -> Model:
    """`name` serves where the file gives none."""
    architecture = printable(header.metadata.get("general.architecture", ""))
    if architecture == "clip" or header.metadata.get("general.type") == "adapter":
        raise AdvisorError(f"{path} is a projector or an adapter: give the language model's own file")
    if not architecture or not header.tensors:
        raise AdvisorError(f"{path} has no architecture or no tensors, so it is not a model that can be served")
    fields, family = Fields(header.metadata, path, f"{architecture}."), FAMILIES.get(architecture)
    by_layer = _by_layer(tensor for tensor in header.tensors if not _ENCODER.match(tensor.name))
    embeddings = [tensor for tensor in by_layer[None] if "embd" in tensor.name and "norm" not in tensor.name]
    head = [tensor for tensor in by_layer[None] if tensor not in embeddings]
    tokens = next((tensor for tensor in embeddings if tensor.name == "token_embd.weight"), None)
    if tokens and not any(tensor.name == "output.weight" for tensor in head):
        head.append(tokens)

    if not family:
        count = fields.if_sound("block_count", 1, most=MOST_LAYERS)
        layers = [Layer(mixer=None, feed_forward=0, tensors=tuple(by_layer[index])) for index in range(count)]
        width, context = fields.if_sound("embedding_length", 1), fields.if_sound("context_length", LARGEST)
    elif not tokens:
        raise AdvisorError(f"{path} has no token embedding, so it is not a language model that can be served")
    else:
        layers = _Layers(fields, family).read(by_layer)
        width, context = fields.count("embedding_length"), fields.count("context_length")
    encoder = [tensor for tensor in header.tensors if _ENCODER.match(tensor.name)]
    return Model(
        name=printable(header.metadata.get("general.name") or name),
        architecture=architecture,
        origin="gguf",
        path=path,
        width=width,
        vocabulary=tokens.dims[-1] if tokens else 0,
        trained_context=context,
        rope_scaling=_rope_scaling(fields),
        layers=tuple(layers),
        embeddings=tuple(embeddings),
        head=tuple(head),
        vision=_vision(Fields(header.metadata, path, f"{architecture}.vision."), encoder, None) if encoder else None,
        weights=commonest_type(header.tensors),
        weights_basis="measured",
        not_understood=None if family else f"gpu-advisor does not know the {architecture} architecture",
    )


def projector_of(header: Header, path: str) -> Vision:
    if header.metadata.get("general.architecture") != "clip":
        raise AdvisorError(f"{path} is not a projector: those are usually named mmproj-*.gguf")
    vision = _vision(Fields(header.metadata, path, "clip.vision."), header.tensors, path)
    sizes = {size for tensor in header.tensors if ".blk." not in tensor.name for size in tensor.dims}
    return vision.model_copy(update={"projection_sizes": tuple(sorted(sizes))})


def _vision(fields: Fields, tensors: Iterable[Tensor], path: str | None) -> Vision:
    return Vision(
        layers=fields.optional("block_count"),
        width=fields.optional("embedding_length"),
        heads=fields.optional("attention.head_count"),
        feed_forward=fields.optional("feed_forward_length"),
        patches=(fields.optional("image_size") // fields.if_sound("patch_size", LARGEST)) ** 2,
        bytes=sum(tensor.bytes for tensor in tensors),
        path=path,
    )


def _by_layer(tensors: Iterable[Tensor]) -> dict[int | None, list[Tensor]]:
    layers: dict[int | None, list[Tensor]] = defaultdict(list)
    for tensor in tensors:
        block = re.match(r"blk\.([0-9]{1,4})\.", tensor.name)
        layers[int(block[1]) if block else 0 if tensor.name.startswith(_WITH_THE_FIRST_LAYER) else None].append(tensor)
    return layers


def _rope_scaling(fields: Fields) -> RopeScaling | None:
    if (kind := fields.text("rope.scaling.type")) in ("", "none"):
        return None
    original = fields.if_sound("rope.scaling.original_context_length", 0)
    return RopeScaling(kind=kind, factor=fields.factor("rope.scaling.factor"), original_context=original or None)


class _Layers:
    """A layer's tensors say what kind it is, and the metadata gives its sizes."""

    def __init__(self, fields: Fields, family: Family) -> None:
        self._fields, self._family = fields, family
        self._count = fields.count("block_count", most=MOST_LAYERS)
        self._trunk = self._count - fields.optional("nextn_predict_layers", most=self._count - 1)
        self._mixers: dict[Mixer | None, Mixer | None] = {}

    def read(self, by_layer: dict[int | None, list[Tensor]]) -> list[Layer]:
        return [self._layer(index, by_layer[index]) for index in range(self._count)]

    def _layer(self, index: int, tensors: list[Tensor]) -> Layer:
        fields = self._fields
        dims = {tensor.stem: tensor.dims for tensor in tensors if tensor.name.endswith(".weight") and all(tensor.dims)}
        mixer = self._mixer(index, dims)
        experts = None
        if stack := dims.get("ffn_down_exps"):
            experts = Experts(
                count=stack[-1],
                used=fields.count("expert_used_count", layer=index, most=stack[-1]),
                width=stack[0],
                shared_width=dims.get("ffn_down_shexp", (0,))[0],
            )
        taps, *channels = dims.get("ple_conv1d", (1,))
        return Layer(
            mixer=self._mixers.setdefault(mixer, mixer),
            feed_forward=dims.get("ffn_down", (0,))[0],
            experts=experts,
            tensors=tuple(tensors),
            drafts=index >= self._trunk,
            lookup_state=(taps - 1) * fields.optional("ple.ngram_size") * sum(channels),
        )

    def _mixer(self, index: int, dims: dict[str, tuple[int, ...]]) -> Mixer | None:
        if self._family.recurrent and dims.keys() & {"ssm_conv1d", "ssm_conv1d_q", "shortconv.conv"}:
            return self._recurrent()
        has_keys = self._fields.count("attention.head_count_kv", 1, layer=index, least=0)
        if has_keys and dims.keys() & {"attn_output", "attn_out"}:
            return self._attention(index, dims)
        return None

    def _recurrent(self) -> Recurrent:
        fields = self._fields
        if self._family.recurrent == "short-convolution":
            inner, kernel = fields.count("embedding_length"), fields.count("shortconv.l_cache")
            return Mamba(inner=inner, heads=0, groups=0, state_size=0, conv_kernel=kernel)
        kernel = fields.count("ssm.conv_kernel")
        if self._family.recurrent == "kimi-delta":
            heads, size = fields.count("attention.head_count"), fields.count("kda.head_dim")
            return DeltaNet(key_heads=heads, value_heads=heads, key_size=size, value_size=size, conv_kernel=kernel)
        size = fields.count("ssm.state_size")
        if self._family.recurrent == "delta-net":
            return DeltaNet(
                key_heads=fields.count("ssm.group_count"),
                value_heads=fields.count("ssm.inner_size", least=size) // size,
                key_size=size,
                value_size=size,
                conv_kernel=kernel,
            )
        groups = fields.optional("ssm.group_count")
        heads = fields.count("ssm.time_step_rank") if groups else 0
        return Mamba(
            inner=fields.count("ssm.inner_size"), heads=heads, groups=groups, state_size=size, conv_kernel=kernel
        )

    def _attention(self, index: int, dims: dict[str, tuple[int, ...]]) -> Attention:
        fields, family, window = self._fields, self._family, self._window(index)
        heads = fields.count("attention.head_count", layer=index)

        def size(key: str) -> int:
            keys = (f"attention.{key}_swa", f"attention.{key}") if window else f"attention.{key}"
            return fields.count(keys, fields.count("embedding_length") // heads)

        latent = None
        if fields.optional("attention.key_length_mla") and fields.optional("attention.value_length_mla"):
            latent = Latent(key_size=size("key_length_mla"), value_size=size("value_length_mla"))
        caching = family.caching_layers or self._count - fields.optional("attention.shared_kv_layers")
        return Attention(
            heads=heads,
            kv_heads=fields.count("attention.head_count_kv", heads, layer=index, most=heads),
            key_size=size("key_length"),
            value_size=size("value_length"),
            gated=family.gated,
            window=window,
            chunked=bool(window and family.windows and family.windows.chunked),
            shares_cache=index >= caching,
            latent=latent,
            indexer=self._indexer(index) if "indexer.k_norm" in dims else None,
            soft_cap=family.soft_cap,
            sinks="attn_sinks" in dims,
        )

    def _indexer(self, index: int) -> Indexer | None:
        fields = self._fields
        if index < self._trunk and not fields.count("attention.indexer.types", 1, layer=index, least=0):
            return None
        return Indexer(
            heads=fields.count("attention.indexer.head_count"),
            key_size=fields.count("attention.indexer.key_length"),
            top_k=fields.count("attention.indexer.top_k"),
            compression=fields.optional("attention.compress_ratios", layer=index) or 1,
        )

    def _window(self, index: int) -> int | None:
        fields, windows = self._fields, self._family.windows
        if not windows or windows.only_with_layers not in (None, self._trunk):
            return None
        if pattern := fields.items("attention.sliding_window_pattern"):
            slides = index < len(pattern) and bool(pattern[index])
        else:
            period = fields.count("attention.sliding_window_pattern", windows.period, least=0)
            slides = index < self._trunk and (not period or (index + (not windows.full_first)) % period != 0)
        size = fields.count("attention.sliding_window", windows.default, least=0)
        return windows.fixed or size if slides and size else None
