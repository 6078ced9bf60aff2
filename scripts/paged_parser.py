"""Asks vLLM's or SGLang's own argument parser. check_paged_engines.py runs this under the engine's Python.

It writes a description of the parser to a file, or with a file of commands, the parser's verdict on each.
"""

import argparse
import contextlib
import dataclasses
import importlib
import io
import json
import os
import sys
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any, get_args

_OFFLINE = {
    "VLLM_TARGET_DEVICE": "cpu",
    "HF_HUB_OFFLINE": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_HAS_FLASHINFER_CUBIN": "1",
}


def _named(path: str) -> Any:
    module, _, name = path.partition(":")
    return getattr(importlib.import_module(module), name)


@dataclasses.dataclass
class Engine:
    parser: argparse.ArgumentParser
    parse: Callable[[list[str]], object]
    variables: list[str]
    names: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    """What flags may say that the parser leaves to a registry."""
    keys: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    """Of JSON objects that the parser leaves to a config class."""


def _vllm() -> Engine:
    top = _named("vllm.utils.argparse_utils:FlexibleArgumentParser")()
    serve = _named("vllm.entrypoints.cli.serve:ServeSubcommand")().subparser_init(top.add_subparsers())
    names = {
        "tool-call-parser": _named("vllm.tool_parsers:ToolParserManager").list_registered(),
        "reasoning-parser": _named("vllm.reasoning:ReasoningParserManager").list_registered(),
        "quantization": _named("vllm.model_executor.layers.quantization:QUANTIZATION_METHODS"),
        "load-format": list(_named("vllm.model_executor.model_loader:_LOAD_FORMAT_TO_MODEL_LOADER")),
        "attention-backend": ["auto", *_named("vllm.v1.attention.backends.registry:AttentionBackendEnum").__members__],
        "moe-backend": _literals(_named("vllm.config.kernel:MoEBackend")),
        "spec-method": _literals(_named("vllm.config.speculative:SpeculativeMethod")),
    }
    variables = [name for name in _named("vllm.envs:environment_variables") if name.startswith("VLLM_")]
    keys = {"speculative-config": _fields(_named("vllm.config:SpeculativeConfig"))}
    return Engine(serve, lambda words: top.parse_args(["serve", *words]), variables, names, keys)


def _sglang() -> Engine:
    parser = argparse.ArgumentParser()
    _named("sglang.srt.server_args:ServerArgs").add_cli_args(parser)
    variables = [name for name in vars(_named("sglang.srt.environ:Envs")) if name.startswith("SGLANG_")]
    return Engine(parser, parser.parse_args, variables)


def _literals(hint: Any) -> list[str]:
    return [hint] if isinstance(hint, str) else [word for part in get_args(hint) for word in _literals(part)]


def _fields(config: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(config)]


def _refusal(attempt: Callable[[], object]) -> str | None:
    said = io.StringIO()
    try:
        with contextlib.redirect_stderr(said), contextlib.redirect_stdout(said):
            attempt()
    except (Exception, SystemExit) as error:
        return (said.getvalue().strip().rpartition("\n")[2] if isinstance(error, SystemExit) else repr(error))[:200]
    return None


def _config_class(convert: Any) -> Any:
    """vLLM wraps the class of a JSON value in one closure or two."""
    cells = (cell.cell_contents for cell in getattr(convert, "__closure__", None) or ())
    held = (*(getattr(convert, "__defaults__", None) or ()), *cells)
    return next(filter(None, (x if dataclasses.is_dataclass(x) else _config_class(x) for x in held)), None)


def _described(action: argparse.Action, parser: argparse.ArgumentParser) -> dict[str, Any]:
    """A type is told by what it accepts."""
    convert: Any = action.type or str

    def takes(text: str) -> bool:
        return _refusal(lambda: convert(text)) is None

    config = _config_class(convert)
    kinds = (("text", "word"), ("json", "{}"), ("json", "[]"), ("size", "2k"), ("number", "0.5"), ("integer", "2"))
    return {
        "spellings": [name for name, known in parser._option_string_actions.items() if known is action],
        "count": action.nargs,
        "type": "json" if config else next((kind for kind, text in kinds if takes(text)), "text"),
        "choices": [str(choice) for choice in action.choices or () if choice is not None],
        "keys": _fields(config) if config else [],
        "refused": bool(getattr(action, "error_message", None)),
    }


def main(name: str, out: str, commands: str | None = None) -> None:
    os.environ.update(_OFFLINE)
    engine = {"vllm": _vllm, "sglang": _sglang}[name]()
    answer: object
    if commands:
        listed = json.loads(Path(commands).read_text("utf-8"))
        answer = [_refusal(lambda words=words: engine.parse(words)) for words in listed]  # type: ignore[misc]
    else:
        flags = [_described(action, engine.parser) for action in engine.parser._actions if action.option_strings]
        tables = {"variables": engine.variables, "names": engine.names, "keys": engine.keys}
        answer = {"version": version(name), "flags": flags, **tables}
    Path(out).write_text(json.dumps(answer), "utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
