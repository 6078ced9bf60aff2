"""What `--fix` adds to the answer of `validate`, for the terminal."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from gpu_advisor.fix import Altered, Fix, Step
from gpu_advisor.writers.terminal import painted, paragraph, printable

_DIFF_COLOURS = {"-": "error", "+": "ok", "@": "note"}


def fix_text(fix: Fix, originals: Sequence[Path]) -> str:
    return "\n\n".join(_blocks(fix, originals))


def _blocks(fix: Fix, originals: Sequence[Path]) -> Iterator[str]:
    several = len(fix.before.servers) > 1
    if fix.steps:
        yield "\n".join(["Changes", *(line for step in fix.steps for line in _step(step, several=several))])
        yield f"The corrected command\n{_plain(fix.command)}" if fix.command else _diff(fix.diff)
    if fix.unfixed:
        lines = (
            paragraph(f"{f'{left.server}: ' * several}{left.severity}[{left.code}]: {left.why}", "  ", 4)
            for left in fix.unfixed
        )
        yield "\n".join(["Not fixed", *lines])
    yield paragraph(_outcome(fix, originals))


def _step(step: Step, *, several: bool) -> Iterator[str]:
    what = ", ".join(map(_setting, step.settings)) or "mend the file's text"
    yield paragraph(f"{f'{step.server}: ' * several}{what} [{step.code}]", "  ", 6)
    yield paragraph(step.gives_up or "nothing", "    gives up: ", 6)
    if step.instead:
        yield paragraph(step.instead, "    instead: ", 6)


def _setting(altered: Altered) -> str:
    name, old, new = altered.name, altered.old, altered.new
    if new is None or (new is False and old):
        return f"remove {name}" + (f"{' ' * (not name.endswith('='))}{old}" if isinstance(old, str) else "")
    if old is None or new is True:
        return f"add {name}" + (
            f"{'=' if name.isupper() else ' '}{new}" if isinstance(new, str) else "" if new else " off"
        )
    return f"set {name} to {new}" + (f" (was {old})" if isinstance(old, str) and old else "")


def _plain(text: str) -> str:
    """Tabs and line endings stay, so that it can be piped to `patch`."""
    lines = (
        ("\t".join(map(printable, line.removesuffix("\r").split("\t"))), line.endswith("\r"))
        for line in text.split("\n")
    )
    return "\n".join(line + "\r" * returns for line, returns in lines)


def _diff(diff: str) -> str:
    lines = _plain(diff.removesuffix("\n")).split("\n")
    return "\n".join(painted(line, role) if (role := _DIFF_COLOURS.get(line[:1])) else line for line in lines)


def _outcome(fix: Fix, originals: Sequence[Path]) -> str:
    if not fix.steps:
        return "Nothing could be changed." if fix.unfixed else "Nothing to fix."
    outcome = f"With {'these changes' if len(fix.steps) > 1 else 'this change'} the verdict is: {fix.verdict}."
    if originals:
        names = ", ".join(file.name for file in fix.files)
        return f"{outcome} Wrote {names}, and kept the original as {', '.join(map(str, originals))}."
    if fix.command:
        return outcome + " Put your keys back in before you run it." * (fix.command.encode() not in fix.files[0].after)
    return outcome + " Add --write to apply the diff." * all(file.path for file in fix.files)
