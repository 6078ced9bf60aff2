"""Times the emitted C launchers: launchers.cpp takes the place of a folder's self-test, and its Makefile builds it."""

import subprocess
from collections.abc import Iterator
from pathlib import Path

from .kernels import CALLS, ROUNDS, Pace, Shape
from .meter import PROGRAM


def built(shape: Shape, profile: Path) -> Path | None:
    """With the untuned launch, as the ops have. None if `make` fails, which then says why."""
    folder = profile.with_name(f"{shape.family}-{shape}")
    options = [f"--family={shape.family}", f"--shape={shape}", f"--profile={profile}", f"--out={folder}"]
    subprocess.run([*PROGRAM, "kernels", "emit", *options], check=True, stdout=subprocess.DEVNULL)
    heading = f'#include "{shape.family}.h"\nconstexpr int CALLS = {CALLS}, ROUNDS = {ROUNDS}, SIZES[] = {{{shape}}};\n'
    (folder / "self_test.cpp").write_text(heading + Path(__file__).with_suffix(".cpp").read_text("utf-8"))
    made = subprocess.run(["make", "-s", "-j2", "self_test"], cwd=folder, check=False)
    return None if made.returncode else folder / "self_test"


def paces(program: Path) -> Iterator[tuple[str, Pace]]:
    """By the name of the op that does the same."""
    for line in subprocess.run([program], check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines():
        name, *seconds = line.split()
        yield name, Pace(*map(float, seconds))
