"""validate."""

import json
import os
import re
import sys
from collections.abc import Callable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpu_advisor.commands import options
from gpu_advisor.commands.common import STDIN, Common, opened
from gpu_advisor.kernels.errors import AdvisorError

if TYPE_CHECKING:
    from gpu_advisor.readers.configs.source import Source
    from gpu_advisor.report import Report
    from gpu_advisor.rules.assessment import Verdict
    from gpu_advisor.validation.outcome import Validation
    from gpu_advisor.validation.validator import Validator

Check = Callable[["Source"], "Validation"]

_ABOUT_A_SERVER = re.compile(r"llama|vllm|sglang|strata|gpu-advisor:", re.I)


class Format(StrEnum):
    text = "text"
    json = "json"
    github = "github"


@options.spliced(Common)
def validate(
    common: Common,
    words: Annotated[list[str], typer.Argument(metavar="FILE ... | - | -- [NAME=VALUE ...] COMMAND ...")],
    model: options.NamedModel = None,
    engine: options.Engine = None,
    form: Annotated[
        Format, typer.Option("--format", case_sensitive=False, help="github gives annotations for Actions.")
    ] = Format.text,
    skip_unrelated: Annotated[
        bool, typer.Option("--skip-unrelated", help="Pass over files that start no server.")
    ] = False,
    fix: Annotated[bool, typer.Option("--fix", help="Print the smallest diff that makes it pass.")] = False,
    write: Annotated[
        bool, typer.Option("--write", help="Apply that diff, and keep the original as FILE.orig.")
    ] = False,
    log: Annotated[
        str | None, typer.Option(metavar="FILE", help="The log of a server that died, or - for standard input.")
    ] = None,
) -> None:
    """Say whether the servers of a file, or a command, will start and run as meant. Nothing is executed.

    It reads shell scripts, systemd units, Compose files, Kubernetes manifests, the engines' own config files,
    llama-swap configs, Modelfiles and plan.json.
    """
    from gpu_advisor.readers.configs.source import Source
    from gpu_advisor.report import Report
    from gpu_advisor.validation.validator import Validator

    if common.json and form is Format.github:
        raise AdvisorError("--json and --format github both say how to answer: give one of them")
    if write and not fix:
        raise AdvisorError("--write applies the diff of --fix: give both")
    if write and (_is_command(words) or STDIN in words):
        raise AdvisorError("--write needs a file: a pasted or piped one has no place to be written to")
    if log == STDIN and STDIN in words:
        raise AdvisorError("the config and the log cannot both come from standard input: save one as a file")
    form = Format.json if common.json else form
    request = common.request(model, engine)
    validator, names = Validator(request, options.progress), [] if _is_command(words) else dict.fromkeys(words)
    validations, faults = [] if names else [validator.check(Source.pasted(words))], list[str]()
    for name in names:
        try:
            validations += _checked(validator, opened(name), skip_unrelated=skip_unrelated)
        except AdvisorError as error:  # the other files still get their answers
            if str(error) not in faults:
                faults.append(str(error))
                _complain(error, name, form)
    check: Check = validator.check
    if log is not None and validations:
        validations, check = _beside_log(log, validations, check)
    if fix and validations:
        verdict = _fix(validations, check, form, write=write, verbose=common.verbose)
        raise typer.Exit(2 if faults else common.status(verdict))
    report = Report.joined([validation.report() for validation in validations])
    if report.servers or (form is Format.json and not faults):
        print(_written(report, form, verbose=common.verbose))
    raise typer.Exit(2 if faults else common.status(report.verdict))


def _is_command(words: Sequence[str]) -> bool:
    """The parser drops the --, and a command that is quoted whole needs none."""
    from gpu_advisor.rules.engines import program_of

    if not program_of(words) and all(word == STDIN or os.path.exists(word) for word in words):  # noqa: PTH110
        return False
    return "--" in sys.argv or bool(program_of(" ".join(words).split())) or any(re.search(r"=|\s-", w) for w in words)


def _checked(validator: "Validator", source: "Source", *, skip_unrelated: bool) -> list["Validation"]:
    from gpu_advisor.readers.configs.config import NoServerError

    try:
        return [validator.check(source)]
    except AdvisorError as error:
        if skip_unrelated and (isinstance(error, NoServerError) or not _ABOUT_A_SERVER.search(source.text)):
            return []
        raise


def _beside_log(name: str, validations: list["Validation"], check: Check) -> tuple[list["Validation"], Check]:
    from gpu_advisor.fixing.logged import beside_log
    from gpu_advisor.readers.log import Log

    if len(validations) > 1:
        raise AdvisorError("--log is read beside one config: give only the file that started that server")
    log = Log.read(sys.stdin.buffer, "<stdin>") if name == STDIN else Log.open(Path(name))
    validation, check = beside_log(log, validations[0], check)
    return [validation], check


def _fix(validations: Sequence["Validation"], check: Check, form: Format, *, write: bool, verbose: bool) -> "Verdict":
    """Returns the verdict on the files as they are left."""
    from gpu_advisor.fix import Fix
    from gpu_advisor.fixing.fixes import fix_of
    from gpu_advisor.fixing.saving import write_fix
    from gpu_advisor.writers.fix_text import fix_text
    from gpu_advisor.writers.github import verbatim

    fix = Fix.joined([fix_of(validation, check) for validation in validations])
    originals = write_fix(fix) if write else []
    if form is Format.json:
        print(json.dumps(fix.summary(originals), indent=2))
    else:
        text = fix_text(fix, originals)
        print(
            _written(fix.before, form, verbose=verbose), verbatim(text) if form is Format.github else text, sep="\n\n"
        )
    return fix.verdict if write else fix.before.verdict


def _complain(error: AdvisorError, name: str, form: Format) -> None:
    from gpu_advisor.writers.github import annotation

    if form is Format.github:
        print(annotation("error", [str(error)], file=name))
    options.complain(error)


def _written(report: "Report", form: Format, *, verbose: bool) -> str:
    if form is Format.json:
        return report.summary_json()
    from gpu_advisor.writers.github import annotations
    from gpu_advisor.writers.report_text import report_text

    return annotations(report) if form is Format.github else report_text(report, verbose=verbose)
