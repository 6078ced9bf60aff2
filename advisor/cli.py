"""The command line. Each command imports what it needs when it runs, so that --help is quick."""

import gc
import os
import sys

import typer

from gpu_advisor.commands import advise, kernels, options, probe, render, validate, verify
from gpu_advisor.kernels.errors import AdvisorError

app = typer.Typer(
    help="Measures your GPU, then writes a validated LLM server launch and a tuned attention kernel.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command()(advise.recommend)
app.command()(probe.probe)
app.command()(validate.validate)
app.command()(render.render)
app.command()(verify.verify)
app.command()(advise.explain)
app.add_typer(kernels.app, name="kernels")


def main() -> None:
    # A short process gains nothing from collecting garbage, least of all as it ends, or from a search for plugins.
    gc.set_threshold(200_000)
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]  # a user's line may be in any script
    try:
        app(prog_name="gpu-advisor")
    except AdvisorError as error:
        options.complain(error)
        sys.exit(2)
    finally:
        gc.freeze()
