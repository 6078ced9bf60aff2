"""recommend."""

from pathlib import Path
from typing import Annotated

import typer

from gpu_advisor.commands import completion, options
from gpu_advisor.commands.common import Common
from gpu_advisor.commands.options import engine_of, from_options, progress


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
