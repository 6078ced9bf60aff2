"""A log's failure beside the launch that it came from: the finding, and what the prediction must be corrected by."""

import bisect
import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.kernels.sizes import GIB, MIB, round_up, show_bytes
from gpu_advisor.probes.profile import Profile
from gpu_advisor.rules import builds
from gpu_advisor.rules.assess import assess
from gpu_advisor.rules.assessment import Assessment, DeviceMemory, Finding, Logged, Severity
from gpu_advisor.rules.engine import CARD_CODES, SIZING_CODES
from gpu_advisor.rules.engines import engine_named
from gpu_advisor.rules.fixing.amend import Settings, uses
from gpu_advisor.rules.fixing.graft import Subject
from gpu_advisor.rules.launch import Given, Launch, Word
from gpu_advisor.rules.logs.sightings import Reading, Sighting
from gpu_advisor.rules.proposals import Proposal, Remedy, Target, container, dropped, flag, remedy, setting
from gpu_advisor.rules.workload import Workload

_SOURCE = "\n\nSource: the engines' own messages, which rules/logs/messages.toml lists."
EXPLANATIONS = {
    "log-failure": "The log given with --log shows a failure that no setting of the config accounts for, such as a "
    f"model that is missing, or that gpu-advisor has no rule for.{_SOURCE}",
    "log-disagrees": "The log given with --log and the prediction differ: another process held memory, the server "
    "took more than was estimated, the log is of another launch, or a server that should fail has started.\n\nWhere "
    f"the log has the figure, it replaces the estimate, also for --fix.{_SOURCE}",
    "log-no-failure": "The log given with --log shows no failure.\n\nA server that the kernel kills for want of host "
    f"memory writes nothing. Then give the output of `dmesg`, `journalctl` or `kubectl describe pod` too.{_SOURCE}",
}
_PARTS = {"weights": "the weights", "cache": "the cache", "graphs": "CUDA graphs", "buffers": "compute buffers"}
_TOLERANCE = 256 * MIB
"""Assumed: how far two readings of a card's free memory may differ with nothing else running."""
_MOST_GUESSED_SHARE = 0.1
_LEAST_SHARE_STEP = 0.03
_OTHER_CACHE = 1.25
_STEP = 16 * MIB


@dataclass(frozen=True)
class Correction:
    """Bytes by which the machine has less than it was taken to have."""

    held: Mapping[int, int] = field(default_factory=dict)
    """Of each card's free memory, by its place in the profile."""
    lost: int = 0
    """Of every card's whole memory, which shrinks a budget that is a share of it."""
    host_bytes: int | None = None

    def on(self, profile: Profile) -> Profile:
        devices = []
        for place, card in enumerate(profile.devices):
            less, vram = self.held.get(place, 0) + self.lost, card.vram
            sizes = {"free_bytes": max(0, vram.free_bytes - less), "total_bytes": max(1, vram.total_bytes - self.lost)}
            devices.append(
                card.model_copy(update={"vram": vram.model_copy(update=sizes | {"basis": "assumed"})}) if less else card
            )
        host = {"free_bytes": self.host_bytes, "guessed": False} if self.host_bytes else {}
        return profile.model_copy(update={"devices": tuple(devices), "host": profile.host.model_copy(update=host)})


@dataclass(frozen=True)
class Diagnosis:
    failure: Finding | None = None
    notes: tuple[Finding, ...] = ()
    correction: Correction = field(default_factory=Correction)
    foreseen: str | None = None
    """The code of the error that predicted it."""
    suspects: tuple[tuple[Target, str], ...] = ()
    """The settings of which a change may be the cure."""

    def is_cured(self, before: Launch, after: Launch, findings: Sequence[Finding]) -> bool:
        """Whether an edit has dealt with the failure, as far as can be told without a start."""
        if before == after:
            return False
        if self.foreseen:
            return not any(one.code == self.foreseen and one.severity == "error" for one in findings)
        old, new = Settings(before), Settings(after)
        return any(_state(old, *suspect) != _state(new, *suspect) for suspect in self.suspects)


def _state(settings: Settings, target: Target, name: str) -> object:
    if target == "container":
        return given.value if (given := _given(settings.launch, name)) else None
    return settings.value(target, name), [use.name for use in uses(settings.launch) if use.name == name]


def _given(launch: Launch, name: str) -> Given[float] | None:
    return getattr(launch.enclosure, name, None)


