"""validate."""

import os
import re
import sys
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpu_advisor.commands import options
from gpu_advisor.commands.advise import Common
from gpu_advisor.kernels.errors import AdvisorError

if TYPE_CHECKING:
    from gpu_advisor.readers.configs.source import Source
    from gpu_advisor.report import Report
    from gpu_advisor.validation.outcome import Validation
    from gpu_advisor.validation.validator import Validator

_STDIN = "-"
_ABOUT_A_SERVER = re.compile(r"llama|vllm|sglang|strata|gpu-advisor", re.I)


class Format(StrEnum):
    text = "text"
    json = "json"
    github = "github"


@options.spliced(Common)
def validate(
    common: Common,
    words: Annotated[list[str], typer.Argument(metavar="FILE ... | - | -- [NAME=VALUE ...] COMMAND ...")],
    model: Annotated[str | None, typer.Option(help=f"{options.MODEL_HELP} Default: the one that is named.")] = None,
    engine: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"{options.ENGINE_HELP} Default: what the command starts.")
    ] = None,
    form: Annotated[Format, typer.Option("--format", help="github gives annotations for Actions.")] = Format.text,
    skip_unrelated: Annotated[
        bool, typer.Option("--skip-unrelated", help="Pass over files that start no server.")
    ] = False,
) -> None:
    """Say whether the servers of a file, or a command, will start and run as meant. Nothing is executed.

    It reads shell scripts, systemd units, Compose files, Kubernetes manifests, the engines' own config files,
    llama-swap configs, Modelfiles and plan.json.
    """
    from gpu_advisor.readers.configs.source import Source
    from gpu_advisor.report import Report
    from gpu_advisor.validation.request import Request
    from gpu_advisor.validation.validator import Validator

    if common.json and form is Format.github:
        raise AdvisorError("--json and --format github both say how to answer: give one of them")
    form = Format.json if common.json else form
    request = Request(
        workload=common.workload(),
        machine=common.machine(),
        model=model,
        weights=common.weights or (),
        engine=options.engine_of(engine),
        build=common.build(),
    )
    validator, names = Validator(request, options.progress), [] if _is_command(words) else dict.fromkeys(words)
    validations, faults = [] if names else [validator.check(Source.pasted(words))], list[str]()
    for name in names:
        try:
            validations += _checked(validator, _opened(name), skip_unrelated=skip_unrelated)
        except AdvisorError as error:  # the other files still get their answers
            if str(error) not in faults:
                faults.append(str(error))
                _complain(error, name, form)
    report = Report.joined([validation.report() for validation in validations])
    if report.servers or (form is Format.json and not faults):
        print(_written(report, form))
    raise typer.Exit(2 if faults else common.status(report.verdict))


def _is_command(words: Sequence[str]) -> bool:
    """The parser drops the --, and a command that is quoted whole needs none."""
    from gpu_advisor.rules.engines import program_of

    if not program_of(words) and all(word == _STDIN or os.path.exists(word) for word in words):  # noqa: PTH110
        return False
    return "--" in sys.argv or bool(program_of(" ".join(words).split())) or any(re.search(r"=|\s-", w) for w in words)


def _opened(name: str) -> "Source":
    from gpu_advisor.readers.configs.source import Source

    return Source.read(sys.stdin.buffer, "<stdin>") if name == _STDIN else Source.open(Path(name))


def _checked(validator: "Validator", source: "Source", *, skip_unrelated: bool) -> list["Validation"]:
    from gpu_advisor.validation.validator import NoServerError

    try:
        return [validator.check(source)]
    except AdvisorError as error:
        if skip_unrelated and (isinstance(error, NoServerError) or not _ABOUT_A_SERVER.search(source.text)):
            return []
        raise


def _complain(error: AdvisorError, name: str, form: Format) -> None:
    from gpu_advisor.writers.github import annotation

    if form is Format.github:
        print(annotation("error", [str(error)], file=name))
    options.complain(error)


def _written(report: "Report", form: Format) -> str:
    if form is Format.json:
        return report.summary_json()
    from gpu_advisor.writers.github import annotations
    from gpu_advisor.writers.report_text import report_text

    return annotations(report) if form is Format.github else report_text(report)
