"""What stops strata-poly, and what it does otherwise than meant."""

import re
from collections.abc import Iterator

from gpu_advisor.kernels.sizes import show_bytes
from gpu_advisor.rules import wording
from gpu_advisor.rules.engine import Case, Checks, Problem
from gpu_advisor.rules.llama_cpp.values import meant_integer
from gpu_advisor.rules.proposals import detached, dropped, flag, remedy, renamed, variable
from gpu_advisor.rules.strata.resolve import MOST_SLOTS, Server, reserve_bytes, safe_reserve_mib
from gpu_advisor.rules.strata.settings import ARCHITECTURES, KV_FORMATS, REGROWS, RELEASES, SWITCHES, VALUED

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
_APPROXIMATIONS = {
    "--tail-skip": "leaves out low-ranked experts that are not on the card",
    "--skip-weight": "leaves out light experts that are not on the card",
    "--cache-bias": "steers tokens to the experts that are on the card",
}
_LESS_MEMORY = "lower --max-context, --batch or --prompt-batch, or use a smaller file"


def _on_amd(server: Server) -> bool:
    return any(card.device.gpu.arch.startswith("gfx") for card in server.cards)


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
        yield Problem(
            "error",
            message,
            "keep one",
            settings.span("--lock-experts"),
            remedies=(remedy(flag("--lock-experts", None), gives_up="experts that are locked in memory"),),
        )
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
def unsupported_architecture(case: Case[Server]) -> Iterator[Problem]:
    """strata-poly has code for a few mixture-of-experts architectures, and loads no other.

    Source: Strata's src/poly/engine.cpp.
    """
    model = case.model
    if model.architecture not in ARCHITECTURES or not (model.experts or model.not_understood):
        message = f"strata-poly runs models with experts of {', '.join(ARCHITECTURES)}; this is {model.architecture}"
        newer = bool(case.version.outside and case.version.since(RELEASES.newest.name) and model.experts)
        yield Problem(
            "warning" if newer else "error",
            message,
            "use --engine llama.cpp",
            case.server.settings.span("--model"),
            newer,
        )


@check
def unsupported_quantisation(case: Case[Server]) -> Iterator[Problem]:
    """strata-poly reads GGUF files only.

    Source: Strata's src/poly/engine.cpp.
    """
    if case.model.container != "gguf":
        yield Problem("error", f"strata-poly cannot read {case.model.weights} safetensors", "use a GGUF file")


@check
def unsupported_card(case: Case[Server]) -> Iterator[Problem]:
    """Strata has CUDA and HIP builds. Cards before Turing and RDNA 2 need an experimental build of their own.

    Source: Strata's docs/OLDER_GPUS.md and docs/AMD_HIP.md.
    """
    targets = case.launch.build.targets
    if not case.server.cards:
        yield Problem("error", "strata-poly is shown no CUDA or HIP card", "use --engine llama.cpp")
    for gpu in {card.device.gpu.name: card.device.gpu for card in case.server.cards}.values():
        if (
            0 < gpu.sm < 75 or (not gpu.sm and gpu.arch < "gfx1030") or gpu.arch.startswith("gfx9")
        ) and gpu.arch not in (targets or ()):
            message = f"Strata's own builds have no code for the {gpu.name}"
            fix = f"compile it for {gpu.arch}, and say so with --engine-targets"
            yield Problem("warning", message, fix, uncertain=True)


@check
def kv_type_unsupported(case: Case[Server]) -> Iterator[Problem]:
    """strata-poly has five cache types, and each architecture takes only some of them.

    Source: `unknown format` and the usage text in Strata's src/poly/main.cpp.
    """
    settings = case.server.settings
    asked, known = settings.text("--kv", "fp16"), ARCHITECTURES.get(case.model.architecture, ("fp16",))
    fix, span = f"use {' or '.join(known)}", settings.span("--kv")
    remedies = (remedy(flag("--kv", known[0] if "16" in asked else known[-1])),)
    if asked not in KV_FORMATS:
        yield Problem("error", f"strata-poly has no cache type {asked!r}", fix, span, remedies=remedies)
    elif asked not in known:
        yield Problem("warning", f"{case.model.architecture} is not known to take {asked}", fix, span, True, remedies)


@check
def parallel_split(case: Case[Server]) -> Iterator[Problem]:
    """--layer-split is `auto`, or the first layer of each card after the first, in rising order.

    Source: Strata's src/poly/engine.cpp.
    """
    settings = case.server.settings
    if case.server.split_fault:
        message = f"--layer-split {settings.text('--layer-split')} does not divide these layers over these cards"
        yield Problem(
            "error",
            message,
            "use --layer-split auto",
            settings.span("--layer-split"),
            remedies=(remedy(flag("--layer-split", "auto")),),
        )


