"""The Python pool and the header's, against a driver and a sysfs tree that behave as an RX 9070 XT's were seen to."""

import random

import pytest

from gpu_advisor.kernels.errors import AdvisorError, GpuError, PoolUnusableError
from gpu_advisor.kernels.sizes import GIB, MIB

PIECE, IDLE = 64 * MIB, 20 * MIB
LANGUAGES = ("python", "header")


@pytest.fixture(params=LANGUAGES)
def language(request):
    return request.param


@pytest.fixture
def pool(simulated, box, language):
    return simulated.pool(language, "hip")


def filled(pool, pieces, device=0):
    pool.open(4 * GIB, device)
    pool.resize(pieces * PIECE)
    for offset in ends(pieces):
        pool.write(offset, offset + 1)
    return pool.address()


def ends(pieces):
    return [piece * PIECE + offset for piece in range(pieces) for offset in (0, PIECE - 8)]


def intact(pool, pieces):
    return all(pool.read(offset) == offset + 1 for offset in ends(pieces))


def test_it_grows_by_amdgpus_2128_mib_where_hip_says_924(box, pool):
    box.set(0, mem_info_vram_used=4 * GIB - 2128 * MIB)
    box.behave(misreport_mib=924 - 2128)
    pool.open(4 * GIB)
    pool.keep_bytes(256 * MIB)
    assert (pool.free_bytes(), pool.balance(), pool.free_bytes()) == (2128 * MIB, 1856 * MIB, 272 * MIB)


def test_an_over_report_takes_none_of_what_is_to_stay_free(box, pool):
    box.behave(misreport_mib=900)
    pool.open(8 * GIB)
    assert (pool.keep_bytes(), pool.balance(), box.used()) == (512 * MIB, 3520 * MIB, 3540 * MIB)
    box.take(500 * MIB)
    assert pool.balance() == 3008 * MIB


@pytest.mark.parametrize(("total", "used"), [(None, 0), (0, 0), ("", 0), ("many", 0), (GIB, 2 * GIB)])
def test_an_unsound_count_gives_way_to_hips(box, pool, total, used):
    box.set(0, mem_info_vram_total=total, mem_info_vram_used=used)
    if total is None:
        box.counter(0, "total").unlink()
    pool.open(GIB)
    assert pool.free_bytes() == 4 * GIB - used - 1200 * MIB


def test_an_over_report_that_nothing_corrects_only_stops_the_growth(box, pool):
    box.behave(misreport_mib=900)
    box.counter(0, "total").unlink()
    pool.open(8 * GIB)
    assert (pool.wanted_bytes(), pool.balance(), pool.usable(), pool.left_behind()) == (4416 * MIB, 4032 * MIB, 1, 0)


def test_an_integrated_gpu_is_not_held_to_its_carve_out(box, pool):
    box.behave(integrated=True, misreport_mib=0)
    box.set(0, mem_info_vram_total=512 * MIB)
    pool.open(6 * GIB)
    assert (pool.free_bytes(), pool.balance()) == (15536 * MIB, 6 * GIB)
    assert (pool.resize(0), pool.returned_bytes(), box.used()) == (0, 6 * GIB, IDLE)


def test_two_cards_are_told_apart_by_their_pci_addresses(box, pool):
    box.take(3 * GIB, card=0)
    filled(pool, 4, device=1)
    assert (pool.free_bytes(), box.used(0)) == (4 * GIB - IDLE - 4 * PIECE, IDLE + 3 * GIB)
    box.take(GIB - IDLE, card=0)
    full = pool.balance()
    box.take(400 * MIB, card=1)
    assert (full, full - pool.balance(), box.used(0), intact(pool, 4)) == (3520 * MIB, 384 * MIB, 4 * GIB, True)
    assert pool.left_behind() == 0


def test_only_the_rebind_returns_the_memory_and_it_frees_the_whole_range(box, pool):
    start = filled(pool, 12)
    pool.rebinds(0)
    pool.patience_ms(5)
    assert (pool.resize(7 * PIECE), round(pool.returned_bytes() / MIB)) == (7 * PIECE, 32)
    pool.rebinds(1)
    box.calls()
    pool.resize(2 * PIECE)
    cut, kept = ["hipMemUnmap", "hipMemRelease"] * 5, ["hipMemMap", "hipMemSetAccess"] * 2
    again = ["hipMemUnmap", "hipMemUnmap", "hipMemAddressFree", "hipMemAddressReserve", *kept, "hipMalloc", "hipFree"]
    assert box.calls() == ["hipDeviceSynchronize", *cut, *again]
    assert (box.used(), pool.address(), intact(pool, 2)) == (IDLE + 2 * PIECE, start, True)


