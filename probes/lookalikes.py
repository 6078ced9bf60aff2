"""What web pages and word processors put in place of spaces, quotes and hyphens."""

import re
import unicodedata

SPACES = "\u00a0\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a\u202f\u3000"
INVISIBLE = "\u00ad\u200b\u200e\u2060\ufeff"
SINGLE_QUOTES, DOUBLE_QUOTES = "\u2018\u2019", "\u201c\u201d\u201e"
HYPHENS, DASHES = "\u2010\u2011\u2212", "\u2012\u2013\u2014\u2015"
ANY = f"[{SPACES}{INVISIBLE}{SINGLE_QUOTES}{DOUBLE_QUOTES}{HYPHENS}{DASHES}]"

_MEANT = {SPACES: " ", INVISIBLE: "", SINGLE_QUOTES: "'", DOUBLE_QUOTES: '"', HYPHENS + DASHES: "-"}
_TABLE = {ord(char): meant for chars, meant in _MEANT.items() for char in chars}
_NEVER_DATA = (
    (r"[ \t]*(```|~~~)", "a Markdown fence"),
    (r"[ \t]*(\S*[$>]) ", "a prompt"),
    (r".*&(quot|amp|lt|gt|nbsp);", "an HTML entity"),
)


def plain(text: str) -> str:
    return text if text.isascii() else text.translate(_TABLE)


def named(char: str) -> str:
    return f"U+{ord(char):04X} ({unicodedata.name(char).lower()})"


def stray_at(text: str, offset: int) -> str | None:
    """What pasting has left on the line at which a parser stopped. The line itself may hold a secret."""
    line = text[text.rfind("\n", 0, offset) + 1 : offset + 200].partition("\n")[0][-2000:]
    if found := re.search(ANY, line):
        return named(found[0])
    return next((name for pattern, name in _NEVER_DATA if re.match(pattern, line)), None)
