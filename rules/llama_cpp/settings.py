"""Reads flags and variables as llama.cpp does (common/arg.cpp): the environment first, and the last value holds."""

import copy
import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Self

from gpu_advisor.rules.launch import Launch, Span, Word
from gpu_advisor.rules.llama_cpp.flags import BENCH, Flag, by_variable, flags, program_named
from gpu_advisor.rules.llama_cpp.values import leading_integer, rules_on
from gpu_advisor.rules.llama_cpp.versions import RELEASES

ON, OFF, AUTO = ("on", "enabled", "true", "1"), ("off", "disabled", "false", "0"), ("auto", "-1")
_SIZING = re.compile(
    r"ctx-size|u?batch-size|parallel|flash-attn|cache-type-.|(no-)?kv-.*|swa-full|device|gpu-layers|split-mode|main-gpu"
    r"|tensor-split|override-.*|.*cpu-(moe|ffn)|fit.*|rope-(scal|freq-scale).*|yarn-orig-ctx|load-mode|mlock|mmap|rpc"
    r"|spec-(type|draft-(model|hf|n-max|ngl|type-.|device|ctx-size))|mmproj.*|lora(-scaled)?|n-(prompt|gen|depth)|pg"
)
"""The settings on which a verdict can rest."""


class Setting(NamedTuple):
    spelling: str
    value: Word
    name: Word | None = None
    """The flag as it is written. None for a variable."""


class Fault(NamedTuple):
    setting: Setting
    expected: str | None
    """In words. None where the value is missing."""
    choices: Sequence[str] = ()


