"""Shell scripts and pasted commands, and the commands that other formats hold. Nothing is ever executed."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.readers.configs import slips
from gpu_advisor.readers.configs.config import Config
from gpu_advisor.readers.configs.processes.process import Process
from gpu_advisor.readers.configs.shell import pasted
from gpu_advisor.readers.configs.shell.budget import Budget, TooMuchWork
from gpu_advisor.readers.configs.shell.expansion import Outside
from gpu_advisor.readers.configs.shell.interpreter import Shell
from gpu_advisor.readers.configs.shell.reading import Reading
from gpu_advisor.readers.configs.shell.scripts import encoding_faults, without_returns
from gpu_advisor.readers.configs.shell.syntax import Block
from gpu_advisor.readers.configs.shell.words import Unparsable
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.readers.configs.text import Run, Text

EXPLANATIONS = slips.EXPLANATIONS
_MOST_GUARDS = 6
_NAMES_AN_ENGINE = re.compile(r"llama|vllm|sglang|strata", re.IGNORECASE)


def read(source: Source) -> Config:
    budget = Budget(source.name)
    budget.admit(source.text)
    if re.match(r"#!(?!.*sh\b)", source.text):
        return Config(())
    if source.text.startswith("#!") or source.name.lower().endswith((".sh", ".bash")):
        config = _script(Text.at(source), source, budget)
        return replace(config, findings=(*encoding_faults(source), *config.findings))
    text = without_returns(Text.at(source), Reading(source, budget))
    budget.spend(len(re.findall(r"[\\%<\n]", source.text)))
    errors, for_windows = list[AdvisorError](), pasted.is_for_windows(source.name, text)
    for reading in pasted.readings(text, for_windows=for_windows):
        try:
            if (config := _script(reading, source, budget, for_windows=for_windows)).servers:
                return config
        except AdvisorError as error:
            errors.append(error)
    if for_windows and errors and isinstance(errors[0], Unparsable):
        raise AdvisorError(
            f"of cmd and PowerShell only commands and variables are read, and {source.name} has more: "
            "give the server's command"
        )
    if errors:
        raise errors[0]
    return Config(())


def _script(script: Text, source: Source, budget: Budget, *, for_windows: bool = False) -> Config:
    shells = _runs(script, source, budget, for_windows=for_windows)
    reading = next(shells).reading
    if not reading.started and _NAMES_AN_ENGINE.search(script.chars):
        with contextlib.suppress(TooMuchWork):
            reading = next((shell.reading for shell in shells if shell.reading.started), reading)
    return reading.config()


def _runs(script: Text, source: Source, budget: Budget, *, for_windows: bool = False) -> Iterator[Shell]:
    """First with nothing given. Then with what it last asked for, with all of that, and each function alone."""
    required: set[str] = set()
    parsed: dict[tuple[Run, ...], Block] = {}
    for attempt in range(_MOST_GUARDS + 1):
        reading = Reading(source, budget, Outside(set(required)), parsed=parsed)
        yield (shell := _run(script, reading, {}, for_windows=for_windows))
        if not (asked := [name for name in reading.outside.asked if name not in required]):
            break
        required.update(asked[-1:] if attempt < _MOST_GUARDS - 1 else asked)
    for name in list(shell.functions) if shell.alive else ():
        with shell.subshell():
            shell.call(name, None)
    yield shell


def _run(script: Text, reading: Reading, env: Mapping[str, Text], *, for_windows: bool = False) -> Shell:
    shell = Shell(reading, Process(env=env, home=Path.home().as_posix(), inherits=True), for_windows=for_windows)
    shell.run_file(script, os.path.normpath((reading.source.path or Path("script")).absolute()))
    return shell


def variables(source: Source, given: Mapping[str, Text] | None = None) -> Mapping[str, Text]:
    """Those that a file of assignments leaves set, exported or not."""
    shell = _run(Text.at(source), Reading(source, Budget(source.name)), given or {})
    held = shell.state.scalars(exported=False) | shell.state.scalars(exported=True) if shell.alive else {}
    return {name: value for name, value in held.items() if value.assignment}


def started(
    processes: Sequence[Process], source: Source, lines: range, files: Mapping[str, Text] | None = None
) -> Config:
    """The servers that some commands start, through any wrappers and shells. `files` are scripts, by their path."""
    reading = Reading(source, Budget(source.name), files=files or {})
    for process in processes:
        Shell(reading, process, (lines,)).start(process)
    return reading.config()
