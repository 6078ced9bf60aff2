import os
import random
import re
import subprocess

import pytest

from gpu_advisor import api
from gpu_advisor.readers.configs import read_config
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.rules.changes import RemoveFlag, SetEnclosure, SetFlag, SetVariable
from support import program
from support.files import Files
from support.shell import AWKWARD, arguments, edited, findings, mended, read, server

NAME = "llm@one.service"
START = "ExecStart=/opt/llama-server"


def unit(*lines):
    return "\n".join(["[Service]", *lines, ""])


def as_systemd_reads(texts, folder):
    """For each unit, the arguments before variables are replaced, and the environment."""
    paths = [folder / f"u{number}.service" for number in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    command = [program("systemd-analyze"), "verify", "--recursive-errors=no", "--man=no", *paths]
    dump = subprocess.run(
        command, capture_output=True, env={**os.environ, "SYSTEMD_LOG_LEVEL": "debug"}
    ).stdout.decode()
    units = dict(re.findall(r"-> Unit (u\d+\.service):(.*?)(?=-> Unit |\Z)", dump, re.DOTALL))

    def plain(word):
        return re.sub(r"\\(.)", lambda escape: {"n": "\n", "t": "\t"}.get(escape[1], escape[1]), word[1:-1])

    for path in paths:
        line = re.search(r"Command Line: (.*)", units[path.name])[1]
        words = [plain(word) if word[0] == '"' else word for word in re.findall(r'"(?:[^"\\]|\\.)*"|\S+', line)]
        yield words[1:], dict(re.findall(r"\tEnvironment: (\w+)=(.*)", units[path.name]))


def seeded_unit(chance):
    def word():
        pieces = [
            "a",
            "q8_0",
            "é",
            '"b c"',
            "'d \"e\"'",
            r'"f\"g"',
            r"\x41",
            r"'\101\s'",
            "%%",
            "%p",
            r"\\",
            "a#",
            '""',
        ]
        return "".join(chance.choices(pieces, k=chance.randint(1, 3)))

    gap = chance.choice([" ", "\t ", " \\\n  ", "\\\n", " \\\n# note \\\n; note\n "])
    settings = [f"Environment={chance.choice('AB')}={word()} 'C={chance.randrange(9)} x'" for _ in range(3)]
    settings[chance.randrange(3)] = chance.choice(
        ["Environment=", "ExecStart=/bin/x\nExecStart=", "  Environment = D=1"]
    )
    start = gap.join(
        [f"ExecStart={chance.choice(['', '-', '+'])}/opt/llama-server", "-m", word(), "-a", word(), r"b\.c"]
    )
    return unit(*settings, start).replace("\n", chance.choice(["\n", "\n", "\r\n"]))


def test_seeded_units_and_their_edits_are_read_as_systemd_reads_them(tmp_path):
    texts, ours = [], []
    for seed in range(120):
        chance = random.Random(seed)
        one = server(text := seeded_unit(chance), f"u{seed}.service")
        if seed % 2:
            value = chance.choice([text for text in AWKWARD if "$" not in text and "\n" not in text])
            old = one.launch.arguments[2:4]
            changes = [SetFlag("-a", (value,), old), SetFlag("-n", (value,)), RemoveFlag(old), SetVariable("A", value)]
            one = server(text := edited(text, one.editor(chance.choice(changes))), f"u{seed}.service")
        texts.append(text)
        ours.append((one.launch.words[1:], one.launch.environment))
    assert ours == list(as_systemd_reads(texts, tmp_path))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("$A ${A} x${B}y $NONE $$A $${B}", ["-c", "1 2", "-c '1 2'", "x3y", "$A", "${B}"]),
        ("%i %n 5%% %t ${XDG_RUNTIME_DIR}", ["one", NAME, "5%", None, None]),
        (r"\; ';'", [";", ";"]),
    ],
)
def test_variables_and_specifiers(line, expected):
    text = unit("Environment=\"A=-c '1 2'\" B=3", f"{START} {line}")
    assert (arguments(text, NAME), findings(text, NAME)) == (expected, [])


