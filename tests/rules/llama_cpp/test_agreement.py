"""Seeded commands, good and bad, on which we and the real programs must agree: does it start?"""

import os
import random
import shlex
import subprocess

import pytest

from gpu_advisor import api
from gpu_advisor.rules.llama_cpp.flags import BENCH, CLI, COMPLETION, SERVER, by_key
from gpu_advisor.rules.llama_cpp.versions import RELEASES
from support import llama, program

SMALL = "--embd 256 --vocab 512 --context 1024"
MODELS = [
    f"llama --layers 2 --ff 512 --heads 4 --kv-heads 2 {SMALL}",
    f"llama --layers 2 --ff 512 --heads 4 --kv-heads 2 --head-size 80 {SMALL}",
    f"gemma3 --layers 6 --ff 512 --heads 4 --kv-heads 2 --head-size 64 --window 128 {SMALL}",
    f"qwen3moe --layers 2 --ff 512 --heads 4 --kv-heads 2 --head-size 64 --experts 8 --expert-ff 256 {SMALL}",
    f"qwen35 --layers 4 --ff 512 --heads 4 --kv-heads 2 --ssm-v-heads 16 --mtp-layers 1 {SMALL}",
]
CACHES = "f16 f16 bf16 f32 q8_0 q8_0 q4_0 q5_1 iq4_nl", "fp8 Q8_0 q4_k"
VALUES = {  # those that are fine by themselves, and then those that are not
    "ctx-size": ("512 2048 0 1 32k 1,000", "k32 all 99999999999"),
    "parallel": ("1 2 5 -1", "0 257 two"),
    "batch-size": ("2 64 512 4096 -1", "0 1 x"),
    "ubatch-size": ("0 1 64 4096", "big"),
    "flash-attn": ("on off auto 0 1 true", "yes ON"),
    "cache-type-k": CACHES,
    "cache-type-v": CACHES,
    "gpu-layers": ("0 1 99 -1 all auto", "most"),
    "split-mode": ("none layer row tensor", "rows"),
    "tensor-split": ("1 3,1 1/1", "a,b 1,x"),
    "device": ("none", "CUDA0 Vulkan7"),
    "override-tensor": (r"exps=CPU blk\.1=CPU,attn=CPU", "(=CPU exps exps=GPU"),
    "override-kv": ("a.b=int:1 a.b=bool:true a.b=str:x,c=float:1", "a.b=1 a.b=bool:yes a.b"),
    "n-cpu-moe": ("0 1 99", "-1 all"),
    "fit": ("on off", "auto maybe"),
    "fit-target": ("0 512,256", "much"),
    "spec-type": ("none ngram-mod draft-mtp ngram-simple,ngram-mod", "mtp draft-dflash"),
    "spec-ngram-mod-n-match": ("1 24", "0 2000"),
    "rope-scaling": ("none linear yarn", "dynamic"),
    "rope-scale": ("2 1.5", "two"),
    "temp": ("0.7 .5 -1 1e-1", "hot"),
    "top-k": ("0 40", "k"),
    "repeat-last-n": ("-1 0 64", "-2"),
    "seed": ("-1 42", "random"),
    "prio": ("0 -1", "4"),
    "cpu-mask": ("0x3 f", "0-1 zz"),
    "cpu-range": ("0-1 0-", "1"),
    "logit-bias": ("15+1 15-inf", "15 15=1"),
    "numa": ("distribute", "on"),
    "reasoning": ("on off auto", "high"),
    "reasoning-format": ("none deepseek auto", "qwen"),
    "reasoning-budget": ("-1 0 100", "-2"),
    "chat-template-kwargs": ('{"a":false} {}', "{a:false} {'a':1}"),
    "sleep-idle-seconds": ("-1 600", "0 -5"),
    "cache-ram": ("0 -1 1G", "lots"),
    "cache-reuse": ("0 256", "on"),
    "log-colors": ("on off", "never"),
    "chat-template": ("chatml my.jinja", ""),
    "alias": ("a 1", ""),
}
SWITCHES = "kv-unified kv-offload swa-full context-shift cpu-moe mmap jinja op-offload repack metrics embedding"
MISTAKES = [
    *("--ctx-size=512", "--ctx-sise 512", "--max-model-len 512", "-fa", "--jinja true", "--draft-max 4", "-ngl"),
    *("--load-mode none", "-cd 512", "\u2013ngl 1", "--ngl 1", "stray", "--n-prompt 8", "-c"),
]
BENCH_VALUES = {
    "-p": ("0 8 8,16 4-16*2 4-8+2", "8k -1 8-16*1 4-8+0"),
    "-n": ("0 2 1,2", "two"),
    "-d": ("0 0,16", "1k"),
    "-pg": ("8,2", "8"),
    "-ub": ("4 4,512", "4;8"),
    "-fa": ("0 1 0,1 on", ""),
    "-ctk": ("f16 f16,q8_0 q4_0", "f32 f16,fp8"),
    "-ctv": ("f16 f16,q8_0 bf16", "Q8_0"),
    "-ngl": ("0 0,99 0-2", "all -1"),
    "-sm": ("none,layer", "layer,rows"),
    "-nkvo": ("0,1", ""),
    "-o": ("json md", "xml"),
    "-ot": ("exps=CPU;attn=CPU,ffn=CPU", "exps=GPU"),
    "-c": ("", "512"),
    "--no-mmap": ("", "1"),
}
BUILD = api.Build(version=llama.INSTALLED, backend="vulkan")
NO_CARD = {"GGML_VK_VISIBLE_DEVICES": ""}