def without_failure(reading: Reading, findings: Sequence[Finding]) -> Diagnosis:
    errors = [finding for finding in findings if finding.severity == "error"]
    if reading.ready and errors:
        message = f"the log shows the server loading its model, where {errors[0].code} is predicted"
        fix = "check that the log is of this config, and --gpu, --model and --engine-version"
        return Diagnosis(notes=(Finding(code="log-disagrees", severity="warning", message=message, fix=fix),))
    cut_off = reading.started and not reading.ready
    message = "the log shows no failure" + (
        ", and the server loading its model"
        if reading.ready
        else ", but it ends while the model is loading"
        if cut_off
        else ", nor a server starting"
    )
    fix = "if it died, the kernel may have killed it: add the output of `dmesg` or `kubectl describe pod` to the log"
    severity: Severity = "warning" if cut_off else "note"
    return Diagnosis(
        notes=(Finding(code="log-no-failure", severity=severity, message=message, fix=fix, uncertain=cut_off),)
    )


def diagnose(
    seen: Sighting, line: Logged, launch: Launch, findings: Sequence[Finding], subject: Subject | None, *, old: bool
) -> Diagnosis:
    """`subject` is None where the model is not known. An `old` log was written before the config was last fixed."""
    row, groups = seen.message, seen.groups
    limited = row.memory == "killed" and _given(launch, "memory_limit_bytes")
    memory = "cgroup" if limited else "host" if row.memory == "killed" else row.memory
    code = "memory-limit" if limited else row.code
    alike = CARD_CODES if code in CARD_CODES else (code,)
    foreseen = next((one for one in findings if one.code in alike and one.severity == "error"), None)
    enclosed = _enclosure_setting(code, launch, seen)
    blamed = list(_named(launch, [name.format_map(groups) for name in row.blames]))
    settings, word = Settings(launch), _word_of(launch, groups.get("flag"))
    places: list[object] = [word, launch.enclosure and enclosed and (_given(launch, enclosed.name) or launch.enclosure)]
    places += [*(settings.word(*name) for name in blamed), foreseen]
    elsewhere = "it was written before the last --fix" if old else _mismatch(seen, launch, subject)
    remedies = [*([remedy(enclosed)] if enclosed else ()), *_remedies(seen, launch, word)]
    correction, notes = Correction(), list[str]()
    if subject and not seen.retried:
        correction, notes, more = _corrected(seen, subject, guess=not elsewhere and not seen.outlived)
        remedies += more
    if not foreseen and (other := _other_version(seen, launch)):
        notes.append(other)
    if elsewhere:
        notes.append(f"the log seems to be of another launch: {elsewhere}")
    elif not (foreseen or notes or seen.outlived) and row.rank == "cause" and code != "log-failure" and subject:
        notes.append(f"{code} was not predicted: the build, the model or the machine may differ from what was assumed")
    survived = seen.outlived or row.rank == "request"
    failure = Finding(
        code=code,
        severity="note" if seen.retried and seen.outlived else "warning" if survived else "error",
        message=_told(seen),
        fix=foreseen.fix if foreseen and foreseen.code == code else row.fix.format_map(groups),
        span=next((span for place in places if (span := getattr(place, "span", None))), None),
        remedies=() if elsewhere or foreseen or survived else tuple(remedies),
        logged=line.model_copy(update={"memory": memory, "bytes": seen.size()}),
    )
    suspects = [(proposal.target, proposal.name) for each in remedies for proposal in each.proposals]
    if correction != Correction():
        suspects += [(knob.target, knob.name) for knob in engine_named(launch.engine).knobs.sizing]
    told = (Finding(code="log-disagrees", severity="note", message=note, fix="") for note in notes)
    if elsewhere:
        return Diagnosis(failure, tuple(told), correction)
    return Diagnosis(failure, tuple(told), correction, foreseen.code if foreseen else None, (*suspects, *blamed))


def _other_version(seen: Sighting, launch: Launch) -> str | None:
    releases = engine_named(launch.engine).releases
    if not (logged := seen.versions.get(launch.engine)):
        return None
    with contextlib.suppress(AdvisorError):
        if releases.find(logged).day != (assumed := releases.find(launch.build.version)).day:
            return f"the log is of {launch.engine} {logged}, not {assumed.name}: give --engine-version {logged}"
    return None


