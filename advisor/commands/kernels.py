"""kernels emit, check and bench."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from gpu_advisor.commands import completion, kernel_attention, kernel_leapquant, kernel_topk, options
from gpu_advisor.commands.kernel_family import Family, Timed
from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.writers.terminal import table

if TYPE_CHECKING:
    from gpu_advisor.kernels.runtimes.base import Runtime

FAMILIES: dict[str, Family[Any]] = {
    "decode": kernel_attention.DECODE,
    "prefill": kernel_attention.PREFILL,
    "leapquant": kernel_leapquant.FAMILY,
    "topk": kernel_topk.FAMILY,
}
_HELPED = {"attention" if name == "decode" else name: x for name, x in FAMILIES.items() if name != "prefill"}
_FORMS = " ".join(f"For {name}: {family.form}." for name, family in _HELPED.items())
_TYPES = "; ".join(f"for {name} {', '.join(family.types)}" for name, family in _HELPED.items())
_TYPE_HELP = f"Of the cache, activations or scores: {_TYPES}. K/V gives a cache's two apart."

Card = TypeVar("Card")
FamilyName = Annotated[
    str,
    typer.Option(
        "--family", metavar="NAME", autocompletion=completion.among(FAMILIES), help=f"One of {', '.join(FAMILIES)}."
    ),
]
Shapes = Annotated[list[str] | None, typer.Option("--shape", metavar="SHAPE", help=f"{_FORMS} Default: a usual set.")]
Types = Annotated[list[str] | None, typer.Option("--type", metavar="TYPE", help=_TYPE_HELP)]
DeviceNumber = Annotated[int, typer.Option("--device", metavar="N", help="Which card, as `probe` numbers them.")]
Folder = Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")]
Force = Annotated[bool, typer.Option("--force", help="Overwrite edited files.")]
app = typer.Typer(help="Write out the kernels, and check and time them on this machine's GPU.", no_args_is_help=True)


@app.command()
def emit(
    shape: Annotated[str, typer.Option("--shape", metavar="SHAPE", help=_FORMS)],
    out: Folder,
    family: FamilyName = "decode",
    kind: Annotated[
        str | None, typer.Option("--type", metavar="TYPE", help=f"{_TYPE_HELP} Default: the first.")
    ] = None,
    gpu: options.Gpus = None,
    profile: options.ProfileFile = None,
    backend: options.BackendOption = None,
    device: DeviceNumber = 0,
    force: Force = False,
    json: options.Json = False,
) -> None:
    """Write a family with a C launcher, a Makefile and a self-test. It is measured first if the card is here."""
    from gpu_advisor.machine import Machine
    from gpu_advisor.writers.kernel import standalone_files
    from gpu_advisor.writers.saving import write_files

    chosen = _named(family)
    ((_, wanted),), machine = (
        chosen.cases([shape], [kind or chosen.types[0]]),
        Machine(gpu, profile, options.backend_of(backend)),
    )
    with machine.opened(options.progress) as (known, local):
        known = local.tuned([(_numbered(known.devices, device).gpu, wanted)]) if local and chosen.is_tuned else known
    for problem in known.problems:
        typer.echo(f"note: {problem}", err=True)
    card = _numbered(machine.budgeted(known).devices, device)
    paths = write_files(out, standalone_files(card, wanted), force=force)
    if json:
        _print_json(gpu=card.gpu, files=paths)
    else:
        print(*paths, sep="\n")


@app.command()
def pool(out: Folder, force: Force = False, json: options.Json = False) -> None:
    """Write the elastic VRAM pool as a C++ header for CUDA and HIP, with a Makefile and a self-test."""
    from gpu_advisor.writers.folder import write_pool

    paths = write_pool(out, force=force)
    if json:
        _print_json(files=paths)
    else:
        print(*paths, sep="\n")


@app.command()
def bench(
    family: FamilyName = "decode",
    shapes: Shapes = None,
    types: Types = None,
    backend: options.BackendOption = None,
    device: DeviceNumber = 0,
    peers: Annotated[bool, typer.Option(help="Also time llama.cpp, PyTorch, FlashInfer and FLA, if installed.")] = True,
    drift: Annotated[bool, typer.Option("--drift", help="Also measure LeapQuant's drift over 32k steps.")] = False,
    json: options.Json = False,
) -> None:
    """Time a family beside its baseline and each installed peer. Attention is tuned first."""
    chosen = _named(family)
    wanted = chosen.cases(shapes or chosen.timed_shapes, types or chosen.timed_types)
    if drift and not chosen.drift:
        raise AdvisorError(f"{family} keeps no state that could drift: --drift is for --family leapquant")
    runtime = _open(backend, device)

    # With --json the tables go to standard error, as progress.
    def shown(timed: Timed) -> object:
        typer.echo("\n".join(["", *timed.lines]), err=json)
        return timed.record

    typer.echo(f"{runtime.gpu.name}, through {runtime.gpu.backend}. All figures are measured.", err=json)
    results = [shown(timed) for timed in chosen.bench(runtime, wanted, peers)]
    more = {"drift": shown(chosen.drift(runtime))} if drift and chosen.drift else {}
    if json:
        _print_json(gpu=runtime.gpu, basis="measured", cases=results, **more)


@app.command()
def check(
    family: FamilyName = "decode",
    shapes: Shapes = None,
    types: Types = None,
    backend: options.BackendOption = None,
    device: DeviceNumber = 0,
    json: options.Json = False,
) -> None:
    """Compare a family with its reference: every configuration of attention or top-k, or a LeapQuant state's life."""
    chosen = _named(family)
    wanted = chosen.cases(shapes or chosen.checked_shapes, types)
    runtime = _open(backend, device)
    results = [(name, shape, chosen.check(runtime, shape)) for name, shape in wanted]
    if json:
        cases = [{"name": n, "shape": s, "error": c.error, "passed": c.passed, **c.details} for n, s, c in results]
        _print_json(gpu=runtime.gpu, basis="measured", cases=cases)
    else:
        rows = [[n, str(s), f"error {c.error:.1e}", "ok" if c.passed else "WRONG", c.remark] for n, s, c in results]
        print("\n".join([f"{runtime.gpu.name}, through {runtime.gpu.backend}", *table(rows, "<<><<")]))
    raise typer.Exit(0 if all(checked.passed for *_, checked in results) else 1)


def _named(family: str) -> Family[Any]:
    if family.lower() not in FAMILIES:
        raise AdvisorError(f"--family takes one of {', '.join(FAMILIES)}, not {family!r}")
    return FAMILIES[family.lower()]


def _numbered(cards: Sequence[Card], number: int) -> Card:
    if not 0 <= number < len(cards):
        raise AdvisorError(f"--device takes a number from 0 to {len(cards) - 1}")
    return cards[number]


def _open(backend: options.Runtime | None, number: int) -> "Runtime":
    from gpu_advisor.kernels.runtimes import runtime_class
    from gpu_advisor.probes import discovery
    from gpu_advisor.probes.runner import Runner

    reports = discovery.visible_reports()
    with Runner(lambda _: None) as runner:
        gpus, problems = discovery.list_gpus(runner, reports, options.backend_of(backend))
    if not gpus:
        raise AdvisorError(discovery.why_no_gpu([] if backend else reports, problems))
    gpu = _numbered(gpus, number)
    return runtime_class(gpu.backend)(gpu)


def _print_json(**report: object) -> None:
    from pydantic_core import to_json

    print(to_json({"schema": 1, **report}, indent=2, inf_nan_mode="null").decode())