@check
def out_of_memory(case: Case[Server]) -> Iterator[Problem]:
    """Experts need not fit the card, but the other weights, the cache of the whole context and the buffers must.

    Source: Strata's src/poly/engine.cpp and docs/GLM.md, as docs/engines.md tells.
    """
    for card, held in zip(case.server.cards, case.memory.devices, strict=True):
        spare = card.room_bytes + card.reserve_bytes
        if spare < held.error_bytes:
            certain = spare < -held.error_bytes
            left = f"is {show_bytes(-spare)} short" if spare < 0 else f"has only {show_bytes(spare)} left"
            message = f"at a full context the {held.name} {left}, before any expert"
            span = case.server.settings.span("--max-context")
            yield Problem("error" if certain else "warning", message, _LESS_MEMORY, span, uncertain=not certain)


@check
def context_over_limit(case: Case[Server]) -> Iterator[Problem]:
    """Past the length that a model was trained for, its answers fall apart.

    Source: the context length in the model's own file.
    """
    server, trained = case.server, case.model.trained_context
    if case.load.context > trained:
        message = f"a request is to have {case.load.context:,} tokens, but the model was trained for {trained:,}"
        shorter = remedy(flag("--max-context", trained), gives_up="the context past the trained length")
        yield Problem(
            "error", message, f"use at most {trained}", server.settings.span("--max-context"), remedies=(shorter,)
        )


@check
def kv_pool_too_small(case: Case[Server]) -> Iterator[Problem]:
    """--max-context is each request's limit, and is 8,192 by default.

    Source: Strata's src/poly/main.cpp.
    """
    if case.load.context > case.server.context:
        message = f"a request gets {case.server.context:,} tokens, not {case.load.context:,}"
        span, longer = case.server.settings.span("--max-context"), remedy(flag("--max-context", case.load.context))
        yield Problem("error", message, f"use --max-context {case.load.context}", span, remedies=(longer,))


@check
def requests_queue(case: Case[Server]) -> Iterator[Problem]:
    """strata-poly answers one request at a time, or up to eight with --batch.

    Source: Strata's src/poly/main.cpp.
    """
    if case.load.concurrency > case.server.slots:
        message = f"{case.server.slots} of the {case.load.concurrency} requests run at once"
        span, more = (
            case.server.settings.span("--batch"),
            remedy(flag("--batch", min(case.load.concurrency, MOST_SLOTS))),
        )
        yield Problem("warning", message, f"raise --batch, up to {MOST_SLOTS}", span, remedies=(more,))


@check
def no_draft_block(case: Case[Server]) -> Iterator[Problem]:
    """strata-poly guesses at most three tokens ahead, from the model's own draft block.

    Source: kBlockWindow in Strata's src/poly/main.cpp.
    """
    if case.load.speculative > case.server.drafted:
        message = f"{case.server.drafted} tokens will be drafted in a step, not {case.load.speculative}"
        yield Problem("warning", message, "ask for at most 3, with a file that has the draft block")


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


@check
def experts_approximated(case: Case[Server]) -> Iterator[Problem]:
    """Some options trade accuracy for less work on the CPU. The predicted speed does not count what they gain.

    Source: the usage text in Strata's src/poly/main.cpp.
    """
    settings = case.server.settings
    for name, what in _APPROXIMATIONS.items():
        if re.search("[1-9]", settings.text(name)) and case.server.outside_bytes:
            yield Problem("note", f"{name} {what}, so the answers change a little", "", settings.span(name))


@check
def not_modelled(case: Case[Server]) -> Iterator[Problem]:
    """A draft block from another file takes the expert cache's room, by an amount that is not counted here.

    Source: docs/engines.md lists what is sized.
    """
    if "--draft-model" in (settings := case.server.settings):
        yield Problem("note", "the draft model is not counted", "", settings.span("--draft-model"))


@check
def expert_cache_never_regrows(case: Case[Server]) -> Iterator[Problem]:
    """Until October 2026, --kv-whole made the expert cache one allocation, which could shrink but never grow.

    Each program that held some of the card's memory for a moment then cost experts until the server was restarted.

    Source: pull request 28 of github.com/simplexai-labs/PolyStrata.
    """
    settings = case.server.settings
    cached = sum(card.cached_bytes for card in case.server.cards)
    if "--kv-whole" in settings and not case.version.since(REGROWS) and cached:
        message = f"with --kv-whole, this Strata's {show_bytes(cached)} of cached experts shrink when another program "
        message += "takes memory, and never grow again"
        needed = _on_amd(case.server)
        fix = f"update to a Strata of {REGROWS} or later" + ", or leave it out" * (not needed)
        remedies = (remedy(flag("--kv-whole", None)),) * (not needed)
        yield Problem("warning", message, fix, settings.span("--kv-whole"), remedies=remedies)


