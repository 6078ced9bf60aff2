"""The commands that change the shell itself, or whose answer is known without running anything."""

import posixpath
import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace

from gpu_advisor.readers.configs.processes.options import options_of
from gpu_advisor.readers.configs.processes.process import assigned
from gpu_advisor.readers.configs.shell.flow import Flow
from gpu_advisor.readers.configs.shell.state import ARGUMENTS, OUTPUT, Variable, array
from gpu_advisor.readers.configs.shell.tokens import ASSIGNMENT, Token
from gpu_advisor.readers.configs.shell.words import Literal, Parts
from gpu_advisor.readers.configs.text import UNKNOWN, Text

Builtin = Callable[[Flow, str, Sequence[Text]], bool | None]
"""Gives its status."""
BUILTINS: dict[str, Builtin] = {}
DECLARATIONS = ("export", "declare", "typeset", "local", "readonly")


def _builtin(*names: str) -> Callable[[Builtin], None]:
    return lambda function: BUILTINS.update(dict.fromkeys(names, function))


def assigns(token: Token) -> re.Match[str] | None:
    return ASSIGNMENT.match(token.text.chars) if token.kind in ("word", "array") else None


def assign(shell: Flow, token: Token) -> None:
    """NAME=VALUE, NAME+=VALUE, NAME[KEY]=VALUE or NAME=(...)."""
    found = assigns(token)
    assert found
    name, subscript, adds = found.groups()
    state, held = shell.state, shell.state.variables.get(name, Variable())
    shell.budget.spend(len(held.items) // 16)
    if token.kind == "array":
        items = dict(held.items) if adds else {}
        following = 1 + max((int(key) for key in items if key.isdecimal() and len(key) < 20), default=-1)
        for element in token.inner:
            if keyed := re.match(r"\[[^]]*\]=", element.text.chars):
                key, value = _sides(shell, name, element.parts)
                items[key or "?"], following = value, following + 1
            for word in () if keyed else shell.expand.words(element):
                items[str(following)], following = word, following + 1
        state.variables[name] = Variable(items, held.exported, held.kind or "a")
        return
    key, value = _sides(shell, name, token.parts) if subscript else ("0", shell.expand.string(_split(token.parts)[1]))
    old = held.items.get(key or "?", Text())
    if held.kind == "i":
        number = shell.expand.number(f"{old.chars}+({value.chars or 0})" if adds else value.chars)
        value = Text.unknown(f"${name}", value) if number is None else value.reads(str(number))
    elif adds:
        value = shell.budget.holding(Text.joined([old, value]))
    if key is None:
        state.variables[name] = array([Text.unknown(f"${name}", token.text)])
        return
    state.set(name, replace(value, assignment=token.text.requoted(shlex.quote)), key)
    if subscript and held.kind != "A":
        items = dict(sorted(state.variables[name].items.items(), key=lambda item: item[0].zfill(20)))
        state.variables[name] = Variable(items, held.exported, "a")


def _split(parts: Parts) -> tuple[Parts, Parts]:
    """At the first = that is not quoted."""
    for index, part in enumerate(parts):
        if isinstance(part, Literal) and not part.quoted and (at := part.text.chars.find("=")) >= 0:
            value = part.text[at + 1 :]
            rest = (Literal(value, False),) if value.chars or index == len(parts) - 1 else ()
            return (*parts[:index], Literal(part.text[:at], False)), (*rest, *parts[index + 1 :])
    return parts, ()


def _sides(shell: Flow, name: str, parts: Parts) -> tuple[str | None, Text]:
    target, value = map(shell.expand.string, _split(parts))
    return shell.expand.key(name, target[target.chars.find("[") + 1 : target.chars.rfind("]")]), value


def declare(shell: Flow, tokens: Sequence[Token], hidden: dict[str, Variable | None] | None) -> list[Text]:
    """`hidden` takes what a function's own variables cover. Gives the words that might set anything."""
    command, variables = tokens[0].text.chars, shell.state.variables
    options = "".join(token.text.chars for token in tokens if token.text.chars.startswith("-"))
    is_local = hidden is not None and command in ("local", "declare", "typeset") and "g" not in options
    items: list[Token | Text] = []
    for token in tokens[1:]:
        items += [token] if assigns(token) else shell.expand.words(token)
    doubtful = []
    for item in items if not set(options) & set("fFp") else ():
        chars = item.text.chars if isinstance(item, Token) else item.chars
        if not (name := re.split(r"[=+[]", chars)[0]).isidentifier():
            doubtful += [item] if isinstance(item, Text) and not item.known else []
            continue
        held = variables.get(name)
        if is_local and hidden is not None and name not in hidden:
            hidden[name] = held
            variables[name] = held if held and "=" in chars and "+=" not in chars else Variable()
        if kind := next((letter for letter in "Aai" if letter in options), ""):
            variables[name] = variables.get(name, Variable())._replace(kind=kind)
        if isinstance(item, Token):
            assign(shell, item)
        elif setting := assigned(item):
            shell.state.set(*setting)
        if command == "export" or "x" in options:
            variables[name] = variables.get(name, Variable())._replace(exported="n" not in options)
        elif "n" in options:  # a reference to another variable
            shell.state.set(name, Text.unknown(f"${name}"))
    return doubtful


def _operands(words: Sequence[Text], takes: str = "") -> tuple[Text, ...]:
    return options_of(words, lambda option: option[1:] in list(takes))[1]


def _count(words: Sequence[Text]) -> int | None:
    return 1 if not words else int(words[0].chars) if re.fullmatch(r"[0-9]{1,9}", words[0].chars) else None


@_builtin(":", "true", "false", "trap", "shopt", "ulimit", "umask", "sleep", "alias")
def _nothing(shell: Flow, name: str, words: Sequence[Text]) -> bool | None:
    return name != "false"


@_builtin("echo", "printf")
def _print(shell: Flow, name: str, words: Sequence[Text]) -> bool | None:
    if name == "printf" and len(words) > 1 and words[0].chars == "-v":
        shell.state.set(words[1].chars, Text.unknown(f"${words[1].chars}", words[1]))
    shell.state.set(OUTPUT, Text.unknown(name))
    return True


@_builtin("unset")
def _unset(shell: Flow, name: str, words: Sequence[Text]) -> bool | None:
    for word in () if words and words[0].chars == "-f" else _operands(words):
        variable, bracket, _ = word.chars.partition("[")
        held = shell.state.variables.get(variable, Variable())
        key = shell.expand.key(variable, word[len(variable) + 1 : -1]) if bracket else None
        kept = held._replace(items={at: text for at, text in held.items.items() if at != key})
        shell.state.variables[variable] = kept if bracket else Variable()
    return True


@_builtin("set")
def _set(shell: Flow, name: str, words: Sequence[Text]) -> bool | None:
    left = list(reversed(words))
    while left and re.fullmatch(r"[-+][A-Za-z]+", option := left[-1].chars):
        left.pop()
        if "a" in option or (option.endswith("o") and left and left[-1].chars == "allexport"):
            shell.state.export_all = option[0] == "-"
        del left[len(left) - option.endswith("o") :]
    if left:
        shell.state.variables[ARGUMENTS] = array(reversed(left[:-1] if left[-1].chars == "--" else left))
    return True


@_builtin("shift")
def _shift(shell: Flow, name: str, words: Sequence[Text]) -> bool | None:
    if ARGUMENTS not in shell.state.variables:
        return None
    held, count = shell.state.values(ARGUMENTS), _count(words)
    shell.budget.spend(len(held) // 8)
    shell.state.variables[ARGUMENTS] = array(
        [Text.unknown("$@")] if count is None else held[count * (count <= len(held)) :]
    )
    return None if count is None else count <= len(held)


@_builtin("read", "mapfile", "readarray", "getopts")
def _read(shell: Flow, name: str, words: Sequence[Text]) -> bool | None:
    if name == "getopts" and not shell.state.values(ARGUMENTS) and shell.expand.outside.lacks("$#"):
        return False
    targets = [*words[1:2], Text.plain("OPTARG"), Text.plain("OPTIND")] if name == "getopts" else words
    for word in (*targets, Text.plain("REPLY")):
        if word.chars.isidentifier():
            shell.state.variables.pop(word.chars, None)
            shell.state.set(word.chars, Text.unknown(f"${word.chars}", word))
    return None


@_builtin("let")
def _let(shell: Flow, name: str, words: Sequence[Text]) -> bool | None:
    number = shell.expand.number(",".join(word.chars for word in words))
    return None if number is None else bool(number)


@_builtin("exit", "return", "break", "continue")
def _leave(shell: Flow, name: str, words: Sequence[Text]) -> bool | None:
    count = _count(words)
    if name == "exit" or name == "return":
        status = shell.state.status if not words else None if count is None else count == 0
        shell.leave(shell.returns[-1] if name == "return" and shell.returns else [], status)
    elif shell.loops:
        loop = shell.loops[-min(count or 1, len(shell.loops))]
        shell.leave(loop.broken if name == "break" else loop.continued, True)
    return True


@_builtin("wait", "kill", "pkill", "killall")
def _stop(shell: Flow, name: str, words: Sequence[Text]) -> bool | None:
    if not any(word.chars == "-0" for word in words):
        shell.state.running = None
    return None


def _absolute(shell: Flow, path: Text) -> Text:
    base = shell.state.value("PWD") or Text.unknown("$PWD")
    whole = posixpath.join(base.chars, path.chars)
    return Text.unknown("$PWD") if UNKNOWN in whole else Text.plain(posixpath.normpath(whole))


@_builtin("cd", "pushd", "popd")
def _change_folder(shell: Flow, name: str, words: Sequence[Text]) -> bool | None:
    state, lost = shell.state, Text.unknown("$PWD")
    back = name == "popd" or [word.chars for word in words] == ["-"]
    target = state.value("OLDPWD") if back else next(iter(_operands(words)), state.value("HOME"))
    target = _absolute(shell, target or lost)
    state.variables["OLDPWD"] = Variable({"0": lost if name == "popd" else state.value("PWD") or lost})
    state.variables["PWD"] = Variable({"0": target})
    return True


@_builtin("pwd", "dirname", "basename", "realpath", "readlink")
def _path(shell: Flow, name: str, words: Sequence[Text]) -> bool | None:
    """By these a script finds its own folder. Links are not followed."""
    path, *more = _operands(words) or [Text.plain(".")]
    if name == "dirname":
        path = Text.plain(posixpath.dirname(path.chars.rstrip("/")) or ".") if path.known else path
    elif name == "basename":
        base = posixpath.basename(path.chars.rstrip("/")).removesuffix(more[0].chars if more else "")
        path = Text.plain(base) if all(word.known for word in words) else Text.unknown(name)
    else:
        path = _absolute(shell, path) if name != "readlink" or len(words) > 1 else Text.unknown(name)
    shell.state.set(OUTPUT, Text.unknown(name) if shell.state.value(OUTPUT) else path)
    return True
