"""How SGLang reads its command line (cli/serve.py, server_args.py)."""

from pathlib import Path

from gpu_advisor.rules.paged.arguments import Arguments
from gpu_advisor.rules.paged.flags import Syntax

_UNITS = ("k", "M", "G", "T")


def _takes_model(arguments: Arguments, first: bool) -> bool:
    return first and arguments.serves and arguments.version.since("0.5.16")


def _peculiarities(arguments: Arguments) -> None:
    if not (arguments.model or arguments.is_open):
        arguments.fault("the command names no model", "add --model-path", arguments.launch.argv[0].span)


SYNTAX = Syntax(
    "SGLang",
    Path(__file__).parent,
    prefix="SGLANG_",
    suffixes={unit: 1000**power for power, unit in enumerate(_UNITS, 1)}
    | {f"{unit.upper()}i": 1024**power for power, unit in enumerate(_UNITS, 1)},
    true_words=("1", "true", "yes", "y", "on"),
    takes_model=_takes_model,
    peculiarities=_peculiarities,
    foreign={
        **dict.fromkeys(("--max-model-len", "--ctx-size"), "--context-length"),
        "--gpu-memory-utilization": "--mem-fraction-static",
        "--max-num-seqs": "--max-running-requests",
        "--max-num-batched-tokens": "--chunked-prefill-size",
        "--block-size": "--page-size",
        "-tp": "--tp-size",
        "-pp": "--pp-size",
        "--pp": "--pp-size",
        "-dp": "--dp-size",
    },
)
