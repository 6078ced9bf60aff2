"""Makes a launch fit its cards.

`recommend`'s search runs over the user's own launch, with each candidate's sizes put into it. Then every setting that
need not have changed is given back.
"""

import bisect
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from gpu_advisor.probes.profile import Profile
from gpu_advisor.rules import builds
from gpu_advisor.rules.assessment import Finding
from gpu_advisor.rules.changes import Change
from gpu_advisor.rules.deployment import Deployment
from gpu_advisor.rules.engine import MEMORY_CODES, SIZING_CODES, Goal, Option
from gpu_advisor.rules.engines import engine_named
from gpu_advisor.rules.fixing.amend import Settings, amended
from gpu_advisor.rules.fixing.costs import Values, hosts_weights, with_costs
from gpu_advisor.rules.knobs import VISIBILITY, Knob
from gpu_advisor.rules.launch import Launch
from gpu_advisor.rules.model import Model
from gpu_advisor.rules.proposals import Remedy, setting
from gpu_advisor.rules.remedies import what_would_fit
from gpu_advisor.rules.search import CLEARLY_FASTER, USEFUL_CONTEXT, Outcome, assessed, round_lengths, search
from gpu_advisor.rules.workload import Workload

_STEPS_IN_AN_OCTAVE = 8
_WORTH_MORE_CHANGES = 2
"""Times the context that shortening it alone would leave."""
_SLOWEST_TOKENS_PER_S = 1

Cost = Literal["nothing", "accuracy", "anything"]


class _Fit(NamedTuple):
    goal: Goal
    option: Option
    values: Values


@dataclass(frozen=True)
class Subject:
    """A launch to put right, and what it is judged by."""

    model: Model
    profile: Profile
    launch: Launch
    workload: Workload
    writable: Callable[[Change], bool] = lambda _: True


def asks_context(subject: Subject) -> bool:
    """Whether the context is the user's wish, and not the engine's default."""
    settings, knobs = Settings(subject.launch), engine_named(subject.launch.engine).knobs.sizing
    written = (settings.word(knob.target, knob.name) for knob in knobs if knob.role == "context")
    return bool(subject.workload.context) or any(word and word.text not in ("0", "-1", "auto") for word in written)


