"""From a token to the words that a program gets."""

import fnmatch
import itertools
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gpu_advisor.readers.configs.shell.arithmetic import Calculator
from gpu_advisor.readers.configs.shell.budget import Budget
from gpu_advisor.readers.configs.shell.state import ARGUMENTS, State, Variable
from gpu_advisor.readers.configs.shell.tokens import Token
from gpu_advisor.readers.configs.shell.words import (
    NAME,
    Arithmetic,
    Literal,
    Parameter,
    Part,
    Parts,
    Substitution,
    in_double_quotes,
)
from gpu_advisor.readers.configs.text import UNKNOWN, Text


@dataclass
class Outside:
    """A script is read as if it were run with no arguments and no variables, but for those that it insists on."""

    required: set[str] = field(default_factory=set)
    asked: list[str] = field(default_factory=list)
    """Those that it has tested for being empty, in order."""

    def lacks(self, name: str) -> bool:
        self.asked.append(name)
        return name not in self.required


class _Piece(NamedTuple):
    text: Text
    quoted: bool
    splits: bool = False


_NEXT_WORD = _Piece(Text(), False)
_CLASSES = {"space": " \t\n", "blank": " \t", "digit": "0-9", "alpha": "a-zA-Z", "alnum": "a-zA-Z0-9"}
_CASES: dict[str, Callable[[str], str]] = {"^": str.upper, ",": str.lower}


def _whole(texts: Sequence[Text]) -> Text:
    filled = [text for text in texts if text.chars] or list(texts[-1:])
    return filled[0] if len(filled) == 1 else Text.joined(filled)


def is_empty(text: Text) -> bool | None:
    """What may come from outside counts as not given."""
    runs = [run for run in text.runs if run.chars and not run.optional]
    return not runs if all(not run.expression for run in runs) else False if text.chars.strip(UNKNOWN) else None


