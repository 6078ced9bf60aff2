"""How the experts share a card with the KV cache and with other programs, and what running without them costs."""

import re
from collections.abc import Iterator

from gpu_advisor.kernels.sizes import show_bytes
from gpu_advisor.rules.engine import Case, Checks, Problem
from gpu_advisor.rules.proposals import flag, remedy, variable
from gpu_advisor.rules.strata.resolve import Server, reserve_bytes, safe_reserve_mib
from gpu_advisor.rules.strata.settings import REGROWS

check: Checks[Server] = Checks()

_APPROXIMATIONS = {
    "--tail-skip": "leaves out low-ranked experts that are not on the card",
    "--skip-weight": "leaves out light experts that are not on the card",
    "--cache-bias": "steers tokens to the experts that are on the card",
}


def _on_amd(server: Server) -> bool:
    return any(not card.device.gpu.sm for card in server.cards)


@check
def experts_approximated(case: Case[Server]) -> Iterator[Problem]:
    """Some options trade accuracy for less work on the CPU. The predicted speed does not count what they gain.

    STRATA_ROUTE_TAIL_SKIP takes the place of --tail-skip.

    Source: the usage text in Strata's src/poly/main.cpp.
    """
    settings, override = case.server.settings, case.launch.env.get("STRATA_ROUTE_TAIL_SKIP")
    values = {name: settings.text(name) for name in _APPROXIMATIONS}
    values["--tail-skip"] = override.text if override else values["--tail-skip"]
    for name, what in _APPROXIMATIONS.items():
        if re.search("[1-9]", values[name]) and case.server.outside_bytes:
            yield Problem("note", f"{name} {what}, so the answers change a little", "", settings.span(name))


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
    caching = {card.device.gpu.name: card.elasticity for card in case.server.cards if card.cached_bytes}
    for name, found in caching.items():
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
            misread, kept = found.misread_bytes, card.device.vram.withheld_bytes
            causes = [f"its figure for free memory is {show_bytes(misread)} too high"] * (misread > 0)
            causes += [f"it counts the {show_bytes(kept)} of --reserve as free"] * (kept > 0)
            message = f"Strata means to leave {show_bytes(card.asked_reserve_bytes)} on the {held.name}, but "
            message += " and ".join(causes)
            value, span = safe_reserve_mib(case.server), case.server.settings.span("--vram-reserve-mib")
            larger = remedy(flag("--vram-reserve-mib", value), gives_up="some cached experts")
            yield Problem("warning", message, f"use --vram-reserve-mib {value}", span, remedies=(larger,))


@check
def growing_cache_on_amd(case: Case[Server]) -> Iterator[Problem]:
    """Strata's set-up writes --kv-whole for AMD cards, on which long prompts have failed with a cache that grows.

    Source: Strata's docs/AMD_HIP.md.
    """
    if _on_amd(case.server) and "--kv-whole" not in case.server.settings:
        message, whole = "on an AMD card a long prompt may fail while the cache grows", remedy(flag("--kv-whole", True))
        yield Problem("warning", message, "add --kv-whole", remedies=(whole,))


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
