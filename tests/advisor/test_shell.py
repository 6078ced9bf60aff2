"""Scripts are read as bash runs them."""

import random
from pathlib import Path

import pytest

from gpu_advisor import api
from gpu_advisor.readers.configs import read_config
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.rules.changes import RemoveFlag, SetFlag, SetVariable
from gpu_advisor.rules.engines import ENGINES
from support.shell import Bash, Scripts, arguments, edited, findings, launches, mended, read, server


@pytest.fixture
def bash(tmp_path):
    return Bash(tmp_path)


@pytest.mark.parametrize("first", range(0, 300, 100))
def test_seeded_scripts_give_the_words_and_variables_that_bash_gives(bash, first):
    for seed in range(first, first + 100):
        script = Scripts(seed).script()
        assert launches(script) == bash.run(script) != [], script


def test_seeded_edits_give_bash_what_was_asked(bash):
    made = 0
    for seed in range(150):
        scripts = Scripts(seed)
        one = server(script := scripts.script())
        change, expected = scripts.change(one.launch)
        if edits := one.editor(change):
            assert bash.run(edited(script, edits)) == [expected], script
            made += 1
    assert made >= 140  # it may refuse a word that is only a part of what an expansion gives


@pytest.mark.parametrize(
    "script",
    [
        "llama-server -m a >log -c 1 2>&1 <<<x -b 2",
        "llama-server -m a \\\n\\\n -c 1 == ] [ { } ! if a#b",
        "true\n\\\nllama-server -m a",
        "! { false; } && ! false | false && ! ! true && ! if true; then false; fi && llama-server a",
        "true && ! true | true || for x in; do exit; done; for x\nin a b\ndo llama-server $x; done",
        "llama-server -m a \\\n\necho -c 1",
        "llama-server -m a \\\n  # -c 1\necho done",
        "IFS=$'\\n\\t'; A='a b'; llama-server $A",
        "IFS=,; A='a,,b,'; B=(1 2); llama-server $A \"${B[*]}\"",
        "C='llama-server -m \"a b\"'; C+=' -c 1'; eval \"$C\"",
        'C=(llama-server -m a); [ -n "$KEY" ] && C+=(-k); time "${C[@]}"',
        'function f { llama-server "${@:2}" $#; }\nf a b c',
        "f()\n{\n local -a x=(1 2)\n llama-server ${x[-1]} ${!x[@]}\n}\nf",
        "declare -i N=2*3; N+=1; V=N; llama-server $N ${!V} $((N++)) $N $((-7/2)) $((-7%2))",
        "for n in {08..10} a{b,c}; do llama-server $n; done",
        "n=0; until ((n >= 2)); do llama-server $n; let n+=1; done",
        "case a in a) X=1;;& b) X=2;; *) Y=3;; esac; llama-server $X $Y",
        "while [[ $# -gt 0 ]]; do case $1 in -c) C=$2;; esac; shift; done; llama-server -c ${C:-1}",
        'while getopts c: o; do C=$OPTARG; done; C2=$1; [ -z "$C2" ] && C2=7; llama-server ${C:-1} $C2',
        "export LLAMA_ARG_A=1 LLAMA_ARG_B=2; env -u LLAMA_ARG_A llama-server x",
        "export LLAMA_ARG_A; LLAMA_ARG_A=1; sh -c 'llama-server \"$0\" $1' 'a b' 'c d'",
        "X=$(case a in a) echo ')';; esac); cat <<-A <<'B'\n\tllama-server no\n\tA\n'\nB\nllama-server yes",
        "command -v llama-server; type llama-server; echo llama-server; command stdbuf -oL taskset 1 llama-server x",
        'cd "$(dirname /usr/bin/x)/.." && llama-server "$PWD/$(basename /a/m.gguf .gguf)"',
    ],
)
def test_corners_of_the_language_agree_with_bash(bash, script):
    assert launches(script) == bash.run(script) != []
    assert not findings(script)


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (
            "llama-server -t $(nproc) -c $CTX -m $1 -b ${B:?} `x`",
            ["-t", None, "-c", None, "-m", None, "-b", None, None],
        ),
        ("C=1; if probe; then C=2; fi; llama-server $C $((C + 1))", [None, None]),
        ("if probe; then C=2; else C=2; fi; llama-server $C", ["2"]),
        ('C=1; [ "$BIG" = 1 ] && C=2; llama-server $C', [None]),
        ("C=1; if ! probe; then C=2; exit; fi; llama-server $C", ["1"]),
        ('A=(-c 1); probe && A+=(-v); A+=(-b 2); llama-server "${A[@]}"', ["-c", "1", None, "-b", "2"]),
        ("A='-c 1'; probe && A=\"$A -v\"; llama-server $A", ["-c", "1", None]),
        ("A=1 B=1 K=1; while probe; do A=$B; B=2; done; llama-server $A $B $K", [None, None, "1"]),
        ("C=1; for x in 1 2; do probe && break; C=2; done; llama-server $C", [None]),
        ("C=1; f() { probe && return; C=2; }; f; llama-server $C", [None]),
        ("C=1; f() { C=$((C * 2)); probe && f; }; f; llama-server $C", [None]),
        ("C=1; read -r C; llama-server $C models/*.gguf .*=CPU", [None, None, ".*=CPU"]),
        ("C=1; C=2 | cat; (C=3); C=4 true; llama-server $C", ["1"]),
        ('[ -z "$M" ] && exit 1; [ -z "$C" ] && C=5; llama-server $M $C', [None, "5"]),
        ("[[ -n ${KEY:-} ]] || exit; [ $# -ge 1 ] || exit; llama-server ${C:-5}", ["5"]),
        ('serve() { llama-server -m "$1" -c 5; }', ["-m", None, "-c", "5"]),
        ("n=0; while true; do llama-server -c 5; n=$((n + 1)); done", ["-c", "5"]),
    ],
)
def test_what_only_running_would_tell_is_unknown(script, expected):
    assert arguments(script) == expected


