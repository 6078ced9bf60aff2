"""render."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from gpu_advisor.commands import completion, options
from gpu_advisor.commands.common import Common, opened
from gpu_advisor.kernels.errors import AdvisorError

_TARGETS = "sh|systemd|compose|k8s|llama-swap|modelfile"


def _text(metavar: str, help_text: str) -> object:
    return typer.Option(metavar=metavar, help=help_text)


@options.spliced(Common)
def render(
    common: Common,
    file: Annotated[str, typer.Argument(metavar="FILE | -", help="A plan.json, or any config that validate reads.")],
    to: Annotated[
        str, typer.Option(metavar=_TARGETS, autocompletion=completion.among(_TARGETS.split("|")), help="What to write.")
    ] = "sh",
    out: Annotated[str | None, _text("PATH", "A file or a folder. Default: standard output.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Overwrite a file that you wrote or edited.")] = False,
    template: Annotated[Path | None, _text("FILE", "Your own Jinja2 template, in place of the target's.")] = None,
    host: Annotated[str | None, _text("ADDRESS", "Be reachable here. Default: this machine only.")] = None,
    port: Annotated[int | None, _text("N", "Default: the file's, else the engine's own.")] = None,
    head_address: Annotated[str | None, _text("ADDRESS", "Where the other nodes reach the first.")] = None,
    image: Annotated[str | None, _text("NAME", "Default: the file's, else the engine's own for the cards.")] = None,
    model_path: Annotated[str | None, _text("PATH", "The weights to serve, in place of the file's.")] = None,
    server: Annotated[str | None, _text("NAME", "Of a file's several servers, render only this one.")] = None,
    model: options.NamedModel = None,
    engine: options.Engine = None,
) -> None:
    """Write a plan or a config as a script, a unit, a Compose file, manifests, a llama-swap entry or a Modelfile.

    It is validated first, and is not rendered if it will fail.
    """
    import json

    from gpu_advisor.rendering.options import Placement
    from gpu_advisor.rendering.renderer import rendered
    from gpu_advisor.writers.rendered import WillFailError, write_rendered
    from gpu_advisor.writers.terminal import printable

    placement = options.from_options(
        Placement, host=host, port=port, head_address=head_address, image=image, model_path=model_path, server=server
    )
    request = common.request(model, engine)
    try:
        result = rendered(
            opened(file), to.lower(), request, placement, template=template, out=out, progress=options.progress
        )
    except WillFailError as error:
        from gpu_advisor.writers.report_text import report_text

        print(
            error.report.summary_json() if common.json else report_text(error.report),
            file=sys.stdout if common.json else sys.stderr,
        )
        options.complain(error)
        raise typer.Exit(1) from None
    if common.status(result.verdict):
        options.complain(AdvisorError(f"{file} is {result.verdict}, so --strict does not render it: validate says why"))
        raise typer.Exit(1)
    written = write_rendered(result, out, force=force) if out else []
    if common.json:
        print(
            json.dumps({"schema": 1, "verdict": result.verdict, "files": result.files, "notes": result.notes}, indent=2)
        )
    elif not out:
        sys.stdout.buffer.write(result.text.encode())  # a path must not bend to the terminal's encoding
    notes = [*result.notes, *[f"it is {result.verdict}: its comments say why"] * (result.verdict != "ok")]
    notes += ["these are several files: --out DIR writes each"] * (not out and len(result.main_files) > 1)
    for line in (*(f"note: {note}" for note in notes), *(f"Wrote {path}" for path in written)):
        print(printable(line), file=sys.stderr)
