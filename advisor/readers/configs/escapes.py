"""C's escapes, which bash's $'...' and systemd share."""

import re

C_ESCAPE = re.compile(r"\\(?:x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{1,4}|U[0-9a-fA-F]{1,8}|[0-7]{1,3}|.)", re.DOTALL)
_LETTERS = dict(zip("abefnrtv\\'\"", "\a\b\x1b\f\n\r\t\v\\'\"", strict=True))


def unescaped(escape: str) -> str:
    """One that means nothing stays as it is."""
    letter, digits = escape[1], escape[2:]
    code = int(escape[1:], 8) if letter in "01234567" else int(digits, 16) if digits else 0
    return chr(code) if 0 < code < 0xD800 or 0xE000 <= code < 0x110000 else _LETTERS.get(letter, escape)
