"""Checks of a command line's words, whatever the model and the card."""

import re
from collections.abc import Iterator

from gpu_advisor.rules import wording
from gpu_advisor.rules.engine import Case, Checks, Problem
from gpu_advisor.rules.launch import Word
from gpu_advisor.rules.paged import values
from gpu_advisor.rules.paged.flags import Flag, flags, meant_by
from gpu_advisor.rules.paged.server import AnyServer
from gpu_advisor.rules.paged.settings import Settings
from gpu_advisor.rules.proposals import Proposal, Remedy, detached, dropped, flag, remedy, renamed

first: Checks[AnyServer] = Checks()
"""What the server stops at before all else."""
check: Checks[AnyServer] = Checks()
"""It runs after the checks that read settings, which may find more faults and unknown values."""

_SURELY_MEANT = 0.88
_OTHER_PARSER = "--omni"
"""With it vLLM hands the command to vllm-omni, which has flags of its own."""
_FROM_PLUGINS = ("bitsandbytes", "gguf")
_PLUGIN_FLAGS = {"tool-call-parser": "tool-parser-plugin", "reasoning-parser": "reasoning-parser-plugin"}


@first
def unknown_flag(case: Case[AnyServer]) -> Iterator[Problem]:
    """The server stops at a flag that it does not know, with `unrecognized arguments` or `ambiguous option`.

    It may be misspelt, removed, or newer than this version. Any prefix that only one flag begins with will do, so a
    short form can stop working when a release adds a flag.

    Source: each release's parser: vLLM's engine/arg_utils.py and SGLang's server_args.py.
    """
    settings: Settings = case.server.setup.settings
    yield from settings.valued_switches
    complete = settings.syntax.complete and all(word.text != _OTHER_PARSER for word in settings.unknown_flags)
    for word in settings.unknown_flags:
        doubtful = not complete and word.text not in flags(settings.syntax)
        message, fix, remedies = _unknown(settings, word)
        if doubtful or case.version.outside:
            yield Problem("warning", message, fix, word.span, uncertain=True)
        else:
            yield Problem("error", message, fix, word.span, remedies=remedies)


def _unknown(settings: Settings, word: Word) -> tuple[str, str, tuple[Remedy, ...]]:
    title, version, name = settings.syntax.title, settings.version, word.text
    if not name:
        return *wording.STRAY, ()
    meant, without = meant_by(name, settings.known), remedy(dropped(word), gives_up=f"the setting of {name}")
    if row := flags(settings.syntax).get(name) or (settings.known[meant[0]].flag if len(meant) == 1 else None):
        if row.before and version.since(row.before):
            return f"{name} was removed in {title} {row.before}", *_successor(settings, row, word)
        if version.within(row.since):
            return f"only the `serve` command takes {name}", "remove it", (without,)
        ages = f"on {row.since}, and this tree is of {version.day}" if "-" in str(row.since) else None
        ages = ages or f"with {title} {row.since}, and this is {version.name}"
        return f"{name} came {ages}", "remove it, or upgrade", (without,)
    live = [known for known, found in settings.known.items() if settings.has(found.flag.key)]
    dashed = "--" + name.lstrip("-").replace("_", "-")
    sure = settings.syntax.foreign.get(dashed) or settings.syntax.foreign.get(name)
    if meant and not sure:
        return f"{name} is ambiguous", f"write it out: {values.listed(meant, 4)}", ()
    message = f"{name} is ambiguous" if meant else f"{title} {version.name} has no flag {name}"
    if sure := sure or values.nearest(dashed, live, _SURELY_MEANT):
        return message, f"did you mean {sure}?", (remedy(renamed(word, sure)),)
    if version.outside and "newer" in version.outside:
        return f"{name} is not in the tables, and may be newer than they are", "check it against its --help", ()
    near = values.nearest(dashed, live)
    newer = "" if settings.launch.build.version else "; if the engine is newer, say so with --engine-version"
    return message, (f"did you mean {near}?" if near else f"see its --help{newer}"), () if near else (without,)


def _successor(settings: Settings, row: Flag, word: Word) -> tuple[str, tuple[Remedy, ...]]:
    if row.replaced_by:
        return f"use {row.replaced_by}", ()
    if not row.becomes:
        return "remove it", (remedy(dropped(word)),)
    if row.takes not in (None, "maybe"):
        return f"use {row.becomes[0]}", (remedy(renamed(word, row.becomes[0])),)
    texts = [re.sub(r"\{(.*)\}", lambda key: settings.text(key[1]) or "1", each) for each in row.becomes]
    proposals: list[Proposal] = [flag(name, value or True) for name, _, value in (t.partition(" ") for t in texts)]
    return f"use {' '.join(texts)}", (remedy(dropped(word), *proposals),)


