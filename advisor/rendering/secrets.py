"""Takes a launch's secrets out, and leaves a reference for each."""

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.readers.configs.secrets import REDACTED, Secrets, redacted
from gpu_advisor.rules.engines import engine_named
from gpu_advisor.rules.launch import Launch, Word
from gpu_advisor.writers.service import Secret

_VARIABLES = {("llama.cpp", "API_KEY"): "LLAMA_API_KEY", ("llama.cpp", "HFT"): "HF_TOKEN"}
"""Beside an engine's `key_variable`, and HF_TOKEN, those that it reads in place of a flag, which `ps` would show."""
_KEY_FLAG = "--api-key"
_KEY = re.compile(r"--api[-_]key|\b(LLAMA|VLLM|STRATA)_API_KEY")


def takes_a_key_if_given(text: str, launches: Iterable[Launch]) -> bool:
    """As ${KEY:+--api-key "$KEY"} does: the file speaks of a key, and as it is read, no server has one."""
    for launch in launches:
        settings = (f"{name}={word.text}" for name, word in launch.env.items())
        pairs = (f"{flag} {value}" for flag, value in itertools.pairwise([*launch.words, ""]))
        if any(re.match(rf"({_KEY.pattern})(-file)?[= ]\S", one) for one in (*settings, *pairs)):
            return False
    return bool(_KEY.search(re.sub(r"(?m)(^[ \t]*;|(?<!\S)#).*", "", text)))


def with_key(launch: Launch) -> Launch:
    """An empty one is taken out, since it would beat the variable."""
    texts = launch.words
    empty = {at for at, pair in enumerate(itertools.pairwise(texts)) if _KEY.fullmatch(pair[0]) and not pair[1]}
    argv = (w for at, w in enumerate(launch.argv) if not empty & {at, at - 1} and w.text != f"{_KEY_FLAG}=")
    return replace(launch, argv=(*argv, Word(_KEY_FLAG), Word(REDACTED)))


def referenced(launch: Launch, secrets: Secrets) -> tuple[Launch, tuple[Secret, ...]]:
    safe = redacted(launch)

    def is_secret(word: Word) -> bool:
        return REDACTED in word.text or secrets.masked(word.text) != word.text

    found = {name: Secret(name, name) for name, word in safe.env.items() if is_secret(word)}
    argv, flags = list(safe.argv[:1]), list[tuple[str, int]]()
    follows = False
    for word in safe.argv[1:]:
        if not is_secret(word):
            argv.append(word)
        elif word.text.startswith("--") and "=" in word.text:
            flags.append((word.text.partition("=")[0], 1))
        elif follows:
            flags[-1] = flags[-1][0], flags[-1][1] + 1
        elif argv[-1].text.startswith("-"):
            flags.append((argv.pop().text, 1))
        else:
            raise AdvisorError(f"{secrets.masked(word.text)} holds a secret, and no flag names it: take the secret out")
        follows = is_secret(word)
    for name, lead in (pair for flag, count in flags for pair in _names(launch.engine, flag, count)):
        found[name] = Secret(name, name, lead)
    if (variable := engine_named(launch.engine).key_variable) and "api_key" in safe.options:
        found[variable] = Secret(variable, variable)
    env = {name: word for name, word in safe.env.items() if name not in found}
    options = {name: word for name, word in safe.options.items() if not is_secret(word)}
    return replace(launch, argv=tuple(argv), env=env, options=options), tuple(found.values())


def _names(engine: str, flag: str, count: int) -> Iterator[tuple[str, str | None]]:
    """For each of a flag's values, its variable and what stands before it on the command line."""
    name = re.sub(r"\W", "_", flag.lstrip("-")).upper()
    own = {"API_KEY": engine_named(engine).key_variable, "HF_TOKEN": name}.get(name) or _VARIABLES.get((engine, name))
    if own and count == 1:
        yield own, None
    else:
        yield from ((f"{name}_{number + 1}", "") if number else (name, flag) for number in range(count))
