"""A service's settings, from its unit and its drop-ins."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from gpu_advisor.readers.configs import slips
from gpu_advisor.readers.configs.encodings import unreadable
from gpu_advisor.readers.configs.processes.process import assigned
from gpu_advisor.readers.configs.shell.budget import Budget
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.readers.configs.systemd import syntax
from gpu_advisor.readers.configs.systemd.syntax import Entry
from gpu_advisor.readers.configs.text import Text
from gpu_advisor.rules.assessment import Finding

_SPECIFIERS = "aAbBcCdDEfgGhHiIjJlLmMnNopPqrRsStTuUvVwWyY"
_OF_A_SERVICE = ("Environment", "EnvironmentFile", "ExecStart", "MemoryMax", "WorkingDirectory")
_MOST_DROP_INS = 32


class Unit:
    def __init__(self, source: Source, budget: Budget) -> None:
        self.source, self.budget = source, budget
        self.findings: list[Finding] = []
        self.is_drop_in = bool(
            source.path and source.path.absolute().parent.name.endswith((".service.d", ".container.d"))
        )
        self.name = source.folder.absolute().stem if self.is_drop_in else Path(source.name).name
        self.container: list[Entry] = []
        """A Quadlet's section."""
        self.entries = [entry for file in self._files() for entry in self._placed(file)]
        self.variables_unread = False
        self.env = dict(self._environment())

    def _files(self) -> Iterator[Source]:
        """The unit, then the drop-ins beside it in the order of their names."""
        if not (path := self.source.path):
            yield self.source
            return
        folder = self.source.folder if self.is_drop_in else Path(f"{path}.d")
        unit = folder.absolute().with_suffix("") if self.is_drop_in else path
        for other in [unit, *sorted({*folder.glob("*.conf"), path} - {unit})[:_MOST_DROP_INS]]:
            if file := self.source if other == path else self.source.include(other):
                yield file

    def _placed(self, file: Source) -> Iterator[Entry]:
        """A service's setting that is misplaced or misspelt is reported, and left out."""
        by, marked = ("Podman", "which Podman cannot parse") if syntax.is_quadlet(file) else ("systemd", "")
        self.findings += unreadable(file, by, marked=marked, is_fatal=True)
        for entry in syntax.entries(file, self.budget):
            meant = next((key for key in _OF_A_SERVICE if key.lower() == entry.key.lower()), None)
            place = entry.line[: len(entry.key)]
            if entry.section == "Container":
                self.container.append(entry)
            elif meant and entry.section != "Service":
                self.ignores(place, f"{entry.key} is not in the [Service] section", "move it under a line [Service]")
            elif meant and meant != entry.key:
                self.ignores(
                    place, f"names are case-sensitive, so {entry.key} is unknown", f"write {meant}", (place, meant)
                )
            elif entry.section == "Service":
                yield entry

    def ignores(self, place: Text, cause: str, fix: str, *edits: tuple[Text, str]) -> None:
        self.findings.append(
            slips.slip("unit-line-ignored", "warning", place, f"{cause}: systemd ignores it", fix, *edits)
        )

    def refuses(self, place: Text, cause: str, fix: str, *edits: tuple[Text, str]) -> None:
        self.findings.append(
            slips.slip("unit-refused", "error", place, f"{cause}: the unit does not start", fix, *edits)
        )

    def every(self, key: str) -> list[Entry]:
        """An empty one drops those before it."""
        found: list[Entry] = []
        for entry in self.entries:
            if entry.key == key:
                found += [entry]
                found = found if entry.value.chars else []
        return found

    def last(self, *keys: str) -> Text | None:
        value = next((entry.value for entry in reversed(self.entries) if entry.key in keys), None)
        return value if value and value.chars else None

    @property
    def home(self) -> str | None:
        """The user's. A unit that names none is taken to be this user's own."""
        user = self.last("User")
        if not user:
            return Path.home().as_posix()
        return "/root" if user.chars == "root" else f"/home/{user.chars}" if user.chars.isidentifier() else None

    def specified(self, text: Text) -> Text:
        """With its % specifiers replaced."""
        stem = self.name.removesuffix(".service")
        prefix, _, instance = stem.partition("@")
        known = {"%": "%", "h": "/root" if self.last("User") else self.home} if "%" in text.chars else {}
        if self.name.endswith(".service"):
            known |= {"p": prefix} | ({} if stem.endswith("@") else {"n": self.name, "N": stem, "i": instance})

        def value(found: re.Match[str], place: Text) -> Text:
            self.budget.spend(2)
            if (chars := known.get(found[1])) is not None:
                return place.reads(chars)
            if found[1] in _SPECIFIERS:
                return Text.unknown(found[0], place)
            self.budget.spend(50)
            self.refuses(place, f"{found[0]} is no specifier", "write a percent sign as %%", (place[:1], "%"))
            return place

        doubled = text.requoted(lambda chars: chars.replace("%", "%%"))
        written = tuple(token.requoted(lambda chars: chars.replace("%", "%%")) for token in text.written)
        return replace(doubled.substituted(r"%([%A-Za-z0-9])", value), written=written)

    def _environment(self) -> Iterator[tuple[str, Text]]:
        """Files beat Environment=, wherever they stand."""
        dropped = {word for entry in self.every("UnsetEnvironment") for word in entry.value.chars.split()}
        own = (setting for entry in self.every("Environment") for setting in self._assignments(entry))
        read = (setting for entry in self.every("EnvironmentFile") for setting in self._file(entry.value))
        yield from ((name, value) for name, value in (*own, *read) if name not in dropped)

    def _assignments(self, entry: Entry) -> Iterator[tuple[str, Text]]:
        for word in syntax.words_of(entry.value, self.budget):
            token = word.written[0]
            escapes = (
                escape for escape in re.findall(r"\\.?", token.chars) if escape[1:] not in [*"abfnrstvxuU01234567\\\"'"]
            )
            if not syntax.is_closed(token.chars) or next(escapes, None):
                fix = "close its quotes, and write a backslash as \\\\"
                self.ignores(token, "this has an open quote or an unknown escape", fix)
                return
            if setting := assigned(self.specified(word)):
                yield setting
            elif word.chars.startswith("#"):
                return
            elif word.chars != "export":
                self.ignores(token, "this is not NAME=VALUE", 'quote a value with spaces: Environment="NAME=a b"')

    def _file(self, setting: Text) -> Iterator[tuple[str, Text]]:
        path = self.specified(setting[setting.chars.startswith("-") :])
        if path.known and not path.chars.startswith("/"):
            self.ignores(path, "this path is not absolute", "start it with / or %h")
        elif not (file := self.source.include(Path(path.chars)) if path.known else None):
            self.variables_unread = True
            self.findings.append(slips.not_read(path))
        else:
            marked = "so systemd passes over its first variable" * file.is_code(1)
            self.findings += unreadable(file, "systemd", marked=marked)
            for name, value in syntax.file_settings(file, self.budget):
                if name.chars.isidentifier():
                    yield name.chars, value
                elif export := re.match(r"export\s+", name.chars):
                    word = name[: export.end()]
                    self.ignores(
                        word, "this file is no script, so the name has a space in it", "remove `export`", (word, "")
                    )
