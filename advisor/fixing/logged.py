"""A log beside a file: finds the server that each failure belongs to, and adds it to that server's findings."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import PureWindowsPath
from typing import NamedTuple

from gpu_advisor.fixing.saving import fixed_at
from gpu_advisor.fixing.trial import subject_of
from gpu_advisor.readers.configs.secrets import REDACTED
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.readers.log import Log, Stream
from gpu_advisor.rules.assess import assess
from gpu_advisor.rules.assessment import Logged, by_severity
from gpu_advisor.rules.engine import SIZING_CODES
from gpu_advisor.rules.engines import engine_named
from gpu_advisor.rules.launch import Launch
from gpu_advisor.rules.logs import sightings
from gpu_advisor.rules.logs.diagnosis import Correction, Diagnosis, diagnose, without_failure
from gpu_advisor.rules.logs.sightings import Reading, Sighting
from gpu_advisor.validation.outcome import Checked, Validation

_LEAD, _QUOTED = 80, 400
"""Characters of a long line: before the message, and in all."""

Check = Callable[[Source], Validation]


class _Witnessed(NamedTuple):
    launch: Launch
    diagnosis: Diagnosis


def beside_log(log: Log, validation: Validation, check: Check) -> tuple[Validation, Check]:
    """The validation with what the log shows, and a `check` that gives the same for the file's edits."""
    evidence = _Evidence(log, validation)
    return evidence.on(validation), lambda source: evidence.on(check(source))


class _Evidence:
    """What a log says of a file as it was. It holds for the file's edits too."""

    def __init__(self, log: Log, validation: Validation) -> None:
        servers, readings = validation.servers, [(stream, sightings.read(stream.text)) for stream in log.streams]
        ours = [one for one in readings if any(_is_named(one[0], checked) for checked in servers)]
        readings = [one for one in readings if not ours or one in ours or not one[0].name]
        telling = [one for one in readings if one[1].failure or one[1].started or one[1].ready] or readings[:1]
        fixed = fixed_at(validation.source)
        old = bool(fixed and log.written_at and log.written_at < fixed)
        self._by_place: dict[int, _Witnessed] = {}
        for stream, reading in sorted(telling, key=lambda one: _gravity(one[1])):
            place = max(range(len(servers)), key=lambda at: _likeness(stream, reading, servers[at]))
            checked = servers[place]
            if seen := reading.failure:
                line = _line(log, stream, seen, validation)
                diagnosis = diagnose(seen, line, checked.launch, checked.findings, subject_of(checked), old=old)
            else:
                diagnosis = without_failure(reading, checked.findings)
            self._by_place[place] = _Witnessed(checked.launch, diagnosis)

    def on(self, validation: Validation) -> Validation:
        servers = (
            _with(checked, self._by_place[place]) if place in self._by_place else checked
            for place, checked in enumerate(validation.servers)
        )
        return replace(validation, servers=tuple(servers))


def _gravity(reading: Reading) -> tuple[bool, bool, bool]:
    """Of several streams for one server, the gravest counts."""
    seen = reading.failure
    return bool(seen), bool(seen and not seen.outlived), bool(seen and seen.message.rank == "cause")


def _is_named(stream: Stream, checked: Checked) -> bool:
    parts = re.findall(r"[A-Za-z0-9]+", checked.server.name)
    return bool(parts and re.search(rf"(^|[^A-Za-z0-9]){'[-_/.]'.join(parts)}($|[^A-Za-z0-9])", stream.name))


def _likeness(stream: Stream, reading: Reading, checked: Checked) -> tuple[int, ...]:
    launch, seen = checked.launch, reading.failure
    model = PureWindowsPath(engine_named(launch.engine).model_of(launch) or "").name
    return (
        _is_named(stream, checked) and len(checked.server.name),
        re.split(r"\W", launch.engine)[0] in stream.text.lower(),
        stream.text.rfind(model, 0, seen.match.end() if seen else None) if model else -1,
        bool(seen and any(word.text == seen.groups.get("flag") for word in launch.arguments)),
        bool(seen and any(finding.code == seen.message.code for finding in checked.findings)),
        (checked.verdict == "fails") == bool(seen),
    )


def _line(log: Log, stream: Stream, seen: Sighting, validation: Validation) -> Logged:
    text, match = stream.text, seen.match
    start, end = text.rfind("\n", 0, match.start()) + 1, (text + "\n").index("\n", match.start())
    line = text[start : match.start("secret")] + REDACTED if "secret" in seen.groups else text[start:end]
    line = validation.secrets.masked(line)
    found = match.re.search(line)
    first = max(0, found.start() - _LEAD) if found and len(line) > _QUOTED else 0
    shown = "..." * bool(first) + line[first : first + _QUOTED].strip() + "..." * (len(line) > first + _QUOTED)
    return Logged(file=log.name, line=stream.numbers[text.count("\n", 0, start)], text=shown)


def _with(checked: Checked, witnessed: _Witnessed) -> Checked:
    diagnosis, findings = witnessed.diagnosis, checked.findings
    if checked.model and diagnosis.correction != Correction():
        profile = diagnosis.correction.on(checked.profile)
        assessment = assess(checked.model, profile, checked.launch, checked.workload)
        sizing = set(SIZING_CODES) - {finding.code for finding in checked.silenced}
        findings = (
            *(finding for finding in findings if finding.code not in sizing),
            *(finding for finding in assessment.findings if finding.code in sizing),
        )
        checked = replace(checked, profile=profile, assessment=assessment)
    lasts = diagnosis.failure and not diagnosis.is_cured(witnessed.launch, checked.launch, findings)
    failures = [diagnosis.failure] if lasts and diagnosis.failure else []
    return replace(checked, findings=by_severity([*failures, *findings, *diagnosis.notes]))
