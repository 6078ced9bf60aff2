"""The commands that change the shell itself, or whose answer is known without running anything."""

import posixpath
import re
from collections.abc import Callable, Sequence

from gpu_advisor.readers.configs.processes.options import options_of
from gpu_advisor.readers.configs.shell.flow import Flow
from gpu_advisor.readers.configs.shell.state import ARGUMENTS, OUTPUT, Variable, array
from gpu_advisor.readers.configs.text import UNKNOWN, Text
from gpu_advisor.units import whole_number

Builtin = Callable[[Flow, str, Sequence[Text]], bool | None]
"""Gives its status."""
BUILTINS: dict[str, Builtin] = {}


def _builtin(*names: str) -> Callable[[Builtin], None]:
    return lambda function: BUILTINS.update(dict.fromkeys(names, function))


def _operands(words: Sequence[Text], takes: str = "") -> tuple[Text, ...]:
    return options_of(words, lambda option: option[1:] in list(takes))[1]


def _count(words: Sequence[Text]) -> int | None:
    return whole_number(words[0].chars) if words else 1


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
        return False if shell.expand.outside.lacks("$#") else None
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
