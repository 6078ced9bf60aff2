"""Each kind of file, as editors save it and as web pages and terminals give it back."""

import io
import json
import re
import textwrap
from pathlib import Path

import pytest

from gpu_advisor import api
from gpu_advisor.commands.options import refuse_typography
from gpu_advisor.probes.store import load_profile
from gpu_advisor.readers.configs import read_config
from gpu_advisor.rules.engines import engine_named
from gpu_advisor.units import parse_size, parse_tokens
from support.configs import SAMPLES, everything_shown, problems, report

NO_BREAK, ZERO_WIDTH, HYPHEN, EN_DASH, EM_DASH = "\u00a0\u200b\u2011\u2013\u2014"
OPEN, CLOSE, APOSTROPHE = "\u201c\u201d\u2019"
STORED = Path(__file__).parent / "stored"
TYPOGRAPHY = {"typographic-character"}


def curled(text):
    return re.sub(r'(?<!")"([^"\n]+)"(?!")', rf"{OPEN}\1{CLOSE}", text)


def typeset(text):
    return curled(text).replace("---", EM_DASH).replace("--", EN_DASH).replace("- ", f"{EN_DASH} ")


def indented_with(fill):
    return lambda text: re.sub(r"(?m)^(  )+", lambda indent: fill * (len(indent[0]) // 2), text)


SAVED = {
    "crlf": (lambda text: text.replace("\n", "\r\n"), {"windows-line-endings"}),
    "mark": (lambda text: "\ufeff" + text, {"config-refused"}),
    "tabs": (indented_with("\t"), {"config-refused"}),
    "trailing spaces": (lambda text: text.replace("\n", "  \n"), {"space-after-backslash"}),
    "quotes": (curled, TYPOGRAPHY),
    "typeset": (typeset, TYPOGRAPHY),
    "hyphens": (lambda text: text.replace("-", HYPHEN), TYPOGRAPHY),
    "indents": (indented_with(NO_BREAK * 2), TYPOGRAPHY),
    "spaces": (lambda text: text.replace(" ", NO_BREAK), TYPOGRAPHY),
    "invisible": (lambda text: re.sub(r"(?<=[\w:])\n", f"{ZERO_WIDTH}\n", text), TYPOGRAPHY),
    "comments": (lambda text: re.sub(r"gpu-advisor:.*", lambda said: said[0].upper(), text), set()),
}
"""With the findings that may name the cause."""
PIPED = {
    "indent": lambda text: textwrap.indent(text, "    "),
    "quote": lambda text: textwrap.indent(text, "> ", lambda _: True),
    "prompt": lambda text: f"me@box:~$ sudo cat /etc/chat\n{text}me@box:~$ ",
    "prose": lambda text: f"Here's mine:\n\n```\n{text}```\nIt doesn't start:\n```\nerror: exit 1\n```\n",
}


def commands(found):
    return [(answer.plan.launch.argv, answer.plan.launch.env) for answer in found.servers]


def machine_for(name):
    return api.Machine("RTX 4090" if name == "strata.json" else None)


@pytest.mark.parametrize(
    ("way", "name"), [(way, name) for way in SAVED for name, text in SAMPLES.items() if SAVED[way][0](text) != text]
)
def test_a_saved_config_reads_the_same_or_the_cause_is_found_and_fixed(tmp_path, name, way):
    (path := tmp_path / name).write_text(SAMPLES[name], "utf-8")
    plain, (saved, causes) = api.validate_config(path, machine=machine_for(name)), SAVED[way]
    path.write_bytes(saved(SAMPLES[name]).encode())
    found = api.validate_config(path, machine=machine_for(name))
    assert "SECRET" not in everything_shown(found)
    if problems(found):
        assert causes & set(problems(found))
        if way == "mark":
            return
        api.write_fix(api.fix(path, machine=machine_for(name)))
        found = api.validate_config(path, machine=machine_for(name))
    assert (commands(found), found.verdict) == (commands(plain), plain.verdict)


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("way", PIPED)
def test_a_piped_config_is_taken_out_of_what_it_was_copied_with(name, way):
    plain, copied = (report(text, machine_for(name).gpu) for text in (SAMPLES[name], PIPED[way](SAMPLES[name])))
    assert (commands(copied), copied.verdict) == (commands(plain), plain.verdict)


def test_a_finding_in_a_retyped_file_keeps_its_place():
    text = f"services:\n\tchat:\n\t\timage: ollama/ollama\n\t\tshm_size:{NO_BREAK}lots\n"
    (server,) = read_config(source := api.Source("compose.yaml", text)).servers
    assert [text[slice(*source.offsets(one.span))] for one in server.findings] == ["lots"]


@pytest.mark.parametrize(
    "text",
    [
        f"FROM ./a.gguf\nSYSTEM It{APOSTROPHE}s {OPEN}fine{CLOSE} {EM_DASH} vraiment{NO_BREAK}!\n",
        f'FROM ./a.gguf\nSYSTEM """Reply so:\n```\nllama-server -m b.gguf\n```\n{EN_DASH} briefly"""\n',
        f'# {OPEN}new{CLOSE}\necho {OPEN}go{CLOSE}\nllama-cli -m a.gguf -p "a non{HYPHEN}stop {OPEN}tour{CLOSE}"\n',
        f"llama-server -m mon{NO_BREAK}modèle.gguf\n",
        "services:\n  a:\n    image: ghcr.io/ggml-org/llama.cpp:server-cuda\n    gpus: all\n    command: -m a.gguf\n"
        "    labels:\n      Image: b\n    environment:\n      IMAGE: c\n",
    ],
)
def test_a_users_own_text_is_left_alone(text):
    assert set(problems(report(text, "H100", "qwen3-8b"))) <= {"open-to-network"}


@pytest.mark.parametrize(
    ("name", "plain", "cased", "code"),
    [
        ("compose.yaml", "services:", "Services:", "letter-case"),
        ("compose.yaml", "reservations:", "Reservations:", "letter-case"),
        ("compose.yaml", "ipc:", "IPC:", "config-refused"),
        ("deployment.yaml", "apiVersion", "apiversion", "letter-case"),
        ("deployment.yaml", "args:", "Args:", "letter-case"),
        ("llama-swap.yaml", "cmd:", "Cmd:", "letter-case"),
        ("chat.service", "[Service]", "[service]", "letter-case"),
        ("chat.service", "LLAMA_ARG_CTX_SIZE", "llama_arg_ctx_size", "letter-case"),
        ("docker.sh", "docker run", "Docker Run", "letter-case"),
        ("presets.ini", "model =", "Model =", "config-refused"),
        ("vllm.yaml", "max-model-len", "Max-Model-Len", "unknown-flag"),
        ("run.sh", "-ngl", "-NGL", "unknown-flag"),
    ],
)
def test_another_letter_case_is_found_and_fixed(tmp_path, name, plain, cased, code):
    (path := tmp_path / name).write_text(SAMPLES[name].replace(plain, cased))
    assert code in problems(api.validate_config(path))
    api.write_fix(api.fix(path))
    assert path.read_text() == SAMPLES[name]


_NAMING = {
    "run.sh": "set -a; . ./vars; llama-server -m a.gguf",
    "docker.sh": "docker run --gpus all --env-file vars ghcr.io/ggml-org/llama.cpp:server-cuda -m a.gguf",
    "a.service": "[Service]\nEnvironmentFile=FOLDER/vars\nExecStart=/bin/llama-server -m /a.gguf\n",
    "compose.yaml": "services:\n  a: {image: 'ghcr.io/ggml-org/llama.cpp:server-cuda', gpus: all, env_file: vars}\n",
}


@pytest.mark.parametrize(
    ("data", "code", "users"),
    [
        (b"LLAMA_ARG_CTX_SIZE=4096\r\n", "windows-line-endings", ["run.sh"]),
        ("LLAMA_ARG_CTX_SIZE=4096\n".encode("utf-8-sig"), "config-refused", ["run.sh", "a.service"]),
        ("LLAMA_ARG_CTX_SIZE=4096\n".encode("utf-16"), "config-refused", list(_NAMING)),
        (b"LLAMA_ARG_CTX_SIZE=4096  \n", "quotes-kept", ["docker.sh"]),
        (b'LLAMA_ARG_CTX_SIZE="4096"\n', "quotes-kept", ["docker.sh"]),
        (f"LLAMA_ARG_CTX_SIZE={OPEN}4096{CLOSE}\n".encode(), "typographic-character", list(_NAMING)),
    ],
)
@pytest.mark.parametrize("name", _NAMING)
def test_a_file_of_variables_is_read_as_its_user_reads_it(tmp_path, name, data, code, users):
    (tmp_path / "vars").write_bytes(data)
    (tmp_path / name).write_text(_NAMING[name].replace("FOLDER", str(tmp_path)))
    found = api.validate_config(tmp_path / name, machine=api.Machine("H100"), model=api.read_model("qwen3-8b"))
    assert (code in problems(found)) == (name in users)
    assert name in users or found.servers[0].plan.memory.kv_tokens == 4096


_CONFIG = {
    "model_type": "llama",
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "vocab_size": 1024,
    "max_position_embeddings": 4096,
}
_JSON = {
    "config.json": (json.dumps(_CONFIG), lambda path: api.read_model(path.parent).layers),
    "profile.json": ((STORED / "profile-1.json").read_text(), load_profile),
    "plan.json": ((STORED / "plan-1-vllm.json").read_text(), lambda path: commands(api.validate_config(path))),
}


@pytest.mark.parametrize("name", _JSON)
def test_json_reads_the_same_or_its_message_names_the_cause(tmp_path, name):
    text, read = _JSON[name]
    text, path = json.dumps(json.loads(text), indent="\t"), tmp_path / name
    path.write_text(text)
    plain = read(path)
    for encoding in ("utf-8-sig", "utf-16"):
        path.write_bytes(text.replace("\n", " \r\n").encode(encoding))
        assert read(path) == plain
    damaged = {
        "double quotation mark": curled(text),
        "no-break space": text.replace("\t", NO_BREAK),
        "Markdown fence": f"```json\n{text}\n```\n",
        "a comment": f"// mine\n{text}",
        "follows a comma": text[:-2] + ",\n}",
    }
    for cause, written in damaged.items():
        path.write_text(written, "utf-8")
        with pytest.raises(api.AdvisorError, match=cause):
            read(path)


def test_a_mark_in_a_models_config_stops_the_engines_that_read_it(tmp_path):
    header = b'{"w": {"dtype": "F16", "shape": [1], "data_offsets": [0, 2]}}'
    (tmp_path / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + b"00")
    for encoding, is_refused in (("utf-8", False), ("utf-8-sig", True)):
        (tmp_path / "config.json").write_text(json.dumps(_CONFIG), encoding)
        assert ("config-refused" in problems(report(f"vllm serve {tmp_path}", "H100"))) is is_refused


def test_strata_takes_no_more_than_json():
    text = SAMPLES["strata.json"].replace('"SECRET"\n}', '"SECRET",\n}')
    assert problems(report(text, "RTX 4090")) == ["config-refused"]


def test_a_pasted_log_reads_as_the_saved_one():
    line = "ValueError: The model's max seq len (32768) is larger than the maximum\n"
    pasted = "\ufeff" + line.replace("'", APOSTROPHE).replace(" ", NO_BREAK).replace("\n", " \t\r\n")
    assert api.Log.read(io.BytesIO(pasted.encode()), "log").streams == api.Log.of(line).streams


def test_a_templates_mark_stays_out_of_what_it_renders(tmp_path):
    (template := tmp_path / "mine.j2").write_bytes("#!/bin/sh\r\ntrue\r\n".encode("utf-8-sig"))
    rendered = api.render(api.Source("run.sh", SAMPLES["run.sh"]), template=template)
    assert list(rendered.files.values()) == ["#!/bin/sh\ntrue\n"]


def test_values_of_options_are_read_as_they_are_pasted():
    assert (parse_tokens(f"{OPEN}32K{CLOSE}"), parse_tokens(f"32{NO_BREAK}768")) == (32768, 32768)
    assert parse_size(f"24{NO_BREAK}GiB{ZERO_WIDTH}") == 24 * 2**30
    assert (
        api.read_model(f"Qwen3{HYPHEN}8B ", [f"{OPEN}q8_0{CLOSE}"]).layers
        == api.read_model("qwen3-8b", ["Q8_0"]).layers
    )
    assert len(api.Machine(f"{OPEN}2x{NO_BREAK}RTX 3090{CLOSE}").named().devices) == 2


@pytest.mark.parametrize(
    ("engine", "printed", "name"),
    [
        ("llama.cpp", "version: 9186 (3a92bc99d)", "9186"),
        ("llama.cpp", "version: 0.5.0 (build 11312, commit 0c1e57098)", "11312"),
        ("vllm", "vllm==0.9.2", "0.9.2"),
        ("ollama", "ollama version is 0.24.0", "0.24.0"),
        ("sglang", f"2026{HYPHEN}02{HYPHEN}24", "0.5.9"),
    ],
)
def test_a_version_is_read_as_its_program_prints_it(engine, printed, name):
    assert engine_named(engine).releases.find(printed).name == name


def test_typography_in_our_own_options_is_named():
    for words in ([f"{EN_DASH}context", "32k"], ["--gpu", f"{OPEN}2x", "RTX", f"3090{CLOSE}"]):
        with pytest.raises(api.AdvisorError, match=r"en dash|quotation mark"):
            refuse_typography(["recommend", "qwen3-8b", *words])
    refuse_typography(["validate", "--gpu", f"{OPEN}H100{CLOSE}", "--", "llama-server", f"{EN_DASH}m"])
