"""What is wrong with the words of a llama.cpp command, whatever the model and the card."""

import itertools
import re
from collections.abc import Iterator

from gpu_advisor.probes import lookalikes
from gpu_advisor.rules import wording
from gpu_advisor.rules.assessment import Severity
from gpu_advisor.rules.engine import Case, Checks, Problem
from gpu_advisor.rules.launch import Launch, Word
from gpu_advisor.rules.llama_cpp.flags import (
    BENCH,
    COMPLETION,
    PROGRAMS,
    SERVER,
    Flag,
    by_key,
    by_variable,
    flags,
    is_shipped,
    program_named,
    spelling,
)
from gpu_advisor.rules.llama_cpp.server import MOST_SLOTS, Server
from gpu_advisor.rules.llama_cpp.settings import OFF, ON, Fault, Setting, Settings
from gpu_advisor.rules.llama_cpp.values import leading_integer, meant_integer
from gpu_advisor.rules.llama_cpp.versions import RELEASES
from gpu_advisor.rules.proposals import Remedy, detached, dropped, flag, remedy, renamed, renamed_variable, variable

check: Checks[Server] = Checks()

Advice = tuple[str, str, tuple[Remedy, ...]]
"""What is wrong, the fix in words, and the same for --fix."""

_CLOSE = 0.8
"""How alike two names must be for --fix to take one for the other."""
_REMOTE = 0.6
"""And for a message to mention it."""
_DASHES = f"-{lookalikes.HYPHENS}{lookalikes.DASHES}"
_HABITS = {
    **dict.fromkeys(("max-model-len", "context-length", "num-ctx", "n-ctx", "context-size", "ctx"), "ctx-size"),
    **dict.fromkeys(("max-num-seqs", "num-parallel", "n-parallel"), "parallel"),
    **dict.fromkeys(("flash-attention", "flash"), "flash-attn"),
    **dict.fromkeys(("num-gpu", "num-gpu-layers"), "gpu-layers"),
    "n-batch": "batch-size",
    "n-ubatch": "ubatch-size",
    "n-threads": "threads",
    "served-model-name": "alias",
    "model-path": "model",
}
"""What other engines and llama.cpp's own library call its settings."""
_SYNONYMS = {"yes": "on", "y": "on", "enable": "on", "no": "off", "n": "off", "disable": "off", "mtp": "draft-mtp"}
_ACCUMULATES = re.compile(
    r".*override-(tensor|kv)|lora.*|control-vector(-scaled)?|.*cpu-moe|n-cpu-ffn|spec-type|spec-draft-replace|api-key.*"
    r"|logit-bias|reverse-prompt|dry-sequence-breaker|alias|tags|image|chat-template-kwargs|rpc|ple|.*cpu-(mask|range).*"
)
_ON_IF_SET = ("GGML_CUDA_ENABLE_UNIFIED_MEMORY", "GGML_CUDA_NO_PINNED", "GGML_CUDA_DISABLE_GRAPHS", "GGML_CUDA_P2P")


@check
def program_too_new(case: Case[Server]) -> Iterator[Problem]:
    """The build has no such program.

    llama-completion took over the old llama-cli in December 2025, and `llama` with its subcommands came in May 2026.

    Source: llama.cpp's tools/completion and app/llama.cpp.
    """
    command = case.launch.program
    if not (shipped := is_shipped(command, case.version)):
        other = "llama-cli" if command in PROGRAMS else program_named(command)
        message = f"llama.cpp {case.version.name} {'may have' if shipped is None else 'has'} no `{command}` yet"
        unsure = shipped is None
        yield Problem("warning" if unsure else "error", message, f"run {other}", case.launch.argv[0].span, unsure)


@check
def unknown_flag(case: Case[Server]) -> Iterator[Problem]:
    """llama.cpp's programs stop at a flag that they do not know, with `invalid argument`.

    It may be misspelt, belong to another of the programs, have been removed, or have come after this build. They do not
    take `--flag=value`, and they drop old flags without a period of grace.

    Source: llama.cpp's common/arg.cpp, and tools/llama-bench/llama-bench.cpp.
    """
    settings = case.server.settings
    for word in settings.unknown_flags:
        message, fix, remedies = _unknown(word, settings, case.launch.arguments)
        yield Problem("error", message, fix, word.span, remedies=remedies)
    for word in settings.doubted_flags:
        message = f"{word.text} came or went at about {case.version.name}"
        yield Problem("warning", message, f"see {settings.program} --help", word.span, uncertain=True)


