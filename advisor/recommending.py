"""From a model and a machine to a plan. Apart from the API, so that the command loads nothing else of it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from gpu_advisor.installed import installed_build
from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.machine import Machine, Progress, quietly
from gpu_advisor.plan import Command, NodeCommand, Plan
from gpu_advisor.probes.profile import Profile
from gpu_advisor.readers.models import read_model, served_as
from gpu_advisor.rules import choices
from gpu_advisor.rules.deployment import Deployment
from gpu_advisor.rules.engine import Engine, Goal
from gpu_advisor.rules.engines import ENGINES, engine_named, engine_suiting
from gpu_advisor.rules.exports import FLARE_ENV
from gpu_advisor.rules.launch import Build
from gpu_advisor.rules.model import Model
from gpu_advisor.rules.remedies import with_remedies
from gpu_advisor.rules.search import Outcome, search
from gpu_advisor.rules.workload import Workload


def recommend(
    model: Model | Path | str,
    workload: Workload | None = None,
    machine: Machine | None = None,
    *,
    engine: str | None = None,
    build: Build | None = None,
    deployment: Deployment | None = None,
    offload: bool | None = None,
    progress: Progress = quietly,
) -> Plan:
    """The best launch. If nothing fits, the nearest one, with findings that say what would.

    `engine` defaults to what suits the model and the card, and `offload` to where it leaves a usable speed.
    """
    machine, workload, build = machine or Machine(), workload or Workload(), build or Build()
    model = model if isinstance(model, Model) else read_model(model)
    rules = engine_named(engine) if engine else None  # a wrong name should not wait for the probes
    with machine.opened(progress) as (profile, local):
        profile = machine.budgeted(profile, model.path if local else None)
        rules = rules or engine_named(engine_suiting(model, machine.in_nodes(profile), workload.concurrency or 1))
        goal = Goal(
            served_as(model, ENGINES[rules.name].container),
            _laid_out(rules, machine, profile),
            workload.settle(model.trained_context),
            build.over(installed_build(rules.name)) if local else build,
            (deployment or Deployment()).over(Deployment(port=rules.port)),
            offload=offload,
        )
        outcome = search(rules, goal, workload)
        if local and (targets := choices.timing_targets(rules, outcome)):
            profile = machine.budgeted(local.tuned(targets), goal.model.path)
            # What is measured of LeapQuant may change the launch.
            again = choices.window_targets(rules, outcome)
            outcome = search(rules, replace(goal, profile=profile), workload) if again else outcome.on(profile)
    return _plan(rules, outcome)


def _laid_out(rules: Engine[Any], machine: Machine, profile: Profile) -> Profile:
    if rules.other_nodes:
        return machine.in_nodes(profile)
    if profile.nodes > 1:
        raise AdvisorError(f"{rules.name} runs on one machine: for several, use --engine vllm or --engine sglang")
    return profile


def _plan(rules: Engine[Any], outcome: Outcome) -> Plan:
    goal, launch = outcome.goal, outcome.chosen.launch
    others = rules.other_nodes(launch) if rules.other_nodes else ()
    nodes = tuple(NodeCommand(argv=tuple(other.words), env=other.environment) for other in others)
    command = Command.of(launch).model_copy(update={"other_nodes": nodes})
    plan = Plan.of(goal.model, goal.profile, command, with_remedies(rules, outcome).keyed(goal.deployment))
    made = choices.choices(rules, outcome)
    flare_env = dict(FLARE_ENV) if made.topk_width.value else {}
    return plan.model_copy(update={"choices": made, "flare_env": flare_env, "deployment": goal.deployment})
