"""python -m scripts.benchmark [--only PATTERN] [--seed N] [--repeats N] [--json FILE]"""

import argparse
import json
import os
import platform
import re
import tempfile
from pathlib import Path

from gpu_advisor.probes.discovery import visible_reports

from . import card, features, kernels, meter
from .features import Feature, Growth, Inputs
from .meter import Cost
from .table import Row, duration, megabytes, print_table

_SHORT_CALLS = 50
"""So many times more samples of a call that takes a millisecond."""


class Run:
    def __init__(self, repeats: int) -> None:
        self._repeats = repeats
        self.samples: dict[str, object] = {}
        self.missed: list[str] = []

    def _costs(self, feature: Feature) -> tuple[Cost | None, Cost | None]:
        """Through the command line, and through the API."""
        command = meter.of_process([*meter.PROGRAM, *feature.arguments], self._repeats) if feature.arguments else None
        call = meter.of_call(feature.call, self._repeats * (1 if command else _SHORT_CALLS)) if feature.call else None
        self.samples[feature.name] = {"command": command and command._asdict(), "api": call and call._asdict()}
        if (judged := command or call) and judged.seconds > feature.target_s:
            self.missed.append(f"{feature.name} takes {duration(judged.seconds)}, over {duration(feature.target_s)}")
        return command, call

    def usual(self, feature: Feature) -> Row:
        command, call = self._costs(feature)
        return {
            "Feature": feature.name,
            "Command": duration(command.seconds) if command else "",
            "Its CPU time": duration(command.cpu_seconds) if command else "",
            "Its memory": megabytes(command.peak_bytes) if command else "",
            "API call": duration(call.seconds) if call else "",
        }

    def tenfold(self, growth: Growth) -> Row:
        """Growth in time is that of the call's CPU time, since the start of a process would hide it."""
        (command, call), (large_command, large_call) = (
            self._costs(growth.at(size)._replace(name=f"{growth.name}, {size:,}")) for size in growth.sizes
        )
        assert command and call and large_command and large_call
        rises = large_call.cpu_seconds / call.cpu_seconds, large_command.peak_bytes / command.peak_bytes
        if max(rises) > growth.sizes[1] / growth.sizes[0]:
            self.missed.append(f"{growth.name} grows {max(rises):.1f} times")
        return {
            "Feature": growth.name,
            "Sizes": " → ".join(f"{size:,}" for size in growth.sizes),
            "Command": f"{duration(command.seconds)} → {duration(large_command.seconds)}",
            "Its memory": f"{megabytes(command.peak_bytes)} → {megabytes(large_command.peak_bytes)}",
            "API call": f"{duration(call.seconds)} → {duration(large_call.seconds)}",
            "Growth": f"{rises[0]:.1f}x",
        }


def main() -> None:
    parser = argparse.ArgumentParser(description="Times each feature through each interface.")
    parser.add_argument("--only", metavar="PATTERN", default="", help="time the rows whose names match it")
    parser.add_argument("--seed", type=int, default=0, help="another gives other models and files")
    parser.add_argument("--repeats", type=int, default=5, help="samples of each figure")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save every figure, unrounded")
    asked = parser.parse_args()
    run, wanted = Run(asked.repeats), re.compile(asked.only).search
    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}, seed {asked.seed}")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GPU_ADVISOR_CACHE"] = f"{folder}/cache"
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
        inputs = Inputs(Path(folder), asked.seed)
        usual = [*features.usual(inputs), *(features.on_the_card(inputs) if visible_reports() else ())]
        print_table(run.usual(one) for one in usual if wanted(one.name))
        print_table(run.tenfold(one) for one in features.tenfold(inputs) if wanted(one.name))
        if visible_reports() and (shapes := [one for one in kernels.SHAPES if wanted(f"kernel: {one.family}")]):
            print_table(card.rows(shapes, Path(folder)))
    print("", *(f"Missed: {miss}" for miss in run.missed), sep="\n")
    if asked.json:
        asked.json.write_text(json.dumps(run.samples, indent=1))


main()