def _unknown(word: Word, settings: Settings, arguments: tuple[Word, ...]) -> Advice:
    program, version = settings.program, settings.version
    written = word.text.partition("=")[0]
    name = written.replace("_", "-") if written.startswith("--") else written
    if (known := by_variable(program).get(name)) and word not in arguments:
        return _variable_of_other_builds(f"{program} {version.name} refuses {name}", name, known, settings)
    if known := flags(program).get(name):
        if known.exists(name, version) is False:
            return _of_other_builds(word, name, known, settings, arguments)
        if known.is_switch(version):
            return _valued_switch(name, word, word.text.partition("=")[2], known, settings)
        return f"{program} does not take {name}=VALUE", "put a space in place of the =", (remedy(detached(word)),)
    if not name.startswith(tuple(_DASHES)):
        return _stray(word, settings, arguments)

    drop = wording.without(word, name)
    near, close = _nearest(name, settings)
    if owners := [other for other in PROGRAMS if name in flags(other) and flags(other)[name].exists(name, version)]:
        return f"{name} is a flag of {owners[0]}, not of {program}", f"leave it out, or run {owners[0]}", (drop,)
    if version.outside and version.day >= RELEASES.newest.day:
        fix = f"did you mean {near}?" if near and close else f"see {program} --help"
        return f"{name} is misspelt, or newer than gpu-advisor's tables, which end at {RELEASES.newest.name}", fix, ()
    if near and close:
        return (
            f"{program} {version.name} has no flag {name}",
            f"did you mean {near}?",
            (remedy(renamed(word, near)), drop),
        )
    fix = f"see {program} --help" + (f", which has {near}" if near else "")
    fix += "; if your build is newer, say so with --engine-version" * (version == RELEASES.newest)
    return f"no build of {program} up to {RELEASES.newest.name} has a flag {name}", fix, (drop,)


def _nearest(name: str, settings: Settings) -> tuple[str | None, bool]:
    """The flag that may have been meant, and whether that is near enough to act on."""
    program, version, bare = settings.program, settings.version, name.lstrip(_DASHES).lower().replace("_", "-")
    if meant := spelling(_HABITS.get(bare, ""), version, program=program):
        return meant, True
    names = {one.lstrip("-"): one for one, known in flags(program).items() if known.exists(one, version)}
    close = wording.nearest(bare, names, _CLOSE)
    near = close or wording.nearest(bare, names, _REMOTE)
    return near and names[near], bool(close)


def _of_other_builds(word: Word, name: str, known: Flag, settings: Settings, arguments: tuple[Word, ...]) -> Advice:
    program, version, on = settings.program, settings.version, name not in known.negations
    on ^= word.text.partition("=")[2] in OFF and known.is_switch(version)
    since, until = known.days(name)
    other = spelling(known.key, version, on=on, program=program)
    remedies = (remedy(renamed(word, other)) if other else remedy(dropped(word), gives_up=f"what {name} does"),)
    if since and version.day < since:
        fix = f"use {other or f'a build of {since} or later'}"
        return f"{program} {version.name} has no {name} yet", fix, remedies
    message = f"{name} has been removed from {program}: the last build known to have it is of {until}"
    if other or not (successor := known.replaced_by if on else known.negation_replaced_by):
        return message, f"use {other}" if other else "leave it out", remedies
    new_name, _, value = successor.partition(" ")
    if not value:
        return message, f"use {new_name}", (remedy(renamed(word, new_name)),)
    pair = {one.text: one for one in arguments if one.text in ("--mlock", "--no-mmap")}
    old, value = (list(pair.values()), "mlock") if len(pair) == 2 and name in pair else ([word], value)
    return message, f"use {new_name} {value}", (remedy(*map(dropped, old), flag(new_name, value)),)


def _stray(word: Word, settings: Settings, arguments: tuple[Word, ...]) -> Advice:
    """It is not quoted back, as it may be the second half of a key."""
    before = next((first for first, second in itertools.pairwise(arguments) if second is word), None)
    known = flags(settings.program).get(before.text.replace("_", "-")) if before else None
    if before and known and known.is_switch(settings.version) and word.text.lower() in (*ON, *OFF, "auto"):
        return _valued_switch(before.text, word, word.text, known, settings)
    if word.text.endswith(".gguf") and not settings.word("model"):
        return f"{settings.program} takes its model after -m", "put -m before it", ()
    return *wording.STRAY, ()


def _valued_switch(name: str, word: Word, value: str, known: Flag, settings: Settings) -> Advice:
    on = (value.lower() not in OFF) != (name in known.negations)
    meant = spelling(known.key, settings.version, on=on, program=settings.program)
    change = flag(name if on else known.names[0], on if meant else None)
    fix = f"write {meant} alone" if meant else "leave both out"
    return f"{name} takes no value in {settings.version.name}", fix, (remedy(dropped(word), change),)


