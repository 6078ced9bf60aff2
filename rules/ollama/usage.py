"""What is wrong with the words that Ollama is given, whatever the model and the card."""

import re
from collections.abc import Iterator

from gpu_advisor.rules import wording
from gpu_advisor.rules.engine import Case, Checks, Problem
from gpu_advisor.rules.launch import Word
from gpu_advisor.rules.llama_cpp.values import meant_integer
from gpu_advisor.rules.ollama.resolve import Server
from gpu_advisor.rules.ollama.settings import (
    DROPPED_PARAMETERS,
    FORMS,
    PARAMETERS,
    RUN_FLAGS,
    VARIABLES,
    Known,
    names_in,
    run_words,
)
from gpu_advisor.rules.proposals import Remedy, dropped, parameter, remedy, renamed, renamed_variable, variable
from gpu_advisor.rules.versions import Version

check: Checks[Server] = Checks()

_CONTEXT, _SLOTS, _CACHE, _FLASH = _SERVER_ONLY = tuple(
    f"OLLAMA_{name}" for name in ("CONTEXT_LENGTH", "NUM_PARALLEL", "KV_CACHE_TYPE", "FLASH_ATTENTION")
)
_SIZING = (
    *_SERVER_ONLY,
    "OLLAMA_SCHED_SPREAD",
    "OLLAMA_VULKAN",
    "OLLAMA_IGPU_ENABLE",
    "num_ctx",
    "num_gpu",
    "num_batch",
)
_HABITS = {
    **dict.fromkeys(("num_ctx", "ctx_size", "context_size", "context", "max_context", "context_length"), _CONTEXT),
    **dict.fromkeys(("parallel", "num_parallel"), _SLOTS),
    **dict.fromkeys(("kv_cache_type", "cache_type_k", "cache_type_v", "kv_cache"), _CACHE),
    **dict.fromkeys(("flash_attention", "flash_attn"), _FLASH),
    "host": "OLLAMA_HOST",
}
"""The variable that is meant by a name, where that is tried as a flag, a variable or a parameter."""
_WANTED = {
    "digits": "plain digits",
    "integer": "a whole number",
    "float": "a number",
    "boolean": "true or false",
    "duration": "seconds, or a time such as 30m or 24h",
}


def _bare(name: str) -> str:
    return name.partition("=")[0].lower().replace("-", "_").lstrip("_").removeprefix("ollama_")


def _of_other_releases(name: str, known: Known, version: Version) -> str:
    if known.since and not version.since(known.since):
        return f"Ollama {version.name} has no {name} yet: it came in {known.since}"
    return f"{name} was removed in Ollama {known.before}"


@check
def unknown_flag(case: Case[Server]) -> Iterator[Problem]:
    """`ollama serve` takes no flags, and `ollama run` none that size a model: both stop with `unknown flag`.

    The server is set up by variables, and each model by its parameters.

    Source: Ollama's cmd/cmd.go.
    """
    launch, known = case.launch, names_in(RUN_FLAGS, case.version)
    if launch.program == "ollama run":
        wrong = [word for word in run_words(launch)[0] if word.text.partition("=")[0] not in known]
    else:
        wrong, known = [word for word in launch.arguments if word.known and word.text.startswith("-")], set()
        wrong = wrong or [word for word in launch.arguments[:1] if word.known]
    for word in wrong:
        name = word.text.partition("=")[0]
        message, fix, remedies = f"`{launch.program}` does not take {name}", "leave it out", list[Remedy]()
        if known and name in RUN_FLAGS:
            message = _of_other_releases(name, RUN_FLAGS[name], case.version)
        elif meant := _HABITS.get(_bare(name), "OLLAMA_HOST" if name == "--port" else None):
            fix = f"set {meant} for the server"
            if not known and name != "--port" and (value := _value_of(word, launch.arguments)):
                remedies = [remedy(dropped(word), variable(meant, value))]
        elif near := wording.nearest(name, known):
            fix, remedies = f"did you mean {near}?", [remedy(renamed(word, near))]
        remedies.append(wording.without(word, name))
        yield Problem("error", message, fix, word.span, remedies=tuple(remedies))


def _value_of(flag: Word, words: tuple[Word, ...]) -> str | None:
    following = [word.text for word in words[words.index(flag) + 1 :][:1] if word.known and word.text[:1] != "-"]
    return flag.text.partition("=")[2] or next(iter(following), None)


@check
def unknown_parameter(case: Case[Server]) -> Iterator[Problem]:
    """`ollama create` stops at a PARAMETER that it does not know, with `unknown parameter`.

    The cache type, flash attention and the slots are the server's, and no Modelfile can set them.

    Source: FormatParams in Ollama's api/types.go.
    """
    known = names_in(PARAMETERS, case.version)
    for name, word in case.launch.options.items():
        if name in known or name in DROPPED_PARAMETERS or not word.span:  # a stored one is already in the model
            continue
        meant, unsure = _HABITS.get(_bare(name)), bool(case.version.outside)
        near = "num_ctx" if meant == _CONTEXT else wording.nearest(name, known, 0.75)
        message, fix = f"Ollama has no parameter {name}", "leave it out"
        remedies = [remedy(parameter(name, None), gives_up=f"whatever {name} was meant to do")]
        if name in PARAMETERS:
            message = _of_other_releases(name, PARAMETERS[name], case.version)
        elif meant and meant != _CONTEXT:
            fix = f"set {meant} for the server instead"
        elif near:
            fix = f"did you mean {near}?"
            remedies[:0] = [remedy(parameter(name, None), parameter(near, word.text))]
        yield Problem("warning" if unsure else "error", message, fix, word.span, unsure, tuple(remedies))


