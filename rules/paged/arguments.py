"""Reads a command line as argparse does: any unique prefix names a flag, and the last value holds."""

import json
import re
from typing import Any, NamedTuple

from gpu_advisor.rules import wording
from gpu_advisor.rules.engine import Problem
from gpu_advisor.rules.launch import Launch, Span, Word
from gpu_advisor.rules.paged import values
from gpu_advisor.rules.paged.flags import Flag, Syntax, flags, meant_by, spellings, vocabulary
from gpu_advisor.rules.paged.history import changed, words_at
from gpu_advisor.rules.proposals import Proposal, Remedy, dropped, flag, remedy, renamed
from gpu_advisor.rules.versions import Version

_LOOKS_LIKE_FLAG = re.compile(r"-(?![0-9]*\.?[0-9]+$)[^ =]+(=.*)?", re.DOTALL)
_TRUTHS = {"true": True, "1": True, "on": True, "yes": True, "false": False, "0": False, "off": False, "no": False}
_NO_VALUE = ("", "None")


class Setting(NamedTuple):
    spelling: str
    words: tuple[Word, ...]
    span: Span | None
    flag: Word
    """As it was written."""
    path: str = ""
    """The dotted keys after the flag's name."""

    @property
    def text(self) -> str:
        return self.words[0].text if self.words else ""


