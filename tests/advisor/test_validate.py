"""Files with servers in them: comments, groups, unknown values, and how findings are shown."""

import codecs
import json
import os
import pty
import subprocess
import sys
import unicodedata

import pytest

from gpu_advisor import api
from gpu_advisor.validation.explanations import explanations
from gpu_advisor.writers.github import annotations
from gpu_advisor.writers.report_text import report_text
from support import cli
from support.configs import SAMPLES, everything_shown, problems, report, verdicts

SMALL = "llama-3.1-8b"
TINY = "llama --layers 2 --embd 256 --ff 512 --vocab 300 --heads 4 --kv-heads 2"
HEAD = f"# gpu-advisor: gpu=H100 model={SMALL}\n"


@pytest.mark.parametrize("name", SAMPLES)
def test_each_format_passes_by_its_content_alone(name):
    named, piped = (report(SAMPLES[name], "H100" if "json" in name else None, name=each) for each in (name, "<stdin>"))
    assert (named.verdict, problems(named)) == ("ok", [])
    assert [one.plan.memory for one in piped.servers] == [one.plan.memory for one in named.servers]


@pytest.mark.parametrize(
    ("mark", "encoding"), [(codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le"), (b"", "cp1252")]
)
def test_a_file_is_read_as_people_save_it(tmp_path, mark, encoding):
    data = mark + f"{SAMPLES['vllm.yaml']}# modèle\n".replace("\n", "\r\n").encode(encoding)
    (path := tmp_path / "config.yaml").write_bytes(data)
    assert api.validate_config(path).servers[0].plan.memory == report(SAMPLES["vllm.yaml"]).servers[0].plan.memory
    source = api.Source.open(path)
    assert source.encoded(source.text) == data


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"#" * 10_000_001, "over 10 MB"),
        ("llama-server".encode("utf-16-le"), "UTF-16"),
        (b"GGUF\3\0\0\0", "is a model"),
        (b"set -e\rllama-server\r", "carriage returns"),
        (b"echo hello\n", "starts no server"),
        (b"# gpu-advisor: modle=x\nllama-server", "run.sh:1: .* use model"),
        (b"\n# gpu-advisor: gpu=H1000000\nllama-server", "run.sh:2: gpu: "),
        (b"# gpu-advisor: gpu=H100 concurrency=0\nllama-server", "run.sh:1: concurrency: "),
    ],
    ids=range(8),
)
def test_a_file_that_cannot_be_checked_is_named_with_the_cause(tmp_path, data, cause):
    (path := tmp_path / "run.sh").write_bytes(data)
    with pytest.raises(api.AdvisorError, match=cause):
        api.validate_config(path)


def test_a_comment_is_about_its_server_and_else_about_the_file():
    text = f"""{HEAD}set -e
    llama-server -c 512
    # gpu-advisor: gpu="2x RTX 3090" model=qwen3-4b weights=Q8_0 engine-version=b9222
    # and a remark
    llama-server -c 512
    llama-server -c 512  # gpu-advisor: gpu=P40
    """

    def named(found):
        return [
            (one.plan.model.name, len(one.plan.profile.devices), one.plan.launch.build.version) for one in found.servers
        ]

    assert named(report(text)) == [(SMALL, 1, None), ("qwen3-4b", 2, "b9222"), (SMALL, 1, None)]
    assert report(text).servers[2].plan.memory.devices[0].name == "Tesla P40"
    assert named(report(text, "4x T4", "qwen3-8b")) == [("qwen3-8b", 4, version) for version in (None, "b9222", None)]


def test_a_comment_names_the_kind_of_card_and_the_option_the_machine():
    text = f"{HEAD}CUDA_VISIBLE_DEVICES=2,3 vllm serve m -tp 2 --max-model-len 4096 --host 127.0.0.1"
    assert (report(text).verdict, report(text, "H100").verdict) == ("ok", "fails")


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("llama-server -c 8192 --bogus # gpu-advisor: ignore unknown-flag", []),
        ("llama-server --bogus \\\n  -c 32k # gpu-advisor: ignore unknown-flag, number-cut-short", []),
        ("# gpu-advisor: ignore unknown-flag\nllama-server \\\n  -c 32k --bogus", ["number-cut-short"]),
        (
            "llama-server -c 8192 --bogus # gpu-advisor: ignore unknown-flag\nllama-server -c 8192 --other",
            ["unknown-flag"],
        ),
        ("a=(\n--bogus # gpu-advisor: ignore unknown-flag\n--other\n)\nllama-server -c 8192 ${a[@]}", ["unknown-flag"]),
    ],
)
def test_a_comment_silences_one_code_in_one_place(text, left):
    found = report(text, "H100", SMALL)
    assert problems(found) == left
    assert found.servers[0].silenced[0].code == "unknown-flag"
    assert (found.verdict == "ok") == (not left)