def test_prefixes_shells_and_containers():
    assert arguments(unit("ExecStart=@:/opt/llama-server name ${A}"), NAME) == ["${A}"]
    script = "ExecStart=/bin/bash -c 'cd /a && exec llama-server -c ${C} -b $${B:-2} -ub $C > log'"
    one = server(unit("Environment=C=1", script), NAME)
    assert (one.launch.words[1:], one.folder, one.findings) == (["-c", "1", "-b", "2", "-ub", "1"], "/a", ())
    lines = ("Environment=VLLM_A=1", "ExecStartPre=-docker rm a", "ExecStart=docker run -e VLLM_A vllm/vllm-openai a")
    one = server(unit(*lines), NAME)
    assert (one.launch.enclosure.kind, one.launch.environment) == ("docker", {"VLLM_A": "1"})


def test_files_beat_environment_lines_and_drop_ins_beat_the_unit(tmp_path):
    (env := tmp_path / "env").write_text('# a\n A = x y # z \nB=\'$C "\'\nC="a\\"\\n"\nD=1\\\n2\nexport E=1\n')
    (path := tmp_path / "a.service").write_text(unit(f"EnvironmentFile={env}", "Environment=A=0", f"{START} -c 1"))
    (tmp_path / "a.service.d").mkdir()
    (first := tmp_path / "a.service.d/1.conf").write_text(unit("ExecStart=", f"{START} -c ${{D}}", "MemoryMax=1G"))
    (tmp_path / "a.service.d/2.conf").write_text(unit("MemoryMax=1.5G", "WorkingDirectory=/w"))
    for given in (path, first):
        config = read_config(Source.open(given))
        (one,) = config.servers
        assert one.launch.environment == {"A": "x y # z", "B": '$C "', "C": 'a"\\n', "D": "12"}
        assert (one.launch.words[-1], one.folder) == ("12", "/w")
        assert one.launch.enclosure.memory_limit_bytes.value == 1.5 * 2**30
        assert [(f.code, f.span.file, f.span.line) for f in config.findings] == [("unit-line-ignored", str(env), 7)]
    env.unlink()
    config = read_config(Source.open(path))
    assert not config.servers[0].launch.argv[-1].known
    assert [(finding.code, finding.uncertain) for finding in config.findings] == [("file-not-read", True)]


def test_ollamas_override_has_no_command():
    text = unit('Environment="OLLAMA_NUM_PARALLEL=4"')
    one = server(text, "override.conf")
    assert (one.launch.words, one.launch.environment) == (["ollama", "serve"], {"OLLAMA_NUM_PARALLEL": "4"})
    assert edited(text, one.editor(SetVariable("OLLAMA_NUM_PARALLEL", "1"))) == text.replace("4", "1")
    assert server(edited(text, one.editor(SetVariable("A", "1"))), "override.conf").launch.environment["A"] == "1"
    assert [f.code for f in findings(text.removeprefix("[Service]"), "override.conf")] == ["unit-line-ignored"]


