"""An engine's environment variables, and the checks of those that a launch sets.

Its variables.toml has these tables:
history     the names that each release added, and with a dash, removed
kinds       how a value is read: as an integer, a number, a switch that knows yes and no, "1" or "true" (word),
            or only "1" (one). A name that releases have read in different ways is in none
refused     the removed names that stop the server, from a release on
redundant   a value of a removed name that asks for what now always holds
successors  the flag or variable that took a name's place
"""

from collections.abc import Iterator
from typing import Any

from gpu_advisor.rules.engine import Case, Checks, Problem
from gpu_advisor.rules.launch import Word
from gpu_advisor.rules.paged import values
from gpu_advisor.rules.paged.flags import Syntax, read_table
from gpu_advisor.rules.paged.history import changed, words_at
from gpu_advisor.rules.paged.server import AnyServer
from gpu_advisor.rules.paged.settings import Settings
from gpu_advisor.rules.proposals import Remedy, flag, remedy, renamed_variable, variable

check: Checks[AnyServer] = Checks()

_ON, _OFF = ("1", "true", "yes", "y", "on"), ("0", "false", "no", "n", "off")
_STOPS_SINCE = {"VLLM_": "0.11.1", "SGLANG_": "1.0"}
"""From then on every variable is converted at start-up, and a bad one stops it."""
_OLD_PREFIX, _OLD_PREFIX_BEFORE = "SGL_", "1.0"
_ELSEWHERE = {"VLLM_RDNA_GDN_LEAPQUANT": "the vllm-rdna fork"}
_SURELY_MEANT = 0.92


def tables(syntax: Syntax) -> dict[str, Any]:
    return read_table(syntax.folder / "variables.toml")


def _own(settings: Settings) -> Iterator[tuple[str, str, Word]]:
    """Each with its name, and that without the prefix."""
    prefixes = (settings.syntax.prefix, _OLD_PREFIX) if settings.syntax.prefix == "SGLANG_" else settings.syntax.prefix
    for name, word in settings.launch.env.items():
        if name.startswith(prefixes):
            yield name, name.partition("_")[2], word


def _is_read(settings: Settings, name: str, bare: str) -> bool | None:
    """None where the tables cannot tell."""
    names = None if settings.version.outside else words_at(tables(settings.syntax)["history"], settings.version)
    if name.startswith(_OLD_PREFIX) and names and settings.version.since(_OLD_PREFIX_BEFORE):
        return False
    return None if names is None else bare in names


def _successor(settings: Settings, name: str, bare: str, word: Word) -> tuple[str, tuple[Remedy, ...]]:
    new = tables(settings.syntax)["successors"].get(bare)
    if name.startswith(_OLD_PREFIX) and _is_read(settings, full := settings.syntax.prefix + bare, bare):
        new = full
    if not new:
        return "unset it", (remedy(variable(name, None)),)
    if not new.startswith("-"):
        return f"use {new}", (remedy(renamed_variable(name, new)),)
    return f"use {new}", (remedy(variable(name, None), flag(new, word.text)),) * (word.known and "." not in new)


def _is_refused(settings: Settings, name: str, bare: str, word: Word) -> bool:
    table = tables(settings.syntax)
    if name.startswith(_OLD_PREFIX):
        return not _is_read(settings, name, bare) and bool(_is_read(settings, settings.syntax.prefix + bare, bare))
    refused = words_at(table["refused"], settings.version) or ()
    return bare in refused and table.get("redundant", {}).get(bare) != word.text and word.known


