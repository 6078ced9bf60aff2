"""A Model from a Hugging Face config, with the weights of the checkpoint that it belongs to."""

from collections.abc import Mapping

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.readers.fields import LARGEST, Fields, NotUnderstood, printable
from gpu_advisor.readers.hf import checkpoint
from gpu_advisor.readers.hf.encoders import vision_of
from gpu_advisor.readers.hf.families import ENCODERS, FAMILIES, WITH_EXPERTS
from gpu_advisor.readers.hf.layers import Layers
from gpu_advisor.readers.hf.tensors import weight
from gpu_advisor.rules.model import MOST_LAYERS, Layer, Model, RopeScaling

_CONTEXT = ("max_position_embeddings", "n_positions", "seq_length", "max_seq_len")


def model_of(config: object, name: str, source: object, *, sized_elsewhere: bool = False) -> Model:
    """`sized_elsewhere`: the files' headers are at hand, so that an unknown quantisation does not matter."""
    if not isinstance(config, Mapping) or not config.keys() & {"model_type", "architectures"}:
        raise AdvisorError(f"{source} is not a model's config.json: it has no model_type, in small letters")
    outer = Fields(config, source)
    text = outer.section(("text_config", "llm_config")).values
    fields = Fields({**config, **{key: value for key, value in text.items() if value is not None}}, source)
    try:
        if text and outer.text("model_type") not in ENCODERS:
            raise NotUnderstood(_unknown(outer))
        model = _understood(fields, outer, printable(name))
    except NotUnderstood as reason:
        return _outline(fields, printable(name), str(reason))
    try:
        return checkpoint.as_published(model, fields)
    except NotUnderstood as reason:
        if sized_elsewhere:
            return checkpoint.stored_as(model, checkpoint.declared(fields))
        return _outline(fields, printable(name), f"{reason}, without the safetensors files")


def _unknown(fields: Fields) -> str:
    name = fields.text("model_type") or printable(", ".join(map(str, fields.items("architectures"))))
    return f"gpu-advisor does not know the {name} architecture"


def _understood(given: Fields, outer: Fields, name: str) -> Model:
    if not (family := FAMILIES.get(given.text("model_type"))):
        raise NotUnderstood(_unknown(given))
    fields = Fields({**family.defaults, **given.values}, given.source)
    width, vocabulary = fields.count("hidden_size"), fields.count("vocab_size")
    described = Layers(fields, family)
    layers = described.read()
    tokens = weight("token_embd", width, vocabulary)
    embeddings = [tokens, *described.tensors.lookups(described.count)[0]]
    head = [tokens if fields.get("tie_word_embeddings") else weight("output", width, vocabulary)]
    if drafted := fields.optional("draft_vocab_size"):  # EAGLE-3 reads three of its target's layers, and its embedding
        embeddings, head = [], [weight("fc", 3 * width, width), weight("output", width, drafted)]
    sparse = any(layer.experts for layer in layers)
    encoder, both_ways = ENCODERS.get(outer.text("model_type")), fields.get("use_bidirectional_attention") == "vision"
    return Model(
        name=name,
        architecture=WITH_EXPERTS.get(family.architecture, family.architecture) if sparse else family.architecture,
        model_type=fields.text("model_type"),
        width=width,
        vocabulary=vocabulary,
        trained_context=fields.count(_CONTEXT),
        rope_scaling=_rope_scaling(fields),
        layers=tuple(layers),
        embeddings=tuple(embeddings),
        head=(*described.tensors.final_norm(), *head),
        vision=vision_of(outer, encoder, width, both_ways=both_ways) if encoder else None,
        container="safetensors",
        weights="f16",
        weights_basis="computed",
    )


def _outline(fields: Fields, name: str, reason: str) -> Model:
    """The little that can be said of a model that is not understood."""
    depth = fields.if_sound(("num_hidden_layers", "n_layer", "num_layers"), 1, most=MOST_LAYERS)
    return Model(
        name=name,
        architecture=fields.text("model_type") or "unknown",
        model_type=fields.text("model_type") or None,
        width=fields.if_sound(("hidden_size", "n_embd", "d_model"), 1),
        vocabulary=fields.if_sound("vocab_size", 0),
        trained_context=fields.if_sound(_CONTEXT, LARGEST),
        rope_scaling=_rope_scaling(fields),
        layers=(Layer(mixer=None, feed_forward=0, tensors=()),) * depth,
        embeddings=(),
        head=(),
        container="safetensors",
        checkpoint=checkpoint.declared(fields),
        weights="weights of unknown size",
        weights_basis="computed",
        not_understood=reason,
    )


def _rope_scaling(fields: Fields) -> RopeScaling | None:
    rope = fields.section(("rope_scaling", "rope_parameters"))
    rope = rope.section("full_attention") if rope.get("full_attention") else rope
    if (kind := rope.text(("rope_type", "type"))) in ("", "default", "mrope", "proportional"):
        return None
    key = "original_max_position_embeddings"
    original = rope.if_sound(key, fields.if_sound(key, 0))
    return RopeScaling(kind=kind, factor=rope.factor("factor"), original_context=original or None)
