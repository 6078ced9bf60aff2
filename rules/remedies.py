"""When nothing fits, what would. Each remedy but the weights' size has been through `assess`."""

import bisect
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from gpu_advisor.kernels.sizes import GIB, ceil_div, show_bytes
from gpu_advisor.probes import catalog, trust
from gpu_advisor.probes.profile import CARDS_IN_A_MACHINE, Profile
from gpu_advisor.rules.assess import with_drop_in
from gpu_advisor.rules.assessment import Assessment, Finding
from gpu_advisor.rules.engine import CARD_CODES, Engine, Goal, Option
from gpu_advisor.rules.launch import Build
from gpu_advisor.rules.search import USABLE_TOKENS_PER_S, Outcome, best, longest_context, round_lengths

_LEAST_CONTEXT = 1024
_MOST_NODES = 8
_AMPLE_RAM = 2**44


def with_remedies(engine: Engine[Any], outcome: Outcome) -> Assessment:
    goal, nearest = outcome.goal, outcome.chosen
    if nearest.passes or nearest.refusals:
        rest = (finding for finding in nearest.assessment.findings if finding not in nearest.refusals)
        ordered = nearest.assessment.model_copy(update={"findings": (*nearest.refusals, *rest)})
        return with_drop_in(ordered, goal.model, goal.profile, nearest.launch, nearest.server)
    fix = f"these would fit: {'; '.join(what_would_fit(engine, outcome)) or 'more cards, or a smaller model'}"
    message = f"no cache type leaves safe room for {goal.load.context:,} tokens"
    findings = (Finding(code="nothing-fits", severity="error", message=message, fix=fix), *nearest.assessment.findings)
    return nearest.assessment.model_copy(update={"findings": findings})


def what_would_fit(engine: Engine[Any], outcome: Outcome) -> list[str]:
    return [
        *_shorter_contexts(engine, outcome),
        *_smaller_weights(outcome.chosen),
        *_offload(engine, outcome.goal, outcome.offloaded),
        *_more_cards(engine, outcome.goal),
        *_another_card(engine, outcome.goal),
    ]


def _passes_on(engine: Engine[Any], goal: Goal, profile: Profile) -> bool:
    goal = replace(goal, profile=profile, build=Build(version=goal.build.version))
    return bool((option := best(engine, goal, engine.kv_types[0])) and option.passes)


def _shorter_contexts(engine: Engine[Any], outcome: Outcome) -> Iterator[str]:
    """A lossier cache is named only where it gives more."""
    goal, least = replace(outcome.goal, context_asked=False), _LEAST_CONTEXT
    for option in outcome.options:
        lengths = round_lengths(least, min(goal.load.context, goal.model.trained_context + 1), 4)
        if length := longest_context(engine, goal, option.kv_type, lengths, all_at_once=False):
            yield f"--context {length} with a {option.kv_type} cache"
            least = length + 1


def _smaller_weights(nearest: Option) -> Iterator[str]:
    devices = nearest.assessment.memory.devices
    weights = sum(device.weights_bytes for device in devices)
    smaller = weights + sum(device.free_bytes - 2 * device.error_bytes for device in devices)
    if weights / 3 < smaller < weights:
        yield f"weights under about {show_bytes(smaller)} on the cards, where these take {show_bytes(weights)}"


def _offload(engine: Engine[Any], goal: Goal, option: Option | None) -> Iterator[str]:
    host = goal.profile.host
    if not (option and option.assessment.speed):
        ample = host.model_copy(update={"total_bytes": _AMPLE_RAM, "free_bytes": _AMPLE_RAM})
        roomy = replace(goal, profile=goal.profile.model_copy(update={"host": ample}))
        option = best(engine, roomy, engine.kv_types[0], offloads=True)
    if not (option and (speed := option.assessment.speed)):
        return
    if any(finding.code in CARD_CODES for finding in option.assessment.findings):
        return
    held, rate = option.assessment.memory.host_bytes, speed.decode_tokens_per_s
    needs = [f"--ram {ceil_div(held, GIB)}GiB or more"] if held > host.free_bytes else []
    needs += ["--offload"] if not goal.offload and (goal.offload is False or rate < USABLE_TOKENS_PER_S) else []
    if needs:
        yield f"{show_bytes(held)} on the host, at about {rate:.2g} tokens/s, with {' and '.join(needs)}"


def _more_cards(engine: Engine[Any], goal: Goal) -> Iterator[str]:
    profile, weights = goal.profile, goal.model.layers_bytes
    card = max(profile.devices, key=lambda device: device.vram.free_bytes)
    in_machine = 1 if card.gpu.integrated else CARDS_IN_A_MACHINE
    count, most = 1, in_machine * (_MOST_NODES if engine.other_nodes else 1)
    while (count := 2 * count) <= most:
        if count <= len(profile.devices) * profile.nodes or count * card.vram.free_bytes < weights:
            continue
        each = min(count, in_machine)
        devices = tuple(card.model_copy(update={"index": index}) for index in range(each))
        if _passes_on(engine, goal, Profile(devices=devices, host=profile.host, nodes=count // each)):
            yield f"{each}x {card.gpu.name}" + (f" in each of {count // each} machines" if count > each else "")
            return


def _another_card(engine: Engine[Any], goal: Goal) -> Iterator[str]:
    """The smallest from the same maker that has matrix units, which every engine can use."""
    own, weights = goal.profile.devices[0].gpu, goal.model.layers_bytes
    cards = [card for card in catalog.cards() if card.memory_bytes > weights and card.arch[:2] == own.arch[:2]]
    cards = [card for card in cards if not card.integrated and card.gpu().has_matrix]
    cards.sort(key=lambda card: card.memory_bytes)

    def fits(index: int) -> bool:
        profile = Profile(devices=(cards[index].device(),), host=goal.profile.host)
        return _passes_on(engine, goal, trust.believed(profile))

    if (index := bisect.bisect_left(range(len(cards)), True, key=fits)) < len(cards):
        yield f"a card such as the {cards[index].name}"
