"""The Jinja2 environment, with the filters that keep users' text as text."""

import functools
import shlex
import textwrap
import traceback
from pathlib import Path
from typing import TYPE_CHECKING

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.kernels.sizes import show_bytes
from gpu_advisor.writers import quoting

if TYPE_CHECKING:
    import jinja2


def comment(text: object, marker: str) -> str:
    """Lines that stay a comment whatever the text holds. A final backslash would continue a C comment."""
    plain = "".join(c if c.isprintable() and c != "\\" else " " for c in str(text))
    return textwrap.fill(plain, 116, initial_indent=f"{marker} ", subsequent_indent=f"{marker}   ")


@functools.cache
def _environment() -> "jinja2.Environment":
    import jinja2  # only --out needs it

    from gpu_advisor.writers.template_cache import TemplateCache

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gpu_advisor.templates", ""),
        bytecode_cache=TemplateCache(),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"comment": comment, "quote": shlex.quote, "join_quoted": shlex.join, "bytes": show_bytes}
    environment.filters |= quoting.FILTERS
    return environment


def render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)


def render_file(path: Path, **values: object) -> str:
    """A user's own template. It may include ours, and the sandbox keeps it to the values that it is given."""
    import jinja2.sandbox

    ours = _environment()
    assert ours.loader
    options = {
        name: getattr(ours, name) for name in ("undefined", "trim_blocks", "lstrip_blocks", "keep_trailing_newline")
    }
    loader = jinja2.ChoiceLoader([jinja2.FileSystemLoader(path.parent, "utf-8-sig"), ours.loader])
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(loader=loader, **options)
    environment.filters |= ours.filters
    if not path.is_file():
        raise AdvisorError(f"there is no template at {path}")
    try:
        return environment.get_template(path.name).render(values)
    except Exception as error:  # a template's expressions can raise anything
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename.endswith(path.name)
        ]
        raise AdvisorError(f"{path}{f':{lines[-1]}' if lines else ''}: {error}") from error
