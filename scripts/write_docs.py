"""Writes what the manual takes from the code: the finding codes, the JSON schema, and the output of its examples.

With --check it only names the files that are stale.
"""

import argparse
import itertools
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from gpu_advisor.schema import schema_text
from gpu_advisor.validation.explanations import explanations

ROOT = Path(__file__).resolve().parent.parent
EXAMPLE = re.compile(r"^```console\n\$ gpu-advisor (.*)\n(?s:.*?)^```$", re.MULTILINE)
FINDINGS = """# Finding codes

`gpu-advisor explain CODE` gives the rest of each explanation, and its source. `make docs` writes this page.

| Code | Means |
|---|---|
"""


def gist(explanation: str) -> str:
    """The first paragraph of each engine's part, which ends with its source."""
    pairs = itertools.pairwise(["Source:", *explanation.split("\n\n")])
    firsts = (" ".join(paragraph.split()) for before, paragraph in pairs if before.startswith("Source:"))
    pieces = re.split(r"(`[^`]*`)", "\n".join(firsts))
    text = "".join(piece if piece.startswith("`") else re.sub(r"([*<$\\])", r"\\\1", piece) for piece in pieces)
    return text.replace("|", r"\|").replace("\n", "<br>")


def with_output(example: re.Match[str]) -> str:
    command = [sys.executable, "-P", "-m", "gpu_advisor", *shlex.split(example[1])]
    done = subprocess.run(command, env=os.environ | {"COLUMNS": "100"}, capture_output=True, encoding="utf-8")
    if done.stderr:
        sys.exit(f"gpu-advisor {example[1]}: {done.stderr}")
    return f"```console\n$ gpu-advisor {example[1]}\n{done.stdout}```"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    check = parser.parse_args().check
    pages = (ROOT / "README.md", *ROOT.glob("docs/*.md"))
    texts = {page: EXAMPLE.sub(with_output, page.read_text("utf-8")) for page in pages}
    rows = (f"| `{code}` | {gist(explanation)} |\n" for code, explanation in explanations().items())
    texts |= {ROOT / "docs/findings.md": FINDINGS + "".join(rows), ROOT / "docs/schema.json": schema_text()}
    stale = [path for path, text in texts.items() if not path.exists() or path.read_text("utf-8") != text]
    if check and stale:
        sys.exit(f"stale, until `make docs` is run: {', '.join(path.name for path in stale)}")
    for path in stale:
        path.write_text(texts[path], "utf-8")


if __name__ == "__main__":
    main()
