"""scripts/check_gguf_engines.py, on the engines that are installed."""

import subprocess
import sys
from pathlib import Path

import pytest

from support import llama, program

SCRIPT = Path(__file__).parents[2] / "scripts/check_gguf_engines.py"


def check(*arguments):
    done = subprocess.run([sys.executable, "-P", SCRIPT, *arguments], capture_output=True, text=True)
    assert not done.stderr
    return done.returncode, done.stdout


@pytest.mark.parametrize(
    ("engine", "name", "version"), [("llama.cpp", "llama-server", llama.INSTALLED), ("ollama", "ollama", "0.24")]
)
def test_the_tables_agree_with_the_installed_engine(engine, name, version):
    assert check(engine, version, Path(program(name)).parent) == (0, f"the tables agree with {engine} {version}\n")


def test_the_tables_of_another_build_do_not():
    status, differences = check("llama.cpp", "b11312", Path(program("llama-server")).parent)
    assert status == 1
    assert "llama-server: the tables lack --no-mmap" in differences
    assert "llama-bench: the engine lacks --load-mode" in differences


def test_stratas_options_are_read_from_its_parser(tmp_path):
    (source := tmp_path / "src/poly/main.cpp").parent.mkdir(parents=True)
    source.write_text(
        'int main() { if (a == "--model") m = val(); else if (a == "--serve") s = true;'
        'else if (a == "--new" || a == "--kv") n = val(); }'
    )
    status, differences = check("strata", "2026-11-28", tmp_path)
    assert status == 1
    assert "with a value: the tables lack --new" in differences
    assert not {"--model", "--serve", "--kv"} & set(differences.split())