def test_a_pool_that_freed_only_a_part_of_its_range_would_be_refused(simulated, box, tmp_path):
    simulated.make("hip", "elastic_pool.h", folder := tmp_path / "pool")
    header = folder / "elastic_pool.h"
    header.write_text(header.read_text().replace("(base_, capacity_)", "(base_, capacity_ - piece_)"))
    done = simulated.make("hip", "test", folder)
    assert (done.returncode, done.stdout[:27]) == (2, "WRONG: the pool is unusable")
    assert "hipMemAddressFree failed with hipErrorInvalidValue" in done.stdout


@pytest.mark.parametrize(("lag", "patience", "counted"), [(5, 100, True), (40, 100, True), (40, 10, False)])
def test_it_waits_for_the_drivers_count_but_not_for_ever(box, pool, lag, patience, counted):
    filled(pool, 6)
    box.behave(lag=lag)
    pool.patience_ms(patience)
    assert pool.resize(PIECE) == PIECE
    assert (pool.returned_bytes() == 5 * PIECE, box.used() == IDLE + PIECE) == (counted, counted)
    for _ in range(lag):
        pool.free_bytes()


@pytest.mark.parametrize(
    ("fault", "count"),
    [
        *(("hipMemUnmap", count) for count in (3, 4, 5)),
        ("hipMemAddressFree", 1),
        ("hipMemAddressReserve", 1),
        ("moves", 1),
        *((call, count) for call in ("hipMemMap", "hipMemSetAccess") for count in (1, 2, 3)),
        ("hipFree", 1),
    ],
)
def test_a_failure_at_any_step_of_the_rebind_leaves_nothing_to_be_read(box, pool, fault, count):
    start = filled(pool, 5)
    assert pool.readable(start, 5 * PIECE)
    box.behave(**{fault: count})
    cause = "the same addresses" if fault == "moves" else f"{fault} failed with hipErrorInvalidValue"
    uses = (pool.address, pool.balance, pool.wanted_bytes, lambda: pool.read(0), lambda: pool.write(0, 1))
    for use in (lambda: pool.resize(3 * PIECE), *uses, lambda: pool.resize(0)):
        with pytest.raises(PoolUnusableError, match=f"unusable.*{cause}.*close it"):
            use()
    assert (pool.usable(), pool.size_bytes(), pool.readable(start, 5 * PIECE), pool.left_behind()) == (0, 0, False, 0)

    pool.close()
    box.behave(moves=0)
    for _ in range(3):
        pool.free_bytes()
    assert box.used() == IDLE + 4 * MIB * (fault == "hipFree")
    filled(pool, 2)
    assert intact(pool, 2)


@pytest.mark.parametrize(
    ("fault", "count", "pieces"), [("hipDeviceSynchronize", 1, 5), ("hipMemUnmap", 2, 4), ("hipMemRelease", 1, 4)]
)
def test_a_failure_before_the_rebind_is_an_ordinary_error(box, pool, fault, count, pieces):
    start = filled(pool, 5)
    box.behave(**{fault: count})
    with pytest.raises(GpuError, match=f"^{fault} failed"):
        pool.resize(2 * PIECE)
    assert (pool.size_bytes(), intact(pool, pieces)) == (pieces * PIECE, True)
    assert (pool.resize(2 * PIECE), pool.address(), intact(pool, 2)) == (2 * PIECE, start, True)


def test_a_forked_child_can_neither_use_nor_free_its_parents_pool(box, pool):
    start = filled(pool, 2)
    box.calls(), pool.fork()
    try:
        for use in (pool.address, pool.balance, pool.free_bytes, lambda: pool.resize(0), lambda: pool.read(0)):
            with pytest.raises(PoolUnusableError, match="forked"):
                use()
        assert (pool.usable(), pool.size_bytes()) == (0, 0)
    finally:
        pool.leave()
    assert (box.calls(), pool.address(), intact(pool, 2)) == ([], start, True)


@pytest.mark.parametrize("fault", ["hipMemMap", "hipMemSetAccess"])
def test_a_failed_mapping_only_stops_the_growth(box, pool, fault):
    filled(pool, 1)
    box.behave(**{fault: 3}, hipMalloc=1)
    assert (pool.resize(8 * PIECE), pool.left_behind()) == (3 * PIECE, 0)
    assert (pool.resize(8 * PIECE), intact(pool, 1)) == (8 * PIECE, True)
    assert (pool.resize(PIECE), box.used()) == (PIECE, IDLE + PIECE)


