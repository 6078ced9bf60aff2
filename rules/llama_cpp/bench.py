"""llama-bench runs every combination of the values that it is given (tools/llama-bench/llama-bench.cpp).

Each is worded here as llama-server's settings, and the worst stands for them all.
"""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpu_advisor.probes.profile import Profile
from gpu_advisor.rules.assessment import verdict_of
from gpu_advisor.rules.engine import Case, Checks, Problem
from gpu_advisor.rules.launch import Launch, Word
from gpu_advisor.rules.llama_cpp import degradations, memory, refusals, resolve, usage
from gpu_advisor.rules.llama_cpp.flags import BENCH
from gpu_advisor.rules.llama_cpp.server import Server
from gpu_advisor.rules.llama_cpp.settings import Setting, Settings
from gpu_advisor.rules.llama_cpp.values import leading_integer
from gpu_advisor.rules.llama_cpp.versions import traits_on
from gpu_advisor.rules.model import Model
from gpu_advisor.rules.workload import MOST_TOKENS, Load, Workload

check: Checks[Server] = Checks()

_MOST_CASES = 48
_VERDICTS = ("ok", "degraded", "uncertain", "fails")
_LISTS = ("cache-type-k", "cache-type-v", "split-mode", "load-mode", "fit-target", "fit-ctx")
_LENGTHS = {"n-prompt": 512, "n-gen": 128, "n-depth": 0}
_SEPARATORS = {"device": "/", "tensor-split": "[;/]", "override-tensor": ";"}
"""Commas divide the cases, so a list inside one case has another mark."""
_SWITCHES = {
    "no-kv-offload": ("kv-offload", "on", "off"),
    "no-op-offload": ("op-offload", "on", "off"),
    "mmap": ("mmap", "off", "on"),
    "embeddings": ("embedding", None, "on"),
}
"""llama-server's key for each, and its values for 0 and for 1."""

Axes = dict[str, Sequence[Setting | None]]


def resolve_worst(model: Model, profile: Profile, launch: Launch) -> Server:
    """For the other programs there is only one case."""
    settings = Settings(launch)
    if settings.program != BENCH:
        return resolve.resolve(model, profile, launch, settings)

    def badness(server: Server) -> tuple[int, int]:
        held = memory.memory(server)
        case = Case(model, profile, load(server, Workload()), server, held, launch)
        verdict = verdict_of(found for group in (usage, refusals, degradations) for found in group.check.run(case))
        return _VERDICTS.index(verdict), max((-device.free_bytes for device in held.devices), default=0)

    axes = _axes(settings)
    servers = [
        replace(resolve.resolve(model, profile, launch, settings.with_only(case)), alternatives=axes)
        for case in itertools.islice(_cases(axes), _MOST_CASES)
    ]
    return max(servers, key=badness) if len(servers) > 1 else servers[0]


