"""Checks the tables of llama.cpp, Ollama and Strata against the engine's own source or --help.

    python scripts/check_gguf_engines.py llama.cpp b9222 /opt/llama.cpp/bin
    python scripts/check_gguf_engines.py llama.cpp 2026-10-01 ~/src/llama.cpp
    python scripts/check_gguf_engines.py ollama 0.24 /usr/local/bin
    python scripts/check_gguf_engines.py strata 2026-11-28 ~/src/PolyStrata

The folder holds the engine's source, or else its programs, which are run with --help. Each difference is one line, and
any makes the exit status 1.
"""

import argparse
import re
import subprocess
import sys
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from gpu_advisor.rules.engines import engine_named
from gpu_advisor.rules.llama_cpp import flags as llama
from gpu_advisor.rules.ollama import settings as ollama
from gpu_advisor.rules.strata import settings as strata
from gpu_advisor.rules.versions import Version

_EXAMPLES = {llama.SERVER: "SERVER", llama.CLI: "CLI|MAIN", llama.COMPLETION: "COMPLETION"}
_SPELLINGS = r"^\s*(?://[^\n]*\s*)*(\{[^}]*\},\s*(?://[^\n]*\s*)?(?:\{[^}]*\})?)"
_BUILD_OPTIONS = {"--rpc", "-rpc"}
"""The help of a build without that back end leaves them out."""


class Entry(NamedTuple):
    """One flag, as the engine has it."""

    names: list[str]
    takes_value: bool
    variable: str | None = None


def _help(*command: str | Path) -> str:
    done = subprocess.run([*command, "--help"], capture_output=True, text=True, errors="replace", timeout=60)
    return done.stdout + done.stderr


def _group(pattern: str, text: str) -> str | None:
    return found[1] if (found := re.search(pattern, text, re.DOTALL)) else None


def llama_help(text: str, program: str) -> Iterator[Entry]:
    text = text.replace("--override-tensors ", "--override-tensor ")  # a slip in llama-bench's help of June 2025
    indent = "  " if program == llama.BENCH else ""
    for entry in re.split(rf"\n{indent}(?=--?\w)", text)[1:]:
        head = re.match(r"((?:--?\w[\w.-]*(?:,? +(?=-))?)+)( \S)?", entry)
        if head and "been removed" not in entry:
            yield Entry(re.findall(r"-[\w.-]+", head[1]), bool(head[2]), _group(r"env: (\w+)", entry))


def llama_source(folder: Path, program: str) -> Iterator[Entry]:
    if program == llama.BENCH:
        source = next(folder.glob("*/llama-bench/llama-bench.cpp")).read_text("utf-8")
        yield from _branches(source, "arg", r"\+\+i >= argc")
        return
    source, example = (folder / "common/arg.cpp").read_text("utf-8"), rf"_({_EXAMPLES[program]})\b"
    source = source.replace("(mmproj_examples)", f"({_group(r'mmproj_examples = (.*?);', source)})")
    for entry in source.split("add_opt(common_arg(")[1:]:
        entry = _group(r"^(.*?\n {4,8}\)[^\n]*;)", entry) or entry  # up to the end of its statement
        names = re.findall(r'"(-[^"]+)"', _group(_SPELLINGS, entry) or "")
        wanted = re.search(f"{example}|_COMMON", _group(r"set_examples\((.*?)\)", entry) or "_COMMON")
        excluded = re.search(example, _group(r"set_excludes\((.*?)\)", entry) or "")
        if names and wanted and not excluded and not re.search(r"arg_removed\(|been removed", entry):
            parameters = _group(r"\]\(common_params ?&[^,)]*([^)]*)\)", entry) or ""
            yield Entry(names, bool(re.search("string|int", parameters)), _group(r'set_env\("(\w+)"', entry))


def _branches(source: str, argument: str, next_word: str) -> Iterator[Entry]:
    """Of a parser that is a chain of comparisons."""
    name = rf'\b{argument} == "(-[\w-]+)"'
    parts = re.split(rf"((?:{name.replace('(-', '(?:-')}(?: \|\| )?)+)", source)
    for condition, body in zip(parts[1::2], parts[2::2], strict=True):
        yield Entry(re.findall(name, condition), bool(re.search(next_word, body.split("\n        }\n    }")[0])))