@pytest.mark.parametrize(("free", "change"), [(0, -4), (127, -3), (128, 0), (319, 0), (320, 1), (1000, 11)])
def test_it_shrinks_below_half_of_keep_and_grows_from_a_piece_above_it(box, pool, free, change):
    filled(pool, 10)
    pool.keep_bytes(256 * MIB)
    box.set(0, mem_info_vram_used=4 * GIB - free * MIB)
    assert pool.wanted_bytes() == (10 + change) * PIECE
    pool.least_bytes(8 * PIECE + 1)
    assert pool.balance() == max(9, 10 + change) * PIECE


def test_bad_input_is_refused_and_a_closed_pool_holds_nothing(box, pool):
    for arguments, cause in [
        ((0,), "capacity"),
        ((-GIB,), "capacity"),
        ((2**62,), "capacity"),
        ((GIB, 0, 0), "multiple of 4096"),
        ((GIB, 0, 5000), "multiple of 4096"),
        ((GIB, 2), "device 2|hipDeviceGetAttribute"),
    ]:
        with pytest.raises(AdvisorError, match=cause):
            pool.open(*arguments)
    pool.open(GIB + 1)
    assert (pool.capacity_bytes(), pool.resize(1)) == (GIB + PIECE, PIECE)
    pool.keep_bytes(-1)
    for use, number, cause in [(pool.resize, -1, "size"), (pool.resize, 2 * GIB, "size"), (pool.read, -1, "outside")]:
        with pytest.raises(AdvisorError, match=cause):
            use(number)
    with pytest.raises(AdvisorError, match="outside"):
        pool.write(PIECE - 7, 1)
    with pytest.raises(AdvisorError, match="keep_bytes"):
        pool.balance()
    pool.close(), pool.close()
    with pytest.raises(PoolUnusableError, match="closed"):
        pool.address()
    assert [pool.free_bytes() for _ in range(3)][-1] == 4 * GIB - IDLE
    box.behave(virtual_memory=False)
    with pytest.raises(AdvisorError, match="no virtual-memory calls"):
        pool.open(GIB)


def test_on_cuda_a_release_is_enough(simulated, box, language):
    box.behave(returns=0, misreport_mib=0, granule=2 * MIB)
    pool = simulated.pool(language, "cuda")
    start = filled(pool, 4, device=1)
    full = pool.balance()
    box.take(400 * MIB, card=1), box.calls()
    assert (full - pool.balance(), pool.returned_bytes()) == (384 * MIB, 384 * MIB)
    assert set(box.calls()) == {"hipDeviceSynchronize", "hipMemUnmap", "hipMemRelease"}
    box.take(-400 * MIB, card=1)
    assert (full - pool.balance(), pool.address(), intact(pool, 4), box.used(0)) == (0, start, True, IDLE)


@pytest.mark.parametrize("seed", range(2))
def test_both_make_the_same_calls_and_keep_their_bytes_through_a_random_life(simulated, box, seed):
    faults = ("hipMemUnmap", "hipMemMap", "hipMemSetAccess", "hipMemAddressFree", "hipMemCreate", "hipMalloc")

    def life(pool):
        chance, story, marks = random.Random(seed), [], {}
        pool.open(GIB), pool.patience_ms(5)
        for _ in range(50):
            fault = chance.choice(faults)
            box.behave(**{fault: chance.choice([0, 0, 1, 1, 2])})
            box.set(0, mem_info_vram_used=4 * GIB - chance.randrange(1000) * MIB)
            try:
                story.append(pool.balance() if chance.random() < 0.7 else pool.resize(chance.randrange(GIB)))
            except GpuError as error:
                story.append(repr(error))
            box.behave(**{fault: 0})
            if not pool.usable():
                pool.open(GIB), pool.patience_ms(5)
            marks = {offset: mark for offset, mark in marks.items() if offset < pool.size_bytes()}
            assert all(pool.read(offset) == mark for offset, mark in marks.items())
            if size := pool.size_bytes():
                pool.write(offset := chance.randrange(0, size, 8), marks.setdefault(offset, chance.getrandbits(62)))
            story += [pool.free_bytes() for _ in range(3)] + box.calls()
        simulated.rest(), box.calls()
        return story

    pools = [simulated.pool(language, "hip") for language in LANGUAGES]
    python, header = map(life, pools)
    assert python == header
    assert any("Unusable" in str(event) for event in python)


@pytest.mark.parametrize("backend", ["hip", "cuda"])
def test_the_self_test_passes_and_fails_where_memory_is_not_returned(simulated, box, backend):
    box.behave(**({"returns": 0, "misreport_mib": 0} if backend == "cuda" else {}))
    done = simulated.make(backend, "test")
    assert (done.returncode, done.stdout.count("ok: ")) == (0, 3), done.stdout + done.stderr
    if backend == "cuda":
        box.behave(returns=1)
        assert "WRONG: the free figure rose" in simulated.make(backend, "test").stdout
