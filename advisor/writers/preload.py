"""How a server finds the drop-in. LD_PRELOAD cannot hold a space, so a launch gives the library's bare name."""

import re
from collections.abc import Mapping
from pathlib import Path

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.rules.launch import DROP_IN

FOLDER = "drop-in"
"""Beside plan.json."""
UNSEARCHABLE = r"[:;]|[$][{]?(ORIGIN|LIB|PLATFORM)"
"""What the loader takes for its own syntax in LD_LIBRARY_PATH."""


def preloads(env: Mapping[str, str]) -> bool:
    return DROP_IN in re.split("[ :]", env.get("LD_PRELOAD", ""))


def library_beside(plan_folder: Path) -> Path:
    """The loader only warns of a library that it cannot find, and the server would then run without it."""
    library = plan_folder.absolute() / FOLDER / DROP_IN
    if not library.is_file():
        raise AdvisorError(f"the drop-in is not at {library}: recommend --accelerate --out writes it")
    return library


def process_environment(env: Mapping[str, str], plan_folder: Path, inherited: Mapping[str, str]) -> dict[str, str]:
    """A launch's variables over the inherited ones, with the drop-in's folder first among those that are searched."""
    merged = {**inherited, **env}
    if not preloads(env):
        return merged
    folder = str(library_beside(plan_folder).parent)
    if found := re.search(UNSEARCHABLE, folder):
        raise AdvisorError(f"LD_LIBRARY_PATH cannot name {folder}, which holds {found[0]!r}: move the plan's folder")
    return merged | {"LD_LIBRARY_PATH": ":".join(filter(None, (folder, merged.get("LD_LIBRARY_PATH"))))}
