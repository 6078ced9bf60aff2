"""recommend and explain, and the options that validate shares."""

import difflib
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpu_advisor.commands import completion, options
from gpu_advisor.commands.options import backend_of, build_of, engine_of, from_options, progress
from gpu_advisor.kernels.errors import AdvisorError

if TYPE_CHECKING:
    from gpu_advisor.api import Build, Machine, Workload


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

    def status(self, verdict: str) -> int:
        return int(verdict == "fails" or (self.strict and verdict != "ok"))


@options.spliced(Common)
def recommend(
    common: Common,
    model: Annotated[str, typer.Argument(metavar="MODEL", autocompletion=completion.models, help=options.MODEL_HELP)],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the script, the plan and the kernel here.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Overwrite edited files under --out.")] = False,
    engine: options.Engine = None,
    offload: Annotated[
        bool | None, typer.Option(help="Keep weights on the host if they do not fit. Default: if 5 tokens/s remain.")
    ] = None,
    accelerate: Annotated[
        bool, typer.Option("--accelerate", help="Run llama.cpp on our attention kernels, which --out compiles.")
    ] = False,
    host: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Listen here. Default: this machine only.")
    ] = None,
    port: Annotated[int | None, typer.Option(metavar="N", help="Default: the engine's own.")] = None,
    api_key_file: Annotated[Path | None, typer.Option(metavar="FILE", help="Keys that clients must give.")] = None,
    head_address: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Where the other nodes reach the first.")
    ] = None,
) -> None:
    """Measure the GPU, and choose the best launch for a model."""
    from gpu_advisor import recommending
    from gpu_advisor.readers.models import read_model
    from gpu_advisor.rules.deployment import Deployment
    from gpu_advisor.writers.folder import write_plan
    from gpu_advisor.writers.plan_text import plan_text, written_text

    key_file = api_key_file and str(api_key_file.absolute())
    plan = recommending.recommend(
        read_model(model, common.weights or ()),
        common.workload(),
        common.machine(),
        engine=engine_of(engine),
        build=common.build().model_copy(update={"drop_in": accelerate}),
        deployment=from_options(Deployment, host=host, port=port, api_key_file=key_file, head_address=head_address),
        offload=offload,
        progress=progress,
    )
    if out and plan.drop_in and plan.drop_in.in_use:
        typer.echo("compiling the drop-in", err=True)
    written = write_plan(plan, out, force=force) if out and plan.verdict != "fails" else []
    print(plan.summary_json() if common.json else plan_text(plan, verbose=common.verbose))
    if out and written:
        typer.echo(written_text(out, written), err=common.json)
    raise typer.Exit(common.status(plan.verdict))


def explain(
    code: Annotated[
        str | None,
        typer.Argument(autocompletion=completion.codes, help="A finding's code. Without one, all are listed."),
    ] = None,
) -> None:
    """Say what a finding means."""
    from gpu_advisor.validation.explanations import explanations

    known = explanations()
    if code is None:
        print("\n".join(known))
    elif code.lower() in known:
        print(known[code.lower()])
    else:
        near = difflib.get_close_matches(code.lower(), known)
        raise AdvisorError(
            f"no finding has the code {code!r}: " + (f"did you mean {near[0]}?" if near else "`explain` lists them")
        )
