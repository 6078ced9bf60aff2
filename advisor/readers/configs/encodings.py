"""What is read here may be lost on the file's own program."""

from gpu_advisor.readers.configs import faults
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.rules.assessment import Finding

_FIX = "save it as UTF-8, with no byte order mark"


def unreadable(file: Source, by: str, *, marked: str = "", is_fatal: bool = False) -> list[Finding]:
    """For a file that this program reads as UTF-8. `marked` is what a byte order mark does to it, if anything."""
    if not (file.path and file.mark):
        return []
    if file.encoding.startswith("utf-16"):
        return [faults.config_refused(f"the file is in UTF-16, which {by} cannot read", _FIX, file.line_span(1))]
    fault = faults.config_refused if is_fatal else faults.config_refused.as_warning
    return [fault(f"the file starts with a byte order mark, {marked}", _FIX, file.line_span(1))] if marked else []
