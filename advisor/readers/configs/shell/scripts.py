"""A script's file: where it is, and what is wrong with it as a whole."""

import os
import re

from gpu_advisor.readers.configs import slips
from gpu_advisor.readers.configs.encodings import unreadable
from gpu_advisor.readers.configs.processes.process import Process
from gpu_advisor.readers.configs.shell.budget import MAX_CHARACTERS
from gpu_advisor.readers.configs.shell.reading import Reading
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.readers.configs.text import Text
from gpu_advisor.rules.assessment import Finding

_STARTS = re.compile(
    r"^[^#\n]*?(llama\w{0,8}[-_ ](serve|cli|bench|completion|bin)|(vllm|sglang|ollama)\S{0,12} +(serve|run)"
    r"|vllm\.entrypoints|launch_server|strata-poly|(docker|podman)\S{0,12} +(container +)?run)",
    re.IGNORECASE | re.MULTILINE,
)


def may_start_a_server(script: Text) -> bool:
    """A helper that plainly does not is not worth following."""
    return bool(_STARTS.search(script.chars, 0, MAX_CHARACTERS))


def script_at(path: Text, process: Process, reading: Reading) -> tuple[Text, str] | None:
    """Its text, and its path as the process sees it."""
    if (inside := process.inside(path)) and inside in reading.files:
        return reading.files[inside], inside
    here = process.here(path, reading.source.folder)
    reading.budget.spend(10)
    if not (inside and here and (file := reading.source.include(here))):
        return None
    return Text.at(file), inside if process.contained else os.path.normpath(here.absolute())


def encoding_faults(script: Source) -> list[Finding]:
    hides = "which hides the #! line, so only a shell can start this, and not systemd or Docker"
    marked = hides if script.text.startswith("#!") else "so the shell takes its first line for an unknown command"
    return unreadable(script, "a shell", marked=marked)


def without_returns(script: Text, reading: Reading) -> Text:
    reading.budget.spend(5 * script.chars.count("\r\n"))
    return script.substituted(r"\r(?=\n)", lambda *_: Text())


def with_unix_lines(script: Text, reading: Reading) -> Text:
    reading.budget.admit(script.chars)
    if re.match(r"#!\s*\S*/(env )?sh\s", script.chars) and (
        found := re.search(r"^\s?[ \t]*\w+\+?=\(", script.chars, re.M)
    ):
        line = script[: script.chars.index("\n") - script.chars.partition("\n")[0].endswith("\r")]
        place, message = script[found.end() - 2 : found.end()], "sh has no arrays where it is dash, and stops here"
        fix, edit = "start the script with #!/usr/bin/env bash", (line, "#!/usr/bin/env bash")
        reading.findings.append(slips.slip("needs-bash", "warning", place, message, fix, edit, uncertain=True))
    if not (harmful := re.search(r"^(?:#!|[ \t]*+[^#\r\n]).*\r$", script.chars, re.MULTILINE)):
        return without_returns(script, reading)
    plain = without_returns(script, reading)
    edits = [(script[found.start() : found.end()], "") for found in re.finditer(r"\r(?=\n)", script.chars)]
    message = "the lines end as on Windows, and the shell takes each carriage return for part of a word"
    place = script[harmful.start() : harmful.end() - 1]
    reading.findings.append(
        slips.slip("windows-line-endings", "error", place, message, "save it with LF line endings", *edits)
    )
    return plain
