"""Tells whether some words start an engine, even where its path is only known to a running script."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import replace

from gpu_advisor.readers.configs.processes.process import place_of, program_name
from gpu_advisor.readers.configs.text import UNKNOWN, Text
from gpu_advisor.rules.engines import ENGINES, engine_named, program_of
from gpu_advisor.rules.launch import Launch

_NAMES = dict.fromkeys(program.split()[0] for listing in ENGINES.values() for program in listing.programs)
_ONLY_PRINTS = {"-h", "--help", "--usage", "--version", "--list-devices", "--cache-list", "--completion-bash"}
_FORKS = re.compile(r"(?<![a-z])(ik[_-]?llama|beellama|buun|turboquant)[^/\\]*[/\\]", re.IGNORECASE)
"""Of llama.cpp. They have its programs, with flags and cache types of their own."""
_LLAMA_FLAGS = {"-ngl", "--n-gpu-layers", "--gpu-layers", "--ctx-size"}


def may_be(word: Text, name: str) -> bool:
    """By its last part, or else by how that is written: $LLAMA_SERVER, $(which vllm)."""
    if UNKNOWN not in (last := program_name(word)):
        return last == name
    written = " ".join(run.expression + " " + run.hint for run in word.runs).lower().replace("_", "-")
    return bool(re.search(rf"(?<![a-z]){re.escape(name)}(?![a-z])", written))


def is_a_forks(program: Text) -> bool:
    """By the folder that it was built in."""
    return bool(_FORKS.search(program.shown[-400:]))


def started_by(words: Sequence[Text]) -> tuple[Text, ...] | None:
    """The engine's command, if they are one."""
    first, *rest = words
    if UNKNOWN in program_name(first):
        return next(filter(None, (started_by([_named(first, name), *rest]) for name in _guesses(first, rest))), None)
    if not first.known:
        first = _named(first, program_name(first))
    if re.fullmatch(r"python[0-9.]*|py", program_name(first)):
        rest = list(itertools.dropwhile(lambda word: re.fullmatch(r"-[uOBEIsPq]+", word.chars), rest))
        if rest and rest[0].chars == "-c":
            return _written_for_strata(rest[1:])
        if rest and program_name(rest[0]) in _NAMES.keys() - {"python"}:  # python venv/bin/vllm serve
            first, *rest = rest
    program = program_of([word.chars[-256:] for word in (first, *rest[:3])])
    asks = {word.chars for word in rest[len((program or "").split()) - 1 :]}
    return (first, *rest) if program and not (asks and asks <= _ONLY_PRINTS) else None


def _guesses(program: Text, arguments: Sequence[Text]) -> list[str]:
    given = {word.chars for word in arguments}
    takes_gguf = given & _LLAMA_FLAGS or any(word.endswith(".gguf") for word in given)
    serves = ("--port" in given or may_be(program, "server")) and arguments and arguments[0].chars.startswith("-")
    return [
        *(name for name in _NAMES if may_be(program, name)),
        "python",
        *["llama-server"] * bool(takes_gguf and serves),
    ]


def loses_a_model(cut: Sequence[Launch], whole: Sequence[Launch]) -> bool:
    """Whether commands that are cut short serve anything else than they would whole."""

    def model(launch: Launch) -> str | None:
        as_written = tuple(word._replace(known=True) for word in launch.argv)
        return engine_named(launch.engine).model_of(replace(launch, argv=as_written))

    return [*map(model, cut)] != [*map(model, whole)]


def _named(word: Text, name: str) -> Text:
    return place_of(word).reads(name).through(place_of(word))


def _written_for_strata(words: Sequence[Text]) -> tuple[Text, ...] | None:
    """Strata's server takes the engine's command from JSON, which a line of Python may write. It adds --serve."""
    if not words or '"exe"' not in words[0].chars:
        return None
    at = next((index for index, word in enumerate(words) if index and may_be(word, "strata-poly")), None)
    return None if at is None else started_by([words[at], Text.plain("--serve"), *words[at + 1 :]])
