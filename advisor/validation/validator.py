"""Reads a file, finds each server's model and machine, and assesses those that run together as a group."""

import contextlib
import os
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gpu_advisor.installed import installed_build
from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.machine import Progress, quietly
from gpu_advisor.plan import Plan
from gpu_advisor.probes.profile import Profile
from gpu_advisor.readers.configs import read_config
from gpu_advisor.readers.configs.comments import Comments
from gpu_advisor.readers.configs.config import Config, NoServerError, Server
from gpu_advisor.readers.configs.excerpts import excerpt
from gpu_advisor.readers.configs.idle import why_no_server
from gpu_advisor.readers.configs.plans import config_of, is_plan, plan_in
from gpu_advisor.readers.configs.secrets import Secrets, redacted
from gpu_advisor.readers.configs.source import PASTED, Source
from gpu_advisor.readers.models import served_as
from gpu_advisor.readers.ollama_store import stored_options
from gpu_advisor.rules.assess import assess
from gpu_advisor.rules.assessment import Assessment, Finding, by_severity
from gpu_advisor.rules.engines import ENGINES, engine_named, engine_running
from gpu_advisor.rules.groups import Group
from gpu_advisor.rules.launch import Build, Launch, Word
from gpu_advisor.rules.model import Model
from gpu_advisor.rules.workload import Workload
from gpu_advisor.validation.machines import Machines
from gpu_advisor.validation.models import Models, refused_config, unread, with_model_settled
from gpu_advisor.validation.outcome import Checked, Validation
from gpu_advisor.validation.request import Request

_PLACELESS = ("weights-assumed", "not-measured", "engine-backend", "engine-version-assumed", "engine-version-unknown")
"""These are about what the advice rests on, and not about the file."""


@dataclass(frozen=True)
class _Ready:
    server: Server
    request: Request
    launch: Launch
    model: Model | AdvisorError


