"""The order of a search: pairs, one-item prefixes, rounds while prefixes are overfrequent, then shards."""

from msgspec.structs import replace

from fimjob.plan.limit import ResultLimit
from fimjob.stages.blob_scope import BlobScope
from fimjob.stages.pairs.count import count_pairs
from fimjob.stages.pairs.selection import PairFilter, SelectedPairs
from fimjob.stages.rows.chunks import Chunk, sum_row_counts
from fimjob.stages.search.dispatch import is_above_beta
from fimjob.stages.search.merging import merge_baskets
from fimjob.stages.search.query import PrefixBatch, SearchOutcome, SearchQuery
from fimjob.stages.search.roots import ReportIncluded, StartRoots
from fimjob.stages.search.rounds import CountBatch, StepBatch
from fimjob.stages.search.shard import MineShard
from fimjob.stages.task import JobContext, Task

_MINING = "local mining"


def search_itemsets(run: JobContext, query: SearchQuery) -> list[Chunk]:
    """Find every itemset that satisfies `query`."""
    return _Search(run, query).run_search()


class _Search:
    def __init__(self, run: JobContext, query: SearchQuery) -> None:
        self.run = run
        self.query = query
        self.add_rows = query.limit.create_counter()
        self.pairs: list[SelectedPairs] = []
        self.chunks: list[Chunk] = []
        self.scope = BlobScope(run)

    def run_search(self) -> list[Chunk]:
        with self.scope:
            remaining = self._start()
            while remaining.shards or remaining.overfrequent:
                if remaining.overfrequent:
                    round_outcome = self._run_round(remaining.overfrequent)
                    remaining = SearchOutcome(
                        shards=remaining.shards + round_outcome.shards, overfrequent=round_outcome.overfrequent
                    )
                else:
                    remaining = SearchOutcome(
                        overfrequent=self._run_tasks(_MINING, self._create_shard_tasks(remaining)).overfrequent
                    )
            return self.scope.detach(self.chunks)

    def _start(self) -> SearchOutcome:
        """Count the pairs, and make a prefix of each item."""
        run = self.run
        self.pairs = self._count_pairs()
        if self.pairs and (merged_rows := merge_baskets(run, self.query)):
            self.query = replace(self.query, merged_rows=self.scope.add(merged_rows))
            if run.job.beta is None:
                self._set_beta(1.0)  # The most frequent items need no projection.
        query = self.query
        tasks: list[Task[SearchOutcome]] = [StartRoots(query, self.pairs, 0, query.database.item_count)]
        if query.database.included:
            tasks.append(ReportIncluded(query))
        with BlobScope(run, [selected.chunks for selected in self.pairs]):
            remaining = self._run_tasks("prefixes", tasks)
        run.plan_statistics.global_rounds += bool(self.pairs and remaining.had_round)
        return remaining

    def _count_pairs(self) -> list[SelectedPairs]:
        query = self.query
        included = len(self.query.database.included)
        # A pair that fails a constraint is still a witness that another itemset is not closed.
        if query.needs_witnesses:
            unconstrained = PairFilter(query.min_count, as_fids=True, ignores_classes=True)
            return count_pairs(self.run, query.database, unconstrained, ResultLimit())
        if included + 2 > query.max_length:
            return []
        pair_filter = PairFilter(query.min_count, min_h_confidence=query.min_h_confidence, as_fids=True)
        may_reject_pairs = query.min_length > included + 2 or (
            included and (query.min_h_confidence or query.database.load_fid_table(self.run).same.size)
        )
        are_rows = query.kind == "frequent" and not may_reject_pairs and not query.root_min_counts
        return count_pairs(self.run, query.database, pair_filter, query.limit if are_rows else ResultLimit())

    def _set_beta(self, beta: float) -> None:
        """Route every later prefix by this β, and report it."""
        self.query, database = replace(self.query, beta=beta), self.query.database
        self.run.plan_statistics.beta = beta
        self.run.plan_statistics.overfrequent_items = int(
            is_above_beta(database.load_fid_table(self.run).counts, database, beta).sum()
        )

    def _run_round(self, batches: list[PrefixBatch]) -> SearchOutcome:
        run = self.run
        query = self.query
        split_count = min(len(query.database.segments), -(-2 * run.slots // len(batches)))
        tasks = [CountBatch(query, batch, split, split_count) for batch in batches for split in range(split_count)]
        counts = run.map("global rounds", tasks)
        run.plan_statistics.global_rounds += 1
        steps = [
            StepBatch(query, batch, counts[n * split_count : (n + 1) * split_count]) for n, batch in enumerate(batches)
        ]
        with BlobScope(run, counts):
            return self._run_tasks("global rounds", [*steps])

    def _create_shard_tasks(self, outcome: SearchOutcome) -> list[Task[SearchOutcome]]:
        return [MineShard(self.query, batch) for batch in sorted(outcome.shards, key=lambda batch: -batch.cost)]

    def _run_tasks(self, stage: str, tasks: list[Task[SearchOutcome]]) -> SearchOutcome:
        """Run the tasks and collect their chunks. In local mining, also run the shards that they defer."""
        is_local_mining = stage == _MINING

        def handle_outcome(outcome: SearchOutcome) -> list[Task[SearchOutcome]]:
            self.run.plan_statistics.local_shards += is_local_mining
            self.scope.add([outcome.chunks, [batch.frontier for batch in outcome.shards + outcome.overfrequent]])
            if outcome.beta is not None:
                self._set_beta(outcome.beta)
            self.add_rows(sum_row_counts(outcome.chunks))
            roots = [StartRoots(self.query, self.pairs, first, end) for first, end in outcome.roots]
            return [*roots, *(self._create_shard_tasks(outcome) if is_local_mining else ())]

        outcomes = self.run.map(stage, tasks, handle_outcome)
        remaining = SearchOutcome()
        # Later tasks are derived from the chunks, so these must be in task order, not in completion order.
        self.chunks += [chunk for outcome in outcomes for chunk in outcome.chunks]
        for outcome in outcomes:
            remaining.shards += outcome.shards
            remaining.overfrequent += outcome.overfrequent
            remaining.had_round |= outcome.had_round
        return remaining
