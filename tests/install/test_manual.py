"""The README and docs/: their commands run, their links lead somewhere, and what is generated is current."""

import contextlib
import re
import shlex
import shutil
import subprocess
import sys

import pytest
import typer.main
from typer.testing import CliRunner

from gpu_advisor import api
from gpu_advisor.commands.app import app
from gpu_advisor.kernels import runtimes
from gpu_advisor.kernels.sizes import GIB
from gpu_advisor.probes import drivers
from gpu_advisor.probes.drivers.report import Report
from gpu_advisor.probes.profile import Vram
from support import ROOT, program

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(.*)\n((?s:.*?))^```$", re.MULTILINE)
SAMPLES = ROOT / "tests/advisor/samples"
PIPED = {"helm": "deployment.yaml", "journalctl": "server.log"}
"""What stands in for a program that feeds us."""
ELSEWHERE = ("make run", "make test", "pip install", "pipx install")
""".ci/run has these, and scripts/check_install.py."""
UPSTREAM = ("docs/api.md", "docs/build.md")
"""The engines' own pages."""


def blocks(page, kind):
    return [body for marked, body in BLOCK.findall(page.read_text("utf-8")) if marked == kind]


def pipelines(page, kind):
    """Each line's commands, as words."""
    for line in "".join(blocks(page, kind)).replace("\\\n", "").splitlines():
        if commands := [words for part in line.split(" | ") if (words := shlex.split(part, comments=True))]:
            yield commands


@pytest.fixture
def desk(gguf, tmp_path, monkeypatch):
    """A folder with the files that the pages speak of, on a machine whose driver shows an H100."""
    vram = Vram(total_bytes=80 * GIB, reserved_bytes=GIB, free_bytes=79 * GIB, basis="measured")
    card = Report(
        backend="cuda",
        index=0,
        pci="0000:01:00.0",
        name="NVIDIA H100 80GB HBM3",
        arch="sm_90",
        uuid="GPU-1",
        driver="580",
        vram=vram,
    )
    monkeypatch.setattr(drivers, "reports", lambda: [card])
    monkeypatch.setattr(runtimes, "installed", lambda _: False)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.chdir(shutil.copytree(SAMPLES, tmp_path / "desk"))
    (tmp_path / "desk/model.gguf").symlink_to(gguf("llama"))
    shutil.copy("chat.service", "llm.service")
    (tmp_path / "desk/server.log").write_text("allocating 8192.00 MiB on device 0: cudaMalloc failed: out of memory\n")
    api.write_plan(api.recommend("model.gguf"), "plan")
    return tmp_path / "desk"


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "sh") or blocks(page, "python")], ids=lambda page: page.name
)
def test_what_needs_no_gpu_runs(page, desk):
    for commands in pipelines(page, "sh"):
        line = " | ".join(map(shlex.join, commands))
        if not line.startswith(ELSEWHERE):
            ours = [words[1:] for words in commands if words[0] == "gpu-advisor"]
            assert ours, f"nothing runs `{line}`: if it needs a GPU, mark its block `sh gpu`"
            piped = (desk / PIPED[commands[0][0]]).read_text() if commands[0][0] in PIPED else None
            done = CliRunner().invoke(app, ours[0], piped, catch_exceptions=False)
            assert done.exit_code in ((0, 1) if ours[0][0] == "validate" else (0,)), f"{line}\n{done.output}"
    exec("".join(blocks(page, "python")), {})
    for source in blocks(page, "c") if page.name == "embedding.md" else ():
        subprocess.run(
            [program("cc"), "-fsyntax-only", "-Wall", "-Werror", "-xc", "-"], input=source, text=True, check=True
        )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_what_needs_a_gpu_parses(page):
    compile("".join(blocks(page, "python gpu")), page, "exec")
    for first, *words in (words for commands in pipelines(page, "sh gpu") for words in commands):
        if first == "gpu-advisor":
            command = typer.main.get_command(app)
            while hasattr(command, "commands"):
                command = command.commands[words.pop(0)]
            command.make_context(first, words)


def anchors(page):
    found = set()
    for heading in re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text("utf-8")), re.MULTILINE):
        name = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        found.add(next(one for one in (name, *(f"{name}-{n}" for n in range(1, 9))) if one not in found))
    return found


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_and_paths_lead_somewhere(page):
    text = BLOCK.sub("", page.read_text("utf-8"))
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"
    paths = re.findall(
        r"`(?:pytest |python )?((?:advisor|kernels|probes|rules|scripts|templates|tests)/[\w./*-]*)", text
    )
    assert [path for path in paths if "CARD" not in path and not any(ROOT.glob(path.rstrip("/")))] == []


def test_the_readme_lists_every_page_and_the_code_cites_only_those():
    names = {f"docs/{page.name}" for page in PAGES[1:]}
    assert set(re.findall(r"\]\((docs/[\w-]+\.md)", PAGES[0].read_text("utf-8"))) == names
    for path in (
        path for part in ("advisor", "kernels", "probes", "rules", "templates") for path in (ROOT / part).rglob("*.*")
    ):
        with contextlib.suppress(UnicodeError):
            assert set(re.findall(r"docs/[a-z-]+\.md", path.read_text("utf-8"))) <= {*names, *UPSTREAM}, path


def test_what_is_generated_is_current():
    done = subprocess.run([sys.executable, ROOT / "scripts/write_docs.py", "--check"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