class Settings:
    """Values by their flag's key. A value that the program would refuse is noted in `faults`."""

    def __init__(self, launch: Launch) -> None:
        self.version = RELEASES.find(launch.build.version)
        self.program = program_named(launch.program)
        self.given: dict[str, list[Setting]] = {}
        self.unknown: dict[str, Setting] = {}
        """Those whose last value only running the user's file would tell. They read as unset."""
        self.unknown_words: list[Word] = []
        """Such words in a flag's place."""
        self.unknown_flags: list[Word] = []
        self.doubted_flags: list[Word] = []
        """Those that came or went at about the time of this build."""
        self.ignored_variables: list[Setting] = []
        self.swallowed: list[Setting] = []
        """Those whose value is the next flag."""
        self.cut_short: list[Setting] = []
        self.faults: list[Fault] = []
        self._read_variables(launch)
        self._read_arguments(launch)

    def with_only(self, given: Mapping[str, Setting]) -> Self:
        """With these values in place of all that were given."""
        other = copy.copy(self)
        other.given = {key: [setting] for key, setting in given.items()}
        other.faults, other.cut_short = list(self.faults), list(self.cut_short)
        return other

    def _read_variables(self, launch: Launch) -> None:
        negated, variables = [], by_variable(self.program)
        for name, word in launch.env.items():
            setting, plain = Setting(name, word), name.replace("LLAMA_ARG_NO_", "LLAMA_ARG_")
            flag = variables.get(plain) or variables.get(name)
            if flag and name != plain and flag.negations and flag.exists(plain, self.version):
                negated.append((flag, setting))  # whatever its value, this form wins
            elif not flag or name not in flag.variables:
                self.ignored_variables += [setting] * name.startswith("LLAMA_ARG_")
            elif flag.exists(name, self.version) is False:
                if flag.refuses_old_variables and flag.days(name)[1]:
                    self.unknown_flags.append(Word(name, word.span))
                else:
                    self.ignored_variables.append(setting)
            elif name != plain and flag.negations:
                negated += [(flag, setting)] if word.text in ON else []
            elif flag.negations and word.known and word.text not in (*ON, *OFF):
                self.refuse(setting, "on or off", (*ON, *OFF))
            elif not flag.is_switch(self.version) or flag.negations or word.text in ON or not word.known:
                self._set(flag, setting)
            elif word.text not in (*OFF, ""):
                self.ignored_variables.append(setting)
        for flag, (name, word, _) in negated:
            self._set(flag, Setting(name, Word("off", word.span)))

    def _read_arguments(self, launch: Launch) -> None:
        words, known_flags = list(reversed(launch.arguments)), flags(self.program)
        while words:
            word = words.pop()
            name = word.text.replace("_", "-") if word.text.startswith("--") else word.text
            flag = known_flags.get(name) if word.known else None
            exists = flag.exists(name, self.version) if flag else False
            self.doubted_flags += [word] if exists is None else []
            if not flag or exists is False:
                (self.unknown_flags if word.known else self.unknown_words).append(word)
                while words and words[-1].known and not re.match(r"--?[A-Za-z]", words[-1].text):
                    words.pop()  # its value is not a second fault
            elif not (count := flag.values(self.version)):
                self._set(flag, Setting(name, Word("off" if name in flag.negations else "on", word.span), word))
            elif len(words) < count or (words[-1].text in known_flags and not _takes_any_word(flag)):
                self.faults.append(Fault(Setting(name, word, word), None))
            else:
                self.swallowed += [Setting(name, words[-1], word)] if words[-1].text in known_flags else []
                self._set(flag, Setting(name, words[-1], word))
                del words[-count:]

    def _set(self, flag: Flag, setting: Setting) -> None:
        if not setting.value.known:
            self.unknown[flag.key] = setting
            self.given.pop(flag.key, None)
        elif flag.takes != "integer" or self.as_integer(setting) is not None:
            self.unknown.pop(flag.key, None)
            self.given.setdefault(flag.key, []).append(setting)
            if not flag.is_switch(self.version):
                self._hold_to_rules(flag.key, setting)

    def _hold_to_rules(self, key: str, setting: Setting) -> None:
        day = self.version.day
        for rule in rules_on(self.program, day).get(key, ()):
            for part in parts(setting) if rule.each else [setting]:
                if wanted := rule.wanted(part.value.text, day):
                    self.refuse(part, wanted, rule.choices_on(day))
                    return

    def refuse(self, setting: Setting, expected: str, choices: Collection[str] = ()) -> None:
        if all(fault.setting != setting for fault in self.faults):
            self.faults.append(Fault(setting, expected, tuple(choices)))

    def as_integer(self, setting: Setting) -> int | None:
        value = leading_integer(setting.value.text)
        if value is None:
            self.refuse(setting, "a whole number")
        elif not re.fullmatch(r"\s*[+-]?[0-9]+\s*", setting.value.text) and setting not in self.cut_short:
            self.cut_short.append(setting)
        return value

    def last(self, key: str) -> Setting | None:
        return self.given[key][-1] if key in self.given else None

    def word(self, key: str) -> Word | None:
        """Its value, known or not."""
        return setting.value if (setting := self.last(key) or self.unknown.get(key)) else None

    def span(self, *keys: str) -> Span | None:
        """Of the first of these that is written in the user's file."""
        return next((use.value.span for key in keys if (use := self.last(key)) and use.value.span), None)

    def text(self, key: str) -> str | None:
        return setting.value.text if (setting := self.last(key)) else None

    def items(self, key: str) -> list[Setting]:
        """For a flag that accumulates: each comma-separated part of each use."""
        return [part for use in self.given.get(key, ()) for part in parts(use)]

    def integer(self, key: str, default: int, least: int = -(2**31)) -> int:
        value = self.as_integer(setting) if (setting := self.last(key)) else None
        if setting and value is not None and value < least:
            self.refuse(setting, f"at least {least}")
            return default
        return default if value is None else value

    def choice(self, key: str, allowed: Collection[str], default: str) -> str:
        for setting in self.given.get(key, ()):
            if setting.value.text not in allowed:
                self.refuse(setting, f"one of {', '.join(allowed)}", allowed)
        return text if (text := self.text(key)) is not None and text in allowed else default

    def switch(self, key: str, default: bool) -> bool:
        return self.choice(key, (*ON, *OFF), "on" if default else "off") in ON

    @property
    def doubts(self) -> list[Word]:
        """The unknown words that could change the verdict."""
        return [*self.unknown_words, *(use.value for key, use in self.unknown.items() if _SIZING.fullmatch(key))]

    def stands_in(self, *keys: str) -> bool:
        """Whether a default decides what an unknown word might, as none of these is given."""
        return bool(self.doubts) and not any(map(self.last, keys))

    @property
    def context_flag(self) -> str:
        return "-d or -p" if self.program == BENCH else "-c"

    @property
    def embeds(self) -> bool:
        return bool(self.last("embedding") or self.last("rerank"))

    @property
    def keyed(self) -> bool:
        return any(word.text for key in ("api-key", "api-key-file") if (word := self.word(key)))


def parts(setting: Setting) -> list[Setting]:
    texts = setting.value.text.split(",")
    return [setting._replace(value=setting.value._replace(text=text)) for text in texts if text or len(texts) == 1]


def _takes_any_word(flag: Flag) -> bool:
    """A number does not, nor does a flag that was once a switch."""
    return flag.takes != "integer" and flag.switch_until == Flag.switch_until
