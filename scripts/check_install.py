"""Installs the project as a user would, away from the checkout, and runs the main job each time.

Every mix of source (wheel, sdist, git URL), installer (pip, pipx) and extra is tried, and then the oldest releases that
pyproject.toml allows. --quick tries only the last. It needs a package index, and otherwise also pipx and git.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
COMPILES = "from gpu_advisor.kernels.runtimes import compiler_for; assert compiler_for('{}')('typedef int unused;')"
EXTRAS = {
    "": "import gpu_advisor.api",
    "cuda": COMPILES.format("sm_60"),
    "cuda13": COMPILES.format("sm_90"),
    "hip": "import gpu_advisor.kernels.runtimes.hip",
    "opencl": "import gpu_advisor.kernels.runtimes.opencl",
}
"""With a line that works only if the extra does, and needs no card."""


def run(*command: object, cwd: Path) -> str:
    own = {"PIPX_HOME": cwd / "pipx", "PIPX_BIN_DIR": cwd / "bin", "PIPX_MAN_DIR": cwd, "GPU_ADVISOR_CACHE": cwd}
    env = os.environ | {name: str(path) for name, path in own.items()} | {"PYTHONPATH": ""}
    done = subprocess.run([*map(str, command)], cwd=cwd, env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def with_pip(folder: Path, requirements: Sequence[str]) -> Path:
    """Returns the environment's folder of programs."""
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=folder)
    run(sys.executable, "-m", "pip", "--python", "venv", "install", "--no-compile", *requirements, cwd=folder)
    return folder / "venv/bin"


def with_pipx(folder: Path, requirements: Sequence[str]) -> Path:
    run(sys.executable, "-m", "pipx", "install", "--pip-args=--no-compile", *requirements, cwd=folder)
    return (folder / "bin/gpu-advisor").resolve().parent


def main_job(programs: Path, extra: str, folder: Path) -> None:
    command = programs / "gpu-advisor"
    run(command, "recommend", "qwen3.5-27b", "--gpu", "2x P100", "--out", "plan", cwd=folder)
    run(command, "render", "plan/plan.json", "--to", "compose", "--out", "compose.yaml", cwd=folder)
    for config in ("plan/run.sh", "compose.yaml"):
        answer = run(command, "validate", config, "--model", "qwen3.5-27b", "--gpu", "2x P100", "--json", cwd=folder)
        assert json.loads(answer)["memory"]["kv_tokens"]
    run(programs / "python", "-c", EXTRAS[extra], cwd=folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    quick = parser.parse_args().quick
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        run(sys.executable, "-m", "build", "--outdir", work, ROOT, cwd=work)
        (wheel,), (sdist,) = work.glob("*.whl"), work.glob("*.tar.gz")
        sources = (wheel.as_uri(), sdist.as_uri(), f"git+{ROOT.as_uri()}")
        needs = [*PROJECT["dependencies"], *PROJECT["optional-dependencies"]["opencl"]]
        mixes = [] if quick else [*itertools.product((with_pip, with_pipx), sources, EXTRAS, [list[str]()])]
        mixes.append((with_pip, sources[0], "opencl", [need.replace(">=", "==") for need in needs]))
        for install, source, extra, pins in mixes:
            with tempfile.TemporaryDirectory() as place:
                wanted = f"gpu-advisor{f'[{extra}]' if extra else ''} @ {source}"
                main_job(install(Path(place), [wanted, *pins]), extra, Path(place))
            print("ok:", wanted, install.__name__.replace("_", " "), *pins, flush=True)


if __name__ == "__main__":
    main()
