"""What one reading of a file has found started, and the servers that come of it."""

import functools
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import NamedTuple

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.readers.configs.config import Config, Server
from gpu_advisor.readers.configs.processes.editor import CommandEditor
from gpu_advisor.readers.configs.processes.lost_variables import lost_variables
from gpu_advisor.readers.configs.processes.process import Process
from gpu_advisor.readers.configs.processes.programs import is_a_forks
from gpu_advisor.readers.configs.shell.budget import Budget
from gpu_advisor.readers.configs.shell.expansion import Outside
from gpu_advisor.readers.configs.shell.syntax import Block, parse
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.readers.configs.text import Run, Text
from gpu_advisor.rules.assessment import Finding
from gpu_advisor.rules.engines import engine_named, engine_running, program_of
from gpu_advisor.rules.launch import Build, Launch, Span, Step, Word
from gpu_advisor.rules.versions import UNLISTED

MOST_SERVERS = 64
_RECIPE_STEPS = 1000
_KILLS = re.compile(r"p?kill|killall|kill-(session|server|window)|fuser")


class Started(NamedTuple):
    process: Process
    launch: Launch
    group: str | None
    lines: tuple[range, ...]
    """Of its command, and then of the calls that led there."""


def _holds(outer: Span | None, inner: Span | None) -> bool:
    same_line = outer and inner and (outer.file, outer.line) == (inner.file, inner.line)
    return bool(outer and inner and same_line and 0 <= inner.column - outer.column < outer.length)