def _differences(what: str, ours: Collection[str], theirs: Collection[str]) -> Iterator[str]:
    yield from (f"{what}: the tables lack {name}" for name in sorted({*theirs} - {*ours}))
    yield from (f"{what}: the engine lacks {name}" for name in sorted({*ours} - {*theirs}))


def check_llama(folder: Path, version: Version) -> Iterator[str]:
    from_source = (folder / "common/arg.cpp").exists()
    for program in llama.PROGRAMS:
        if llama.is_shipped(program, version) is False:
            continue
        entries = list(llama_source(folder, program) if from_source else llama_help(_help(folder / program), program))
        theirs = {name: entry for entry in entries for name in entry.names}
        variables = {entry.variable for entry in entries if entry.variable}
        for table, found in ((llama.flags(program), theirs.keys()), (llama.by_variable(program), variables)):
            exists = {name: flag.exists(name, version) for name, flag in table.items()}
            sure = {name for name in exists if exists[name] and (from_source or not _needs_option(table[name]))}
            ours = sure | {name for name in found if exists.get(name, False) is not False}
            yield from _differences(program, ours, found)
        for name, flag in llama.flags(program).items():
            if name in theirs and theirs[name].takes_value == flag.is_switch(version):
                yield f"{program}: {name} takes {'a' if theirs[name].takes_value else 'no'} value"


def _needs_option(flag: llama.Flag) -> bool:
    return bool(_BUILD_OPTIONS & {*flag.names})


def check_ollama(folder: Path, version: Version) -> Iterator[str]:
    """Its help lists only some variables, so one that the help lacks is no difference."""
    variables, run_flags = ollama.names_in(ollama.VARIABLES, version), ollama.names_in(ollama.RUN_FLAGS, version)
    if (folder / "envconfig").is_dir():
        config, command, types = ((folder / path).read_text("utf-8") for path in _OLLAMA_SOURCES)
        listed = re.findall(r'"(OLLAMA_\w+)"', config)
        flags = [f"--{name}" for name in re.findall(r'runCmd\.Flags\(\)\.(?:String|Bool|Int)\("([\w-]+)"', command)]
        options = re.findall(r'json:"(\w+)', _group(r"type Options struct(.*?)type EmbedRequest", types) or "")
        yield from _differences("parameters", ollama.names_in(ollama.PARAMETERS, version), options)
    else:
        listed = re.findall(r"OLLAMA_\w+", _help(folder / "ollama", "serve"))
        flags = re.findall(r"^ +(?:-\w, )?(--[\w-]+)", _help(folder / "ollama", "run"), re.MULTILINE)
    yield from _differences("ollama serve", variables & {*listed}, listed)
    yield from _differences("ollama run", run_flags & {*flags}, flags)


_OLLAMA_SOURCES = ("envconfig/config.go", "cmd/cmd.go", "api/types.go")


def check_strata(folder: Path, _: Version) -> Iterator[str]:
    """Its help is prose, so this needs the source. The options of its Metal build are left out."""
    source = re.sub(r"#if defined\(STRATA_GPU_METAL\).*?#endif", "", _main(folder), flags=re.DOTALL)
    entries = list(_branches(source, "a", r"val\(\)"))
    theirs = {name: entry.takes_value for entry in entries for name in entry.names}
    yield from _differences("strata-poly, with a value", strata.VALUED, [name for name in theirs if theirs[name]])
    yield from _differences("strata-poly, switches", strata.SWITCHES, [name for name in theirs if not theirs[name]])


def _main(folder: Path) -> str:
    """Without the comparisons inside the last branch, which only tell its flags apart."""
    source = (folder / "src/poly/main.cpp").read_text("utf-8").partition("int main(")[2]
    return re.sub(r'a == "[\w-]+" \?', "", source)


CHECKS: dict[str, Callable[[Path, Version], Iterator[str]]] = {
    "llama.cpp": check_llama,
    "ollama": check_ollama,
    "strata": check_strata,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("engine", choices=CHECKS)
    parser.add_argument("version", help="a release, a build or a date")
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    version = engine_named(arguments.engine).releases.find(arguments.version)
    try:
        differences = list(CHECKS[arguments.engine](arguments.folder, version))
    except OSError as error:
        parser.error(f"{arguments.folder} holds neither the source nor the programs: {error}")
    print("\n".join(differences) or f"the tables agree with {arguments.engine} {arguments.version}")
    return bool(differences)


if __name__ == "__main__":
    sys.exit(main())
