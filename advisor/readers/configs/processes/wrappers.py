"""Sees through programs that only start another: env, sudo, `docker run`. The facts are in wrappers.toml."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import tomli

from gpu_advisor.readers.configs import slips
from gpu_advisor.readers.configs.processes.options import Option, options_of
from gpu_advisor.readers.configs.processes.process import Barrier, Process, Slot, assigned, place_of
from gpu_advisor.readers.configs.processes.programs import may_be, started_by
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.readers.configs.text import UNKNOWN, Text

_MOST_WRAPPERS = 16
_RUNTIMES = ("docker", "podman", "nerdctl", "nvidia-docker")


@dataclass(frozen=True)
class _Wrapper:
    also: Sequence[str] = ()
    takes: str = ""
    operands: int = 0
    assigns: bool = False
    clears: str = ""
    keeps: str | None = None
    folder: str = ""
    detaches: str = ""
    idle: str = ""
    script: bool = False
    shapes: bool = False


@functools.cache
def _wrappers() -> dict[str, _Wrapper]:
    rows = tomli.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
    return {name: _Wrapper(**row) for key, row in rows.items() for name in (key, *row.get("also", ()))}


def unwrapped(process: Process, source: Source) -> Process:
    """With no words, if it starts nothing."""
    for _ in range(_MOST_WRAPPERS):
        if not process.words or started_by(process.words):
            break
        first, *rest = process.words
        leading = [process.program, *(word.chars for word in rest[:2])]
        names = (" ".join(leading[:count]) for count in (3, 2, 1))
        if name := next((name for name in names if name in _wrappers()), None):
            process = _through(process, name)
        elif any(may_be(first, runtime) for runtime in _RUNTIMES):
            from gpu_advisor.readers.configs.processes.docker_run import contained  # most commands need no image table

            process = contained(process, source)
        elif first.chars == UNKNOWN and len(rest) > 1:  # as in $SUDO or $NUMA
            process = replace(process, words=tuple(rest))
        else:
            break
    return process


def _through(process: Process, name: str) -> Process:
    wrapper, last = _wrappers()[name], len(name.split()) - 1
    options, words = options_of(process.words[last + 1 :], wrapper.takes.split().__contains__)

    def given(names: str) -> list[Option]:
        return [option for option in options if option.name in names.split()]

    if given(wrapper.idle):
        return replace(process, words=())
    if given(wrapper.clears):
        process = replace(process, env={}, unexported={}, barriers=(), inherits=False)
    if wrapper.keeps is not None and all(option.value for option in given(wrapper.keeps)):
        process = _behind_sudo(process, name, [option.value.chars for option in given(wrapper.keeps) if option.value])
    unset = [option.value.chars for option in given("-u --unset") if option.value and name == "env"]
    env = {variable: value for variable, value in process.env.items() if variable not in unset}
    words = words[wrapper.operands :]
    if wrapper.shapes:
        own = " ".join(word.shown for word in process.words[: len(process.words) - len(words)])
        process = replace(process, surroundings=(*process.surroundings, own))
    if wrapper.assigns:
        count = next((index for index, word in enumerate(words) if not _sets(word)), len(words))
        env |= dict(filter(None, map(assigned, words[:count])))
        process = process.finding(*(slips.not_read(word) for word in words[:count] if not assigned(word)))
        words = words[count:]
        slots = (*(Slot(place_of(word)) for word in words[:1]), *process.variable_slots)
        process = replace(process, variable_slots=slots)
    process = process.finding(*(slips.not_read(option.word) for option in given("--env-file")))
    for option in given(wrapper.folder):
        process = replace(process, folder=process.inside(option.value or Text()))
    if name.startswith("uv") and given("-m --module"):
        words = (Text.plain("python"), Text.plain("-m"), *words)
    if wrapper.script and len(words) == 1:
        words = (Text.plain("sh"), Text.plain("-c"), *words)
    return replace(process, words=words, env=env, detached=process.detached or bool(given(wrapper.detaches)))


def _sets(word: Text) -> bool:
    """As NAME=VALUE does, or $(cat .env)."""
    return bool(assigned(word) or (word.chars == UNKNOWN and re.match(r"(\$\(|`)(cat|grep|xargs|<)", word.shown)))


def _behind_sudo(process: Process, name: str, lists: Sequence[str]) -> Process:
    kept = {variable: value for variable, value in process.env.items() if variable in ",".join(lists).split(",")}
    slot = Slot(place_of(process.words[1]) if name == "sudo" and process.words[1:] else Text(), "--preserve-env=")
    barriers = (*process.barriers, Barrier(name, process.env, process.unexported, slot))
    return replace(process, env=kept, barriers=barriers, inherits=False)
