"""Flags that llama.cpp takes, and that then do nothing for this model or beside another flag."""

from collections.abc import Iterator
from typing import NamedTuple

from gpu_advisor.rules.assessment import Severity
from gpu_advisor.rules.engine import Case, Checks, Problem
from gpu_advisor.rules.llama_cpp.flags import BENCH, CLI, COMPLETION, SERVER, is_shipped
from gpu_advisor.rules.llama_cpp.resolve import batches
from gpu_advisor.rules.llama_cpp.server import Server
from gpu_advisor.rules.llama_cpp.values import leading_number
from gpu_advisor.rules.llama_cpp.versions import architecture
from gpu_advisor.rules.model import Attention
from gpu_advisor.rules.proposals import Proposal, flag, remedy

check: Checks[Server] = Checks()


class Idle(NamedTuple):
    key: str
    why: str
    severity: Severity = "warning"
    """A note where the user loses nothing by it."""
    fix: str = "leave it out"
    change: Proposal | None = None
    """None removes the flag."""


@check
def ignored_flag(case: Case[Server]) -> Iterator[Problem]:
    """llama.cpp takes the flag, and then does without it, with at most a line in its log.

    Source: llama.cpp's tools/server/server.cpp and server-context.cpp, src/llama-context.cpp and src/llama-model.cpp.
    """
    server, settings = case.server, case.server.settings
    idle = (one for kind in (_caches, _slots, _placement, _drafts, _chat) for one in kind(server))
    for key, why, severity, fix, change in idle:
        if setting := settings.last(key):
            remedies = (remedy(change or flag(f"--{key}", None)),)
            unsure = severity == "warning" and bool(settings.doubts)
            yield Problem(severity, f"{setting.spelling} {why}", fix, setting.value.span, unsure, remedies)


def _caches(server: Server) -> Iterator[Idle]:
    settings, name = server.settings, server.model.name
    shapes = [shape for group in server.groups if isinstance(shape := group.block.layer.mixer, Attention)]
    if not any(shape.window for shape in shapes) and not server.model.not_understood:
        yield Idle("swa-full", f"does nothing: {name} has no layers with a window", "note")
    if server.traits.pooled:
        yield Idle("defrag-thold", "does nothing any more", "note")
    cause = None
    if server.vision and settings.word("mmproj"):
        cause = "a projector is loaded"
    elif not architecture(server.model.architecture).shifts:
        cause = f"the cached tokens of {name} cannot be moved"
    elif any(server.cells_of(shape) < server.stream_cells for shape in shapes):
        cause = f"the window layers of {name} keep only their window, without --swa-full"
    wanted = {
        "context-shift": settings.switch("context-shift", False),
        "cache-reuse": settings.integer("cache-reuse", 0),
    }
    yield from (Idle(key, f"is turned off: {cause}") for key in wanted if cause and wanted[key])


def _slots(server: Server) -> Iterator[Idle]:
    settings = server.settings
    batch, micro_batch = batches(settings)
    if micro_batch > batch and settings.program != BENCH:
        fix = f"use -b {micro_batch}, which takes more memory, or -ub {batch}"
        yield Idle("ubatch-size", f"{micro_batch} is cut to the batch of {batch}", fix=fix, change=flag("-ub", batch))
    elif settings.embeds and batch > micro_batch and settings.program == SERVER and server.traits.automatic_slots:
        why = f"{batch} is cut to -ub's {micro_batch} for embeddings, and a longer input is refused"
        yield Idle("batch-size", why, fix=f"use -ub {batch} too", change=flag("--ubatch-size", batch))
    if server.unified and server.traits.automatic_slots and not settings.switch("kv-unified", True):
        fix = "give the number of slots with -np"
        yield Idle("kv-unified", "does nothing while the slots are automatic, as they then share one cache", fix=fix)
    if (cap := settings.integer("kv-unified-per-slot", 0)) > server.stream_cells:
        why = f"{cap} does nothing: -c leaves a slot only {server.stream_cells:,} tokens"
        yield Idle("kv-unified-per-slot", why, fix="raise -c, or leave it out")


def _placement(server: Server) -> Iterator[Idle]:
    settings, count = server.settings, len(server.devices)
    mode, model = settings.text("split-mode") or "layer", server.model
    shares = [leading_number(part) for part in (settings.text("tensor-split") or "").replace("/", ",").split(",")]
    if count and any(shares[count:]):
        cards = (
            "-sm none uses one card"
            if mode == "none"
            else f"there {'is one card' if count == 1 else f'are {count} cards'}"
        )
        change = flag("--tensor-split", ",".join(f"{share or 0:g}" for share in shares[:count])) if count > 1 else None
        yield Idle("tensor-split", f"gives {len(shares)} shares, and {cards}", fix="give one for each", change=change)
    if mode == "layer" and count > 1 and settings.integer("main-gpu", 0):
        yield Idle("main-gpu", "does nothing under -sm layer", "note", "to use that card alone, add -sm none")
    if not model.experts and not model.not_understood:
        yield from (
            Idle(key, f"does nothing: {model.name} has no experts") for key in _on(server, "cpu-moe", "n-cpu-moe")
        )
    if server.overrides and not model.not_understood and not settings.faults:
        blocks = server.blocks
        bundles = (*blocks.embeddings, *(bundle for block in blocks.units for bundle in block.bundles))
        if all(bundle.override is None for bundle in bundles):
            yield Idle("override-tensor", f"matches no tensor of {model.name}", fix="see its names with -lv 4")


def _on(server: Server, *keys: str) -> list[str]:
    return [key for key in keys if server.settings.text(key) not in ("0", "off")]


def _chat(server: Server) -> Iterator[Idle]:
    settings = server.settings
    if (
        settings.program == CLI
        and is_shipped(COMPLETION, settings.version)
        and not settings.switch("conversation", True)
    ):
        yield Idle("conversation", "does nothing: llama-cli always chats", fix="run llama-completion")


def _drafts(server: Server) -> Iterator[Idle]:
    if not server.asks_for_drafts:
        for key in _on(server, "spec-draft-n-max", "spec-draft-ngl", "spec-draft-type-k", "spec-draft-type-v"):
            yield Idle(key, "does nothing, as nothing drafts", fix="add --spec-type or a draft model, or leave it out")
