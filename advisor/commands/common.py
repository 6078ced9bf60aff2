"""What recommend, validate, render and verify all take."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from gpu_advisor.commands import options
from gpu_advisor.commands.options import backend_of, build_of, engine_of, from_options
from gpu_advisor.kernels.errors import AdvisorError

if TYPE_CHECKING:
    from gpu_advisor.api import Build, Machine, Source, Workload
    from gpu_advisor.validation.request import Request

STDIN = "-"


@dataclass(frozen=True, kw_only=True)
class Common:
    """The options that say what to advise on, and how to answer."""

    weights: options.Weights = None
    context: options.Context = None
    concurrency: options.Concurrency = None
    speculative: options.Speculative = None
    acceptance: options.Acceptance = None
    prompt: options.Prompt = None
    output: options.Output = None
    depth: options.Depth = None
    engine_version: options.EngineVersion = None
    engine_backend: options.EngineBackend = None
    engine_targets: options.EngineTargets = None
    gpu: options.Gpus = None
    profile: options.ProfileFile = None
    backend: options.BackendOption = None
    vram: options.Vram = None
    ram: options.Ram = None
    reserve: options.Reserve = None
    nodes: options.Nodes = None
    network: options.Network = None
    assume_idle: options.AssumeIdle = False
    strict: options.Strict = False
    json: options.Json = False
    verbose: options.Verbose = False

    def workload(self) -> "Workload":
        from gpu_advisor.rules.workload import Workload

        return from_options(Workload, **{name: getattr(self, name) for name in Workload.model_fields})

    def machine(self) -> "Machine":
        from gpu_advisor.machine import Machine

        memory = (self.vram, self.ram, self.assume_idle, self.reserve or 0)
        return Machine(self.gpu, self.profile, backend_of(self.backend), *memory, self.nodes, self.network)

    def build(self) -> "Build":
        return build_of(self.engine_version, self.engine_backend, self.engine_targets)

    def request(self, model: str | None, engine: str | None) -> "Request":
        from gpu_advisor.validation.request import Request

        return Request(self.workload(), self.machine(), model, self.weights or (), engine_of(engine), self.build())

    def status(self, verdict: str) -> int:
        return int(verdict == "fails" or (self.strict and verdict != "ok"))


def opened(name: str) -> "Source":
    from gpu_advisor.readers.configs.source import Source

    if name == STDIN and not sys.stdin:
        raise AdvisorError("standard input is closed: pipe a config into it, or name a file")
    return Source.read(sys.stdin.buffer, "<stdin>") if name == STDIN else Source.open(Path(name))
