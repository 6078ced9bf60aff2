"""All that the pool decides and does. The C++ header is translated from this file, comments included.

So it keeps to the few constructs that `writers/cpp.py` knows, and divides no negative number.
"""

from contextlib import suppress

from gpu_advisor.kernels.errors import AdvisorError, GpuError, OutOfMemoryError, PoolUnusableError
from gpu_advisor.kernels.pool.driver import Driver
from gpu_advisor.kernels.sizes import MIB

PIECE_BYTES = 64 * MIB
# amdgpu counts returned memory after 2 to 5 ms. The wait has an end, as another process may take the memory first.
PATIENCE_MS = 100
# A process has no more addresses than this.
MOST_BYTES = 128 * MIB * MIB


def is_back(returned_bytes: int, released_bytes: int) -> bool:
    """Page tables and other processes move the count a little, so seven eighths will do."""
    return 8 * returned_bytes >= 7 * released_bytes


def trusted_free_bytes(driver: Driver) -> int:
    """amdgpu's count where it is sound, since hipMemGetInfo can be off by a gigabyte either way; else the runtime's."""
    runtime_free = driver.runtime_free_bytes()
    # For an integrated GPU, amdgpu counts only the firmware's carve-out.
    if not driver.linux_rocm or driver.integrated:
        return runtime_free
    total = driver.amdgpu_count("total")
    used = driver.amdgpu_count("used")
    return total - used if total > 0 and used >= 0 and used <= total else runtime_free


def await_return(driver: Driver, free_before: int, released_bytes: int, patience_ms: int) -> int:
    """By how much the free figure has risen, once that shows the release or the time is up."""
    returned = trusted_free_bytes(driver) - free_before
    waited_ms = 0
    while not is_back(returned, released_bytes) and waited_ms < patience_ms:
        driver.pause(1)
        waited_ms += 1
        returned = trusted_free_bytes(driver) - free_before
    return returned


