"""probe."""

from pathlib import Path
from typing import Annotated

import typer

from gpu_advisor.commands import options
from gpu_advisor.kernels.errors import AdvisorError

_USUAL_CONTEXT = 32768
_USUAL_TYPES = ("f16", "q8_0", "q4_0")


def probe(
    model: Annotated[
        str | None, typer.Argument(metavar="[MODEL]", help="Also time split-K attention and LeapQuant at its shape.")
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
    from gpu_advisor.probes.steps import Shape
    from gpu_advisor.rules.choices import decode_shape
    from gpu_advisor.rules.leapquant import delta_shape
    from gpu_advisor.writers.profile_text import profile_text

    if out and out.exists() and out.stat().st_size and not store.cached(out):
        raise AdvisorError(f"{out} exists and is not a profile: remove it, or choose another --out")
    shapes: list[Shape] = []
    if model:
        read = api.read_model(model)
        workload = options.from_options(api.Workload, context=context, concurrency=concurrency, speculative=speculative)
        load = workload.settle(min(_USUAL_CONTEXT, read.trained_context))
        shapes = [shape for kind in _USUAL_TYPES if (shape := decode_shape(read, load, kind, load.concurrency))]
        shapes += filter(None, [delta_shape(read, load.speculative, load.concurrency)])
        if not shapes:
            raise AdvisorError(f"no kernel here takes the layers of {read.name}: run `probe` without a model")
    profile = api.probe(shapes, backend=options.backend_of(backend), progress=options.progress)
    print(profile.model_dump_json(indent=2) if json else profile_text(profile))
    if out:
        store.save_profile(out, profile)
