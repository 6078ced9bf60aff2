"""probe."""

from pathlib import Path
from typing import Annotated

import typer

from gpu_advisor.commands import completion, options
from gpu_advisor.kernels.errors import AdvisorError


def probe(
    model: Annotated[
        str | None,
        typer.Argument(
            metavar="[MODEL]",
            autocompletion=completion.models,
            help="Also time split-K attention and LeapQuant at its shape.",
        ),
    ] = None,
    context: options.Context = None,
    concurrency: options.Concurrency = None,
    speculative: options.Speculative = None,
    backend: options.BackendOption = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the profile, for --profile elsewhere.")] = None,
    json: options.Json = False,
) -> None:
    """Measure every GPU in this machine, afresh."""
    from gpu_advisor import api
    from gpu_advisor.probes import store
    from gpu_advisor.writers.profile_text import profile_text

    if out and out.exists() and out.stat().st_size and not store.cached(out):
        raise AdvisorError(f"{out} exists and is not a profile: remove it, or choose another --out")
    workload = options.from_options(api.Workload, context=context, concurrency=concurrency, speculative=speculative)
    profile = api.probe(model=model, workload=workload, backend=options.backend_of(backend), progress=options.progress)
    print(profile.model_dump_json(indent=2) if json else profile_text(profile))
    if out:
        store.save_profile(out, profile)
