"""The most frequent items of the rules' own data: recorded in their summary, and read back as fallback rules."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fimjob.errors import InvalidInput
from fimjob.io.arrow import from_numpy, from_texts, take
from fimjob.io.output.schema import get_label_column
from fimjob.io.output.stored.result_data import ResultData
from fimjob.messages import format_count
from fimjob.spec.summary import Summary, TopItem
from fimjob.stages.prepare.names import match_items, resolve_item_names
from fimjob.stages.read import Baskets
from fimjob.stages.read.batches import SpilledBatch, load_batch
from fimjob.stages.read.labels.lookup import resolve_labels
from fimjob.stages.read.window_items import is_window_item, to_input_items
from fimjob.stages.task import JobContext, Task, TaskContext

MAX_POPULAR_ITEMS = 200


def select_popular_items(run: JobContext, baskets: Baskets) -> list[TopItem]:
    """Return the most frequent items that the job allows in a consequent, whatever its count threshold."""
    excluded, allowed = (
        resolve_item_names(baskets, getattr(run.job.selection, option, ())) for option in ("exclude", "consequent")
    )
    item_type = baskets.input_item_type if baskets.window else baskets.item_type
    task = SelectPopularItems(baskets.totals, baskets.labels, item_type, excluded, allowed, bool(baskets.window))
    return run.map("count", [task])[0]


class SelectPopularItems(Task[list[TopItem]], frozen=True):
    """Select `MAX_POPULAR_ITEMS` items by descending count, then by value. An empty `allowed` allows all items.

    With `has_window`, an item's count is that in the windows.
    """

    totals: list[SpilledBatch]
    labels: list[SpilledBatch] | None
    item_type: str
    excluded: list[str]
    allowed: list[str]
    has_window: bool

    def run(self, context: TaskContext) -> list[TopItem]:
        names = ["item", "count"]
        top = pa.record_batch([pa.nulls(0, self.item_type), pa.nulls(0, pa.int64())], names)
        for batch in self.totals:
            context.check()
            values, counts = load_batch(context, batch)
            keep_mask = ~match_items(values, self.excluded)
            if self.allowed:
                keep_mask &= match_items(values, self.allowed)
            if self.has_window:
                keep_mask &= is_window_item(values)
                values = to_input_items(values)
            candidates = take(pa.record_batch([values, counts], names), keep_mask).cast(top.schema)
            if len(top := pa.concat_batches([top, candidates])):
                sort_keys = [("count", "descending"), ("item", "ascending")]
                top = top.take(pc.select_k_unstable(top, MAX_POPULAR_ITEMS, sort_keys))
        labels = resolve_labels(context, top["item"], self.labels).to_pylist() if self.labels else [None] * len(top)
        return list(map(TopItem, top["item"].to_pylist(), top["count"].to_pylist(), labels, strict=True))


def get_popular_items(summary: Summary) -> Sequence[TopItem]:
    """Return the most frequent items of a rules result. A result without `popular_items` has only `top_items`."""
    return summary.popular_items or summary.top_items


def get_popular_warning(rules: ResultData, n: int) -> str | None:
    """Return a warning if the summary of `rules` omits some of the `n` most frequent items."""
    item_count = len(get_popular_items(rules.summary))
    is_truncated = item_count == MAX_POPULAR_ITEMS or not rules.summary.popular_items
    if not is_truncated or item_count >= min(n, rules.summary.distinct_items):
        return None
    return (
        f"the summary of the rules lists only {format_count(item_count, 'popular item')}, which is fewer than `n={n}`"
    )


def require_popular_items(rules: ResultData) -> None:
    if not rules.has_summary:
        raise InvalidInput(
            "`fill_popular` needs the item counts in the summary of the rules' job, and these rules have no summary; "
            "give the result that the job wrote, or unset `fill_popular`"
        )


def build_popular_rules(rules: ResultData) -> pa.RecordBatch:
    """Return a rule with an empty antecedent for each popular item, in the format of `iter_rules_with_costs`.

    Measures other than support, confidence and lift are null, and so are the group columns.
    """
    items = get_popular_items(rules.summary)
    counts = np.array([item.count for item in items], np.int64)
    # With `baseline`, the items were counted on both sides.
    support = from_numpy(counts / max(1, rules.summary.baskets + (rules.summary.baseline_baskets or 0)))
    values = from_texts([str(item.item) for item in items])
    has_label = np.array([item.name is not None for item in items], bool)
    labels = from_texts([item.name or "" for item in items]).take(from_numpy(np.arange(len(items)), has_label))
    columns = {
        "count": from_numpy(counts),
        "support": support,
        "confidence": support,
        "lift": from_numpy(np.ones(len(items))),
    }
    for side, length in (("antecedent", 0), ("consequent", 1)):
        offsets = from_numpy(length * np.arange(len(items) + 1, dtype=np.int32))
        for name, elements in ((side, values), (get_label_column(side, has_single_items=False), labels)):
            columns[name] = pa.ListArray.from_arrays(offsets, elements[: length * len(items)])
    schema = rules.schema.append(pa.field("", pa.int64()))
    arrays = [columns.get(field.name, pa.nulls(len(items), field.type)).cast(field.type) for field in schema]
    return pa.RecordBatch.from_arrays(arrays, schema.names)