class Resizer:
    def __init__(self, subject: Subject, roomier: Profile | None = None) -> None:
        """With `roomier`, the subject's profile is only its share of the cards that it will really find."""
        self._roomier, self._lossy = roomier, False
        self._subject, launch = subject, subject.launch
        self._engine = engine = engine_named(launch.engine)
        self._settings, self._knobs = Settings(launch), (*VISIBILITY, *engine.knobs.sizing)
        server = engine.resolve(subject.model, subject.profile, launch)
        self._goal = Goal(
            subject.model, subject.profile, engine.load(server, subject.workload), launch.build, Deployment()
        )
        self._kv_types = engine.kv_types[engine.knobs.cache_rank(server) :]
        self._before = assessed(self._goal, self._kv_types[0], launch)
        backend = builds.backend_of(launch.build, subject.profile)
        cards = engine.knobs.cards(server) or builds.reachable(subject.profile, backend, launch.environment)
        self._cards = {id(card) for card in cards}
        self._changes: dict[tuple[Knob, str | bool | None], list[Change] | None] = {}
        self._writable: dict[tuple[Knob, bool], bool] = {}
        self._values: dict[int, tuple[Launch, Values]] = {}
        self._nearest: Outcome | None = None

    def remedies(self, at_most: Cost = "anything") -> list[Remedy]:
        """To be made together. Empty if nothing fits at that cost, or nothing is to be gained."""
        before = self._before
        short = any(finding.code in MEMORY_CODES for finding in before.assessment.findings) or self._overgrows(before)
        if not self._cards or not (short or hosts_weights(before)):
            return []
        if not (found := next(filter(None, self._fitting(at_most) if short else [self._back_on_cards()]), None)):
            return []
        goal, chosen, values = found
        values = self._eased(goal, chosen, self._fewest(goal, chosen, values))
        after = self._weigh(goal, values, chosen)
        self._lossy = short and any(knob.role in ("cache", "offload") for knob in values)
        return with_costs(self._engine, self._settings, values, before, after)

    def instead(self) -> str:
        """After `remedies` has kept a context at a price that the user may not think it worth."""
        if not self._lossy or self._subject.workload.context or not (found := self._only_shortened()):
            return ""
        length = found.goal.load.context
        return f"a context of {length:,} fits with nothing else changed: for that, add --context {length}"

    def obstacle(self) -> str:
        """After `remedies` has found nothing."""
        if not (outcome := self._nearest):
            return ""
        if outcome.chosen.refusals:
            return f"it cannot be sized while {outcome.chosen.refusals[0].code} stands"
        if not self._before.shortage or self._before.shortage.code not in MEMORY_CODES:
            return "no setting keeps all the weights on the cards at this context"
        goal = replace(outcome.goal, profile=self._own_profile(), offload=True)
        fitting = what_would_fit(self._engine, replace(outcome, goal=goal))
        return f"no change here makes it fit; these would: {'; '.join(fitting) or 'more cards, or a smaller model'}"

    def _is_written(self, role: str) -> bool:
        return any(self._settings.word(knob.target, knob.name) for knob in self._knobs if knob.role == role)

    def _fitting(self, at_most: Cost) -> Iterator[_Fit | None]:
        """In the order of preference. A context that nobody asked for is given up before accuracy or speed is."""
        own, every, context = self._kv_types[:1], self._kv_types, self._goal.load.context
        asked, may_shorten = asks_context(self._subject), not self._subject.workload.context
        if at_most != "anything":
            found = self._search(own if at_most == "nothing" else every, context, offload=False)
            yield (
                found
                if found and found.option.assessment.memory.holds(found.goal.load) == found.goal.load.concurrency
                else None
            )
            return
        if not asked:
            yield self._search(own, context, offload=False)
        elif self._is_written("offload") and hosts_weights(self._before):
            yield self._search(own, context, offload=True)
        if asked:
            yield self._search(every, context, offload=None)
        if may_shorten:
            alone, longest = self._only_shortened(), self._search(every, None, offload=None)
            gains = longest and alone and longest.goal.load.context > _WORTH_MORE_CHANGES * alone.goal.load.context
            yield longest if gains or not alone else alone
        for length in [context] * asked + [None] * may_shorten:  # to start slowly is better than not to start
            found = self._search(own, length, offload=True)
            speed = found.option.assessment.speed if found else None
            yield found if speed and speed.decode_tokens_per_s >= _SLOWEST_TOKENS_PER_S else None

    def _overgrows(self, option: Option) -> bool:
        """Whether it would take more than its share of a card on which more is free."""
        if not self._roomier:
            return False
        free = {(card.gpu.name, card.index): card.vram.free_bytes for card in self._subject.profile.devices}
        grown = assessed(replace(self._goal, profile=self._roomier), option.kv_type, option.launch)
        return any(held.total_bytes > free[held.name, held.index] for held in grown.assessment.memory.devices)

    def _passes(self, option: Option) -> bool:
        return option.passes and not self._overgrows(option)

    def _back_on_cards(self) -> _Fit | None:
        """Accuracy is given up only to undo an offload that the user did not ask for."""
        kv_types = self._kv_types[:1] if self._is_written("offload") else self._kv_types
        found = self._search(kv_types, self._goal.load.context, offload=False)
        return found if found and found.option.seconds < self._before.seconds else None

    def _workload(self, context: int | None) -> Workload:
        load, given = self._goal.load, self._subject.workload
        return given.model_copy(
            update={"context": context, "concurrency": load.concurrency, "speculative": load.speculative}
        )

    def _search(self, kv_types: Sequence[str], context: int | None, *, offload: bool | None) -> _Fit | None:
        engine = self._engine
        offloaded = engine.offloaded if offload is not False else None
        in_place = replace(
            engine,
            kv_types=tuple(kv_types),
            candidates=lambda goal, kv_type: self._grafted(engine.candidates, goal, kv_type),
            offloaded=offloaded and (lambda goal, kv_type: self._grafted(offloaded, goal, kv_type)),
        )
        outcome = search(in_place, replace(self._goal, offload=offload), self._workload(context), thrifty=True)
        self._nearest = self._nearest or outcome
        chosen = outcome.chosen
        return _Fit(outcome.goal, chosen, self._values[id(chosen.launch)][1]) if self._passes(chosen) else None

    def _only_shortened(self) -> _Fit | None:
        load, copies = self._goal.load, self._engine.knobs.contexts(self._before.server)

        def at(length: int) -> _Fit:
            goal = replace(self._goal, load=self._workload(None).settle(length))
            values = self._possible({knob: str(length * copies) for knob in self._knobs if knob.role == "context"})
            return _Fit(goal, self._weigh(goal, values, self._before), values)

        least = max(USEFUL_CONTEXT, self._subject.workload.least_context)
        lengths = round_lengths(least, load.context, _STEPS_IN_AN_OCTAVE)
        if not lengths or not self._passes(at(lengths[0]).option):
            return None
        return at(
            lengths[bisect.bisect_left(lengths, True, 1, key=lambda length: not self._passes(at(length).option)) - 1]
        )

    def _own_profile(self, less: int = 0) -> Profile:
        """The cards and the nodes that the launch has."""
        profile = self._subject.profile
        devices = [card.with_free(card.vram.free_bytes - less) for card in profile.devices if id(card) in self._cards]
        nodes = 1 + max((held.node for held in self._before.assessment.memory.devices), default=0)
        return profile.model_copy(update={"devices": tuple(devices), "nodes": nodes})

    def _grafted(self, source: Callable[[Goal, str], Iterable[Launch]], goal: Goal, kv_type: str) -> list[Launch]:
        """The first candidate that passes as a part of the user's launch, or else the last."""
        own, offloads = kv_type == self._kv_types[0], source is not self._engine.candidates
        sized = [knob for knob in self._engine.knobs.sizing if not (own and knob.role == "cache")]
        last, less = self._launch({}) if own and not offloads else None, 0
        for _ in range(2):  # again, with room for what only the user's launch holds, such as a draft model
            plain = replace(goal, profile=self._own_profile(less))
            models = list(source(plain, kv_type)) or list(source(plain, self._engine.kv_types[0]) if own else ())
            for model in models:
                theirs, hides = Settings(model), any(knob.name in model.env for knob in VISIBILITY)
                for knobs in [sized, [*VISIBILITY, *sized]][: 1 + (hides and len(self._cards) > 1)]:
                    last = self._launch(self._possible({knob: theirs.value(knob.target, knob.name) for knob in knobs}))
                    if (option := assessed(goal, kv_type, last, offloads=offloads)).passes:
                        return [last]
            if not models or not (less := self._extra_bytes(option, plain, model)):
                break
        return [last] if last else []

    @staticmethod
    def _extra_bytes(grafted: Option, goal: Goal, model: Launch) -> int:
        if grafted.refusals or not (theirs := assessed(goal, "", model, offloads=grafted.offloads)).passes:
            return 0
        return max(0, theirs.least_free_bytes - grafted.least_free_bytes)

    def _possible(self, values: Values) -> Values:
        """Those that differ from the user's, and that the file has a place for."""
        for knob, value in values.items():
            if (knob, value) not in self._changes:
                changes, kind = self._settings.changes(setting(knob.target, knob.name, value)), (knob, not value)
                if changes and kind not in self._writable:  # an editor reads the whole file to tell
                    self._writable[kind] = all(map(self._subject.writable, changes))
                self._changes[knob, value] = changes if self._writable.get(kind) else None
        return {knob: value for knob, value in values.items() if self._changes[knob, value]}

    def _launch(self, values: Values) -> Launch:
        changes = itertools.chain.from_iterable(self._changes[item] or () for item in self._possible(values).items())
        launch = replace(amended(self._subject.launch, changes))
        self._values[id(launch)] = launch, values
        return launch

    def _weigh(self, goal: Goal, values: Values, like: Option) -> Option:
        return assessed(goal, like.kv_type, self._launch(values), offloads=like.offloads)

    def _as_good(self, goal: Goal, chosen: Option, values: Values) -> bool:
        option = self._weigh(goal, values, chosen)
        ours, theirs = option.assessment, chosen.assessment
        known = _warned(theirs.findings) | (_warned(self._before.assessment.findings) - set(SIZING_CODES))
        if not self._passes(option) or _warned(ours.findings) - known:
            return False
        if chosen.offloads and ours.speed and theirs.speed:
            slower = ours.speed.decode_tokens_per_s * CLEARLY_FASTER < theirs.speed.decode_tokens_per_s
            return not slower and ours.memory.holds(goal.load) >= theirs.memory.holds(goal.load)
        return ours.memory.holds(goal.load) >= theirs.memory.holds(goal.load)

    def _fewest(self, goal: Goal, chosen: Option, values: Values) -> Values:
        """Some settings hold only together, so each is also tried with its neighbour."""
        while True:
            count = len(values)
            for size in (1, 2):
                order = [knob for knob in self._knobs if knob in values]
                for first in range(len(order) - size + 1):
                    rest = {knob: value for knob, value in values.items() if knob not in order[first : first + size]}
                    values = rest if len(rest) < len(values) and self._as_good(goal, chosen, rest) else values
            if len(values) == count:
                return values

    def _eased(self, goal: Goal, chosen: Option, values: Values) -> Values:
        """A candidate has no more sequences or batch than the workload needs. The user gets as many as fit."""
        for knob in [knob for knob in self._knobs if knob in values and knob.usual]:
            old, new = str(self._settings.value(knob.target, knob.name)), str(values[knob])
            most, least = int(old) if old.isdecimal() else knob.usual, int(new) if new.isdecimal() else 2**62
            for number in (2**power for power in reversed(range(most.bit_length())) if least < 2**power):
                if self._as_good(goal, chosen, more := self._possible({**values, knob: str(number)})):
                    values = more
                    break
        return values


def _warned(findings: Iterable[Finding]) -> set[str]:
    return {finding.code for finding in findings if finding.severity != "note"}
