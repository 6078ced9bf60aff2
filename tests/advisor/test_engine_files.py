"""The files that the engines read themselves."""

import json
import shlex

import pytest

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.rules.changes import RemoveFlag, SetFlag, SetParameter, SetVariable
from support.files import Files
from support.samples import PRESETS, RECIPE, VLLM_YAML


def test_vllms_yaml(tmp_path):
    files = Files(tmp_path, {"a.yaml": VLLM_YAML})
    assert (files.launch.engine, files.codes) == ("vllm", [])
    assert [word.text for word in files.launch.configured] == shlex.split(
        "--model a/b --tensor_parallel_size 2 --gpu-memory-utilization 0.9 --enforce-eager --served-model-name x 8 "
        """--speculative-config '{"method": "mtp", "num_speculative_tokens": 2}'"""
    )
    files.edit(SetFlag("--tensor_parallel_size", ("4",), files.flag("--tensor_parallel_size")))
    files.edit(RemoveFlag(files.flag("--enforce-eager", 0))).edit(SetFlag("--trust-remote-code"))
    deeper = json.dumps({"method": "mtp", "num_speculative_tokens": 3})
    files.edit(SetFlag("--speculative-config", (deeper,), files.flag("--speculative-config"))).edit(
        SetFlag("-pp", ("2",))
    )
    expected = (
        VLLM_YAML.lstrip().replace("size: 2", "size: 4").replace("enforce-eager: yes\n", "").replace("false", "true")
    )
    assert files.text() == expected.replace("2  # deep", "3  # deep") + "pipeline-parallel-size: 2\n"


@pytest.mark.parametrize(
    ("command", "config", "arguments", "codes"),
    [
        ("vllm serve c/d -tp 1", "model: a/b\ndtype: half", "c/d --dtype half -tp 1", []),
        ("vllm serve c/d", "enable-prefix-caching: false", "c/d", ["setting-dropped"]),
        (
            "python -m vllm.entrypoints.openai.api_server",
            "enable-prefix-caching: off",
            "--no-enable-prefix-caching",
            [],
        ),
        ("docker run -v .:/vllm-workspace vllm/vllm-openai:v0.9.2", "api-key: [a]", "--api-key ['a']", []),
        ("sglang serve", "tp: 1\ntp: 2\ndisable-radix-cache: no", "--tp 2", ["duplicate-key"]),
    ],
)
def test_a_config_that_a_command_names(tmp_path, command, config, arguments, codes):
    files = Files(tmp_path, {"run.sh": f"{command} --config a.yaml", "a.yaml": config})
    assert (files.arguments[:-2], files.codes) == (arguments.split(), codes)


def test_sglangs_yaml_is_told_from_vllms_and_from_any_other(tmp_path):
    assert Files(tmp_path, {"a.yaml": "model: a/b\nmem-fraction-static: 0.8"}).launch.engine == "sglang"
    with pytest.raises(AdvisorError, match="is no Compose file"):
        Files(tmp_path, {"a.yaml": "replicas: 1\nimage: a\nport: 1"})


def test_presets(tmp_path):
    files = Files(tmp_path, {"a.ini": PRESETS})
    first, second = (" ".join(server.launch.words[1:]) for server in files.servers.values())
    assert first == "--port 0 --ctx-size 4096 -ngl 99 --model /a.gguf --no-warmup --no-jinja --parallel 2"
    assert second == "--hf-repo org/second:Q8_0 -c 8192 -ngl 99"
    assert (files.codes, [bool(server.group) for server in files.servers.values()]) == ([], [True, False])
    files.edit(SetFlag("--ctx-size", ("2048",), files.flag("--ctx-size"))).edit(
        RemoveFlag(files.flag("--no-warmup", 0))
    )
    files.edit(SetFlag("--cache-type-k", ("q8_0",))).edit(SetFlag("--jinja", (), files.flag("--no-jinja", 0)))
    expected = PRESETS.lstrip().replace("4096\nno-warmup = true\njinja = false", "2048\njinja = true")
    assert files.text() == expected.replace("startup = true", "startup = true\ncache-type-k = q8_0")


def test_the_routers_own_flags_beat_its_presets(tmp_path):
    files = Files(tmp_path, {"run.sh": "llama-server --models-preset a.ini -c 512", "a.ini": PRESETS})
    assert list(files.servers) == ["first", "org/second:Q8_0"]
    assert files.arguments.index("4096") < files.arguments.index("512")


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("  b = 8", "config-refused"),
        ("--batch-size = 8", "config-refused"),
        ("batch_size = 8", "config-refused"),
        ("b 8", "config-refused"),
        ("b = '8'", "quotes-kept"),
        ("b = 4\nb = 8", "duplicate-key"),
    ],
)
def test_what_llama_server_refuses_or_misreads_in_a_preset(tmp_path, line, code):
    files = Files(tmp_path, {"a.ini": f"[a]\nmodel = a\n{line}\n"})
    assert files.codes == [code]
    assert (files.mend().codes, files.arguments[-1]) == ([], "8")


