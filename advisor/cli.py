"""The command line. Each command imports what it needs when it runs, so that --help is quick."""

import gc
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from gpu_advisor.commands import kernels, lookup, options, probe, recommend, render, validate, verify
from gpu_advisor.kernels.errors import AdvisorError

_INTERRUPTED = 130

app = typer.Typer(
    help="Measures your GPU, then writes a validated LLM server launch and a tuned attention kernel.",
    no_args_is_help=True,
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


def main() -> None:
    # A short process gains nothing from collecting garbage, least of all as it ends, or from a search for plugins.
    gc.set_threshold(200_000)
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    sys.stdout = sys.stdout or Path(os.devnull).open("w")  # noqa: SIM115 (it was closed, and only the status is wanted)
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]  # a user's line may be in any script
    status = 2
    try:
        options.refuse_typography(sys.argv[1:])
        status = _run()
    except AdvisorError as error:
        options.complain(error)
    except OSError as error:  # such as a full disk behind standard output, which Python would flush again as it ends
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            options.complain(AdvisorError(f"{error.filename or 'cannot finish the answer'}: {error.strerror or error}"))
    if status == _INTERRUPTED:
        print("interrupted; no file is left half written", file=sys.stderr)
    gc.freeze()
    sys.exit(status)


def _run() -> int:
    try:
        app(prog_name="gpu-advisor")
    except SystemExit as leaving:
        sys.stdout.flush()
        return int(leaving.code or 0)
    return 0
