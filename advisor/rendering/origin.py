"""A validated server, freed from the format that it was written in."""
# ruff: noqa: PTH100, PTH110, PTH111, PTH113, PTH117  # os.path takes any name, and drops .. without following links

import functools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.plan import Command, NodeCommand, Outline, Plan
from gpu_advisor.readers.configs.formats import format_of
from gpu_advisor.readers.configs.paths import on_this_machine
from gpu_advisor.rendering import paths, words
from gpu_advisor.rendering.options import Placement
from gpu_advisor.rendering.secrets import referenced, takes_a_key_if_given, with_key
from gpu_advisor.rules import builds
from gpu_advisor.rules.assessment import Finding, verdict_of
from gpu_advisor.rules.containers import container_of
from gpu_advisor.rules.deployment import LOOPBACK, Deployment
from gpu_advisor.rules.engine import Engine, Listener
from gpu_advisor.rules.engines import engine_named
from gpu_advisor.rules.hardware import showing
from gpu_advisor.rules.launch import Launch, Word
from gpu_advisor.rules.network import is_loopback
from gpu_advisor.validation.models import Models, model_word
from gpu_advisor.validation.outcome import Checked, Validation
from gpu_advisor.writers import preload
from gpu_advisor.writers.service import Service, services_of

_SETTINGS_FILES = ("--config", "--models-preset", "--models-dir", "--models-max")
"""What these hold is in `configured`, and becomes flags."""
_HEAD_FLAGS = ("--master-addr", "--dist-init-addr")
_OF_THE_OLD_FORMAT = ("open-to-network", "startup-too-short", "shared-memory", "container-", "port-", "bound-to-")
_OPEN = Finding(
    code="open-to-network",
    severity="warning",
    message="the network reaches it, and it asks for no key",
    fix="give it a key, or use --host 127.0.0.1",
)


