"""Scripts, read by gpu-advisor and run by bash against a program that prints what it gets."""

import os
import random
import shlex
import subprocess

from gpu_advisor.readers.configs import read_config
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.rules.changes import RemoveFlag, SetFlag, SetVariable
from support import program

PRINTER = """#!/bin/sh
printf '%s\\0' "$#" "$@" "${LLAMA_ARG_A-unset}" "${LLAMA_ARG_B-unset}" >>"$PRINTED"
"""
WATCHED = ("LLAMA_ARG_A", "LLAMA_ARG_B")
AWKWARD = [
    "a b",
    "",
    "x'y",
    'q"r',
    "$HOME",
    "a\\b",
    "é日本",
    "(a|b)",
    "a;b",
    "two\nlines",
    "`id`",
    "#1",
    "50%",
    "{a,b}",
]


def read(text, name="run.sh"):
    return read_config(Source(name, text))


def server(text, name="run.sh"):
    (one,) = read(text, name).servers
    return one


def arguments(text, name="run.sh"):
    """With None for one that is unknown."""
    return [word.text if word.known else None for word in server(text, name).launch.arguments]


def findings(text, name="run.sh"):
    config = read(text, name)
    return [*config.findings, *(finding for one in config.servers for finding in one.findings)]


def edited(text, edits):
    source = Source("", text)
    for start, end, new in sorted(((*source.offsets(span), new) for span, new in edits), reverse=True):
        text = text[:start] + new + text[end:]
    return text


def mended(text, name="run.sh"):
    """With each finding's remedy applied in turn."""
    for _ in range(10):
        if not (found := findings(text, name)):
            break
        text = edited(text, [(proposal.span, proposal.value) for proposal in found[0].remedies[0].proposals])
    return text


def launches(text):
    """In the form that `Bash.run` gives."""
    return [
        (one.launch.words[1:], [one.launch.environment.get(name, "unset") for name in WATCHED])
        for one in read(text).servers
    ]


class Bash:
    def __init__(self, folder):
        self.folder = folder
        (folder / "llama-server").write_text(PRINTER)
        (folder / "llama-server").chmod(0o755)

    def run(self, text):
        printed = self.folder / "printed"
        printed.write_text("")
        env = {"PATH": f"{self.folder}:{os.defpath}", "PRINTED": str(printed), "LC_ALL": "C.UTF-8"}
        env["HOME"] = os.path.expanduser("~")  # noqa: PTH111
        subprocess.run([program("bash"), "-c", text], env=env, cwd=self.folder, capture_output=True, timeout=20)
        fields, runs = printed.read_bytes().decode().split("\0")[:-1], []
        while fields:
            count = int(fields[0])
            runs.append((fields[1 : count + 1], fields[count + 1 : count + 3]))
            del fields[: count + 3]
        return runs


