"""What the commands do, for Python callers. A fault that the caller can put right raises AdvisorError."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypedDict, Unpack

from gpu_advisor.fix import Fix
from gpu_advisor.fixing.saving import write_fix
from gpu_advisor.kernels.attention.shape import AttentionShape
from gpu_advisor.kernels.errors import AdvisorError, GpuError, PoolUnusableError
from gpu_advisor.kernels.gpu import Backend
from gpu_advisor.kernels.leapquant.shape import DeltaShape
from gpu_advisor.kernels.pool.elastic import ElasticPool
from gpu_advisor.machine import Machine, Progress, quietly, this_machine
from gpu_advisor.plan import Plan
from gpu_advisor.probes.profile import Profile
from gpu_advisor.readers.configs.plans import plan_in
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.readers.log import Log
from gpu_advisor.readers.models import read_model
from gpu_advisor.recommending import recommend
from gpu_advisor.rendering.options import Placement
from gpu_advisor.report import Report
from gpu_advisor.rules import choices
from gpu_advisor.rules.assessment import Finding
from gpu_advisor.rules.deployment import Deployment
from gpu_advisor.rules.launch import Build
from gpu_advisor.rules.model import Model
from gpu_advisor.rules.workload import Workload
from gpu_advisor.validation.outcome import Validation
from gpu_advisor.validation.request import Request
from gpu_advisor.validation.validator import Validator
from gpu_advisor.verification import Comparison, Verification
from gpu_advisor.verifying.options import Trial
from gpu_advisor.writers.folder import write_plan, write_pool
from gpu_advisor.writers.rendered import Rendered, write_rendered

__all__ = [
    "AdvisorError",
    "Build",
    "Comparison",
    "Deployment",
    "ElasticPool",
    "Finding",
    "Fix",
    "GpuError",
    "Log",
    "Machine",
    "Model",
    "Placement",
    "Plan",
    "PoolUnusableError",
    "Profile",
    "Rendered",
    "Report",
    "Source",
    "Trial",
    "Verification",
    "Workload",
    "compare",
    "fix",
    "load_plan",
    "probe",
    "read_model",
    "recommend",
    "render",
    "validate",
    "validate_config",
    "validate_plan",
    "verify",
    "write_fix",
    "write_plan",
    "write_pool",
    "write_rendered",
]

Config = Path | str | Source
"""A file, or a text that stands for one."""


def probe(
    shapes: Sequence[AttentionShape | DeltaShape] = (),
    *,
    model: Model | Path | str | None = None,
    workload: Workload | None = None,
    backend: Backend | None = None,
    progress: Progress = quietly,
) -> Profile:
    """Measure this machine afresh, and time the kernels at a model's shapes for a workload, or at those given."""
    if model:
        read = model if isinstance(model, Model) else read_model(model)
        shapes = [*shapes, *choices.probe_shapes(read, workload or Workload())]
    with this_machine(backend, progress) as local:
        profile = local.measured(again=True)
        return local.tuned([(device.gpu, shape) for device, shape in choices.probe_targets(profile.devices, shapes)])


def validate(
    command: Sequence[str] | str,
    workload: Workload | None = None,
    machine: Machine | None = None,
    *,
    model: Model | Path | str | None = None,
    weights: Sequence[str] = (),
    engine: str | None = None,
    build: Build | None = None,
    progress: Progress = quietly,
) -> Plan:
    """Assess a command, given as its words or as one line, without running it. `model` defaults to the one it names."""
    request = _request(workload, machine, model, weights, engine, build)
    words = [command] if isinstance(command, str) else command
    first, *others = Validator(request, progress).check(Source.pasted(words)).report().servers
    if others:
        raise AdvisorError(f"the command starts {len(others) + 1} servers: pass it to validate_config")
    if not isinstance(first.plan, Plan):
        raise AdvisorError(next(one.message for one in first.plan.findings if one.code == "model-unread"))
    return first.plan


class _Options(TypedDict, total=False):
    model: Model | Path | str | None
    weights: Sequence[str]
    engine: str | None
    build: Build | None
    log: Path | str | Log | None
    progress: Progress


def validate_config(
    config: Config, workload: Workload | None = None, machine: Machine | None = None, **options: Unpack[_Options]
) -> Report:
    """Assess every server of a file, or of `Source(name, text)`. What is given here beats the file's comments.

    It takes the options of `validate`, and `log`: a file, or `Log.of(text)`, from a run of this config.
    """
    validation, _ = _checked(config, workload, machine, **options)
    return validation.report()


