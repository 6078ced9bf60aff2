"""Where on this machine the files are that a server names."""

import os
import posixpath
from pathlib import Path

from gpu_advisor.readers.configs.config import Server, through_mounts
from gpu_advisor.readers.configs.source import Source


def on_this_machine(name: str, server: Server, source: Source) -> Path | None:
    """None if it is not here, or is not a path at all. A container sees only what is mounted in it."""
    enclosure = server.launch.enclosure
    if enclosure and enclosure.is_container:
        if not (outside := through_mounts(posixpath.join(server.folder or "", name), server.mounts)):
            return None
        name, folder = str(outside), ""
    else:
        folder = os.path.expanduser(server.folder or "")  # noqa: PTH111  # which takes an unknown ~user
    # A script's paths start wherever it is run, which is usually its own folder, or else this one.
    places = (base / folder / os.path.expanduser(name) for base in (source.folder, Path()))  # noqa: PTH111
    return next((place for place in places if os.path.exists(place)), None)  # noqa: PTH110  # which takes any name
