"""From a file's one server to what is started here, and to what is predicted of that."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Any

from gpu_advisor.installed import installed_build
from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.plan import Command, Plan
from gpu_advisor.readers.configs.paths import on_this_machine
from gpu_advisor.readers.configs.secrets import is_secret, redacted
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.rules.assess import assess
from gpu_advisor.rules.assessment import Assessment, Finding
from gpu_advisor.rules.changes import Change, RemoveFlag, SetVariable
from gpu_advisor.rules.engine import Case
from gpu_advisor.rules.engines import ENGINES, engine_named
from gpu_advisor.rules.fixing.amend import Settings, amended, uses
from gpu_advisor.rules.launch import Launch, Word, is_drop_in
from gpu_advisor.rules.model import Model
from gpu_advisor.rules.proposals import Proposal, flag, variable
from gpu_advisor.rules.verifying.corrections import with_observed_memory
from gpu_advisor.rules.verifying.findings import finding
from gpu_advisor.rules.workload import Workload
from gpu_advisor.validation.models import model_word
from gpu_advisor.validation.outcome import Checked, Validation
from gpu_advisor.validation.request import Request
from gpu_advisor.validation.validator import Validator
from gpu_advisor.verifying.clients import CLIENTS
from gpu_advisor.writers.preload import process_environment

_SERVERS = {"ollama run": "ollama serve", "ollama start": "ollama serve"}
_NOT_SERVERS = re.compile(r"llama[- ](cli|completion|bench)")
_MACHINE_VARIABLES = ("PATH", "HOME", "LD_LIBRARY_PATH")
"""A container's values for these mean nothing outside it."""
_BARE = Launch("", ())


@dataclass(frozen=True)
class Subject:
    name: str
    validation: Validation
    model: Model
    launch: Launch
    """With its secrets, this machine's paths and the installed build."""
    workload: Workload
    folder: Path
    """Its working directory."""
    program: str
    """The path that its first word stands for."""

    @staticmethod
    def of(config: Plan | Path | str | Source, request: Request, program: str | None) -> "Subject":
        if isinstance(config, Plan):
            validation = Validator(request).check_plan(config, Source("<plan>", ""))
        else:
            validation = Validator(request).check(config if isinstance(config, Source) else Source.open(Path(config)))
        checked = _only_server(validation)
        launch, model = _on_this_machine(checked, validation), _model(checked, validation)
        found = _program(program, launch, validation)
        serves = _SERVERS.get(launch.program)
        argv = (*map(Word, (serves or launch.program).split()), *(() if serves else launch.arguments))
        build = request.build.over(installed_build(launch.engine, found).over(checked.launch.build))
        launch = replace(launch, argv=argv, configured=(), enclosure=None, steps=(), build=build)
        name, folder = validation.source.name, _folder(checked, validation)
        return Subject(name, validation, model, _naming(model, launch), checked.workload, folder, found)

    @property
    def checked(self) -> Checked:
        return self.validation.servers[0]

    @property
    def command(self) -> Command:
        """For showing."""
        return Command.of(redacted(self.launch), self.validation.secrets.masked)

    def stock(self) -> "Subject":
        """The same, without the drop-in."""
        if not self.launch.preloads_drop_in:
            raise AdvisorError(f"{self.name} has no drop-in to leave out: give --against a second plan or config")
        others = [one for one in self.launch.preloaded if not is_drop_in(one)]
        return replace(self.changed([variable("LD_PRELOAD", ":".join(others) or None)]), name="the stock engine")

    def notes(self) -> Iterator[Finding]:
        if _is_contained(self.checked):
            yield finding("run-outside-container", "note", f"{self.program} was run, and not the container's image")

    def changed(self, proposals: Iterable[Proposal]) -> "Subject":
        return replace(self, launch=_changed(self.launch, proposals))

    def assessed(self, workload: Workload | None = None) -> Assessment:
        return assess(self.model, self.checked.profile, self.launch, workload or self.workload)

    def case(self, workload: Workload | None = None) -> Case[Any]:
        engine, launch = engine_named(self.launch.engine), self.launch
        profile = with_observed_memory(self.checked.profile, self.model, engine.name, launch.build)
        server = engine.resolve(self.model, profile, launch)
        return engine.case(self.model, profile, launch, server, workload or self.workload)

    def argv(self) -> list[str]:
        if unknown := next((word for word in self.launch.argv if not word.known), None):
            raise self._unknown(unknown.text)
        return [self.program, *self.launch.words[1:]]

    def environment(self) -> dict[str, str]:
        """A secret or a search path that the file only refers to is taken from this shell."""
        launch, own = self.launch, engine_named(self.launch.engine).variables
        for name, word in launch.env.items():
            if not (word.known or is_secret(name) or name.endswith("PATH")):
                raise self._unknown(name)
        env = {name: word.text for name, word in launch.env.items() if word.known}
        inherited = {name: text for name, text in os.environ.items() if not name.startswith(own)}
        if "LD_LIBRARY_PATH" in env and not self.validation.plan:  # the file itself says where a drop-in is
            return inherited | env
        return process_environment(env, self.validation.source.folder, inherited)

    def _unknown(self, text: str) -> AdvisorError:
        message = f"only running {self.name} would tell the value of {text}: write it out, or verify a plan"
        return AdvisorError(self.validation.secrets.scrubbed(message))