@check
def variable_refused(case: Case[AnyServer]) -> Iterator[Problem]:
    """The server stops at this variable: it was removed, or its value is not of its type.

    Most of vLLM's switches are read as integers, so `true` stops it. In Kubernetes, a Service named vllm sets
    VLLM_PORT to a URI, which does too. With --fail-on-environ-validation any unknown VLLM_* name is refused.

    Source: vLLM's envs.py and platforms/interface.py, and SGLang's environ.py.
    """
    settings: Settings = case.server.setup.settings
    title = f"{settings.syntax.title} {settings.version.name}"
    for name, bare, word in _own(settings):
        read = _is_read(settings, name, bare)
        if _is_refused(settings, name, bare, word) or (read is False and settings.switch("fail-on-environ-validation")):
            fix, remedies = _successor(settings, name, bare, word)
            yield Problem("error", f"{title} stops if {name} is set", fix, word.span, remedies=remedies)
        elif read and (expected := _expectation(settings, bare, word)):
            stops = settings.version.since(_STOPS_SINCE[settings.syntax.prefix])
            digit = 1 if word.text.lower() in _ON else 0 if word.text.lower() in _OFF else None
            if name == "VLLM_PORT" and "://" in word.text:
                message = "VLLM_PORT is a URI, as Kubernetes sets it for a Service named vllm"
                yield Problem("error", message, "rename the Service, or set enableServiceLinks: false", word.span)
                continue
            yield Problem(
                "error" if stops else "warning",
                f"{name} takes {expected}, not {word.text[:40]!r}",
                "correct it, or unset it" if digit is None else f"write {digit}",
                word.span,
                remedies=(remedy(variable(name, digit), gives_up=f"the setting of {name}" * (digit is None)),),
            )


def _kind(settings: Settings, bare: str) -> Any:
    return next((kind for kind, names in tables(settings.syntax)["kinds"].items() if bare in names.split()), None)


def _expectation(settings: Settings, bare: str, word: Word) -> str | None:
    if not word.known or values.HIDDEN in word.text or (not word.text and settings.syntax.prefix == "SGLANG_"):
        return None
    if (kind := _kind(settings, bare)) == "switch":
        return None if word.text.lower() in (*_ON, *_OFF) else "true or false"
    return values.expectation(kind, word.text, {})


@check
def variable_ignored(case: Case[AnyServer]) -> Iterator[Problem]:
    """The engine does not read this variable, or reads this value as off. At most it logs a warning.

    Neither engine takes its flags from variables, so VLLM_MAX_MODEL_LEN does nothing unless the command passes it on.
    VLLM_PORT is the first of vLLM's internal ports, not the API's.

    Source: vLLM's envs.py, and the names in SGLang's sources, release by release.
    """
    settings: Settings = case.server.setup.settings
    for name, bare, word in _own(settings):
        read = _is_read(settings, name, bare)
        if name == "VLLM_PORT" and word.text.isdecimal() and not settings.word("port"):
            yield Problem("warning", "VLLM_PORT does not set the API's port", f"use --port {word.text}", word.span)
        elif read and word.text.lower() in _ON and not _turns_on(_kind(settings, bare), word.text):
            message, remedies = f"{name}={word.text} is read as off", (remedy(variable(name, 1)),)
            yield Problem("warning", message, "write 1", word.span, remedies=remedies)
        elif read is False and settings.syntax.complete and not _is_refused(settings, name, bare, word):
            yield from _unread(settings, name, bare, word)


def _turns_on(kind: str | None, text: str) -> bool:
    return text == "1" if kind == "one" else text.lower() in ("1", "true") if kind == "word" else True


def _unread(settings: Settings, name: str, bare: str, word: Word) -> Iterator[Problem]:
    table, title, key = tables(settings.syntax), settings.syntax.title, bare.lower().replace("_", "-")
    if settings.switch("fail-on-environ-validation"):
        return
    if why := changed(table["history"], bare, settings.version):
        harmless = table.get("redundant", {}).get(bare) == word.text
        fix, remedies = _successor(settings, name, bare, word) if "removed" in why else ("upgrade, or unset it", ())
        message = f"{title} {settings.version.name} ignores {name}, which {why}"
        yield Problem("note" if harmless else "warning", message, fix, word.span, remedies=remedies)
    elif name in _ELSEWHERE:
        yield Problem("warning", f"only {_ELSEWHERE[name]} reads {name}", "use that, or unset it", word.span)
    elif settings.has(key):
        passed = key in settings.given or key in settings.hidden or (key.startswith("model") and settings.positional)
        if not passed and not settings.is_open:
            yield Problem("warning", f"{title} does not read {name}", f"use --{key}", word.span)
    elif near := values.nearest(bare, words_at(table["history"], settings.version) or (), _SURELY_MEANT):
        full = settings.syntax.prefix + near
        remedies = (remedy(renamed_variable(name, full)),)
        yield Problem("warning", f"{title} has no {name}", f"did you mean {full}?", word.span, remedies=remedies)
    else:
        yield Problem("note", f"{name} is not among {title}'s known variables", "", word.span)