class Scripts:
    """Seeded scripts in which nothing is unknown."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice

    def literal(self):
        text = self.pick(["4096", "q8_0", "on", "m.gguf", "/a/b.c.d", "x=1", "0,1", *AWKWARD])
        double = "".join(f"\\{char}" if char in '\\"$`' else char for char in text)
        ansi = text.replace("\\", "\\\\").replace("'", "\\x27").replace("\n", "\\n")
        escaped = "".join(char if char.isalnum() else f"\\{char}" for char in text.replace("\n", "")) or "''"
        return self.pick([shlex.quote(text), shlex.quote(text), f'"{double}"', f"$'{ansi}'", escaped])

    def number(self, depth=2):
        if not depth or self.random.random() < 0.3:
            return self.pick(["N", "$N", "${N}", "7", "1024", "0x10", "010", "(-3)", "2**5", "!N", "2#101"])
        left, right = self.number(depth - 1), self.number(depth - 1)
        symbol = self.pick(["+", "-", "*", "<", ">=", "==", "&&", "||", "&", "|", "^"])
        forms = [f"{left} {symbol} {right}", f"({left} {symbol} {right})", f"{left} / 3", f"{left} % 5"]
        return self.pick([*forms, f"({left} ? {right} : 2)", f"({left} << 2)"])

    def expansion(self):
        name, plain = self.pick(["A", "B", "E"]), self.pick(["d", "a b", "$B", "8", "${N}"])
        operators = [f"{sign}{plain}" for sign in (":-", "-", ":+", "+")]
        operators += ["", "", "#*/", "##*.", "%.*", "%%[0-9]*", "/a/Z", "//[ab]/", "/#x/y", ":1", ":1:2", "^^", ","]
        forms = [f"${name}/", f"${{{name}{self.pick(operators)}}}", f"${{UNSET:-{plain}}}", f"${{#{name}}}"]
        return self.pick([*forms, *forms, f"$(({self.number()}))", "${L[0]}", "${#L[@]}", "${L[*]}", "${M[k]}"])

    def piece(self):
        return self.pick([self.literal, self.literal, self.expansion, lambda: f'"{self.expansion()}"'])()

    def value(self):
        return self.pick(["", "", "\\\n"]).join(self.piece() for _ in range(self.pick([1, 1, 1, 2, 3])))

    def word(self):
        whole = ['"${L[@]}"', "${L[@]}", '"${L[@]:1}"', '"$@"', "x{1,2}", "~/m", '"<${L[@]}>"', "blk\\.[0-9]\\.ffn=CPU"]
        return self.pick(whole) if self.random.random() < 0.2 else self.value()

    def flags(self, gap=" "):
        forms = (self.pick([f"--f{n} {self.word()}", f"--f{n}={self.value()}", f"-s{n}"]) for n in range(4))
        return gap.join(list(forms)[: self.random.randint(1, 4)])

    def condition(self):
        name = self.pick(["A", "B", "E"])
        tests = [f'[ -n "${name}" ]', f"[[ -z ${name} || $N -gt 3 ]]", f'test "${name}" = on', f"[[ ${name} == *a* ]]"]
        return self.pick(["", "! "]) + self.pick([*tests, f"(({self.number()}))", "true", '[ "$N" -le 4 -a x != y ]'])

    def statement(self, depth=2):
        name, watched = self.pick(["A", "B", "E"]), self.pick(WATCHED)
        simple = [
            lambda: f"{name}={self.value()}",
            lambda: f"{name}+={self.value()}",
            lambda: f"{name}=${{{name}:-{self.pick(['x', '9'])}}}",
            lambda: f': "${{{name}:=z}}"',
            lambda: f"L+=({self.flags()})",
            lambda: "L=(\n  " + self.flags(" # note\n  ") + "\n)",
            lambda: f"M[k]={self.value()}",
            lambda: self.pick(["N=$(({} % 100))", "((N += {} % 9))"]).format(f"({self.number()})"),
            lambda: f"{self.pick(['export ', 'declare -x ', ''])}{watched}={self.value()}",
            lambda: self.pick([f"unset {watched}", "set -a", "set +a", "shift", f"export -n {watched}"]),
            lambda: f"set -- {self.flags()}",
            lambda: "cat >/dev/null <<'END'\nllama-server (\nEND\n:",
        ]
        inner = lambda: self.statement(depth - 1)  # noqa: E731
        compound = [
            lambda: (
                f"if {self.condition()}; then {inner()}; elif {self.condition()}\nthen {inner()}; else {inner()}; fi"
            ),
            lambda: f"{self.condition()} && {{ {inner()}; }} ||\n{{ {inner()}; }}",
            lambda: f'case "${name}" in\n on|4*) {inner()};;\n ("") {inner()};&\n *) {inner()}\nesac',
            lambda: f"for i in 1 2 3; do [ $i = 2 ] && {self.pick(['break', 'continue'])}; {inner()}; done",
            lambda: f"for ((j{depth}=0; j{depth}<2; j{depth}++)) do {inner()}; done >/dev/null",
            lambda: f"( {inner()} )",
            lambda: f"f{depth}() {{ local A={self.value()}; {inner()}; return; B=0; }}; f{depth} a",
        ]
        return self.pick(simple + compound * bool(depth))()

    def script(self):
        start = ["A=a.b/c.d B='b  b' E= N=4", "L=(one 'two 2')", "declare -A M=([k]=v)"]
        prefix = self.pick(["", "", f"LLAMA_ARG_A={self.value()} "])
        wrapper = self.pick(
            ["", "", "exec ", "nohup ", f'env LLAMA_ARG_B="{self.expansion()}" ', "timeout -k 1 9 nice -n1 "]
        )
        gap = self.pick([" ", " \\\n  ", " `# note` \\\n\t", " 2>/dev/null "])
        command = f"{prefix}{wrapper}llama-server{gap}-m m.gguf{gap}{self.flags(gap)}"
        ending = self.pick(
            ["{}", "{} >/dev/null 2>&1 &\nwait", "{} | cat", 'main() {{\n  {}\n}}\nmain "$@"', "{} # end"]
        )
        last = f"bash -c {shlex.quote('; '.join(start) + '; ' + command)}" if self.random.random() < 0.15 else command
        return "\n".join(
            [*start, *(self.statement() for _ in range(self.random.randint(0, 6))), ending.format(last), ""]
        )

    def change(self, launch):
        """One for the launch's last flags or its variables, and the arguments and variables that it should leave."""
        words, env = list(launch.arguments), dict(launch.environment)
        texts, value = [word.text for word in words], self.pick(["16384", "f16", *AWKWARD])
        at = self.pick([index for index, text in enumerate(texts) if text.startswith(("-m", "--f", "-s"))])
        flag = texts[at].partition("=")[0]
        end = at + 1 + (flag == texts[at] and flag[1] != "s" and at + 1 < len(texts))
        kind, name = self.pick(["set", "set", "add", "remove", "variable"]), self.pick(WATCHED)
        if kind == "set":
            change, texts[at:end] = SetFlag(flag, (value,), tuple(words[at:end])), [flag, value]
        elif kind == "add":
            change, texts = SetFlag("--new", (value,)), [*texts, "--new", value]
        elif kind == "remove":
            change, texts[at:end] = RemoveFlag(tuple(words[at:end])), []
        else:
            change, env[name] = SetVariable(name, value), value
        return change, (texts, [env.get(name, "unset") for name in WATCHED])
