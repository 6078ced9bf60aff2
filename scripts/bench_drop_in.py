"""Runs llama-bench or llama-batched-bench without the drop-in, with it twice, and without it again.

python scripts/bench_drop_in.py plan/drop-in/libgpu-advisor.so llama-bench -m model.gguf -fa 1 -d 32768
"""

import json
import os
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path


def rates(command: Sequence[str], library: Path | None) -> Iterator[tuple[str, float]]:
    """Tokens a second, by case."""
    batched = "batched" in Path(command[0]).name
    env = os.environ | {"LD_PRELOAD": str(library or "")}
    form = "--output-format" if batched else "--output"
    done = subprocess.run([*command, form, "jsonl"], env=env, capture_output=True, text=True, check=True)
    if "stepping aside" in done.stderr:
        sys.exit(done.stderr)
    for row in (json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")):
        if batched:
            yield f"{row['pl']} slots of {row['pp']}, prompt", row["speed_pp"]
            yield f"{row['pl']} slots of {row['pp']}, generation", row["speed_tg"]
        else:
            work = "prompt" if row["n_prompt"] else "generation"
            yield f"{row['type_k']}/{row['type_v']}, depth {row['n_depth']}, {work}", row["avg_ts"]


def main(library: str, *command: str) -> None:
    samples: dict[str, dict[bool, list[float]]] = defaultdict(lambda: defaultdict(list))
    for ours in (False, True, True, False):
        for case, rate in rates(command, Path(library).absolute() if ours else None):
            samples[case][ours].append(rate)
    for case, arms in samples.items():
        stock, fast = (" and ".join(f"{rate:.1f}" for rate in arms[ours]) for ours in (False, True))
        print(
            f"{case}: stock {stock}, drop-in {fast}: {statistics.mean(arms[True]) / statistics.mean(arms[False]):.3f}x"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
