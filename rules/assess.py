"""The one function that everything passes through."""

from gpu_advisor.probes.profile import Profile
from gpu_advisor.rules import budgets, checks, containers, exports, network, split_factor
from gpu_advisor.rules.assessment import Assessment, by_severity, verdict_of
from gpu_advisor.rules.engine import Case
from gpu_advisor.rules.engines import ENGINES, engine_named
from gpu_advisor.rules.launch import Launch
from gpu_advisor.rules.model import Model
from gpu_advisor.rules.unknowns import UNKNOWN_CODES, doubted, seeing_all, softened
from gpu_advisor.rules.verifying.corrections import with_observed_memory, with_observed_speed, with_observed_speeds
from gpu_advisor.rules.versions import UNLISTED
from gpu_advisor.rules.workload import Workload

_NOTHING_FITS = (
    "nothing-fits",
    "`recommend` found no launch that has room for a full load, and is fast enough to use.\n\n"
    "It shows the nearest one, and lists what would fit.\n\nSource: gpu-advisor's own search, in docs/choices.md.",
)
_A_FORKS_OWN = ("unknown-flag", "invalid-value", "kv-type-unsupported")
"""An image that is not listed may hold a fork, with flags and values of its own."""
_SHARED = (checks.check, budgets.check, containers.check, network.check, exports.check, split_factor.check)


def assess(model: Model, profile: Profile, launch: Launch, workload: Workload) -> Assessment:
    """The profile must have every rate: see `probes.trust`."""
    profile = with_observed_memory(profile, model, launch.engine, launch.build)

    def assessed(launch: Launch, *, advised: bool = False) -> Assessment:
        server = engine_named(launch.engine).resolve(model, profile, seeing_all(launch))
        return assess_resolved(model, profile, launch, server, workload, advised=advised)

    assessment = assessed(launch, advised=True)
    findings = softened(assessment.findings, launch, lambda other: assessed(other).findings)
    return assessment.model_copy(update={"findings": by_severity(findings)})


def assess_resolved(
    model: Model, profile: Profile, launch: Launch, server: object, workload: Workload, *, advised: bool = False
) -> Assessment:
    engine = engine_named(launch.engine)
    case = engine.case(model, profile, launch, server, workload)
    load, memory = case.load, case.memory
    findings = [finding for group in (*engine.checks, *_SHARED) for finding in group.run(case)]
    if case.version.outside:
        codes = _A_FORKS_OWN if launch.build.version == UNLISTED else ("unknown-flag",)
        findings = [doubted(finding) if finding.code in codes else finding for finding in findings]
    predictable = verdict_of(findings) != "fails" and not model.not_understood
    if advised and predictable and all(finding.code not in UNKNOWN_CODES for finding in findings):
        findings += [finding for group in engine.advice for finding in group.run(case)]
    speed = with_observed_speed(engine.speed(server, load), engine, case) if predictable else None
    admission = engine.admission(server, load) if predictable else None
    found = Assessment(workload=load, memory=memory, speed=speed, findings=by_severity(findings), admission=admission)
    return with_drop_in(found, model, profile, launch, server) if advised else found


def with_drop_in(assessment: Assessment, model: Model, profile: Profile, launch: Launch, server: object) -> Assessment:
    """With the speeds on our kernels and on the engine's own, which the search need not work out for each candidate."""
    if not assessment.speed:
        return assessment
    engine, load = engine_named(launch.engine), assessment.workload
    case = Case(model, profile, load, server, assessment.memory, launch)
    speeds = with_observed_speeds(engine.drop_in(server, launch, load), engine, case)
    return assessment.model_copy(update={"drop_in": speeds})


def at_depth(
    assessment: Assessment, model: Model, profile: Profile, launch: Launch, server: object, depth: int
) -> Assessment:
    """With its speeds at another depth, which changes neither the memory nor whether it starts."""
    engine, load = engine_named(launch.engine), assessment.workload.model_copy(update={"depth": depth})
    case = Case(model, profile, load, server, assessment.memory, launch)
    speed = assessment.speed and with_observed_speed(engine.speed(server, load), engine, case)
    return with_drop_in(
        assessment.model_copy(update={"workload": load, "speed": speed}), model, profile, launch, server
    )


def explanations() -> dict[str, str]:
    """Where engines explain one code in different words, each is given under its engine's name."""
    texts: dict[str, dict[str, list[str]]] = {}
    for name in ENGINES:
        for group in (*_SHARED, *engine_named(name).checks, *engine_named(name).advice):
            for code, text in group.explanations.items():
                texts.setdefault(code, {}).setdefault(text, []).append(name)
    joined = {
        code: "\n\n".join(f"{', '.join(names)}: {text}" if len(ways) > 1 else text for text, names in ways.items())
        for code, ways in texts.items()
    }
    return dict(sorted([_NOTHING_FITS, *joined.items()]))
