"""Short ways to fix a config, and seeded commands with something wrong in them."""

import random

from gpu_advisor import api
from gpu_advisor.kernels.sizes import GIB

RAM = 256 * GIB


def fixed(text, gpu=None, model=None, *, name="run.sh", version=None, log=None, weights=(), ram=RAM, **workload):
    """Checks on the way what holds of every fix: the edited text validates as was said, and needs no second fix."""
    options = {"model": model, "weights": weights, "build": api.Build(version=version)}
    given = (api.Workload(**workload), api.Machine(gpu, ram_bytes=ram))
    fix = api.fix(api.Source(name, text), *given, log=log and api.Log.of(log), **options)
    assert bool(fix.steps) == bool(fix.diff) == bool(fix.files)
    if not log:
        again = api.fix(api.Source(name, after(fix, text)), *given, **options)
        assert (again.before.verdict, again.diff) == (fix.verdict, ""), text
    return fix


def after(fix, text=None):
    return fix.files[0].after.decode() if fix.files else text


def settings(fix):
    return {setting.name: setting.new for step in fix.steps for setting in step.settings}


def costs(fix):
    return "; ".join(step.gives_up for step in fix.steps if step.gives_up)


LLAMA_FLAGS = {
    "-c": ["4096", "32768", "131072", "32k", "262144", "0"],
    "-ngl": ["99", "99", "20"],
    "-np": ["1", "2", "4", "0", "300"],
    "-ctk": ["q8_0", "q4_0", "fp8"],
    "-ctv": ["q8_0", "q4_0", "f16"],
    "-fa": ["on", "off", "", "yes"],
    "-ub": ["512", "2048", "4096"],
    "-sm": ["layer", "row", "tensor"],
    "--spec-type": ["draft-mtp"],
    "--ctx-szie": ["8192"],
    "--threads=4": [""],
    "--draft-max": ["8"],
    "--no-mmap": [""],
    "--jinja": ["", "true"],
}
VLLM_FLAGS = {
    "--max-model-len": ["8192", "32768", "131072", "1000000"],
    "--gpu-memory-utilization": ["0.3", "0.9", "0.99", "90"],
    "-tp": ["1", "2", "3", "8"],
    "--dtype": ["bfloat16", "half", "fp16"],
    "--kv-cache-dtype": ["fp8", "q8_0"],
    "--block-size": ["16", "24"],
    "--max-num-batched-tokens": ["64", "16384"],
    "--max-num-seqs": ["8", "512"],
    "--max-model-length": ["8192"],
    "--swap-space": ["4"],
}
SGLANG_FLAGS = {
    "--context-length": ["8192", "32768", "1000000"],
    "--mem-fraction-static": ["0.3", "0.85", "0.99"],
    "--tp": ["1", "2", "3"],
    "--kv-cache-dtype": ["fp8", "fp8_e5m2"],
    "--page-size": ["1", "48"],
    "--max-model-len": ["8192"],
}
OLLAMA_VARIABLES = {
    "OLLAMA_CONTEXT_LENGTH": ["8192", "131072", "32k", "1000000"],
    "OLLAMA_NUM_PARALLEL": ["1", "4"],
    "OLLAMA_KV_CACHE_TYPE": ["q8_0", "fp8"],
    "OLLAMA_FLASH_ATTENTION": ["0", "1", "off"],
    "OLLAMA_NUM_CTX": ["8192"],
}
STRATA_FLAGS = {
    "--max-context": ["32768", "262144", "128k", "1000000"],
    "--kv": ["q8_0", "fp8"],
    "--batch": ["4", "8", "12"],
    "--prompt-batch": ["4096", "9000"],
    "--max-contxt": ["8192"],
}


def some(rng: random.Random, table, share=0.3):
    chosen = [(name, rng.choice(values)) for name, values in table.items() if rng.random() < share]
    return rng.sample(chosen, len(chosen))


def random_launch(rng, engine):
    """Its variables, and its lines: the program, then a flag on each."""
    if engine == "ollama":
        return dict(some(rng, OLLAMA_VARIABLES, 0.5)), ["ollama serve"]
    program, table = {
        "llama.cpp": ("llama-server -m model.gguf", LLAMA_FLAGS),
        "vllm": ("vllm serve org/model", VLLM_FLAGS),
        "sglang": ("sglang serve --model-path org/model", SGLANG_FLAGS),
        "strata": ("strata-poly --model model.gguf --serve", STRATA_FLAGS),
    }[engine]
    return {}, [program, *(f"{name} {value}".strip() for name, value in some(rng, table))]
