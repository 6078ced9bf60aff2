"""What only Python callers can do to a pool, on a driver that does nothing."""

import copy
import itertools
import pickle
import signal
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

from gpu_advisor import api
from gpu_advisor.kernels.pool import elastic
from gpu_advisor.kernels.pool.driver import Driver
from gpu_advisor.kernels.sizes import GIB, MIB
from gpu_advisor.probes.measurements import release

PIECE, BASE = 64 * MIB, 2**46


@pytest.fixture
def driver(monkeypatch):
    figures = {"granularity_bytes": 2 * MIB, "total_bytes": 64 * GIB, "runtime_free_bytes": 32 * GIB}
    figures |= {"reserve": BASE, "is_inherited": False}
    made = mock.Mock(Driver, linux_rocm=False, **{f"{name}.return_value": value for name, value in figures.items()})
    monkeypatch.setattr(elastic, "open_driver", lambda *_: made)
    return made


@pytest.fixture
def pool(driver):
    with api.ElasticPool(4 * GIB) as opened:
        opened.rebinds, opened.patience_ms = True, 0
        opened.resize(3 * PIECE)
        yield opened


@pytest.mark.parametrize(("call", "pieces"), [("unmap", 2), ("release", 2), ("reserve", 0), ("grant_access", 0)])
def test_an_exception_never_leaves_a_size_that_is_not_mapped(driver, pool, call, pieces):
    getattr(driver, call).side_effect = [SystemExit, *[None] * 9]
    with pytest.raises(SystemExit):
        pool.resize(PIECE)
    assert (pool.size_bytes, pool.usable) == (pieces * PIECE, pieces > 0)


@pytest.mark.parametrize(
    ("call", "pieces"), [("create", 5), ("map", 5), ("grant_access", 5), ("unmap", 1), ("free_addresses", 1)]
)
def test_ctrl_c_waits_for_the_change_and_strands_no_piece(driver, pool, call, pieces):
    getattr(driver, call).side_effect = lambda *_: signal.raise_signal(signal.SIGINT)
    try:
        with pytest.raises(KeyboardInterrupt):
            pool.resize(pieces * PIECE)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        getattr(driver, call).side_effect = None
    held, mapped = driver.create.call_count - driver.release.call_count, driver.map.call_count - driver.unmap.call_count
    assert (pool.size_bytes, held, mapped) == (pieces * PIECE, pieces, pieces)


def test_any_thread_may_take_its_turn(pool):
    with ThreadPoolExecutor(1) as other:
        assert other.submit(pool.resize, PIECE).result() == PIECE


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_no_copy_is_made_whose_end_would_free_the_memory(driver, pool, duplicate):
    with pytest.raises(api.AdvisorError, match="cannot be copied"):
        duplicate(pool)
    assert not driver.release.called


def test_any_kind_of_number_will_do(driver, pool):
    assert pool.resize(np.int32(2**31 - 1)) == pool.resize(0.5 * pool.capacity_bytes) == 2 * GIB
    assert (pool.address(np.int32(8), 1e3), len(pool.read(np.uint8(255), 16.0))) == (BASE + 8, 16)
    pool.keep_bytes = np.int32(GIB)
    assert pool.balance() == 4 * GIB
    pool.write(np.int16(2), np.zeros((4, 3), np.int16)[:, 1])
    assert driver.copy.call_args.args[::2] == (BASE + 2, 8)


@pytest.mark.parametrize(
    ("misuse", "cause"),
    [
        (lambda _: api.ElasticPool("8GiB"), "capacity_bytes must be a number, not '8GiB'"),
        (lambda _: api.ElasticPool(GIB, device="cuda:0"), "device must be a number"),
        (lambda _: api.ElasticPool(GIB, least_bytes=None), "least_bytes"),
        (lambda pool: setattr(pool, "keep_bytes", float("inf")), "keep_bytes"),
        (lambda pool: pool.resize(float("nan")), "size_bytes"),
        (lambda pool: pool.resize(10**400), "size can be from"),
        (lambda pool: pool.read(0, None), "count"),
        (lambda pool: pool.write(0, "text"), "not this str"),
    ],
)
def test_what_is_no_number_or_no_buffer_is_named(pool, misuse, cause):
    with pytest.raises(api.AdvisorError, match=cause):
        misuse(pool)


def test_a_process_that_is_steadily_filling_the_card_is_not_taken_for_a_driver_that_keeps_memory(driver):
    driver.runtime_free_bytes.side_effect = itertools.count(32 * GIB, -2 * MIB)
    found = release.measure(driver)
    assert (found.returned_bytes, "another process" in found.doubt) == (0, True)