def test_nothing_is_executed(tmp_path):
    mark = tmp_path / "ran"
    assert arguments(f"touch {mark}; : >{mark}; llama-server $(touch {mark}) <(touch {mark})") == [None, None]
    assert not mark.exists()


@pytest.mark.parametrize(
    ("command", "program"),
    [
        ('"$DIR/bin/llama-server" -m a', "llama-server"),
        ("$(which llama-server) -m a", "llama-server"),
        ("if probe; then B=a/llama-server; else B=b/llama-server; fi; $B -m a", "llama-server"),
        ("$SERVER -m a.gguf", "llama-server"),
        ("$SUDO $VLLM_BIN serve a", "vllm serve"),
        ("$PY -u -m sglang.launch_server --model-path a", "python -m sglang.launch_server"),
        ("sudo -u ollama -E numactl -N 0 --interleave=all ollama serve", "ollama serve"),
        ("uv run --with x -m vllm.entrypoints.openai.api_server", "python -m vllm.entrypoints.openai.api_server"),
        ("conda run -n vllm --no-capture-output vllm serve a", "vllm serve"),
        ("tmux new -d -s a 'cd /a && vllm serve a'", "vllm serve"),
        ("screen -dmS a bash -lc 'exec llama-server -m a'", "llama-server"),
        ("sudo pkill llama-server; timeout 5 grep llama-server log; llama-server --version; cp llama-server /a", None),
        ("#!/usr/bin/python3\nllama-server -m a", None),
    ],
)
def test_the_server_is_found_behind_its_wrappers(command, program):
    assert [one.launch.program for one in read(command).servers] == [program] * bool(program)


@pytest.mark.parametrize(
    ("script", "together"),
    [
        ("S a & S b & S c", ["abc"]),
        ("S a; S b", ["a", "b"]),
        ("S a & wait; S b & kill $!; S c", ["a", "b", "c"]),
        ("for m in a b; do nohup S $m | tee log & done; wait; S c", ["ab", "c"]),
        ("S a & ps x | xargs kill; S b & sudo pkill llama; S c & kill -0 $!; S d", ["a", "b", "cd"]),
        ("id=$(D x a); docker stop $id; D y b", ["a", "b"]),
        ("if probe; then S a & else S b & fi", ["a", "b"]),
        ("S a & case $1 in x) S b;; y) S c;; esac", ["ab", "c"]),
        ("up() { S $1 & }; up a; (up b); sh -c 'S c &'; S d", ["abcd"]),
        ("docker rm -f x; D x a; docker rm -f y; id=$(D y b); docker stop x y; D z c", ["ab", "c"]),
    ],
)
def test_background_servers_run_together(script, together):
    script = script.replace("S ", "llama-server -m ")
    for name in "xyz":
        script = script.replace(f"D {name}", f"docker run -d --name {name} vllm/vllm-openai")
    groups = {}
    for one in read(script).servers:
        groups.setdefault(one.group or one.name, []).append(one.launch.words[-1])
    assert ["".join(models) for models in groups.values()] == together


