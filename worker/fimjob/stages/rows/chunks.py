"""Between mining and writing, rows are stored in compact chunks, so their number is known before any is written."""

from collections.abc import Iterable
from enum import StrEnum, auto

from msgspec import Struct

from fimjob.io.scratch import Blob


class ChunkLayout(StrEnum):
    """The arrays in a chunk's blob. Each comment names the function that reads them."""

    # Records that each represent many itemsets: `rows.unpack.load_itemsets`.
    SEARCH_RECORDS = auto()
    # Offsets, item ids (ascending in each row) and counts: `rows.unpack.load_itemsets`.
    ITEMSETS = auto()
    # Runs of pairs with the same `item_a`: `rows.unpack.load_pairs`.
    PAIR_RUNS = auto()
    # Rules, and rows of any kind that were aggregated, filtered or ranked: `rows.rule_chunks.read_rules`.
    RULES = auto()
    # Hash keys of itemsets, their counts, or both: `subsets.index`.
    HASH_KEYS = auto()
    # The result's columns, for the rows of groups, packed like a `SpilledBatch`.
    COLUMNS = auto()
    # Rules, and the baskets to which each is recommended: `rows.recommendations.load_recommendation_columns`.
    RECOMMENDATIONS = auto()


class Chunk(Struct, frozen=True, array_like=True):
    """Rows with `value_count` item ids in total, which is at most about `Budget.chunk_size`.

    For the layouts `COLUMNS` and `RECOMMENDATIONS`, `value_count` counts the cells of all columns.
    """

    layout: ChunkLayout
    blob: Blob
    row_count: int
    value_count: int


def sum_row_counts(chunks: Iterable[Chunk]) -> int:
    return sum(chunk.row_count for chunk in chunks)


def get_id_count(chunk: Chunk) -> int:
    return chunk.value_count