@dataclass
class Reading:
    source: Source
    budget: Budget
    outside: Outside = field(default_factory=Outside)
    files: Mapping[str, Text] = field(default_factory=dict)
    """Scripts that are not on this machine's disk, by their path."""
    parsed: dict[tuple[Run, ...], Block] = field(default_factory=dict)
    open_files: set[str] = field(default_factory=set)
    started: list[Started] = field(default_factory=list)
    recipes: list[Server] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    of_words: list[Finding] = field(default_factory=list)
    """About an array's words. They count for the servers that get those."""
    steps: list[Step] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)
    ollama_model: str | None = None
    ollama_options: dict[str, Word] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)

    @property
    def count(self) -> int:
        """Of the servers so far."""
        return len(self.started) + len(self.recipes)

    def parse(self, script: Text) -> Block:
        self.budget.spend(len(script.runs) // 8)
        if script.runs not in self.parsed:
            self.parsed[script.runs] = parse(script, self.budget)
        return self.parsed[script.runs]

    def add(self, process: Process, group: str | None, lines: tuple[range, ...]) -> None:
        self.budget.spend(len(process.words) + len(process.env))
        words, env = tuple(word.word for word in process.words), {name: v.word for name, v in process.env.items()}
        engine = engine_running([word.text for word in words], list(env))
        launch = Launch(
            engine,
            words,
            env,
            Build(version=UNLISTED) if is_a_forks(process.words[0]) else process.build,
            enclosure=process.enclosure,
        )
        if not any(one.launch == launch for one in self.started):  # as a loop that restarts it does
            self.started.append(Started(process, launch, group, lines))
        if len(self.started) > MOST_SERVERS:
            raise AdvisorError(f"{self.source.name} starts over {MOST_SERVERS} servers: give only some of them")

    def add_recipe(self, process: Process, group: str | None, lines: tuple[range, ...]) -> None:
        """vllm-rdna's launcher is known by its keys, and need not be read."""
        from gpu_advisor.readers.configs import recipe

        self.budget.spend(_RECIPE_STEPS)
        script = process.here(process.words[0], self.source.folder)
        server = recipe.launched(process.words, process.env, self.source, script)
        launch = replace(server.launch, enclosure=process.enclosure)
        own = replace(server, launch=launch, group=group, folder=process.folder, mounts=process.mounts)
        self.recipes.append(replace(own, lines=lines[0] if lines else range(1, 2), inherits=process.inherits))

    def note(self, process: Process) -> None:
        """A command that is no server may still bear on one."""
        words = [word for word in process.words[1:] if not word.chars.startswith("-")]
        if process.program == "ollama" and len(words) > 1 and words[0].chars == "pull" and words[1].known:
            self.ollama_model = self.ollama_model or words[1].chars
        elif process.program == "ln" and len(words) == 2 and words[0].known:
            self.links[PurePosixPath(words[1].chars).name] = words[0].chars
        elif self._mentions_flare and process.words:
            env = {name: value.word for name, value in process.env.items()}
            self.budget.spend(len(process.words) + len(env))
            self.steps.append(Step(tuple(word.word for word in process.words), env))

    def is_client(self, words: Sequence[Text]) -> bool:
        return program_of([word.chars for word in words[:2]]) == "ollama run"

    def stops_servers(self, words: Sequence[Text]) -> bool:
        """Scripts often remove a container just before they start it, which stops no other."""
        given = {word.shown for word in words}
        if "wait" in [word.chars for word in words[:1]] or (
            any(map(_KILLS.fullmatch, given)) and not given & {"-0", "docker", "podman"}
        ):
            return True
        named = given & {one.process.name for one in self.started} or not all(word.known for word in words)
        return bool(given & {"docker", "podman"} and given & {"stop", "rm", "kill"} and named)

    def note_modelfile(self, lines: Sequence[Text]) -> None:
        for line in lines:
            if line.chars.startswith("FROM ") and line.known:
                name = line.chars.removeprefix("FROM ")
                self.ollama_model = self.links.get(name.removeprefix("./"), name)
            elif found := re.fullmatch(r"PARAMETER (\w+) (.*)", line.chars):
                self.ollama_options[found[1]] = line[found.start(2) :].word

    @functools.cached_property
    def _mentions_flare(self) -> bool:
        return "FLARE_" in self.source.text

    def reads(self, name: str) -> bool:
        """Whether the variable is used anywhere, run or not."""
        return name in self._read_variables

    @functools.cached_property
    def _read_variables(self) -> set[str]:
        texts = [file.text for file in (self.source, *self.source.included.values())]
        uses = (use for text in texts for use in re.findall(r"\$\{?\w+|\(\([^)\n]{0,200}", text))
        return set(re.findall(r"\w+", " ".join(uses)))

    def config(self) -> Config:
        # With its server in the same file, `ollama run` is only a client, which names the model.
        clients = [one for one in self.started if one.launch.program == "ollama run"]
        if sum(one.launch.engine == "ollama" for one in self.started) == len(clients):
            clients = []
        asked = next(filter(None, (engine_named("ollama").model_of(one.launch) for one in clients)), None)
        started = [one for one in self.started if one not in clients]
        shared = Counter(lines for one in started for lines in set(one.lines))
        names = [one.process.name or one.launch.program for one in started]
        servers = []
        for index, (one, name) in enumerate(zip(started, names, strict=True)):
            process, launch, is_ollama = one.process, one.launch, one.launch.engine == "ollama"
            own = (slip for slip in self.of_words if any(_holds(word.span, slip.span) for word in launch.argv))
            server = Server(
                name=f"{name} {names[: index + 1].count(name)}" if names.count(name) > 1 else name,
                launch=replace(launch, steps=tuple(self.steps), options=self.ollama_options if is_ollama else {}),
                lines=min(one.lines, key=shared.__getitem__, default=range(1, 2)),
                group=one.group,
                folder=process.folder,
                mounts=process.mounts,
                model=(self.ollama_model if self.ollama_options else asked or self.ollama_model) if is_ollama else None,
                inherits=process.inherits,
                surroundings=process.surroundings,
                hidden=process.hidden,
                findings=tuple(dict.fromkeys((*process.findings, *own, *lost_variables(process, launch, self.reads)))),
                editor=CommandEditor(self.source, process, launch, alone=len(started) == 1),
            )
            servers.append(server)
        return Config((*servers, *self.recipes), tuple(dict.fromkeys(self.findings)), tuple(self.unread))