@pytest.mark.parametrize(
    ("lines", "code", "severity", "fixed"),
    [
        (f"{START} -m a \\ \n -c 1", "space-after-backslash", "error", f"{START} -m a \\\n -c 1"),
        (f"{START} -m a\n# b\n -c 1", "command-cut-short", "warning", f"{START} -m a \\\n# b\n -c 1"),
        (f"{START} \\\n\n --model a", "command-cut-short", "error", f"{START} \\\n --model a"),
        (f"{START} -m a >log 2>&1 &", "shell-syntax-in-unit", "error", f"{START} -m a"),
        (f"{START} -m a # big", "shell-syntax-in-unit", "error", f"{START} -m a"),
        (f"{START} -m ~/a", "shell-syntax-in-unit", "error", f"{START} -m %h/a"),
        (f"{START} -m $HOME/a", "shell-syntax-in-unit", "error", f"{START} -m ${{HOME}}/a"),
        (
            "ExecStart=A=1 /opt/llama-server",
            "shell-syntax-in-unit",
            "error",
            "ExecStart=/usr/bin/env A=1 /opt/llama-server",
        ),
        (f"{START} -t $(nproc)", "shell-syntax-in-unit", "error", None),
        (f"{START} -c ${{C:-1}}", "shell-syntax-in-unit", "error", None),
        ("ExecStart=cd /a && ./llama-server", "shell-syntax-in-unit", "error", None),
        (f'{START} --x {{"a": 1}}', "missing-quotes", "error", f"{START} --x '{{\"a\": 1}}'"),
        (f"{START} -a 5%z", "unit-refused", "error", f"{START} -a 5%%z"),
        (f"{START} -a 'b", "unit-refused", "error", None),
        ("ExecStart=./llama-server", "unit-refused", "error", None),
        (f"{START}\nWorkingDirectory=~/a", "unit-refused", "error", None),
        (f"ExecStart=/bin/a\n{START}", "unit-refused", "error", f"ExecStart=/bin/a\nExecStart=\n{START}"),
        (f"Type=forking\n{START}", "unit-refused", "error", f"Type=exec\n{START}"),
        (f"{START} -a ${{NAME}}", "unit-variable-unset", "warning", None),
        (f"MemoryMax=32gb\n{START}", "unit-line-ignored", "warning", f"MemoryMax=32G\n{START}"),
        (f"environment=A=1\n{START}", "unit-line-ignored", "warning", f"Environment=A=1\n{START}"),
        (f"Environment=A=1 2\n{START}", "unit-line-ignored", "warning", None),
        (f"PrivateDevices=yes\n{START}", "unit-hides-gpu", "warning", f"PrivateDevices=no\n{START}"),
    ],
)
def test_a_slip_is_found_and_mended(lines, code, severity, fixed):
    assert [(finding.code, finding.severity) for finding in findings(unit(lines), NAME)] == [(code, severity)]
    assert server(unit(lines), NAME).launch.engine == "llama.cpp"
    assert not fixed or mended(unit(lines), NAME) == unit(fixed)


@pytest.mark.parametrize(
    ("change", "old", "new"),
    [
        (SetEnclosure("memory_limit_bytes", 2**35), "ExecStart=", "MemoryMax=32G\nExecStart="),
        (SetEnclosure("startup_s", 600), "=1min 30s", "=600"),
        (SetVariable("A", None), "Environment=A=1\n", ""),
        (SetVariable("B", None), "B=2 ", ""),
        (SetFlag("-a", ("5% $B",)), "  -c ${C}", "  -c ${C} \\\n  -a '5%% $$B'"),
        ("-c", "C=3", "C=4"),
    ],
)
def test_an_edit_is_in_systemds_own_terms(change, old, new):
    lines = ("Environment=A=1", "Environment=B=2 C=3", "TimeoutStartSec=1min 30s", f"{START} \\\n  -c ${{C}}")
    one = server(text := unit(*lines, "ExecStartPost=/bin/wait"), NAME)
    assert one.launch.enclosure.startup_s.value == 90
    change = SetFlag("-c", ("4",), one.launch.arguments) if change == "-c" else change
    assert edited(text, one.editor(change)) == text.replace(old, new)


def test_a_mutated_unit_gives_servers_or_a_message():
    marks, outcomes = [*"'\"\\$%;#=\n\r {}~>|@", "${", "$A", "[", "ExecStart=", "MemoryMax=", "TimeoutSec=", "²"], set()
    for seed in range(600):
        text = seeded_unit(chance := random.Random(seed))
        for _ in range(chance.randint(1, 4)):
            at = chance.randrange(len(text))
            text = text[:at] + chance.choice(marks) + text[at + chance.randint(0, 3) :]
        try:
            outcomes.add(len(read(text, NAME).servers))
        except api.AdvisorError:
            outcomes.add("refused")
    assert outcomes >= {0, 1}


@pytest.mark.parametrize(("first", "codes"), [("A=1", ["config-refused"]), ("# a", []), ("; a", []), ("", [])])
def test_a_byte_order_mark_spoils_only_a_variable_on_its_own_line(tmp_path, first, codes):
    text = f"[Service]\nEnvironmentFile={tmp_path}/a.env\nExecStart=/bin/llama-server -m a.gguf\n"
    assert Files(tmp_path, {"a.service": text, "a.env": f"\ufeff{first}\nB=2\n"}).codes == codes
