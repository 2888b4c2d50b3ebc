"""The input and the output of the search's tasks."""

from typing import Literal

from msgspec import Struct, field

from fimjob.io.scratch import Blob
from fimjob.kernels.search.frontier import Frontier, Prefix
from fimjob.kernels.search.state import CLOSED, FREQUENT, GENERATORS, MAXIMAL, SearchParameters
from fimjob.plan.limit import ResultLimit
from fimjob.stages.prepare.database import Database
from fimjob.stages.rows.chunks import Chunk
from fimjob.stages.task import TaskContext

UNLIMITED = 1 << 40
_KINDS = {"frequent": FREQUENT, "generators": GENERATORS, "closed": CLOSED, "maximal": MAXIMAL}


class SearchQuery(Struct, frozen=True):
    """The itemsets to find. For generators the search finds a superset, which `keep_generators` then filters."""

    database: Database
    kind: Literal["frequent", "generators", "closed", "maximal"]
    min_count: int
    min_length: int
    max_length: int
    min_h_confidence: float
    limit: ResultLimit
    beta: float | None  # None until `StartRoots` has computed it from the pairs
    slots: int
    root_min_counts: Blob | None = None  # see `SearchParameters`
    merged_rows: Blob | None = None  # see merging.py

    @property
    def needs_witnesses(self) -> bool:
        return self.kind in ("closed", "maximal")

    @property
    def merged_row_count(self) -> int:
        return self.merged_rows.size // 16 if self.merged_rows else 0

    def compute_arena_bytes(self, context: TaskContext) -> int:
        """Return the bytes for a shard's projections and stack. It also holds the `merged_rows` and a copy of them."""
        return max(1, context.budget.compute_arena_bytes(self.database.item_count) - 32 * self.merged_row_count)

    def build_parameters(self, context: TaskContext) -> SearchParameters:
        fids = self.database.load_fid_table(context)
        max_perfect_extensions = min(10, context.budget.chunk_size.bit_length() // 2)
        limits = self.min_count, self.min_length, self.max_length, float(self.min_h_confidence)
        root_min_counts = context.scratch.get(self.root_min_counts)[0] if self.root_min_counts else fids.counts[:0]
        root_fields = len(self.database.included), root_min_counts
        return SearchParameters(
            _KINDS[self.kind], *limits, max_perfect_extensions, fids.item_counts, fids.ids, fids.classes, *root_fields
        )


class PrefixBatch(Struct, frozen=True):
    """The prefixes `first` to `end` of a stored frontier."""

    frontier: Blob
    first: int
    end: int
    cost: float

    def load(self, context: TaskContext) -> Frontier:
        prefixes, pool, counts = context.scratch.get(self.frontier)
        return Frontier(prefixes.view(Prefix.dtype)[self.first : self.end], pool, counts)


class SearchOutcome(Struct):
    """A task's chunks, and the work that it defers: shards, batches for a round, and ranges of one-item prefixes."""

    chunks: list[Chunk] = field(default_factory=list)
    shards: list[PrefixBatch] = field(default_factory=list)
    overfrequent: list[PrefixBatch] = field(default_factory=list)
    roots: list[tuple[int, int]] = field(default_factory=list)
    beta: float | None = None  # from the task that computed it
    had_round: bool = False  # whether the pair counts served as a round for some one-item prefixes