class Validator:
    """Models and machines are read once, however many files, or edits of one, it is given."""

    def __init__(self, request: Request, progress: Progress = quietly) -> None:
        self._request, self._models, self._machines = request, Models(), Machines(progress)
        self._installed: dict[tuple[str, str], Build] = {}
        self._assessed: dict[tuple[Word, ...], deque[tuple[object, Assessment]]] = {}

    def check(self, source: Source) -> Validation:
        if not source.text.strip():
            raise NoServerError(f"{source.name} is empty: give a file that starts a server")
        if is_plan(source := excerpt(source)):
            return self.check_plan(plan_in(source), source)
        with _without_secrets(Secrets(source)):
            config = read_config(source, self._request.build.version)
        if not config.servers:
            raise NoServerError(Secrets(source).scrubbed(why_no_server(source, config)))
        validation = self._validated(source, config, self._request)
        # Whoever pastes a command is there to name its model, unless its flags have already failed.
        if source.name == PASTED and (first := validation.servers[0]).unread and first.verdict != "fails":
            raise AdvisorError(validation.secrets.scrubbed(str(first.unread)))
        return validation

    def check_plan(self, plan: Plan, source: Source) -> Validation:
        """On the profile that it holds, unless the request names another machine."""
        return self._validated(source, config_of(plan, source), self._request.for_plan(plan), plan)

    def _validated(self, source: Source, config: Config, request: Request, plan: Plan | None = None) -> Validation:
        secrets = Secrets(source, (server.launch for server in config.servers))
        with _without_secrets(secrets):
            comments, alone = Comments(source, config.servers), len(config.servers) == 1
            ready = [
                self._ready(server, source, request, comments, alone=alone, stored=bool(plan))
                for server in config.servers
            ]
            checked = [_with_the_files(one, source, config, comments) for one in self._in_groups(ready, plan)]
        checked[-1] = replace(checked[-1], findings=(*checked[-1].findings, *comments.unused()))
        return Validation(source, config, secrets, comments, tuple(checked), plan)

    def _assess(self, model: Model, profile: Profile, launch: Launch, workload: Workload) -> Assessment:
        """An edit leaves most servers as they were. One on a shared card is assessed on two profiles."""
        case, recent = (profile, model, launch, workload), self._assessed.setdefault(launch.argv, deque(maxlen=2))
        if not (found := next((assessment for known, assessment in recent if known == case), None)):
            recent.append((case, found := assess(model, profile, launch, workload)))
        return found

    def _in_groups(self, ready: Sequence[_Ready], plan: Plan | None) -> list[Checked]:
        paths = list(dict.fromkeys(one.model.path for one in ready if isinstance(one.model, Model) and one.model.path))
        shared = defaultdict[str, Group](lambda: Group(self._assess))
        groups = [Group(self._assess) if one.server.group is None else shared[one.server.group] for one in ready]
        checked = [self._started(one, group, paths, plan) for one, group in zip(ready, groups, strict=True)]
        by_name = {one.server.name: group for one, group in zip(ready, groups, strict=True)}
        held = {name: group.held_bytes for name, group in by_name.items()}
        for place, one in enumerate(ready):
            if one.server.company and (others := one.server.company(held)):
                checked[place] = self._started(
                    one, Group(self._assess).joined(by_name[name] for name in others), paths, plan
                )
        return checked

    def _started(self, one: _Ready, group: Group, paths: Sequence[str], plan: Plan | None) -> Checked:
        server, named, workload = one.server, one.request.machine, one.request.workload
        machine = named.budgeted(plan.profile) if plan and named.is_local else self._machines.budgeted(named, paths)
        launch = with_model_settled(one.launch)
        if isinstance(one.model, Model):
            profile, assessment, cards = group.start(server.name, one.model, machine, launch, workload)
            findings = assessment.keyed(plan.deployment if plan else None).findings
            findings = (*findings, *refused_config(one.model, launch))
            return Checked(server, launch, workload, profile, findings, one.model, assessment, cards, machine=machine)
        found = group.start_unsized(server.name, self._models.stand_ins(launch.engine), machine, launch, workload)
        findings = (server.hidden,) if server.hidden else (unread(one.model, server, one.launch), *found)
        return Checked(server, launch, workload, machine, findings, unread=one.model)

    def _ready(
        self, server: Server, source: Source, asked: Request, comments: Comments, *, alone: bool, stored: bool
    ) -> _Ready:
        request = asked.filled(comments.settings(server), source.folder)
        launch = _as_engine(server.launch, request.engine, alone=alone)
        if request.machine.gpu and not asked.machine.gpu:
            request = replace(request, machine=self._machines.with_enough_cards(request.machine, launch))
        if server.nodes and not request.machine.nodes:
            request = replace(request, machine=replace(request.machine, nodes=server.nodes))
        if request.machine.is_local and not stored:
            launch = self._as_started_here(launch, server)
        launch = redacted(replace(launch, build=request.build.over(launch.build)))
        try:
            model = self._model(server, launch, source, request)
        except AdvisorError as error:
            if asked.model and not server.hidden:
                raise
            return _Ready(server, request, launch, error)
        if launch.engine == model.origin == "ollama" and not stored:
            launch = replace(launch, options=stored_options(model.name) | dict(launch.options))
        return _Ready(server, request, self._models.with_companions(launch, model, server, source), model)

    def _model(self, server: Server, launch: Launch, source: Source, request: Request) -> Model:
        if server.hidden:
            raise AdvisorError(server.hidden.message)
        if isinstance(request.model, Model):
            return served_as(request.model, ENGINES[launch.engine].container)
        if request.model:
            return self._models.named(request.model, request.weights, launch.engine)
        return self._models.of(server, launch, source, request.weights)

    def _as_started_here(self, launch: Launch, server: Server) -> Launch:
        """With the installed engine's build, and those of this shell's variables that are the engine's own."""
        if launch.enclosure and launch.enclosure.is_container:
            return launch
        if (key := (launch.engine, launch.argv[0].text)) not in self._installed:
            self._installed[key] = installed_build(*key)
        own = engine_named(launch.engine).variables if server.inherits else ()
        inherited = {name: Word(text) for name, text in os.environ.items() if name.startswith(own)}
        return replace(launch, env=inherited | dict(launch.env), build=launch.build.over(self._installed[key]))


@contextlib.contextmanager
def _without_secrets(secrets: Secrets) -> Iterator[None]:
    try:
        yield
    except AdvisorError as error:
        error.args = (secrets.scrubbed(str(error)),)
        raise error from None  # its cause may quote the file


def _with_the_files(checked: Checked, source: Source, config: Config, comments: Comments) -> Checked:
    """With the reader's findings, and without those that a comment silences."""
    server = checked.server
    every = [_placed(one, server, source) for one in (*config.findings, *server.findings, *checked.findings)]
    silenced = tuple(finding for finding in every if comments.silences(server, finding))
    kept = (finding for finding in every if finding not in silenced)
    return replace(checked, findings=by_severity(kept), silenced=silenced)


def _as_engine(launch: Launch, named: str | None, *, alone: bool) -> Launch:
    """Of several servers, a named engine is meant for those whose program it has."""
    if not named or not (alone or launch.program in ENGINES[engine_named(named).name].programs):
        return launch
    return replace(launch, engine=engine_running(launch.words, list(launch.env), named))


def _placed(finding: Finding, server: Server, source: Source) -> Finding:
    """A problem with what the file leaves out is shown at the server's own first word."""
    if finding.span or finding.code in _PLACELESS:
        return finding
    launch = server.launch
    spans = [launch.argv[0].span, launch.enclosure and launch.enclosure.span]
    return finding.model_copy(update={"span": next(filter(None, spans), None) or source.line_span(server.lines.start)})