@check
def invalid_value(case: Case[Server]) -> Iterator[Problem]:
    """A flag or a variable has a value that llama.cpp refuses, with `error while handling argument`, or has none.

    `-fa` used to be a bare switch: it now takes on, off or auto, and so swallows the flag that follows it.

    Source: llama.cpp's common/arg.cpp, and `n_seq_max must be` in src/llama-context.cpp.
    """
    server = case.server
    for fault in server.settings.faults:
        message, fix, remedies = _invalid(fault, server.settings)
        yield Problem("error", message, fix, fault.setting.value.span, remedies=remedies)
    if server.slots > MOST_SLOTS:
        message = f"{server.slots} slots are more than the {MOST_SLOTS} that llama.cpp can hold"
        fewer = remedy(flag("--parallel", MOST_SLOTS), gives_up=f"{server.slots - MOST_SLOTS} slots")
        yield Problem("error", message, f"use -np {MOST_SLOTS}", server.settings.span("parallel"), remedies=(fewer,))


def _invalid(fault: Fault, settings: Settings) -> Advice:
    (name, word, written), expected, choices = fault
    if not expected:
        if flags(settings.program)[name].switch_until == Flag.switch_until:
            return f"{name} needs a value", "give it one", (remedy(dropped(word), gives_up=f"what {name} does"),)
        return f"{name} needs a value", f"write {name} on", (remedy(dropped(word), flag(name, "on")),)
    message, text = f"{name} takes {expected}, not {word.text!r}", word.text.strip().lower()
    put = flag if written else variable
    unset = remedy(put(name, None), gives_up=f"what {name} was meant to do")
    if near := wording.nearest(_SYNONYMS.get(text, text), choices, 0.7):
        return message, f"did you mean {near}?", (remedy(put(name, near)), unset)
    return message, "correct the value, or leave it out", (unset,)


@check
def number_cut_short(case: Case[Server]) -> Iterator[Problem]:
    """llama.cpp reads a number up to its first other character, and says nothing: `-c 32k` means 32.

    Where llama-bench wants 0 or 1, it reads `on` and `true` as 0.

    Source: std::stoi in llama.cpp's common/arg.cpp.
    """
    for name, word, written in case.server.settings.cut_short:
        meant = 1 if word.text in ON else 0 if word.text in OFF else meant_integer(word.text)
        if meant != (read := leading_integer(word.text) or 0):
            fix = "write the number in digits only" if meant is None else f"write {meant}"
            remedies = () if meant is None else (remedy((flag if written else variable)(name, meant)),)
            yield Problem("warning", f"{name} {word.text} is read as {read}", fix, word.span, remedies=remedies)


@check
def flag_swallowed(case: Case[Server]) -> Iterator[Problem]:
    """A flag takes the next word for its value, even if that is another flag, which then does nothing.

    It happens where a shell variable turns out to be empty.

    Source: llama.cpp's common/arg.cpp.
    """
    settings = case.server.settings
    for setting in settings.swallowed:
        if all(fault.setting.name is not setting.name for fault in settings.faults):
            message = f"{setting.spelling} has no value of its own, so it takes {setting.value.text} for one"
            yield Problem("warning", message, f"give {setting.spelling} a value, or leave it out", setting.value.span)


@check
def template_is_a_path(case: Case[Server]) -> Iterator[Problem]:
    """--chat-template takes a template's name or its text, and reads no file.

    With Jinja, every prompt is then just that path. Without, the program stops with `chat template is not supported`.

    Source: llama.cpp's common/arg.cpp.
    """
    settings = case.server.settings
    if (given := settings.last("chat-template")) and re.fullmatch(r"[^{}\n]*\.(jinja2?|j2|tmpl)", given.value.text):
        by_default = settings.program != COMPLETION and spelling("jinja", case.version, on=False) is not None
        jinja = settings.switch("jinja", by_default)
        message = f"{given.spelling} reads no file, so this path is {'taken for the template' if jinja else 'refused'}"
        change = (
            renamed(given.name, "--chat-template-file")
            if given.name
            else renamed_variable(given.spelling, f"{given.spelling}_FILE")
        )
        severity: Severity = "warning" if jinja else "error"
        yield Problem(severity, message, "use --chat-template-file", given.value.span, remedies=(remedy(change),))


@check
def repeated_flag(case: Case[Server]) -> Iterator[Problem]:
    """A setting is made twice, perhaps in two spellings, and only the last counts. A flag beats its variable.

    Overriding what a macro or a variable gives is usual, so that is only a note.

    Source: `only last value will be used` in llama.cpp's common/arg.cpp.
    """
    settings = case.server.settings
    for key, (*earlier, last) in settings.given.items():
        if settings.program == BENCH or not last.name or _ACCUMULATES.fullmatch(key):
            continue
        for use in earlier:
            if use.value.text == last.value.text or not use.value.span or use.name in case.launch.configured:
                continue
            message = f"{_as_written(use, key, settings)} is overridden by {_as_written(last, key, settings)}"
            remedies = (remedy(dropped(use.name) if use.name else variable(use.spelling, None)),)
            slip = use.name and _is_written_together(case.launch, last.name)
            yield Problem("warning" if slip else "note", message, "keep one", use.value.span, remedies=remedies)


