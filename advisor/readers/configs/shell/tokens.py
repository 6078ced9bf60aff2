"""A script cut into tokens, as bash cuts it. Where a slip would break a command, they are those that were meant."""

import re
import shlex
from dataclasses import dataclass, replace
from typing import Literal as OneOf

from gpu_advisor.readers.configs import slips
from gpu_advisor.readers.configs.shell.budget import Budget
from gpu_advisor.readers.configs.shell.words import GLUED_FLAG, NAME, Literal, Parts, Scanner, refuse
from gpu_advisor.readers.configs.text import Text
from gpu_advisor.rules.assessment import Finding

Kind = OneOf["word", "keyword", "operator", "redirection", "array", "test", "arithmetic", "patterns"]


@dataclass(frozen=True)
class Token:
    kind: Kind
    text: Text
    parts: Parts = ()
    inner: tuple["Token", ...] = ()
    """The words of an array, of [[ ]] or of a case's patterns."""
    slips: tuple[Finding, ...] = ()
    orphan: bool = False
    """It was meant to go on with the command before it, which the shell ends there."""


ASSIGNMENT = re.compile(rf"({NAME})(\[[^]=]*\])?(\+?)=")
CLOSERS = ("}", ")", "done", "fi", "esac")
_END = r"(?=[\s;&|()<>]|\Z)"
_BLANKS = re.compile(r"(?:[ \t]|\\\n)*+(?:#.*)?")
_SPACE = re.compile(r"(?:[ \t\n]|\\\n|#.*)*+")
_KEYWORD = re.compile(rf"(?:if|then|elif|else|fi|case|esac|for|select|while|until|do|done|function|[{{}}!]){_END}")
_OPERATOR = re.compile(r";;&?|;&|&&|\|[|&]?|&(?!>)|[;()\n]")
_REDIRECTION = re.compile(r"(?:[0-9]{1,3}|&|\{\w{1,40}\})?(<<<|<<-?|[<>]&|>[>|]|<>|[<>])(?!\()[ \t]*")
_EMPTY_BRACKETS = re.compile(r"\([ \t]*\)")
_STRING = r'"(?:[^"\\\n$]|\\.)*+"'
JSON = re.compile(rf"(--[\w.-]+=)?(\{{ ?{_STRING} ?:(?:{_STRING}|[\w.:, \[\]{{}}+]|-(?=[0-9]))*\}})(?=[\s;]|\Z)")
_BARE = r"(?:[^\s;&|()<>'\"$`\\]|\\[^\s()|])"
_PATTERN = re.compile(rf"(?!\w+\+?=\(){_BARE}*+(?<![@!])\((?:{_BARE}|[|(]|\)(?=[^\s;]))++\)?(?<![|(])(?=\s|\Z)")
_PLAIN_WORD = re.compile(r"[\w./:,=+%\[\]-]++(?=[ \t\n;])")
_FLAG = re.compile(r"--?[A-Za-z]")
_SPACED_BACKSLASH = re.compile(r"\\[ \t]+(?=#|\n)")
_LINE_END = re.compile(rf"{_BLANKS.pattern}(?:\n|\\[ \t])")
_GAP = re.compile(rf"(?:{_SPACE.pattern}{_SPACED_BACKSLASH.pattern})*+{_SPACE.pattern}")


def tokens_of(script: Text, budget: Budget) -> list[Token]:
    budget.admit(script.chars)
    return _Lexer(script, budget).run()