def load(server: Server, workload: Workload) -> Load:
    """llama-bench's own lengths stand in for those that were not asked for."""
    settings = server.settings
    if settings.program != BENCH:
        return resolve.load(server, workload)
    context = workload.context or max(2, server.context, workload.least_context)
    prompt, output, depth = (max(0, settings.integer(key, usual)) for key, usual in _LENGTHS.items())
    own = {"prompt": max(1, prompt), "output": max(1, output), "depth": depth + output // 2}
    asked = workload.model_dump(exclude_none=True)
    settled = resolve.load(server, workload.model_copy(update={"context": context}))
    return settled.model_copy(update={name: min(own[name], context) for name in own.keys() - asked.keys()})


def _cases(axes: Axes) -> Iterator[dict[str, Setting]]:
    for values in itertools.product(*axes.values()):
        case = {key: setting for key, setting in zip(axes, values, strict=True) if setting}
        fits = any(leading_integer(case[key].value.text) for key in ("fit-target", "fit-ctx") if key in case)
        placed = ("gpu-layers", "tensor-split", "override-tensor", "n-cpu-moe") if fits else ()
        yield {key: case[key] for key in case if key not in placed} | {"fit": _implied("on" if fits else "off")}


def _axes(settings: Settings) -> Axes:
    """Memory only grows with a length or a batch, so their largest is enough. Of an offload, both ends count."""
    automatic = traits_on(settings.version.day).bench_automatic
    axes: Axes = {key: settings.items(key) for key in _LISTS}
    axes |= {key: _numbers(settings, key)[-1:] for key in ("batch-size", "ubatch-size", *_LENGTHS)}
    axes |= {key: _ends(_numbers(settings, key)) for key in ("gpu-layers", "n-cpu-moe", "main-gpu")}
    for key, mark in _SEPARATORS.items():
        listed = (_worded(one, re.sub(mark, ",", one.value.text)) for one in settings.items(key))
        axes[key] = [None if one.value.text in ("auto", "") else one for one in listed]
    for key, (own, *values) in _SWITCHES.items():
        axes[own] = [
            _worded(one, text) if (text := values[_is_on(settings, one)]) else None for one in settings.items(key)
        ]
    flash = settings.items("flash-attn")
    axes["flash-attn"] = flash if automatic else [_worded(one, str(int(_is_on(settings, one)))) for one in flash]
    defaults = {"gpu-layers": "-1" if automatic else "99", "flash-attn": "auto" if automatic else "off"}
    axes |= {key: [_implied(text)] for key, text in defaults.items() if not axes[key]}
    axes |= {"ctx-size": [_context(settings)], "model": settings.items("model")[:1]}
    if len(models := settings.items("model") + settings.items("hf-repo")) > 1:
        axes["more-models"] = models[1:2]
    return {key: list(dict.fromkeys(values)) for key, values in axes.items() if values}


def _context(settings: Settings) -> Setting:
    """The longest test, on top of the greatest depth."""
    tests = [
        *(one for key in ("n-prompt", "n-gen") for one in _numbers(settings, key) or [_implied(str(_LENGTHS[key]))]),
        *(
            _worded(use, str(sum(leading_integer(part) or 0 for part in use.value.text.split(","))))
            for use in settings.given.get("pg", ())
        ),
    ]
    parts = [max(tests, key=_number), *_numbers(settings, "n-depth")[-1:]]
    return _worded(max(parts, key=_number), str(min(max(1, sum(map(_number, parts))), MOST_TOKENS)))


def _numbers(settings: Settings, key: str) -> list[Setting]:
    """In rising order. Of a range, its first value and its last."""
    found = []
    for setting in settings.items(key):
        if span := re.match(r"(-?[0-9]{1,9})(?:-([0-9]{1,9})(?:([+*])([0-9]{1,9}))?)?", setting.value.text):
            first, bound, step = int(span[1]), int(span[2] or span[1]), int(span[4] or 1)
            last = first + (bound - first) // step * step if step else None
            if span[3] == "*":
                last = (
                    first * step ** int(math.log(max(bound / first, 1), step) + 1e-9) if first > 0 < step - 1 else None
                )
            if last is None:
                settings.refuse(setting, "a range whose step moves on")
            elif first <= bound:
                found += [_worded(setting, str(value)) for value in (first, last)]
    return sorted(found, key=_number)


def _ends(settings: list[Setting]) -> list[Setting]:
    return settings[:1] + settings[-1:]


def _is_on(settings: Settings, setting: Setting) -> bool:
    """It reads a switch as a number, and says nothing if it is none."""
    if (value := leading_integer(setting.value.text)) is None and setting not in settings.cut_short:
        settings.cut_short.append(setting)
    return bool(value)


def _number(setting: Setting) -> int:
    return int(setting.value.text)


def _worded(setting: Setting, text: str) -> Setting:
    return setting._replace(value=setting.value._replace(text=text))


def _implied(text: str) -> Setting:
    return Setting("", Word(text))


@check
def worst_case_shown(case: Case[Server]) -> Iterator[Problem]:
    """llama-bench runs every combination of its comma-separated values, and stops at the first that fails.

    The verdict and the figures are for the worst: one that fails if any does, and else the one with the least room.

    Source: llama.cpp's tools/llama-bench/llama-bench.cpp.
    """
    server = case.server
    varied = {key: values for key, values in server.alternatives.items() if len(values) > 1}
    if not varied:
        return
    count, span = math.prod(map(len, varied.values())), server.settings.span(*varied)
    if count > _MOST_CASES:
        message = f"only {_MOST_CASES} of these {count:,} combinations were checked"
        yield Problem("warning", message, "check them a few at a time", span, uncertain=True)
    else:
        chosen = (
            setting
            for key in varied
            if key not in ("kv-offload", "op-offload") and (setting := server.settings.last(key))
        )
        worst = "".join(f", {setting.spelling} {setting.value.text}" for setting in chosen)
        yield Problem("note", f"the figures are for the worst combination: {server.context:,} tokens{worst}", "", span)