def test_a_word_points_at_where_its_value_is_written():
    script = '# é\nC=${C:-4096}\nA=(-b \'512\')\nllama-server -c "$C" "${A[@]}" -m $HOME/a -t $(nproc)\n'
    source = Source("run.sh", script)
    written = [script[slice(*source.offsets(word.span))] for word in server(script).launch.arguments]
    assert written == ["-c", "4096", "-b", "512", "-m", "$HOME/a", "-t", "$(nproc)"]


def test_a_file_beside_the_script_is_read_and_edited(tmp_path):
    (tmp_path / "my.env").write_text("CTX=8192\nLLAMA_ARG_A=1\n")
    for line in ('set -a; [ -f my.env ] && . "$(dirname "$0")/my.env"', "export $(grep -v '^#' my.env | xargs)"):
        (tmp_path / "run.sh").write_text(f"source venv/bin/activate\n{line}\ncd models\nllama-server -c $CTX")
        (one,) = read_config(Source.open(tmp_path / "run.sh")).servers
        assert (one.launch.words[-1], one.launch.environment["LLAMA_ARG_A"], one.findings) == ("8192", "1", ())
        assert Path(one.folder) == tmp_path / "models"
        ((span, text),) = one.editor(SetFlag("-c", ("1",), one.launch.arguments))
        assert (Path(span.file).name, span.column, text) == ("my.env", 5, "1")
    assert [(f.code, f.uncertain) for f in findings(". ./absent.env; llama-server")] == [("file-not-read", True)]


def test_a_script_that_starts_itself_again_is_read_once(tmp_path):
    (script := tmp_path / "run.sh").write_text('[ $EUID = 0 ] || exec sudo "$0"\n. ./run.sh\nllama-server -m a')
    assert len(read_config(Source.open(script)).servers) == 1


def test_ollamas_clients_name_the_model_of_its_server():
    one = server("OLLAMA_NUM_PARALLEL=2 ollama serve &\nollama pull a\nollama run qwen3:8b hello")
    assert (one.launch.words, one.model) == (["ollama", "serve"], "qwen3:8b")


@pytest.mark.parametrize("engine", ENGINES)
def test_our_own_script_reads_back_to_its_plan(tmp_path, engine):
    machine = api.Machine("4x V620" if engine == "vllm-rdna" else "2x H100")
    plan = api.recommend(api.read_model("qwen3.5-35b-a3b"), api.Workload(context=8192), machine, engine=engine)
    api.write_plan(plan, tmp_path)
    config = read_config(Source.open(tmp_path / "run.sh"))
    (one,) = config.servers
    assert (one.launch.engine, one.launch.program) == (engine, plan.launch.launch().program)
    words = [word.removeprefix(f"{tmp_path}/") for word in one.launch.words[1:]]  # Strata's makes its model absolute
    planned = list(plan.launch.argv[1:])
    assert words == (sorted(planned, key="--serve".__ne__) if engine == "strata" else planned)
    assert one.launch.environment == plan.launch.env
    assert {name: word.text for name, word in one.launch.options.items()} == plan.launch.options
    assert not config.findings + one.findings


MEANT = [(["-m", "a", "-c", "1", "-b", "2"], ["unset", "unset"])]


@pytest.mark.parametrize(
    ("script", "code", "severity"),
    [
        ("llama-server -m a \\\r\n  -c 1 \\\r\n  -b 2\r\n", "windows-line-endings", "error"),
        ("llama-server -m a \\ \n  -c 1 -b 2", "space-after-backslash", "error"),
        ("llama-server -m a\\ \n  -c 1 \\  # the `context`\n  -b 2", "space-after-backslash", "error"),
        ("llama-server -m a \\\n  # -v \\\n  -c 1 -b 2", "command-cut-short", "warning"),
        ("llama-server -m a -c 1 # why \\\n  -b 2", "command-cut-short", "warning"),
        ("llama-server -m a \\\n\n  -c 1\n  -b 2", "command-cut-short", "warning"),
        ("llama-server\n  -m a -c 1 -b 2", "command-cut-short", "error"),
        ("nice \\\n  # -n 1 \\\n  llama-server \\\n  -m a -c 1\n  -b 2", "command-cut-short", "error"),
        ("llama-server -m a -c 1\\\n-b 2", "missing-space", "error"),
        ("llama-server \u2013m a -c\u00a01 \u2212b 2", "typographic-character", "error"),
        ("llama-server -m \u201ca\u201d -c \u20181\u2019 -b 2", "typographic-character", "error"),
        ("C = 1\nllama-server -m a -c $C -b 2", "space-in-assignment", "error"),
        ("A=\"-m 'a' -c 1\"\nllama-server $A -b 2", "quotes-in-variable", "warning"),
    ],
)
def test_a_slip_is_found_and_its_remedy_gives_bash_what_was_meant(bash, script, code, severity):
    assert {(finding.code, finding.severity) for finding in findings(script)} == {(code, severity)}
    assert bash.run(script) != MEANT
    assert launches(script) == (MEANT if severity == "error" else bash.run(script))
    assert bash.run(mended(script)) == MEANT


