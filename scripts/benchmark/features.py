"""What is timed without a GPU: each feature as a command, and as the same call of the Python API."""

import functools
import itertools
import math
import random
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from gpu_advisor import api
from gpu_advisor.rules.assess import assess
from gpu_advisor.rules.launch import Launch

from . import configs, kernels, models

ANSWER_S, HELP_S, ASSESS_S = 0.5, 0.2, 0.001
"""The targets."""


class Feature(NamedTuple):
    name: str
    arguments: list[str] | None
    call: Callable[[], object] | None = None
    target_s: float = ANSWER_S
    """For the command, or else for the call."""


class Growth(NamedTuple):
    name: str
    sizes: tuple[int, int]
    at: Callable[[int], Feature]


class Inputs:
    """Each is written when it is first asked for, and is the same for a seed whatever else is timed."""

    def __init__(self, folder: Path, seed: int) -> None:
        self.folder, self._seed, self._made = folder, seed, dict[str, Path]()

    def _once(self, name: str, write: Callable[[Path, random.Random], Path]) -> Path:
        if name not in self._made:
            self._made[name] = write(self.folder / name, random.Random(f"{self._seed} {name}"))
        return self._made[name]

    def text(self, name: str, make: Callable[[random.Random], str]) -> Path:
        def write(path: Path, dice: random.Random) -> Path:
            path.write_text(make(dice))
            return path

        return self._once(name, write)

    def small_gguf(self, number: int = 0) -> Path:
        return self._once(f"small{number}.gguf", lambda path, dice: models.write_gguf(path, models.dense(dice)))

    def small_folder(self) -> Path:
        return self._once("small", lambda path, dice: models.write_safetensors(path, models.dense(dice), 3))

    def hybrid(self) -> Path:
        return self._once("hybrid", lambda path, dice: models.write_config(path, models.hybrid(dice)))

    def large_config(self) -> Path:
        return self._once("large", lambda path, dice: models.write_config(path, models.sparse(dice, 60)))

    def large_gguf(self, shards: int = 60) -> Path:
        """With a layer for each shard."""
        name = f"large{shards}.gguf"
        return self._once(name, lambda path, dice: models.write_gguf(path, models.sparse(dice, shards), shards))

    def large_folder(self, shards: int = 60) -> Path:
        name = f"large{shards}"
        return self._once(name, lambda path, dice: models.write_safetensors(path, models.sparse(dice, shards), shards))

    def llama_swap(self, count: int, *, faulty: bool = False) -> Path:
        name = f"llama-swap-{count}{'-faulty' * faulty}.yaml"
        return self.text(name, lambda dice: configs.llama_swap(dice, self._library(), count, faulty=faulty))

    def compose(self, count: int, *, faulty: bool = False) -> Path:
        name = f"compose-{count}{'-faulty' * faulty}.yaml"
        return self.text(name, lambda dice: configs.compose(dice, self._library(), count, faulty=faulty))

    def script(self, name: str, command: str) -> Path:
        return self.text(f"{name}.sh", lambda _: configs.script(command))

    def log(self, size: int) -> Path:
        return self.text(f"{size}.log", lambda dice: configs.log(dice, size))

    def _library(self) -> list[Path]:
        return [self.small_gguf(number) for number in range(3)]


def _options(**values: object) -> list[str]:
    return [f"--{name}={value}" for name, value in values.items() if value is not None]


def _recommend(
    model: Path,
    gpu: str,
    engine: str,
    *,
    weights: str | None = None,
    ram: int | None = None,
    out: Path | None = None,
    **load: int,
) -> Feature:
    def call() -> object:
        read, machine = api.read_model(model, [weights] if weights else []), api.Machine(gpu, ram_bytes=ram)
        plan = api.recommend(read, api.Workload.model_validate(load), machine, engine=engine)
        return api.write_plan(plan, out) if out else plan

    options = _options(gpu=gpu, engine=engine, weights=weights, ram=ram and f"{ram >> 30}GiB", out=out, **load)
    return Feature(f"recommend{' --out' * bool(out)}, {engine}", ["recommend", str(model), *options], call)


