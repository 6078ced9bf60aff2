"""The answer of `recommend` and `validate`, in the form that --json prints and plan.json stores."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

from pydantic import ConfigDict, Field

from gpu_advisor.probes.profile import Profile, Record
from gpu_advisor.rules.assessment import Admission, Assessment, DropInSpeed, Finding, Memory, Speed, Verdict
from gpu_advisor.rules.choices import Choices
from gpu_advisor.rules.deployment import Deployment
from gpu_advisor.rules.launch import Build, Launch, Word
from gpu_advisor.rules.model import Model
from gpu_advisor.rules.workload import Load


class NodeCommand(Record):
    argv: tuple[str, ...] = Field(min_length=1)
    env: dict[str, str]


class Command(NodeCommand):
    engine: str
    build: Build
    options: dict[str, str] = Field(default_factory=dict)
    configured: tuple[str, ...] = ()
    other_nodes: tuple[NodeCommand, ...] = ()

    @staticmethod
    def of(launch: Launch, masked: Callable[[str], str] = str) -> "Command":
        return Command(
            engine=launch.engine,
            argv=tuple(masked(word.text) for word in launch.argv),
            env={masked(name): masked(word.text) for name, word in launch.env.items()},
            build=launch.build,
            options={masked(name): masked(word.text) for name, word in launch.options.items()},
            configured=tuple(masked(word.text) for word in launch.configured),
        )

    def launch(self) -> Launch:
        options = {name: Word(text) for name, text in self.options.items()}
        launch = Launch.of(self.engine, self.argv, self.env, self.build)
        return replace(launch, options=options, configured=tuple(map(Word, self.configured)))


class Versioned(Record):
    """The number changes only if a key goes, or changes its meaning."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    schema_version: Literal[1] = Field(default=1, alias="schema")


class _Judged(Versioned):
    verdict: Verdict
    launch: Command

    def summary(self) -> dict[str, Any]:
        """Less the model's shape and the profile, which only a saved plan needs."""
        return self.model_dump(mode="json", exclude={"model", "profile"})

    def summary_json(self) -> str:
        return json.dumps(self.summary(), indent=2)


class Outline(_Judged):
    """For a server whose model cannot be read."""

    memory: None = None
    speed: None = None
    findings: tuple[Finding, ...]
    workload: None = None


class Advice(_Judged):
    """One server's launch, and what will come of it."""

    choices: Choices | None = Field(default=None, exclude_if=lambda choices: choices is None)
    flare_env: dict[str, str] = Field(default_factory=dict, exclude_if=lambda env: not env)
    """For sparse attention: what FLARE's export and its server must both have. No other engine reads it."""
    memory: Memory
    speed: Speed | None
    admission: Admission | None = None
    drop_in: DropInSpeed | None = None
    findings: tuple[Finding, ...]
    workload: Load
    deployment: Deployment | None = Field(default=None, exclude_if=lambda deployment: deployment is None)


class Plan(Advice):
    """Advice with the model's shape and the profile that it rests on."""

    model: Model
    profile: Profile

    @staticmethod
    def of(model: Model, profile: Profile, launch: Command, assessment: Assessment) -> "Plan":
        return Plan(verdict=assessment.verdict, launch=launch, model=model, profile=profile, **dict(assessment))
