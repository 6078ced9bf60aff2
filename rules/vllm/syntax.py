"""How vLLM's parser differs from plain argparse (utils/argparse_utils.py)."""

from pathlib import Path

from gpu_advisor.rules.launch import Launch
from gpu_advisor.rules.paged.arguments import Arguments
from gpu_advisor.rules.paged.flags import Syntax
from gpu_advisor.rules.proposals import flag, remedy


def _takes_model(arguments: Arguments, first: bool) -> bool:
    """The module's parser has the positional too, though nothing reads it."""
    return arguments.serves or arguments.version.since("0.10")


def _is_the_images(launch: Launch) -> bool:
    """An image of such a release starts the api_server module, whatever `latest` starts now."""
    return bool(launch.enclosure and launch.enclosure.is_container and not launch.argv[0].span)


def _peculiarities(arguments: Arguments) -> None:
    own, positional = [word.text for word in arguments.own_words if word.known], arguments.positional
    config, named = arguments.given.get("config"), arguments.given.get("model")
    if config and (own.count("--config") > 1 or not config.text.endswith((".yaml", ".yml"))):
        arguments.fault("--config takes one file, named .yaml or .yml", "merge or rename it", config.span)
    if not arguments.serves:
        return
    if named and named.spelling == "--model" and not named.path and arguments.is_own(named):
        if positional:
            arguments.fault("the model is named twice", "remove --model", named.span, remedy(flag("--model", None)))
        elif "--model" in own and not arguments.version.since("0.11.1") and not _is_the_images(arguments.launch):
            message = f"`vllm serve` {arguments.version.name} refuses --model"
            arguments.fault(message, "write the model straight after `serve`", named.span)
    elif (alias := arguments.given.get("served-model-name")) and arguments.version.since("0.33"):
        spelt_out = alias.spelling == "--served-model-name" and arguments.is_own(alias)
        if spelt_out and arguments.own_words[0].text.startswith("-") and not (config or arguments.ignored_config):
            message = "with --served-model-name, the model must come first"
            arguments.fault(message, "write the model straight after `serve`", alias.span)


SYNTAX = Syntax(
    "vLLM",
    Path(__file__).parent,
    prefix="VLLM_",
    suffixes={"k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40},
    true_words=("1", "true"),
    takes_model=_takes_model,
    peculiarities=_peculiarities,
    foreign={
        **dict.fromkeys(("--context-length", "--ctx-size", "--max-seq-len"), "--max-model-len"),
        **dict.fromkeys(("--tp", "--tp-size"), "--tensor-parallel-size"),
        **dict.fromkeys(("--pp", "--pp-size"), "--pipeline-parallel-size"),
        **dict.fromkeys(("--dp", "--dp-size"), "--data-parallel-size"),
        "--mem-fraction-static": "--gpu-memory-utilization",
        "--max-running-requests": "--max-num-seqs",
        "--chunked-prefill-size": "--max-num-batched-tokens",
        "--model-path": "--model",
    },
    flexible=True,
    inverses_since="0.33",
    narrows_since="0.9",
)