class Arguments:
    """Settings by their flag's key. One that the engine would refuse is noted in `faults`, and reads as unset."""

    def __init__(self, launch: Launch, syntax: Syntax, version: Version) -> None:
        self.launch, self.syntax, self.version = launch, syntax, version
        self.known = spellings(syntax, version)
        self.serves = launch.program.endswith("serve")
        self.own_words = launch.argv[len(launch.program.split()) :]
        self.given: dict[str, Setting] = {}
        self.hidden: dict[str, Setting] = {}
        """Those whose value only running the file would tell."""
        self.overridden: list[tuple[Setting, Setting]] = []
        """Each with the one that counts in its place."""
        self.positional: Word | None = None
        self.unknown_flags: list[Word] = []
        """A word that follows no flag has no text here, as it may be a secret."""
        self.valued_switches: list[Problem] = []
        """As in --enforce-eager true, where the parser does not know the second word."""
        self.unknown_values: list[Word] = []
        """Those that the verdict rests on."""
        self.faults: list[Problem] = []
        self.ignored_config: Word | None = None
        self._dotted: dict[str, dict[str, Any]] = {}
        words, previous = list(reversed(launch.arguments)), None
        while words:
            word = words.pop()
            self._read_flag(word, words) if _is_flag(word) else self._read_loose(word, previous)
            previous = word
        if self.positional and not self.positional.known and self.model is not self.positional:  # so it is more flags
            self.unknown_values.append(self.positional)
            self.positional = None
        syntax.peculiarities(self)

    def _read_loose(self, word: Word, previous: Word | None) -> None:
        switch = next((each for each in self.given.values() if each.flag is previous), None)
        truth = _TRUTHS.get(word.text.lower()) if switch and switch.words and not switch.words[0].span else None
        if not self.positional and self.syntax.takes_model(self, previous is None):
            self.positional = word
        elif not word.known:
            self.unknown_values.append(word)
        elif previous and not previous.known and not _is_flag(previous):
            pass  # the unknown word may be its flag
        elif switch and truth is not None:
            self.valued_switches.append(_valued(switch.spelling, word, dropped(word), flag(switch.spelling, truth)))
        else:
            self.unknown_flags.append(word._replace(text=""))

    def _read_flag(self, word: Word, words: list[Word]) -> None:
        name, path, attached = self._split(word.text)
        meant = meant_by(name, self.known)
        old = flags(self.syntax).get(name) if meant != [name] else None
        found = self.known[meant[0]] if len(meant) == 1 and not (old and (old.becomes or old.replaced_by)) else None
        if not found or not self._is_live(found.flag):
            self.unknown_values += [word] * (not word.known and attached is None)
            self.unknown_flags += [word._replace(text=name)] * (word.known or attached is not None)
            _take(words, len(words) if attached is None else 0)  # its values are not further faults
            return
        row, negates = found
        if attached is not None:
            given: tuple[Word, ...] = (word._replace(text=attached),)
        elif path:
            given = (words.pop(),) if words else ()
        else:
            given = _take(words, 0 if not row.takes else len(words) if row.takes in ("list", "any") else 1)
        if row.key == "config" and attached is not None:  # only a word apart is looked for, before the parser runs
            self.ignored_config = word
        elif not row.takes and given:
            truth = _TRUTHS.get(given[0].text.lower())
            self.faults.append(_valued(name, word, *(() if truth is None else (flag(name, None), flag(name, truth)))))
        elif not row.takes:
            self._keep(row, Setting(name, (Word("off" if negates else "on"),), word.span, word))
        elif not given and (path or row.takes not in ("maybe", "any")):
            self.fault(f"{name} needs a value", "give one, or remove the flag", word.span, remedy(dropped(word)))
        else:
            self._set(row, Setting(name, given, given[0].span if given else word.span, word, path))

    def _split(self, text: str) -> tuple[str, str, str | None]:
        """The flag's name, the dotted keys after it, and the value that is joined to it."""
        name, equals, value = text.partition("=")
        path, attached = "", value if equals else None
        if self.syntax.flexible:
            name, _, path = name.partition(".")
            name = name.replace("_", "-") if name.startswith("--") else name
            if name.startswith("-O"):
                by_level = not path and self.has("optimization-level")
                return "--optimization-level" if by_level else "--compilation-config", path, name[2:] or attached
        if name not in self.known and name[:2] in self.known and not path and not meant_by(f"-{name}", self.known):
            return name[:2], "", text[2:]  # as in -qawq
        return name, path, attached

    def _is_live(self, row: Flag) -> bool:
        return self.version.within(row.since, row.before) and (self.serves or not row.only_serve)

    def _set(self, row: Flag, setting: Setting) -> None:
        if not all(word.known for word in setting.words):
            self.given.pop(row.key, None)
            self.hidden[row.key] = setting
            self.unknown_values += [word for word in setting.words[1:] if not word.known]  # they may be more flags
        elif setting.path:
            self._set_key(row, setting)
        elif all(self._accepts(row, setting, word) for word in setting.words):
            self._keep(row, setting)

    def _keep(self, row: Flag, setting: Setting) -> None:
        self.hidden.pop(row.key, None)
        if (earlier := self.given.get(row.key)) and earlier.path and not setting.path:
            earlier, setting = setting, earlier  # dotted keys replace the whole value, wherever they stand
        if earlier and not (row.repeats or earlier.path) and self.is_own(earlier):
            self.overridden.append((earlier, setting))
        self.given[row.key] = setting

    def _set_key(self, row: Flag, setting: Setting) -> None:
        *parents, last = setting.path.removesuffix("+").split(".")
        if row.takes not in ("json", "text", "list", "maybe") or row.each or row.vocabulary == "choices":
            self.fault(f"{setting.spelling} has no keys", f"write {setting.spelling} alone", setting.flag.span)
            return
        if row.vocabulary == "keys" and not self._knows_key(row, setting, (*parents, last)[0]):
            return
        self._keep(row, setting)
        table = self._dotted.setdefault(row.key, {})
        for parent in parents:
            table[parent] = table[parent] if isinstance(table.get(parent), dict) else {}
            table = table[parent]
        if setting.path.endswith("+"):
            table[last] = (table[last] if isinstance(table.get(last), list) else []) + setting.text.split(",")
        else:
            value = values.decoded(setting.text, self.syntax.suffixes)
            table[last] = setting.text if value is values.NOT_JSON else value

    def _accepts(self, row: Flag, setting: Setting, word: Word) -> bool:
        text, kind = word.text, row.each or row.takes
        if values.HIDDEN in text or (row.optional and text in _NO_VALUE) or not self.version.within(row.typed_since):
            return True
        if row.key == "max-model-len" and text.strip().lower() == "auto" and self.version.since("0.14"):
            return True
        setting = setting._replace(words=(word,), span=word.span)
        suffixes = self.syntax.suffixes if kind == "size" or row.vocabulary == "keys" else {}
        if expected := values.expectation(kind, text, suffixes):
            self.refuse_setting(setting, expected, values.meant_number(kind, text))
            return False
        if row.vocabulary == "keys":
            if isinstance(table := values.decoded(text, suffixes), dict):
                return all(self._knows_key(row, setting, key, table) for key in table)
            self.refuse_setting(setting, "a JSON object")
            return False
        return row.vocabulary != "choices" or self._knows_word(row, setting)

    def _vocabulary(self, row: Flag) -> frozenset[str] | None:
        """None where the tables cannot tell."""
        sure = self.syntax.complete and not self.version.outside
        return words_at(vocabulary(self.syntax, row), self.version) if sure else None

    def knows_name(self, key: str) -> bool:
        """Whether a flag's value is in the engine's registry, if the flag is given. Notes a fault if it is not."""
        return key not in self.given or self._knows_word(flags(self.syntax)[f"--{key}"], self.given[key])

    def _knows_word(self, row: Flag, setting: Setting) -> bool:
        words, fold = self._vocabulary(row), wording.folded if row.folds else str
        if words is None or fold(setting.text) in map(fold, words):
            return True
        why, near = (
            changed(vocabulary(self.syntax, row), setting.text, self.version),
            values.nearest(setting.text, words),
        )
        name, text = setting.spelling, setting.text[:80]
        message = f"{name} {text} {why}" if why else f"{name} has no choice {text!r}"
        fix = f"did you mean {near}?" if near else f"give one of {values.listed(words, 40)}"
        self.fault(message, fix, setting.span, _corrected(name, near))
        return False

    def _knows_key(self, row: Flag, setting: Setting, key: str, table: dict[str, Any] | None = None) -> bool:
        if (keys := self._vocabulary(row)) is None or key in keys:
            return True
        why, near = changed(vocabulary(self.syntax, row), key, self.version), values.nearest(key, keys)
        near = None if why else near
        if table:
            kept = {near if name == key else name: value for name, value in table.items() if near or name != key}
            proposal = flag(setting.spelling, json.dumps(kept))
        else:
            dotted = f"{setting.spelling}.{setting.path.replace(key, near or '', 1)}"
            proposal = renamed(setting.flag, dotted) if near else dropped(setting.flag)
        self.fault(
            f"{setting.spelling} has no key {key[:80]!r}" + (f": it {why}" if why else ""),
            f"did you mean {near}?" if near else f"remove it; the keys are {values.listed(keys)}",
            setting.span if table else setting.flag.span,
            remedy(proposal, gives_up="" if near else f"the key {key[:80]}"),
        )
        return False

    def fault(self, message: str, fix: str, span: Span | None, *remedies: Remedy) -> None:
        if (problem := Problem("error", message, fix, span, remedies=remedies)) not in self.faults:
            self.faults.append(problem)

    def refuse_setting(self, setting: Setting, expected: str, meant: str | None = None) -> None:
        """JSON is not repeated, as it may hold a secret."""
        name, span = setting.spelling, setting.span
        if "JSON" in expected:
            self.fault(f"{name} takes {expected}", "check its quotes, and quote its keys", span)
        else:
            fix = f"write {meant}" if meant else "correct the value"
            self.fault(f"{name} takes {expected}, not {setting.text[:80]!r}", fix, span, _corrected(name, meant))

    @property
    def is_open(self) -> bool:
        """Whether the launch has settings that cannot be seen from here."""
        return bool(self.unknown_values) or self.hides_config

    @property
    def hides_config(self) -> bool:
        return bool(self.word("config")) and not self.launch.configured

    def is_own(self, setting: Setting) -> bool:
        """Whether it stands in the command, and not in a config file."""
        return not any(setting.flag is word for word in self.launch.configured)

    def has(self, key: str) -> bool:
        """Whether this version has such a flag."""
        return (found := self.known.get(f"--{key}")) is not None and self._is_live(found.flag)

    def word(self, key: str) -> Word | None:
        """A flag's first value, known or not. The verdict is not taken to rest on it."""
        setting = self.given.get(key) or self.hidden.get(key)
        return setting.words[0] if setting and setting.words else None

    @property
    def model(self) -> Word | None:
        """After `serve`, a word of its own beats the config file's."""
        key = "model-path" if self.has("model-path") else "model"
        named = self.given.get(key) or self.hidden.get(key)
        beaten = named and self.serves and self.positional and not self.is_own(named)
        return self.word(key) if named and not beaten else self.positional

    @property
    def model_span(self) -> Span | None:
        """It stands for a default, which has no place of its own."""
        return self.model.span if self.model else None

    def span(self, *keys: str) -> Span | None:
        """Of the first of these that is set."""
        return next((self.given[key].span for key in keys if key in self.given), None)


def _corrected(name: str, meant: str | None) -> Remedy:
    return remedy(flag(name, meant), gives_up="" if meant else f"the setting of {name}")


def _valued(name: str, word: Word, *proposals: Proposal) -> Problem:
    fix, remedies = f"write {name} alone, or leave it out", (remedy(*proposals),) * bool(proposals)
    return Problem("error", f"{name} takes no value", fix, word.span, remedies=remedies)


def _is_flag(word: Word) -> bool:
    return bool(_LOOKS_LIKE_FLAG.fullmatch(word.text))


def _take(words: list[Word], most: int) -> tuple[Word, ...]:
    taken: list[Word] = []
    while words and len(taken) < most and not _is_flag(words[-1]):
        taken.append(words.pop())
    return tuple(taken)
