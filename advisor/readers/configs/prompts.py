"""What a terminal prints before a command."""

import re

_USERS_PROMPT = (
    r"(?:\([\w.-]{1,40}\) )?(?:\[?[\w.-]{0,40}@[^\n$#%]{1,200}[$#%]|(?:ba)?sh-[\d.]{1,9}[$#]|[$%\u276f\u279c])"
)
_WINDOWS_PROMPT = r"(?:PS )?[A-Za-z]:\\[^\n>]{0,200}>|PS>"
_ANY = rf"[ \t]{{0,8}}(?:{_USERS_PROMPT} +|(?:{_WINDOWS_PROMPT}) *|!(?=[\w./]))"
PROMPT = re.compile(f"^{_ANY}", re.MULTILINE)
TRANSCRIPT = rf"\A(?:[ \t]*+(?:#.*+)?\r?\n)*+{_ANY}"
"""Text whose first line, comments aside, has a prompt."""
