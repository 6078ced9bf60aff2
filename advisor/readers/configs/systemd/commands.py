"""The words of an ExecStart=, by systemd.service(5). No shell reads them, though their writer often thinks so."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpu_advisor.readers.configs import slips
from gpu_advisor.readers.configs.processes.process import SHELLS, program_name
from gpu_advisor.readers.configs.shell.tokens import JSON
from gpu_advisor.readers.configs.systemd import syntax
from gpu_advisor.readers.configs.systemd.unit import Unit
from gpu_advisor.readers.configs.text import UNKNOWN, Text
from gpu_advisor.rules.assessment import Finding

_PREFIXES = re.compile(r"[-@:+!|]*")
_FROM_THE_MANAGER = re.compile(r"PATH|USER|LOGNAME|SHELL|LANG|TERM|MAINPID|INVOCATION_ID|XDG_\w+|\w+_DIRECTORY")
_TRAILER = re.compile(r"[0-9&]?>.*|&|#.*")
"""What starts a tail that a service has no use for."""
_SHELL_ONLY = re.compile(r"\A(?:&&|\|\|?|<|`.*)\Z|(?<!\$)\$\(|(?<!\$)\$\{\w+:")
_BARE_VARIABLE = re.compile(r"(?<!\$)\$([A-Za-z_]\w*)")


def commands_of(value: Text, unit: Unit) -> Iterator[tuple[Text, ...]]:
    """A lone ; parts them."""
    prefixes = (_PREFIXES.match(value.chars) or [""])[0]
    line = value[len(prefixes) :]
    words = list(_with_json_whole(line, unit))
    if words and "|" not in prefixes and program_name(words[0]) not in SHELLS:
        words = _without_trailer(words, unit)
        unit.findings += (found := list(_shell_syntax(words, unit)))
        prefixes += "|" * bool(found)
    if "|" in prefixes:  # which asks for a shell
        script = Text.joined(part for word in words for part in (_token(word), Text.plain(" ")))
        yield Text.plain("sh"), Text.plain("-c"), unit.specified(script)
        return
    command: list[Text] = []
    for word in (*words, None):
        if word and word.written[0].chars != ";":
            command.append(unit.specified(word.reads(";").through(word.written[0]) if word.chars == "\\;" else word))
        elif command:
            program, *arguments = command
            _check_program(program, unit)
            if ":" not in prefixes:
                arguments = [part for argument in arguments for part in expanded(argument, unit)]
            yield program, *arguments["@" in prefixes :]
            command = []


def _with_json_whole(line: Text, unit: Unit) -> Iterator[Text]:
    rest = 0
    for brace in re.finditer(r'(?<=[\s=])\{ ?"', line.chars):
        unit.budget.spend(1 + (brace.start() - rest) // 64)
        start = line.chars.rfind(" ", 0, brace.start()) + 1
        found = JSON.match(line.chars, start, start + 4096) if start > rest else None
        if found and syntax.is_closed(re.sub(r"\s", "_", line.chars[rest:start])):
            value, whole = line[found.start(2) : found.end()], line[start : found.end()]
            unit.findings.append(
                slips.unquoted(value, syntax.quoted(value.chars), "systemd takes the quotes out of this JSON")
            )
            yield from syntax.words_of(line[rest:start], unit.budget)
            yield whole.through(whole.requoted(syntax.quoted))
            rest = found.end()
    for word in syntax.words_of(line[rest:], unit.budget):
        if not syntax.is_closed(word.written[0].chars):
            unit.refuses(word[:1], "this quote is never closed", "close it")
        yield word


def _token(word: Text) -> Text:
    return word.written[0].verbatim()


def _slip(place: Text, effect: str, fix: str, *edits: tuple[Text, str]) -> Finding:
    return slips.slip("shell-syntax-in-unit", "error", place, f"no shell reads this line, so {effect}", fix, *edits)


def _without_trailer(words: list[Text], unit: Unit) -> list[Text]:
    tokens = [*map(_token, words)]
    if not (at := next((index for index, token in enumerate(tokens) if _TRAILER.fullmatch(token.chars)), 0)):
        return words
    tail = Text.joined([tokens[at - 1][-1:], *tokens[at:]])
    fix = (
        "give it a line of its own" if tokens[at].chars[0] == "#" else "remove it: systemd detaches and logs the server"
    )
    unit.findings.append(
        _slip(tokens[at], "the server gets this and the rest as arguments", fix, (tail, tail.chars[0]))
    )
    return words[:at]


def _shell_syntax(words: Sequence[Text], unit: Unit) -> Iterator[Finding]:
    if re.match(r"\w+=", (first := _token(words[0])).chars):
        edit = first[:0], "/usr/bin/env "
        yield _slip(first, "this is taken for the program", "put /usr/bin/env before it, or use Environment=", edit)
    for word in (word for word in words if " " not in word.chars):  # others are texts, or scripts for a later shell
        token = _token(word)
        bare = _BARE_VARIABLE.search(token.chars)
        if _SHELL_ONLY.search(token.chars):
            yield _slip(token, "this stays as it is written", "write the value itself, or use /bin/sh -c '...'")
        elif word.chars.startswith("~/"):
            home = unit.home if unit.last("User") else "%h"
            tilde = token[(at := token.chars.find("~")) : at + 1]
            yield _slip(tilde, "~ is not the home folder", "write the whole path", *[(tilde, home)] if home else [])
        elif bare and bare[0] != word.chars and bare[1] in (*unit.env, "HOME", "USER"):
            place, braced = token[bare.start() : bare.end()], f"${{{bare[1]}}}"
            yield _slip(place, f"{bare[0]} is a variable only as a whole word", f"write {braced}", (place, braced))


def _check_program(program: Text, unit: Unit) -> None:
    if "$" in program.chars:
        unit.refuses(
            program, "the program cannot come from a variable", "write its path, or put /usr/bin/env before it"
        )
    elif "/" in program.chars and not program.chars.startswith(("/", UNKNOWN)):
        unit.refuses(program, "the program's path is not absolute", "write it from /, whatever WorkingDirectory= says")


def expanded(word: Text, unit: Unit) -> Iterator[Text]:
    """$NAME as a whole word is split into words. ${NAME} is one piece of a word."""

    def doubled(text: Text) -> Text:
        return text.requoted(lambda chars: chars.replace("$", "$$"))

    def value(found: re.Match[str], place: Text) -> Text:
        unit.budget.spend(2)
        if not found[1]:
            return place.reads("$")
        if not (text := _variable(found[1], place, unit)):
            message = f"the unit does not set {found[1]}, so systemd puts nothing here"
            fix = f"add an Environment={found[1]}=... line; for a shell to expand it, write ${found[0]}"
            unit.findings.append(slips.slip("unit-variable-unset", "warning", place, message, fix))
        return unit.budget.holding(text or place.reads(""))

    token = doubled(word.written[0])
    if whole := re.fullmatch(r"\$([^{$].*)", word.chars, re.DOTALL):
        text = _variable(whole[1], token, unit) or Text()
        yield from (part.through(token) for part in syntax.words_of(text, unit.budget, c_escapes=False))
    else:
        yield replace(doubled(word).substituted(r"\$\$|\$\{([^}:$]{1,200})\}", value), written=(token,))


def _variable(name: str, place: Text, unit: Unit) -> Text | None:
    if name in unit.env:
        return unit.env[name]
    if name == "HOME" and unit.home:
        return place.reads(unit.home)
    doubtful = unit.variables_unread or name == "HOME" or _FROM_THE_MANAGER.fullmatch(name)
    return Text.unknown(f"${name}", place) if doubtful and name.isidentifier() else None
