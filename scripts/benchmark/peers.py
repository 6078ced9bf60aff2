"""Our error in KV tokens and our time, beside those of llmfit, hf-mem and aiconfigurator.

python -m scripts.benchmark.peers FIELD BIN

FIELD is the folder of public launches, and BIN that of a virtual environment which has the three.
"""

import json
import re
import shlex
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from gpu_advisor import api

from . import meter
from .table import Row, duration, megabytes, print_table

_GIB, _MIB = 2**30, 2**20
_HUB_MODEL, _REPEATS = "HuggingFaceTB/SmolLM2-135M-Instruct", 5
_IN_LLMFIT = {
    "Llama-3.1-8B-Instruct": "meta-llama/Llama-3.1-8B-Instruct",
    "Qwen3-235B-A22B-FP8": "Qwen/Qwen3-235B-A22B",
    "Kimi-K2-Thinking": "moonshotai/Kimi-K2-Instruct",
    "Nemotron-3-Nano-Omni-30B-A3B-Reasoning": "nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-BF16",
    "gemma-4-26B-A4B": "google/gemma-4-26B-A4B",
    **{name: f"openai/{name}" for name in ("gpt-oss-20b", "gpt-oss-120b")},
}
"""The others are Qwen's."""
_LLMFIT_TYPES = {"bf16": "BF16", "fp8": "Q8_0", "awq": "AWQ-4bit", "mxfp4": "MXFP4", "int4": "GPTQ-Int4"}
_SYSTEMS = {"H100": "h100_sxm", "H200": "h200_sxm", "A100": "a100_sxm"}
_HF_MEM = """
import json, sys
from hf_mem.safetensors.kv_cache import compute_safetensors_kv_cache_size as size
config = json.load(open(sys.argv[1]))
print(size(config.get("text_config", config), "BF16", 4096) / 4096)
"""
_AICONFIGURATOR = """
import json, sys
from aiconfigurator_core.sdk.memory import estimate_kv_cache
print(json.dumps(estimate_kv_cache(**json.loads(sys.argv[1]))))
"""


class Pool(NamedTuple):
    """What a tool says, over all cards. For llama.cpp, whose flags fix the tokens, only their size counts."""

    tokens: float
    bytes: float


class Case:
    def __init__(self, field: Path, row: dict[str, Any]) -> None:
        self.row, self.config = row, field / "models" / row["model_config"]
        self.cards, self.is_paged = int(row["gpu"].partition("x")[0]), row["engine"] != "llama.cpp"
        share = re.search(r"(?:utilization|fraction-static) ([\d.]+)", row["command"])
        self.share = float(share[1]) if share else 0.9
        self.budget_bytes = self.cards * row["gpu_memory_mib"] * _MIB * self.share
        self.weights = row["weights"].split()[-1]
        self.plan = self._plan()

    def _plan(self) -> api.Plan:
        """From the config and the weights' type alone, as the others have no more."""
        kind = self.weights if self.is_paged else "Q4_K_M"
        model = api.read_model(self.config, [] if api.read_model(self.config).checkpoint.method else [kind])
        machine, version = api.Machine(self.row["gpu"], ram_bytes=2**40), self.row["engine_version"] or self.row["date"]
        command = shlex.split(self.row["command"])
        return api.validate(command, machine=machine, model=model, build=api.Build(version=version))

    def error(self, pool: Pool) -> float:
        logged: dict[str, float] = self.row["observed"]
        if not self.is_paged:  # in the tokens that the logged cache would hold
            return logged["kv_mib"] * _MIB * pool.tokens / pool.bytes / self.plan.memory.kv_tokens - 1
        if "kv_tokens" in logged:
            return max(0, pool.tokens) / logged["kv_tokens"] - 1
        return max(0, pool.bytes) / self.cards / _GIB / logged["available_kv_gib"] - 1


def _answer(*command: object) -> Any:
    """None where the tool gives none."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if done.returncode:
        print(done.stderr.strip().rpartition("\n")[2], file=sys.stderr)
        return None
    return json.loads(done.stdout)


def ours(case: Case, _: Path) -> Pool:
    memory = case.plan.memory
    held = sum(card.kv_bytes + card.recurrent_bytes * case.is_paged for card in memory.devices)
    return Pool(memory.kv_tokens, held)


def llmfit(case: Case, programs: Path) -> Pool | None:
    """It knows no engine, so it is given the engine's share of the cards as its memory."""
    name = _IN_LLMFIT.get(case.row["model"], f"Qwen/{case.row['model']}")
    memory = f"--memory={case.budget_bytes // _MIB:.0f}M" if case.is_paged else "--memory=1T"
    options = ["--context=4096", f"--quant={_LLMFIT_TYPES.get(case.weights, 'Q4_K_M')}", "--json"]
    if not (answer := _answer(programs / "llmfit", "--no-dashboard", memory, "concurrency", name, *options)):
        return None
    room, (step,) = answer["estimate"]["kv_budget_gb"], answer["estimate"]["ladder"]
    return Pool(room / step["per_session_kv_gb"] * step["effective_context"], room * _GIB)


