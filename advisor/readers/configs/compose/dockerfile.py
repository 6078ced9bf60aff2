"""What an image that Compose builds will start, by the last stage of its Dockerfile."""

import re
from typing import NamedTuple

from gpu_advisor.readers.configs import unshelled
from gpu_advisor.readers.configs.compose.interpolation import interpolated
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.readers.configs.text import Text
from gpu_advisor.readers.configs.trees.node import MAX_LENGTH

_INSTRUCTION = re.compile(r"^(?i:(FROM|ARG|ENV|ENTRYPOINT|CMD|WORKDIR))[ \t]+((?:\\\r?\n|[^\r\n])*+)", re.MULTILINE)
_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')


class Stage(NamedTuple):
    image: Text | None = None
    entry_point: list[Text] | None = None
    command: list[Text] | None = None
    env: dict[str, Text] = {}  # noqa: RUF012
    folder: str | None = None


def last_stage(file: Source, given: dict[str, Text]) -> Stage:
    """`given` are the build's arguments."""
    stage, stages, values = Stage(), dict[str, Stage](), dict(given)
    name = ""
    for found in _INSTRUCTION.finditer(file.text, 0, MAX_LENGTH):
        instruction = found[1].upper()
        line = Text.at(file, *found.span(2)).substituted(r"\\\r?\n", lambda _, place: unshelled.blanked(place))
        if instruction in ("ENTRYPOINT", "CMD"):
            words = _command(line)
            stage = stage._replace(command=words) if instruction == "CMD" else stage._replace(entry_point=words)
            continue
        words = [
            word for word in unshelled.split(interpolated(line, values | stage.env, []), []) if word.chars[:2] != "--"
        ]
        pairs = {word.chars.partition("=")[0]: word[word.chars.index("=") + 1 :] for word in words if "=" in word.chars}
        if instruction == "ARG":
            values = pairs | values
        elif instruction == "ENV":
            stage = stage._replace(env=stage.env | (pairs or {key.chars: words[-1] for key in words[:-1][:1]}))
        elif instruction == "WORKDIR" and words:
            stage = stage._replace(folder=words[0].chars)
        elif words:
            stages[name], name = stage, words[-1].chars
            stage = stages.get(words[0].chars) or Stage(words[0])
    return stage


def _command(line: Text) -> list[Text]:
    if not line.chars.startswith("["):
        return [Text.plain("/bin/sh"), Text.plain("-c"), line]
    strings = (line[found.start() + 1 : found.end() - 1] for found in _STRING.finditer(line.chars))
    return [text.substituted(r'\\(["\\])', lambda found, place: place.reads(found[1])) for text in strings]
