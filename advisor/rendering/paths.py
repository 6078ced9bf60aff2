"""The words of a launch that name files, and what a container must mount for them."""
# ruff: noqa: PTH110, PTH112, PTH120  # os.path takes any name, and drops .. without following links

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from gpu_advisor.writers.service import Mount

Found = Callable[[str, str], str]
"""Given a flag or a variable, and a path that it has, what to write instead."""

SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH")
_TAKES_A_PATH = re.compile(
    r"(file|path|dir|model|draft|mmproj|lora|lora.scaled|vector|template|tokenizer|config|cache|home|root|models"
    r"|cert|certs|^-m[dm]?)$",
    re.IGNORECASE,
)
_TAKES_NO_FILE = re.compile(r"(root.path|name|alias|^-a|hf.file|HF_FILE|^-hff|^(CUDA|ROCM|HIP)_(HOME|PATH))$")
_IS_WRITTEN = re.compile(r"log|save|cache|download|home|dump|output|OLLAMA_MODELS", re.IGNORECASE)
_HOLDS_KEYS = re.compile(r"key.?file", re.IGNORECASE)
_SHARD = re.compile(r"-\d{5}-of-\d{5}\.gguf$")


def mapped(
    argv: Sequence[str], env: Mapping[str, str], model: str | None, found: Found
) -> tuple[tuple[str, ...], dict[str, str]]:
    """With each path passed through `found`. The model may be one with no flag, and a LoRA is NAME=PATH."""

    def each(name: str, value: str) -> str:
        if not value or "://" in value or name in SEARCH_PATHS or _TAKES_NO_FILE.search(name):
            return value
        if re.fullmatch(r"--lora.(modules|paths)", name) and (named := re.fullmatch(r"([\w.-]+=)(.+)", value, re.S)):
            return named[1] + found(name, named[2])
        is_path = value == model or _TAKES_A_PATH.search(name) or value.endswith(".gguf")
        return found(name, value) if is_path and not value.startswith("{") else value

    words, flag = [argv[0]], ""
    for word in argv[1:]:
        if option := re.fullmatch(r"(--?[A-Za-z][\w.-]*)(?:=(.*))?", word, re.DOTALL):
            flag = option[1]
            words.append(word if option[2] is None else f"{flag}={each(flag, option[2])}")
        else:
            words.append(each(flag, word))
    return tuple(words), {name: each(name, value) for name, value in env.items()}


def looks_like_one(value: str) -> bool:
    """Where nothing is there to tell. A hub id has a slash too."""
    return value.startswith(("/", "./", "../", "~/")) or value.endswith(".gguf")


def is_written(name: str) -> bool:
    """Whether a flag, a variable or a folder of this name is for what the server writes."""
    return bool(_IS_WRITTEN.search(name))


def mounts_for(name: str, inside: str, outside: Path) -> Iterator[Mount]:
    """No more than the server needs: a file alone, unless it has further shards or is still to be written."""
    written = is_written(name)
    if _SHARD.search(inside) or (written and outside.suffix and not os.path.isdir(outside)):
        inside, outside = os.path.dirname(inside), outside.parent
    elif not os.path.isdir(outside) and (os.path.exists(outside) or outside.suffix or _HOLDS_KEYS.search(name)):
        yield Mount(inside, str(outside), "key" if _HOLDS_KEYS.search(name) else "file")
        return
    yield Mount(inside, str(outside), "folder", read_only=not written)
    # A snapshot in the hub's cache is a folder of links to ../../blobs.
    links = [path for path in outside.glob("*") if path.is_symlink()] if not written else []
    for target in sorted({link.readlink().parent for link in links}):
        if not (seen := Path(os.path.normpath(inside / target))).is_relative_to(inside):
            yield Mount(str(seen), str((outside / target).resolve()), "folder")