def _validate(config: Path, gpu: str, *, fix: bool = False, log: Path | None = None) -> Feature:
    call = functools.partial(api.fix if fix else api.validate_config, config, machine=api.Machine(gpu), log=log)
    name = f"validate{' --fix' * fix}{' --log' * bool(log)}"
    return Feature(name, ["validate", str(config), *_options(gpu=gpu, log=log), *["--fix"] * fix], call)


def _render(config: Path, gpu: str, to: str) -> Feature:
    call = functools.partial(api.render, config, to, machine=api.Machine(gpu))
    return Feature(f"render --to {to}", ["render", str(config), *_options(gpu=gpu, to=to)], call)


def _assess(model: Path, gpu: str, engine: str, command: str, weights: str | None = None) -> Feature:
    """Each call has another context, so that none can be answered from memory."""
    read, machine = api.read_model(model, [weights] if weights else []), api.Machine(gpu)
    profile, contexts = machine.named(), itertools.count(8192)
    assert profile
    profile, words, workload, build = machine.budgeted(profile), shlex.split(command), api.Workload(), api.Build()

    def call() -> object:
        given = [word.format(context=next(contexts)) if "{" in word else word for word in words]
        first = next(place for place, word in enumerate(given) if "=" not in word)
        variables = dict(word.split("=") for word in given[:first])
        return assess(read, profile, Launch.of(engine, given[first:], variables, build), workload)

    return Feature(f"assess, {engine}", None, call, ASSESS_S)


def _sized(size: str, *features: Feature) -> Iterator[Feature]:
    return (feature._replace(name=f"{feature.name}: {size}") for feature in features)


def usual(inputs: Inputs) -> Iterator[Feature]:
    gguf, folder, hybrid = inputs.small_gguf(), inputs.small_folder(), inputs.hybrid()
    large_gguf, large_folder, out = inputs.large_gguf(), inputs.large_folder(), inputs.folder / "out"
    card, cards, node = "RTX A5000", "4x RTX 6000 Ada", "8x H200"
    llama, vllm = f"llama-server -m {gguf} -ngl 99", f"vllm serve {folder}"
    sglang, ollama = f"sglang serve --model-path {folder}", "OLLAMA_CONTEXT_LENGTH={context} ollama serve"
    fits, too_long = inputs.script("fits", f"{llama} -c 16384"), inputs.script("too-long", f"{llama} -c 1000000")
    large_llama = f"llama-server -m {large_gguf} -ngl 99"

    yield Feature("--help", ["--help"], target_s=HELP_S)
    yield Feature("explain", ["explain", "out-of-memory"])
    for family, shape in {shape.family: shape for shape in kernels.SHAPES}.items():
        options = _options(family=family, shape=shape, gpu=card, out=out / family)
        yield Feature(f"kernels emit, {family}", ["kernels", "emit", *options])
    yield from _sized(
        "small",
        _recommend(gguf, card, "llama.cpp"),
        _recommend(gguf, card, "ollama"),
        _recommend(folder, card, "vllm", concurrency=12),
        _recommend(folder, card, "sglang", concurrency=12),
        _recommend(hybrid, "2x V620", "vllm-rdna", weights="awq", concurrency=6, speculative=2),
        _recommend(hybrid, "RX 9070 XT", "strata"),
        _recommend(gguf, card, "llama.cpp", out=out / "llama"),
        _recommend(folder, card, "vllm", out=out / "vllm", concurrency=12),
        _validate(fits, card),
        _validate(inputs.script("vllm", f"{vllm} --max-model-len 16384"), card)._replace(name="validate, vllm"),
        _validate(too_long, card, fix=True),
        _validate(inputs.script("vllm-long", vllm), card, fix=True)._replace(name="validate --fix, vllm"),
        _validate(too_long, card, log=inputs.log(20_000)),
        _render(fits, card, "systemd"),
        _render(fits, card, "k8s"),
        _assess(gguf, card, "llama.cpp", f"{llama} -c {{context}} -ctk q8_0 -ctv q8_0"),
        _assess(gguf, card, "ollama", ollama),
        _assess(folder, card, "vllm", f"{vllm} --max-model-len {{context}}"),
        _assess(folder, card, "sglang", f"{sglang} --context-length {{context}}"),
        _assess(hybrid, "2x V620", "vllm-rdna", f"{vllm} -tp 2 --dtype half --max-model-len {{context}}", "awq"),
        _assess(hybrid, "RX 9070 XT", "strata", "strata-poly --model m.gguf --serve --max-context {context}"),
    )
    yield from _sized(
        "large",
        _recommend(large_gguf, node, "llama.cpp"),
        _recommend(large_gguf, node, "ollama"),
        _recommend(large_gguf, cards, "llama.cpp", ram=512 << 30)._replace(name="recommend, with offload"),
        _recommend(large_gguf, card, "llama.cpp")._replace(name="recommend, nothing fits"),
        _recommend(large_folder, node, "vllm", concurrency=48),
        _recommend(large_folder, node, "sglang", concurrency=48),
        _recommend(large_gguf, node, "llama.cpp", out=out / "large-llama"),
        _recommend(large_folder, node, "vllm", out=out / "large-vllm", concurrency=48),
        _validate(inputs.script("large", f"{large_llama} -c 65536"), node),
        _validate(inputs.script("large", f"{large_llama} -c 65536"), cards, fix=True),
        _assess(large_gguf, node, "llama.cpp", f"{large_llama} -c {{context}}"),
        _assess(large_gguf, node, "ollama", ollama),
        _assess(large_folder, node, "vllm", f"{vllm} -tp 8 --max-model-len {{context}}"),
        _assess(large_folder, node, "sglang", f"{sglang} --tp 8 --context-length {{context}}"),
    )


