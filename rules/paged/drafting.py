"""What drafts a speculative server's tokens."""

from typing import NamedTuple

from gpu_advisor.rules.launch import Word
from gpu_advisor.rules.model import Attention
from gpu_advisor.rules.paged import shards
from gpu_advisor.rules.paged.parallel import Parallel
from gpu_advisor.rules.paged.settings import Settings
from gpu_advisor.rules.paged.shards import Census, Stage, Storage
from gpu_advisor.rules.proposals import Remedy, flag, remedy

KEYS = ("speculative-config", "spec-method", "spec-tokens", "speculative-algorithm")
"""The flags of either engine that turn speculation on."""


def turned_off(settings: Settings) -> Remedy:
    return remedy(*(flag(f"--{key}", None) for key in KEYS if key in settings.given), gives_up="speculative decoding")


class Drafts(NamedTuple):
    stage: Stage | None = None
    uncounted: tuple[Word, ...] = ()

    @property
    def shapes(self) -> list[Attention]:
        layers = self.stage.layers if self.stage else ()
        return [layer.mixer for layer, _ in layers if isinstance(layer.mixer, Attention)]


def drafts(of: Census, settings: Settings, parallel: Parallel, storage: Storage, *, own: bool, named: bool) -> Drafts:
    """A model that the launch names, or else the model's own MTP block."""
    if not named:
        return Drafts(shards.own_drafter(of, parallel, storage) if own else None)
    if (draft := settings.launch.companions.get("draft")) and not draft.not_understood:
        return Drafts(shards.stages(shards.census(draft), Parallel(parallel.tensor), storage)[0])
    span = settings.span("speculative-config", "spec-model", "speculative-draft-model-path")
    return Drafts(uncounted=(Word("the draft model", span),))
