"""The commands. Each imports what it needs when it runs, so that --help is quick."""

import sys
from typing import Annotated

import typer

from gpu_advisor.commands import kernels, lookup, options, probe, recommend, render, validate, verify

app = typer.Typer(
    help="Measures your GPU, then writes a validated LLM server launch and a tuned attention kernel.",
    no_args_is_help=True,
    context_settings={"help_option_names": ["-h", "--help"]},
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command()(recommend.recommend)
app.command()(probe.probe)
app.command()(validate.validate)
app.command()(render.render)
app.command()(verify.verify)
app.command()(lookup.explain)
app.command()(lookup.schema)
app.add_typer(kernels.app, name="kernels")


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print("gpu-advisor", version("gpu-advisor"))
        raise typer.Exit


@app.callback()
def _own_options(
    _: Annotated[bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")] = False,
) -> None:
    pass


def run() -> int:
    """Returns the exit status."""
    options.refuse_typography(sys.argv[1:])
    try:
        app(prog_name="gpu-advisor")
    except SystemExit as leaving:
        return int(leaving.code or 0)
    return 0
