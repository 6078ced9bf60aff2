"""Users' configs, one module a format.

A format's module has `read(source) -> Config`, which raises AdvisorError for a file that it cannot make sense of, and
`EXPLANATIONS`, by code, if it has findings of its own.
"""

import functools

from gpu_advisor.readers.configs.config import Config
from gpu_advisor.readers.configs.formats import format_of
from gpu_advisor.readers.configs.named_files import with_named_files
from gpu_advisor.readers.configs.retyping import read_as_meant
from gpu_advisor.readers.configs.source import Source


def read_config(source: Source, version: str | None = None) -> Config:
    """`version` is the engine's, where the caller knows better than the file."""
    return read_as_meant(source, lambda text: with_named_files(_read(id(text), text), text, version))


@functools.lru_cache(maxsize=1)
def _read(_identity: int, source: Source) -> Config:
    """A fix reads each edit, and then validates it. Equal sources may include different files."""
    config: Config = format_of(source).reader.read(source)
    return config
