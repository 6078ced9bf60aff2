"""probe."""

import contextlib
import itertools
import shutil
import sys
from pathlib import Path
from typing import Annotated

import typer

from gpu_advisor.commands import completion, options
from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.kernels.gpu import Backend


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
    watch: Annotated[bool, typer.Option("--watch", help="Show each figure for free memory, live.")] = False,
    interval: Annotated[float | None, typer.Option(metavar="SECONDS", help="Between samples. Default: 1.")] = None,
    count: Annotated[int | None, typer.Option(metavar="N", help="Stop after N samples. Default: at Ctrl-C.")] = None,
    json: options.Json = False,
) -> None:
    """Measure every GPU in this machine, afresh."""
    if watch:
        if model or out or {context, concurrency, speculative} != {None}:
            raise AdvisorError("--watch only reads free memory: it takes no model, workload or --out")
        _watch(options.backend_of(backend), 1 if interval is None else interval, count, json=json)
        return
    if {interval, count} != {None}:
        raise AdvisorError("--interval and --count go with --watch")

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


def _watch(backend: Backend | None, interval: float, count: int | None, *, json: bool) -> None:
    from gpu_advisor.probes.runner import Runner
    from gpu_advisor.probes.watch import Watch
    from gpu_advisor.writers import watch_text

    if not 0.01 <= interval <= 86400:
        raise AdvisorError(f"--interval takes seconds from 0.01 to 86400, not {interval:g}")
    if count is not None and not 1 <= count <= sys.maxsize:
        raise AdvisorError(f"--count takes 1 or more, not {count}: leave it out to watch until Ctrl-C")
    with Runner(lambda _: None) as runner, contextlib.suppress(KeyboardInterrupt):  # which is how it is meant to end
        samples = Watch(runner, backend, lambda text: options.progress(f"note: {text}")).samples(interval)
        before = None
        for number, sample in enumerate(itertools.islice(samples, count)):
            a_screen = max(1, (shutil.get_terminal_size().lines - 2) // len(sample.cards))
            headed = not before or (sys.stdout.isatty() and number % a_screen == 0)
            lines = [*(() if before else watch_text.opening(sample)), *[watch_text.HEADING] * headed]
            lines += watch_text.rows(sample, before or sample)
            print(sample.model_dump_json() if json else "\n".join(lines), flush=True)
            before = sample
