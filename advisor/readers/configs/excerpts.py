"""Takes a config out of what it was copied with: a chat's prose, a Markdown fence or quote, a terminal's prompt."""

import re
from collections.abc import Callable
from dataclasses import replace

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.readers.configs.formats import SHELL, format_of, is_evident
from gpu_advisor.readers.configs.prompts import PROMPT
from gpu_advisor.readers.configs.source import Source

_FENCED = r"(?ms)^[ \t]*+(`{3,}+|~{3,}+)[^`\n]*+\n(.*?)(?:^[ \t]*+\1|\Z)"
_PRINTS = (
    r"(?:sudo +)?(?:cat|bat|less|more|type|Get-Content|systemctl (?:--user )?cat|ollama show|kubectl get|helm template"
    r"|docker[ -]compose [^\n]*config)\b[^<>|;&\n]*\n"
)
_MOST_BLOCKS = 100


def excerpt(source: Source) -> Source:
    """Its lines keep their numbers. A saved file is left whole, since its own program will get it so."""
    if source.path:
        if re.match(r"\s*(```|~~~)", source.text) and not _is_commands(_unfenced(source.text)):
            raise AdvisorError(
                f"{source.name} starts with a Markdown fence, which no tool will read: remove those lines"
            )
        return source
    steps: tuple[Callable[[str], str], ...] = (_unquoted, _unfenced, _printed, _unindented)
    text = source.text
    for step in steps:
        text = step(text)
    return source if text is source.text else replace(source, text=text)


def _is_commands(text: str) -> bool:
    return format_of(Source("", text)).module == SHELL.module


def _only(text: str, *stretches: tuple[int, int]) -> str:
    pieces, done = [], 0
    for start, end in stretches:
        pieces += ["\n" * text.count("\n", done, start), text[start:end]]
        done = end
    return "".join(pieces)


def _unquoted(text: str) -> str:
    """One such line is a prompt's."""
    is_quote = text.startswith(">") and "\n>" in text and not re.search(r"(?m)^[^>\r\n]", text)
    return re.sub(r"(?m)^> ?", "", text) if is_quote else text


def _unfenced(text: str) -> str:
    """The first block that is a config, or else every block of commands. A config may hold fences of its own."""
    if "```" not in text and "~~~" not in text:
        return text
    blocks = [found.span(2) for found, _ in zip(re.finditer(_FENCED, text), range(_MOST_BLOCKS), strict=False)]
    if not blocks or is_evident(text[: blocks[0][0]].rpartition("\n")[0].rpartition("\n")[0]):
        return text
    inner = [_unindented(text[start:end]) for start, end in blocks]
    has_evident = any(map(is_evident, inner))
    commands = [block for block, own in zip(blocks, inner, strict=True) if _is_commands(own)]
    configs = (
        at for at, own in zip(blocks, inner, strict=True) if at not in commands and is_evident(own) == has_evident
    )
    return _only(text, *([*configs][:1] or commands))


def _printed(text: str) -> str:
    """What a command such as `cat` printed, up to the next prompt."""
    prompt = PROMPT.match(text, len(text) - len(text.lstrip("\r\n")))
    if not (command := prompt and re.compile(_PRINTS).match(text, prompt.end())):
        return text
    following = PROMPT.search(text, command.end())
    shown = _only(text, (command.end(), following.start() if following else len(text)))
    is_all = not following or not text[following.end() :].strip()
    return shown if is_all or not _is_commands(shown) or shown.lstrip().startswith("#!") else text


def _unindented(text: str) -> str:
    """Commands do not mind their indent, and so keep their columns."""
    if not (first := re.match(r"(?:[ \t]*+\r?\n)*+([ \t]+)", text)) or re.search(rf"(?m)^(?!{first[1]}|\s*?$)", text):
        return text
    flush = re.sub(f"(?m)^{first[1]}", "", text)
    return text if _is_commands(flush) and "<<" not in flush else flush