def fix(
    config: Config, workload: Workload | None = None, machine: Machine | None = None, **options: Unpack[_Options]
) -> Fix:
    """The smallest changes that make a file pass, or a command: `Source.pasted(words)`. `write_fix` applies them.

    It takes the options of `validate_config`.
    """
    from gpu_advisor.fixing.fixes import fix_of

    return fix_of(*_checked(config, workload, machine, **options))


def render(
    config: Plan | Config,
    to: str = "sh",
    workload: Workload | None = None,
    machine: Machine | None = None,
    *,
    placement: Placement | None = None,
    template: Path | str | None = None,
    out: Path | str | None = None,
    model: Model | Path | str | None = None,
    weights: Sequence[str] = (),
    engine: str | None = None,
    build: Build | None = None,
    progress: Progress = quietly,
) -> Rendered:
    """Validate a plan or a config, and give the files that deploy it. `write_rendered` saves them.

    `to` is sh, systemd, compose, k8s, llama-swap or modelfile. `out` is where they will be saved, for those that
    name each other. A plan with a drop-in must be given as the path of its plan.json.
    """
    from gpu_advisor.rendering.renderer import rendered

    request = _request(workload, machine, model, weights, engine, build)
    given = config if isinstance(config, Plan) else _source(config)
    own = Path(template) if template else None
    return rendered(given, to, request, placement or Placement(), template=own, out=out, progress=progress)


def _checked(
    config: Config,
    workload: Workload | None,
    machine: Machine | None,
    *,
    log: Path | str | Log | None = None,
    progress: Progress = quietly,
    **asked: Any,
) -> tuple[Validation, Callable[[Source], Validation]]:
    """With the way to validate an edit of it."""
    check = Validator(_request(workload, machine, **asked), progress).check
    validation = check(_source(config))
    if log is None:
        return validation, check
    from gpu_advisor.fixing.logged import beside_log

    return beside_log(log if isinstance(log, Log) else Log.open(Path(log)), validation, check)


def load_plan(path: Path | str) -> Plan:
    """A plan.json."""
    return plan_in(_source(path))


def validate_plan(
    plan: Plan,
    workload: Workload | None = None,
    machine: Machine | None = None,
    *,
    model: Model | Path | str | None = None,
    build: Build | None = None,
) -> Plan:
    """Assess a plan again, on the profile that it holds unless `machine` names another."""
    validator = Validator(_request(workload, machine, model, build=build))
    (answer,) = validator.check_plan(plan, Source("<plan>", "")).report().servers
    assert isinstance(answer.plan, Plan)
    return answer.plan


def verify(
    config: Plan | Config,
    workload: Workload | None = None,
    machine: Machine | None = None,
    *,
    model: Model | Path | str | None = None,
    build: Build | None = None,
    trial: Trial | None = None,
    progress: Progress = quietly,
) -> Verification:
    """Start the installed engine as a plan or a config says, fill its context, and stop it again."""
    from gpu_advisor.verifying import single
    from gpu_advisor.verifying.subject import Subject

    request, trial = _request(workload, machine, model, build=build), trial or Trial()
    return single.verify(Subject.of(config, request, trial.program), trial, progress)


def compare(
    candidate: Plan | Config,
    reference: Plan | Config | None,
    workload: Workload | None = None,
    machine: Machine | None = None,
    *,
    model: Model | Path | str | None = None,
    build: Build | None = None,
    trial: Trial | None = None,
    progress: Progress = quietly,
) -> Comparison:
    """Time two servers in mirrored boots, and where a lossy setting sets them apart, run the decode-KL gate.

    With no `reference`, that is the candidate without its drop-in.
    """
    from gpu_advisor.verifying import mirrored
    from gpu_advisor.verifying.subject import Subject

    request, trial = _request(workload, machine, model, build=build), trial or Trial()
    ours = Subject.of(candidate, request, trial.program)
    theirs = ours.stock() if reference is None else Subject.of(reference, request, trial.program)
    return mirrored.compare(ours, theirs, trial, progress)


def _source(config: Config) -> Source:
    return config if isinstance(config, Source) else Source.open(Path(config))


def _request(
    workload: Workload | None,
    machine: Machine | None,
    model: Model | Path | str | None = None,
    weights: Sequence[str] = (),
    engine: str | None = None,
    build: Build | None = None,
) -> Request:
    named, kinds = str(model) if isinstance(model, Path) else model, [weights] if isinstance(weights, str) else weights
    return Request(workload or Workload(), machine or Machine(), named, kinds, engine, build or Build())
