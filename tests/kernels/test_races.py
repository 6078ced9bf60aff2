"""Oclgrind runs the portable kernels one work-item at a time, and sees what a real card gets away with."""

import subprocess
import sys

import pytest

from support import open_runtime, program

OPENING = """
from gpu_advisor.kernels.runtimes.opencl import RUNTIME

runtime = RUNTIME(RUNTIME.devices()[0])
assert "Oclgrind" in runtime.gpu.name
"""
ATTENTION = """
from dataclasses import replace
from gpu_advisor.kernels.attention import check, phases, reference
from gpu_advisor.kernels.attention.shape import AttentionShape

for shape in (
    AttentionShape(2, 1, 128, 70, "q8_0", "f16"),
    AttentionShape(3, 1, 96, 45, "fp8", "q4_0", 2, 2, window=30, mask=True, sinks=True, page=8, strided=True),
    AttentionShape(2, 1, 32, 50, "q8_0", "f16", 9, mask=True, prefill=True),
):
    first = phases.candidates(shape, runtime.gpu)[0]
    configs = [replace(first, splits=splits) for splits in (1, 2 if shape.prefill else 18)]
    assert not check.wrong(shape, configs, check.errors_on(runtime, shape, configs, reference.random_inputs(shape)))
"""
# The request's page ends the pool, and its window is one short of full, so that any overrun leaves the buffer.
# There is one head, since the fused step's take turns by an atomic, and Oclgrind knows no order between work-groups.
LEAPQUANT = """
import numpy as np
from gpu_advisor.kernels.leapquant import reference
from gpu_advisor.kernels.leapquant.launcher import Fused, LeapQuant, Pool, integers, upload
from gpu_advisor.kernels.leapquant.shape import STATE_BYTES, DeltaShape

shape = DeltaShape(1, 1, drafts=2, window=33)
pages, offset = np.zeros((3, shape.page_bytes), np.uint8), shape.history_bytes
reference.blobs_of(shape, pages[2])[0].header[0] = shape.window - 1
data, states = runtime.upload(pages), runtime.upload(np.ones((2, STATE_BYTES // 4), np.float32))
kernels, table = LeapQuant(runtime, shape, Pool(data, shape.page_bytes, 3)), runtime.upload(np.int64([offset]))
slots, others, counts = (integers(runtime, [3, x]) for x in (2, 1, 3))
given = upload(runtime, shape, reference.random_tokens(shape, 4), [0, 1, 4], reference.random_gates(shape))
rows, gates, taps = (runtime.upload(np.ones((4, n), np.float16)) for n in (shape.channels + 128, 2, shape.channels))
fused = Fused(rows, gates, taps, runtime.upload(np.ones(128, np.float32)), 1e-6, True, integers(runtime, [0, 0]))

kernels.step(offset, slots, given)
kernels.fused(offset, slots, counts, fused, given)
kernels.copy(table, slots, others, counts)
kernels.materialize(offset, others, states)
kernels.normalize(table, slots, counts)
kernels.store(offset, others, states)
folded, stored = (reference.blobs_of(shape, page)[0].load() for page in runtime.read(data).reshape(3, -1)[1:])
assert folded.any() and reference.distance(stored, folded) < 1e-2
exact = LeapQuant(runtime, shape, Pool(states, STATE_BYTES, 2))
exact.exact_step(0, others, integers(runtime, [0, 0, 0, 1, 2, 1]), given)
assert exact.result(given)[1:].any()
"""
# The wider row is sifted. Between them the kinds of score take every way through the search.
TOPK = """
import numpy as np
from gpu_advisor.kernels.topk import check, reference
from gpu_advisor.kernels.topk.shape import TopKShape

for width, valid, scores in ((600, 50, "normal"), (600, 600, "nested"), (4100, 4000, "normal")):
    shape = TopKShape(1, width, 100)
    pairs = reference.random_pairs(np.random.default_rng(0), shape, valid, scores)
    assert not any(check.differences(runtime, shape, [pairs]).values())
"""


@pytest.mark.parametrize("script", [ATTENTION, LEAPQUANT, TOPK], ids=["attention", "leapquant", "topk"])
def test_no_race_and_no_overrun(tmp_path, script):
    open_runtime("opencl", cpu=True)
    log, python = tmp_path / "log", [sys.executable, "-P", "-c", OPENING + script]
    subprocess.run([program("oclgrind"), "--data-races", "--log", log, *python], check=True)
    assert log.read_text()[:2000] == ""
