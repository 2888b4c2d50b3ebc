"""The values that the stages after prepare pass to each other: chunks of rows, with what is needed to interpret them.

Pairs and search return `MinedItemsets`, the rules stage returns `MinedRules`, and a score job reads `InputRows`.
Aggregate, filter and rank accept any `RowSet` and preserve its type. Write accepts only `ResultRows`.
"""

from typing import Literal, Self

from msgspec import Struct

from fimjob.io.scratch import Blob
from fimjob.plan.execution import ComputedColumns
from fimjob.spec.summary import TopItem
from fimjob.spec.window import Window
from fimjob.stages.prepare.database import Database
from fimjob.stages.prepare.items import Items
from fimjob.stages.rows.chunks import Chunk, sum_row_counts

# The causes that the adjust step records.
NULL_MODEL_CAUSES = ("adjusted_lift", "adjusted_significance", "customer_significance")


class EmptyReason(Struct, frozen=True):
    """Why no row is left. A stage only records it, and `job/diagnostics.py` formats that of the final result."""

    cause: Literal[
        "no_frequent_item",
        "no_frequent_basket_item",
        "no_frequent_window_item",
        "included_items_conflict",
        "included_items_infrequent",
        "included_item_isolated",
        "no_pair",
        "no_itemset",
        "no_consequent_itemset",
        "no_candidate_rule",
        "min_confidence",
        "min_lift",
        "no_improving_rule",
        "rule_filters",
        "adjusted_lift",
        "adjusted_significance",
        "customer_significance",
        "min_distinct",
        "no_row_on_either_side",
        "no_change",
        "no_input_row",
        "no_group_row",
        "no_matching_rule",
    ]
    # The highest value of the measure or count that failed its threshold. For "rule_filters": the lowest item count.
    best_value: float = 0
    # For "included_items_conflict": `different` or `same`. For the adjusted causes: `adjust_for`, if it had an effect.
    option: str = ""
    # For "no_pair": D′, whose pairs are counted again to find the threshold that all of them fail.
    database: Database | None = None


class RowSet(Struct, frozen=True, kw_only=True):
    """Rows of one `kind` ("itemsets", "pairs" or "rules") with at least `min_count` of `basket_count` baskets."""

    kind: str
    chunks: list[Chunk]
    # The table to which the item ids in the chunks refer.
    items: Items
    basket_count: int
    min_count: int
    # The serialized schema of the extra columns: see `rows/extras.py`.
    extras: bytes = b""
    # Whether the order of the chunks, and of the rows in each, is that of the ranking.
    is_ordered: bool = False
    empty_reason: EmptyReason | None = None

    @property
    def row_count(self) -> int:
        return sum_row_counts(self.chunks)

    @property
    def blobs(self) -> list[Blob]:
        """The blobs to free when these rows are no longer needed."""
        database = self.empty_reason and self.empty_reason.database
        return [*(chunk.blob for chunk in self.chunks), *(database.segments if database else ())]


class MinedItemsets(RowSet, frozen=True, kw_only=True):
    """The output of pairs or search. The fields here tell the rules stage which subsets the search omitted."""

    # Every itemset contains all of these ids.
    included_ids: tuple[int, ...] = ()
    # If there are any, every itemset contains one of these ids.
    consequent_ids: tuple[int, ...] = ()
    # Whether an itemset's subset without its rarest item may be missing.
    is_pruned: bool = False

    @property
    def has_only_single_items(self) -> bool:
        return all(chunk.row_count == chunk.value_count for chunk in self.chunks)


class MinedRules(RowSet, frozen=True, kw_only=True):
    """The output of the rules stage. With `key_seed`, no two distinct itemsets in these rules have equal hash keys."""

    key_seed: int = 0
    max_consequent_length: int = 0


class InputRows(RowSet, frozen=True, kw_only=True):
    """The rows that a score job has read, and the measures to compute for them."""

    measures: tuple[str, ...]


class MaterializedColumns(Struct, frozen=True, tag=True):
    """The chunks contain the result's columns, which have this serialized `schema`, and no item ids."""

    schema: bytes
    max_text_bytes: int


class ResultRows(RowSet, frozen=True, kw_only=True):
    """The input of the write stage. With `MaterializedColumns`, only the summary uses `items`."""

    columns: ComputedColumns | MaterializedColumns
    # The column that defines the top rows, or None for recommendations and an evaluation.
    ranking: str | None
    popular_items: list[TopItem] = []
    # With a window, an item has two ids in the chunks, and `id_map` has the id in `items` for each.
    window: Window | None = None
    id_map: Blob | None = None
    group_count: int | None = None
    skipped_group_count: int | None = None
    # With `baseline`: its baskets, which `basket_count` excludes.
    baseline_basket_count: int | None = None
    skipped_basket_count: int | None = None

    @classmethod
    def from_rows(cls, rows: RowSet, columns: ComputedColumns, ranking: str) -> Self:
        """Declare `rows` final. Empty chunks are dropped."""
        values = {name: getattr(rows, name) for name in RowSet.__struct_fields__}
        values["chunks"] = [chunk for chunk in rows.chunks if chunk.row_count]
        return cls(**values, columns=columns, ranking=ranking)
