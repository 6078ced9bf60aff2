"""The pool on a real card."""

import random
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from gpu_advisor import api
from gpu_advisor.kernels.sizes import GIB, MIB
from gpu_advisor.probes import drivers
from support import open_runtime, program

PIECE, KEEP, CYCLES = 64 * MIB, GIB, 100
pytestmark = [pytest.mark.gpu, pytest.mark.parametrize("backend", ["cuda", "hip"])]


@pytest.fixture
def gpu(backend):
    return open_runtime(backend).gpu


@pytest.mark.parametrize("language", ["python", "header"])
def test_a_full_card_is_shared_with_a_second_process(real, gpu, language):
    (report,) = (report for report in drivers.reports() if report.pci == gpu.pci)
    if not report.vram or report.vram.display or len(report.vram.holders) > 1:
        pytest.skip("the test fills the card, which is in use")
    rival = real.start(sys.executable, Path(__file__).with_name("rival.py"), gpu.backend)
    pool, chance = real.pool(language, gpu.backend), random.Random(0)
    rival.hold(0), pool.open(gpu.memory_bytes), pool.keep_bytes(KEEP)
    full, start = pool.balance(), pool.address()
    assert full > report.vram.free_bytes - 3 * KEEP
    marks, cuts, misses, shortfalls, shrinks, growths = {}, [], [], [], [], []

    def timed(times):
        began = time.perf_counter()
        size = pool.balance()
        times.append(time.perf_counter() - began)
        return size

    size = full
    for _ in range(CYCLES):
        for offset in (at for piece in range(0, size, PIECE) for at in (piece, piece + PIECE - 8) if at not in marks):
            pool.write(offset, marks.setdefault(offset, chance.getrandbits(62)))
        rival.hold(chance.randrange(KEEP * 5 // 8, KEEP * 7 // 8, 2 * MIB))
        before = drivers.reread(report).vram.free_bytes
        kept = timed(shrinks)
        cuts.append(size - kept)
        misses.append(abs(drivers.reread(report).vram.free_bytes - before - cuts[-1]))
        rival.hold(0)
        time.sleep(0.02 * (gpu.backend == "hip"))  # amdgpu counts the rival's memory late too
        size = timed(growths)
        shortfalls.append(abs(full - size))
        marks = {offset: mark for offset, mark in marks.items() if offset < kept}
        assert pool.address() == start
        assert all(
            pool.read(offset) == marks[offset] for offset in [*sorted(marks)[-16:], *chance.choices([*marks], k=16)]
        )
    assert all(pool.read(offset) == mark for offset, mark in marks.items())
    shrink_ms, growth_ms = (1e3 * statistics.median(times) for times in (shrinks, growths))
    print(f"\n{language}: {full // MIB} MiB; cuts of {min(cuts) // MIB} to {max(cuts) // MIB} in {shrink_ms:.1f} ms")
    print(f"the driver's figure missed by {max(misses)} bytes; regrown within {max(shortfalls)} in {growth_ms:.1f} ms")
    assert (min(cuts) >= KEEP // 2, max(misses) <= PIECE // 8, max(shortfalls) <= PIECE) == (True, True, True)


@pytest.mark.parametrize("rebinds", [False, True])
def test_kernels_find_every_kept_byte_unchanged(gpu, rebinds):
    torch, chance = pytest.importorskip("torch"), random.Random(1)
    with api.ElasticPool(GIB, backend=gpu.backend) as pool:
        pool.rebinds |= rebinds
        expected = torch.randint(256, (GIB,), dtype=torch.uint8, device="cuda")
        kept, start = 0, pool.address()
        for _ in range(CYCLES):
            assert pool.resize(GIB) == GIB
            torch.as_tensor(pool, device="cuda")[kept:] = expected[kept:]
            kept = pool.resize(chance.randrange(1, GIB - PIECE))
            view = torch.as_tensor(pool, device="cuda")
            assert (view.data_ptr(), torch.equal(view, expected[:kept])) == (start, True)
        pool.write(3, column := np.arange(12, dtype=np.int16).reshape(4, 3)[:, 1])
        assert pool.read(3, 8) == column.tobytes() == view[3:11].cpu().numpy().tobytes()


def test_the_emitted_self_test_passes(real, gpu):
    program("c++")
    done = real.make(gpu.backend, "test")
    assert (done.returncode, done.stdout.count("ok: ")) == (0, 3), done.stdout + done.stderr
