"""Says where to look, when a file starts no server."""

import re

from gpu_advisor.readers.configs.config import Config
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.rules.engines import ENGINES

_SETTING = re.compile(r"(export +)?\w+=")


def why_no_server(source: Source, config: Config) -> str:
    lines = [line for line in map(str.strip, source.text.split("\n")) if line and not line.startswith("#")]
    if config.unread:
        why = f"it runs {config.unread[0]}, which is not here. Validate that script, or this file beside it"
    elif lines and all(map(_SETTING.match, lines)):
        why = "it only sets variables. Validate the script, unit or Compose file that reads it"
    elif any("llama-swap" in line for line in lines):
        why = "for those behind llama-swap, validate llama-swap's own config"
    else:
        why = "a command must start with one of " + ", ".join(
            dict.fromkeys(one.programs[0] for one in ENGINES.values())
        )
    return f"{source.name} starts no server: {why}"
