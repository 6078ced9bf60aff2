"""Renders the servers of a validated file."""

import itertools
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.machine import Progress
from gpu_advisor.plan import Plan
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.rendering import words
from gpu_advisor.rendering.addresses import listening, watched
from gpu_advisor.rendering.options import Placement
from gpu_advisor.rendering.origin import Origin
from gpu_advisor.rendering.targets import TARGETS, Target, missing_files
from gpu_advisor.rules.assessment import verdict_of
from gpu_advisor.rules.containers import container_of
from gpu_advisor.rules.launch import DROP_IN
from gpu_advisor.validation.outcome import Validation
from gpu_advisor.validation.request import Request
from gpu_advisor.validation.validator import Validator
from gpu_advisor.writers import preload
from gpu_advisor.writers.rendered import Rendered, WillFailError, folder_of
from gpu_advisor.writers.script import script
from gpu_advisor.writers.service import Service, label
from gpu_advisor.writers.templating import render_file

_IN_MEMORY = Source("<plan>", "")


def rendered(
    config: Plan | Source,
    to: str,
    request: Request,
    placement: Placement,
    *,
    template: Path | None,
    out: Path | str | None,
    progress: Progress,
) -> Rendered:
    """`out` is where the files will lie, if that is known."""
    if to not in TARGETS:
        raise AdvisorError(f"there is no target {to!r}: use {', '.join(TARGETS)}")
    if placement.model_path and not request.model and os.path.exists(placement.model_path):  # noqa: PTH110
        request = replace(request, model=placement.model_path)
    validator = Validator(request, progress)
    validation = validator.check(config) if isinstance(config, Source) else validator.check_plan(config, _IN_MEMORY)
    target, origins = TARGETS[to], _origins(validation, placement)
    for origin in origins:
        if reason := target.refuses.get(name := origin.engine.name):
            others = ", ".join(key for key, other in TARGETS.items() if name not in other.refuses)
            raise AdvisorError(f"{name} cannot be rendered as {target.title}: {reason}. Use --to {others}")
    placer = _Placer(to, target, folder_of(out) if out else None, several=len(origins) > 1)
    services = [service for origin in origins for service in placer.services(origin)]
    files = target.write(services) | placer.scripts
    if template:
        files = {template.name.removesuffix(".j2"): render_file(template, servers=services, server=services[0], to=to)}
    common = set.intersection(*(set(one.notes) for one in services))
    notes = (note if note in common else f"{one.name}: {note}" for one in services for note in one.notes)
    return Rendered(
        files, tuple(dict.fromkeys(notes)), verdict_of(one for service in services for one in service.plan.findings)
    )


def _origins(validation: Validation, placement: Placement) -> list[Origin]:
    report = validation.report()
    pairs = list(zip(validation.servers, report.servers, strict=True))
    chosen = [(checked, answer) for checked, answer in pairs if placement.server in (None, answer.name)]
    if not chosen:
        names = ", ".join(answer.name for answer in report.servers)
        raise AdvisorError(f"{validation.source.name} has no server {placement.server!r}, only {names}")
    if len(chosen) > 1 and (placement.model_path or placement.image):
        raise AdvisorError(f"{validation.source.name} has {len(chosen)} servers: say which is meant with --server")
    if (own := replace(report, servers=tuple(answer for _, answer in chosen))).verdict == "fails":
        raise WillFailError(validation.source.name, own)
    return [Origin(validation, checked, answer.plan, placement) for checked, answer in chosen]


