"""From a model and a machine to a plan. Apart from the API, so that the command loads nothing else of it."""

import contextlib
from dataclasses import replace

from gpu_advisor.installed import installed_build
from gpu_advisor.kernels.attention.shape import AttentionShape
from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.kernels.leapquant.shape import DeltaShape
from gpu_advisor.machine import Machine, Progress, quietly, this_machine
from gpu_advisor.plan import Command, NodeCommand, Plan
from gpu_advisor.probes.profile import Device
from gpu_advisor.readers.models import served_as
from gpu_advisor.rules import choices
from gpu_advisor.rules.deployment import Deployment
from gpu_advisor.rules.engine import Goal
from gpu_advisor.rules.engines import ENGINES, engine_named, engine_suiting
from gpu_advisor.rules.launch import Build
from gpu_advisor.rules.model import Model
from gpu_advisor.rules.remedies import with_remedies
from gpu_advisor.rules.search import search
from gpu_advisor.rules.workload import Workload
from gpu_advisor.validation.request import over


def recommend(
    model: Model,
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
    machine, workload = machine or Machine(), workload or Workload()
    build, deployment = build or Build(), deployment or Deployment()
    if engine:
        engine_named(engine)  # a wrong name should not wait for the probes
    with contextlib.ExitStack() as stack:
        local = None
        if not (profile := machine.named()):
            local = stack.enter_context(this_machine(machine.backend, progress))
            profile = local.measured()
        profile = machine.budgeted(profile, model.path if local else None)
        rules = engine_named(engine or engine_suiting(model, machine.in_nodes(profile), workload.concurrency or 1))
        profile = machine.in_nodes(profile) if rules.other_nodes else profile
        if profile.nodes > 1 and not rules.other_nodes:
            raise AdvisorError(f"{rules.name} runs on one machine: for several, use --engine vllm or --engine sglang")
        model = served_as(model, ENGINES[rules.name].container)
        build = over(installed_build(rules.name), build) if local else build
        deployment = over(Deployment(port=rules.port), deployment)
        goal = Goal(model, profile, workload.settle(model.trained_context), build, deployment, offload=offload)
        outcome = search(rules, goal, workload)
        states = choices.window_targets(rules, outcome) if local else []
        attention = choices.kernel_targets(rules, outcome) if local else []
        targets: list[tuple[Device, AttentionShape | DeltaShape]] = [*attention, *states]
        if local and targets:
            tuned = machine.budgeted(local.tuned([(device.gpu, shape) for device, shape in targets]), model.path)
            # What is measured of LeapQuant may change the launch.
            outcome = search(rules, replace(goal, profile=tuned), workload) if states else outcome.on(tuned)
    launch = outcome.chosen.launch
    plan = Plan.of(model, outcome.goal.profile, Command.of(launch), with_remedies(rules, outcome).keyed(deployment))
    others = rules.other_nodes(launch) if rules.other_nodes else ()
    nodes = tuple(NodeCommand(argv=tuple(other.words), env=other.environment) for other in others)
    command = plan.launch.model_copy(update={"other_nodes": nodes})
    return plan.model_copy(
        update={"launch": command, "choices": choices.choices(rules, outcome), "deployment": deployment}
    )
