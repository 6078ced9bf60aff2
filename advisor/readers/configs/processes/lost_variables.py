"""Finds the variables that a file sets for its server, and that never reach it."""

import re
from collections.abc import Callable, Iterator, Sequence

from gpu_advisor.readers.configs import slips
from gpu_advisor.readers.configs.config import Replacement
from gpu_advisor.readers.configs.processes.editor import Place, filled
from gpu_advisor.readers.configs.processes.process import Process
from gpu_advisor.readers.configs.text import Text
from gpu_advisor.rules.assessment import Finding
from gpu_advisor.rules.engines import engine_named
from gpu_advisor.rules.launch import Launch

_LIBRARIES = ("GGML_", "NCCL_", "HSA_", "PYTORCH_", "FLARE_", "HF_HOME", "HF_TOKEN", "HF_HUB_")
"""Variables that the engines' libraries read."""
_COMMAND_START = re.compile(r"(?:(?<![^\n;&])|\bthen |\bdo |\belse )[ \t]*\Z")


def lost_variables(process: Process, launch: Launch, is_read: Callable[[str], bool]) -> Iterator[Finding]:
    """One that the script reads itself is taken to be the script's own, unless it picks the cards."""
    prefixes = (*engine_named(launch.engine).variables, *_LIBRARIES)
    yield from _miscased(process, prefixes, is_read)
    outside = [held for barrier in process.barriers for held in (barrier.exported, barrier.unexported)]
    values = {name: value for held in (*outside, process.unexported) for name, value in held.items()}
    for name, value in values.items():
        picks_cards = name.endswith("_VISIBLE_DEVICES")
        is_scripts = is_read(name) and (process.contained or not picks_cards)
        if name in process.env or is_scripts or not value.assignment or not (picks_cards or name.startswith(prefixes)):
            continue
        barriers = [one for one in process.barriers if name in one.exported or name in one.unexported]
        unexported = name in process.unexported or any(name in barrier.unexported for barrier in barriers)
        edits = [_exporting(value.assignment)] if unexported else []
        place = value.assignment[: len(name)]
        if barriers:
            barrier = barriers[0]
            message = f"{name} is set outside {barrier.name}, which does not pass it on"
            fix = f"add {barrier.slot.lead}{name}" + ", and export it" * unexported
            yield _warning("variable-not-passed", place, message, fix, [*edits, filled(barrier.slot, name)])
        else:
            message = f"{name} is not exported, so the server never sees it"
            yield _warning("variable-not-exported", place, message, "put `export` before it", edits)


def _miscased(process: Process, prefixes: tuple[str, ...], is_read: Callable[[str], bool]) -> Iterator[Finding]:
    for name, value in process.env.items():
        meant = name.upper()
        is_the_servers = meant.endswith("_VISIBLE_DEVICES") or meant.startswith(prefixes)
        if is_the_servers and meant not in process.env and not is_read(name):
            place = value.assignment[: len(name)] if value.assignment else value
            edits = [(place.verbatim(), meant)] * (place.chars == name)
            message = f"the server reads {meant}, and not {name}"
            yield slips.slip("letter-case", "warning", place, message, "write the name in capitals", *edits)


def _exporting(assignment: Text) -> list[Replacement]:
    place = Place.of(assignment.extent)
    if not place or not _COMMAND_START.search(place.source.text, max(0, place.start - 120), place.start):
        return []
    return place.put(place.start, place.start, "export ")


def _warning(code: str, place: Text, message: str, fix: str, edits: Sequence[Sequence[Replacement]]) -> Finding:
    return slips.with_edits(slips.slip(code, "warning", place, message, fix), edits)