@check
def invalid_value(case: Case[Server]) -> Iterator[Problem]:
    """`ollama create` stops at a PARAMETER whose value is not of its type, so 32k is no number.

    Source: `invalid int value` in Ollama's api/types.go.
    """
    for name in sorted(names_in(PARAMETERS, case.version) & case.launch.options.keys()):
        word, takes = case.launch.options[name], PARAMETERS[name].takes
        if word.known and takes in FORMS and not re.fullmatch(FORMS[takes], word.text):
            meant = meant_integer(word.text) if takes == "integer" else None
            fix = "correct the value" if meant is None else f"write {meant}"
            mended = remedy(parameter(name, meant), gives_up=f"what {name} was meant to do" * (meant is None))
            yield Problem(
                "error", f"{name} takes {_WANTED[takes]}, not {word.text!r}", fix, word.span, remedies=(mended,)
            )


@check
def ignored_parameter(case: Case[Server]) -> Iterator[Problem]:
    """Ollama still takes some old parameters in a Modelfile, and drops them.

    Source: deprecatedParameters in Ollama's parser/parser.go.
    """
    for name, word in case.launch.options.items():
        if name in DROPPED_PARAMETERS and name not in names_in(PARAMETERS, case.version) and word.span:
            without = remedy(parameter(name, None))
            yield Problem(
                "warning", f"Ollama {case.version.name} drops {name}", "leave it out", word.span, remedies=(without,)
            )


@check
def variable_ignored(case: Case[Server]) -> Iterator[Problem]:
    """Ollama passes over a variable that it does not know, and uses its default for a value that it cannot read.

    The variables belong to the server. Before `ollama run` they do nothing.

    Source: Ollama's envconfig/config.go.
    """
    version, known, is_client = case.version, names_in(VARIABLES, case.version), case.launch.program == "ollama run"
    for name, word in case.launch.env.items():
        text, takes = case.server.settings.text(name), VARIABLES.get(name, Known()).takes
        fix, change, unsure = "leave it out", variable(name, None), False
        if name.startswith("LLAMA_ARG_") and word.span and case.server.behaviour.own_runner:
            message = f"Ollama {version.name} starts no llama-server, so it ignores {name}"
        elif not name.startswith("OLLAMA_"):
            continue
        elif name not in VARIABLES:
            message, unsure = f"Ollama has no variable {name}", bool(version.outside)
            near = wording.nearest(_bare(name), (one.removeprefix("OLLAMA_") for one in known))
            if _bare(name) in PARAMETERS and _bare(name) not in _HABITS:
                fix = f"give the model the parameter {_bare(name)}"
            elif meant := _HABITS.get(_bare(name)) or (near and f"OLLAMA_{near}"):
                fix = f"did you mean {meant}?"
                change = change if meant in case.launch.env else renamed_variable(name, meant)
        elif name not in known:
            message = _of_other_releases(name, VARIABLES[name], version)
        elif text and takes in FORMS and not re.fullmatch(FORMS[takes], text):
            number = meant_integer(text) if takes == "digits" else None
            message, change = f"{name}={word.text} is ignored", variable(name, number)
            fix = f"write {_WANTED[takes] if number is None else number}"
        elif is_client and word.span and name in _SERVER_ONLY:
            message = f"`ollama run` ignores {name}: the figures here hold only if the server has it"
            yield Problem("warning", message, "set it for `ollama serve`, or in its service", word.span)
            continue
        elif name == "OLLAMA_API_KEY" and word.span and not is_client:
            yield Problem(
                "note", f"the server does not ask its clients for {name}", "put a proxy in front of it", word.span
            )
            continue
        else:
            continue
        yield Problem("warning", message, fix, word.span, unsure, (remedy(change),))


@check
def switch_read_as_on(case: Case[Server]) -> Iterator[Problem]:
    """Ollama reads any value that is not 0, f or false as on, so `off` and `no` turn a setting on.

    Source: BoolWithDefault in Ollama's envconfig/config.go.
    """
    settings = case.server.settings
    for name in (name for name, known in VARIABLES.items() if known.takes == "switch"):
        if (text := settings.text(name)).lower() in ("off", "no", "n", "none", "disabled"):
            off = remedy(variable(name, 0))
            yield Problem(
                "warning", f"{name}={text} turns it on", f"use {name}=0", settings.span(name), remedies=(off,)
            )


@check
def unknown_value(case: Case[Server]) -> Iterator[Problem]:
    """Only running the file would tell the value of one of Ollama's settings, so its default stands in for it.

    Source: the user's own file. Nothing in it is ever run.
    """
    for name, word in (*case.launch.env.items(), *case.launch.options.items()):
        if name in _SIZING and not word.known:
            message = f"{name} is {word.text}, so its default stands in"
            yield Problem("warning", message, "write the value itself", word.span, uncertain=True)
