"""explain and schema."""

import difflib
from typing import Annotated

import typer

from gpu_advisor.commands import completion
from gpu_advisor.kernels.errors import AdvisorError


def explain(
    code: Annotated[
        str | None,
        typer.Argument(autocompletion=completion.codes, help="A finding's code. Without one, all are listed."),
    ] = None,
) -> None:
    """Say what a finding means."""
    from gpu_advisor.validation.explanations import explanations

    known = explanations()
    if code is None:
        print("\n".join(known))
    elif code.lower() in known:
        print(known[code.lower()])
    else:
        near = difflib.get_close_matches(code.lower(), known)
        raise AdvisorError(
            f"no finding has the code {code!r}: " + (f"did you mean {near[0]}?" if near else "`explain` lists them")
        )


def schema(
    answer: Annotated[
        str | None,
        typer.Argument(autocompletion=completion.answers, help="A command such as validate, or plan. Default: all."),
    ] = None,
) -> None:
    """Print the JSON Schema of what --json prints, and of plan.json."""
    from gpu_advisor.schema import schema_text

    print(schema_text(answer), end="")
