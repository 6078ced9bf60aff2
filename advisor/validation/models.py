"""The models that a server names, each read once."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.readers.configs import faults
from gpu_advisor.readers.configs.config import Server
from gpu_advisor.readers.configs.paths import on_this_machine
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.readers.models import presets, read_model, served_as, with_projector
from gpu_advisor.rules.assessment import Finding
from gpu_advisor.rules.engines import ENGINES, engine_named
from gpu_advisor.rules.launch import Launch, Word
from gpu_advisor.rules.model import Container, Model
from gpu_advisor.rules.unknowns import with_values

EXPLANATIONS = {
    "model-unread": "The server's model is not on this machine, is not named, or cannot be read, so its memory and "
    "speed are not known.\n\nIts flags are still checked: what is reported holds for two stand-in models that have "
    "nothing in common. Name the model with --model, or in a comment: `# gpu-advisor: model=qwen3-32b weights=Q4_K_M`."
    "\n\nSource: gpu-advisor's own rule, in docs/validate.md."
}
_STAND_INS: dict[Container, dict[str, str]] = {
    "gguf": {"llama-3.2-1b": "Q8_0", "qwen3.5-35b-a3b": "Q4_K_M"},
    "safetensors": {"llama-3.2-1b": "awq", "qwen3.5-35b-a3b": "bf16"},
}
"""Small, dense and plain, against large, sparse, recurrent and with a draft block."""
_WEIGHTS = re.compile(r"(?<![a-z0-9])(i?q\d_\w+|b?f16|mxfp4|awq|gptq|fp8)\b", re.I)


class Models:
    def __init__(self) -> None:
        self._read: dict[tuple[str, tuple[str, ...], Container], Model | AdvisorError] = {}

    def named(self, name: str, weights: Sequence[str], engine: str) -> Model:
        container = ENGINES[engine].container
        if (key := (name, tuple(weights), container)) not in self._read:
            try:
                self._read[key] = served_as(read_model(name, weights), container)
            except AdvisorError as error:
                self._read[key] = error
        if isinstance(found := self._read[key], AdvisorError):
            raise AdvisorError(str(found))
        return found

    def of(self, server: Server, launch: Launch, source: Source, weights: Sequence[str]) -> Model:
        word = model_word(launch)
        if not (name := server.model or (word and word.text)):
            raise AdvisorError("the command names no model that can be read here: say which it serves with --model")
        if word and not word.known and not server.model:
            raise AdvisorError(f"only running the file would tell its model, {name}: say which it is with --model")
        return self.named(_located(name, server, source), weights, launch.engine)

    def stand_ins(self, engine: str) -> list[Model]:
        return [self.named(name, [kind], engine) for name, kind in _STAND_INS[ENGINES[engine].container].items()]

    def with_companions(self, launch: Launch, model: Model, server: Server, source: Source) -> Launch:
        """The engine's checks report one that cannot be read."""

        def companions() -> Iterator[tuple[str, Model]]:
            for part, name in engine_named(launch.engine).companions_of(launch).items():
                with contextlib.suppress(AdvisorError):
                    path = _located(name, server, source)
                    yield (
                        part,
                        with_projector(model, path) if part == "projector" else self.named(path, (), launch.engine),
                    )

        return replace(launch, companions=dict(companions()))


def model_word(launch: Launch) -> Word | None:
    """Known or not. It has no span if the model is the engine's default."""
    words = [*launch.arguments, *launch.env.values()]
    unknown = {word.span for word in words if not word.known}
    if not (name := engine_named(launch.engine).model_of(with_values(launch, unknown))):
        return None
    word = next((word for word in reversed(words) if name in (word.text, word.text.partition("=")[2])), Word(name))
    return word._replace(text=name)


def with_model_settled(launch: Launch) -> Launch:
    """The word that names the model leaves nothing open once the model has been given, or reported as missing."""
    word = None if all(word.known for word in (*launch.arguments, *launch.env.values())) else model_word(launch)
    return with_values(launch, [word.span]) if word and not word.known else launch


def unread(error: AdvisorError, server: Server, launch: Launch) -> Finding:
    word = model_word(launch)
    name = PureWindowsPath(server.model or (word.text if word else "")).name.lower()
    preset = max((key for key in presets() if key in name), key=len, default="PRESET_OR_PATH")
    kind = _WEIGHTS.search(name) if preset in presets() else None
    comment = f"# gpu-advisor: model={preset}" + (f" weights={kind[1].upper()}" if kind else "")
    cause = re.split(r"\. Check the path|: say which|: give ", str(error))[0]
    return Finding(
        code="model-unread",
        severity="warning",
        message=f"{cause}, so only the flags are checked",
        fix=f"put `{comment}` above the server, or give --model",
        span=word and word.span,
        uncertain=True,
    )


def refused_config(model: Model, launch: Launch) -> list[Finding]:
    """transformers opens config.json as plain UTF-8, and Python's JSON parser then stops at a byte order mark."""
    if model.origin != "folder" or ENGINES[launch.engine].container != "safetensors":
        return []
    with contextlib.suppress(AdvisorError):
        if Source.open(path := Path(model.repository or "", "config.json")).mark:
            message, word = f"{path} has a byte order mark, which transformers cannot read", model_word(launch)
            return [faults.config_refused(message, "save it as UTF-8, with no mark", word and word.span)]
    return []


def _located(name: str, server: Server, source: Source) -> str:
    if path := on_this_machine(name, server, source):
        if not (path.is_file() or path.is_dir()):  # a pipe would never end
            raise AdvisorError(f"{path} is neither a file nor a folder")
        return str(path)
    enclosure = server.launch.enclosure
    if enclosure and enclosure.is_container and (name.startswith(("/", "./")) or os.path.exists(name)):  # noqa: PTH110
        raise AdvisorError(f"the container's {name} is not found through any of its mounts")
    return name