class Policy:
    """Pieces of one size, mapped one after another from the start of a range of addresses."""

    # What `balance` leaves free for other processes.
    keep_bytes: int
    # What `balance` holds however little is free.
    least_bytes: int = 0
    # Whether a shrink also frees the addresses and binds them again. Only that makes Linux ROCm return the memory.
    rebinds: bool
    patience_ms: int = PATIENCE_MS
    _driver: Driver
    _piece: int
    _capacity: int
    _base: int = 0
    _handles: list[int]
    # The bytes that are mapped. Each handle has its piece of them, except during a rebind.
    _mapped: int = 0
    _returned: int = 0
    # Why the pool cannot be used.
    _fault: str = "the pool was not opened"

    def __init__(self, driver: Driver, capacity_bytes: int, piece_bytes: int) -> None:
        self._driver = driver
        self._handles = []
        granule = driver.granularity_bytes()
        if piece_bytes <= 0 or piece_bytes > MOST_BYTES or piece_bytes % granule != 0:
            raise AdvisorError(f"a piece must be a multiple of {granule} bytes on this card, not {piece_bytes}")
        if capacity_bytes <= 0 or capacity_bytes > MOST_BYTES:
            raise AdvisorError(f"a pool's capacity must be from 1 to {MOST_BYTES} bytes, not {capacity_bytes}")
        self._piece = piece_bytes
        self._capacity = self._whole(capacity_bytes)
        # Enough for another process to open the card, which takes 524 MiB on an H100.
        self.keep_bytes = min(max(driver.total_bytes() // 16, 512 * MIB), 1024 * MIB)
        self.rebinds = driver.linux_rocm
        self._base = driver.reserve(self._capacity, 0)
        self._fault = ""

    @property
    def usable(self) -> bool:
        return self._fault == "" and not self._driver.is_inherited()

    @property
    def piece_bytes(self) -> int:
        return self._piece

    @property
    def capacity_bytes(self) -> int:
        return self._capacity

    @property
    def size_bytes(self) -> int:
        """What may be read and written, from the pool's start."""
        return self._mapped if self.usable else 0

    @property
    def returned_bytes(self) -> int:
        """By how much the card's free figure rose in the last shrink."""
        return self._returned

    def free_bytes(self) -> int:
        """On the card, by the figure that can be trusted."""
        self._require_opener()
        return trusted_free_bytes(self._driver)

    def address(self, offset: int = 0, count: int = 0) -> int:
        """Of so many bytes at an offset. It never changes, but is refused unless they are there."""
        self._require_usable()
        if offset < 0 or count < 0 or count > self._mapped - offset:
            raise AdvisorError(f"{count} bytes at offset {offset} are outside the pool, which has {self._mapped} now")
        return self._base + offset

    def wanted_bytes(self) -> int:
        """The size that `balance` would take now. Between half of `keep_bytes` and all of it, nothing moves."""
        self._require_usable()
        if min(self.keep_bytes, self.least_bytes) < 0 or max(self.keep_bytes, self.least_bytes) > MOST_BYTES:
            raise AdvisorError(f"keep_bytes and least_bytes must be from 0 to {MOST_BYTES}")
        free = self.free_bytes()
        wanted = self._mapped
        if free < self.keep_bytes // 2:
            wanted -= self._whole(self.keep_bytes - free)
        elif free > self.keep_bytes:
            wanted += (free - self.keep_bytes) // self._piece * self._piece
        return min(max(wanted, self._whole(self.least_bytes)), self._capacity)

    def balance(self) -> int:
        """Give way to other processes, or take what they have left. Call it between requests. Returns the size."""
        return self.resize(self.wanted_bytes())

    def resize(self, size_bytes: int) -> int:
        """To whole pieces that hold so much. Returns the size, which is less if the card had no more."""
        self._require_usable()
        if size_bytes < 0 or size_bytes > self._capacity:
            raise AdvisorError(f"this pool's size can be from 0 to {self._capacity} bytes, not {size_bytes}")
        wanted = self._whole(size_bytes)
        if wanted < self._mapped:
            self._shrink(wanted)
        elif wanted > self._mapped:
            self._grow(wanted)
        return self._mapped

    def close(self) -> None:
        """Give back all that the pool holds, usable or not."""
        self._fault = "the pool is closed"
        if self._driver.is_inherited():
            return
        if self._base != 0:
            with suppress(GpuError):
                self._driver.synchronize()
        self._discard()
        with suppress(GpuError):
            self._free_addresses()

    def _require_opener(self) -> None:
        """A forked child shares its parent's files for the driver, so its calls could unmap the parent's memory."""
        if self._driver.is_inherited():
            raise PoolUnusableError("the pool was opened before this process was forked: open one after the fork")

    def _require_usable(self) -> None:
        self._require_opener()
        if not self.usable:
            raise PoolUnusableError(self._fault)

    def _whole(self, size_bytes: int) -> int:
        return (size_bytes + self._piece - 1) // self._piece * self._piece

    def _copy(self, target: int, source: int, count: int) -> None:
        """After all that is queued on any stream, and before all that will be."""
        self._driver.synchronize()
        self._driver.copy(target, source, count)
        self._driver.synchronize()

    def _grow(self, wanted: int) -> None:
        before = self._mapped
        while self._mapped < wanted:
            if not self._add_piece():
                break
        if self._mapped > before:
            self._settle()

    def _add_piece(self) -> bool:
        try:
            self._handles.append(self._driver.create(self._piece))
        except OutOfMemoryError:
            return False
        # HIP may find that it has no pages only when access is granted, and then calls that an invalid value.
        with suppress(GpuError):
            self._map_next()
            return True
        self._release_last()
        return False

    def _shrink(self, wanted: int) -> None:
        self._driver.synchronize()
        released = self._mapped - wanted
        free_before = self.free_bytes()
        # A failure here leaves a pool that is whole, if larger than was wanted.
        while self._mapped > wanted:
            self._unmap_last()
            self._release_last()
        if self.rebinds:
            self._rebind()
        self._returned = await_return(self._driver, free_before, released, self.patience_ms)

    def _rebind(self) -> None:
        """Only a whole range can be freed, so the kept pieces leave it, and come back with their bytes."""
        base = self._base
        kept = self._mapped
        # Set first, so that no way out of the steps below can leave the pool looking whole.
        self._fault = "the pool is unusable, as a shrink was interrupted: close it, and open another"
        try:
            while self._mapped > 0:
                self._unmap_last()
            self._free_addresses()
            self._base = self._driver.reserve(self._capacity, base)
            if self._base != base:
                raise GpuError("the driver did not give the same addresses again")
            while self._mapped < kept:
                self._map_next()
            self._settle()
        except GpuError as error:
            self._fault = f"the pool is unusable and its contents are lost ({error}): close it, and open another"
            # The addresses stay reserved until `close`, so that an old pointer faults and reads no one else's memory.
            self._discard()
            raise PoolUnusableError(self._fault) from error
        self._fault = ""

    def _discard(self) -> None:
        while self._mapped > 0:
            self._mapped -= self._piece
            with suppress(GpuError):
                self._driver.unmap(self._base + self._mapped, self._piece)
        while len(self._handles) > 0:
            with suppress(GpuError):
                self._release_last()

    def _map_next(self) -> None:
        at = self._base + self._mapped
        self._driver.map(at, self._piece, self._handles[self._mapped // self._piece])
        try:
            self._driver.grant_access(at, self._piece)
        except GpuError:
            self._driver.unmap(at, self._piece)
            raise
        self._mapped += self._piece

    def _unmap_last(self) -> None:
        # The size falls first, so that it is never too large, even after an interrupt.
        self._mapped -= self._piece
        try:
            self._driver.unmap(self._base + self._mapped, self._piece)
        except GpuError:
            self._mapped += self._piece
            raise

    def _release_last(self) -> None:
        handle = self._handles[len(self._handles) - 1]
        self._handles.pop()
        self._driver.release(handle)

    def _free_addresses(self) -> None:
        if self._base != 0:
            self._driver.free_addresses(self._base, self._capacity)
            self._base = 0

    def _settle(self) -> None:
        """Without Resizable BAR, amdgpu only queues a mapping's page tables. A plain allocation waits for them."""
        if self._driver.linux_rocm:
            try:
                self._driver.allocate_and_free(4 * MIB)
            except OutOfMemoryError:
                self._driver.pause(20)
