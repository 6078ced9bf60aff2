"""verify."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gpu_advisor.commands import options
from gpu_advisor.commands.common import Common
from gpu_advisor.commands.options import progress
from gpu_advisor.kernels.errors import AdvisorError


class Floor(StrEnum):
    boots = "boots"
    kernels = "kernels"


def _option(metavar: str, help_text: str) -> object:
    return typer.Option(metavar=metavar, help=help_text)


@options.spliced(Common)
def verify(
    common: Common,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A plan.json, or a config with one server.")],
    against: Annotated[
        str | None, _option("FILE|stock", "The reference for mirrored boots. stock is FILE without its drop-in.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="The weights to load. Default: those that are named.")] = None,
    program: Annotated[str | None, _option("PATH", "The engine to start. Default: the one that is named.")] = None,
    tokens: Annotated[int | None, _option("N", "Tokens that each request decodes. Default: 128.")] = None,
    timeout: Annotated[float | None, _option("SECONDS", "For each boot, from start to end. Default: 1800.")] = None,
    logs: Annotated[Path | None, _option("DIR", "Keep the servers' logs here.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Start a server that is predicted to fail.")] = False,
    store: Annotated[bool, typer.Option(help="Let what is observed correct later advice on this machine.")] = True,
    cool_down: Annotated[float | None, _option("SECONDS", "The longest wait between boots. Default: 60.")] = None,
    kl: Annotated[bool | None, typer.Option(help="The decode-KL gate. Default: if a lossy setting differs.")] = None,
    floor: Annotated[
        Floor | None, typer.Option(help="kernels adds a boot on the engine's other kernels. Default: where needed.")
    ] = None,
    text: Annotated[Path | None, _option("FILE", "The gate's text. Default: Python's language reference.")] = None,
    passages: Annotated[int | None, _option("N", "Passages of it that the gate continues. Default: 64.")] = None,
    passage_length: Annotated[int | None, _option("N", "Characters in each. Default: 6000.")] = None,
) -> None:
    """Start the installed engine on loopback, fill its context, and show predicted beside observed.

    This runs the file's server command, with its variables. The server is always stopped again.
    """
    from gpu_advisor import api
    from gpu_advisor.writers.verification_text import comparison_text, verification_text

    compared = {"cool_down": cool_down, "kl": kl, "floor": floor and floor.value, "text": text}
    compared |= {"passages": passages, "passage_length": passage_length}
    if not against and (stray := next((name for name, value in compared.items() if value is not None), None)):
        raise AdvisorError(f"--{stray.replace('_', '-')} is for a comparison: give the reference with --against")
    own = {"tokens": tokens, "timeout": timeout, "program": program, "logs": logs, "force": force, "store": store}
    trial = options.from_options(api.Trial, **own, **compared)
    asked = (common.workload(), common.machine())
    weights = api.read_model(model, common.weights or ()) if model else None

    answer: api.Verification | api.Comparison
    if against:
        reference = None if against == "stock" else Path(against)
        answer = api.compare(
            file, reference, *asked, model=weights, build=common.build(), trial=trial, progress=progress
        )
        written = comparison_text(answer)
    else:
        answer = api.verify(file, *asked, model=weights, build=common.build(), trial=trial, progress=progress)
        written = verification_text(answer)
    print(answer.summary_json() if common.json else written)
    raise typer.Exit(common.status(answer.verdict))
