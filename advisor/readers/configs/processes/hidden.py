"""A container whose server is started by something inside its image, which cannot be read from here."""

import re
from dataclasses import replace

from gpu_advisor.readers.configs import faults, images
from gpu_advisor.readers.configs.processes.process import Process
from gpu_advisor.readers.configs.text import Text

_SCRIPT = re.compile(r"[\w./-]{1,200}\.(?:sh|py)\b|(?<= -m )\w+\.[\w.]{1,200}")
"""A file, or a module of Python's."""


def hidden_server(container: Process, name: str) -> Process | None:
    """For one in which no server was found: it has a GPU, a name of its suggests an engine, and it runs a script."""
    image, script = container.image_and_command[0], _SCRIPT.search(" ".join(w.chars[:2000] for w in container.words))
    if not (container.enclosure and container.enclosure.gpus) or (container.words and not script):
        return None
    names = (image.chars, script[0] if script else "", name)
    if not (program := next(filter(None, map(images.program_suggested_by, names)), None)):
        return None
    starter = script[0] if script else "the image's own command"
    message = f"{starter} may start a server that cannot be read from here, so nothing of it is checked"
    fix = "write the server's command in this file, mount a script that has it, or validate that script"
    span = next((word.span for word in container.words if starter in word.chars), None) or image.span
    words = map(Text.plain, [*program, "serve"] if program == ["ollama"] else program)
    return replace(container, words=tuple(words), hidden=faults.server_hidden(message, fix, span))