def hf_mem(case: Case, programs: Path) -> Pool | None:
    """It gives the sizes of the weights and of a token, and leaves the division to its user."""
    if not (token_bytes := _answer(programs / "python", "-c", _HF_MEM, case.config / "config.json")):
        return None
    weights = (case.row["weights_gib"] or 0) * _GIB or case.plan.model.weights_bytes  # it would read the real files
    room = case.budget_bytes - weights if case.is_paged else _GIB
    return Pool(room / token_bytes, room)


def _for_aiconfigurator(model: object, system: str, engine: str, share: float, **more: object) -> str:
    asked = {"model_path": str(model), "system": system, "backend": engine, "memory_fraction_value": share}
    usual = {"backend_version": "current", "memory_fraction_kind": "of_total"}
    return json.dumps(asked | usual | {"max_num_tokens": 8192, "max_batch_size": 256} | more)


def aiconfigurator(case: Case, programs: Path) -> Pool | None:
    """It has no llama.cpp, and no consumer card."""
    row, system = case.row, _SYSTEMS.get(case.row["gpu"].split()[1])
    if not (case.is_paged and system):
        return None
    more: dict[str, object] = {"tp_size": case.cards, "kvcache_quant_mode": "bfloat16", "fmha_quant_mode": "bfloat16"}
    more |= {"moe_tp_size": case.cards, "moe_ep_size": 1} if case.plan.model.experts else {}
    more |= {"gemm_quant_mode": "int4_wo"} if case.weights == "awq" else {}
    more |= {"gpu_memory_capacity_bytes_override": row["gpu_memory_mib"] * _MIB}
    more |= {"max_num_tokens": 2048} if system == "a100_sxm" else {}  # vLLM's default there
    asked = _for_aiconfigurator(case.config, system, row["engine"], case.share, **more)
    answer = _answer(programs / "python", "-c", _AICONFIGURATOR, asked)
    return answer and Pool(answer["total_kv_size_tokens"], answer["total_kv_size_bytes"] * case.cards)


_TOOLS: dict[str, Callable[[Case, Path], Pool | None]] = {
    "gpu-advisor": ours,
    "llmfit": llmfit,
    "hf-mem": hf_mem,
    "aiconfigurator": aiconfigurator,
}


def _errors(cases: list[Case], programs: Path) -> Iterator[Row]:
    found: dict[str, list[float]] = {name: [] for name in _TOOLS}
    for case in cases:
        row = {"Launch": f"{case.row['model']}, {case.row['gpu'].removeprefix('1x ')}, {case.row['engine']}"}
        for name, tool in _TOOLS.items():
            pool = tool(case, programs)
            row[name] = f"{case.error(pool):+.1%}" if pool else ""
            found[name] += [abs(case.error(pool))] if pool else []
        yield row
    yield {"Launch": "median size"} | {
        name: f"{statistics.median(own):.1%}" if own else "" for name, own in found.items()
    }


def _times(field: Path, programs: Path) -> Iterator[Row]:
    own = [*meter.PROGRAM, "recommend", "--gpu=H100", "--engine=vllm"]
    for name, model in (("Qwen/Qwen3-8B", str(field / "models/Qwen--Qwen3-8B")), (_HUB_MODEL, _HUB_MODEL)):
        asked = _for_aiconfigurator(model, "h100_sxm", "vllm", 0.9)
        commands = {
            "gpu-advisor": [*own, model],
            "llmfit": [f"{programs}/llmfit", "--no-dashboard", "--memory=80G", "concurrency", name, "--json"],
            "hf-mem": [f"{programs}/hf-mem", f"--model-id={name}", "--experimental"] if name == model else [],
            "aiconfigurator": [f"{programs}/python", "-c", _AICONFIGURATOR, asked] if name != model else [],
        }
        costs = {tool: command and meter.of_process(command, _REPEATS) for tool, command in commands.items()}
        yield {"Model": name} | {
            tool: f"{duration(cost.seconds)}, {duration(cost.cpu_seconds)} of CPU, {megabytes(cost.peak_bytes)}"
            if cost
            else ""
            for tool, cost in costs.items()
        }


def main(field: Path, programs: Path) -> None:
    rows = map(json.loads, (field / "cases.jsonl").read_text("utf-8").splitlines())
    logged = [row for row in rows if row["kind"] == "starts" or "kv_tokens" in (row["observed"] or {})]
    cases = [Case(field, row) for row in logged]
    for is_paged in (True, False):
        print_table(_errors([case for case in cases if case.is_paged == is_paged], programs))
    print_table(_times(field, programs))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
