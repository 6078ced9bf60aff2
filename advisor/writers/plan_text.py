"""A plan for the terminal, on one screen: the verdict and the command first."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpu_advisor.plan import Outline, Plan
from gpu_advisor.probes.profile import Device
from gpu_advisor.rules import builds
from gpu_advisor.rules.assessment import Choice
from gpu_advisor.rules.choices import CHOICE_NAMES, Choices
from gpu_advisor.rules.engines import engine_named
from gpu_advisor.rules.workload import Load
from gpu_advisor.writers.command_text import command_lines, other_nodes, parameters, remarks
from gpu_advisor.writers.finding_text import findings_text
from gpu_advisor.writers.memory_text import holders, memory_bars, memory_table
from gpu_advisor.writers.terminal import columns, labelled, painted, paragraph, printable, wrapped


def plan_text(plan: Plan, *, verbose: bool = False) -> str:
    sections, choices = [[heading(plan.verdict, subject(plan))]], plan.choices if plan.verdict != "fails" else None
    findings = list(findings_text(plan.findings, {}))
    if not choices:
        sections += [findings, figures(plan, verbose=verbose)]
    elif verbose:
        sections += [_command(plan), figures(plan, verbose=True), [*_choices(choices), *_flare(plan)], findings]
    else:
        sections += [_command(plan), [*figures(plan), *_chosen(plan, choices), *_flare(plan)], findings]
    return "\n\n".join("\n".join(section) for section in sections if section)


def written_text(folder: Path, paths: Sequence[Path]) -> str:
    """A folder stands for the files in it."""
    inside = (path.relative_to(folder).parts for path in paths)
    names = dict.fromkeys(parts[0] + "/" * (len(parts) > 1) for parts in inside)
    return paragraph(f"Wrote {', '.join(names)} in {folder}", indent=2)


def heading(verdict: str, text: str) -> str:
    return painted(verdict, verdict) + paragraph(f"{verdict}: {text}", indent=2)[len(verdict) :]


def subject(plan: Plan | Outline) -> str:
    if isinstance(plan, Outline):
        return f"{_engine(plan)}, with a model that is not known"
    return f"{plan.model.name}, {plan.model.weights}, with {setting(plan)}"


def _engine(plan: Plan | Outline) -> str:
    engine = engine_named(plan.launch.engine)
    return f"{engine.name} {engine.releases.find(plan.launch.build.version).name}"


def setting(plan: Plan) -> str:
    """The engine and the cards."""
    server, build = _engine(plan), plan.launch.build
    if build.backend or (build.installed and build.installed.backends):
        server += f" {builds.backend_of(build, plan.profile)}"
    cards = Counter(f"{device.gpu.name} ({_origin(device)})" for device in plan.profile.devices)
    machine = " + ".join(f"{count}x {card}" if count > 1 else card for card, count in cards.items())
    machine += f", in each of {plan.profile.nodes} nodes" if plan.profile.nodes > 1 else ""
    return f"{server} on {machine}"


def _origin(device: Device) -> str:
    return (
        "measured"
        if device.accounting
        else "this machine's card, catalog rates"
        if device.local
        else "from the catalog"
    )


def figures(plan: Plan, *, verbose: bool = False) -> list[str]:
    memory = memory_table(plan) if verbose else memory_bars(plan)
    return [*memory, *wrapped(holders(plan), "  ", "  "), *_speed(plan)]


def conditions(load: Load) -> str:
    """What a decode rate holds under."""
    requests = ", summed over the requests" if load.concurrency > 1 else ""
    return requests + (f", if {load.acceptance:.0%} of drafted tokens are accepted" if load.speculative else "")


def _command(plan: Plan) -> list[str]:
    lines = [f"  {' '.join(line)}" for line in command_lines(plan.launch, min(columns(), 80) - 2)]
    notes = " ".join(filter(None, (other_nodes(plan), *remarks(plan))))
    # They are comments to a shell, so that a line too many can be pasted.
    lines += wrapped(notes, "  # ", "  # ")
    return lines + [f"  #   {printable(line)}" for line in parameters(plan)]


def _speed(plan: Plan) -> Iterator[str]:
    if not (speed := plan.speed):
        return
    load = plan.workload
    decode = f"{speed.decode_tokens_per_s:,.1f} tokens/s ({speed.low:,.0f} to {speed.high:,.0f})"
    yield labelled("Decode", f"{decode} at a depth of {load.depth:,}{conditions(load)} ({speed.basis})")
    both = plan.drop_in
    if both and (both.in_use or (plan.choices and both.with_tokens_per_s > both.without_tokens_per_s)):
        rates = f"{both.with_tokens_per_s:,.1f} tokens/s with it, {both.without_tokens_per_s:,.1f} without"
        yield labelled("Drop-in", f"{rates} ({both.basis}); {'in use' if both.in_use else '--accelerate uses it'}")
    prompt = f"{speed.prefill_tokens_per_s:,.0f} tokens/s, so {speed.first_token_s:.2f} s for {load.prompt:,} tokens"
    yield labelled("Prompt", f"{prompt} ({speed.uncorrected_basis})")


def _chosen(plan: Plan, choices: Choices) -> Iterator[str]:
    """The cache type with its main reason and what it costs. Of the others, only their values."""
    kv_dtype, leapquant = choices.kv_dtype, choices.leapquant_window
    if kv_dtype.value is not None:
        cost = engine_named(plan.launch.engine).kv_costs.get(str(kv_dtype.value))
        reason = kv_dtype.why.partition("; ")[0] + (f"; it is lossy: {cost}" if cost else "")
        yield labelled("Cache", f"{_value(kv_dtype)}: {reason}")
    others: dict[str, list[str]] = {"Chosen": [], "Emitted": []}
    for key, choice in choices:
        if choice is not kv_dtype and choice.value is not None:
            text = f"{CHOICE_NAMES[key]} {choice.value} ({choice.basis}{', lossy' * (choice is leapquant)})"
            others["Emitted" if choice.applied_by == "emitted-only" else "Chosen"].append(text)
    lines = [(label, ", ".join(texts)) for label, texts in others.items() if texts]
    yield from (labelled(label, text + "; -v says why" * (label == lines[-1][0])) for label, text in lines)


def _flare(plan: Plan) -> Iterator[str]:
    if settings := " ".join(f"{name}={value}" for name, value in plan.flare_env.items()):
        yield labelled("FLARE", f"if you run it there, give both the export and the server {settings}")


def _value(choice: Choice) -> str:
    return "none" if choice.value is None else f"{choice.value} ({choice.basis})"


def _choices(choices: Choices) -> list[str]:
    lines = []
    for key, choice in choices:
        lines.append(paragraph(f"{_value(choice)}: {choice.why}", f"{CHOICE_NAMES[key]:14}"))
        if losers := [other for other in choice.runners_up if other.why not in choice.why]:
            lines.append(paragraph("not " + "; nor ".join(f"{o.value}: {o.why}" for o in losers), " " * 14))
    return lines