@dataclass(frozen=True)
class Origin:
    validation: Validation
    checked: Checked
    answer: Plan | Outline
    """Without its secrets."""
    placement: Placement

    @property
    def engine(self) -> Engine[Any]:
        return engine_named(self.checked.launch.engine)

    @functools.cached_property
    def resolved(self) -> object:
        """Its address and its cards do not depend on the model, so another can stand in for one that is not here."""
        model = self.checked.model or Models().stand_ins(self.engine.name)[0]
        return self.engine.resolve(model, self.checked.profile, self.checked.launch)

    @property
    def listener(self) -> Listener | None:
        return self.engine.listener(self.resolved)

    @property
    def folder(self) -> Path:
        """Where its relative paths start."""
        own = "" if container_of(self.checked.launch) else self.checked.server.folder or ""
        return Path(os.path.normpath(self.validation.source.folder.absolute() / os.path.expanduser(own)))

    def services(self, *, contained: bool, proxied: bool) -> list[Service]:
        """One for each node. Its paths are this machine's, unless it goes from one container to another."""
        self._refuse_unread()
        gains_key = self._lacks_its_key(proxied=proxied)
        whole = self._with_key(self._whole()) if gains_key else self._whole()
        launch, secrets = referenced(whole, self.validation.secrets)
        notes = list(self._notes(launch))
        launch = self._known(launch)
        stays_inside = contained and container_of(launch)
        command, model = self._located(launch, notes, moves=not stays_inside)
        if not stays_inside:
            command = self._with_own_cards(command)
        command = self._with_nodes(command)
        stored, deployment = self.validation.plan, self._deployment(command)
        findings = tuple(one for one in self.answer.findings if not one.code.startswith(_OF_THE_OLD_FORMAT))
        is_keyed = gains_key or self.checked.server.proxy_keys or (self.listener and self.listener.keyed)
        if not (is_keyed or deployment.api_key_file or is_loopback(self.placement.host or deployment.host)):
            notes += [_OPEN.message]
            is_meant = contained or any(one.code == _OPEN.code for one in self.checked.silenced)
            findings += (_OPEN,) * bool(self.listener and not is_meant)
        kept = {key: getattr(stored, key) for key in ("choices", "flare_env", "drop_in")} if stored else {}
        plan = self.answer.model_copy(
            update={"launch": command, "findings": findings, "verdict": verdict_of(findings), **kept}
        )
        return [
            self._finished(replace(service, secrets=(*service.secrets, *secrets), notes=tuple(notes)), model)
            for service in services_of(plan, deployment)
        ]

    def _refuse_unread(self) -> None:
        name = self.validation.source.name
        if self.checked.server.hidden:
            raise AdvisorError(
                f"{name} is not rendered, since only its image knows its command: write that in the file"
            )
        if unread := next((one for one in self.answer.findings if one.code == "file-not-read"), None):
            place = f"{unread.span.file}:{unread.span.line}" if unread.span else name
            raise AdvisorError(
                f"{place}: {unread.message}, and would be lost: name each in the config, "
                "or add `# gpu-advisor: ignore file-not-read` to render it without them"
            )

    def _whole(self) -> Launch:
        """With a settings file's flags and the variables that it would inherit, and without its image's own."""
        written, assessed = self.checked.server.launch, self.checked.launch
        options = assessed.options if self.engine.name == "ollama" else {}
        launch = replace(written, engine=assessed.engine, build=assessed.build, options={**options, **written.options})
        argv = (*launch.argv[: len(launch.program.split())], *launch.arguments)
        for flag in _SETTINGS_FILES if launch.configured else ():
            at = next((at for at, word in enumerate(argv) if word.text == flag), len(argv))
            argv = (*argv[:at], *argv[at + 2 :])
        if self.engine.name == "ollama":
            argv = (argv[0], Word("serve"))
        env = {**assessed.env, **written.env}
        if container_of(launch):
            env = {name: word for name, word in env.items() if word.span and name != "NVIDIA_VISIBLE_DEVICES"}
        env = {name: word for name, word in env.items() if name != "LLAMA_ARG_MODELS_PRESET" or not launch.configured}
        if "num_ctx" in launch.options:  # so that `validate`, which sees only the variables of a unit, sees it too
            env.setdefault("OLLAMA_CONTEXT_LENGTH", launch.options["num_ctx"])
        return replace(launch, argv=argv, env=env, configured=())

    def _lacks_its_key(self, *, proxied: bool) -> bool:
        """One that its proxy asked for, or, if the network reaches it, one that the file takes when it is given one."""
        if not self.listener or self.listener.keyed or self.validation.plan:
            return False
        if self.checked.server.proxy_keys:
            return not proxied
        launches = (server.launch for server in self.validation.config.servers)
        is_open = self.listener.key_setting and not is_loopback(self.placement.host or self._address[0])
        return bool(is_open) and takes_a_key_if_given(self.validation.source.text, launches)

    def _with_key(self, launch: Launch) -> Launch:
        if not (self.listener and self.listener.key_setting):
            raise AdvisorError(
                f"{self.engine.name} takes no key, so it would lose that of apiKeys: use --to llama-swap"
            )
        return with_key(launch)

    def _known(self, launch: Launch) -> Launch:
        """A search path that extends the caller's is left out, since no other format could repeat that."""
        model = model_word(launch) if self.placement.model_path else None
        env = {name: word for name, word in launch.env.items() if word.known or name not in paths.SEARCH_PATHS}
        for word in (*launch.argv, *env.values(), *launch.options.values()):
            place = f"{word.span.file}:{word.span.line}" if word.span else self.validation.source.name
            if not word.known and not (model and model.span == word.span):
                way = "give --model-path" if word == model_word(launch) else "write its value there"
                raise AdvisorError(f"{place}: only running the file would tell {word.text[:80]!r}: {way}")
            if re.search(r"[\0\ud800-\udfff]", word.text):
                raise AdvisorError(f"{place}: {word.text[:80]!r} is not text that a command can hold: rename it")
        return replace(launch, env=env)

    def _notes(self, launch: Launch) -> Iterator[str]:
        for name in (name for name in paths.SEARCH_PATHS if name in launch.env and not launch.env[name].known):
            if not (name == "LD_LIBRARY_PATH" and preload.preloads(launch.environment)):
                yield f"{name} is left out, since only running {self.validation.source.name} would tell it"
        if around := self.checked.server.surroundings:
            named = ", ".join(f"`{self.validation.secrets.masked(one)}`" for one in around)
            yield f"left out, so add what you still need: {named}"
        if not self.validation.plan and (launch.enclosure or format_of(self.validation.source).module == "shell"):
            yield f"only the servers of {self.validation.source.name} are carried over, and nothing that surrounds them"

    def _located(self, launch: Launch, notes: list[str], *, moves: bool) -> tuple[Command, str | None]:
        """With the model's word, as it then is."""
        server, source, asked = self.checked.server, self.validation.source, self.placement.model_path
        asked = os.path.abspath(asked) if asked and os.path.exists(asked) else asked
        word = model_word(launch)
        model = server.model if self.engine.name == "ollama" and server.model else word and word.text
        if self.engine.name == "ollama" and not model and (run := model_word(server.launch)):
            model = run.text

        def found(_: str, path: str) -> str:
            if path == model and asked:
                return asked
            if not moves or (self.validation.plan and not os.path.isabs(path) and "/" in path and path[0] != "."):
                return path
            if here := on_this_machine(path, server, source):
                return os.path.abspath(here)
            return self._outside(path, notes) if paths.looks_like_one(path) else path

        argv, env = paths.mapped(launch.words, launch.environment, model, found)
        if moves and container_of(launch):
            argv = (PurePosixPath(argv[0]).name, *argv[1:])
        elif moves and "/" in argv[0]:
            argv = (os.path.normpath(self.folder / argv[0]), *argv[1:])
        command = Command.of(launch).model_copy(update={"argv": argv, "env": env})
        return command, asked or (model and found("", model))

    def _outside(self, path: str, notes: list[str]) -> str:
        """Where the host would have a path that is not here."""
        if not container_of(self.checked.launch):
            is_placed = self.checked.server.folder or (path.startswith(".") and self.validation.source.path)
            return os.path.normpath(self.folder / path) if is_placed else path
        inside = PurePosixPath("/", self.checked.server.folder or "", path)
        for mount in sorted(self.checked.server.mounts, key=lambda mount: -len(mount.inside)):
            if mount.outside and inside.is_relative_to(mount.inside):
                return os.path.abspath(mount.outside / inside.relative_to(mount.inside))
        note = f"{path} is the container's own path, and no folder of this machine is mounted there"
        notes += [note] * (note not in notes)
        return path

    def _with_own_cards(self, command: Command) -> Command:
        """Outside its container, a variable must choose the cards that the container was given."""
        box, machine = container_of(self.checked.launch), self.checked.machine
        if not box or not machine or len(self.checked.profile.devices) == len(machine.devices):
            return command
        devices = [device for device in machine.devices if (device.gpu.name, device.index) in self.checked.cards]
        env = {name: value for name, value in command.env.items() if not name.endswith("_VISIBLE_DEVICES")}
        is_native = builds.backend_of(command.build, machine) != "vulkan"
        numbers = ",".join(str(machine.devices.index(device)) for device in devices)
        chosen = showing(machine, devices) if is_native else {"GGML_VK_VISIBLE_DEVICES": numbers}
        return command.model_copy(update={"env": env | chosen})

    def _deployment(self, command: Command) -> Deployment:
        given = next(filter(None, (words.value_of(command.argv, flag) for flag in _HEAD_FLAGS)), "node0")
        head = re.sub(r":\d+$", "", given)
        if self.validation.plan and self.validation.plan.deployment:
            return self.validation.plan.deployment.model_copy(update={"head_address": head})
        host, port = self._address
        return Deployment(host=host, port=port, head_address=head)

    @property
    def _address(self) -> tuple[str, int]:
        """It counts as asked for only where the file spells it out: an engine's default does not."""
        listener, box = self.listener, container_of(self.checked.launch)
        host, port = (listener.host.text if listener.host.span else "", listener.port.text) if listener else ("", "")
        if box and not (box.host_network and box.host_network.value):
            own = (word.text.rsplit(":", 2) for word in box.published if word.text.endswith(f":{port}") and word.known)
            host, outer, _ = next(own, ("", "", ""))
            port = outer or port
        return host.strip("[]") or LOOPBACK, int(port) if port.isdecimal() and 0 < int(
            port
        ) < 65536 else self.engine.port

    def _with_nodes(self, command: Command) -> Command:
        for flag in _HEAD_FLAGS:
            if self.placement.head_address and (old := words.value_of(command.argv, flag)):
                new = self.placement.head_address + "".join(re.findall(r":\d+$", old))
                command = command.model_copy(update={"argv": words.with_value(command.argv, flag, new)})
        if self.engine.other_nodes and words.value_of(command.argv, "--node-rank") in (None, "0"):
            argv = command.argv
            if (count := words.value_of(argv, "--nnodes") or "").isdecimal() and int(count) > 1:
                argv = (*words.without(words.without(argv, "--nnodes"), "--node-rank"), "--nnodes", count)
                argv = command.argv if self.validation.plan else (*argv, "--node-rank", "0")
            command = command.model_copy(update={"argv": argv})
            others = self.engine.other_nodes(command.launch())
            nodes = tuple(NodeCommand(argv=tuple(other.words), env=other.environment) for other in others)
            command = command.model_copy(update={"other_nodes": nodes})
        if (self.checked.server.nodes or 1) > 1 and not command.other_nodes:
            raise AdvisorError(f"{self.checked.server.name} spans machines through Ray: only --nnodes is rendered")
        return command

    def _comment(self, settings: str) -> Iterator[str]:
        """With what the file's own comments say of its model and its workload."""
        source, checked = self.validation.source, self.checked
        said = self.validation.comments.settings(checked.server)
        keys = ["engine", "context", "concurrency"]
        keys += ["model", "weights"] * ("model=" not in settings and not self.placement.model_path)
        yield from filter(None, [settings])
        for key, text in ((key, said[key].text) for key in keys if key in said):
            is_beside = key == "model" and os.path.exists(path := source.folder.absolute() / text)
            if (value := str(path) if is_beside else text).isprintable() and "${" not in value:
                yield f"{key}={self.validation.secrets.scrubbed(value)}"

    def _finished(self, service: Service, model: str | None) -> Service:
        checked, source, stored = self.checked, self.validation.source, self.validation.plan
        if model and (not stored or self.placement.model_path):
            is_file = service.model_is_file and (paths.looks_like_one(model) or os.path.isfile(model))
            service = replace(service, model=model, model_is_file=is_file, model_is_missing=False)
        elif not stored and not (self.engine.name == "ollama" and checked.model and checked.model.path):
            service = replace(service, model=None, model_is_missing=False)  # a router, or an Ollama left to its users
        if not stored:
            codes = {one.code for one in checked.silenced}
            ignored = sorted(code for code in codes if code == _OPEN.code or not code.startswith(_OF_THE_OLD_FORMAT))
            service = replace(service, validate_as=" ".join(self._comment(service.validate_as)), ignored=tuple(ignored))
        if (kind := format_of(source)).module == "modelfile" and not stored:
            lines = (self.validation.secrets.scrubbed(line) for line in kind.reader.after_model(source))
            service = replace(service, modelfile=tuple(lines))
        if service.cards and container_of(checked.launch) and not service.node:
            real = [index for _, index in checked.cards]
            cards = zip(service.cards, real, strict=False)
            service = replace(service, cards=tuple(card._replace(index=index) for card, index in cards))
        limit = checked.launch.enclosure and checked.launch.enclosure.memory_limit_bytes
        has_folder = checked.server.folder and not container_of(checked.launch)
        return replace(
            service,
            proxy_keys=checked.server.proxy_keys,
            memory_limit_bytes=limit.value if limit else None,
            folder=str(self.folder) if has_folder else None,
        )
