"""What to validate a server against: what the caller asks, and else what the file's comments say."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.machine import Machine
from gpu_advisor.plan import Plan
from gpu_advisor.rules.engines import engine_named
from gpu_advisor.rules.launch import Build
from gpu_advisor.rules.model import Model
from gpu_advisor.rules.workload import Workload
from gpu_advisor.units import is_size, parse_size, parse_tokens

if TYPE_CHECKING:
    from gpu_advisor.readers.configs.comments import Said


@dataclass(frozen=True)
class Request:
    workload: Workload = field(default_factory=Workload)
    machine: Machine = field(default_factory=Machine)
    model: Model | str | None = None
    weights: Sequence[str] = ()
    engine: str | None = None
    build: Build = field(default_factory=Build)

    def filled(self, comments: Mapping[str, "Said"], folder: Path) -> "Request":
        """With what it leaves open taken from comments. Their paths start at `folder`."""

        def said(key: str, read: Callable[[str], Any] = str) -> Any:
            if not (comment := comments.get(key)):
                return None
            try:
                return read(comment.text)
            except (AdvisorError, ValidationError) as error:
                cause = error.errors()[0]["msg"].lower() if isinstance(error, ValidationError) else error
                raise AdvisorError(f"{comment.span.file}:{comment.span.line}: {key}: {cause}") from error

        def beside(name: str) -> str:
            return str(folder / name) if os.path.exists(folder / name) else name  # noqa: PTH110

        machine = self.machine
        if machine.gpu is None and not machine.profile:
            machine = replace(machine, gpu=said("gpu", _known_cards), profile=said("profile", folder.joinpath))
        machine = replace(
            machine,
            vram_bytes=said("vram", parse_size) if machine.vram_bytes is None else machine.vram_bytes,
            ram_bytes=said("ram", parse_size) if machine.ram_bytes is None else machine.ram_bytes,
            reserve_bytes=machine.reserve_bytes or said("reserve", parse_size) or 0,
        )
        workload = Workload(
            context=said("context", lambda text: Workload(context=parse_tokens(text)).context),
            concurrency=said("concurrency", lambda text: Workload.model_validate({"concurrency": text}).concurrency),
        )
        backend = said("engine-backend", lambda text: Build.model_validate({"backend": text.lower()}).backend)
        return Request(
            workload=_as_deep_as_asked(self.workload.over(workload)),
            machine=machine,
            model=self.model or said("model", beside),
            weights=self.weights or (() if self.model else said("weights", _weights) or ()),
            engine=self.engine or said("engine", lambda text: engine_named(text.lower()).name),
            build=self.build.over(Build(version=said("engine-version"), backend=backend)),
        )

    def for_plan(self, plan: Plan) -> "Request":
        """With what it leaves open taken from a plan."""
        if self.engine or (self.weights and not self.model):
            raise AdvisorError(
                "a plan has its own engine and weights: --engine, and --weights without --model, do not apply"
            )
        given = self.workload.model_dump(exclude_defaults=True)
        lengths = {"context", "prompt", "output", "depth"}  # these depend on each other, so they are replaced together
        kept = plan.workload.model_dump(exclude=lengths if lengths & given.keys() else None)
        return replace(self, workload=Workload(**kept | given), model=self.model or plan.model)


def _as_deep_as_asked(workload: Workload) -> Workload:
    """With a prompt and no context, a request ends with its answer, however much more the server would allow."""
    if workload.prompt and workload.context is None and workload.depth is None:
        return workload.model_copy(update={"depth": workload.least_context})
    return workload


def _known_cards(text: str) -> str:
    Machine(text).named()
    return text


def _weights(text: str) -> tuple[str, ...]:
    """A type, a size, or both with a comma between."""
    kind, _, size = text.partition(",")
    return (kind.strip(), size.strip()) if size and not is_size(text) else (text,)
