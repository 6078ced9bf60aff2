"""What is timed where there is a GPU: each kernel as an op and through its C launcher."""

import importlib.util
import os
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import launchers
from .kernels import Shape
from .meter import PROGRAM
from .table import Row, duration


def rows(shapes: list[Shape], folder: Path) -> Iterator[Row]:
    """The ops need PyTorch, and the launchers the card's compiler."""
    profile = folder / "profile.json"
    subprocess.run([*PROGRAM, "probe", f"--out={profile}"], check=True, stdout=subprocess.DEVNULL)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        programs = list(pool.map(lambda shape: launchers.built(shape, profile), shapes))
    for shape, program in zip(shapes, programs, strict=True):
        ways = {"Op": {}, "C": dict(launchers.paces(program) if program else ())}
        if importlib.util.find_spec("torch"):
            from . import ops

            ways["Op"] = dict(ops.paces(shape))
        for name in ways["Op"] | ways["C"]:
            row = {"Kernel": name, "Shape": str(shape)}
            for way, paces in ways.items():
                host, done = map(duration, paces[name]) if name in paces else ("", "")
                row |= {f"{way}: host": host, f"{way}: done": done}
            yield row