@dataclass(frozen=True)
class Expander:
    state: State
    budget: Budget
    outside: Outside
    output_of: Callable[[Text], Text | None]

    def words(self, token: Token) -> list[Text]:
        place = token.text.requoted(shlex.quote)
        words = []
        for parts in self._braces(token.parts):
            pieces = list(self._pieces(self._home(parts)))
            bare = "".join(piece.text.chars for piece in pieces if not piece.quoted)
            for word in self._split(pieces):
                self.budget.spend(2)
                matches_files = "*" in bare and re.fullmatch(r"[^=]*(/[^=]*|\.gguf)", word.chars) and "*" in word.chars
                words.append((Text.unknown(word.shown, place) if matches_files else word).through(place))
        return words

    def string(self, parts: Parts) -> Text:
        """As in an assignment, where nothing is split."""
        texts = [Text.plain(" ") if piece is _NEXT_WORD else piece.text for piece in self._pieces(self._home(parts))]
        return self.budget.holding(_whole(texts))

    def pattern(self, parts: Parts) -> re.Pattern[str] | None:
        pieces = list(self._pieces(parts))
        if not all(piece.text.known for piece in pieces):
            return None
        glob = "".join(re.sub(r"([*?[])", r"[\1]", p.text.chars) if p.quoted else p.text.chars for p in pieces)
        glob = re.sub(r"\[:(\w+):\]", lambda name: _CLASSES.get(name[1], ""), glob).replace("[^", "[!")
        self.budget.spend(5 + len(glob))
        return re.compile(fnmatch.translate(glob))

    def number(self, expression: str) -> int | None:
        return Calculator(self.state, self.budget).value(expression)

    def key(self, name: str, subscript: Text) -> str | None:
        held = self.state.variables.get(name, Variable())
        if held.kind == "A":
            return subscript.chars if subscript.known else None
        index = self.number(subscript.chars)
        return None if index is None else str(index if index >= 0 else len(held.items) + index)

    def _home(self, parts: Parts) -> Parts:
        if not (parts and isinstance(first := parts[0], Literal) and not first.quoted):
            return parts
        if not first.text.chars.startswith("~/") and (first.text.chars, len(parts)) != ("~", 1):
            return parts
        return (Parameter(first.text[:1], True, "HOME"), Literal(first.text[1:], False), *parts[1:])

    def _braces(self, parts: Parts) -> Iterator[Parts]:
        """a{b,c} and {1..4}. Expansions and quoted stretches stand as one character each."""
        bare = [isinstance(part, Literal) and not part.quoted for part in parts]
        outline = "".join(part.text.chars if plain else "?" for part, plain in zip(parts, bare, strict=True))
        found = re.search(r"\{(?:(-?[0-9]{1,9})\.\.(-?[0-9]{1,9})|([^{},]*+,[^{}]*+))\}", outline)
        if not found:
            yield parts
            return
        self.budget.spend(len(outline))
        atoms: list[Part] = []
        for part, plain in zip(parts, bare, strict=True):
            atoms += (Literal(part.text[i : i + 1], False) for i in range(len(part.text.chars))) if plain else [part]
        middles: Iterator[Sequence[Part]]
        if found[3] is None:
            first, last = int(found[1]), int(found[2])
            numbers = range(first, last + 1) if first <= last else range(first, last - 1, -1)
            width = max(len(end) if re.match(r"-?0.", end) else 0 for end in (found[1], found[2]))
            place = Text.joined(atom.text for atom in atoms[found.start() : found.end()])
            middles = ([Literal(place.reads(f"{number:0{width}}"), False)] for number in numbers)
        else:
            commas = [found.start(), *(i for i in range(*found.span()) if outline[i] == ","), found.end() - 1]
            middles = (atoms[start + 1 : end] for start, end in itertools.pairwise(commas))
        for middle in middles:
            with self.budget.nested():
                yield from self._braces((*atoms[: found.start()], *middle, *atoms[found.end() :]))

    def _split(self, pieces: Sequence[_Piece]) -> Iterator[Text]:
        separators = held.chars if (held := self.state.value("IFS")) and held.known else " \t\n"
        blank, other = (re.escape("".join(c for c in separators if c.isspace() == kind)) for kind in (True, False))
        gaps = [f"[{blank}]*+[{other}][{blank}]*" if blank else f"[{other}]"] * bool(other) + [f"[{blank}]+"] * bool(
            blank
        )
        word: list[Text] = []
        for piece in pieces:
            text, position = piece.text, 0
            cuts = re.finditer("|".join(gaps), text.chars) if piece.splits and gaps else ()
            for cut in cuts:
                self.budget.spend()
                word += [text[position : cut.start()]] if cut.start() > position or cut[0].strip() else []
                yield from [_whole(word)] if word else []
                word, position = [], cut.end()
            if piece is _NEXT_WORD:
                yield from [_whole(word)] if word else []
                word = []
            elif piece.quoted or len(text.chars) > position:
                word.append(text[position:] if position else text)
        yield from [_whole(word)] if word else []

    def _pieces(self, parts: Parts, *, splits: bool = False) -> Iterator[_Piece]:
        for part in parts:
            self.budget.spend()
            if isinstance(part, Literal):
                yield _Piece(part.text, part.quoted, splits and not part.quoted)
                continue
            with self.budget.nested():
                pieces = list(self._expanded(part))
            yield from pieces

    def _expanded(self, part: Parameter | Arithmetic | Substitution) -> Iterator[_Piece]:
        texts: Sequence[Text] | None
        if isinstance(part, Arithmetic):
            number = self.number(self.string(part.parts).chars)
            texts = None if number is None else [_computed(part, str(number))]
        elif isinstance(part, Substitution):
            comment = re.fullmatch(r"\s*(#.*|:( .*)?)?", part.script.chars)
            output = Text() if comment else self.output_of(part.script)
            texts = [_computed(part, output.chars)] if output and output.known else None
        else:
            texts = self._items(part)
            if texts is not None and part.operator.endswith(("-", "=", "+", "?")):
                if (pieces := self._default(part, texts)) is not None:
                    yield from pieces
                    return
            elif texts is not None:
                texts = self._operated(part, texts)
            if texts is not None and _selects(part) == "*" and part.quoted:
                gap = Text.plain(held.chars[:1] if (held := self.state.value("IFS")) else " ")
                texts = [Text.joined([piece for text in texts for piece in (gap, text)][1:])]
            elif texts == [] and not _selects(part):
                texts = [Text()]
        for index, text in enumerate([_unknown(part)] if texts is None else texts):
            yield from [_NEXT_WORD] * bool(index)
            yield _Piece(self.budget.holding(text), part.quoted, not part.quoted)

    def _items(self, part: Parameter) -> list[Text] | None:
        """Before any operator. None if they are unknown."""
        name, selects = part.name, _selects(part)
        if part.prefix == "!" and not selects:
            target = self.state.value(name)
            name = target.chars if target and re.fullmatch(NAME, target.chars) else ""
        if not name or name in ("?", "$", "!", "-", "RANDOM", "SECONDS", "UID", "EUID", "HOSTNAME", "OSTYPE", "USER"):
            return None
        arguments = self.state.variables.get(ARGUMENTS)
        if name == "#":
            sure = all(text.known for text in arguments.items.values()) if arguments else self.outside.lacks("$#")
            return [_computed(part, str(len(self.state.values(ARGUMENTS))))] if sure else None
        if name in ("@", "*"):
            return self.state.values(ARGUMENTS)
        positional = name.isdigit() and name != "0"
        held = arguments if positional else self.state.variables.get(name)
        if held is None:
            return [] if selects else [Text.unknown(f"${name}", _place(part), optional=True)]
        self.budget.spend(len(held.items) // 4)
        if selects:
            return [*map(Text.plain, held.items)] if part.prefix == "!" else list(held.items.values())
        position = str(int(name[:9]) - 1) if positional else "0"
        if (key := position if part.subscript is None else self.key(name, self.string(part.subscript))) is None:
            return None
        if key in held.items:
            return [held.items[key]]
        return [] if all(text.known for text in held.items.values()) else None

    def _default(self, part: Parameter, texts: Sequence[Text]) -> list[_Piece] | None:
        """For ${X:-y} and its kin. None where the variable's own value stands."""
        value = Text.joined(texts)
        unset = not texts or (bool(value.chars) and all(run.optional for run in value.runs if run.chars))
        missing = is_empty(value) if part.operator.startswith(":") else unset
        if missing is None:
            return [_Piece(_unknown(part, value), True)]
        if part.operator.endswith("?"):
            self.outside.required.update([f"${part.name}"] * missing)
            return [_Piece(Text.unknown(f"${part.name}", _place(part)), True)] if missing else None
        if unset and not part.operands[0] and not self.outside.lacks(f"${part.name}"):  # ${X:-} is a test of X
            return [_Piece(_unknown(part, value), True)]
        nothing = _Piece(_computed(part, ""), part.quoted)
        if missing == part.operator.endswith("+"):
            return [nothing] * (not _selects(part)) if missing else None
        if part.operator.endswith("="):
            self.state.set(part.name, value := self.string(part.operands[0]))
            return [_Piece(value, part.quoted, not part.quoted)]
        return [*self._pieces(self._home(part.operands[0]), splits=True)] or [nothing]

    def _operated(self, part: Parameter, texts: list[Text]) -> list[Text] | None:
        operator, selects = part.operator, _selects(part)
        if not operator and part.prefix != "#":
            return texts
        if operator == ":":
            return self._sliced(part, texts)
        if not all(text.known for text in texts):
            return None
        if part.prefix == "#":
            return [_computed(part, str(len(texts) if selects else len(Text.joined(texts).chars)))]
        if change := _CASES.get(operator[0]):
            count = None if len(operator) == 2 else 1
            return [_computed(part, change(t.chars[:count]) + t.chars[count or len(t.chars) :]) for t in texts]
        pattern = self.pattern(part.operands[0])
        new = self.string(part.operands[1]) if len(part.operands) > 1 else Text()
        if not pattern or not new.known:
            return None
        return [_computed(part, self._replaced(text.chars, operator, pattern, new.chars)) for text in texts]

    def _sliced(self, part: Parameter, texts: list[Text]) -> list[Text] | None:
        start, *count = numbers = [self.number(self.string(operand).chars) for operand in part.operands]
        if start is None or None in numbers:
            return None
        length = count[0] if count else None
        if _selects(part):
            items = [self.state.value("0") or Text(), *texts] if part.name in ("@", "*") else texts
            return items[start:][:length] if start >= -len(items) else []
        value = Text.joined(texts)
        inside = start >= -len(value.chars)
        return [_computed(part, value.chars[start:][:length] * inside)] if value.known else None

    def _replaced(self, chars: str, operator: str, pattern: re.Pattern[str], new: str) -> str:
        size, longest = len(chars), operator not in ("#", "%")
        lengths = range(size, -1, -1) if longest else range(size + 1)
        self.budget.scan(size * size // 4)
        if operator.endswith("#"):
            return next((new + chars[n:] for n in lengths if pattern.match(chars[:n])), chars)
        if operator.endswith("%"):
            return next((chars[: size - n] + new for n in lengths if pattern.match(chars[size - n :])), chars)
        result, start = "", 0
        while start < size:
            end = next((end for end in range(size, start, -1) if pattern.match(chars, start, end)), None)
            if end and operator == "/":
                return result + new + chars[end:]
            self.budget.scan(len(new))
            result, start = (result + new, end) if end else (result + chars[start], start + 1)
        return result


def _selects(part: Parameter) -> str:
    """ "@" or "*" if it stands for all of an array."""
    mark = "".join(inner.text.chars for inner in part.subscript) if part.subscript else part.name
    return mark if mark in ("@", "*") else ""


def _place(part: Part) -> Text:
    return part.text.requoted(in_double_quotes if part.quoted else shlex.quote)


def _computed(part: Part, chars: str) -> Text:
    return _place(part).reads(chars)


def _unknown(part: Part, value: Text | None = None) -> Text:
    """Only the start of the expression is shown: the rest could hold a secret."""
    if isinstance(part, Parameter):
        shown = part.text.shown if not part.operator else f"${{{part.name}{part.operator}...}}"
    else:
        shown = part.text.shown if re.fullmatch(r"[^ ]*|\$\(\(.*", part.text.shown) else _abridged(part.text.shown)
    hints = [part.text.shown, *(run.hint for run in (value.runs if value else ()))]
    return Text.unknown(shown, _place(part), " ".join(hints)[:400])


def _abridged(substitution: str) -> str:
    return f"{substitution.split()[0]} ...{substitution[-1]}"
