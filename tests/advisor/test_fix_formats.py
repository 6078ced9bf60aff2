"""--fix in each format: what it can put right in a script it can put right anywhere, and the rest of the file stays."""

import json
import random

import pytest

from gpu_advisor import api
from support.fixing import RAM, after, fixed, random_launch, settings

MODEL, CARDS = "llama-3.1-8b", ("RTX 3090", "2x RTX 4060 Ti 16GB")
IMAGES = {
    "llama.cpp": "ghcr.io/ggml-org/llama.cpp:server-cuda",
    "vllm": "vllm/vllm-openai",
    "sglang": "lmsysorg/sglang",
    "ollama": "ollama/ollama",
}


def each(pattern, items):
    return "".join(pattern.format(*item) if isinstance(item, tuple) else pattern.format(item) for item in items)


def script(_, env, lines):
    return "#!/bin/sh\n# first\n" + each("export {}={}  # why\n", env.items()) + " \\\n    ".join(lines) + "\n# last\n"


def array(_, env, lines):
    flags = each("\t{}  # why\n", lines[1:])
    return f'#!/bin/bash\nargs=(\n{flags})\n# first\n{each("{}={} ", env.items())}exec {lines[0]} "${{args[@]}}"\n'


def docker(engine, env, lines):
    head = ["docker run --gpus all", *(f"-e {name}={value}" for name, value in env.items())]
    program, *rest = lines[0].split()
    return "# first\n" + " \\\n  ".join([*head, f"--entrypoint {program}", IMAGES[engine], " ".join(rest), *lines[1:]])


def unit(_, env, lines):
    start = " \\\n    ".join(lines)
    return f"[Service]\n# first\n{each('Environment={}={}' + chr(10), env.items())}ExecStart=/usr/bin/{start}\n# last\n"


def compose(engine, env, lines):
    variables = "    environment:\n" + each("      {}: '{}'  # why\n", env.items()) if env else ""
    return (
        f"services:\n  # first\n  llm:\n    image: {IMAGES[engine]}\n    gpus: all\n    entrypoint: []\n{variables}"
        f"    command: >\n{each('      {}' + chr(10), lines)}# last\n"
    )


def kubernetes(engine, env, lines):
    words = " ".join(lines).split()
    variables = "    env:\n" + each("    - name: {}  # why\n      value: '{}'\n", env.items()) if env else ""
    return (
        f"apiVersion: v1\nkind: Pod\nmetadata: {{name: llm}}\nspec:\n  # first\n  containers:\n  - name: llm\n"
        f"    image: {IMAGES[engine]}\n    command: [{words[0]}]\n    args:\n"
        f"{each('    - ' + chr(34) + '{}' + chr(34) + chr(10), words[1:])}{variables}"
        "    resources:\n      limits:\n        nvidia.com/gpu: 1  # last\n"
    )


def llama_swap(_, env, lines):
    return f"# first\nmodels:\n  llm:\n    cmd: |\n{each('      {}' + chr(10), lines)}      --port ${{PORT}}\n# last\n"


def engine_yaml(engine, env, lines):
    pairs = [(*line.replace("-tp", "-tensor-parallel-size").lstrip("-").split(),) for line in lines[1:]]
    return f"# first\n{'model' if engine == 'vllm' else 'model-path'}: org/model\n" + each("{}: {}  # why\n", pairs)


def presets(_, env, lines):
    pairs = [(*line.replace("=", " ").lstrip("-").split(), "true")[:2] for line in lines[1:]]
    return "; first\n[llm]\nmodel = model.gguf\n" + each("{} = {}\n", pairs) + "# last\n"


def strata(_, env, lines):
    return json.dumps({"exe": "strata-poly", "args": " ".join(lines).split()[1:]}, indent=2)


SERVED = tuple(IMAGES)
FORMATS = {
    script: ("run.sh", (*SERVED, "strata")),
    array: ("run.sh", SERVED),
    docker: ("run.sh", SERVED),
    unit: ("llm.service", SERVED),
    compose: ("compose.yaml", SERVED),
    kubernetes: ("pod.yaml", SERVED),
    llama_swap: ("config.yaml", ("llama.cpp", "vllm")),
    engine_yaml: ("config.yaml", ("vllm", "sglang")),
    presets: ("presets.ini", ("llama.cpp",)),
    strata: ("strata.json", ("strata",)),
}


def random_case(form, seed):
    rng, (name, engines) = random.Random(seed), FORMATS[form]
    engine = engines[seed % len(engines)]
    text = form(engine, *random_launch(rng, engine))
    return text, rng.choice(CARDS), "qwen3.5-35b-a3b" if engine == "strata" else MODEL, name


@pytest.mark.parametrize("form", FORMATS, ids=lambda form: form.__name__)
def test_seeded_configs_pass_once_fixed(form):
    changed = 0
    for seed in range(5):
        text, gpu, model, name = random_case(form, seed)
        fix = fixed(text, gpu, model, name=name)
        assert fix.verdict != "fails", (text, fix.unfixed)
        assert [mark in after(fix, text) for mark in ("first", "last")] == [mark in text for mark in ("first", "last")]
        changed += bool(fix.steps)
    assert changed


def test_only_the_value_changes_and_the_line_endings_stay():
    text = "services:\r\n  llm:  # ours\r\n    image: vllm/vllm-openai\r\n    gpus: all\r\n    command:\r\n"
    text += "      - org/model\r\n      - '--max-model-len=131072'   # all of it\r\n"
    fix = fixed(text, "RTX 3090", MODEL, name="compose.yaml", context=16384)
    assert after(fix) == text.replace("131072", "16384")