@check
def invalid_value(case: Case[AnyServer]) -> Iterator[Problem]:
    """The server refuses a value as it parses its arguments, or as it builds its config from them.

    That covers a number's form and range, a word outside a flag's choices, a parser or a loader that is not
    registered, JSON that does not parse, and a key that its config class lacks.

    Source: each release's parser: vLLM's engine/arg_utils.py and SGLang's server_args.py.
    """
    settings: Settings = case.server.setup.settings
    for key in settings.given:
        row = flags(settings.syntax)[f"--{key}"]
        if row.vocabulary == "names" and settings.text(key) and not _may_be_added(settings, key):
            settings.knows_name(key)
    yield from settings.faults


def _may_be_added(settings: Settings, key: str) -> bool:
    """By a plugin. A tool parser is looked up only for automatic tool choice."""
    unused = key == "tool-call-parser" and not settings.switch("enable-auto-tool-choice")
    plugged = settings.word(_PLUGIN_FLAGS.get(key, "")) or "VLLM_PLUGINS" in settings.launch.env
    return unused or bool(plugged) or (settings.text(key) or "").lower() in (*_FROM_PLUGINS, "none")


@check
def repeated_flag(case: Case[AnyServer]) -> Iterator[Problem]:
    """Of a flag that is given twice, only the last counts.

    In vLLM, dotted keys such as --compilation-config.mode replace the whole of a JSON value, and are not merged in.

    Source: Python's argparse, and vLLM's utils/argparse_utils.py.
    """
    for lost, kept in case.server.setup.settings.overridden:
        if kept.path:
            message = f"{kept.spelling}.{kept.path} replaces the whole of this value"
            yield Problem("warning", message, "write all of its keys in one form", lost.span)
        elif kept.flag.span and not lost.flag.span:
            continue  # a launcher's own flag, which can only be overridden
        elif [word.text for word in lost.words] != [word.text for word in kept.words]:
            message, remedies = f"a later {kept.spelling} replaces this one", (remedy(dropped(lost.flag)),)
            yield Problem("warning", message, "keep one", lost.flag.span, remedies=remedies)


@check
def ignored_flag(case: Case[AnyServer]) -> Iterator[Problem]:
    """The flag still parses, but this version does nothing with it, and a later one refuses it.

    Source: vLLM's config/cache.py and SGLang's arg_groups/.
    """
    settings: Settings = case.server.setup.settings
    for key, setting in settings.given.items():
        row = flags(settings.syntax)[f"--{key}"]
        if row.idle_since and settings.version.since(row.idle_since) and settings.syntax.complete:
            message = f"{setting.spelling} does nothing since {settings.syntax.title} {row.idle_since}"
            yield Problem("note", message, "remove it", setting.flag.span, remedies=(remedy(dropped(setting.flag)),))


@check
def decimal_size(case: Case[AnyServer]) -> Iterator[Problem]:
    """A small k is 1,000 to vLLM and SGLang, so 32k is 32,000. For 32,768, vLLM takes 32K and SGLang 32Ki.

    Source: human_readable_int in each engine.
    """
    settings: Settings = case.server.setup.settings
    for key in ("max-model-len", "context-length"):
        found = re.fullmatch(r"([0-9]{1,6})k", word.text) if (word := settings.word(key)) else None
        if found and (count := int(found[1])).bit_count() == 1:
            message, fix = f"{found[0]} is {1000 * count:,} tokens", f"write {1024 * count} if that is meant"
            yield Problem("note", message, fix, settings.span(key))


@check
def config_ignored(case: Case[AnyServer]) -> Iterator[Problem]:
    """--config=FILE parses, but the file is read only where its name is a word of its own.

    Source: vLLM's utils/argparse_utils.py, and prepare_server_args in SGLang's server_args.py.
    """
    if word := case.server.setup.settings.ignored_config:
        fix, remedies = "put a space in place of the =", (remedy(detached(word)),)
        yield Problem("warning", "the server ignores --config=FILE", fix, word.span, remedies=remedies)


@check
def unknown_value(case: Case[AnyServer]) -> Iterator[Problem]:
    """Only running the file would tell this word, and the verdict rests on it. The engine's default stands in.

    Source: the file itself, which is never run.
    """
    yield from map(wording.not_known, case.server.setup.settings.unknown_values)
