"""Users' configs, one module a format.

A format's module has `read(source) -> Config`, which raises AdvisorError for a file that it cannot make sense of, and
`EXPLANATIONS`, by code, if it has findings of its own.
"""

import functools
import importlib
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePath
from types import ModuleType
from typing import NamedTuple

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.readers.configs import faults
from gpu_advisor.readers.configs.config import Config
from gpu_advisor.readers.configs.named_files import with_named_files
from gpu_advisor.readers.configs.prompts import TRANSCRIPT
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.rules.assessment import Finding


class Format(NamedTuple):
    module: str
    content: str
    """A pattern that only this format's text has, given that no earlier one matched. ^ is the start of a line."""
    names: tuple[str, ...] = ()

    @property
    def reader(self) -> ModuleType:
        return importlib.import_module(f"{__name__}.{self.module}")


_SHELL = Format("shell", r"\A#!", ("*.sh", "*.bash"))
_RECIPE = r"^(?:SERVE_ENTRY|MAXLEN|MAXBAT|KV)=(?![\s\S]*^[^#\n]*(?:vllm[ .](?:serve|entrypoints)|llama-server|sglang))"
"""A vllm-rdna recipe sets its launcher's keys, and runs nothing."""
FORMATS = (
    _SHELL,
    Format("shell", TRANSCRIPT),
    Format(
        "shell", r"\A\s*+(?:#.*\s*+)*+(?:`?(?:\w+=\S*+ +)*+[\w./~-]*(?:llama-\w+|vllm|sglang|docker|python3?) [\w\\-])"
    ),
    Format("documents", r"^(apiVersion|services|include|models):"),  # a value of these may hold any of the next
    Format("systemd", r"^[ \t]*(\[Service\]|ExecStart=|Environment=)", ("*.service",)),
    Format("modelfile", r"^(?i:FROM)[ \t]+\S", ("Modelfile*", "*.modelfile")),
    Format("recipe", _RECIPE),
    Format("presets", r"^\[[^\]\s\"{][^\]\n]*\][ \t\r]*$", ("*.ini",)),
    Format("documents", r"\A\s*\{\s*\"|^[\w-]+:(\s|$)", ("*.yaml", "*.yml", "*.json")),
    _SHELL._replace(content="<<"),  # the others may be its here-documents
)


def format_of(source: Source) -> Format:
    """By content first, since what is piped has no name. A pasted command is a script of one line."""
    named = [kind for kind in FORMATS if any(PurePath(source.name).match(name) for name in kind.names)]
    by_content = (kind for kind in (*named, *FORMATS) if re.search(kind.content, source.text, re.MULTILINE))
    return next(by_content, named[0] if named else _SHELL)


def read_config(source: Source, version: str | None = None) -> Config:
    """`version` is the engine's, where the caller knows better than the file."""
    return with_named_files(_read(id(source), source), source, version)


@functools.lru_cache(maxsize=1)
def _read(_identity: int, source: Source) -> Config:
    """A fix reads each edit, and then validates it. Equal sources may include different files."""
    config: Config = (kind := format_of(source)).reader.read(source)
    return replace(config, findings=(*_encoding_faults(source, kind), *config.findings))


def _encoding_faults(source: Source, kind: Format) -> Iterator[Finding]:
    """What is read here may be lost on the file's own program. A command kept in a text file has none."""
    if not (source.path and source.mark):
        return
    is_script = kind.module == "shell" and (source.text.startswith("#!") or source.name.endswith((".sh", ".bash")))
    place, fix = source.line_span(1), "save it as UTF-8, with no byte order mark"
    if source.encoding != "utf-8" and (is_script or kind.module in ("systemd", "presets", "recipe")):
        yield faults.config_refused("the file is in UTF-16, which its own program cannot read", fix, place)
    elif kind.module == "presets":
        yield faults.config_refused("llama-server cannot parse presets that start with a byte order mark", fix, place)
    elif is_script and source.text.startswith("#!"):
        message = "a byte order mark hides the #! line, so only a shell can start this, and not systemd or Docker"
        yield faults.config_refused.as_warning(message, fix, place)


def as_meant(source: Source) -> Source:
    """Piped text may have been copied with its Markdown fence. A script's reader passes over fences itself."""
    if (inner := source.unfenced()) is source or format_of(inner).module == _SHELL.module:
        return source
    if source.path:
        raise AdvisorError(f"{source.name} starts with a Markdown fence, which no tool will read: remove those lines")
    return inner