@pytest.mark.parametrize("value", [r"blk\.(1|2)\.ffn_(up|down)=CPU", '{"a":1,"b":[2]}', '{"a": "b c"}', "(a|b)"])
def test_a_value_that_lacks_its_quotes_gets_them(bash, value):
    for script in (f"llama-server --x {value} -b 2", f'A=(\n  --x {value}\n)\nllama-server "${{A[@]}}" -b 2'):
        assert [finding.code for finding in findings(script)] == ["missing-quotes"]
        assert bash.run(mended(script)) == launches(script) != bash.run(script)
        assert arguments(script) == ["--x", value, "-b", "2"]


@pytest.mark.parametrize("model", ["-m $MODEL", "--jinja"])
def test_a_command_that_is_cut_after_its_model_still_starts(model):
    assert [finding.severity for finding in findings(f"llama-server {model}\n  -c 1")] == ["warning"]


def test_a_variable_that_never_reaches_the_server_is_reported(bash):
    script = "LLAMA_ARG_A=1\nLLAMA_ARG_PORT=80\nOTHER=1\nllama-server --port $LLAMA_ARG_PORT"
    assert [finding.code for finding in findings(script)] == ["variable-not-exported"]
    assert bash.run(mended(script)) == [(["--port", "80"], ["1", "unset"])]
    for script, fixed in {
        "VLLM_A=1 sudo vllm serve a": "VLLM_A=1 sudo --preserve-env=VLLM_A vllm serve a",
        "VLLM_A=1\ndocker run vllm/vllm-openai a": "export VLLM_A=1\ndocker run -e VLLM_A vllm/vllm-openai a",
    }.items():
        assert [finding.code for finding in findings(script)] == ["variable-not-passed"]
        assert mended(script) == fixed
        assert server(fixed).launch.environment["VLLM_A"] == "1"


def test_an_array_under_sh_asks_for_bash():
    assert mended("#!/bin/sh\nA=(1)\nllama-server").startswith("#!/usr/bin/env bash\nA=")


@pytest.mark.parametrize(
    ("before", "flag", "value", "after"),
    [
        ('C=${C:-1} # why\nS -c "$C"', "-c", "2", 'C=${C:-2} # why\nS -c "$C"'),
        ("N=1\nS -b $N -ub $N", "-ub", "2", "N=1\nS -b $N -ub 2"),
        ("S -c $((4 * 1024)) -v", "-c", "2", "S -c 2 -v"),
        ('S \\\n\t-m a \\\n\t"$@" >log', "-c", "2", 'S \\\n\t-m a \\\n\t-c 2 \\\n\t"$@" >log'),
        ('A=(\n  -m a # why\n)\nS "${A[@]}"', "-c", "2", 'A=(\n  -m a # why\n  -c 2\n)\nS "${A[@]}"'),
        ('M="a"\nsh -c "S -m $M"', "-c", "2", 'M="a"\nsh -c "S -m $M -c 2"'),
        ('M="a"\nsh -c "S -m $M -v"', "-m", None, 'M="a"\nsh -c "S -v"'),
        ("S \\\n  -m a \\\n  -c 1\necho", "-c", None, "S \\\n  -m a\necho"),
        ("S \\\n  -c 1 -m a", "-c", None, "S \\\n  -m a"),
        ('A=(\n  -c 1\n  -m a\n)\nS "${A[@]}"', "-c", None, 'A=(\n  -m a\n)\nS "${A[@]}"'),
        ("A='-c 1 -m a'\nS $A", "-c", None, "A='-m a'\nS $A"),
        ("export V=1\nS", "V", None, "S"),
        ("export W=2 V=1\nS", "V", None, "export W=2\nS"),
        ('export V="1"\nS', "V", "a b", 'export V="a b"\nS'),
        ("sudo S", "V", "1", "sudo V=1 S"),
        ("S.exe -m C:\\a ^\r\n  -v", "-c", "2", "S.exe -m C:\\a ^\r\n  -v ^\r\n  -c 2"),
    ],
)
def test_an_edit_keeps_the_layout(before, flag, value, after):
    before, after = (text.replace("S", "llama-server") for text in (before, after))
    one = server(before, "pasted")
    words = one.launch.words
    old = one.launch.argv[words.index(flag) :][:2] if flag in words else ()
    change = SetVariable(flag, value) if flag == "V" else SetFlag(flag, (value,), old) if value else RemoveFlag(old)
    assert edited(before, one.editor(change)) == after


