"""The options that several commands share."""

import functools
import inspect
import itertools
import os
import re
import sys
from collections.abc import Callable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from gpu_advisor.commands import completion
from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.kernels.gpu import Backend
from gpu_advisor.probes.lookalikes import DASHES, DOUBLE_QUOTES, HYPHENS, SINGLE_QUOTES, named
from gpu_advisor.units import parse_size, parse_tokens

if TYPE_CHECKING:
    from pydantic import BaseModel

    from gpu_advisor.rules.launch import Build

Built = TypeVar("Built", bound="BaseModel")
Command = Callable[..., None]


class Runtime(StrEnum):
    cuda = "cuda"
    hip = "hip"
    opencl = "opencl"


class EngineRuntime(StrEnum):
    cuda = "cuda"
    rocm = "rocm"
    vulkan = "vulkan"


def _tokens(help_text: str) -> object:
    return typer.Option(parser=parse_tokens, metavar="TOKENS", help=help_text)


def _size(help_text: str) -> object:
    return typer.Option(parser=parse_size, metavar="SIZE", help=help_text)


MODEL_HELP = "A GGUF file, a Hugging Face folder, config.json or id, an Ollama name, or a preset such as llama-3.1-8b."
_ENGINE_HELP = "llama.cpp, ollama, vllm, sglang, vllm-rdna or strata. Default: the one named, or what suits the model."

NamedModel = Annotated[
    str | None, typer.Option(autocompletion=completion.models, help=f"{MODEL_HELP} Default: the one that is named.")
]
Engine = Annotated[str | None, typer.Option(metavar="NAME", autocompletion=completion.engines, help=_ENGINE_HELP)]
Weights = Annotated[
    list[str] | None,
    typer.Option(metavar="TYPE|SIZE", help="For a config or preset: a type such as Q4_K_M or awq, a size, or both."),
]
Context = Annotated[int | None, _tokens("Context for each request, such as 32k.")]
Prompt = Annotated[int | None, _tokens("Prompt length of each request.")]
Output = Annotated[int | None, _tokens("Output length of each request.")]
Depth = Annotated[int | None, _tokens("Tokens already in the context when decode speed is predicted. Default: all.")]
Concurrency = Annotated[int | None, typer.Option(metavar="N", help="Requests at once.")]
Speculative = Annotated[int | None, typer.Option(metavar="N", help="Tokens drafted in each step.")]
Acceptance = Annotated[float | None, typer.Option(metavar="SHARE", help="Chance that a drafted token is accepted.")]
Gpus = Annotated[
    str | None,
    typer.Option(
        metavar="CARDS",
        autocompletion=completion.cards,
        help='Catalog cards in place of this machine\'s: "2x RTX 3090".',
    ),
]
ProfileFile = Annotated[Path | None, typer.Option(metavar="FILE", help="A profile saved by `probe --out`.")]
Vram = Annotated[int | None, _size("Overrides each card's memory.")]
Ram = Annotated[int | None, _size("Overrides the host's memory.")]
Reserve = Annotated[int | None, _size("Keep this much free on each card.")]
AssumeIdle = Annotated[bool, typer.Option("--assume-idle", help="Ignore the display and other processes.")]
BackendOption = Annotated[
    Runtime | None, typer.Option(case_sensitive=False, help="The runtime to measure with. Default: the card maker's.")
]
Nodes = Annotated[int | None, typer.Option(metavar="N", help="How many such machines there are.")]
Network = Annotated[float | None, typer.Option(metavar="GBIT", help="The link between two of them. Default: 100.")]
EngineVersion = Annotated[
    str | None,
    typer.Option(metavar="V", help="A release, a build such as b9222, or a date. Default: the installed, or newest."),
]
EngineBackend = Annotated[
    EngineRuntime | None,
    typer.Option(case_sensitive=False, help="The engine's build. Default: the installed, else the card maker's."),
]
EngineTargets = Annotated[
    str | None, typer.Option(metavar="LIST", help="What the engine was compiled for, such as sm_75,sm_86 or gfx1100.")
]
Strict = Annotated[bool, typer.Option("--strict", help="Exit with 1 for degraded and uncertain too.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object, and nothing else.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Give every reason, and the table of memory.")]


def spliced(group: type) -> Callable[[Command], Command]:
    """Gives a command the fields of a dataclass as options, and passes them to it as its first argument."""
    fields = inspect.signature(group).parameters

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**given: object) -> None:
            command(group(**{name: given.pop(name) for name in fields}), **given)

        _, *own = inspect.signature(command).parameters.values()
        run.__signature__ = inspect.Signature([*own, *fields.values()])  # type: ignore[attr-defined]
        return run

    return decorate


def refuse_typography(words: Sequence[str]) -> None:
    """Of our own options. The shell has already cut at the spaces that such quotes were meant to hold."""
    for word in itertools.takewhile(
        lambda word: not re.fullmatch(r"--|(.*/)?(llama-\w+|vllm|python3?|docker)", word), words
    ):
        found = re.match(rf"-?([{HYPHENS}{DASHES}])(?![0-9 ])|(?:-\S+=)?([{SINGLE_QUOTES}{DOUBLE_QUOTES}])", word)
        is_one_value = found and found[2] and not found.start(2) and word[-1] in SINGLE_QUOTES + DOUBLE_QUOTES
        if found and not is_one_value and not os.path.lexists(word):
            meant = "--" if found[1] else "plain quotes"
            raise AdvisorError(f"an argument has {named(found[1] or found[2])}, as a web page writes it: type {meant}")


def backend_of(runtime: Runtime | None) -> Backend | None:
    return runtime.value if runtime else None


def engine_of(name: str | None) -> str | None:
    """As people spell it: vLLM, llama-cpp, llamacpp."""
    from gpu_advisor.rules.engines import ENGINES

    plain = {re.sub(r"[\W_]", "", known): known for known in ENGINES}
    return name and plain.get(re.sub(r"[\W_]", "", name.lower()), name)


def build_of(version: str | None, backend: EngineRuntime | None, targets: str | None) -> "Build":
    """Targets are read as CMake takes them too: 86-real;89 is sm_86 and sm_89."""
    from gpu_advisor.rules.launch import Build

    words = re.findall(r"[^,;\s]+", (targets or "").lower())
    found = [re.fullmatch(r"(?:sm_?)?(\d+)\.?(\d)[af]?(?:-real|-virtual)?|(gfx\w+)(?::.*)?", word) for word in words]
    if targets is not None and not (found and all(found)):
        raise AdvisorError(f"--engine-targets {targets!r} is not a list such as sm_75,sm_86 or gfx1100")
    names = tuple(hit[3] or f"sm_{hit[1]}{hit[2]}" for hit in found if hit)
    return from_options(Build, version=version, backend=backend and backend.value, targets=names or None)


def from_options(kind: type[Built], **options: object) -> Built:
    """A record from the options that were given, whose fields are named as they are."""
    from pydantic import ValidationError

    try:
        return kind(**{name: value for name, value in options.items() if value is not None})
    except ValidationError as error:
        first = error.errors()[0]
        raise AdvisorError(
            f"--{str(first['loc'][0]).replace('_', '-')} {first['input']}: {first['msg'].lower()}"
        ) from error


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def complain(error: AdvisorError) -> None:
    from gpu_advisor.writers.terminal import printable

    print("error:", "\n".join(map(printable, str(error).split("\n"))), file=sys.stderr)
