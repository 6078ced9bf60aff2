"""A plan for the terminal: the verdict and the command first."""

import itertools
import shlex
from collections import Counter

from gpu_advisor.kernels.sizes import MIB, show_bytes
from gpu_advisor.plan import NodeCommand, Outline, Plan
from gpu_advisor.probes.profile import Device
from gpu_advisor.rules import builds
from gpu_advisor.rules.assessment import DeviceMemory
from gpu_advisor.rules.choices import CHOICE_NAMES, Choices
from gpu_advisor.rules.engines import engine_named
from gpu_advisor.writers.finding_text import findings_text
from gpu_advisor.writers.script import flag_groups, script_name
from gpu_advisor.writers.terminal import painted, paragraph, table

_COMMAND_WIDTH = 76


def plan_text(plan: Plan) -> str:
    engine, sections = engine_named(plan.launch.engine), [[heading(plan.verdict, subject(plan))]]
    if plan.choices and plan.verdict != "fails":
        usage = [paragraph(engine.usage, "  ")] if engine.usage else []
        if not plan.model.path and (name := engine.model_of(plan.launch.launch())):
            usage.insert(0, paragraph(f"{name} stands for your copy of the model.", "  "))
        sections += [_command(plan.launch), usage + _options(plan), _other_nodes(plan), _choices(plan.choices)]
    sections += [list(findings_text(plan.findings, {}))]
    return "\n\n".join([*("\n".join(section) for section in sections if section), *figures(plan)])


def heading(verdict: str, text: str) -> str:
    return painted(verdict, verdict) + paragraph(f"{verdict}: {text}", indent=2)[len(verdict) :]


def subject(plan: Plan | Outline) -> str:
    engine, build = engine_named(plan.launch.engine), plan.launch.build
    server = f"{engine.name} {engine.releases.find(build.version).name}"
    if isinstance(plan, Outline):
        return f"{server}, with a model that is not known"
    if build.backend or (build.installed and build.installed.backends):
        server += f" {builds.backend_of(build, plan.profile)}"
    cards = Counter(f"{device.gpu.name} ({_origin(device)})" for device in plan.profile.devices)
    machine = " + ".join(f"{count}x {card}" if count > 1 else card for card, count in cards.items())
    machine += f", in each of {plan.profile.nodes} nodes" if plan.profile.nodes > 1 else ""
    return f"{plan.model.name}, {plan.model.weights}, with {server} on {machine}"


def figures(plan: Plan) -> list[str]:
    return ["\n".join(section) for section in (_memory(plan), _speed(plan)) if section]


def _origin(device: Device) -> str:
    return (
        "measured"
        if device.accounting
        else "this machine's card, catalog rates"
        if device.local
        else "from the catalog"
    )


def _options(plan: Plan) -> list[str]:
    return [f"  PARAMETER {name} {value}" for name, value in plan.launch.options.items()]


def _other_nodes(plan: Plan) -> list[str]:
    """The second node's command, as what it changes. The later ones differ from it only in their rank."""
    if not (others := plan.launch.other_nodes) or not plan.deployment:
        return []
    first = flag_groups(plan.launch.argv[1:])
    changes = " ".join(shlex.join(group) for group in flag_groups(others[0].argv[1:]) if group not in first)
    text = f"That is node 0, which the others reach at {plan.deployment.head_address} (--head-address). "
    text += f"Node 1 runs the same with {changes}{', and so on' * (len(others) > 1)}: --out writes {script_name(1)}."
    return [paragraph(text, "  ")]


def _command(command: NodeCommand) -> list[str]:
    program, (first, *groups) = command.argv[0], flag_groups(command.argv[1:])
    pieces = [f"{name}={shlex.quote(value)}" for name, value in command.env.items()]
    lines = [" "]
    for piece in (*pieces, f"{program} {shlex.join(first)}".rstrip(), *map(shlex.join, groups)):
        if len(lines[-1]) + len(piece) > _COMMAND_WIDTH and lines[-1].strip():
            lines[-1:] = [f"{lines[-1]} \\", "   "]
        lines[-1] += f" {piece}"
    return lines


def _choices(choices: Choices) -> list[str]:
    lines = []
    for key, choice in choices:
        value = "none" if choice.value is None else f"{choice.value} ({choice.basis})"
        lines.append(paragraph(f"{value}: {choice.why}", f"{CHOICE_NAMES[key]:14}"))
        if losers := [other for other in choice.runners_up if other.why not in choice.why]:
            lines.append(paragraph("not " + "; nor ".join(f"{o.value}: {o.why}" for o in losers), " " * 14))
    return lines


def _sizes(device: DeviceMemory) -> list[str]:
    parts = ("weights", "kv", "recurrent", "compute", "overhead", "total", "error", "free")
    return [f"{getattr(device, f'{part}_bytes') / MIB:,.0f}" for part in parts]


def _memory(plan: Plan) -> list[str]:
    memory, host = plan.memory, plan.profile.host
    rows = [["GPU", "weights", "KV", "state", "buffers", "overhead", "total", "within", "left"]]
    number = 0
    for sizes, alike in itertools.groupby(memory.devices, _sizes):
        count = len(list(alike))
        rows.append([f"{number}-{number + count - 1}" if count > 1 else str(number), *sizes])
        number += count
    title = f"Memory in MiB ({memory.basis}), for {memory.kv_tokens:,} cached tokens"
    if (span := memory.kv_tokens_range) and span[0] != span[1]:
        title += f" ({span[0]:,} to {span[1]:,})"
    if memory.devices:
        free, overhead = ({getattr(d, f"{part}_basis") for d in memory.devices} for part in ("available", "overhead"))
        title += f"; free memory {' or '.join(sorted(free))}, overhead {' or '.join(sorted(overhead))}"
    holders = [
        f"{holder.name} ({show_bytes(holder.bytes) if holder.bytes else 'size unknown'})"
        for device in plan.profile.devices
        for holder in device.vram.holders
    ]
    notes = f"The host holds {show_bytes(memory.host_bytes)} of {'an assumed' if host.guessed else 'its'} "
    notes += f"{show_bytes(host.total_bytes)}."
    notes += f" Already on the cards: {', '.join(holders)}; --assume-idle leaves them out." if holders else ""
    return [paragraph(title), *(table(rows, ">" * 9) if memory.devices else []), paragraph(notes, "  ")]


def _speed(plan: Plan) -> list[str]:
    if not (speed := plan.speed):
        return []
    load = plan.workload
    requests = ", summed over the requests" if load.concurrency > 1 else ""
    drafts = f", if {load.acceptance:.0%} of drafted tokens are accepted" if load.speculative else ""
    decode = f"{speed.decode_tokens_per_s:,.1f} tokens/s ({speed.low:,.0f} to {speed.high:,.0f})"
    decode += f" at a depth of {load.depth:,}"
    prompt = f"{speed.prefill_tokens_per_s:,.0f} tokens/s, so {speed.first_token_s:.2f} s for {load.prompt:,} tokens"
    return [
        f"Speed ({speed.basis})",
        paragraph(decode + requests + drafts, "  decode  "),
        paragraph(prompt, "  prompt  "),
    ]