def test_a_comment_that_silences_nothing_is_pointed_out():
    found = report(f"{HEAD}llama-server -c 8192 # gpu-advisor: ignore unknwon-flag")
    assert [(one.code, one.span.column) for one in found.findings if one.span] == [("unused-ignore", 44)]


def shares(*servers, gpu="H100"):
    lines = (
        f"{variables} vllm serve m --max-model-len 4096 --gpu-memory-utilization {share} --host ::1 --port {port} &"
        for port, (variables, share) in enumerate(servers, 8000)
    )
    return report("\n".join(["# gpu-advisor: engine-version=0.33.0\n", *lines]), gpu, SMALL)


def test_the_shares_of_one_card_must_add_up():
    assert verdicts(shares(("", 0.45), ("", 0.45))) == ["ok", "ok"]
    assert verdicts(shares(("", 0.6), ("", 0.6), ("", 0.3))) == ["ok", "fails", "ok"]


def test_servers_share_only_the_cards_that_both_see():
    first, second = "CUDA_VISIBLE_DEVICES=0", "CUDA_VISIBLE_DEVICES=1"
    assert verdicts(shares((first, 0.9), (second, 0.9), gpu="2x H100")) == ["ok", "ok"]
    assert verdicts(shares((second, 0.9), (second, 0.9), gpu="2x H100")) == ["ok", "fails"]


def test_a_later_server_finds_what_the_earlier_leave():
    command = "llama-server -c 8192 -ngl 99"
    first, second = (one.plan for one in report(f"{command} &\n{command} --port 81", "2x P40", SMALL).servers)
    assert [one.available_bytes for one in second.memory.devices] == [one.free_bytes for one in first.memory.devices]
    assert [one.code for one in second.findings].count("shared-gpu") == 2
    assert verdicts(report(f"{command}\n{command}", "P40", SMALL)) == ["ok", "ok"]  # one after the other
    assert problems(report(f"{command} &\n{command}", "P40", SMALL)) == ["port-taken"]


@pytest.mark.parametrize(
    ("ids", "found"), [((0, 1), ["ok", "ok"]), ((1, 1), ["ok", "fails"]), ((0, 2), ["ok", "fails"])]
)
def test_containers_share_by_their_device_ids(ids, found):
    lines = (f"docker run -d --gpus device={id} --ipc=host vllm/vllm-openai m --max-model-len 4096" for id in ids)
    assert verdicts(report("\n".join(lines), "2x H100", SMALL)) == found


def test_a_model_is_found_beside_the_file_and_through_a_mount(gguf, tmp_path):
    (tmp_path / "weights").symlink_to(gguf(TINY).parent)
    docker = "docker run --gpus all -v ./weights:/models ghcr.io/ggml-org/llama.cpp:server-cuda --host 0.0.0.0"
    (path := tmp_path / "run.sh").write_text(
        f"llama-server -m weights/model.gguf -c 512\n{docker} -m /models/model.gguf -c 512\n"
        f"{docker} -m {gguf(TINY)} -c 512\ncd weights\nllama-server -m model.gguf -c 512\n"
    )
    found = api.validate_config(path, machine=api.Machine("H100"))
    assert (verdicts(found), problems(found)) == (["ok", "ok", "uncertain", "ok"], ["model-unread"])


