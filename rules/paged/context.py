"""The longest context that an engine derives from a model's config."""

from typing import Any

from gpu_advisor.rules.launch import Word
from gpu_advisor.rules.model import Model, RopeScaling
from gpu_advisor.rules.paged.settings import Settings, entry

_ROPE_KEYS = ("rope_scaling", "rope_parameters")
_FOLLOWED = frozenset({*_ROPE_KEYS, "rope_theta", "max_position_embeddings", "architectures"})
"""Any other key that a launch overrides may change a size."""


def _overrides(settings: Settings) -> tuple[str, dict[str, Any]]:
    """The engine's flag for them, and the keys of the language model's config that it sets."""
    key = "json-model-override-args" if settings.has("json-model-override-args") else "hf-overrides"
    table, rope = settings.table(key), settings.table("rope-scaling")
    outer = {name: value for name, value in table.items() if name != "text_config"}
    return key, outer | ({"rope_scaling": rope} if rope else {}) | (entry(table, "text_config", dict) or {})


def positions(model: Model, settings: Settings) -> tuple[int, RopeScaling | None]:
    """max_position_embeddings and the RoPE scaling, as a launch overrides them."""
    (_, overrides), scaling = _overrides(settings), model.rope_scaling
    for key in _ROPE_KEYS:
        if rope := entry(overrides, key, dict):
            scaling = RopeScaling(
                kind=entry(rope, "rope_type", str) or entry(rope, "type", str) or "default",
                factor=entry(rope, "factor", float) or 1,
                original_context=entry(rope, "original_max_position_embeddings", int),
            )
    return entry(overrides, "max_position_embeddings", int) or model.trained_context, scaling


def reach(model: Model, settings: Settings) -> int:
    """The positions that RoPE covers, whatever limit the engine sets."""
    most, scaling = positions(model, settings)
    return max(most, int((scaling.original_context or most) * scaling.factor)) if scaling else most


def uncounted(settings: Settings) -> list[Word]:
    key, overrides = _overrides(settings)
    changes_more = overrides.keys() - _FOLLOWED
    return [Word(f"what --{key} changes beside the context", settings.span(key))] if changes_more else []
