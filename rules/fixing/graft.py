"""Puts the sizes of `recommend`'s candidates into a user's own launch, so that its search can weigh the result."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpu_advisor.probes.profile import Profile
from gpu_advisor.rules import builds
from gpu_advisor.rules.changes import Change
from gpu_advisor.rules.deployment import Deployment
from gpu_advisor.rules.engine import Engine, Goal, Option
from gpu_advisor.rules.engines import engine_named
from gpu_advisor.rules.fixing.amend import Settings, amended
from gpu_advisor.rules.knobs import VISIBILITY, Knob
from gpu_advisor.rules.launch import Given, Launch, Word
from gpu_advisor.rules.model import Model
from gpu_advisor.rules.proposals import setting
from gpu_advisor.rules.search import assessed
from gpu_advisor.rules.workload import Workload

Values = Mapping[Knob, str | bool | None]
"""The settings that differ from the user's."""
_AUTOMATIC = ("0", "-1", "auto")


@dataclass(frozen=True)
class Subject:
    """A launch to put right, and what it is judged by."""

    model: Model
    profile: Profile
    launch: Launch
    workload: Workload
    writable: Callable[[Change], bool] = lambda _: True

    def written(self, *roles: str) -> list[Word]:
        """The values that it gives to the knobs with these roles."""
        settings, knobs = Settings(self.launch), engine_named(self.launch.engine).knobs.sizing
        return [word for knob in knobs if knob.role in roles and (word := settings.word(knob.target, knob.name))]

    @property
    def asks_context(self) -> bool:
        """Whether the context is the user's wish, and not the engine's default."""
        return bool(self.workload.context) or any(word.text not in _AUTOMATIC for word in self.written("context"))


class Grafter:
    def __init__(self, subject: Subject) -> None:
        if box := subject.launch.enclosure:  # these limits follow from the size, and have remedies of their own
            box = replace(box, host_ipc=Given(True), memory_limit_bytes=None, startup_s=None)
            subject = replace(subject, launch=replace(subject.launch, enclosure=box))
        self.subject, self.settings = subject, Settings(subject.launch)
        self.engine = engine = engine_named(subject.launch.engine)
        model, profile, launch = subject.model, subject.profile, subject.launch
        server = engine.resolve(model, profile, launch)
        # That a shorter --context would let more requests share the old cache is no reason to keep room for them.
        at_once = subject.workload.concurrency or engine.load(server, Workload()).concurrency
        load = engine.load(server, subject.workload.model_copy(update={"concurrency": at_once}))
        self.goal = Goal(model, profile, load, launch.build, Deployment())
        self.kv_types = engine.kv_types[engine.knobs.cache_rank(server) :]
        """The user's own, as near as the list has it, and those that are smaller."""
        self.as_written = assessed(self.goal, self.kv_types[0], launch)
        backend = builds.backend_of(launch.build, profile)
        self.cards = engine.knobs.cards(server) or builds.reachable(profile, backend, launch.environment)
        self._changes: dict[tuple[Knob, str | bool | None], list[Change] | None] = {}
        self._writable: dict[tuple[Knob, bool], bool] = {}
        self._made: list[tuple[Launch, Values]] = []

    def in_place(self, kv_types: Sequence[str], *, offloads: bool) -> Engine[Any]:
        """The engine, with candidates that are the user's launch."""
        engine, offloaded = self.engine, self.engine.offloaded if offloads else None
        return replace(
            engine,
            kv_types=tuple(kv_types),
            candidates=lambda goal, kv_type: self._grafted(engine.candidates, goal, kv_type),
            offloaded=offloaded and (lambda goal, kv_type: self._grafted(offloaded, goal, kv_type)),
        )

    def possible(self, values: Values) -> Values:
        """Those that differ from the user's, and that the file has a place for."""
        for knob, value in values.items():
            if (knob, value) not in self._changes:
                changes, kind = self.settings.changes(setting(knob.target, knob.name, value)), (knob, not value)
                if changes and kind not in self._writable:  # an editor reads the whole file to tell
                    self._writable[kind] = all(map(self.subject.writable, changes))
                self._changes[knob, value] = changes if self._writable.get(kind) else None
        return {knob: value for knob, value in values.items() if self._changes[knob, value]}

    def launch_with(self, values: Values) -> Launch:
        values = self.possible(values)
        changes = itertools.chain.from_iterable(self._changes[item] or () for item in values.items())
        self._made.append((launch := replace(amended(self.subject.launch, changes)), values))
        return launch

    def values_of(self, launch: Launch) -> Values:
        return next(values for made, values in self._made if made is launch)

    def own_profile(self, less: int = 0) -> Profile:
        """The cards and the nodes that the launch has."""
        profile, own = self.subject.profile, set(map(id, self.cards))
        devices = tuple(card.with_free(card.vram.free_bytes - less) for card in profile.devices if id(card) in own)
        nodes = 1 + max((held.node for held in self.as_written.assessment.memory.devices), default=0)
        return profile.model_copy(update={"devices": devices, "nodes": nodes})

    def _grafted(self, source: Callable[[Goal, str], Iterable[Launch]], goal: Goal, kv_type: str) -> list[Launch]:
        """The first candidate that passes as a part of the user's launch, or else the last."""
        own, offloads = kv_type == self.kv_types[0], source is not self.engine.candidates
        sized = [knob for knob in self.engine.knobs.sizing if not (own and knob.role == "cache")]
        last, less = self.launch_with({}) if own and not offloads else None, 0
        # A candidate drafts with the model's own block, and the user's launch may have another way.
        load = goal.load if goal.model.can_draft else goal.load.model_copy(update={"speculative": 0})
        for _ in range(2):  # again, with room for what only the user's launch holds, such as a draft model
            plain = replace(goal, profile=self.own_profile(less), load=load)
            models = list(source(plain, kv_type)) or list(source(plain, self.engine.kv_types[0]) if own else ())
            for model in models:
                theirs, picks = Settings(model), len(self.cards) > 1 and any(k.name in model.env for k in VISIBILITY)
                for knobs in (sized, [*VISIBILITY, *sized])[: 1 + picks]:
                    last = self.launch_with({knob: theirs.value(knob.target, knob.name) for knob in knobs})
                    if (option := assessed(goal, kv_type, last, offloads=offloads)).passes:
                        return [last]
            if less or not models or not (less := _extra_bytes(option, plain, model)):
                break
        return [last] if last else []


def _extra_bytes(grafted: Option, goal: Goal, model: Launch) -> int:
    """How much more than the candidate its graft takes, both on the whole cards."""
    if grafted.refusals or not (theirs := assessed(goal, "", model, offloads=grafted.offloads)).fits:
        return 0
    rooms = [
        min((held.free_bytes - held.error_bytes for held in each.assessment.memory.devices), default=0)
        for each in (theirs, grafted)
    ]
    return max(0, rooms[0] - rooms[1])
