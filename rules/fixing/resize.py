"""Makes a launch fit its cards, by `recommend`'s search and in the order of its priorities."""

import bisect
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from gpu_advisor.probes.profile import Device, Profile
from gpu_advisor.rules.assessment import Finding
from gpu_advisor.rules.changes import Change
from gpu_advisor.rules.engine import MEMORY_CODES, SIZING_CODES, Goal, Option
from gpu_advisor.rules.fixing.costs import hosts_weights, with_costs
from gpu_advisor.rules.fixing.graft import Grafter, Subject, Values
from gpu_advisor.rules.fixing.trim import trimmed
from gpu_advisor.rules.proposals import Remedy
from gpu_advisor.rules.remedies import what_would_fit
from gpu_advisor.rules.search import CLEARLY_FASTER, USEFUL_CONTEXT, Outcome, assessed, round_lengths, search
from gpu_advisor.rules.workload import Workload

Cost = Literal["nothing", "accuracy", "anything"]

_STEPS_IN_AN_OCTAVE = 8
_WORTH_MORE_CHANGES = 2
"""Times the context that shortening it alone would leave."""
_SLOWEST_TOKENS_PER_S = 1


class _Fit(NamedTuple):
    goal: Goal
    option: Option
    values: Values


class Resizer:
    def __init__(self, subject: Subject, roomier: Profile | None = None) -> None:
        """With `roomier`, the subject's profile is only its share of the cards that it will really find."""
        self._subject, self._roomier, self._grafter = subject, roomier, Grafter(subject)
        self._before, self._goal = self._grafter.as_written, self._grafter.goal
        self._unknown = [
            word for word in subject.written("offload", "cache", "context", "share", "other") if not word.known
        ]
        self._nearest: Outcome | None = None
        self._kept_context_dearly = self._fits_too_slowly = False

    def limited_to(self, writable: Callable[[Change], bool]) -> "Resizer":
        return Resizer(replace(self._subject, writable=writable), self._roomier)

    def remedies(self, at_most: Cost = "anything") -> list[Remedy]:
        """To be made together. Empty if nothing fits at that cost, or nothing is to be gained."""
        grafter, before = self._grafter, self._really(self._before)
        short = bool(before.refusals) or _is_short(before) or bool(self._roomier and self._overgrows(before))
        if not grafter.cards or self._unknown or not (short or hosts_weights(before)):
            return []
        if not (fit := next(filter(None, self._fitting(at_most) if short else [self._back_on_cards()]), None)):
            return []
        values = trimmed(grafter, fit.values, lambda values: self._is_as_good(fit, values))
        values = self._as_share_of_roomier(fit, values)
        self._kept_context_dearly = short and any(knob.role in ("cache", "offload") for knob in values)
        return with_costs(grafter.engine, grafter.settings, values, before, self._really(self._weigh(fit, values)))

    def instead(self) -> str:
        """After `remedies` has kept a context at a price that the user may not think it worth."""
        return self._shorter_context() if self._kept_context_dearly else ""

    def _shorter_context(self) -> str:
        if self._subject.workload.context or not (fit := self._only_shortened()):
            return ""
        length = fit.goal.load.context
        return f"a context of {length:,} fits with nothing else changed: for that, add --context {length}"

    def obstacle(self) -> str:
        """After `remedies` has found nothing."""
        if self._unknown:
            return f"it cannot be sized while only running the file would tell {self._unknown[0].text}"
        if not (outcome := self._nearest):
            return ""
        if outcome.chosen.refusals:
            return f"it cannot be sized while {outcome.chosen.refusals[0].code} stands"
        if not _is_short(self._before):
            why = "no setting keeps all the weights on the cards at this context"
            return "; ".join(filter(None, (why, self._shorter_context())))
        goal = replace(outcome.goal, profile=self._grafter.own_profile(), offload=True)
        fitting = what_would_fit(self._grafter.engine, replace(outcome, goal=goal))
        why = "only an offload that decodes under a token a second" if self._fits_too_slowly else "no change here"
        return f"{why} makes it fit; these would: {'; '.join(fitting) or 'more cards, or a smaller model'}"

    def _fitting(self, at_most: Cost) -> Iterator[_Fit | None]:
        """In the order of preference. A context that nobody asked for is given up before accuracy or speed is."""
        every, load = self._grafter.kv_types, self._goal.load
        own, asked, may_shorten = every[:1], self._subject.asks_context, not self._subject.workload.context
        if at_most != "anything":
            fit = self._search(own if at_most == "nothing" or not asked else every, load.context, offload=False)
            yield fit if fit and fit.option.assessment.memory.holds(load) == load.concurrency else None
            return
        if asked and self._subject.written("offload") and hosts_weights(self._before):
            yield self._search(own, load.context, offload=True)
        yield (
            self._search(every, load.context, offload=None) if asked else self._search(own, load.context, offload=False)
        )
        if may_shorten:
            alone, longest = self._only_shortened(), self._search(every, None, offload=None)
            gains = longest and alone and longest.goal.load.context > _WORTH_MORE_CHANGES * alone.goal.load.context
            yield longest if gains or not alone else alone
        for length in [load.context] * asked + [None] * may_shorten:  # to start slowly is better than not to start
            fit = self._search(own, length, offload=True)
            speed = fit.option.assessment.speed if fit else None
            self._fits_too_slowly |= bool(fit)
            yield fit if speed and speed.decode_tokens_per_s >= _SLOWEST_TOKENS_PER_S else None

    def _back_on_cards(self) -> _Fit | None:
        """Accuracy is given up only to undo an offload that the user did not ask for."""
        kv_types = self._grafter.kv_types[: 1 if self._subject.written("offload") else None]
        fit = self._search(kv_types, self._goal.load.context, offload=False)
        return fit if fit and fit.option.seconds < self._before.seconds else None

    def _workload(self, context: int | None) -> Workload:
        kept = self._goal.load.model_dump(include={"concurrency", "speculative"})
        return self._subject.workload.model_copy(update={**kept, "context": context})

    def _search(self, kv_types: Sequence[str], context: int | None, *, offload: bool | None) -> _Fit | None:
        engine = self._grafter.in_place(kv_types, offloads=offload is not False)
        outcome = search(engine, replace(self._goal, offload=offload), self._workload(context), thrifty=True)
        self._nearest, chosen = self._nearest or outcome, outcome.chosen
        return _Fit(outcome.goal, chosen, self._grafter.values_of(chosen.launch)) if self._passes(chosen) else None

    def _only_shortened(self) -> _Fit | None:
        knobs = self._grafter.engine.knobs
        copies = knobs.contexts(self._before.server)

        def at(length: int) -> _Fit | None:
            values = self._grafter.possible({k: str(length * copies) for k in knobs.sizing if k.role == "context"})
            fit = _Fit(replace(self._goal, load=self._workload(None).settle(length)), self._before, values)
            return fit._replace(option=option) if self._passes(option := self._weigh(fit, values)) else None

        least = max(USEFUL_CONTEXT, self._subject.workload.least_context)
        lengths = round_lengths(least, self._goal.load.context, _STEPS_IN_AN_OCTAVE)
        if not lengths or not at(lengths[0]):
            return None
        return at(lengths[bisect.bisect_left(lengths, True, 1, key=lambda length: not at(length)) - 1])

    def _weigh(self, fit: _Fit, values: Values) -> Option:
        return assessed(fit.goal, fit.option.kv_type, self._grafter.launch_with(values), offloads=fit.option.offloads)

    def _is_as_good(self, fit: _Fit, values: Values) -> bool:
        option, load = self._weigh(fit, values), fit.goal.load
        ours, theirs = option.assessment, fit.option.assessment
        known = _warned(theirs.findings) | (_warned(self._before.assessment.findings) - set(SIZING_CODES))
        if _warned(ours.findings) - known or ours.memory.holds(load) < theirs.memory.holds(load):
            return False
        rates = [each.speed.decode_tokens_per_s if each.speed and option.offloads else 0 for each in (ours, theirs)]
        return rates[0] * CLEARLY_FASTER >= rates[1] and self._passes(option)

    def _passes(self, option: Option) -> bool:
        rescaled = self._grafter.engine.knobs.shares_free_memory
        return option.passes and (rescaled or not self._roomier or not self._overgrows(self._really(option)))

    def _really(self, option: Option) -> Option:
        """On the cards as it will find them."""
        if not self._roomier:
            return option
        return assessed(replace(self._goal, profile=self._roomier), option.kv_type, option.launch)

    def _overgrows(self, option: Option) -> bool:
        share = {(card.gpu.name, card.index): card.vram.free_bytes for card in self._subject.profile.devices}
        return any(held.total_bytes > share[held.name, held.index] for held in option.assessment.memory.devices)

    def _as_share_of_roomier(self, fit: _Fit, values: Values) -> Values:
        """A share of the free memory was found for a card with less free than the server will see."""
        knobs = self._grafter.engine.knobs
        if not (self._roomier and knobs.shares_free_memory):
            return values
        option = self._weigh(fit, values)
        used = {(held.name, held.index) for held in option.assessment.memory.devices}
        ratio = min(
            (own.vram.free_bytes - _context(own)) / max(1, real.vram.free_bytes - _context(real))
            for own, real in zip(self._subject.profile.devices, self._roomier.devices, strict=True)
            if (own.gpu.name, own.index) in used
        )
        share = f"{int(1000 * ratio * knobs.share(option.server)) / 1000}"
        return self._grafter.possible({**values, **{knob: share for knob in knobs.sizing if knob.role == "share"}})


def _context(card: Device) -> float:
    return card.context.value if card.context else 0


def _is_short(option: Option) -> bool:
    return any(finding.code in MEMORY_CODES for finding in option.assessment.findings)


def _warned(findings: Iterable[Finding]) -> set[str]:
    return {finding.code for finding in findings if finding.severity != "note"}
