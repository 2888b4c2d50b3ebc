"""Assigns each frequent item its most frequent label, and finds the items that have a given label."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fimjob.io.arrow import compact_dictionary, from_indices, from_numpy, from_texts, take, to_numpy
from fimjob.io.input.values import TEXT, find_key_rows, normalize_text
from fimjob.plan.memory import MIB
from fimjob.stages.read.batches import SpilledBatch, load_batch
from fimjob.stages.read.columns import concat_column_batches
from fimjob.stages.task import JobContext, Task, TaskContext

# The peak number of copies of each label while dictionaries are merged.
_LABEL_COPIES = 3


def resolve_labels(context: TaskContext, values: pa.Array, labels: list[SpilledBatch]) -> pa.Array:
    """Return the label of each of `values`, or null. Ties go to the smaller label.

    `labels` has distinct (item, label, count) rows. Labels stay dictionary-encoded, because many items may share one
    long label.
    """
    best = [pa.nulls(0, pa.int32()), pa.nulls(0, TEXT).dictionary_encode(), pa.nulls(0, pa.int64())]
    label_bytes = 0
    for batch in labels:
        context.check()
        items, batch_labels, counts = load_batch(context, batch)
        rows = ((ids := find_key_rows(values, items)) >= 0).nonzero()[0]
        texts = take(batch_labels, rows)
        texts = texts if pa.types.is_dictionary(texts.type) else texts.cast(TEXT).dictionary_encode()
        matches = _select_best_labels([from_numpy(ids[rows]), texts, from_numpy(to_numpy(counts)[rows])])
        label_bytes += matches[1].dictionary.nbytes
        # Once the labels exceed the budget, the remaining batches only add to the size that the error reports.
        if _LABEL_COPIES * label_bytes <= max(context.budget.task_bytes, MIB):
            best = _select_best_labels(concat_column_batches([best, matches]) if len(best[0]) else matches)
            label_bytes = best[1].dictionary.nbytes
    if _LABEL_COPIES * label_bytes > MIB:
        context.budget.require(_LABEL_COPIES * label_bytes, f"the labels or classes of {len(values):,} items")
    positions = np.full(len(values), -1)
    positions[to_numpy(best[0])] = np.arange(len(best[0]))
    return compact_dictionary(best[1].take(from_indices(positions)))


def _select_best_labels(columns: list[pa.Array]) -> list[pa.Array]:
    """Keep one (id, label, count) row per id, and only the dictionary entries that those rows use."""
    item_ids, labels, counts = columns
    ids = to_numpy(item_ids)
    if np.bincount(ids).max(initial=0) > 1:
        order = np.lexsort((to_numpy(pc.rank(labels.dictionary).take(labels.indices)), -to_numpy(counts), ids))
        best_rows = order[np.diff(ids[order], prepend=-1) > 0]
        item_ids, labels, counts = (take(column, best_rows) for column in columns)
    return [item_ids, compact_dictionary(labels), counts]


def find_items_by_label(
    run: JobContext, totals: list[SpilledBatch], labels: list[SpilledBatch]
) -> dict[str, list[str]]:
    """Map each label that an option uses in place of an item to the items that have it."""
    options = (getattr(run.job.selection, option, ()) for option in ("include", "exclude", "antecedent", "consequent"))
    names = sorted({str(item) for items in options for item in items})
    return run.map("count", [FindItemsByLabel(names, totals, labels)])[0] if names else {}


class FindItemsByLabel(Task[dict[str, list[str]]], frozen=True):
    """Look up `names` among the labels. A name that is itself an item selects only that item."""

    names: list[str]
    totals: list[SpilledBatch]
    labels: list[SpilledBatch]

    def run(self, context: TaskContext) -> dict[str, list[str]]:
        normalized_names = normalize_text(from_texts(self.names)).to_pylist()
        texts = from_texts([*self.names, *normalized_names])
        labelled_items = set[str]()
        items = set[str]()
        for batch in self.labels:
            context.check()
            codes, batch_labels, _ = load_batch(context, batch)
            labelled_items.update(codes.cast(TEXT).filter(pc.is_in(batch_labels.cast(TEXT), texts)).to_pylist())
        query_keys = from_texts([*labelled_items, *self.names, *normalized_names])
        for batch in self.totals:
            context.check()
            values = load_batch(context, batch)[0].cast(TEXT)
            items.update(values.filter(pc.is_in(values, query_keys)).to_pylist())
        matched_items = sorted(labelled_items & items)
        by_label: dict[str, list[str]] = {}
        for code, label in zip(
            matched_items, resolve_labels(context, from_texts(matched_items), self.labels).to_pylist(), strict=True
        ):
            by_label.setdefault(label, []).append(code)
        return {
            text: codes
            for text, normalized_name in zip(self.names, normalized_names, strict=True)
            if items.isdisjoint((text, normalized_name))
            and (codes := by_label.get(text) or by_label.get(normalized_name))
        }