def _only_server(validation: Validation) -> Checked:
    name, (checked, *others) = validation.source.name, validation.servers
    launch = checked.launch
    if others:
        raise AdvisorError(f"{name} starts {len(others) + 1} servers, and verify runs one: put it in a file of its own")
    if checked.server.hidden:
        raise AdvisorError(f"only the image in {name} knows the server's command: write it out, or verify a plan")
    if launch.engine not in CLIENTS:
        raise AdvisorError(f"verify runs {', '.join(CLIENTS)}, and not {launch.engine}: start it with its own script")
    if _NOT_SERVERS.fullmatch(launch.program):
        raise AdvisorError(f"{launch.program} serves nothing: verify the same flags with llama-server")
    if checked.profile.nodes > 1:
        raise AdvisorError(f"{name} is for {checked.profile.nodes} machines, and verify runs on one")
    return checked


def _is_contained(checked: Checked) -> bool:
    return bool(checked.launch.enclosure and checked.launch.enclosure.is_container)


def _model(checked: Checked, validation: Validation) -> Model:
    model = checked.model
    if not model:
        raise AdvisorError(validation.secrets.scrubbed(str(checked.unread)))
    if not model.path:
        raise AdvisorError(f"{model.name} is only a description, with no weights to load: name them with --model")
    if model.origin == "hub" and checked.launch.engine == "ollama":
        raise AdvisorError(f"verify does not pull {model.path}: run `ollama pull`, and give its name with --model")
    if model.origin == "hub":
        return model
    if not (path := on_this_machine(model.path, replace(checked.server, launch=_BARE), validation.source)):
        raise AdvisorError(f"there is no model at {model.path}: name it with --model")
    return model.model_copy(update={"path": str(path.absolute())})


def _on_this_machine(checked: Checked, validation: Validation) -> Launch:
    """With the engine's variables of this shell where it would see them, and a container's paths as they are here."""
    written, assessed = checked.server.launch, checked.launch
    own = engine_named(assessed.engine).variables if checked.server.inherits or validation.plan else ()
    env = {name: Word(text) for name, text in os.environ.items() if name.startswith(own)} | dict(written.env)
    launch = replace(assessed, argv=written.argv, configured=written.configured, env=env)
    if not _is_contained(checked):
        return launch

    def mapped(word: Word) -> Word:
        name, equals, value = word.text.rpartition("=")
        path = on_this_machine(value, checked.server, validation.source) if "/" in value else None
        return word._replace(text=f"{name}{equals}{path.absolute()}") if path else word

    env = {name: mapped(word) for name, word in launch.env.items() if name not in _MACHINE_VARIABLES}
    return replace(launch, argv=(launch.argv[0], *map(mapped, launch.argv[1:])), env=env)


def _program(given: str | None, launch: Launch, validation: Validation) -> str:
    """The variable is the one that a plan's script reads."""
    checked, word = validation.servers[0], launch.argv[0]
    name = word.text if word.known and not _is_contained(checked) else launch.program.split()[0]
    variable = re.sub(r"\W", "_", PurePath(name).name).upper()
    if given := given or (os.environ.get(variable) if validation.plan else None):
        name = given
    elif os.sep in name:
        name = str(on_this_machine(name, checked.server, validation.source) or name)
    if not (found := shutil.which(name)):
        package = ENGINES[launch.engine].package or launch.engine
        raise AdvisorError(f"there is no program {name} here: install {package}, or give its path with --program")
    return str(Path(found).absolute())


def _folder(checked: Checked, validation: Validation) -> Path:
    """Where its relative paths start: the file's own folder, unless only this one has its model."""
    word, own = model_word(checked.launch), Path(checked.server.folder or "").expanduser()
    folders = [folder for folder in (validation.source.folder / own, own) if os.path.isdir(folder)]  # noqa: PTH112
    with_model = (folder for folder in folders if word and os.path.exists(folder / word.text))  # noqa: PTH110
    return Path() if _is_contained(checked) else next(with_model, folders[0] if folders else Path())


def _naming(model: Model, launch: Launch) -> Launch:
    """With the model that was assessed, which --model or a comment may have put in place of the command's."""
    word, path = model_word(launch), model.path or ""
    if launch.engine == "ollama" or (word and word.known and word.text == path):
        return launch
    if launch.engine == "llama.cpp":
        others = ("--model",) if model.origin == "hub" else ("--hf-repo", "--hf-file", "--model-url")
        naming = flag("--hf-repo" if model.origin == "hub" else "--model", path)
        return _changed(launch, [*(flag(name, None) for name in others), naming])
    if word and (named := next((one for one in launch.arguments if one.text == word.text), None)):
        return replace(launch, argv=tuple(Word(path) if one is named else one for one in launch.argv))
    return _changed(launch, [flag("--model-path" if launch.engine == "sglang" else "--model", path)])


def _changed(launch: Launch, proposals: Iterable[Proposal]) -> Launch:
    """What its build has no flag for is left out."""
    for proposal in proposals:
        launch = _without(launch, proposal)
        launch = amended(launch, Settings(launch).changes(proposal) or ())
    return launch


def _without(launch: Launch, proposal: Proposal) -> Launch:
    """Less every use of a setting, known or not, in whichever spelling or variable."""
    changes: list[Change] = [SetVariable(proposal.name, None)] if proposal.target == "variable" else []
    if proposal.target == "flag" and (spelt := engine_named(launch.engine).knobs.spelt(launch, proposal.name)):
        changes += [RemoveFlag(use.words) for use in uses(launch) if use.spelt and use.spelt.key == spelt.key]
        changes += [SetVariable(name, None) for name in spelt.variables]
    return amended(launch, changes)
