"""Tells which format a text is in."""

import importlib
import re
from pathlib import PurePath
from types import ModuleType
from typing import NamedTuple

from gpu_advisor.readers.configs.prompts import TRANSCRIPT
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.rules.memo import remembered


class Format(NamedTuple):
    module: str
    content: str
    """A pattern that only this format's text has, given that no earlier one matched. ^ is the start of a line."""
    names: tuple[str, ...] = ()

    @property
    def reader(self) -> ModuleType:
        return importlib.import_module(f"{__package__}.{self.module}")


SHELL = Format("shell", r"\A#!", ("*.sh", "*.bash"))
_RECIPE = r"^(?:SERVE_ENTRY|MAXLEN|MAXBAT|KV)=(?![\s\S]*^[^#\n]*(?:vllm[ .](?:serve|entrypoints)|llama-server|sglang))"
"""A vllm-rdna recipe sets its launcher's keys, and runs nothing."""
FORMATS = (
    SHELL,
    Format("shell", TRANSCRIPT),
    Format(
        "shell", r"\A\s*+(?:#.*\s*+)*+(?:`?(?:\w+=\S*+ +)*+[\w./~-]*(?:llama-\w+|vllm|sglang|docker|python3?) [\w\\-])"
    ),
    Format("documents", r"^(apiVersion|services|include|models):"),  # a value of these may hold any of the next
    Format("systemd", r"^[ \t]*(\[(Service|Container)\]|ExecStart=|Environment=)", ("*.service", "*.container")),
    Format("modelfile", r"^(?:FROM[ \t]+\S|(?i:FROM)[ \t]+\S+[ \t\r]*$)", ("modelfile*", "*.modelfile")),
    Format("recipe", _RECIPE),
    Format("presets", r"^\[[^\]\s\"{][^\]\n]*\][ \t\r]*$", ("*.ini",)),
    Format("documents", r"\A\s*\{\s*\"|^[\w-]+:(\s|$)", ("*.yaml", "*.yml", "*.json")),
    SHELL._replace(content="<<"),  # the others may be its here-documents
)


@remembered
def format_of(source: Source) -> Format:
    """By content first, since what is piped has no name. A pasted command is a script of one line."""
    named = [kind for kind in FORMATS if any(PurePath(source.name.lower()).match(name) for name in kind.names)]
    by_content = (kind for kind in (*named, *FORMATS) if re.search(kind.content, source.text, re.MULTILINE))
    return next(by_content, named[0] if named else SHELL)


def is_evident(text: str) -> bool:
    """Whether it has the marks of a format, other than those that prose and logs have too."""
    patterns = (kind.content for kind in FORMATS if "*.yaml" not in kind.names)
    return any(re.search(pattern, text, re.MULTILINE) for pattern in (*patterns, r'\A\s*\{\s*"'))