def test_a_modelfile(tmp_path):
    text = '# a\r\nfrom ./a.gguf\r\nTEMPLATE """x\r\nPARAMETER num_ctx 1\r\n"""\r\n'
    text += 'parameter num_ctx "8192"\r\nPARAMETER num_gpu 9\r\n'
    files = Files(tmp_path, {"Modelfile": text})
    assert (files.server.model, files.codes) == ("./a.gguf", [])
    assert {name: files.at(word.span) for name, word in files.launch.options.items()} == {
        "num_ctx": "8192",
        "num_gpu": "9",
    }
    files.edit(SetParameter("num_ctx", "4096")).edit(SetParameter("num_gpu", None)).edit(
        SetParameter("num_batch", "64")
    )
    assert files.text() == text.replace("8192", "4096").replace("num_gpu 9", "num_batch 64")


@pytest.mark.parametrize("line", ["PARAM num_ctx 1", 'SYSTEM """open', "MESSAGE robot hello", "PARAMETER num_ctx=1"])
def test_what_ollama_refuses(tmp_path, line):
    assert Files(tmp_path, {"Modelfile": f"FROM a\n{line}\n"}).codes == ["config-refused"]


def test_a_dockerfile_is_no_modelfile(tmp_path):
    with pytest.raises(AdvisorError, match="Dockerfile"):
        Files(tmp_path, {"Dockerfile": "FROM a\nRUN b\n"})


def test_a_strata_config(tmp_path):
    config = {"exe": "engine/strata-poly", "cwd": "/s", "args": ["--model", "a.gguf", "--max-context", 8, "--kv-whole"]}
    files = Files(tmp_path, {"a.json": json.dumps(config, indent=1)})
    assert (files.launch.engine, files.server.folder, files.codes) == ("strata", "/s", ["wrong-type"])
    files.mend().edit(RemoveFlag(files.flag("--kv-whole", 0))).edit(SetFlag("--kv", ("q8_0",))).edit(
        SetVariable("A", "1")
    )
    arguments = ["--model", "a.gguf", "--max-context", "8", "--kv", "q8_0"]
    assert json.loads(files.text()) == config | {"args": arguments, "env": {"A": "1"}}


def test_a_recipe(tmp_path):
    files = Files(tmp_path, {"a.env": RECIPE})
    assert (files.launch.engine, files.launch.program, files.codes) == (
        "vllm-rdna",
        "python -m vllm.entrypoints.openai.api_server",
        [],
    )
    assert files.at(files.flag("--max-model-len")[1].span) == "8192"
    assert json.loads(files.flag("--compilation-config")[1].text)["cudagraph_capture_sizes"] == [3, 6, 12, 24]
    assert files.arguments[-4:] == ["--enable-expert-parallel", "--mamba-cache-mode", "align", "--monokernel"]
    files.edit(SetVariable("VLLM_RDNA_GDN_LEAPQUANT", None)).edit(SetFlag("--replayssm-state-dtype", ("leapquant",)))
    files.edit(SetFlag("--kv-cache-dtype", ("fp8",))).edit(RemoveFlag(files.flag("--speculative-config")))
    expected = (
        RECIPE.lstrip()
        .replace("VLLM_RDNA_GDN_LEAPQUANT=1", "REPLAYSSM_STATE_DTYPE=leapquant")
        .replace("MTP=2", "MTP=0")
    )
    assert files.text() == expected.replace("--monokernel", "'--monokernel --kv-cache-dtype fp8'")


def test_a_recipe_builds_on_another(tmp_path):
    files = Files(tmp_path, {"b.env": 'source "$RDSE_RECIPES/a.env"\nMAXLEN=4096\n', "a.env": RECIPE})
    assert [files.flag(name)[1].text for name in ("--max-model-len", "--tensor-parallel-size")] == ["4096", "2"]


def test_the_launchers_arguments_beat_the_environment_which_beats_the_recipe(tmp_path):
    script = "TP=4 SEQS=2 bash ./serve_rdna.sh RECIPE=a MODEL=a/b TP=8"
    files = Files(tmp_path, {"run.sh": script, "recipes/a.env": RECIPE})
    names = ("--model", "--tensor-parallel-size", "--max-num-seqs", "--max-model-len")
    assert [files.flag(name)[1].text for name in names] == ["a/b", "8", "2", "8192"]
    assert files.edit(SetFlag(names[1], ("1",), files.flag(names[1]))).text() == script.replace("8", "1")
    assert Files(tmp_path, {"run.sh": script.replace("=a ", "=b ")}).codes == ["file-not-read"]


@pytest.mark.parametrize("line", ["KV=auto", "ATTN=flash", "FEATURES=fast", "MIN_MAXLEN=9000", "PCI_BUSES='0a 0a'"])
def test_what_the_launcher_refuses(tmp_path, line):
    assert Files(tmp_path, {"a.env": RECIPE + line}).codes == ["config-refused"]
