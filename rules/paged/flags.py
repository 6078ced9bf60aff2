"""An engine's flags, and the spellings that a version of it accepts."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import tomli

from gpu_advisor.rules.versions import Version

if TYPE_CHECKING:
    from gpu_advisor.rules.paged.arguments import Arguments

Kind = Literal["integer", "number", "size", "json", "text", "list", "any", "maybe"]


class Flag(NamedTuple):
    key: str
    """The long name, without its dashes."""
    aliases: Sequence[str] = ()
    takes: Kind | None = None
    """None for a switch. A list takes the words up to the next flag; "any" may have none, and "maybe" one or none."""
    each: Kind | None = None
    """Of a list's words."""
    optional: bool = False
    """None, or an empty word, leaves it unset."""
    vocabulary: Literal["choices", "names", "keys"] | None = None
    """What vocabularies.toml lists for it: the parser's choices, the names in a registry, or a JSON object's keys."""
    folds: bool = False
    """Neither case nor the kind of dash matters in its value."""
    typed_since: str | None = None
    """Before that, it took other forms too."""
    negatable: bool = False
    repeats: bool = False
    """Each use adds to the earlier ones."""
    only_serve: bool = False
    """The `serve` command takes it out before the server's parser runs."""
    since: str | None = None
    idle_since: str | None = None
    """From then on it parses, and does nothing."""
    before: str | None = None
    stub: bool = False
    """After its removal the parser knows it only to refuse it, so it still makes a prefix ambiguous."""
    becomes: Sequence[str] = ()
    """After its removal: its new name, or a switch's successors, in which {key} is that flag's value."""
    replaced_by: str | None = None
    """In words, where there is no such rule."""


class Spelling(NamedTuple):
    flag: Flag
    negates: bool = False


@dataclass(frozen=True, eq=False)
class Syntax:
    title: str
    folder: Path
    """It holds flags.toml, vocabularies.toml and variables.toml."""
    prefix: str
    """Of its variables."""
    suffixes: Mapping[str, int]
    """Of a size. Only the decimal ones may follow a fraction."""
    true_words: tuple[str, ...]
    takes_model: Callable[["Arguments", bool], bool]
    """Whether a word that follows no flag names the model, given whether it is the first."""
    peculiarities: Callable[["Arguments"], None] = lambda _: None
    """Notes the faults that its parser finds beyond argparse's own."""
    foreign: Mapping[str, str] = field(default_factory=dict)
    """Its own flags, by what other engines call them."""
    flexible: bool = False
    """Underscores stand for dashes, and --flag.key sets one key of a JSON value."""
    inverses_since: str | None = None
    """From this version on, --enable-x has the inverse --disable-x, and the other way round."""
    narrows_since: str | None = None
    """Before this version, --dtype auto keeps a checkpoint's bfloat16 on a card that has none."""
    additions: Path | None = None
    """A fork's own flags, as far as they are known."""

    @property
    def complete(self) -> bool:
        return not self.additions


@functools.cache
def read_table(path: Path) -> dict[str, Any]:
    return tomli.loads(path.read_text("utf-8"))


@functools.cache
def flags(syntax: Syntax) -> dict[str, Flag]:
    """Those of every version, by each of their names."""
    tables = map(read_table, filter(None, (syntax.folder / "flags.toml", syntax.additions)))
    rows = [Flag(key, **row) for table in tables for key, row in table.items()]
    return {name: flag for flag in rows for name in (f"--{flag.key}", *flag.aliases)}


def vocabulary(syntax: Syntax, flag: Flag) -> Mapping[str, str]:
    """Its history, as `history.words_at` reads it."""
    history: Mapping[str, str] = read_table(syntax.folder / "vocabularies.toml")[flag.key] if flag.vocabulary else {}
    return history


@functools.cache
def spellings(syntax: Syntax, version: Version) -> dict[str, Spelling]:
    live = {name: flag for name, flag in flags(syntax).items() if _parsed(flag, version)}
    inverses = bool(syntax.inverses_since and version.since(syntax.inverses_since))
    negations = {
        negation: Spelling(flag, negates=True)
        for name, flag in live.items()
        if flag.negatable and name.startswith("--")
        for negation in _negations(name, inverses=inverses)
    }
    return negations | {name: Spelling(flag) for name, flag in live.items()}


def _parsed(flag: Flag, version: Version) -> bool:
    return version.within(flag.since, None if flag.stub else flag.before)


def _negations(name: str, *, inverses: bool) -> Iterator[str]:
    yield f"--no-{name[2:]}"
    for prefix, inverse in (("--enable-", "--disable-"), ("--disable-", "--enable-")):
        if inverses and name.startswith(prefix):
            yield inverse + name.removeprefix(prefix)


def meant_by(name: str, known: Mapping[str, Spelling]) -> list[str]:
    """The spellings that a name may stand for: itself, or those that it begins. More than one is an error."""
    if name in known:
        return [name]
    return sorted(full for full in known if full.startswith(name)) if name.strip("-") else []