@check
def budget_rests_on_hip(case: Case[Server]) -> Iterator[Problem]:
    """On Linux, hipMemGetInfo's free figure for a discrete card can be wrong by a gigabyte, in either direction.

    Since October 2026 Strata reads amdgpu's own count, unless STRATA_KERNEL_VRAM_FREE is 0.

    Source: pull request 28 of github.com/simplexai-labs/PolyStrata.
    """
    word = case.launch.env.get("STRATA_KERNEL_VRAM_FREE")
    turned_off = word is not None and word.text == "0"
    discrete = not all(card.device.gpu.integrated for card in case.server.cards)
    if _on_amd(case.server) and discrete and (turned_off or not case.version.since(REGROWS)):
        fix = "unset STRATA_KERNEL_VRAM_FREE" if turned_off else f"update to a Strata of {REGROWS} or later"
        remedies = (remedy(variable("STRATA_KERNEL_VRAM_FREE", None)),) * turned_off
        message = "the expert cache is sized by hipMemGetInfo, which "
        worst = max((card.elasticity.misread_bytes for card in case.server.cards), key=abs)
        message += (
            f"the probe found {show_bytes(abs(worst))} too {'high' if worst > 0 else 'low'}"
            if worst
            else "may be 1 GiB off"
        )
        yield Problem("warning", message, fix, word.span if word else None, remedies=remedies)


@check
def expert_cache_cannot_give_way(case: Case[Server]) -> Iterator[Problem]:
    """Strata makes room by releasing the end of its expert cache, which helps only if the driver returns that memory.

    Linux ROCm does so only once the addresses are freed too, as Strata has done since October 2026. Without --kv-whole
    the KV cache grows into such room, so a long prompt depends on it.

    Source: the release test of `gpu-advisor probe` on this card, as docs/pool.md tells.
    """
    settings = case.server.settings
    grows = "--kv-whole" not in settings
    if grows and "--vram-pool" in settings:  # it then moves pieces between its caches, and releases none
        return
    for name, found in {
        card.device.gpu.name: card.elasticity for card in case.server.cards if card.cached_bytes
    }.items():
        if found.keeps_memory and grows:
            message = f"the KV cache may find no room to grow on the {name}: {found.obstacle}"
            yield Problem("warning", message, "add --kv-whole", remedies=(remedy(flag("--kv-whole", True)),))
        elif found.obstacle:
            yield Problem("note", f"other programs can count only on the reserve of the {name}: {found.obstacle}", "")


@check
def reserve_overrun(case: Case[Server]) -> Iterator[Problem]:
    """Strata fills the card until its own reading of the free memory is down to --vram-reserve-mib.

    That reading may be too high, and it knows nothing of gpu-advisor's --reserve. With less than half of the least
    reserve really left, a buffer that is allocated later may not fit.

    Source: Strata's src/poly/engine.cpp, and the fill test of `gpu-advisor probe` on this card.
    """
    for card, held in zip(case.server.cards, case.memory.devices, strict=True):
        found, least = card.elasticity, reserve_bytes(0, 0, tight=False) // 2
        if card.cached_bytes and card.reserve_bytes < least and held.free_bytes < least + found.piece_bytes:
            causes = [f"its figure for free memory is {show_bytes(found.misread_bytes)} too high"] * (
                found.misread_bytes > 0
            )
            kept = card.device.vram.withheld_bytes
            causes += [f"it counts the {show_bytes(kept)} of --reserve as free"] * (kept > 0)
            message = f"Strata means to leave {show_bytes(card.asked_reserve_bytes)} on the {held.name}, but "
            message += " and ".join(causes)
            value, span = safe_reserve_mib(case.server), case.server.settings.span("--vram-reserve-mib")
            yield Problem(
                "warning",
                message,
                f"use --vram-reserve-mib {value}",
                span,
                remedies=(remedy(flag("--vram-reserve-mib", value), gives_up="some cached experts"),),
            )


@check
def growing_cache_on_amd(case: Case[Server]) -> Iterator[Problem]:
    """Strata's set-up writes --kv-whole for AMD cards, on which long prompts have failed with a cache that grows.

    Source: Strata's docs/AMD_HIP.md.
    """
    if _on_amd(case.server) and "--kv-whole" not in case.server.settings:
        yield Problem(
            "warning",
            "on an AMD card a long prompt may fail while the cache grows",
            "add --kv-whole",
            remedies=(remedy(flag("--kv-whole", True)),),
        )


@check
def expert_cache(case: Case[Server]) -> Iterator[Problem]:
    """Strata fills what is left of the card with the experts that are used most. The CPU computes the others.

    Source: Strata's src/poly/engine.cpp.
    """
    server = case.server
    if outside := server.outside_bytes:
        cached = sum(card.cached_bytes for card in server.cards)
        message = f"{show_bytes(cached)} of the experts ({cached / (cached + outside):.0%}) stay in the cache"
        yield Problem("note", f"{message}, and the CPU computes the other {show_bytes(outside)}", "")
