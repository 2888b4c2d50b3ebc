"""Reads a result's rules in the input format of `RuleIndex`: decoded values, with a cost in the last column."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fimjob.errors import InvalidInput
from fimjob.io.arrow import from_numpy, take, to_numpy
from fimjob.io.input.values import normalize_text
from fimjob.io.output.columns import decode_batch, is_number
from fimjob.io.output.schema import strip_mined_prefix
from fimjob.io.output.stored.result_data import ResultData
from fimjob.stages.rank.order import compute_column_costs
from fimjob.stages.recommend.input_rules import SIDES

_DEFAULT_RANKING = "confidence"


def resolve_ranking(rules: ResultData, by: str | None) -> str | None:
    """Return the ranking column, or None to rank by row order.

    `by` defaults to the `sort_by` of the rules' job, else to confidence, or to lift if the rules have only that.
    """
    sort_by = rules.summary.options.sort_by
    columns = [name for name in rules.columns.trailing_columns if is_number(rules.schema.field(name).type)]
    ranking = by or sort_by or next((name for name in (_DEFAULT_RANKING, "lift") if name in columns), _DEFAULT_RANKING)
    if ranking in columns:
        return ranking
    # A grouped result is ordered only within each group, which suffices because a basket matches one group's rules.
    is_sorted = sort_by or "topK" in rules.summary.option_values
    if by or not (rules.summary.ordered or (is_sorted and rules.summary.groups)):
        raise InvalidInput(
            f"the rules have no column {ranking!r} to rank by; set `by` to a numeric one: {', '.join(columns)}"
        )
    return None


def get_ranking_warning(rules: ResultData, by: str | None) -> str | None:
    """Return a warning if `by` is not set and the file has no valid sidecar, so that its `sort_by` is unknown."""
    if by or rules.has_summary or rules.path is None or rules.summary.kind != "rules":
        return None
    ranking = resolve_ranking(rules, None)
    return f"{rules.path} has no summary that records its job's ranking, so rules rank by {ranking}; set `by`"


def resolve_allow_repeats(rules: ResultData, allow_repeats: bool | None) -> bool:
    """Return `allow_repeats`, which defaults to whether the rules have a window."""
    return rules.summary.options.window is not None if allow_repeats is None else allow_repeats


def iter_rules_with_costs(rules: ResultData, by: str | None, max_rows: int = 1 << 16) -> Iterator[pa.RecordBatch]:
    """Yield batches of at most `max_rows` rules, with an integer cost column appended. A lower cost is better."""
    ranking = resolve_ranking(rules, by)
    row_offset = 0
    for row_group in (read(None) for read in rules.row_groups()):
        # Decode one slice at a time, because decoded text may be much larger than its dictionary.
        for batch in (decode_batch(row_group.slice(first, max_rows)) for first in range(0, len(row_group), max_rows)):
            costs = np.arange(row_offset, row_offset + len(batch))
            if ranking:
                costs = compute_column_costs(batch[ranking], strip_mined_prefix(ranking))
            row_offset += len(batch)
            if not all(to_numpy(pc.list_value_length(batch[side])).all() for side in SIDES):
                raise InvalidInput("a rule has an empty antecedent or consequent")
            yield batch.append_column("", from_numpy(costs))


def collect_rule_items(rules: pa.RecordBatch) -> pa.Array:
    """Return the distinct items of both sides."""
    return pa.concat_arrays([rules[side].flatten().unique() for side in SIDES]).unique()


def find_unnormalized_items(rules: pa.RecordBatch) -> pa.Array:
    """Return the items of `rules` that `normalize_text` would change."""
    if rules["antecedent"].type.value_type != pa.string():
        return pa.nulls(0, pa.string())
    items = collect_rule_items(rules)
    return take(items, to_numpy(pc.not_equal(items, normalize_text(items))))


def normalize_basket_items(items: pa.Array, unnormalized_items: pa.Array) -> pa.Array:
    """Normalize `items` as the text reader does, except for the `unnormalized_items` that occur in the rules."""
    if items.type != pa.string():
        return items
    return pc.if_else(pc.is_in(items, unnormalized_items), items, normalize_text(items))
