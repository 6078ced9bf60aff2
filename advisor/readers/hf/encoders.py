"""The size of the image and sound encoders that a config describes, to within a few percent."""

from gpu_advisor.readers.fields import Fields
from gpu_advisor.readers.hf.families import Encoder
from gpu_advisor.rules.model import Vision

_CONFORMER_MATRICES = 24
"""A sound encoder's layer, in squares of its width: two networks of 8, attention of 5 and a convolution of 3."""


def vision_of(config: Fields, encoder: Encoder, model_width: int, *, both_ways: bool) -> Vision | None:
    """In 16 bits."""
    fields, audio = config.section("vision_config"), config.section("audio_config")
    if not fields.values:
        return None
    layers = fields.optional(("depth", "num_hidden_layers", "vt_num_hidden_layers"))
    width = fields.optional(("embed_dim", "vt_hidden_size", "hidden_size"))
    inner = fields.count((encoder.inner, "vt_intermediate_size"), 4 * width, least=0)
    patch = fields.count("patch_size", 14)
    patches = (fields.optional("image_size") // patch) ** 2
    positions = fields.optional("num_position_embeddings") or 2 * fields.optional("position_embedding_size") or patches
    merged = width * fields.count("spatial_merge_size", encoder.merge) ** 2
    projector = merged * (model_width + (merged if merged > width else 0))
    parameters = (
        layers * width * (4 * width + (3 if encoder.gated else 2) * inner)
        + width * (3 * fields.count("temporal_patch_size", 1) * patch**2 + positions)
        + projector * (1 + len(fields.items("deepstack_visual_indexes")))
        + audio.optional("num_hidden_layers") * _CONFORMER_MATRICES * audio.optional("hidden_size") ** 2
    )
    heads = fields.optional(("num_heads", "num_attention_heads", "vt_num_attention_heads"))
    return Vision(
        layers=layers,
        width=width,
        heads=heads,
        feed_forward=inner,
        patches=patches,
        bytes=2 * parameters,
        both_ways=both_ways,
    )
