"""Assigns ids to the items of the input rows, and stores the rows as chunks. All groups of a job share both."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from msgspec.structs import replace

from fimjob.errors import InvalidInput
from fimjob.io.arrow import compute_string_bytes, from_numpy, take, to_numpy
from fimjob.io.input.values import TEXT, concat_canonical, normalize_text, try_cast_to_integers
from fimjob.io.output.schema import MINED_PREFIX
from fimjob.io.scratch import Blob
from fimjob.kernels.common.id_lists import IdLists
from fimjob.offsets import compute_offsets, split_by_weight
from fimjob.plan.memory import ITEM_BYTES
from fimjob.stages.blob_scope import BlobScope
from fimjob.stages.prepare.items import Items
from fimjob.stages.read import Baskets
from fimjob.stages.read.batches import HASHED_TEXT_BYTES, SpilledBatch, load_batch, store_batch, unpack_arrays
from fimjob.stages.read.cardinality import Cardinality, estimate_cardinality
from fimjob.stages.read.labels.lookup import resolve_labels
from fimjob.stages.read.window_items import to_window_items
from fimjob.stages.rows.chunks import Chunk
from fimjob.stages.rows.extras import unpack_columns, with_extras
from fimjob.stages.rows.row_sets import InputRows
from fimjob.stages.rows.rule_chunks import store_rules
from fimjob.stages.rows.rule_rows import MAX_RULE_LENGTH, POSITION, RuleRows
from fimjob.stages.score.reading import STAGE, StoredInputRows, StoredRowBatch
from fimjob.stages.shuffle import run_consuming_tasks
from fimjob.stages.task import JobContext, Task, TaskContext

_RESERVED_TABLE_BYTES = 1 << 20


def encode_input_rows(
    run: JobContext, baskets: Baskets, stored_rows: StoredInputRows, measures: tuple[str, ...]
) -> InputRows:
    """Encode the input rows as chunks with zero counts. The item counts are those of all `baskets`."""
    has_window = bool(baskets.window)
    item_type = baskets.input_item_type if has_window else baskets.item_type
    item_blobs = [batch.items for batch in stored_rows.batches]
    [values] = run.map(STAGE, [CollectItems(item_blobs, item_type, baskets.is_normalized, has_window)])
    fields = _merge_fields(stored_rows)
    input_rows = InputRows(
        kind=stored_rows.kind,
        chunks=[],
        items=count_items(run, baskets, values),
        basket_count=baskets.count,
        min_count=0,
        measures=measures,
    )
    input_rows = with_extras(input_rows, [field.with_name(MINED_PREFIX + field.name) for field in fields])
    positions = compute_offsets(np.array([batch.row_count for batch in stored_rows.batches], np.int64)).tolist()
    positioned_batches = list(zip(positions, stored_rows.batches, strict=False))
    batch_groups = split_by_weight(positioned_batches, 16 * run.budget.chunk_size, lambda entry: entry[1].items.size)
    tasks = [
        EncodeRows(batches, values, stored_rows.kind, baskets.is_normalized, input_rows.extras, has_window)
        for batches in batch_groups
    ]
    with BlobScope(run, values):
        input_rows.chunks.extend(
            chunk for outcome in run_consuming_tasks(run, STAGE, tasks) for chunk in outcome.chunks
        )
    return input_rows


def count_items(run: JobContext, baskets: Baskets, table: Blob) -> Items:
    """Return the items in the first column of `table`, with their counts and labels in `baskets`."""
    [items] = run.map("count", [CountItems(table, baskets.totals, baskets.labels)])
    return replace(items, has_window_items=baskets.window is not None)


def _merge_fields(stored_rows: StoredInputRows) -> list[pa.Field]:
    """Unify each extra column's type across batches: float64 for mixed numeric types, and string for other mixes."""
    schemas = [pa.ipc.read_schema(pa.py_buffer(schema)) for schema in stored_rows.schemas]
    fields = []
    for name in stored_rows.extra_names:
        types = {schema.field(name).type for schema in schemas if name in schema.names}
        if types and len(types := types - {pa.null()}) != 1:
            types = {pa.float64() if types == {pa.int64(), pa.float64()} else pa.string()}
        fields += [pa.field(name, data_type) for data_type in types]
    return fields


def _unpack_item_texts(packed: np.ndarray, should_normalize: bool) -> pa.Array:
    """Return a batch's items as text, normalized like the items of the baskets."""
    texts = unpack_columns(packed)[""].cast(TEXT)
    return normalize_text(texts) if should_normalize else texts


def _estimate_table_bytes(size: Cardinality) -> int:
    """Estimate the task memory for collecting the items, which is at least what counting them needs later."""
    return 2 * (3 * size.text_bytes + size.row_count * max(HASHED_TEXT_BYTES + 12, ITEM_BYTES))


