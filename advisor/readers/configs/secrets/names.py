"""Which flags, variables and settings hold a secret, and which values are none."""

import functools
import re

REDACTED = "[secret]"
_SECRET_NAME = re.compile(
    r"(keys?|token|secret|passw(or)?d|passphrase|_pass|_pwd|credentials?|auth(orization)?|servers.json)"
    r"(_id|_json|_?\d+)?$|api.?k|^-hft$|hf.tok(e|en)?(_|$)|^--api$|secret_|password_|otlp\w*_headers$|_pat$|webhook(_url)?$",
    re.I,
)
_OTHER_NAME = re.compile(
    r"(file|path|dir|name|ref|(?<!webhook_)url)$|(per|adapter|inter|first|[be]os|pad|sep|unk|mask).token$|^-+(no|enable|disable|allow)-|cors"
    r"|ssl.key$|^--.*auth$",
    re.I,
)
NO_SECRET = re.compile(r"|[01]|on|off|true|false|yes|no|null|-[a-z]{1,4}|--[a-z]+([-_][a-z]+)*|\[secret\]", re.I)
REFERENCE = re.compile(r"\$(\w+|\{[\w.]+(:?\?[^}]*)?\}|\(\w+\))")


@functools.lru_cache(4096)
def is_secret(name: str) -> bool:
    """Whether a flag, a variable or a setting of this name holds one."""
    return bool(_SECRET_NAME.search(name[-200:])) and not _OTHER_NAME.search(name[-200:])


def is_harmless(value: str) -> bool:
    return bool(NO_SECRET.fullmatch(value) or REFERENCE.fullmatch(value))