@pytest.mark.parametrize(
    ("command", "verdict", "more"),
    [
        ("llama-server -m /gone/Qwen3-32B-Q4_K_M.gguf -c 900000 -ngl 99", "uncertain", []),
        ("llama-server -m $(pick) -c 32k", "uncertain", ["number-cut-short"]),
        ("llama-server -m gone.gguf -ctv q8_0 -fa off", "fails", ["kv-type-needs-flash-attention"]),
        ("vllm serve /gone --max-model-len 9000000 --quantization gptq --host localhost", "uncertain", []),
        ("vllm serve /gone --max-model-length 9 --host localhost", "fails", ["unknown-flag"]),
        ("sglang serve --model-path /gone --tp 2", "fails", ["parallel-split"]),
        ("OLLAMA_CONTEXT_LENGTH=8192 ollama serve", "uncertain", []),
    ],
)
def test_without_its_model_a_server_gets_what_holds_for_any(command, verdict, more):
    found = report(f"{command}\nllama-server -m {SMALL} -c 512", "RTX 4090")
    assert (verdicts(found), sorted(problems(found))) == ([verdict, "ok"], sorted(["model-unread", *more]))
    assert found.summary()["servers"][0]["memory"] is None


def test_a_neighbour_that_cannot_be_sized_leaves_the_fit_open():
    found = report(f"llama-server -m gone.gguf &\nllama-server -m {SMALL} -c 512 --port 81", "H100")
    assert (verdicts(found), problems(found)) == (["uncertain"] * 2, ["model-unread", "shared-gpu"])


@pytest.mark.parametrize(
    ("command", "verdict"),
    [
        ("llama-server -m $(pick) -c 8192 --port $(free) --alias $(name) --api-key $(cat key)", "ok"),
        ("llama-server -c $(size)", "uncertain"),
        ("llama-server -c $(size) --bogus", "fails"),
        ("llama-server -c $(size) -ctv q8_0 -fa off", "fails"),
        ("llama-server -c 8192 -ctv q8_0 -fa off $(more)", "uncertain"),
        ("CUDA_VISIBLE_DEVICES=$(pick) llama-server -c 8192", "uncertain"),
        ("CUDA_VISIBLE_DEVICES=$(pick) ollama serve", "uncertain"),
        ("CUDA_VISIBLE_DEVICES=$(pick) vllm serve m -tp 2", "uncertain"),
        ("vllm serve $(pick) --max-model-len 4096 --port $(free) --host localhost --api-key $(cat key)", "ok"),
        ("vllm serve m --max-model-len 900000 --max-num-seqs $(count)", "fails"),
        ("vllm serve m --max-model-len 900000 --hf-overrides $(cat rope)", "uncertain"),
        ("vllm serve m --max-model-len $(size) --host localhost", "uncertain"),
        ("sglang serve --model-path m --tp $(count)", "uncertain"),
        ("OLLAMA_CONTEXT_LENGTH=$(size) ollama serve", "uncertain"),
        ("OLLAMA_CONTEXT_LENGTH=8192 OLLAMA_KEEP_ALIVE=$(time) ollama serve", "ok"),
    ],
)
def test_an_unknown_value_leaves_open_only_what_rests_on_it(command, verdict):
    assert report(command, "H100", SMALL).verdict == verdict


@pytest.mark.parametrize(
    "before", ["", "\t\t", "A=模型 B=e\u0301 ", "A='\x1b[2J\u202e' ", f"A={'x' * 500} "], ids=range(5)
)
@pytest.mark.parametrize("after", ["", " --alias " + "語" * 300], ids=range(2))
def test_the_underline_stands_under_the_word(monkeypatch, before, after):
    monkeypatch.setenv("COLUMNS", "80")
    found = report(f"{HEAD}{before}llama-server -c 32k{after}\n")

    def cells(line):
        return "".join(
            c * (2 if unicodedata.east_asian_width(c) == "W" else not unicodedata.combining(c)) for c in line
        )

    lines = report_text(found).splitlines()
    place = next(number for number, line in enumerate(lines) if "^" in line)
    assert lines[place - 2].endswith(f"<stdin>:2:{len(before) + 17}")
    assert cells(lines[place - 1])[lines[place].index("^") : len(lines[place])] == "32k"
    assert len(cells(lines[place - 1])) <= 80
    assert all(line.isprintable() for line in everything_shown(found).splitlines()[:-1])


def test_github_gets_one_annotation_for_each_finding():
    found = report(f"{HEAD}llama-server -c 512 '--50%\n::error::x'", name="a,b:c.sh")
    first, *_, last = lines = annotations(found).splitlines()
    assert first.startswith("::error file=a%2Cb%3Ac.sh,line=2,col=")
    assert "title=unknown-flag::" in first and "--50%25" in first and "%0Afix: " in first
    assert (len(lines), last) == (len(found.findings) + 1, "fails: 1 server (1 fails)")


