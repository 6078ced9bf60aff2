"""The probe that asks whether released memory returns, on drivers of each kind."""

import pytest

from gpu_advisor.kernels.sizes import GIB, MIB
from gpu_advisor.probes.profile import Release


@pytest.fixture
def probe(simulated, box):
    def measure(backend="hip", *, sleeps=False):
        found = simulated.pool("python", backend).probe(int(sleeps))
        return found and Release.model_validate_json(found)

    return measure


def test_rocm_returns_a_tenth_until_the_addresses_are_freed(box, probe):
    found = probe()
    assert (found.returns, found.returned_bytes, found.doubt) == ("after-rebind", found.released_bytes, None)
    assert found.unaided_bytes == pytest.approx(found.released_bytes / 10, rel=1e-3)
    assert box.used() == 20 * MIB


@pytest.mark.parametrize(("backend", "granule", "page"), [("hip", 4096, 8 * MIB), ("cuda", 2 * MIB, 2 * MIB)])
def test_the_step_is_the_one_that_the_free_figure_shows(box, probe, backend, granule, page):
    box.behave(returns=0, granule=granule, page=page, misreport_mib=0)
    found = probe(backend)
    assert (found.returns, found.granularity_bytes) == ("on-release", page)
    assert found.unaided_bytes == found.returned_bytes == found.released_bytes


def test_a_slow_driver_is_told_from_one_that_keeps_the_memory(box, probe):
    box.behave(returns=0, lag=250, granule=32 * MIB)
    slow = probe(sleeps=True)
    assert (slow.returns, slow.seconds > 0.2) == ("on-release", True)
    box.behave(returns=2, granule=4096)
    never = probe()
    assert (never.returns, never.returned_bytes, never.seconds) == ("never", 0, None)
    assert box.used() < 4 * GIB // 3


def test_a_nearly_full_card_is_left_alone(box, probe):
    box.behave(granule=2 * MIB)
    box.set(0, mem_info_vram_used=4 * GIB - 100 * MIB)
    assert (probe(), box.calls()) == (0, [])