class _Placer:
    """Gives each service a name and a port of its own, and fits it to the target."""

    def __init__(self, to: str, target: Target, folder: Path | None, *, several: bool) -> None:
        self._to, self._target, self._folder, self._several = to, target, folder, several
        self._names, self._ports, self._groups = set[str](), set[int](), dict[str, str]()
        self._last: dict[str, str] = {}
        """By group."""
        self.scripts: dict[str, str] = {}
        """Those that a unit starts."""

    def services(self, origin: Origin) -> Iterator[Service]:
        server, placement, target = origin.checked.server, origin.placement, self._target
        is_named = not origin.validation.plan and server.name not in (server.launch.program, "Modelfile")
        own = origin.validation.secrets.scrubbed(server.name) if is_named else None
        nodes = origin.services(contained=target.is_container, proxied=self._to == "llama-swap")
        if len(nodes) > 1 and not target.holds_nodes:
            raise AdvisorError(
                f"it runs on {len(nodes)} machines, which takes one script a node: use --to sh or systemd"
            )
        serves = origin.listener or origin.engine.name in ("strata", "ollama")
        if target.needs_port and not serves and not words.value_of(nodes[0].argv, "--node-rank"):
            raise AdvisorError(f"{server.launch.program} serves nothing on a port, so it can only be a script: --to sh")
        name = self._free_name(
            label(Path(own).stem if own == origin.validation.source.name else own) if own else nodes[0].name
        )
        group = self._groups.setdefault(server.group, name) if server.group else name
        host, port = placement.host or nodes[0].host, self._free_port(placement.port or nodes[0].port)
        prefix = f"{name.upper().replace('-', '_')}_" * self._several
        after, self._last[group] = self._last.get(group), name
        for service in nodes:
            # Several servers may be started from one environment, and each has secrets of its own.
            secrets = tuple(one if one.file else one._replace(supplied_as=prefix + one.name) for one in service.secrets)
            service = replace(service, name=name, group=group, after=after, host=host, port=port, secrets=secrets)
            service = watched(listening(service, host, port) if serves else service, origin)
            yield self._fitted(self._with_drop_in(service, origin), origin)

    def _fitted(self, service: Service, origin: Origin) -> Service:
        if self._to != "sh":
            is_inside = self._target.is_container and container_of(origin.checked.launch)
            service = replace(service, notes=(*service.notes, *(() if is_inside else missing_files(service, origin))))
        if self._to == "systemd" and service.engine == "strata":
            service = self._through_script(service, origin)
        return self._target.fit(service, origin)

    def _through_script(self, service: Service, origin: Origin) -> Service:
        """Strata's server starts from a run config, which its script writes."""
        name = f"{service.name}.sh"
        self.scripts[name] = script(replace(service, secrets=()))
        notes = () if service.folder else ("set WorkingDirectory= to Strata's folder",)
        path = (self._folder or Path()).absolute() / name
        return replace(service, argv=(str(path),), env={}, notes=(*service.notes, *notes))

    def _with_drop_in(self, service: Service, origin: Origin) -> Service:
        """A script in the plan's own folder looks beside itself, so that the folder can be moved."""
        home = origin.validation.source.folder
        if not preload.preloads(service.env) or (
            self._to == "sh" and self._folder and self._folder.resolve() == home.resolve()
        ):
            return service
        mounted = (one.outside for one in origin.checked.server.mounts if one.inside.endswith(DROP_IN))
        searched = (Path(folder, DROP_IN) for folder in service.env.get("LD_LIBRARY_PATH", "").split(":"))
        known = next((path for path in (*mounted, *searched) if path and path.parent.name == preload.FOLDER), None)
        env = {name: value for name, value in service.env.items() if not (known and value == str(known.parent))}
        return replace(service, env=env, drop_in=str(preload.library_beside(known.parents[1] if known else home)))

    def _free_name(self, wanted: str) -> str:
        names = itertools.chain([wanted], (f"{wanted}-{number}" for number in itertools.count(2)))
        self._names.add(name := next(name for name in names if name not in self._names))
        return name

    def _free_port(self, wanted: int) -> int:
        """Pods and swapped servers have addresses of their own."""
        port = next(port for port in itertools.count(wanted) if port not in self._ports or self._to == "k8s")
        self._ports.add(port)
        return port
