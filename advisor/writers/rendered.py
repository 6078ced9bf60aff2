"""What `render` answers with, and how that is saved."""

import os
from dataclasses import dataclass
from pathlib import Path

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.report import Report
from gpu_advisor.rules.assessment import Verdict
from gpu_advisor.writers.saving import add_files


class WillFailError(AdvisorError):
    """A config that fails validation is not rendered."""

    def __init__(self, name: str, report: Report) -> None:
        first = next(one for one in report.findings if one.severity == "error" and not one.uncertain)
        super().__init__(f"{name} is not rendered, since it will fail: {first.message}. `validate --fix` may mend it")
        self.report = report


@dataclass(frozen=True)
class Rendered:
    """The files that deploy a config. Nothing has been written."""

    files: dict[str, str]
    """By name. The first is the one that was asked for."""
    notes: tuple[str, ...]
    """What is left for the user to do."""
    verdict: Verdict

    @property
    def main_files(self) -> dict[str, str]:
        """A Modelfile has its variables as comments too."""
        return {name: text for name, text in self.files.items() if not name.endswith("ollama.env")} or self.files

    @property
    def text(self) -> str:
        """Several files come one after another, each under its name."""
        if len(files := self.main_files) == 1:
            return next(iter(files.values()))
        return "\n".join(f"# ---- {name} ----\n{text}" for name, text in files.items())


def folder_of(out: Path | str, *, several: bool = True) -> Path:
    """`out` itself if it is a folder, ends in a slash, or is a new name with no suffix for several files."""
    is_new = several and not Path(out).suffix and not os.path.lexists(out)
    return Path(out) if os.path.isdir(out) or str(out).endswith(("/", os.sep)) or is_new else Path(out).parent  # noqa: PTH112


def write_rendered(rendered: Rendered, out: Path | str, *, force: bool = False) -> list[Path]:
    """Into a folder, or else the first file as `out` and any others beside it."""
    files = {name: text.encode() for name, text in rendered.files.items()}
    if (folder := folder_of(out, several=len(rendered.main_files) > 1)) != Path(out):
        first, *others = files
        if Path(out).name in others:
            raise AdvisorError(f"{out} is the name of another of the files: give a folder as --out")
        files = {Path(out).name: files.pop(first), **files}
    return add_files(folder, files, force=force)