def pick_value(chance, values, bad_share):
    good, bad = (texts.split() for texts in values)
    return chance.choice(bad if bad and (not good or chance.random() < bad_share) else good)


def random_words(chance, name):
    """Flags in any spelling, some of them as variables, with now and then a bad value or a bad word."""
    version, words, env = RELEASES.find(llama.INSTALLED), [], {}
    for key in chance.sample([*VALUES, *SWITCHES.split(), "flash-attn", "cache-type-v"], chance.randint(2, 5)):
        flag = by_key(name).get(key) or (by_key()[key] if chance.random() < 0.1 else None)
        if not flag:
            continue
        names = [one for one in (*flag.names, *flag.negations) if flag.exists(one, version)] or flag.names
        value = [pick_value(chance, VALUES[key], 0.12)] if key in VALUES else []
        if (variables := [one for one in flag.variables if flag.exists(one, version)]) and chance.random() < 0.25:
            env[variables[0]] = value[0] if value else chance.choice(["1", "0", "true", "yes"])
        else:
            spelt = chance.choice(names)
            words += [spelt[:2] + spelt[2:].replace("-", chance.choice("--_")) if spelt[1] == "-" else spelt, *value]
    return words + (chance.choice(MISTAKES).split() if chance.random() < 0.15 else []), env


def we_say_it_starts(command, env, model):
    text = " ".join([*(f"{name}={shlex.quote(value)}" for name, value in (env | NO_CARD).items()), shlex.join(command)])
    plan = api.validate([text], machine=api.Machine("H100"), model=api.read_model(model), build=BUILD)
    assert plan.verdict != "uncertain", (text, plan.findings)
    return plan.verdict != "fails"


def it_ends_well(command, env):
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "timeout": 120}
    return subprocess.run([program(command[0]), *command[1:]], env=os.environ | env, **options).returncode == 0


def server_case(seed, gguf):
    chance = random.Random(seed)
    model, (words, env) = gguf(chance.choice(MODELS)), random_words(chance, SERVER)
    quiet = ["--host", "127.0.0.1", "--port", str(llama.free_port()), "--no-warmup", "-t", "1"]
    return [SERVER, "-m", str(model), *quiet, *words], env, model


def server_starts(command, env):
    with llama.serving(command, env, until="server is listening") as log:
        return log is not None


@pytest.mark.parametrize("seed", range(120))
def test_llama_server(gguf, seed):
    command, env, model = server_case(seed, gguf)
    assert we_say_it_starts(command, env, model) == server_starts(command, env), (env, shlex.join(command))


def test_those_commands_are_both_good_and_bad(gguf):
    assert 40 <= sum(we_say_it_starts(*server_case(seed, gguf)) for seed in range(120)) <= 80


@pytest.mark.parametrize("name", [CLI, COMPLETION])
@pytest.mark.parametrize("seed", range(8))
def test_llama_cli_and_llama_completion(gguf, name, seed):
    chance = random.Random(f"{name} {seed}")
    model, (words, env) = gguf(chance.choice(MODELS)), random_words(chance, name)
    command = [name, "-m", str(model), "-p", "a", "-n", "1", "-st", "--no-warmup", "-t", "1", *words]
    assert we_say_it_starts(command, env, model) == it_ends_well(command, env), (env, shlex.join(command))


@pytest.mark.parametrize("seed", range(16))
def test_llama_bench(gguf, seed):
    chance = random.Random(seed)
    model, names = gguf(chance.choice(MODELS[:3])), chance.choices(list(BENCH_VALUES), [4] * 13 + [1, 1], k=3)
    words = [word for name in names for word in (name, pick_value(chance, BENCH_VALUES[name], 0.12))]
    command = [BENCH, "-m", str(model), "-p", "4", "-n", "1", "-r", "1", "-t", "1", *words]
    assert we_say_it_starts(command, {}, model) == it_ends_well(command, {}), shlex.join(command)