def test_a_modelfile_has_only_its_parameters_to_turn():
    text = "FROM llama3.1:8b\n# long\nPARAMETER num_ctx 131072\nPARAMETER num_gpu 99\nPARAMETER temperature 0.2\n"
    fix = fixed(text, "RTX 4060 Ti 16GB", MODEL, name="Modelfile")
    assert (fix.before.verdict, set(settings(fix)) <= {"num_ctx", "num_gpu"}) == ("fails", True)
    assert fix.verdict != "fails"
    assert "# long" in after(fix)


def test_a_recipe():
    text = "SERVE_ENTRY=api\nTP=1\nMAXLEN=32768  # why\nKV=30000000000\nMODEL=org/model\n"
    fix = fixed(text, "Radeon PRO V620", MODEL, name="recipe.env")
    assert (fix.before.verdict, fix.verdict) == ("fails", "ok")
    assert "MAXLEN=32768  # why" in after(fix)


SHARED = {
    "run.sh": "C=131072\nCUDA_VISIBLE_DEVICES=0 llama-server -m a -ngl 99 -c $C --port 1 &\n"
    "CUDA_VISIBLE_DEVICES=1 llama-server -m b -ngl 99 -c $C --port 2\n",
    "config.yaml": "macros:\n  long: -ngl 99 -c 131072\nmodels:\n"
    "  a: {cmd: 'llama-server -m a --port ${PORT} ${long}', env: [CUDA_VISIBLE_DEVICES=0]}\n"
    "  b: {cmd: 'llama-server -m b --port ${PORT} ${long}', env: [CUDA_VISIBLE_DEVICES=1]}\n",
    "compose.yaml": f"services:\n  a: &base\n    image: {IMAGES['llama.cpp']}\n    gpus: all\n"
    "    command: [-m, a, -ngl, '99', -c, '131072']\n    environment: {CUDA_VISIBLE_DEVICES: '0'}\n"
    "  b:\n    <<: *base\n    environment: {CUDA_VISIBLE_DEVICES: '1'}\n",
}


@pytest.mark.parametrize("name", SHARED)
def test_a_shared_value_is_not_changed_for_the_server_that_it_suits(name):
    fix = fixed(SHARED[name], "H100 + RTX 3060 12GB", MODEL, name=name, context=16384)
    (roomy, tight), (was, _) = (answer.plan for answer in fix.after.servers), fix.before.servers
    assert roomy.launch == was.plan.launch
    assert fix.before.verdict == "fails"
    assert tight.verdict != "fails" or "another server shares that value" in fix.unfixed[0].why
    assert tight.verdict != "fails" or name == "compose.yaml"  # whose command is the anchor's, whole


def test_a_shared_fault_is_put_right_once():
    text = "FLAGS='--ctx-szie 4096'\nllama-server -m a $FLAGS --port 1 &\nllama-server -m b $FLAGS --port 2\n"
    assert after(fixed(text, "H100", MODEL)) == text.replace("szie", "size")


@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("run.sh", {"run.sh": "vllm serve m --host ::1 --config a.yaml\n", "a.yaml": "max-model-len: 131072  # why\n"}),
        (
            "compose.yaml",
            {
                "compose.yaml": "services:\n  a: {image: vllm/vllm-openai, gpus: all, command: m --max-model-len $L}\n",
                ".env": "L=131072\n",
            },
        ),
    ],
)
def test_a_value_is_changed_in_the_file_that_holds_it(tmp_path, name, files):
    for file, text in files.items():
        (tmp_path / file).write_text(text)
    given = (tmp_path / name, api.Workload(context=16384), api.Machine("RTX 3090", ram_bytes=RAM))
    api.write_fix(api.fix(*given, model=MODEL))
    assert {file: (tmp_path / file).read_text() for file in files} == {
        file: text.replace("131072", "16384") for file, text in files.items()
    }
    assert api.validate_config(*given, model=MODEL).verdict == "ok"


@pytest.mark.parametrize(
    ("name", "text", "old", "new"),
    [
        ("run.sh", "docker run --gpus all vllm/vllm-openai vllm serve org/model", "vllm serve ", ""),
        (
            "compose.yaml",
            "services:\n  a: {image: vllm/vllm-openai, gpus: all, command: [serve, org/model]}\n",
            "serve, ",
            "",
        ),
        ("run.sh", "#!/bin/sh\r\nllama-server -m a \\\r\n  -c 4096\r\n", "\r", ""),
        ("pod.yaml", kubernetes("vllm", {"N": "999999"}, ["vllm serve a --max-model-len $(N)"]), "999999", "131072"),
    ],
)
def test_what_is_wrong_outside_the_servers_own_words(name, text, old, new):
    fix = fixed(text, "H100", MODEL, name=name)
    assert (after(fix), fix.verdict) == (text.replace(old, new), "ok")


def test_a_setting_that_the_file_has_no_place_for_is_named():
    fix = fixed("FROM llama3.1:8b\nPARAMETER num_ctx 131072\n", "RTX 4060 Ti 16GB", MODEL, name="Modelfile")
    assert (fix.steps, "set OLLAMA_KV_CACHE_TYPE q8_0" in fix.unfixed[0].why) == ((), True)
