"""Checks the tables of vLLM or SGLang against an installed release's own parser.

    python scripts/check_paged_engines.py vllm /path/to/its/venv/bin/python

It lists each flag, type, vocabulary and variable in which they differ. Then it gives both sides the same seeded
commands, good and bad, and lists those that one accepts and the other refuses. It needs no GPU and no model.
"""

import argparse
import json
import random
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gpu_advisor.rules.launch import Build, Launch
from gpu_advisor.rules.paged import variables
from gpu_advisor.rules.paged.flags import Flag, vocabulary
from gpu_advisor.rules.paged.history import words_at
from gpu_advisor.rules.paged.settings import Settings
from gpu_advisor.rules.sglang import resolve as sglang
from gpu_advisor.rules.vllm import resolve as vllm

Described = dict[str, Any]

_ENGINES = {
    "vllm": (vllm.settings_of, ["vllm", "serve"], ["m"]),
    "sglang": (sglang.settings_of, ["python", "-m", "sglang.launch_server"], ["--model-path", "m"]),
}
"""How we read it, the program whose parser is asked, and the words that name a model."""
_COUNTS = {0: None, "?": "maybe", "+": "list", "*": "any"}
_OWN_CHECKS = ("dtype", "kv-cache-dtype", "mm-processor-device")
"""Their choices depend on the card."""
_NOT_DRAWN = ("--help", "--config", "--lora-modules", "--lora-paths", *(f"--{key}" for key in _OWN_CHECKS))
"""These exit, read a file, or have a grammar of their own."""
_TOLERATED = 0.01
"""The tables do not look inside the values of a JSON object, nor into a type that one flag has to itself."""
_GOOD = {"integer": ["1", "8", "4096"], "number": ["0.5", "1"], "size": ["4096", "32k", "1.5k"], "text": ["abc"]}
_BAD = ["abc", "1.5", "32K", "32Ki", "1.5K", "8GiB", "", "None", "true", "-1", "90%", "{a:1}", "a=2"]


def ask(python: str, engine: str, commands: list[list[str]] | None = None) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        out, given = Path(folder, "answer.json"), Path(folder, "commands.json")
        given.write_text(json.dumps(commands), "utf-8")
        asking = [python, Path(__file__).with_name("paged_parser.py"), engine, out, *[given] * bool(commands)]
        subprocess.run(asking, check=True)  # type: ignore[arg-type]
        return json.loads(out.read_text("utf-8"))


def read(engine: str, version: str, words: list[str]) -> Settings:
    settings_of, program, _ = _ENGINES[engine]
    return settings_of(Launch.of(engine, [*program, *words], {}, Build(version=version)))


def table_differences(ours: Settings, real: Described) -> Iterator[str]:
    theirs = {name: flag for flag in real["flags"] for name in flag["spellings"]}
    known = {name: found.flag for name, found in ours.known.items() if not found.flag.only_serve}
    yield from (f"the table lacks {name}" for name in theirs.keys() - known.keys())
    yield from (f"the parser lacks {name}" for name in known.keys() - theirs.keys())
    for row in {flag.key: flag for flag in known.values() if f"--{flag.key}" in theirs}.values():
        yield from (f"--{row.key}: {each}" for each in _flag_differences(ours, row, theirs[f"--{row.key}"], real))
    names = words_at(variables.tables(ours.syntax)["history"], ours.version) or frozenset()
    yield from (f"the table lacks {name}" for name in real["variables"] if name.partition("_")[2] not in names)


def _flag_differences(ours: Settings, row: Flag, flag: Described, real: Described) -> Iterator[str]:
    if flag["refused"] == ours.has(row.key):
        yield "the parser only refuses it" if flag["refused"] else "the parser still takes it"
    if flag["refused"]:
        return
    if row.takes != (takes := _COUNTS.get(flag["count"], flag["type"])):
        yield f"it takes {takes}, not {row.takes}"
    if row.key not in _OWN_CHECKS:
        words = {*flag["choices"], *flag["keys"], *real["names"].get(row.key, ()), *real["keys"].get(row.key, ())}
        listed = words_at(vocabulary(ours.syntax, row), ours.version) or frozenset()
        yield from (f"the table lacks {word}" for word in words - listed)
        yield from (f"the parser lacks {word}" for word in listed - words)


def _use(rng: random.Random, flag: Described) -> list[str]:
    """As the parser's own description says that it may be written."""
    name = rng.choice(flag["spellings"])
    good = flag["choices"] or _GOOD.get(flag["type"], ["{}"])
    return [name, *rng.choices(good, k=0 if flag["count"] == 0 else rng.randint(1, 2) if flag["count"] == "+" else 1)]


def _mutated(rng: random.Random, flag: Described) -> list[str]:
    name, *values = _use(rng, flag)
    cut = rng.randrange(min(3, len(name) - 1), len(name))
    forms = [
        [name[: cut + 1], *values],
        [name[:cut] + name[cut + 1 :] + "x", *values],
        [name[:2] + name[2:].replace("-", "_"), *values],
        [name[1:] if name.startswith("--") else f"-{name}", *values],
        [f"--no-{name[2:]}", *values],
        [f"{name}={(values or ['true'])[0]}"],
        [name],
        [name, *values, "extra"],
        [name, rng.choice(_BAD)],
        [name, rng.choice(_BAD)],
        [f"{name}.no_such_key", "1"],
    ]
    return rng.choice(forms)


def commands(engine: str, real: Described, count: int, seed: int) -> list[list[str]]:
    """Each has one to four flags, and in two of three, one of them is written in another way, right or wrong."""
    rng, model = random.Random(seed), _ENGINES[engine][2]
    drawn = [flag for flag in real["flags"] if not set(flag["spellings"]) & set(_NOT_DRAWN)]
    found = []
    for _ in range(count):
        first, *others = rng.sample(drawn, rng.randint(1, 4))
        uses = [(_mutated if rng.random() < 2 / 3 else _use)(rng, first), *(_use(rng, flag) for flag in others)]
        rng.shuffle(uses)
        uses.insert(0 if rng.random() < 0.9 else len(uses), model)
        found.append([word for use in uses for word in use])
    return found


def our_refusal(settings: Settings) -> str | None:
    unknown = (f"unknown {word.text or 'word'}" for word in settings.unknown_flags)
    return next(unknown, None) or next((each.message for each in (*settings.faults, *settings.valued_switches)), None)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("engine", choices=_ENGINES)
    parser.add_argument("python", help="an interpreter that can import the engine")
    parser.add_argument("--commands", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    real = ask(options.python, options.engine)
    differences = sorted(table_differences(read(options.engine, real["version"], []), real))
    print(*differences, f"{len(real['flags'])} flags of {real['version']}: {len(differences)} differences", sep="\n")

    drawn = commands(options.engine, real, options.commands, options.seed)
    verdicts, disagreements = ask(options.python, options.engine, drawn), 0
    for words, theirs in zip(drawn, verdicts, strict=True):
        if bool(ours := our_refusal(read(options.engine, real["version"], words))) != bool(theirs):
            disagreements += 1
            print(f"{shlex.join(words)}\n    {f'only we refuse: {ours}' if ours else f'only it refuses: {theirs}'}")
    refused = sum(map(bool, verdicts))
    print(f"{len(drawn) - disagreements} of {len(drawn)} commands agree; the parser refuses {refused}")
    return int(bool(differences) or disagreements > _TOLERATED * len(drawn))


if __name__ == "__main__":
    sys.exit(main())
