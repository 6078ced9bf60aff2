"""What the sdist and the wheel hold. scripts/check_install.py installs them."""

import os
import shutil
import subprocess
import sys
import tarfile
import tomllib
import zipfile

from gpu_advisor.kernels import runtimes
from support import ROOT, cli

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
LITTER = ("__pycache__", "*.egg-info", ".git*", ".venv*", ".tools", ".*_cache", ".hypothesis", "PKG-INFO")
PARTS = ("advisor", "docs", "kernels", "probes", "rules", "scripts", "templates", "tests", ".ci")


def files_under(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def test_the_sdist_is_the_whole_project_and_its_wheel_the_whole_package(tmp_path):
    source = tmp_path / "source"
    for part in PARTS:
        shutil.copytree(ROOT / part, source / part, ignore=shutil.ignore_patterns(*LITTER))
    for name in ("CHANGELOG.md", "MANIFEST.in", "Makefile", "README.md", "pyproject.toml", ".pre-commit-hooks.yaml"):
        shutil.copy(ROOT / name, source)
    whole = files_under(source)
    build = [sys.executable, "-P", "-m", "build", "--no-isolation", "--outdir", tmp_path, source]
    subprocess.run(build, check=True, capture_output=True, env=os.environ | {"PYTHONPATH": ""})

    with tarfile.open(*tmp_path.glob("*.tar.gz")) as sdist, zipfile.ZipFile(*tmp_path.glob("*.whl")) as wheel:
        assert whole - {name.partition("/")[2] for name in sdist.getnames()} == set()
        installed = {name for name in wheel.namelist() if ".dist-info/" not in name}
    folders = PROJECT["tool"]["setuptools"]["package-dir"].items()
    assert installed == {
        f"{package.replace('.', '/')}/{name}" for package, folder in folders for name in files_under(source / folder)
    }


def test_the_hint_for_a_missing_extra_installs_what_the_extra_does(tmp_path, monkeypatch):
    assert runtimes.EXTRAS.items() <= PROJECT["project"]["optional-dependencies"].items()
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    assert "`pip install 'hip-python" in runtimes.how_to_install("hip")
    (tmp_path / "pipx_metadata.json").touch()
    assert "`pipx inject gpu-advisor 'hip-python" in runtimes.how_to_install("hip")


def test_the_version_is_printed():
    assert cli("--version").stdout == f"gpu-advisor {PROJECT['project']['version']}\n"
