"""The benchmark's inputs are what it says that they are, and each row gets an answer. Nothing here is timed."""

import json
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
_EVERY_CALL = """
import sys, pathlib
from gpu_advisor import api
from scripts.benchmark import features

inputs = features.Inputs(pathlib.Path(sys.argv[1]), 3)
for feature in features.usual(inputs):
    if feature.name.startswith("assess"):
        assert feature.call().speed, feature.name  # a launch that fails would be assessed sooner
for model in map(api.read_model, (inputs.large_gguf(), inputs.large_folder())):
    assert (len(model.layers), model.weights_basis, model.not_understood) == (60, "measured", None)
report = api.validate_config(inputs.llama_swap(20), machine=api.Machine("RTX A5000"))
assert len({server.plan.launch.argv[6:] for server in report.servers if server.plan.speed}) == 20
"""


def python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], cwd=ROOT, check=True, capture_output=True, text=True)


def test_its_models_are_understood_and_its_servers_start(tmp_path):
    assert not python("-c", _EVERY_CALL, tmp_path).stderr


def test_it_prints_and_saves_the_rows_that_are_asked_for(tmp_path):
    saved, rows = tmp_path / "figures.json", "^--help|recommend, vllm: tokens"
    printed = python("-m", "scripts.benchmark", f"--only={rows}", "--repeats=1", f"--json={saved}").stdout
    assert "| --help |" in printed
    assert "| recommend, vllm: tokens | 100,000 → 1,000,000 |" in printed
    figures = json.loads(saved.read_text())
    assert list(figures) == ["--help", "recommend, vllm: tokens, 100,000", "recommend, vllm: tokens, 1,000,000"]
    assert (
        figures["--help"]["command"]["peak_bytes"]
        < figures["recommend, vllm: tokens, 100,000"]["command"]["peak_bytes"]
    )
