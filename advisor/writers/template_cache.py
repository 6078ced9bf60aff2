"""Keeps compiled templates in the cache. Compiling them takes longer than the search for a plan."""

import contextlib
from pathlib import Path

from jinja2.bccache import Bucket, BytecodeCache

from gpu_advisor.kernels.storage import cache_path, digest, write_cache


class TemplateCache(BytecodeCache):
    def get_source_checksum(self, source: str) -> str:
        """Another installation may compile the same text with other filters."""
        return digest(source, Path(__file__).stat().st_mtime_ns)

    def load_bytecode(self, bucket: Bucket) -> None:
        with contextlib.suppress(Exception):  # a damaged pickle can raise anything, and is then written again
            bucket.bytecode_from_string(cache_path("templates", bucket.key).read_bytes())

    def dump_bytecode(self, bucket: Bucket) -> None:
        write_cache(cache_path("templates", bucket.key), bucket.bytecode_to_string())
