"""The memory model. Every stage sizes its buffers from one `Budget`.

    allowed_bytes = reserved_bytes + cache_bytes + threads × task_bytes

`allowed_bytes` is the user's limit. `reserved_bytes` is the process's size before any data. `cache_bytes` keeps blobs
in memory between tasks; the excess spills to the work directory. `task_bytes` is what one running task may allocate.
"""

from bisect import bisect_left

from msgspec import Struct

from fimjob.errors import NotEnoughMemory

MIB = 1 << 20

# Python, numpy, Arrow, LLVM's linker and loaded kernels (about 140 MiB), plus headroom for the allocators.
RESERVED_BYTES = 176 * MIB
# A task must hold one Parquet row group and the chunk that it is built from.
MIN_TASK_BYTES = 24 * MIB
# No thread is added that would leave each task less than this, since a smaller arena means more passes over the data.
MIN_BYTES_PER_THREAD = 48 * MIB
# Beyond this, memory is better spent on the cache.
TARGET_TASK_BYTES = 384 * MIB
# Bytes per frequent item in the item table, the `FidTable`, a row of counters and the buffer for the longest path.
ITEM_BYTES = 96


class Budget(Struct, frozen=True):
    """How one process divides its memory, in bytes. All the pods of a job have the same budget."""

    allowed_bytes: int
    reserved_bytes: int
    cache_bytes: int
    threads: int
    task_bytes: int
    cores: int = 0  # the requested number of threads
    has_cache: bool = True  # False if `cache_bytes` went to the tasks

    @property
    def segment_size(self) -> int:
        """The maximum occurrences, and the maximum baskets, in a segment. A longer basket gets its own segment."""
        return max(1, min(1 << 20, self.task_bytes // 96))

    @property
    def chunk_size(self) -> int:
        """The approximate maximum number of item ids in one chunk."""
        return max(1, min(1 << 20, self.task_bytes // 128))

    @property
    def chunk_bytes(self) -> int:
        """The same bound in bytes, for rows that hold text or other columns besides item ids."""
        return 8 * self.chunk_size

    def compute_arena_bytes(self, item_count: int) -> int:
        """Return the bytes for a task's counters or bitsets: `task_bytes` minus its buffers and per-item arrays."""
        return max(1, self.task_bytes - self._buffer_bytes - item_count * ITEM_BYTES)

    @property
    def segment_buffer_bytes(self) -> int:
        """The buffer bytes that a task may add to its arena if it loads no segment and no frontier."""
        return self._buffer_bytes * 2 // 3

    @property
    def _buffer_bytes(self) -> int:
        """The bytes for a segment, a chunk and a frontier."""
        return min(self.task_bytes * 3 // 8, 64 * MIB)

    @property
    def frontier_size(self) -> int:
        """The approximate maximum number of columns in one frontier, or in one batch of a round."""
        return max(1, min(1 << 20, self.task_bytes // 256))

    def estimate_peak_bytes(self, stored_bytes: int, item_count: int, working_bytes: int) -> int:
        """Estimate the peak memory of a job that stores `stored_bytes` and whose largest task needs `working_bytes`.

        The estimate is not capped at `allowed_bytes`, so it reveals a plan whose tasks do not fit.
        """
        mining_bytes = self._buffer_bytes + item_count * ITEM_BYTES + working_bytes
        writing_bytes = 128 * self.chunk_size
        return (
            self.reserved_bytes + min(self.cache_bytes, stored_bytes) + self.threads * max(mining_bytes, writing_bytes)
        )

    def require_items(self, item_count: int) -> None:
        """Raise `NotEnoughMemory` if the arrays indexed by frequent item would take more than half of `task_bytes`."""
        if item_count * ITEM_BYTES > MIB:
            self.require(
                2 * item_count * ITEM_BYTES, f"{item_count:,} frequent items (a higher threshold leaves fewer)"
            )

    def require(self, task_bytes: int, purpose: str) -> None:
        """Raise `NotEnoughMemory`, naming a sufficient limit, unless a task may allocate `task_bytes` for `purpose`."""
        if task_bytes > self.task_bytes:
            raise _create_memory_error(
                self.allowed_bytes, self.reserved_bytes, self.cores or self.threads, task_bytes, purpose, self.has_cache
            )

    def require_line(self, line_bytes: int, memory_factor: int, source: str) -> None:
        """Like `require`, for parsing one line. The limit named has a quarter to spare, for longer lines after it."""
        if (task_bytes := memory_factor * line_bytes) > self.task_bytes:
            self.require(task_bytes * 5 // 4, f"a line of {line_bytes:,} bytes in {source}")


def create_budget(
    allowed_bytes: int, cores: int, reserved_bytes: int = RESERVED_BYTES, has_cache: bool = True
) -> Budget:
    """Divide `allowed_bytes` among `cores` threads, or fewer if each would get less than `MIN_BYTES_PER_THREAD`.

    Without `has_cache`, the tasks get all free memory and every blob goes to the work directory.
    """
    if allowed_bytes - reserved_bytes < MIN_TASK_BYTES:
        raise _create_memory_error(
            allowed_bytes, reserved_bytes, 1, MIN_TASK_BYTES, "the process and one row group of the result"
        )
    free_bytes = allowed_bytes - reserved_bytes
    threads = max(1, min(cores, free_bytes // MIN_BYTES_PER_THREAD))
    cache_bytes = min(
        max(0, free_bytes - threads * MIN_BYTES_PER_THREAD),
        free_bytes // 8 + max(0, free_bytes - threads * TARGET_TASK_BYTES) * 3 // 5,
    )
    cache_bytes = cache_bytes if has_cache else 0
    return Budget(
        allowed_bytes, reserved_bytes, cache_bytes, threads, (free_bytes - cache_bytes) // threads, cores, has_cache
    )


def _create_memory_error(
    allowed_bytes: int, reserved_bytes: int, cores: int, task_bytes: int, purpose: str, has_cache: bool = True
) -> NotEnoughMemory:
    def compute_min_limit(threads: int) -> int:
        lower_bound = -(-(reserved_bytes + threads * max(task_bytes, MIN_TASK_BYTES)) // MIB)
        limits = range(lower_bound, 8 * lower_bound)
        return limits[
            bisect_left(
                limits,
                task_bytes,
                key=lambda limit: create_budget(limit * MIB, threads, reserved_bytes, has_cache).task_bytes,
            )
        ]

    single_thread_hint = f", or to {compute_min_limit(1)}Mi with `threads=1`" if cores > 1 else ""
    return NotEnoughMemory(
        f"{allowed_bytes // MIB}Mi of memory is too little for {purpose}; set `memory` to at least "
        f"{compute_min_limit(cores)}Mi{single_thread_hint}"
    )