@pytest.mark.parametrize(
    ("text", "model"),
    [
        ("$ llama-server -m a \\\n> -c 1\nmain: loading (a\nerror: it's bad\n$ ls", "a"),
        ("(venv) me@box:~/a$ ./llama-server -m a -c 1\r\n", "a"),
        ("# llama-server -m a \\\n  -c 1", "a"),
        ("```sh\n# start it\nllama-server -m <path/to model> -c 1\n```", None),
        ('C:\\llama>llama-server.exe ^\n  -m "D:\\my models\\a.gguf" ^\n  -c 1', "D:\\my models\\a.gguf"),
        ("PS C:\\> $env:C = '1'\nPS C:\\> & .\\llama-server.exe `\n>> -m ..\\a.gguf -c $env:C", "..\\a.gguf"),
        ('@echo off\r\nREM it\'s\r\nset "M=m\\a"\r\nllama-server -m %M% -c 1 %*\r\npause\r\n', "m\\a"),
    ],
)
def test_a_pasted_command_is_read_as_its_own_shell_would(text, model):
    assert arguments(text, "pasted") == ["-m", model, "-c", "1"]
    assert not findings(text, "pasted")


def test_a_pasted_prompt_text_is_neither_windows_nor_a_placeholder():
    assert arguments('llama-cli -p "Q:\\nA:" -r "<s>" -ot a\\.b', "pasted") == [
        "-p",
        "Q:\\nA:",
        "-r",
        "<s>",
        "-ot",
        "a.b",
    ]


@pytest.mark.parametrize("script", ["x 'a", 'x "a', "x $(a", "x ${a", "x `a", "if a; then b", "a; fi", "A=(1", "a &&"])
def test_what_the_shell_would_refuse_names_its_line(script):
    with pytest.raises(api.AdvisorError, match=r"run\.sh, line 2: .* the shell would refuse"):
        read(f"\n{script}")


@pytest.mark.parametrize(
    "script",
    [
        "A=x\n" + "A=$A$A\n" * 99,
        "A=(x)\n" + 'A=("${A[@]}" "${A[@]}")\n' * 99,
        "x " + "{a,b}" * 60,
        'A=\'eval "$A"\'; eval "$A"',
        "for a in {1..60}; do " * 6 + ":;" + "done;" * 6,
        "x " + "$(" * 9000,
        "x " + "${a:-" * 9000,
        "if x; then " * 999 + ":;" + "fi;" * 999,
        "A=A+A; x $((A))",
        "for n in {1..9}; do for m in {1..9}; do llama-server $n $m; done; done",
        "#" * 400_000,
    ],
    ids=lambda script: script[:20],
)
def test_hostile_scripts_are_refused(script):
    with pytest.raises(api.AdvisorError, match=r"over [\d,]+ "):
        read(script)


def test_a_mutated_script_gives_servers_or_a_message():
    marks = [*"'\"`\\$(){}[]#;&|<>=\n\r *~%^!", "${", "$((", "<<", "\u201c", "\u2013", "case ", "do ", "[[ ", "²"]
    outcomes = set()
    for seed in range(600):
        chance, script = random.Random(seed), Scripts(seed).script()
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(script))
            script = script[:at] + chance.choice(marks) * chance.randint(0, 1) + script[at + chance.randint(0, 3) :]
        try:
            outcomes.add(len(read(script, chance.choice(["run.sh", "pasted"])).servers))
        except api.AdvisorError:
            outcomes.add("refused")
    assert outcomes >= {0, 1, "refused"}
