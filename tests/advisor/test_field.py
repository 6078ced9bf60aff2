"""Launches reported in public, each as a script whose comment names its card, its model and its version."""

import json
import re
import shlex

from support import field
from support.configs import report


def outcomes(kind):
    for case in map(json.loads, (field() / "cases.jsonl").read_text("utf-8").splitlines()):
        if case["kind"] == kind:
            version = case["engine_version"]
            settings = {
                "gpu": case["gpu"] or "4x L40S",  # where a report names no card, any common one fails alike
                "vram": case["gpu_memory_mib"] and f"{case['gpu_memory_mib']}MiB",
                "model": field() / "models" / case["model_config"],
                "weights": case["weights"] + (f",{case['weights_gib']}GiB" if case["weights_gib"] else ""),
                "engine-version": case["date"] if not version or re.fullmatch("[0-9a-f]{7,}", version) else version,
            }
            comment = " ".join(f"{key}={value}" for key, value in settings.items() if value)
            variables = "".join(f"{name}={shlex.quote(value)} " for name, value in case["env"].items())
            yield case, report(f"# gpu-advisor: {comment}\n{variables}{case['command']}\n")


def test_nothing_that_started_fails():
    found = {case["id"]: answer.verdict for case, answer in outcomes("starts")}
    assert found
    assert [name for name, verdict in found.items() if verdict == "fails"] == []


def test_nothing_that_failed_is_passed_and_its_cause_is_named():
    found = list(outcomes("fails"))
    assert found
    for case, answer in found:
        codes = {finding.code for finding in answer.findings}
        assert answer.verdict != "ok", case["id"]
        assert case["cause_tag"] in {"other", *codes} or "unknown-architecture" in codes, case["id"]
    assert sum(answer.verdict == "fails" for _, answer in found) >= 0.8 * len(found)