def _told(seen: Sighting) -> str:
    message, size = f"the log shows that {seen.message.says.format_map(seen.groups)}", seen.size()
    if size or seen.part:
        device = f" on GPU {seen.groups['device']}" if "device" in seen.groups else ""
        purpose = f" for {_PARTS[seen.part]}" if seen.part else ""
        message += f": it could not allocate {show_bytes(size) if size else 'room'}{device}{purpose}"
    if seen.serving and seen.message.rank != "request":
        message += ", after the model had loaded"
    return message + (
        "; it went on another way"
        if seen.retried and seen.outlived
        else "; it has loaded a model since"
        if seen.outlived
        else ""
    )


def _named(launch: Launch, names: Sequence[str]) -> Iterator[tuple[Target, str]]:
    """A role stands for each of the engine's knobs that has it."""
    for name in names:
        if name.islower() and not name.startswith("-"):
            yield from (
                (knob.target, knob.name) for knob in engine_named(launch.engine).knobs.sizing if knob.role == name
            )
        else:
            yield "flag" if name.startswith("-") else "variable", name


def _word_of(launch: Launch, name: str | None) -> Word | None:
    """argparse names a flag by its first spelling, whichever was written."""
    if not name:
        return None
    meant = engine_named(launch.engine).knobs.spelt(launch, name)
    same = (
        use
        for use in uses(launch)
        if use.name.replace("_", "-") == name.replace("_", "-") or (meant and use.spelt and use.spelt.key == meant.key)
    )
    return next((use.words[0] for use in same), None)


def _remedies(seen: Sighting, launch: Launch, word: Word | None) -> Iterator[Remedy]:
    row, groups = seen.message, seen.groups
    for table in (*row.sets, *(row.sets_serving if seen.serving else ())):
        proposals = [
            setting(target, name, value.format_map(groups) or None)
            for key, value in table.items()
            for target, name in _named(launch, [key])
        ]
        if "{flag}" in table:
            proposals = [dropped(word)] if word else []
        yield remedy(*proposals, gives_up=row.gives_up.format_map(groups))


def _enclosure_setting(code: str, launch: Launch, seen: Sighting) -> Proposal | None:
    """The log says that a limit was too low but not by how much, so it is doubled."""
    name = {
        "shared-memory": "shared_memory_bytes",
        "memory-limit": "memory_limit_bytes",
        "startup-too-short": "startup_s",
    }.get(code)
    given = _given(launch, name) if name else None
    if name == "shared_memory_bytes" and launch.enclosure and launch.enclosure.is_container:
        return container(name, round_up(max(GIB, 2 * int((given and given.value) or 0), 4 * (seen.size() or 0)), GIB))
    return container(name, 2 * int(given.value)) if name and given and given.value else None


def _mismatch(seen: Sighting, launch: Launch, subject: Subject | None) -> str | None:
    groups = seen.groups
    if "flag" in groups and not _word_of(launch, groups["flag"]) and all(word.known for word in launch.arguments):
        return f"this one has no {groups['flag']}"
    if not subject or not ("context" in groups or seen.part == "cache"):
        return None
    predicted = assess(subject.model, subject.profile, launch, Workload())
    if int(groups.get("context", predicted.workload.context)) != predicted.workload.context:
        return f"this one has a context of {predicted.workload.context:,}"
    cache = sum(held.kv_bytes + held.recurrent_bytes for held in predicted.memory.devices)
    if seen.message.memory == "gpu" and seen.part == "cache" and 0 < _OTHER_CACHE * cache < (seen.size() or 0):
        return f"this one's whole cache is {show_bytes(cache)}"
    return None


def _corrected(seen: Sighting, subject: Subject, *, guess: bool) -> tuple[Correction, list[str], list[Remedy]]:
    """By the log's own figures. If the failure is then still not predicted, by an assumed amount that explains it."""

    def under(correction: Correction) -> Assessment:
        return assess(subject.model, correction.on(subject.profile), subject.launch, subject.workload)

    if seen.message.memory != "gpu":
        host = seen.size("host")
        short = host and host + GIB < subject.profile.host.free_bytes
        note = f"the log shows {show_bytes(host or 0)} of the host's memory free, which the figures here take"
        return Correction(host_bytes=host if short else None), [note] * bool(short), []
    held, notes = _held_by_others(seen, subject)
    correction = Correction(held)
    if guess and seen.message.budget:
        free = (card.vram.free_bytes / card.vram.total_bytes for card in correction.on(subject.profile).devices)
        return correction, notes, list(_smaller_share(subject, 0, min(free)))
    if not guess or seen.message.code not in CARD_CODES:
        return correction, notes, []
    if seen.message.pool:
        lost = _lost_to_pool(seen, lambda lost: under(replace(correction, lost=lost)), subject.profile)
        note = f"the log shows a smaller pool than was estimated, so each card is taken to have {show_bytes(lost)} less"
        return replace(correction, lost=lost), notes + [note] * bool(lost), []
    predicted = under(correction)
    if _explains(predicted, held) or not (devices := predicted.memory.devices):
        return correction, notes, []
    fullest = min(devices, key=lambda device: device.free_bytes)
    past = min(max(seen.size() or 0, 2 * _TOLERANCE), int(_MOST_GUESSED_SHARE * fullest.available_bytes))
    less = max(0, fullest.available_bytes - _held_by_then(fullest, seen.part)) + past
    places = _places(subject)
    number = int(seen.groups.get("device", len(places)))
    held = dict(held) | {place: held.get(place, 0) + less for place in places[number : number + 1] or places}
    notes.append(
        f"the estimate leaves {show_bytes(max(0, fullest.free_bytes))} of the card free, so another process may have "
        f"held memory, or the server takes more than is counted: the figures here assume {show_bytes(less)} less"
    )
    return Correction(held), notes, list(_smaller_share(subject, past / fullest.available_bytes))


