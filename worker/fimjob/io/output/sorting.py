"""Sorts any number of finished rows in a fixed amount of memory, by merging sorted runs from temporary files.

Jobs sort through the shuffle, which takes item ids. This is for rows that are stored already, in whatever columns.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from fimjob.io.arrow import coalesce_record_batches
from fimjob.io.output.formats.arrow import write_arrow
from fimjob.io.storage import open_directory

KEY = "fimjob.key"
# A run is sorted in memory. A merge holds one block of each of its runs.
RUN_BYTES = 16 << 20
BLOCK_BYTES = 256 << 10
MERGED_RUNS = 32

Batches = Iterable[pa.RecordBatch]


@dataclass(frozen=True)
class Sorter:
    """A stable external sort by the column `KEY`, with nulls last.

    `split_batch(batch, size)` yields slices of about `size` bytes. `get_temporary_directory()` is where runs are
    written.
    """

    descending: bool
    split_batch: Callable[[pa.RecordBatch, int], Batches]
    get_temporary_directory: Callable[[], str]

    def sort(self, batches: Batches, row_count: int) -> Iterator[pa.RecordBatch]:
        """Sort small decoded `batches` that have `row_count` rows in total."""
        runs: list[str] = []
        for batch in coalesce_record_batches(batches, RUN_BYTES):
            if len(batch) == row_count:
                yield self._sort_batch(batch)
                return
            runs.append(self._write_run(batch.schema, [self._sort_batch(batch)]))
            schema = batch.schema
        while len(runs) > MERGED_RUNS:
            groups = (runs[start : start + MERGED_RUNS] for start in range(0, len(runs), MERGED_RUNS))
            runs = [self._write_run(schema, self._merge(group)) for group in groups]
        yield from self._merge(runs)

    def _sort_indices(self, keys: pa.Array) -> pa.Array:
        return pc.array_sort_indices(keys, "descending" if self.descending else "ascending")

    def _sort_batch(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return batch.take(self._sort_indices(batch[KEY]))

    def _write_run(self, schema: pa.Schema, batches: Batches) -> str:
        directory = self.get_temporary_directory()
        name = os.urandom(8).hex()
        with open_directory(directory).open_writer(name) as stream:
            write_arrow(stream, schema, (block for batch in batches for block in self.split_batch(batch, BLOCK_BYTES)))
        return os.path.join(directory, name)

    def _merge(self, runs: list[str]) -> Iterator[pa.RecordBatch]:
        """Merge `runs`. Each step emits the block with the earliest last key, and all rows of other blocks that precede
        it.
        """
        blocks = [(next(run), run) for run in map(_consume_run, runs)]
        while blocks:
            last_keys = pa.concat_arrays([block[KEY][-1:] for block, _ in blocks])
            first = self._sort_indices(last_keys)[0].as_py()
            taken = []
            remaining_blocks = []
            for index, (block, run) in enumerate(blocks):
                count = self._count_before(block[KEY], last_keys[first], with_ties=index <= first)
                taken.append(block[:count])
                if (remainder := block[count:] if count < len(block) else next(run, None)) is not None:
                    remaining_blocks.append((remainder, run))
            blocks = remaining_blocks
            yield self._sort_batch(pa.concat_batches(taken))

    def _count_before(self, keys: pa.Array, end: pa.Scalar, *, with_ties: bool) -> int:
        if not end.is_valid:
            return len(keys) - (0 if with_ties else int(keys.null_count))
        test = ("greater" if self.descending else "less") + ("_equal" if with_ties else "")
        return int(pc.call_function(test, [keys, end]).true_count)


def _consume_run(path: str) -> Iterator[pa.RecordBatch]:
    """The blocks of a run, whose file is removed once they are read."""
    with pa.OSFile(path) as file:
        reader = pa.ipc.open_file(file)
        yield from map(reader.get_batch, range(reader.num_record_batches))
    os.remove(path)