def _is_written_together(launch: Launch, end: Word) -> bool:
    """Whether the command up to this word is one stretch of the file, with nothing from a macro or a variable."""
    spans = [word.span for word in itertools.takewhile(lambda word: word is not end, launch.argv)] + [end.span]
    return all(one and other and 0 <= other.line - one.line <= 1 for one, other in itertools.pairwise(spans))


def _as_written(setting: Setting, key: str, settings: Settings) -> str:
    if not setting.name:
        return f"{setting.spelling}={setting.value.text}"
    is_switch = by_key(settings.program)[key].is_switch(settings.version)
    return setting.spelling if is_switch else f"{setting.spelling} {setting.value.text}"


@check
def variable_ignored(case: Case[Server]) -> Iterator[Problem]:
    """llama.cpp says nothing of a variable that it does not know, so one that is misspelt or renamed does nothing.

    A variable's name is often not its flag's. That of a switch counts only if it is on, enabled, true or 1. llama-bench
    reads none.

    Source: llama.cpp's common/arg.cpp.
    """
    settings = case.server.settings
    program = settings.program
    for name, word, _ in settings.ignored_variables:
        message, known = f"{program} {case.version.name} ignores {name}", by_variable(program).get(name)
        if known and known.exists(name, case.version) is not False:
            on = (remedy(variable(name, 1)),) * (word.text.lower() in ("yes", "y", *ON))
            advice: Advice = (
                f"{program} reads {name}={word.text} as off",
                "write 1 to turn it on",
                (*on, remedy(variable(name, None))),
            )
        elif known:
            advice = _variable_of_other_builds(message, name, known, settings)
        elif program != SERVER and not word.span:  # it was inherited, and is meant for a server
            continue
        else:
            advice = _misnamed(message, name, word, settings)
        unsure = bool(case.version.outside) and not known
        yield Problem("warning", advice[0], advice[1], word.span, unsure, advice[2])


def _variable_of_other_builds(message: str, name: str, known: Flag, settings: Settings) -> Advice:
    on = "_NO_" not in name or not known.negations
    others = [other for other in known.variables if known.exists(other, settings.version) and "_NO_" not in other]
    if on and others:
        return message, f"use {others[0]}", (remedy(renamed_variable(name, others[0])),)
    other = spelling(known.key, settings.version, on=on, program=settings.program)
    other = other or (known.replaced_by if on else known.negation_replaced_by)
    return message, f"use {other}" if other else "leave it out", (remedy(variable(name, None)),)


def _misnamed(message: str, name: str, word: Word, settings: Settings) -> Advice:
    program, version, unset = settings.program, settings.version, remedy(variable(name, None))
    names = {
        one.removeprefix("LLAMA_ARG_"): one for one, known in by_variable(program).items() if known.exists(one, version)
    }
    bare = name.removeprefix("LLAMA_ARG_")
    like_flag, close = _nearest(by_variable()[name].key if name in by_variable() else bare, settings)
    if like_flag and close:
        meant = flags(program)[like_flag]
        if own := [one for one in meant.variables if meant.exists(one, version) and like_flag in meant.names]:
            return message, f"did you mean {own[0]}?", (remedy(renamed_variable(name, own[0])),)
        moved = remedy(variable(name, None), flag(like_flag, word.text))
        return message, f"use the flag {like_flag}", (unset,) if meant.is_switch(version) else (moved,) * word.known
    if near := wording.nearest(bare, names, _CLOSE):
        return message, f"did you mean {names[near]}?", (remedy(renamed_variable(name, names[near])),)
    return message, "leave it out", (unset,)


@check
def switch_read_as_on(case: Case[Server]) -> Iterator[Problem]:
    """Some variables count by being set at all, so 0 and false do the same as 1.

    Source: the LLAMA_ARG_NO_ forms in llama.cpp's common/arg.cpp, and ggml/src/ggml-cuda/ggml-cuda.cu.
    """
    used = {use.spelling for uses in case.server.settings.given.values() for use in uses if use.value.text == "off"}
    for name, word in case.launch.env.items():
        counts = name in _ON_IF_SET or (name in used and name.startswith("LLAMA_ARG_NO_"))
        if counts and word.known and word.text.lower() in (*OFF, "no", ""):
            message = f"{name}={word.text} does the same as {name}=1"
            yield Problem("warning", message, "unset it", word.span, remedies=(remedy(variable(name, None)),))


@check
def unknown_value(case: Case[Server]) -> Iterator[Problem]:
    """Only running the file would tell a word of the command, so the setting's default stands in for it.

    Source: the user's own file. Nothing in it is ever run.
    """
    yield from map(wording.not_known, case.server.settings.doubts)