def _explains(assessment: Assessment, held: Mapping[int, int]) -> bool:
    """Once the log has shown memory in other hands, any want of room will do."""
    findings = assessment.findings
    return any(
        one.code in SIZING_CODES if held else one.code in CARD_CODES and one.severity == "error" for one in findings
    )


def _held_by_then(device: DeviceMemory, part: str | None) -> int:
    loaded = device.weights_bytes + device.overhead_bytes
    cached = loaded + device.kv_bytes + device.recurrent_bytes
    return {"weights": loaded, "cache": cached}.get(part or "", device.total_bytes)


def _places(subject: Subject) -> list[int]:
    """In the profile, of the cards as the server numbers them."""
    launch, profile = subject.launch, subject.profile
    seen = builds.reachable(profile, builds.backend_of(launch.build, profile), launch.environment)
    return [list(map(id, profile.devices)).index(id(card)) for card in seen]


def _held_by_others(seen: Sighting, subject: Subject) -> tuple[dict[int, int], list[str]]:
    held, notes, places, unnamed = {}, [], _places(subject), seen.free.get(None)
    for number, place in enumerate(places):
        card = subject.profile.devices[place]
        if not (
            logged := seen.free.get(number) or (unnamed if unnamed and (unnamed.every or len(places) == 1) else None)
        ):
            continue
        expected = card.vram.free_bytes - (int(card.context.value) if logged.opened and card.context else 0)
        if expected - logged.bytes > (0 if seen.message.budget else _TOLERANCE):
            held[place] = expected - logged.bytes
            notes.append(
                f"GPU {number} had {show_bytes(logged.bytes)} free when the server started, not "
                f"{show_bytes(expected)}: another process held {show_bytes(held[place])}, or the card is smaller. "
                "The figures here are the log's"
            )
    return held, notes


def _lost_to_pool(seen: Sighting, under: Callable[[int], Assessment], profile: Profile) -> int:
    """The least by which the cards must shrink for the pool to be as small as the log's. 0 if no amount does."""

    first = under(0)
    pool = min((held.kv_bytes + held.recurrent_bytes for held in first.memory.devices), default=0)
    token_bytes = max(1, pool / max(first.memory.kv_tokens, first.workload.context))  # it is shown with one request's
    if seen.message.pool == "short" and seen.pool_bytes is None and seen.pool_tokens is None:
        return 0
    tokens = (seen.pool_tokens or 0) if seen.pool_bytes is None else max(0, seen.pool_bytes) / token_bytes
    steps = range(0, min(card.vram.total_bytes for card in profile.devices), _STEP)
    lost = bisect.bisect_left(steps, True, key=lambda lost: under(lost).memory.kv_tokens <= tokens)
    return steps[lost] - min(0, seen.pool_bytes or 0) if 0 < lost < len(steps) else 0


def _smaller_share(subject: Subject, short: float, most: float = 1) -> Iterator[Remedy]:
    """A pool that takes what is left shrinks with the card, so a smaller card alone asks for no change."""
    engine = engine_named(subject.launch.engine)
    for knob in (knob for knob in engine.knobs.sizing if knob.role == "share"):
        share = min(most, engine.knobs.share(engine.resolve(subject.model, subject.profile, subject.launch)))
        yield remedy(flag(knob.name, f"{share - max(_LEAST_SHARE_STEP, short):.2f}"), gives_up="part of the cache")
