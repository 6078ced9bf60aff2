"""What strata-poly refuses, misreads or ignores in its options and variables."""

import re
from collections.abc import Iterator

from gpu_advisor.rules import wording
from gpu_advisor.rules.engine import Case, Checks, Problem
from gpu_advisor.rules.llama_cpp.values import meant_integer
from gpu_advisor.rules.proposals import detached, dropped, flag, remedy, renamed, variable
from gpu_advisor.rules.strata.resolve import MOST_SLOTS, Server
from gpu_advisor.rules.strata.settings import SWITCHES, VALUED

check: Checks[Server] = Checks()

_MOST = 2**31 - 1
_RANGES = {
    "--max-context": (16, _MOST),
    "--prompt-batch": (1, 4096),
    "--batch": (0, MOST_SLOTS),
    "--max-new": (1, _MOST),
    "--conversation-cache-slots": (0, 1024),
    **dict.fromkeys(("--prompt-cache", "--prompt-cache-every", "--conversation-cache-min-tokens"), (0, _MOST)),
    **dict.fromkeys(("--conversation-cache-mib", "--conversation-cache-min-free-mib"), (0, 2**24)),
}
_SIZING = (
    "--max-context",
    "--batch",
    "--prompt-batch",
    "--kv",
    "--kv-resident",
    "--layer-split",
    "--vram-reserve-mib",
    "--stage-mib",
)
_HABITS = {
    **dict.fromkeys(("-c", "--ctx-size", "--max-model-len", "--context-length"), "--max-context"),
    **dict.fromkeys(("-np", "--parallel"), "--batch"),
    "-m": "--model",
    "-t": "--threads",
}
"""What other engines call its settings."""


@check
def unknown_flag(case: Case[Server]) -> Iterator[Problem]:
    """strata-poly exits at an option that it does not know. It takes no `--flag=value`, and no abbreviation.

    Source: `unknown option` in Strata's src/poly/main.cpp.
    """
    for word in case.server.settings.unknown_flags:
        name = word.text.partition("=")[0]
        near = _HABITS.get(name) or wording.nearest(name, SWITCHES + VALUED, 0.75)
        if name in VALUED:
            message, fix = f"strata-poly does not take {name}=VALUE", "put a space in place of the ="
            yield Problem("error", message, fix, word.span, remedies=(remedy(detached(word)),))
        elif not name.startswith("-"):
            yield Problem("error", *wording.STRAY, word.span)
        else:
            fix = f"did you mean {near}?" if near else "see strata-poly --help"
            remedies = (*([remedy(renamed(word, near))] if near else []), wording.without(word, name))
            yield Problem("error", f"strata-poly has no option {name}", fix, word.span, remedies=remedies)


@check
def invalid_value(case: Case[Server]) -> Iterator[Problem]:
    """An option has no value, or one out of its range, or cannot go with another.

    Source: Strata's src/poly/main.cpp and src/poly/engine.cpp.
    """
    settings = case.server.settings
    if word := settings.valueless:
        yield Problem(
            "error", f"{word.text} needs a value", "give it one", word.span, remedies=(remedy(dropped(word)),)
        )
    for name, (least, most) in _RANGES.items():
        if not least <= (value := settings.number(name, least)) <= most:
            message = f"{name} takes {least} to {most:,}, not {settings.text(name)!r}"
            nearest = min(max(meant_integer(settings.text(name)) or value, least), most)
            yield Problem(
                "error", message, f"use {nearest}", settings.span(name), remedies=(remedy(flag(name, nearest)),)
            )
    if not 0 <= (checked := settings.number("--check-batch", 0)) <= max(0, settings.number("--batch", 0)):
        message, without = f"--check-batch {checked} needs a --batch as large", remedy(flag("--check-batch", None))
        yield Problem("error", message, "leave it out", settings.span("--check-batch"), remedies=(without,))
    if "--lock-experts" in settings and settings.number("--ram-experts-mib", -1) >= 0:
        message = "--lock-experts and --ram-experts-mib cannot go together"
        unlocked = remedy(flag("--lock-experts", None), gives_up="experts that are locked in memory")
        yield Problem("error", message, "keep one", settings.span("--lock-experts"), remedies=(unlocked,))
    if not ({"--serve", "--tokens"} & {*settings.given, *settings.unknown} or settings.unknown_words):
        span, serve = case.launch.argv[0].span, remedy(flag("--serve", True))
        yield Problem("error", "strata-poly needs --serve or --tokens", "add --serve", span, remedies=(serve,))


