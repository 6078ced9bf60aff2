"""NAME=VALUE in all its forms, and the commands that declare variables."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace

from gpu_advisor.readers.configs import slips
from gpu_advisor.readers.configs.processes.process import assigned
from gpu_advisor.readers.configs.shell.flow import Flow
from gpu_advisor.readers.configs.shell.reading import Reading
from gpu_advisor.readers.configs.shell.state import Variable, array
from gpu_advisor.readers.configs.shell.tokens import ASSIGNMENT, Token
from gpu_advisor.readers.configs.shell.words import Literal, Parts
from gpu_advisor.readers.configs.text import Text

DECLARATIONS = ("export", "declare", "typeset", "local", "readonly")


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


def without_spaces(tokens: list[Token], reading: Reading) -> list[Token]:
    """For NAME = VALUE, where the script goes on to read NAME."""
    at = int(len(tokens) > 2 and tokens[0].text.chars in DECLARATIONS)
    if len(tokens) - at not in (2, 3) or not tokens[at + 1].text.chars.startswith("="):
        return tokens
    name, equals, *value = pieces = tokens[at:]
    if bool(value) != (equals.text.chars == "=") or not reading.reads(name.text.chars):
        return tokens
    around = Text.joined([name.text[-1:], equals.text[:1], *(token.text[:1] for token in value)])
    message, fix = f"the space makes {name.text.chars} a command, so nothing is set", "leave no space around the ="
    reading.findings.append(
        slips.slip("space-in-assignment", "error", equals.text[:1], message, fix, (around, around.chars))
    )
    parts = tuple(part for token in pieces for part in token.parts)
    return [*tokens[:at], Token("word", Text.joined(token.text for token in pieces), parts)]
