"""The costs of the kernels' operations, in nanoseconds on one core.

Plans only compare these with each other, so they remain valid on machines with similar ratios.
"""

import math
from typing import NamedTuple

INCREMENT = 0.4  # adding one to a counter
UNCACHED = 0.4  # extra for an increment whose item comes from a copy that no cache holds
SLICE = 8.0  # listing and visiting a slice within a segment
GATHER = 22.0  # listing and visiting a slice that is gathered from all segments
ROW_LIST_SLICE = 6.0  # appending a slice to its row's list
ROW_LIST_ITEM = 0.3  # writing and reading one column of that list
VISIT = 40.0  # visiting a basket's columns in one column block
BIT_VISIT = 4.0  # visiting a basket's bits in one column block
BIT_WORD = 0.25  # adding one word of those bits to its counters
BLOCK_ROW = 200.0  # starting a row in one column block
LIST_APPEND = 14.0  # adding a basket to a row's list
BLOCK_BUILD = 3.0  # copying an occurrence into its column block
COUNTER = 2.0  # clearing a dense counter and selecting from it
CACHE_MISS = 12.0  # loading a cache line of dense counters that the CPU's caches cannot keep
SCAN = 0.05  # scanning a counter of the reused row
WORD = 0.07  # intersecting and counting a word
SEARCH_WORD = 0.2  # the same in a search, which also stores and repacks it
TILED_WORD = 0.035  # `WORD`, when a tile of bitsets is processed at once with a vector popcount
EMULATED_TILED_WORD = 0.16  # the same on a CPU without that instruction
TILED_CALL = 0.5  # adding to one of a tile's counters
PACK = 1.8  # packing a word into a projection
TRANSPOSE = 1.5  # setting an occurrence's bit
BITSET_WORD = 0.8  # copying a word of a bitset into a block
CALL = 3.0  # starting on a pair of bitsets
BASKET = 5.0  # finding a row range in a basket
LOAD = 3.0  # reading an occurrence from the work directory
COPY = 1.5  # copying an occurrence into fresh memory
PAIR_OUTPUT = 8.0  # storing a pair that passes
WRITE = 2.0  # writing and syncing a byte to the work directory
SEGMENT = 30_000.0  # the Python code for each segment
START = 500_000.0  # the Python code of a task, during which no other thread runs Python
LAUNCH = 4e6  # loading a stage's kernels and starting its threads
MAX_TASK = 30e9  # A lost task should not cost more than this.

BITS_PER_OCCURRENCE = 16  # the bits of a bitset that take as much memory as one stored occurrence


class Shape(NamedTuple):
    """The size of D′. `word_count` is nonzero if it is stored as bitsets. Starting a task takes `start_cost`.

    `has_vector_popcount` describes the CPUs that built it, so a job that is resumed on others plans the same tasks.
    If `split_fid` is set, the only pairs to count are those of a row from that FID on with a column before it.
    """

    basket_count: int
    occurrence_count: int
    segment_count: int
    in_memory: bool
    word_count: int = 0
    start_cost: float = START
    has_vector_popcount: bool = True
    split_fid: int | None = None

    @property
    def is_bitsets(self) -> bool:
        return self.word_count > 0

    @property
    def pass_cost(self) -> float:
        """The cost of starting a task and streaming every segment."""
        if self.is_bitsets:
            return (
                self.start_cost
                + self.segment_count * SEGMENT
                + self.word_count * (BITSET_WORD if self.in_memory else 4 * LOAD)
            )
        return (
            self.start_cost
            + self.basket_count * BASKET
            + self.occurrence_count * (3 * SCAN if self.in_memory else LOAD)
        )

    @property
    def narrow_pass_cost(self) -> float:
        """`pass_cost` for a task that reads 16-bit items, which is how segments in the work directory are stored."""
        return self.pass_cost + self.occurrence_count * INCREMENT if self.in_memory else self.pass_cost / 2

    @property
    def tiled_word_cost(self) -> float:
        return TILED_WORD if self.has_vector_popcount else EMULATED_TILED_WORD

    @property
    def byte_cost(self) -> float:
        """The cost of loading one byte of a column block."""
        return (COPY if self.in_memory else LOAD) / 8

    @property
    def transpose_cost(self) -> float:
        """The additional cost of a pass that must transpose the segments into bitsets."""
        return 0 if self.is_bitsets else self.occurrence_count * TRANSPOSE

    @property
    def min_task_cost(self) -> float:
        """A smaller task costs more to start than it gains."""
        return 4 * self.start_cost

    def compute_task_cost(self, total: float, overhead: float, slots: int) -> float:
        """Return the part of `total` for one task with a fixed `overhead`, for up to four tasks per slot."""
        tasks_per_slot = min(4, max(1, int(total / slots / (8 * overhead)))) if slots > 1 else 1
        return max(self.min_task_cost, overhead / 2, min(total / slots / tasks_per_slot, max(MAX_TASK, 8 * overhead)))


def estimate_bitset_segment_cost(basket_count: int, item_count: int, occurrence_count: int) -> float:
    """Estimate the cost of intersecting all pairs of bitsets of D′: infinite if bitsets are larger than lists."""
    bit_count = basket_count * item_count
    return (
        bit_count / 128 * item_count * TILED_WORD if bit_count <= BITS_PER_OCCURRENCE * occurrence_count else math.inf
    )