@check
def unknown_value(case: Case[Server]) -> Iterator[Problem]:
    """Only running the file would tell a word of strata-poly's command.

    Source: the user's own file. Nothing in it is ever run.
    """
    settings = case.server.settings
    for word in (*settings.unknown_words, *(settings.unknown[name] for name in _SIZING if name in settings.unknown)):
        yield wording.not_known(word)


@check
def number_cut_short(case: Case[Server]) -> Iterator[Problem]:
    """strata-poly reads a number up to its first other character, so 128k is 128.

    Source: std::atoi in Strata's src/poly/main.cpp.
    """
    settings = case.server.settings
    for name in (*_RANGES, "--vram-reserve-mib", "--kv-resident", "--ram-experts-mib", "--stage-mib", "--threads"):
        text = settings.text(name, "0")
        if not re.fullmatch(r"\s*[+-]?[0-9]+\s*", text) and (name, text) != ("--conversation-cache-mib", "auto"):
            message, meant = f"{name} {text} is read as {settings.number(name, 0)}", meant_integer(text)
            fix, remedies = f"write {meant or 'the number in plain digits'}", (remedy(flag(name, meant)),) * bool(meant)
            yield Problem("warning", message, fix, settings.span(name), remedies=remedies)


@check
def repeated_flag(case: Case[Server]) -> Iterator[Problem]:
    """An option is given twice, and only the last counts. --slots is --batch.

    Source: Strata's src/poly/main.cpp.
    """
    for name, value in case.server.settings.overridden:
        message, without = f"{name.text} {value.text} is overridden by a later one", remedy(dropped(name))
        yield Problem("warning", message, "keep one", value.span, remedies=(without,))


@check
def ignored_flag(case: Case[Server]) -> Iterator[Problem]:
    """--kv-whole turns off --vram-pool and --kv-resident, and --batch turns off the latter.

    Source: `takes precedence over` in Strata's src/poly/main.cpp.
    """
    settings = case.server.settings
    for loser, winner in (("--vram-pool", "--kv-whole"), ("--kv-resident", "--kv-whole"), ("--kv-resident", "--batch")):
        if settings.text(loser, "0") != "0" and settings.text(winner, "0") != "0":
            message, without = f"{loser} does nothing beside {winner}", remedy(flag(loser, None))
            yield Problem("warning", message, "keep one", settings.span(loser), remedies=(without,))
    if "--batch-mtp" in settings and not settings.number("--batch", 0) and "--batch" not in settings.unknown:
        span, without = settings.span("--batch-mtp"), remedy(flag("--batch-mtp", None))
        yield Problem("note", "--batch-mtp does nothing without --batch", "leave it out", span, remedies=(without,))


@check
def variable_ignored(case: Case[Server]) -> Iterator[Problem]:
    """STRATA_VMM_RELEASE_WITH_ADDRESSES is a macro of the HIP build, and no variable.

    STRATA_KERNEL_VRAM_FREE counts only if it is exactly 0, and STRATA_BATCH_MTP only if it is exactly 1.

    Source: Strata's hip_compat/cuda.h, and src/poly/main.cpp.
    """
    meant = {"STRATA_KERNEL_VRAM_FREE": ("false", "off", "no"), "STRATA_BATCH_MTP": ("true", "on", "yes")}
    for name, word in case.launch.env.items():
        if name == "STRATA_VMM_RELEASE_WITH_ADDRESSES" or (word.known and word.text.lower() in meant.get(name, ())):
            change = variable(name, 1 if name == "STRATA_BATCH_MTP" else None)
            fix = "write 1" if change.value else "leave it out"
            yield Problem(
                "warning", f"strata-poly ignores {name}={word.text}", fix, word.span, remedies=(remedy(change),)
            )
