"""Which version of an engine a launch means. What differs by version is data with a range."""

import bisect
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cache, cached_property, lru_cache

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.probes.lookalikes import plain
from gpu_advisor.rules.memo import remembered

Number = tuple[int, ...]

_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_COMMIT = re.compile(r"(?!b[0-9]{1,5}$)[0-9a-f]{7,40}")
_NUMBER = re.compile(r"[bv]?([0-9]{1,6}(?:\.[0-9]{1,6})*)(?![0-9])")
UNLISTED = "unlisted"
"""The version of a fork, or in an image that the tables lack, which may be old or hold a fork."""
_NEWEST = ("latest", "master", "main", "nightly")


@cache
def _number(text: str) -> Number:
    """What follows the digits is dropped, as in v0.33.0-cu129 or 0.11.1rc2."""
    if not (found := _NUMBER.match(text)):
        raise AdvisorError(f"{text!r} is not an engine version: give a release, a build such as b9222, or a date")
    return tuple(map(int, found[1].split(".")))


@lru_cache(maxsize=1024)
def _reaches(number: Number, day: date, bound: str) -> bool:
    if _DATE.fullmatch(bound):
        return day.isoformat() >= bound
    least = _number(bound)
    return number + (0,) * (len(least) - len(number)) >= least


@lru_cache(maxsize=1024)
def _name_in(text: str) -> str:
    """It may be given as its program prints it, or as pip pins it: "version: 9186 (3a92bc99d)", "vllm==0.9.2"."""
    text = plain(text).strip().lower()
    found = re.search(r"build[ :]+(b?[0-9]+)", text) or re.search(r"(?:^|[\s:=])([bv]?[0-9][^\s,]*)", text)
    return found[1] if found else text


@dataclass(frozen=True)
class Version:
    name: str
    number: Number
    day: date
    outside: str | None = None
    """Why the tables do not cover it. The nearest version that they do cover stands in for it."""

    def since(self, bound: str) -> bool:
        """The bound is a release, a build or a date: "0.34", "b9222" or "2026-05-01"."""
        return _reaches(self.number, self.day, bound)

    def within(self, since: str | None = None, before: str | None = None) -> bool:
        return (not since or self.since(since)) and not (before and self.since(before))


@dataclass(frozen=True)
class Releases:
    """The versions that an engine's tables cover."""

    days: Mapping[str, date]
    """When each came out, the oldest first. "0.36" covers every 0.36.x. Of numbered builds a sample is enough.

    An engine that is run from its repository has dates for names.
    """
    aliases: Mapping[str, str] = field(default_factory=dict)
    """Commits and other names, each with the release, build or date that it stands for."""
    builds: Mapping[str, str] = field(default_factory=dict)
    """For an engine that goes by build numbers, the build of each of its releases, the oldest first."""

    @cached_property
    def _rows(self) -> list[Version]:
        return [Version(name, () if _DATE.fullmatch(name) else _number(name), day) for name, day in self.days.items()]

    @property
    def newest(self) -> Version:
        return self._rows[-1]

    @remembered
    def find(self, text: str | None) -> Version:
        """None stands for the newest."""
        name = _name_in(text or "latest")
        if name in _NEWEST:
            return self.newest
        if name == UNLISTED:
            return replace(self.newest, outside="is assumed, since the tables lack this image or fork")
        commit = _COMMIT.fullmatch(name)
        for alias, meant in self.aliases.items():
            if name.removeprefix("v") == alias.removeprefix("v") or (commit and alias[:7] == name[:7]):
                return self.find(meant)
        if commit:
            return self._nearest(name, self.newest, "is a commit that the tables do not list")
        return self._on(name) if _DATE.fullmatch(name) else self._numbered(name)

    def _on(self, name: str) -> Version:
        try:
            day = date.fromisoformat(name)
        except ValueError as error:
            raise AdvisorError(f"{name!r} is not an engine version: {error}") from error
        index = bisect.bisect_right(self._rows, day, key=lambda row: row.day)
        if not index:
            return self._nearest(name, self._rows[0], "is older than the tables")
        last, *later = self._rows[index - 1 : index + 1]
        if not later and (day - last.day).days > 31:
            return self._nearest(name, last, "is newer than the tables")
        if later and len(last.number) == 1:
            build = last.number[0] + round((later[0].number[0] - last.number[0]) * _share(day, last, later[0]))
            return Version(f"b{build}", (build,), day)
        return Version(last.name, last.number, day)

    def _numbered(self, name: str) -> Version:
        number, builds = _number(name), len(self.newest.number) == 1
        if not self.newest.number:
            return self._nearest(name, self.newest, "is not in the tables, which go by date")
        if self.builds and len(number) > 1:
            return self._released(name, number)
        if builds != (len(number) == 1):
            raise AdvisorError(
                f"{name!r} is no version of this engine: give one like {self.newest.name}, a date, or its --engine"
            )
        if number[: len(self.newest.number)] > self.newest.number:
            return self._nearest(name, self.newest, "is newer than the tables")
        index = bisect.bisect_right(self._rows, (*number, 0), key=lambda row: row.number)
        if not index:
            return self._nearest(name, self._rows[0], "is older than the tables")
        last, *later = self._rows[index - 1 : index + 1]
        if later and builds:
            share = (number[0] - last.number[0]) / (later[0].number[0] - last.number[0])
            return Version(name, number, last.day + (later[0].day - last.day) * share)
        return Version(name, number, last.day)

    def _released(self, name: str, number: Number) -> Version:
        earlier = [release for release in self.builds if _number(release) <= (*number, 0)]
        if not earlier or number[0] > _number(earlier[-1])[0] + 1:
            raise AdvisorError(f"{name!r} is no release of this engine: give its build, such as {self.newest.name}")
        if _number(earlier[-1])[:2] < number[:2]:
            return self._nearest(name, self.newest, "is newer than the tables")
        return self.find(self.builds[earlier[-1]])

    @staticmethod
    def _nearest(name: str, nearest: Version, why: str) -> Version:
        return Version(name, nearest.number, nearest.day, f"{why}, so it is judged as {nearest.name}")


def _share(day: date, first: Version, last: Version) -> float:
    return (day - first.day) / (last.day - first.day)