def on_the_card(inputs: Inputs) -> Iterator[Feature]:
    """The first run of each measures the card, and is not counted."""
    gguf = inputs.small_gguf()
    script = inputs.script("fits", f"llama-server -m {gguf} -ngl 99 -c 16384")
    yield Feature("recommend: on the card", ["recommend", str(gguf)], target_s=math.inf)
    yield Feature("validate: on the card", ["validate", str(script)], target_s=math.inf)


def tenfold(inputs: Inputs) -> Iterator[Growth]:
    card, node = "RTX A5000", "8x H200"
    too_long = inputs.script("too-long", f"llama-server -m {inputs.small_gguf()} -ngl 99 -c 1000000")
    yield Growth("recommend: safetensors shards", (6, 60), lambda n: _recommend(inputs.large_folder(n), node, "vllm"))
    yield Growth("recommend: GGUF shards", (6, 60), lambda n: _recommend(inputs.large_gguf(n), node, "llama.cpp"))
    for engine in ("vllm", "sglang", "llama.cpp"):
        on_cards = functools.partial(_on_cards, inputs.large_config(), engine)
        yield Growth(f"recommend, {engine}: GPUs", (8, 64), on_cards)
    for engine, model in (("vllm", inputs.small_folder()), ("llama.cpp", inputs.small_gguf())):
        yield Growth(f"recommend, {engine}: tokens", (100_000, 1_000_000), functools.partial(_of_length, model, engine))
    yield Growth("validate: llama-swap models", (50, 500), lambda n: _validate(inputs.llama_swap(n), card))
    yield Growth("validate: Compose services", (5, 50), lambda n: _validate(inputs.compose(n), node))
    yield Growth("render: llama-swap models", (50, 500), lambda n: _render(inputs.llama_swap(n), card, "llama-swap"))
    yield Growth(
        "validate --fix: faulty models", (6, 60), lambda n: _validate(inputs.llama_swap(n, faulty=True), card, fix=True)
    )
    yield Growth(
        "validate --fix: faulty services", (3, 30), lambda n: _validate(inputs.compose(n, faulty=True), node, fix=True)
    )
    yield Growth("validate --log: bytes", (200_000, 2_000_000), lambda n: _validate(too_long, card, log=inputs.log(n)))


def _on_cards(model: Path, engine: str, count: int) -> Feature:
    return _recommend(model, f"{count}x H200", engine, concurrency=4 * count)


def _of_length(model: Path, engine: str, context: int) -> Feature:
    return _recommend(model, "2x H200", engine, context=context)