@pytest.mark.parametrize(("no_colour", "coloured"), [("", True), ("1", False)])
def test_a_terminal_gets_colour_unless_it_is_refused(no_colour, coloured):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-P", "-m", "gpu_advisor", "validate", "-"]
    env = os.environ | {"NO_COLOR": no_colour, "TERM": "xterm"}
    subprocess.run(command, input=f"{HEAD}llama-server -c 32k".encode(), stdout=theirs, env=env, check=True)
    assert (b"\x1b[" in os.read(ours, 4096)) == coloured


def test_several_files_give_one_answer_and_a_bad_one_stops_no_other(tmp_path):
    files = {"a.sh": f"{HEAD}llama-server -c 32k", "b.yaml": SAMPLES["compose.yaml"], "c.sh": "ls", "d.yaml": "a: {{ b"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    done = cli("validate", *files, "--json", cwd=tmp_path)
    answer = json.loads(done.stdout)
    assert (done.returncode, answer["schema"], answer["verdict"], done.stderr.count("error:")) == (2, 1, "degraded", 2)
    assert [(one["file"], one["verdict"]) for one in answer["servers"]] == [
        ("a.sh", "degraded"),
        *[("b.yaml", "ok")] * 2,
    ]
    hook = cli("validate", "--skip-unrelated", "--strict", *files, cwd=tmp_path)
    assert (hook.returncode, hook.stderr, "\x1b" in hook.stdout) == (1, "", False)


def test_a_plan_is_quoted_like_any_file(tmp_path):
    plan = api.recommend(api.read_model(SMALL), api.Workload(context=8192), api.Machine("P40"))
    found = report(plan.model_dump_json(indent=1).replace('"8192"', '"8k"'))
    (span,) = (one.span for one in found.findings if one.code == "number-cut-short")
    assert found.quotes[span].marked == '"8k"'


def test_every_code_is_explained_with_its_source():
    known = explanations()
    assert len(known) >= 60
    assert [code for code, text in known.items() if not text.rpartition("\n\n")[2].startswith("Source: ")] == []


@pytest.mark.parametrize(
    "script",
    [
        'llama-server -m a.gguf --alias "a # gpu-advisor: b"  # gpu-advisor: gpu="RTX 4090"',
        "echo '# gpu-advisor: gpu=P40'\nllama-server -m a.gguf  # it's for # gpu-advisor: gpu='RTX 4090'",
        'llama-server -m a.gguf --alias "a\n# gpu-advisor: b\n" # gpu-advisor: gpu="RTX 4090"',
    ],
)
def test_a_quoted_value_is_no_comment(script):
    (server,) = api.validate_config(api.Source("<stdin>", f"# gpu-advisor: model=qwen3-4b\n{script}\n")).servers
    assert "4090" in server.plan.memory.devices[0].name


def test_a_prompt_with_no_context_sets_the_depth():
    source = api.Source("<stdin>", "# gpu-advisor: gpu=H100 model=llama-3.1-8b\nvllm serve a/b --max-model-len 131072")

    def load(**lengths):
        return api.validate_config(source, workload=api.Workload(**lengths)).servers[0].plan.workload

    assert (load(prompt=1000, output=200).depth, load(prompt=1000).context) == (1200, 131072)
    assert (load().depth, load(prompt=1000, context=4096).depth) == (131072, 4096)


@pytest.mark.parametrize(
    ("name", "encoding", "verdict"),
    [
        ("run.sh", "utf-8-sig", "degraded"),
        ("chat.service", "utf-8-sig", "ok"),
        ("presets.ini", "utf-8-sig", "fails"),
        *((name, "utf-16", "fails") for name in ("run.sh", "chat.service", "presets.ini", "recipe.env")),
        *((name, "utf-16", "ok") for name in ("compose.yaml", "Modelfile")),
    ],
)
def test_an_encoding_that_the_files_own_program_cannot_read(tmp_path, name, encoding, verdict):
    (path := tmp_path / name).write_text(SAMPLES[name], encoding)
    assert api.validate_config(path).verdict == verdict
