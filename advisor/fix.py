"""The answer of `validate --fix`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gpu_advisor.probes.profile import Record
from gpu_advisor.report import Report
from gpu_advisor.rules.assessment import Severity, Verdict


class Altered(Record):
    """One setting. A value is None where it is not set, and True for a switch."""

    name: str
    old: str | bool | None = None
    new: str | bool | None = None


class Step(Record):
    server: str
    code: str
    """Of the finding that it answers."""
    settings: tuple[Altered, ...]
    gives_up: str
    """Empty if nothing."""
    instead: str = ""
    """Another way that the user may prefer."""


class Unfixed(Record):
    server: str
    code: str
    severity: Severity
    message: str
    why: str


@dataclass(frozen=True)
class Edited:
    """A file as it was and as it will be, secrets and all."""

    name: str
    path: Path | None
    before: bytes = field(repr=False)
    after: bytes = field(repr=False)


@dataclass(frozen=True)
class Fix:
    """The changes, with the reports before and after them. Nothing has been written."""

    before: Report
    after: Report
    """Of the edited text, read and assessed again."""
    steps: tuple[Step, ...] = ()
    unfixed: tuple[Unfixed, ...] = ()
    diff: str = ""
    command: str | None = None
    """The corrected one, where a command was pasted."""
    files: tuple[Edited, ...] = ()

    @staticmethod
    def joined(fixes: Sequence["Fix"]) -> "Fix":
        return Fix(
            Report.joined([fix.before for fix in fixes]),
            Report.joined([fix.after for fix in fixes]),
            tuple(step for fix in fixes for step in fix.steps),
            tuple(left for fix in fixes for left in fix.unfixed),
            "".join(fix.diff for fix in fixes),
            next((fix.command for fix in fixes if fix.command), None),
            tuple(file for fix in fixes for file in fix.files),
        )

    @property
    def verdict(self) -> Verdict:
        return self.after.verdict

    def summary(self, originals: Sequence[Path] = ()) -> dict[str, object]:
        """What `validate` says of the file as it was, with the fix under one more key."""
        own = {
            "verdict": self.verdict,
            "changes": [step.model_dump(mode="json") for step in self.steps],
            "unfixed": [left.model_dump(mode="json") for left in self.unfixed],
            "diff": self.diff,
            "command": self.command,
            "written": bool(originals),
            "originals": list(map(str, originals)),
            "after": self.after.summary(),
        }
        return self.before.summary() | {"fix": own}