class _Lexer:
    def __init__(self, script: Text, budget: Budget, start: int = 0) -> None:
        self.scan = Scanner(script, budget, self._commands_end)
        self.scan.position = self.command_start = start
        self.tokens: list[Token] = []
        self.here_documents: list[str] = []
        self.open_brackets = 0
        self.at_command = True

    def run(self, *, until_bracket: bool = False) -> list[Token]:
        scan, start = self.scan, self.scan.position
        while True:
            scan.budget.spend()
            mend = self._broken_continuation()
            scan.take(_BLANKS)
            if until_bracket and not self.open_brackets and scan.sees(r"\)"):
                return self.tokens
            if scan.position >= len(scan.chars):
                return refuse(scan.script[start - 1 : start], "a ( is never closed") if until_bracket else self.tokens
            count = len(self.tokens)
            self._next()
            if mend and len(self.tokens) > count:
                token = self.tokens[count]
                self.tokens[count] = replace(token, slips=(*token.slips, mend), orphan=mend.severity == "warning")

    def _commands_end(self, start: int) -> int:
        inner = _Lexer(self.scan.script, self.scan.budget, start)
        inner.run(until_bracket=True)
        return inner.scan.position

    def _add(self, kind: Kind, start: int, parts: Parts = (), inner: tuple[Token, ...] = ()) -> None:
        self.tokens.append(Token(kind, self.scan.since(start), parts, inner))

    def _next(self) -> None:
        scan, start = self.scan, self.scan.position
        if self.at_command:
            self.command_start = start
            if scan.take(r"time(?:[ \t]+-p)?[ \t]+(?!-)"):
                return
            if keyword := scan.take(_KEYWORD):
                self._add("keyword", start)
                self._after(keyword[0])
                return
            if self._compound_word():
                self.at_command = False
                return
        if scan.take(_EMPTY_BRACKETS):
            self._add("operator", start)
            self.at_command = True
        elif not self.at_command and (value := self._unquoted_value(self.tokens[-1])):
            self.tokens.append(value)
        elif operator := scan.take(_OPERATOR):
            self._add("operator", start)
            self._after(operator[0])
        elif redirection := scan.take(_REDIRECTION):
            target = self._word()
            if redirection[1] in ("<<", "<<-"):
                end = re.escape("".join(part.text.chars for part in target.parts))
                self.here_documents.append(rf"\t*{end}" if redirection[1] == "<<-" else end)
            self._add("redirection", start, target.parts)
            self.at_command = False
        else:
            self.tokens.append(self._word())
            self.at_command = False

    def _after(self, symbol: str) -> None:
        scan, self.at_command = self.scan, True
        self.open_brackets += {"(": 1, ")": -1}.get(symbol, 0)
        if symbol == "\n":
            for end in self.here_documents:
                scan.budget.spend(20)
                found = re.compile(rf"^{end}$", re.MULTILINE).search(scan.chars, scan.position)
                scan.position = found.end() if found else len(scan.chars)
            self.here_documents.clear()
        elif symbol in ("case", "for", "select", "function"):
            scan.take(_BLANKS)
            if not (symbol == "for" and self._compound_word()):
                self.tokens.append(self._word())
            if symbol != "function" and (found := scan.take(rf"{_SPACE.pattern}(in){_END}")):
                self._add("keyword", found.start(1))
                self.at_command = symbol == "case"
        if symbol == "case" or symbol.startswith((";;", ";&")):
            self._patterns()

    def _patterns(self) -> None:
        scan = self.scan
        scan.take(_SPACE)
        start, words = scan.position, list[Token]()
        if scan.sees(rf"esac{_END}"):
            return
        scan.take(r"\(")
        while not words or scan.take(r"\|"):
            scan.take(_BLANKS)
            words.append(self._word())
            scan.take(_BLANKS)
        scan.take(r"\)") or refuse(scan.script[start : start + 1], "a case has a pattern with no ) or lacks its esac")
        self._add("patterns", start, inner=tuple(words))

    def _compound_word(self) -> bool:
        scan, start = self.scan, self.scan.position
        if (parts := scan.arithmetic()) is not None:
            self._add("arithmetic", start, parts)
        elif scan.take(r"\[\[(?=\s)"):
            self._add("test", start, inner=self._words_until(rf"\]\]{_END}", r"&&|\|\||[()<>|&;]"))
        return scan.position > start

    def _words_until(self, closing: str, operators: str | None = None) -> tuple[Token, ...]:
        scan, opening, words = self.scan, self.scan.position, list[Token]()
        while scan.take(_SPACE) and not scan.take(closing):
            scan.budget.spend()
            start = scan.position
            if operators and scan.take(operators):
                words.append(Token("operator", scan.since(start)))
            else:
                words.append((self._unquoted_value(words[-1]) if words and not operators else None) or self._word())
            if scan.position == start:
                refuse(scan.script[opening - 1 : opening], "a bracket is never closed")
        return tuple(words)

    def _word(self) -> Token:
        scan, start = self.scan, self.scan.position
        if scan.take(_PLAIN_WORD):
            text = scan.since(start)
            return Token("word", text, (Literal(text.requoted(shlex.quote), False),))
        with scan.budget.nested():
            if scan.take(r"[<>](?=\()"):
                parts: Parts = (scan.substitution(start, quoted=True),)
            elif scan.take(rf"{ASSIGNMENT.pattern}\("):
                inner = self._words_until(r"\)")
                return Token("array", scan.since(start), inner=inner)
            else:
                parts = scan.parts()
                while scan.sees(r"(?<=[@?*+!])\((?!\))"):  # an extended glob
                    scan.take(r"\(")
                    parts = (*parts, Literal(Text.unknown("(...)"), True), *scan.balanced(), *scan.parts())
        last = scan.position - 2
        if last > start and scan.chars[last - 1] != "\\" and _SPACED_BACKSLASH.match(scan.chars, last):
            scan.position, parts = last, parts[:-1]
        text = scan.since(start)
        while text.chars.endswith("\\\n"):
            scan.position -= 2
            text = scan.since(start)
        return Token("word", text, parts)

    def _unquoted_value(self, previous: Token) -> Token | None:
        """Takes JSON or a pattern after a flag, as if it had its quotes."""
        scan, start = self.scan, self.scan.position
        after_flag = _FLAG.match(previous.text.chars) or scan.sees(_FLAG)
        if after_flag and (found := JSON.match(scan.chars, start, start + 4096)):
            value, cause = scan.script[found.start(2) : found.end()], "the shell takes the quotes out of this JSON"
        elif after_flag and (found := scan.sees(_PATTERN)):
            value, cause = scan.script[start : found.end()], "the shell takes these brackets for its own, and stops"
        else:
            return None
        scan.position = found.end()
        text, finding = scan.since(start), slips.unquoted(value, shlex.quote(value.chars), cause)
        return Token("word", text, (Literal(text, True),), slips=(finding,))

    def _broken_continuation(self) -> Finding | None:
        """Steps over the end of a line, if the command was plainly meant to go on after it."""
        scan, start = self.scan, self.scan.position
        if not self.at_command and scan.take(GLUED_FLAG):
            backslash, message = scan.script[start : start + 1], "with no space here, the next flag joins this word"
            return slips.slip("missing-space", "error", backslash, message, "put a space before it", (backslash, " \\"))
        if self.at_command or self.here_documents or not scan.sees(_LINE_END):
            return None
        found = scan.sees(_GAP)
        assert found
        gap, end = found[0], found.end()
        if "\n" not in gap or end == len(scan.chars):
            return None
        spaced = _SPACED_BACKSLASH.search(re.sub(r"#.*", lambda comment: "#" * len(comment[0]), gap))
        if not spaced and not self._goes_on(gap, end):
            return None
        scan.position, place = end, scan.script[start:end]
        if spaced:
            return slips.space_after_backslash(place[spaced.start() : spaced.end()], (place, _joining(gap)))
        if comment := re.search(r"#.*", gap):
            cause, fix, at = "a comment", "move it above the command, or write it as `# ...` \\", comment.span()
        elif "\\" in gap:
            cause, fix, at = "an empty line", "remove the empty line", (gap.index("\\"), gap.index("\\") + 1)
        else:
            cause, fix, at = "a missing backslash", "end the line with a backslash", None
        marked = place[at[0] : at[1]] if at else self.tokens[-1].text
        return slips.cut_short(marked, cause, fix, (place, _joining(gap)))

    def _goes_on(self, gap: str, end: int) -> bool:
        chars = self.scan.chars
        if _FLAG.match(chars, end):
            return True
        if _KEYWORD.match(chars, end) or _OPERATOR.match(chars, end) or "\\\n" not in chars[self.command_start : end]:
            return False
        first_line = chars.rfind("\n", 0, self.command_start) + 1
        self.scan.budget.scan(end - first_line)
        *between, indent = gap.split("\n")
        deeper = len(indent) > self.command_start - first_line
        continued = between[-1].endswith("\\") or re.compile(r".*\\\n").match(chars, end)
        return deeper and bool(continued)


def _joining(gap: str) -> str:
    """The same lines, each continued. A comment survives inside backticks."""
    *lines, indent = gap.split("\n")
    kept = []
    for number, line in enumerate(lines):
        before, mark, comment = line.partition("#")
        comment = re.sub(r"[\\`]", "", comment).rstrip()
        lead = " " if number == 0 else before.partition("\\")[0]
        if mark or number == 0:
            kept.append(f"{lead}`#{comment}` \\\n" if mark else " \\\n")
    return "".join(kept) + indent