class CollectItems(Task[Blob], frozen=True):
    """Store the distinct items in sorted order, cast to `item_type` if they all fit it.

    With `has_window`, they are stored as text, and each is followed by its window item.
    """

    batches: list[Blob]
    item_type: str
    should_normalize: bool
    has_window: bool

    def run(self, context: TaskContext) -> Blob:
        distinct_items = pa.nulls(0, TEXT)
        pending = []
        copy_count = 2 if self.has_window else 1
        for batch_number, batch in enumerate(self.batches, 1):
            context.check(batch_number / len(self.batches))
            pending.append(_unpack_item_texts(context.scratch.get(batch)[-1], self.should_normalize))
            if batch_number == len(self.batches) or sum(map(len, pending)) > len(distinct_items):
                distinct_items = pc.unique(concat_canonical([distinct_items, *pending]))
                pending = []
                size = Cardinality(len(distinct_items), int(compute_string_bytes(distinct_items).sum()))
                if copy_count * _estimate_table_bytes(size) > max(context.budget.task_bytes, _RESERVED_TABLE_BYTES):
                    size = estimate_cardinality(
                        [_unpack_item_texts(context.scratch.get(blob)[-1], self.should_normalize)]
                        for blob in self.batches
                    )
                    description = f"about {size.row_count:,} distinct items in `rows`"
                    context.budget.require(copy_count * _estimate_table_bytes(size), description)
        if self.item_type != TEXT and (distinct_items := try_cast_to_integers(distinct_items)).type != pa.string():
            bounds = np.iinfo(self.item_type)
            numbers = to_numpy(distinct_items)
            if bounds.min <= numbers.min(initial=0) and numbers.max(initial=0) <= bounds.max:
                distinct_items = distinct_items.cast(self.item_type)
        values = distinct_items.sort()
        if self.has_window:
            interleaved = np.arange(2 * len(values)).reshape(2, -1).T.reshape(-1)
            values = take(pa.concat_arrays([values.cast(TEXT), to_window_items(values)]), interleaved)
        return store_batch(context, values).blob


class CountItems(Task[Items], frozen=True):
    table: Blob
    totals: list[SpilledBatch]
    labels: list[SpilledBatch] | None

    def run(self, context: TaskContext) -> Items:
        values, *other_columns = unpack_arrays(*context.scratch.get(self.table))
        counts = np.zeros(len(values) + 1, np.int64)
        for batch in self.totals:
            context.check()
            items, totals = load_batch(context, batch)
            counts[to_numpy(pc.index_in(items.cast(TEXT), values.cast(TEXT)), null=-1)] = to_numpy(totals)
        # Reuse the labels of a table that was already counted, because they are equal in all groups.
        labels = [] if self.labels is None else other_columns[1:] or [resolve_labels(context, values, self.labels)]
        table = store_batch(context, values, from_numpy(counts[:-1]), *labels)
        return Items(table.blob, len(values), sum(batch.row_count for batch in self.totals))


class EncodeOutcome(Struct):
    chunks: list[Chunk]
    used: list[Blob]


class EncodeRows(Task[EncodeOutcome], frozen=True):
    """Convert `batches` to chunks. Each batch is paired with the global index of its first row."""

    batches: list[tuple[int, StoredRowBatch]]
    values: Blob
    kind: str
    should_normalize: bool
    extras: bytes
    has_window: bool

    def run(self, context: TaskContext) -> EncodeOutcome:
        outcome = EncodeOutcome([], [])
        table = unpack_arrays(*context.scratch.get(self.values))[0].cast(TEXT)
        for position, batch in self.batches:
            context.check()
            rules = self._encode_rules(context, batch, table)
            extra_columns = unpack_columns(context.scratch.get(batch.extra_columns)[0]) if batch.extra_columns else {}
            extras = {POSITION: from_numpy(position + np.arange(batch.row_count))}
            for field in pa.ipc.read_schema(pa.py_buffer(self.extras)):
                extras[field.name] = extra_columns.get(
                    field.name.removeprefix(MINED_PREFIX), pa.nulls(batch.row_count)
                ).cast(field.type)
            extras = {name: take(column, rules.rows) for name, column in extras.items()}
            outcome.chunks += store_rules(context, rules._replace(extras=extras))
            outcome.used += filter(None, [batch.items, batch.extra_columns])
        return outcome

    def _encode_rules(self, context: TaskContext, batch: StoredRowBatch, table: pa.Array) -> RuleRows:
        """Encode the non-blank rows of `batch`. An item that is repeated within a side counts once."""
        rows, sides, codes, packed = context.scratch.get(batch.items)
        ids = to_numpy(pc.index_in(_unpack_item_texts(packed, self.should_normalize), table)).take(codes)
        if self.has_window:
            ids = ids + sides
        keys = np.sort(rows.astype(np.int64) << 32 | ids.astype(np.int64) << 1 | sides)
        keys = keys.compress(np.diff(keys, prepend=-1) > 0)
        rows = keys >> 32
        ids = (keys >> 1 & 0x7FFFFFFF).astype(np.int32)
        sides = keys & 1
        lengths = np.bincount(rows, minlength=batch.row_count)
        offsets = compute_offsets(lengths, np.int32)
        nonempty_rows = np.flatnonzero(lengths).astype(np.int32)
        zeros = masks = np.zeros(len(nonempty_rows), np.int64)
        if self.kind != "itemsets" and len(nonempty_rows):
            if len(duplicates := np.flatnonzero(np.diff(keys >> 1) == 0)):
                item = table[int(ids[duplicates[0]])].as_py()
                message = f"has {item!r} on both sides, which needs `within` or `next_baskets`"
                raise _build_row_error(batch, int(rows[duplicates[0]]), message)
            if lengths.max() > MAX_RULE_LENGTH:
                raise _build_row_error(batch, int(lengths.argmax()), f"has more than {MAX_RULE_LENGTH} items")
            masks = np.add.reduceat(sides << np.arange(len(sides)) - offsets[rows], offsets[nonempty_rows])
            if len(one_sided_rows := nonempty_rows[np.bitwise_count(masks) % lengths[nonempty_rows] == 0]):
                raise _build_row_error(batch, int(one_sided_rows[0]), "has no item on one of its sides")
        return RuleRows(IdLists(offsets, ids), nonempty_rows, masks, zeros, zeros, zeros)


def _build_row_error(batch: StoredRowBatch, row: int, message: str) -> InvalidInput:
    return InvalidInput(f"row {batch.first_row + row + 1:,} of the rows, not counting their header, {message}")
